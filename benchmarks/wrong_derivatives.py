"""Write the tables of docs/wrong-derivatives.md from runs of the ops suite.

    gradconform run --suite ops --json ops.json
    python benchmarks/wrong_derivatives.py ops.json docs/wrong-derivatives.md

Each entry of the shipped expectation file is one cause, and gives one row. Its numbers come from the reproducer of
its first failure, so the installed frameworks must be those of the run. The sections of other frameworks are kept,
and the counts at the top are made from the rows of all sections.
"""

import argparse
import math
import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from tables import markdown_table

from gradconform.core.contract.case import Case
from gradconform.core.contract.results import STATUSES, Result
from gradconform.planning.expectations.entries import Entry
from gradconform.planning.expectations.judge import Judge
from gradconform.planning.plan import Origin
from gradconform.reports.run import Run
from gradconform.reports.runfile import read_run
from gradconform.reproducers import built_in_cases, witness_of

MARKER = "<!-- The rest of this page is written by benchmarks/wrong_derivatives.py. -->"
REVERSE, FORWARD, SECOND = FINITE = ("Finite, reverse mode", "Finite, forward mode", "Finite, second order")
NONFINITE, FORM, VALUE = "NaN or infinite", "Wrong shape or type", "Wrong value"
FAULTS = (*FINITE, NONFINITE, FORM, VALUE)
# A reason that starts with one of these labels is not counted as a fault.
SET_APART = {"Documented": "Documented behaviour", "Range": "Extreme scales", "Negligible": "Negligible errors"}
KINDS = (*FAULTS, *SET_APART.values())
COLUMNS = ("Operator", "Point", "Quantity", "Observed", "Right", "Cause", "Cases")
QUANTITIES = {"wrong-value": "value", "wrong-tangent": "forward"}
MOST_ENTRIES = 4  # of a point that is written out
COUNTS = "Counts"


class Row(NamedTuple):
    kind: str  # one of KINDS
    cells: tuple[str, ...]


def causes(run: Run) -> dict[Entry, list[Result]]:
    """The failures by the entry that expects them. Exits if the run has any other."""
    judge, groups = Judge([], run.environment.packages), defaultdict(list)
    for result in (record.result for record in run.records if record.result.status == "fail"):
        entry = judge.entry_for(result, Origin(suite="ops"))
        if entry is None:
            raise SystemExit(f"{result.case} on {result.backend} is not in the expectation file: triage it first")
        groups[entry].append(result)
    return groups


def kind_of(reason: str, quantity: str, observed: float | str) -> str:
    """The kind of a cause. A reproducer gives text in place of a number where a shape or a type is wrong."""
    if apart := SET_APART.get(reason.partition(": ")[0]):
        return apart
    if quantity == "value":
        return VALUE
    if isinstance(observed, str):
        return FORM
    if not math.isfinite(observed):
        return NONFINITE
    return {"reverse": REVERSE, "forward": FORWARD}.get(quantity, SECOND)


def number(value: float | str, error: float = 0.0) -> str:
    """Without the digits that the error leaves in doubt."""
    if isinstance(value, str):
        return value
    return f"{(round(value, -math.ceil(math.log10(2 * error))) if error else value) + 0.0:.7g}"


def point(result: Result, arguments: Mapping[str | None, Any]) -> str:
    """The variant, with the entry at fault or, if they are few, all the entries."""
    finding, variant = result.findings[0], result.case.split("/", 2)[2]
    values = arguments.get(finding.argument)
    if values is None or finding.observed is None:
        return f"`{variant}`"
    if finding.index is not None:
        return f"`{variant}`, `{finding.argument}{list(finding.index) or ''}` = {values[finding.index]:.5g}"
    return f"`{variant}`" + f", `{finding.argument}` = {np.round(values, 5).tolist()}" * (values.size <= MOST_ENTRIES)


