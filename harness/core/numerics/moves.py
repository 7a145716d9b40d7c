"""Random directions and cotangents, under which no array or entry hides behind another."""

from typing import Any

import numpy as np

from gradconform.core.binding.space import Space
from gradconform.core.binding.vector import Vector
from gradconform.core.numerics.limits import FLOAT64, REQUIRED_RESOLUTION

SMALLEST_SIZE = float(np.finfo(np.float64).tiny) / FLOAT64  # below which a move by a few ulps would underflow


def natural_sizes(xp: Any, x: Any, typical: float) -> Any:
    """The natural size of a move of each entry: its own, or for a zero its array's. Infinities stay put."""
    sizes = xp.abs(x)
    if len(sizes) and sizes.min() >= SMALLEST_SIZE and sizes.sum() < np.inf:
        return sizes
    return xp.where(sizes < SMALLEST_SIZE, typical, xp.where(sizes < np.inf, sizes, 0.0))


def level_sizes(xp: Any, x: Any, typical: float) -> Any:
    return xp.where(xp.isfinite(x), xp.clip(xp.abs(x), typical, None), 0.0)


def relative_move(point: Vector, rng: np.random.Generator, signs: Vector | None = None) -> Vector:
    """Each entry moves in proportion to itself, so that it keeps its sign. It goes the way of any of these `signs`."""

    def move(xp: Any, x: Any, weight: Any, typical: float, sign: Any = None) -> Any:
        weight = weight if sign is None else xp.where(sign == 0, weight, xp.abs(weight) * xp.sign(sign))
        return weight * natural_sizes(xp, x, typical)

    return point.map(move, point.weights(rng), point.typical, *[signs.finite] if signs else [])


def level_move(point: Vector, rng: np.random.Generator, gradient: Vector | None = None) -> Vector:
    """Small entries move as far as usual ones, and the largest terms of the gradient are cut down to a common level."""

    def terms(xp: Any, x: Any, typical: float, slope: Any) -> Any:
        return level_sizes(xp, x, typical) * xp.abs(slope)

    def move(xp: Any, x: Any, typical: float, slope: Any, weight: Any, level: float) -> Any:
        size = level_sizes(xp, x, typical)
        return weight * size / xp.clip(size * xp.abs(slope) / level, 1.0, None)

    gradient = (gradient or point.full(0.0)).finite
    if (gradient.largest * point.largest).max() > np.sqrt(np.finfo(float).max):
        gradient = gradient / np.maximum(gradient.largest, 1.0)
    levels = REQUIRED_RESOLUTION * point.maxima(terms, point.typical, gradient)
    return point.map(move, point.typical, gradient, point.weights(rng), np.where(levels > 0, levels, 1.0))


def hessian_direction(point: Vector, gradient: Vector, rng: np.random.Generator) -> Vector:
    """Weights on a gradient, in the units of the inputs, so that each array's curvature counts as its effect does."""

    def weights(xp: Any, slope: Any, x: Any, weight: Any, typical: float, unit: float) -> Any:
        return xp.where(xp.isfinite(slope), weight / unit * level_sizes(xp, x, typical), 0.0)

    return gradient.map(weights, point, point.weights(rng), point.typical, point.typical.max())


def halves(vector: Vector) -> list[Vector]:
    """Two vectors that share out the arrays, or else the entries, from the first to the last that is not zero."""
    arrays = np.flatnonzero(vector.extent).tolist()
    if len(arrays) > 1:
        return [vector.only(arrays[: len(arrays) // 2]), vector.only(arrays[len(arrays) // 2 :])]

    def in_half(xp: Any, part: Any) -> Any:
        counts = xp.cumsum(part != 0, 0)
        return xp.where(counts <= counts[-1] // 2, part, 0.0)

    return [first := vector.edited(arrays[0], in_half), vector - first]


def count_moved(vector: Vector) -> int:
    return int(vector.sums(lambda xp, part: [part != 0]).sum())


def balanced_cotangent(space: Space, value: Vector, rng: np.random.Generator) -> Vector:
    """A random cotangent under which neither large outputs nor tiny ones drown the rest. NaN gets no weight."""

    def weights(xp: Any, y: Any, weight: Any, typical: float, least: float) -> Any:
        size = xp.clip(2 * least / (typical + xp.abs(y)), REQUIRED_RESOLUTION, None)
        return xp.where(xp.isfinite(y), weight * size, 0.0)

    # A power of two scales exactly, so the backend rounds as in the user's own `grad`. A variant tries the other sign.
    if space.size == 1:
        return space.full(-0.5 * value.is_finite)
    value = space.own(value)
    return space.rounded(value.map(weights, value.weights(rng), value.typical, value.typical[value.counts > 0].min()))
