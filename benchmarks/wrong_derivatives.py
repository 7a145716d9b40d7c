"""Write the tables of docs/wrong-derivatives.md from a run of the ops suite.

    gradconform run --suite ops --json ops.json
    python benchmarks/wrong_derivatives.py ops.json docs/wrong-derivatives.md

Each entry of the shipped expectation file is one cause, and gives one row. Its numbers come from the reproducer of
its first failure, so the frameworks must be those of the run. The sections of other frameworks are kept.
"""

import argparse
import math
import re
from collections import Counter, defaultdict
from pathlib import Path

import numpy as np

from gradconform.planning.expectations.judge import Judge
from gradconform.planning.plan import Origin
from gradconform.reports.runfile import read_run
from gradconform.reproducers import built_in_cases, witness_of

MARKER = "<!-- The rest of this page is written by benchmarks/wrong_derivatives.py. -->"
# A reason that starts with one of these labels is not counted as a fault.
SET_APART = {"Documented": "Documented behaviour", "Negligible": "Negligible errors", "Range": "Extreme scales"}
COLUMNS = ("Operator", "Point", "Quantity", "Observed", "Right", "Cause", "Cases")
STATUSES = ("pass", "fail", "inconclusive", "unsupported", "error")
QUANTITIES = {"wrong-value": "value", "wrong-tangent": "forward"}
MOST_ENTRIES = 4  # of a point that is written out


def causes(run):
    """The failures by the entry that expects them. Exits if the run has any other."""
    judge, groups = Judge([], run.environment.packages), defaultdict(list)
    for result in (record.result for record in run.records if record.result.status == "fail"):
        entry = judge.entry_for(result, Origin(suite="ops"))
        if entry is None:
            raise SystemExit(f"{result.case} on {result.backend} is not in the expectation file: triage it first")
        groups[entry].append(result)
    return groups


def number(value, error=0.0):
    """Without the digits that the error leaves in doubt."""
    if isinstance(value, str):
        return value
    return f"{(round(value, -math.ceil(math.log10(2 * error))) if error else value) + 0.0:.7g}"


def point(result, case):
    """The variant, with the entry at fault or, if they are few, all the entries."""
    finding, variant = result.findings[0], result.case.split("/", 2)[2]
    values = case.build.arguments.get(finding.argument)
    if values is None or finding.observed is None:
        return f"`{variant}`"
    if finding.index is not None:
        return f"`{variant}`, `{finding.argument}{list(finding.index) or ''}` = {values[finding.index]:.5g}"
    return f"`{variant}`" + f", `{finding.argument}` = {np.round(values, 5).tolist()}" * (values.size <= MOST_ENTRIES)


def row(entry, results, cases):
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
        point(result, cases[result.case]),
        quantity,
        number(observed),
        number(right, witness.error if witness else 0.0),
        cause[:1].upper() + cause[1:] if label in SET_APART else entry.reason,
        str(len(results)),
    )
    return [cell.replace("|", r"\|") for cell in cells]


def table(columns, rows):
    return "\n".join(f"| {' | '.join(cells)} |" for cells in (columns, ["---"] * len(columns), *rows))


def section(version, run, groups, cases):
    """The part of the page about one framework."""
    rows = defaultdict(list)
    for entry, results in groups.items():
        if results[0].version == version:
            rows[SET_APART.get(entry.reason.partition(":")[0], "")].append(row(entry, results, cases))
    counts = Counter(record.result.status for record in run.records if record.result.version == version)
    totals = [f"{count:,}" for count in (len(rows[""]), *map(counts.__getitem__, STATUSES))]
    parts = [f"## {version}", table(("Faults", *STATUSES), [totals]), table(COLUMNS, rows.pop(""))]
    return "\n\n".join([*parts, *(f"### {title}\n\n{table(COLUMNS, rows[title])}" for title in sorted(rows))])


def updated(tables, run):
    """The sections of the run's frameworks are written anew, and the others stay."""
    sections = {text.split()[1]: text.strip() for text in re.split(r"^(?=## )", tables, flags=re.MULTILINE)[1:]}
    groups, cases = causes(run), built_in_cases(record.result for record in run.records)
    for version in dict.fromkeys(record.result.version for record in run.records):
        sections[version.split()[0]] = section(version, run, groups, cases)
    return "\n\n".join(sections.values())


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("run", type=Path, help="a run file of the ops suite")
    parser.add_argument("page", type=Path, help="the Markdown file, whose text above the marker is kept")
    args = parser.parse_args()
    run = read_run(args.run)
    if run.unfinished:
        raise SystemExit(f"the run is incomplete: {run.unfinished:,} of its results are missing")
    head, _, tables = (args.page.read_text(encoding="utf-8") if args.page.exists() else "").partition(MARKER)
    args.page.write_text(f"{head}{MARKER}\n\n{updated(tables, run)}\n", encoding="utf-8")


if __name__ == "__main__":
    main()
