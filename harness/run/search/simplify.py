"""The last stage of shrinking. Hypothesis has simplified the recipe of an input; this simplifies its entries."""

from collections import deque
from collections.abc import Callable, Iterator
from itertools import islice

import numpy as np

from gradconform.core.binding.vector import Numbers

RESTORATIONS = 60  # enough to halve a million entries down to one
ROUNDINGS = 40
MOST_DIGITS = 3


def simplify(point: Numbers, given: Numbers, suspects: np.ndarray, fails: Callable[[Numbers], bool]) -> Numbers:
    """A point that still fails, with few entries that differ from the given ones, and few digits in those.

    `suspects` are the coordinates that the finding names. If they are enough, one try replaces a search by halves.
    """
    best = given.copy()  # the generators read it as it improves
    best[suspects] = point[suspects]
    if not (0 < len(changed(best, given)) < len(changed(point, given)) and fails(best.copy())):
        best[:] = point
    for candidates, budget in ((_restored(best, given), RESTORATIONS), (_rounded(best, given), ROUNDINGS)):
        for candidate in islice(candidates, budget):
            if fails(candidate):
                best[:] = candidate
    return best


def changed(point: Numbers, given: Numbers) -> np.ndarray:
    """The coordinates at which two points differ."""
    return np.flatnonzero((point != given) & ~np.isnan(given))


def _restored(best: Numbers, given: Numbers) -> Iterator[Numbers]:
    """Puts back the given values in ever smaller groups of entries."""
    groups = deque(np.array_split(changed(best, given), 2))
    while groups:
        group = groups.popleft()
        if 0 < len(group) < len(changed(best, given)):
            candidate = best.copy()
            candidate[group] = given[group]
            yield candidate
        if len(group) > 1 and (best[group] != given[group]).any():
            groups.extend(np.array_split(group, 2))


def _rounded(best: Numbers, given: Numbers) -> Iterator[Numbers]:
    """Rounds all the changed entries at once, and then each."""
    entries = changed(best, given)
    for group in (entries, *entries[:ROUNDINGS, None]) if len(entries) > 1 else (entries,):
        for digits in range(MOST_DIGITS + 1):
            candidate = best.copy()
            candidate[group] = np.round(best[group], digits) + 0.0
            if np.array_equal(candidate[group], best[group]):
                break
            yield candidate
