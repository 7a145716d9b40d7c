"""Finding why a case gave one result in a shared process and another in a fresh one."""

import time
from collections.abc import Callable, Sequence

from gradconform.core.contract.results import Result
from gradconform.planning.plan import Task
from gradconform.reports.outcomes import diagnosis
from gradconform.reports.run import plural

SEARCH_SECONDS = 120.0  # after this, no further halving is started
MAX_REPLAYED = 256  # of the latest earlier tasks; eight halvings
# A result that comes at random with probability p survives one round with probability p (1 - p), at most 1/4.
CONFIRMATIONS = 2

# Whether the first result comes again in a new process: after these tasks or, given None, with nothing else loaded.
Recurs = Callable[[Sequence[Task] | None], bool]


def find_cause(history: Sequence[Task], recurs: Recurs) -> str | None:
    """What brings the first result back, by halving the history. It is None if the result seems to come at random."""
    history, deadline = history[-MAX_REPLAYED:], time.monotonic() + SEARCH_SECONDS
    if not recurs(history):
        return None
    too_few, enough = -1, len(history)
    while enough - too_few > 1 and time.monotonic() < deadline:
        middle = (too_few + enough) // 2
        too_few, enough = (too_few, middle) if recurs(history[:middle]) else (middle, enough)
    if not all(recurs(history[:enough]) and not recurs(None) for _ in range(CONFIRMATIONS)):
        return None
    if enough - too_few > 1 and enough:
        return f"other cases, one of those from {history[max(too_few, 0)]} to {history[enough - 1]}"
    return f"another case, {history[enough - 1]}" if enough else "the run's other files have been imported"


def explain_difference(first: Result, fresh: Result, history: Sequence[Task], cause: str | None) -> str:
    """A note on the two results."""
    seen = f"{diagnosis(first)} ({first.reason})" if first.reason else diagnosis(first)
    if cause:
        story = f"The result is {seen} only after {cause}, in the same process."
    elif history:
        earlier = f"{plural(len(history), 'other case')}, the last of them {history[-1]}"
        story = f"The result was {seen} in a process that had run {earlier}, and none of them was shown to cause it."
    else:
        story = f"The result was {seen} the first time, so the case is not repeatable."
    return f"{story} Alone in a fresh process it was {diagnosis(fresh)}."
