"""Where backends choose different derivatives at a kink or a tie, so that a port would behave differently."""

import math
from collections import defaultdict
from collections.abc import Iterable
from typing import NamedTuple

from gradconform.core.numerics.limits import BFLOAT16
from gradconform.reports.run import Record

TITLE = "Backends that disagree at a kink or a tie"
MEANING = (
    "No derivative exists at these inputs, so none is wrong. But a port from one backend to another changes there."
)
MOST_SHOWN = 10
MOST_ENTRIES = 4  # of one case


class Disagreement(NamedTuple):
    case: str
    backends: list[str]
    rows: list[list[str]]  # each has an entry, and then its partial derivative on each backend


def disagreements(records: Iterable[Record]) -> list[Disagreement]:
    """For one run, with the user's own cases first."""
    by_case = defaultdict(list)
    for result in sorted((record.result for record in records), key=lambda result: result.role != "user"):
        if result.at_kinks:
            by_case[result.case].append(result)
    found = []
    for case, results in by_case.items():
        entries = dict.fromkeys(entry for result in results for entry in result.at_kinks)
        slopes = {entry: [result.at_kinks.get(entry) for result in results] for entry in entries}
        rows = [[entry, *map(_shown, numbers)] for entry, numbers in slopes.items() if _differ(numbers)]
        found += [Disagreement(case, [result.backend for result in results], rows[:MOST_ENTRIES])] * bool(rows)
    return found


def _differ(slopes: list[float | None]) -> bool:
    """By more than the rounding of any type."""
    first, *others = (slope for slope in slopes if slope is not None)
    return any(
        str(one) != str(first) and not math.isclose(one, first, rel_tol=2 * BFLOAT16, abs_tol=1e-6) for one in others
    )


def _shown(slope: float | None) -> str:
    return "" if slope is None else f"{slope:.6g}"
