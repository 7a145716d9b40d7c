"""Where in an array the errors lie, in words and as a picture."""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

Grid = NDArray[Any]

MAP_SHAPE = (48, 64)  # The most blocks in the picture of an array: enough to see a tile, at a few kilobytes.
QUIET = 3.0  # Times the expected rounding: an entry within this is no part of a fault's region.
LOUD = 30.0  # An entry counts for no more than this, so that one of them cannot hide the rest of a region.
NEGLIGIBLE = 0.05  # Of the worst slice along an axis: slices with less error than this lie outside the region.


class Region(NamedTuple):
    box: tuple[slice, ...]
    words: str  # such as "rows 64 to 69"
    is_whole: bool


WHOLE = Region((), "the whole array", True)


def locate(multiples: Grid) -> Region:
    """The smallest box that holds the errors, which are given as multiples of the expected rounding."""
    excess = np.clip(multiples, QUIET, max(LOUD, multiples.max() / LOUD)) ** 2 - QUIET**2
    box, parts = [], []
    for axis, size in enumerate(multiples.shape):
        profile = excess.sum(axis=tuple(other for other in range(multiples.ndim) if other != axis))
        inside = np.flatnonzero(profile >= NEGLIGIBLE * profile.max())
        first, last = int(inside[0]), int(inside[-1])
        # A few scattered slices, or nearly all of them, single out no range.
        is_range = 2 * len(inside) > last - first and (last - first + 1 <= size * 3 / 4 or len(inside) == size - 1 == 1)
        box.append(slice(first, last + 1) if is_range else slice(None))
        parts += [_range(first, last, axis, multiples.ndim)] * is_range
    if parts:
        return Region(tuple(box), ", ".join(parts), False)
    count = np.count_nonzero(multiples > QUIET)
    is_scattered = count < multiples.size / 4 and multiples.max() > LOUD / QUIET
    return Region((), f"{count:,} of {multiples.size:,} entries", False) if is_scattered else WHOLE


def _range(first: int, last: int, axis: int, ndim: int) -> str:
    one, many = (
        ("entry", "entries")
        if ndim == 1
        else {1: ("column", "columns"), 2: ("row", "rows")}.get(ndim - axis, ("index", "indices"))
    )
    words = f"{one} {first}" if first == last else f"{many} {first} to {last}"
    return words + f" of axis {axis}" * (ndim - axis > 2)


def error_map(multiples: Grid) -> tuple[tuple[float, ...], ...]:
    """The largest multiple in each block, to two digits."""
    grid = multiples.reshape(-1, multiples.shape[-1] if multiples.ndim else 1)
    for axis, most in enumerate(MAP_SHAPE):
        size = grid.shape[axis]
        grid = np.maximum.reduceat(grid, np.arange(min(most, size)) * size // min(most, size), axis=axis)
    return tuple(tuple(float(f"{cell:.2g}") for cell in row) for row in grid)
