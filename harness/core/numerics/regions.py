"""The parts of an array in which a kernel's errors gather: entries, rows, slices and tiles."""

import math
from collections.abc import Iterator
from typing import Any

TILE = 16  # The side of the smallest block that matrix units and kernel languages work on.


def sums(xp: Any, squares: Any) -> Iterator[tuple[Any, int]]:
    """For each way of dividing the array, the sum over each part, and how many entries a part has."""
    shape, size = tuple(squares.shape), math.prod(squares.shape)
    yield squares, 1
    if len(shape) > 1:
        rows, columns = squares.sum(-1), squares.sum(-2)
        yield from ((rows, shape[-1]), (columns, shape[-2]))
        yield _tiles(xp, xp.swapaxes(_tiles(xp, squares), -1, -2)), min(TILE, shape[-1]) * min(TILE, shape[-2])
        for axis in range(len(shape)) if len(shape) > 2 else ():
            part, kept = (columns, axis - 1) if axis == len(shape) - 1 else (rows, axis)
            yield xp.swapaxes(part, 0, kept).reshape(shape[axis], -1).sum(-1), size // shape[axis]
    elif size > TILE:
        yield _tiles(xp, squares), TILE
    yield squares.sum(), size


def _tiles(xp: Any, squares: Any) -> Any:
    """The sums over stretches of the last axis. The last of them has what is left."""
    count = (squares.shape[-1] - 1) // TILE
    whole = squares[..., : count * TILE].reshape(*squares.shape[:-1], count, TILE).sum(-1)
    return xp.concatenate([whole, squares[..., count * TILE :].sum(-1)[..., None]], -1)
