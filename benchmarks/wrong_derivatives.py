"""Bring the catalogue of wrong derivatives up to date with a run of the ops suite.

    gradconform run --suite ops --json ops.json
    python benchmarks/wrong_derivatives.py ops.json docs

Each entry of the shipped expectation file is one cause, and gives one row. Its numbers come from the reproducer of
its first failure, so the installed frameworks must be those of the run. The rows of other frameworks are kept.
"""

import argparse
import math
from collections import defaultdict
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import catalogue
import numpy as np
from catalogue import FORM, FORWARD, NONFINITE, REVERSE, SECOND, SET_APART, VALUE, Row

from gradconform.core.contract.case import Case
from gradconform.core.contract.results import Result
from gradconform.planning.expectations.entries import Entry
from gradconform.planning.expectations.judge import Judge
from gradconform.planning.plan import Origin
from gradconform.reports.run import Run
from gradconform.reports.runfile import read_run
from gradconform.reproducers import built_in_cases, witness_of

QUANTITIES = {"wrong-value": "value", "wrong-tangent": "forward"}
MOST_ENTRIES = 4  # of a point that is written out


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


def entry_at_fault(result: Result, arguments: Mapping[str | None, Any]) -> str:
    """With its value. If the finding names none, all the entries if they are few."""
    finding = result.findings[0]
    values = arguments.get(finding.argument)
    if values is None or finding.observed is None:
        return ""
    if finding.index is not None:
        return f"{finding.argument}{list(finding.index) or ''} = {values[finding.index]:.5g}"
    return f"{finding.argument} = {np.round(values, 5).tolist()}" * (values.size <= MOST_ENTRIES)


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
    return Row(
        framework=result.version,
        kind=kind_of(entry.reason, quantity, observed),
        operators=", ".join(names),
        case=result.case,
        entry=entry_at_fault(result, cases[result.case].build.arguments),
        quantity=quantity,
        observed=number(observed),
        right=number(right, witness.error if witness else 0.0),
        cause=cause[:1].upper() + cause[1:] if label in SET_APART else entry.reason,
        cases=str(len(results)),
    )


def main(arguments: Sequence[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("run", type=Path, help="a run file of the ops suite")
    parser.add_argument("folder", type=Path, help="the one that holds the catalogue and its page")
    args = parser.parse_args(arguments)
    run = read_run(args.run)
    if run.gaps:
        raise SystemExit(" ".join(run.gaps))
    cases = built_in_cases([record.result for record in run.records])
    rows = [row(entry, failures, cases) for entry, failures in causes(run).items()]
    catalogue.write(args.folder, catalogue.merged(catalogue.read(args.folder), rows, run.frameworks))


if __name__ == "__main__":
    main()
