"""The default strategy: other values for the given arrays. An example takes a few draws, whatever the arrays' size."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import lru_cache

import numpy as np
from hypothesis import strategies as st

from gradconform.core.binding.domain import Domain, Interval
from gradconform.core.binding.space import Space
from gradconform.core.binding.vector import Numbers
from gradconform.core.protocols.slots import Slot
from gradconform.run.search.places import fold, spans_of

# Simplest first. Much nearer 0 or further from it, sound formulas cancel or overflow, and that is no fault of a rule.
SPECIAL = (0.0, 1.0, -1.0, 2.0, -2.0, 0.5, -0.5, 3.0, -3.0, 0.1, -0.1, 0.001, -0.001)
USUAL_REACH, FAR_REACH = 3.0, 30.0  # the product of a usual and a far value is about where float32's exp overflows
TICKS = 60  # the grid on which other numbers lie: this many steps each way, so that whole numbers are on it
SPREAD = 2.0  # decades
ORDINARY_DECADES = 3  # a given entry further from 1 than this has a scale of its own
MOST_CHANGED = 3  # arrays that get a pattern of their own in one example
MOST_EDITS = 3  # entries of one array that are set one by one
SEEDS = st.integers(0, 2**16)


@dataclass(frozen=True)
class Canvas:
    """What a pattern is made from."""

    slot: Slot
    given: Numbers
    number: float
    reach: tuple[float, float]
    rng: np.random.Generator

    def uniform(self) -> Numbers:
        return self.rng.uniform(*self.reach, len(self.given))


def _identity(canvas: Canvas) -> Numbers:
    values = np.zeros_like(canvas.given)
    shape = canvas.slot.shape
    canvas.slot.view(values)[...] = np.eye(shape[-2], shape[-1]) if len(shape) > 1 else 1.0
    return values


Pattern = Callable[[Canvas], Numbers]
PATTERNS: tuple[Pattern, ...] = (  # simplest first
    lambda c: c.given,
    lambda c: np.full_like(c.given, c.number),
    _identity,
    lambda c: -c.given,
    lambda c: np.round(c.uniform()),  # ties, zeros and singular matrices
    lambda c: c.given * c.rng.uniform(0.25, 4.0),  # keeps symmetry, order and scale
    lambda c: c.given * c.rng.uniform(0.5, 1.5, len(c.given)),  # keeps signs and zeros
    lambda c: np.abs(c.uniform()),
    lambda c: c.uniform() * 10.0 ** c.rng.uniform(-SPREAD, 0.0, len(c.given)),
    Canvas.uniform,
)


def points(space: Space, given: Numbers, domain: Domain) -> st.SearchStrategy[Numbers]:
    """Points that shrink towards the given one. Entries that are not finite are masks, and stay."""
    spans = spans_of(space)
    filled = [i for i, slot in enumerate(space.slots) if slot.size]
    intervals = {i: domain.interval(space.slots[i].path) for i in filled}
    units = {i: _units(given[spans[i]], intervals[i]) for i in filled}

    @st.composite
    def draw_point(draw: st.DrawFn) -> Numbers:
        point = given.copy()
        chosen = draw(st.lists(st.sampled_from(filled), min_size=1, max_size=MOST_CHANGED, unique=True))
        far = draw(st.booleans())  # for the first array only
        for i in chosen:
            reach = _reach(intervals[i], FAR_REACH if far and i == chosen[0] else USUAL_REACH)
            old, unit = given[spans[i]], units[i]
            new = _draw_array(draw, space.slots[i], old / unit, reach)
            point[spans[i]] = np.where(new == old / unit, old, new * unit)
        first, last = spans[chosen[0]], spans[chosen[-1]]
        if first != last and len(point[first]) == len(point[last]) and draw(st.integers(0, 3)) == 3:
            point[last] = point[first]  # equal arguments
        for i in filled:
            point[spans[i]] = fold(intervals[i], point[spans[i]])
        return np.where(np.isfinite(given) & np.isfinite(point), point + 0.0, given)

    return draw_point()


def _draw_array(draw: st.DrawFn, slot: Slot, given: Numbers, reach: tuple[float, float]) -> Numbers:
    pattern, numbers = draw(st.sampled_from(PATTERNS)), _numbers(reach)
    values = pattern(Canvas(slot, given, draw(numbers), reach, np.random.default_rng(draw(SEEDS)))).copy()
    edits = st.tuples(st.integers(0, slot.size - 1), numbers)
    for coordinate, number in draw(st.lists(edits, max_size=min(MOST_EDITS, slot.size - 1))):
        values[coordinate] = number
    return values


def _units(given: Numbers, interval: Interval) -> Numbers:
    """An entry given as 2e-8 is searched in units of 1e-8: at 1, a function made for that scale is mere noise."""
    decades = np.round(np.log10(np.abs(given)))
    is_scaled = np.isfinite(decades) & (np.abs(decades) > ORDINARY_DECADES) & np.isin(interval, (0, *Interval())).all()
    return 10.0 ** np.where(is_scaled, decades, 0.0)


def _reach(interval: Interval, distance: float) -> tuple[float, float]:
    """The range that numbers are drawn from: all of a bounded interval, or else the part within `distance`."""
    low, high = interval
    if np.isfinite(interval).all():
        near = max(low, -distance), min(high, distance)
        return near if distance == USUAL_REACH and near[0] < near[1] else interval
    if np.isfinite(low):
        return low, max(low, 0.0) + distance * max(low, 1.0)
    if np.isfinite(high):
        return min(high, 0.0) - distance * max(-high, 1.0), high
    return -distance, distance


@lru_cache
def _numbers(reach: tuple[float, float]) -> st.SearchStrategy[float]:
    grid = [float(f"{number:.12g}") for number in np.linspace(*reach, 2 * TICKS + 1)[1:-1]]
    ordinary = st.sampled_from(sorted(grid, key=lambda number: (number != round(number), abs(number), number < 0)))
    special = [number for number in SPECIAL if reach[0] < number < reach[1]]
    return st.sampled_from(special) | ordinary if special else ordinary
