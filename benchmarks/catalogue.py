"""The catalogue of wrong derivatives: its CSV file, its counts, and the page that the site makes of it.

mkdocs loads this file as a hook, so it imports nothing of gradconform.
"""

import csv
import re
from collections import Counter
from collections.abc import Iterable, Sequence
from itertools import groupby
from pathlib import Path
from typing import Any, NamedTuple

from tables import markdown_table

FILE, PAGE, SITE_PAGE = "wrong-derivatives.csv", "wrong-derivatives.md", "catalogue.md"
REVERSE, FORWARD, SECOND = FINITE = ("Finite, reverse mode", "Finite, forward mode", "Finite, second order")
NONFINITE, FORM, VALUE = "NaN or infinite", "Wrong shape or type", "Wrong value"
FAULTS = (*FINITE, NONFINITE, FORM, VALUE)
# A reason that starts with one of these labels is not counted as a fault.
SET_APART = {"Documented": "Documented behaviour", "Range": "Extreme scales", "Negligible": "Negligible errors"}
KINDS = (*FAULTS, *SET_APART.values())
COUNTS = re.compile(r"^\| Kind \|.*?(?=\n\n|\n?\Z)", re.MULTILINE | re.DOTALL)  # the table on the page
HEAD = f"""\
# Catalogue of wrong derivatives

This page is generated from [a CSV file]({FILE}). [Wrong derivatives]({PAGE}) explains and counts its rows."""


class Row(NamedTuple):
    """One cause, shown at one of its cases."""

    framework: str  # with its release
    kind: str  # one of KINDS
    operators: str
    case: str
    entry: str
    quantity: str
    observed: str
    right: str
    cause: str
    cases: str


def read(folder: Path) -> list[Row]:
    with (folder / FILE).open(encoding="utf-8", newline="") as file:
        return [Row(**cells) for cells in csv.DictReader(file)]


def write(folder: Path, rows: Sequence[Row]) -> None:
    """Save the rows, and put their counts on the page."""
    with (folder / FILE).open("w", encoding="utf-8", newline="") as file:
        csv.writer(file, lineterminator="\n").writerows([Row._fields, *rows])
    page = folder / PAGE
    page.write_text(COUNTS.sub(counts(rows), page.read_text("utf-8")), "utf-8")


def merged(old: Sequence[Row], new: Sequence[Row], frameworks: Iterable[str]) -> list[Row]:
    """The new rows in place of those of any release of these frameworks, sorted by framework and kind."""
    order = list(dict.fromkeys(_name(row.framework) for row in [*old, *new]))
    replaced = set(map(_name, frameworks))
    rows = [*(row for row in old if _name(row.framework) not in replaced), *new]
    return sorted(rows, key=lambda row: (order.index(_name(row.framework)), KINDS.index(row.kind)))


def counts(rows: Sequence[Row]) -> str:
    """A table of the number of causes of each kind in each framework."""
    found = Counter((row.framework, row.kind) for row in rows)
    frameworks = list(dict.fromkeys(row.framework for row in rows))

    def line(title: str, kinds: Sequence[str], form: str = "{}") -> list[str]:
        totals = [sum(found[framework, kind] for kind in kinds) for framework in frameworks]
        return [form.format(cell) for cell in (title, *totals, sum(totals))]

    lines = [
        *(line(kind, [kind]) for kind in FAULTS),
        line("All faults", FAULTS, "**{}**"),
        *(line(kind, [kind]) for kind in SET_APART.values()),
    ]
    return markdown_table(("Kind", *frameworks, "Total"), lines)


def markdown(rows: Sequence[Row]) -> str:
    """A table for each kind in each framework."""
    parts = [HEAD]
    for framework, own in groupby(rows, lambda row: row.framework):
        parts.append(f"## {framework}")
        for kind, group in groupby(own, lambda row: row.kind):
            table = markdown_table(("Operators and cause", "Example"), map(_cells, group))
            parts.append(f"### {kind}\n\n{table}")
    return "\n\n".join(parts) + "\n"


def on_files(files: Any, config: Any) -> None:
    """Add the page to the site."""
    from mkdocs.structure.files import File

    files.append(File.generated(config, SITE_PAGE, content=markdown(read(Path(config.docs_dir)))))


def _cells(row: Row) -> tuple[str, ...]:
    operators = ", ".join(f"`{name}`" for name in row.operators.split(", "))
    place = f"`{row.case}`" + f" at `{row.entry}`" * bool(row.entry)
    numbers = f"{row.quantity}: {row.observed} instead of {row.right}"
    return f"{operators}<br>{row.cause}", f"{place}<br>{numbers}<br>Failing cases: {row.cases}"


def _name(framework: str) -> str:
    return framework.partition(" ")[0]
