"""Points as the search holds them, in one NumPy array, and whether they are inside the domain."""

from itertools import accumulate, pairwise
from typing import Any

import numpy as np
from numpy.typing import NDArray

from gradconform.core.binding.domain import Domain, Interval
from gradconform.core.binding.function import Binding
from gradconform.core.binding.space import Space
from gradconform.core.binding.vector import Numbers
from gradconform.core.contract.errors import Refusal


def spans_of(space: Space) -> list[slice]:
    return [slice(*ends) for ends in pairwise(accumulate((slot.size for slot in space.slots), initial=0))]


def coordinates(space: Space, path: str | None, index: tuple[int, ...] | None) -> NDArray[np.intp]:
    """Those of one entry, or with no index those of the array. There are none if no array has the path."""
    pairs = zip(space.slots, spans_of(space), strict=True)
    grids = (np.arange(span.start, span.stop).reshape(slot.grid) for slot, span in pairs if slot.path == path)
    return np.concatenate([np.zeros(0, np.intp), *(grid[index or ...].ravel() for grid in grids)])


def admits(domain: Domain, binding: Binding) -> bool:
    """Whether the binding's point is inside. A predicate may test by trying, so raising means no."""
    for i, slot in enumerate(binding.inputs.slots):
        values = np.asarray(binding.point.take([i]))
        if not _holds(domain.interval(slot.path), values[np.isfinite(values)]).all():  # The others are masks.
            return False
    try:
        return domain.accepts(binding, binding.point)
    except Refusal:
        return False


def fold(interval: Interval, values: Numbers) -> Numbers:
    """The values, with those outside moved inside. Equal ones stay equal."""
    (low, high), size = interval, np.where(values == 0, 1.0, np.abs(values))
    if np.isfinite(interval).all():
        moved = low + (high - low) * (1 + values / (1 + size)) / 2
    else:
        moved = low + size if np.isfinite(low) else high - size
    return np.where(_holds(interval, values), values, moved)


def _holds(interval: Interval, values: Numbers) -> Any:
    return (interval.low < values) & (values < interval.high)