def row(entry: Entry, results: list[Result], cases: dict[str, Case]) -> Row:
    """One cause. Exits if no reproducer confirms it, unless it is too small for one to."""
    results = sorted(results, key=lambda result: not entry.cases.texts[0].startswith(result.case))
    shown = ((result, witness_of(result, cases)) for result in results)
    result, witness = next(((one, found) for one, found in shown if not isinstance(found, str)), (results[0], None))
    finding = result.findings[0]
    if witness is None and not entry.reason.startswith("Negligible"):
        raise SystemExit(f"no reproducer confirms {entry.place}")
    observed, right = (witness.observed, witness.right) if witness else (finding.observed, finding.expected)
    quantity = finding.observed_by if finding.kind == "wrong-second-order" else QUANTITIES.get(finding.kind, "reverse")
    names = dict.fromkeys(one.case.split("/")[1] for one in (result, *results))
    label, _, cause = entry.reason.partition(": ")
    cells = (
        ", ".join(f"`{name}`" for name in names),
        point(result, cases[result.case].build.arguments),
        quantity,
        number(observed),
        number(right, witness.error if witness else 0.0),
        cause[:1].upper() + cause[1:] if label in SET_APART else entry.reason,
        str(len(results)),
    )
    return Row(kind_of(entry.reason, quantity, observed), cells)


def section(version: str, statuses: Counter[str], rows: Sequence[Row]) -> str:
    """The text about one framework, with a table for each kind."""
    by_status = ", ".join(f"{statuses[status]:,} `{status}`" for status in STATUSES)
    parts = [f"The suite has {statuses.total():,} results on {version}: {by_status}."]
    for kind in KINDS:
        if own := [row.cells for row in rows if row.kind == kind]:
            parts.append(f"### {kind}\n\n{markdown_table(COLUMNS, own)}")
    return "\n\n".join(parts)


def sections_of(run: Run) -> dict[str, str]:
    """The text about each of the run's frameworks, by its name and version."""
    results = [record.result for record in run.records]
    cases, rows = built_in_cases(results), defaultdict(list)
    for entry, failures in causes(run).items():
        rows[failures[0].version].append(row(entry, failures, cases))
    return {
        version: section(version, Counter(one.status for one in results if one.version == version), rows[version])
        for version in run.frameworks
    }


def split(text: str, mark: str) -> dict[str, str]:
    """The text under each heading that has this mark."""
    parts = re.split(rf"^{mark} (.*)\n", text, flags=re.MULTILINE)[1:]
    return {heading: body.strip() for heading, body in zip(parts[::2], parts[1::2], strict=True)}


def counts(sections: Mapping[str, str]) -> str:
    """A table of the number of causes of each kind in each framework."""
    # A table's first two lines are its heading.
    found = [
        {kind: len(rows.splitlines()) - 2 for kind, rows in split(text, "###").items()} for text in sections.values()
    ]

    def line(title: str, kinds: Iterable[str], form: str = "{}") -> list[str]:
        totals = [sum(own.get(kind, 0) for kind in kinds) for own in found]
        return [form.format(cell) for cell in (title, *totals, sum(totals))]

    lines = [
        *(line(kind, [kind]) for kind in FINITE),
        line("All finite wrong derivatives", FINITE, "**{}**"),
        *(line(kind, [kind]) for kind in FAULTS if kind not in FINITE),
        line("All faults", FAULTS, "**{}**"),
        *(line(f"{kind} (not counted)", [kind]) for kind in SET_APART.values()),
    ]
    return markdown_table(("Kind", *sections, "Total"), lines)


def updated(page: str, new: Mapping[str, str]) -> str:
    """The page with these frameworks' sections in place of their old ones, and the counts made again."""
    head, _, tables = page.partition(MARKER)
    old = {heading: text for heading, text in split(tables, "##").items() if heading != COUNTS}
    by_name = {version.split()[0]: (version, text) for version, text in [*old.items(), *new.items()]}
    sections = dict(by_name.values())
    parts = [f"## {heading}\n\n{text}" for heading, text in {COUNTS: counts(sections), **sections}.items()]
    return "\n\n".join([f"{head}{MARKER}", *parts]) + "\n"


def main(arguments: Sequence[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("run", type=Path, help="a run file of the ops suite")
    parser.add_argument("page", type=Path, help="the Markdown file, whose text above the marker is kept")
    args = parser.parse_args(arguments)
    run = read_run(args.run)
    if run.gaps:
        raise SystemExit(" ".join(run.gaps))
    page = args.page.read_text(encoding="utf-8") if args.page.exists() else ""
    args.page.write_text(updated(page, sections_of(run)), encoding="utf-8")


if __name__ == "__main__":
    main()
