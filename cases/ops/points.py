"""The points at which operators on whole arrays are checked. An operator names those that lie in its domain."""

import math
from collections.abc import Callable, Iterable
from typing import Any

import numpy as np
from numpy.typing import NDArray

Values = NDArray[Any]
Shape = tuple[int, ...]
Point = dict[str, Values]  # by argument
Points = dict[str, Point]  # by name

ORDINARY = "ordinary"
# Few shapes, since jax compiles for each. Where sizes coincide, a rule that mixes up axes is silent and not loud.
VECTOR, SQUARE, WIDE, TALL, CUBE, BOX = (4,), (3, 3), (2, 3), (3, 2), (2, 2, 2), (2, 3, 4)
# Distinct, and none of them a whole number or a half, so that ordinary values meet no tie and no kink.
MAGNITUDES = np.round(0.211 + 0.013 * np.arange(131), 3)
RESIDUE = float(np.finfo(float).eps) / 2  # what is left when two numbers near 1 should have cancelled
MINUTE = 1e-170  # its square underflows
SPREAD = (1e-3, 1e2)


def ordinary(shape: Shape, stream: int = 0) -> Values:
    """Unremarkable values of both signs. RandomState, since NumPy keeps its stream the same for ever."""
    random, size = np.random.RandomState(stream), math.prod(shape)
    signs = random.permutation(np.resize([1.0, -1.0], size))
    return (random.permutation(MAGNITUDES)[:size] * signs).reshape(shape)


def positive(shape: Shape, stream: int = 7) -> Values:
    """Ordinary values above 0."""
    return np.abs(ordinary(shape, stream))


def fractions(shape: Shape, stream: int = 8) -> Values:
    """Ordinary values between 0 and 1."""
    return positive(shape, stream) / 2


def dominant(shape: Shape = SQUARE) -> Values:
    """Matrices with a heavy diagonal: well conditioned, with distinct eigenvalues and a definite symmetric part."""
    return np.round(ordinary(shape) / 2 + _diagonal(np.empty(shape), 2.0 + 1.5 * np.arange(shape[-1])), 4)


def _diagonal(like: Values, entries: Any) -> Values:
    return np.broadcast_to(np.eye(*like.shape[-2:]) * entries, like.shape).copy()


def _with(x: Values, places: Any, value: Any) -> Values:
    changed = x.copy()
    changed.flat[places] = value
    return changed


def _first_row(x: Values) -> Values:
    """With a power of two for its pivot, so that elimination leaves an exact 0 of any multiple of it."""
    row = x[..., :1, :].copy()
    row[..., 0] = 2.0
    return row


def _singular(x: Values) -> Values:
    return np.concatenate([_first_row(x), x[..., 1:-1, :], 2 * _first_row(x)], axis=-2)


def _repeated(x: Values) -> Values:
    """All eigenvalues tie but the largest."""
    return _diagonal(x, [2.0] * (x.shape[-1] - 1) + [5.0])


# Each of these replaces the first argument.
SPECIAL: dict[str, Callable[[Values], Values]] = {
    "zero": np.zeros_like,
    "one": np.ones_like,
    "one-zeroed": lambda x: _with(x, 1, 0.0),
    "first-zeroed": lambda x: _with(x, 0, 0.0),
    "two-zeroed": lambda x: _with(x, [1, -1], 0.0),
    "near-zero": lambda x: _with(x, 1, RESIDUE),
    "equal-entries": lambda x: np.full_like(x, x.flat[0]),
    "tied-largest": lambda x: _with(x, [0, 1], np.abs(x).max() + 0.5),
    "spread": lambda x: np.sign(x) * np.geomspace(*SPREAD, x.size).reshape(x.shape),
    "far-apart": lambda x: np.round(400 * x, 1),
    "identity": lambda x: _diagonal(x, 1.0),
    "diagonal": lambda x: _diagonal(x, 2.0 + 1.5 * np.arange(x.shape[-1])),
    "repeated": _repeated,
    "triangular": np.triu,
    "pivoted": lambda x: x[..., ::-1, :].copy(),
    "singular": _singular,
    "first-column-zeroed": lambda x: x * (np.arange(x.shape[-1]) > 0),  # singular, and the first pivot is the zero
    "rank-one": lambda x: _first_row(x) * 2.0 ** np.arange(x.shape[-2])[:, None],
}


def _complex(point: Point, names: Iterable[str]) -> Point:
    return point | {name: point[name] + 0.5j * ordinary(point[name].shape, 20 + i) for i, name in enumerate(names)}


# Each of these replaces the whole point.
JOINT: dict[str, Callable[[Point], Point]] = {
    "complex": lambda point: _complex(point, point),
    "first-complex": lambda point: _complex(point, list(point)[:1]),
    "equal": lambda point: dict.fromkeys(point, next(iter(point.values()))),
    "last-complex": lambda point: _complex(point, list(point)[-1:]),
    "minute": lambda point: {name: MINUTE * values for name, values in point.items()},
    "others-zero": lambda point: point | {name: np.zeros_like(point[name]) for name in list(point)[1:]},
}


def arrays(*special: str, **arguments: Shape | Values) -> Points:
    """An ordinary point and the named special ones. An argument is given as a shape, or as its ordinary values."""
    base = {
        name: ordinary(given, stream) if isinstance(given, tuple) else np.asarray(given)
        for stream, (name, given) in enumerate(arguments.items())
    }
    first = next(iter(base))
    return {ORDINARY: base} | {
        name: JOINT[name](base) if name in JOINT else base | {first: SPECIAL[name](base[first])} for name in special
    }


def just(name: str, **arguments: Shape | Values) -> Points:
    """One special point, without the ordinary one."""
    return {name: arrays(name, **arguments)[name]}


def large_shape(centre: float) -> Points:
    """Values about a shape parameter so large that its gamma function overflows."""
    return {"large-shape": {"x": centre + 8 * ordinary(VECTOR)}}
