"""Saying why a case gave one result in a shared process and another in a fresh one."""

import time
from collections.abc import Callable, Sequence

from gradconform.core.results import Result
from gradconform.planning.plan import Task
from gradconform.reports.outcomes import diagnosis
from gradconform.reports.run import plural
from gradconform.workers.process import Stopped

SEARCH_SECONDS = 120.0  # after this, no further trial is started
MAX_REPLAYED = 256  # of the latest earlier tasks; eight halvings

Recurs = Callable[[Sequence[Task]], bool]  # whether the first result comes again in a new process, after these tasks


def explain_difference(first: Result, fresh: Result, history: Sequence[Task], recurs: Recurs | None) -> str:
    """A note that names the earlier task at fault, where `recurs` is given and a search finds it."""
    seen = f"{diagnosis(first)} ({first.reason})" if first.reason else diagnosis(first)
    try:
        circumstance = _search(history[-MAX_REPLAYED:], recurs) if recurs else None
    except Stopped:
        circumstance = None
    if circumstance:
        story = f"The result is {seen} only after {circumstance}, in the same process."
    elif history:
        earlier = f"{plural(len(history), 'other case')}, the last of them {history[-1]}"
        story = f"The result was {seen} only once, in a process that had run {earlier}."
    else:
        story = f"The result was {seen} only once, so the case may not be repeatable."
    return f"{story} Alone in a fresh process it is {diagnosis(fresh)}."


def _search(history: Sequence[Task], recurs: Recurs) -> str | None:
    """Halve the way to the shortest start of the history that brings the first result back."""
    deadline = time.monotonic() + SEARCH_SECONDS
    if not recurs(history):
        return None
    too_few, enough = -1, len(history)
    while enough - too_few > 1:
        if time.monotonic() > deadline:
            return f"other cases, one of those from {history[max(too_few, 0)]} to {history[enough - 1]}"
        middle = (too_few + enough) // 2
        too_few, enough = (too_few, middle) if recurs(history[:middle]) else (middle, enough)
    return f"another case, {history[enough - 1]}" if enough else "the run's other files have been imported"
