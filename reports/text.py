"""Users' text made safe to show, and a record as plain text."""

import re
from dataclasses import replace

from gradconform.reports.outcomes import ROLES
from gradconform.reports.run import Record

# Terminal controls, marks that reorder or break a line unseen, and what XML or UTF-8 cannot hold.
UNPRINTABLE = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff\ufffe\uffff]")
WORKFLOW_COMMAND = re.compile(r"^[^\S\n]*:(?=:)|##(?=\[)", re.MULTILINE)  # how one starts in GitHub Actions


def inert(text: str) -> str:
    """The text with a backslash in anything that a CI log could take for a command."""
    return WORKFLOW_COMMAND.sub(r"\g<0>\\", text)


def printable(text: str) -> str:
    """The text with every control character but tab and newline spelled out."""
    return UNPRINTABLE.sub(lambda match: ascii(match[0])[1:-1], text)


def one_line(text: str) -> str:
    """The text as a printable name, with tabs and newlines spelled out too."""
    return printable(text).replace("\n", "\\n").replace("\t", "\\t")


def explain(record: Record) -> str:
    """Everything known about one result, as printable text."""
    result = record.result
    result = replace(result, case=one_line(result.case), replay=one_line(result.replay))
    role = [ROLES[result.role]] if result.findings and ROLES[result.role] else []
    lines = [*role, *record.remarks, str(result)]
    if result.source:
        lines.append(f"  Source: {one_line(result.source)}")
    if record.printed:
        lines += ["  The case printed:", *(f"    {line}" for line in record.printed.splitlines())]
    return printable("\n".join(lines))
