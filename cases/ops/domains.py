"""The points at which entrywise operators are checked: one list for all of them, cut down to each one's domain."""

import math
from dataclasses import dataclass

import numpy as np

from gradconform.cases.ops.points import ORDINARY, RESIDUE, VECTOR, Point, Points, Values, fractions

_FLOAT = np.finfo(float)
# Where exp(-x) falls below rounding, and where exp(-x**2) and exp(-x) underflow. Formulas change branch near these.
THRESHOLDS = (-math.log(_FLOAT.eps), math.sqrt(-math.log(_FLOAT.tiny)), -math.log(_FLOAT.tiny), 20.0)
_ONE_SIDED = {
    "large": (5.5, 8.0, 12.5, 30.5),
    "threshold": THRESHOLDS,
    "huge": (150.5, 1e3 + 0.5, 1e4 + 0.5, 1e6 + 0.5),
}
VALUES = {
    "zero": (0.0,),
    "one": (1.0, -1.0),
    "round": (2.0, 0.5, 3.0, -2.0, -0.5, 0.25),
    "near-zero": (RESIDUE, -RESIDUE, 2.5 * RESIDUE, -2.5 * RESIDUE),
    "tiny": (1e-14, -1e-14, 1e-12, -1e-12),  # past a guard for 0 that is a few rounding errors wide
    "small": (1e-3, -1e-5, 1e-7, -1e-9, 1e-5, 1e-9),
    "far-apart": (750.5, -750.5, 400.5, -400.5),  # where exp(x) or its square overflows
    **_ONE_SIDED,
    **{f"{name}-negative": tuple(-value for value in values) for name, values in _ONE_SIDED.items()},
}
# With several arguments, each takes these in turn while the others stay ordinary.
PARTIAL_VALUES = {"zero": (0.0,), "whole": (1.0, 2.0, -1.0, 3.0), "spread": (1e-3, 30.5, -30.5, 8.0, -1e-3)}
COMPLEX_VALUES = {
    "complex": (0.6 + 0.3j, -0.4 + 0.7j, -0.7 - 0.2j, 0.3 - 0.8j),
    "complex-outer": (1.7 + 0.9j, -2.3 + 1.2j, -1.4 - 2.1j, 2.6 - 0.6j),
}
KEY_POINTS = (
    *(ORDINARY, "zero", "one", "equal", "large", "large-negative", "far-apart", "equal-far"),
    *("x-zero", "x-whole", "a-zero", "a-whole", "m-zero", "m-whole", "p-zero"),
)
ORDINARY_WIDTH = 4.0  # ordinary values are drawn from a stretch of the domain no longer than this


@dataclass(frozen=True)
class Domain:
    """The open interval in which an argument has a derivative and the value does not overflow."""

    low: float = -math.inf
    high: float = math.inf
    without: tuple[float, ...] = ()  # kinks, jumps and poles
    period: float = 0.0  # with which those repeat

    def __contains__(self, value: float) -> bool:
        return self.low < value < self.high and (value % self.period if self.period else value) not in self.without

    def select(self, values: tuple[float, ...]) -> Values | None:
        """Those of the values that lie inside, repeated to fill a vector."""
        inside = [value for value in values if value in self]
        return np.resize(inside, VECTOR) if inside else None

    def ordinary(self, stream: int) -> Values:
        """Unremarkable values, as near to 0 as the domain allows."""
        low = max(self.low, min(-ORDINARY_WIDTH / 2, self.high - ORDINARY_WIDTH))
        width = min(self.high - low, ORDINARY_WIDTH)
        quarters = np.roll(np.arange(VECTOR[0]), stream)
        return np.round(low + width * (quarters + fractions(VECTOR, stream)) / VECTOR[0], 4)


REAL = Domain()
NONZERO = Domain(without=(0.0,))
POSITIVE = Domain(0.0)
UNIT = Domain(0.0, 1.0)
SIGNED_UNIT = Domain(-1.0, 1.0)
EXPONENT = Domain(-709.0, 709.0)  # exp(x) is finite
MODERATE = Domain(-40.0, 40.0)
MODERATE_POSITIVE = Domain(0.0, 40.0)


def entrywise(*, complex_too: bool = False, ties: bool = True, **domains: Domain) -> Points:
    """Every general point that lies in the domains of the arguments.

    Args:
        complex_too: Whether the operator has a derivative at complex values off the axes.
        ties: Whether it has one where the arguments are equal or opposite.
        **domains: By argument.
    """
    base = {name: domain.ordinary(stream) for stream, (name, domain) in enumerate(domains.items())}
    points = {ORDINARY: base}
    several = len(domains) > 1
    for name, domain in domains.items():
        for label, values in (PARTIAL_VALUES if several else VALUES).items():
            if (inside := domain.select(values)) is not None:
                points[f"{name}-{label}" if several else label] = base | {name: inside}
    if several:
        points |= _apart(base, domains)
    if several and ties:
        points |= _tied(base, domains)
    if complex_too:
        for label, entries in COMPLEX_VALUES.items():
            points[label] = {name: np.roll(entries, i) * (1 + i / 4) for i, name in enumerate(domains)}
        if several:
            points |= {f"{name}-complex": base | {name: points["complex"][name]} for name in domains}
        elif 0.0 in next(iter(domains.values())):
            points["complex-zero"] = dict.fromkeys(domains, np.zeros(VECTOR, complex))
    return points


def key_points(**domains: Domain) -> Points:
    """Fewer points, for an operator that is slow or is made of others that meet every point themselves."""
    return only(entrywise(ties=True, complex_too=False, **domains), *KEY_POINTS)


def _apart(base: Point, domains: dict[str, Domain]) -> Points:
    """The first two arguments hundreds apart, each way round."""
    first, second = list(domains)[:2]
    pairs = [pair for far in VALUES["far-apart"][:2] for pair in ((far, 0.7), (0.7, far))]
    inside = np.array([(x, y) for x, y in pairs if x in domains[first] and y in domains[second]])
    if not len(inside):
        return {}
    return {"far-apart": base | {first: np.resize(inside[:, 0], VECTOR), second: np.resize(inside[:, 1], VECTOR)}}


def _tied(base: Point, domains: dict[str, Domain]) -> Points:
    """The first two arguments equal, opposite or both zero."""
    first, second = list(domains)[:2]
    candidates = {
        "equal": ((2.0, 0.7, 1.0, -1.3, 9.5), 1),
        "equal-far": (VALUES["far-apart"], 1),
        "opposite": ((0.7, -1.3), -1),
        "zero": ((0.0,), 1),
    }
    points = {}
    for label, (values, sign) in candidates.items():
        inside = domains[first].select(tuple(value for value in values if sign * value in domains[second]))
        if inside is not None:
            points[label] = base | {first: inside, second: sign * inside}
    return points


def only(points: Points, *names: str) -> Points:
    """Those of the points that have these names."""
    return {name: points[name] for name in names if name in points}


def broadcasts(**domains: Domain) -> Points:
    """Two arguments that broadcast, with sizes that coincide so that a sum over the wrong axis still fits."""
    (first, x), (second, y) = ((name, domain.ordinary(i)) for i, (name, domain) in enumerate(domains.items()))
    return {
        "row-by-column": {first: x[:2], second: y[:2, None]},
        "matrix-by-row": {first: x.reshape(2, 2), second: y[:2]},
        "scalar-by-vector": {first: np.array(x[0]), second: y},
    }


def tail(value: float) -> Points:
    """A point at which the derivative is far below the rounding of the value."""
    return {"tail": {"x": np.full(VECTOR, value)}}
