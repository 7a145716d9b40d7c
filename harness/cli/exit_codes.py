"""The exit codes, and which one a set of results gets."""

from collections.abc import Sequence

from gradconform.reports.green import Standing, standing
from gradconform.reports.run import Run

AS_EXPECTED = 0
UNEXPECTED = 1  # also for part of a run
USAGE = 2  # also when nothing was checked
UNTESTABLE = 125  # makes `git bisect run` skip the commit
ABORT = 128  # makes it stop; it would take any lower code for a bad commit
BROKEN_PIPE = 141  # what a shell reports after SIGPIPE


def after_signal(number: int) -> int:
    """The shell's convention. `git bisect run` stops at such a code."""
    return 128 + number


def for_runs(runs: Sequence[Run]) -> int:
    """The exit code of `run`, `report` and `diff`."""
    return {Standing.GREEN: AS_EXPECTED, Standing.EMPTY: USAGE}.get(standing(runs), UNEXPECTED)


def for_git_bisect(run: Run) -> int:
    """Bad only on a measured verdict. A commit at which a case merely breaks says nothing about its gradient."""
    decided = [record for record in run.records if record.result.status in ("pass", "fail")]
    if any(record.unexpected for record in decided):
        return UNEXPECTED
    return AS_EXPECTED if decided and standing([run]) is Standing.GREEN else UNTESTABLE
