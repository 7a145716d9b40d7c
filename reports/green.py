"""The one rule for whether runs are green. Every exit code and every report's headline comes from it."""

from collections.abc import Sequence
from enum import Enum, auto

from gradconform.reports.run import Run, plural


class Standing(Enum):
    """What a set of runs comes to. The first that applies counts."""

    UNEXPECTED = auto()  # a result fails its run
    INCOMPLETE = auto()  # a run lacks results, and the user did not ask for only a part
    EMPTY = auto()  # nothing was checked
    GREEN = auto()


def standing(runs: Sequence[Run]) -> Standing:
    """Green only if every run is complete, every result is as expected, and something was checked."""
    records = [record for run in runs for record in run.records]
    if any(record.unexpected for record in records):
        return Standing.UNEXPECTED
    if any(run.falls_short for run in runs):
        return Standing.INCOMPLETE
    return Standing.EMPTY if all(record.result.status == "unsupported" for record in records) else Standing.GREEN


def verdict(runs: Sequence[Run]) -> str:
    """The standing, in one sentence."""
    records = [record for run in runs for record in run.records]
    results, start = plural(len(records), "result"), "Incomplete run: " * any(run.falls_short for run in runs)
    part = ", in part of a run" if any(run.gaps for run in runs) else ""
    unsupported = sum(record.result.status == "unsupported" for record in records)
    but = f", but {unsupported:,} are unsupported and checked nothing" if 2 * unsupported > len(records) else ""
    return {
        Standing.UNEXPECTED: f"{start}{sum(record.unexpected for record in records):,} of {results} not as expected.",
        Standing.INCOMPLETE: f"{start}no verdict, with {results} so far.",
        Standing.EMPTY: "Nothing was checked.",
        Standing.GREEN: f"{results}, {'all ' * (len(records) > 1)}as expected{part}{but}.",
    }[standing(runs)]
