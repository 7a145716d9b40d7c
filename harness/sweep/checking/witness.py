"""One entry of one derivative that is wrong where the function is smooth. Without that, a sweep reports no failure.

It shares no numerics with the checks, so it is also a second opinion on each of their findings.
"""

from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass, replace
from itertools import islice, product
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from gradconform.core.binding.door import answer
from gradconform.core.binding.vector import Numbers
from gradconform.core.contract.errors import Refusal, SubjectRaised
from gradconform.core.numerics.limits import (
    COARSEST_RESOLUTION,
    FLOAT32,
    FLOAT64,
    LONG_CHAIN_ULPS,
    REQUIRED_RESOLUTION,
    WIDE_SAFETY,
)
from gradconform.core.protocols.slots import Entry
from gradconform.sweep.checking.point import Point, Probe, entry_at
from gradconform.sweep.checking.slopes import LONG_STEPS, STEPS, Field, Slope, random_weights
from gradconform.sweep.verdict import Order

# The least error that counts, as a share of the derivative. Libraries add an epsilon here and stop an iteration there,
# and a tenth of the resolution that a pass needs leaves room for those.
ACCURACY = REQUIRED_RESOLUTION / 10


@dataclass(frozen=True)
class Witness:
    point: Point
    order: Order
    output: Entry
    moved: Entry  # in which the outer derivative is taken
    inner: Entry | None = None  # in which the inner one is taken, at second order
    is_wide: bool = False  # whether the fault shows in float64
    is_truth_wide: bool = False  # whether the differences are in float64
    step: float = 0.0
    is_one_sided: bool = False
    has_subclass: bool = False  # among the arrays that the function takes or returns
    error: float = 0.0  # of the differences


class _Numbers(NamedTuple):
    observed: float
    right: float
    error: float

    def differ(self, allowed: float = 0.0) -> bool:
        return bool(
            np.isfinite(self.error) and not abs(self.observed - self.right) <= WIDE_SAFETY * self.error + allowed
        )

    @property
    def clarity(self) -> tuple[bool, float]:
        is_finite = np.isfinite(self.observed)
        gap = abs(self.observed - self.right) if is_finite else abs(self.right)
        return not is_finite, float(np.fmax(gap - WIDE_SAFETY * self.error, 0.0))


def truth_for(point: Point) -> Probe:
    """The function in float64, if it runs there."""
    return Probe(point) if isinstance(wide := answer(lambda: Probe(point, is_wide=True)), Refusal) else wide


def is_smooth(point: Point, rng: np.random.Generator) -> bool:
    """Whether it has a first derivative here, as far as a few directions show."""
    truth = truth_for(point)
    field = Field(truth.value, truth.x, truth.sizes, truth.subject.epsilon, 0)
    return any(field.smooth_steps(field.direction(rng), field.direction(rng), STEPS))


@dataclass(frozen=True)
class Search:
    """For a fault in one derivative."""

    order: Order
    rng: np.random.Generator
    is_unsuspected: bool = False  # If so, only a gross error counts, and only in the finest type that there is.
    at_edge: bool = False  # whether a slope on one side is enough

    def finds(self, point: Point, *, is_finite: bool) -> bool:
        """Whether there is a fault that is finite, or one that is not. This spares the calls that find the entry."""
        if self.order is Order.RAISES:
            return bool(_raising(point))
        return any(one.is_finite == is_finite for one in islice(self._mismatches(point), 1))

    def witness(self, point: Point) -> Witness | None:
        if self.order is Order.RAISES:
            return _raising(point)
        for mismatch in self._mismatches(point):
            with suppress(Refusal):
                if witness := mismatch.narrowed():
                    return witness
        return None

    def _mismatches(self, point: Point) -> Iterator["_Mismatch"]:
        """Under a loss that is not linear the cotangent depends on the input, so a rule is differentiated in it too."""
        least = COARSEST_RESOLUTION if self.is_unsuspected else ACCURACY
        for one in [point, *[replace(point, is_squared=True)] * (self.order is Order.SECOND)]:
            with suppress(Refusal):
                own = Probe(one)
                pairs = _precisions(own)[: 1 if self.is_unsuspected else None]
                for (observer, truth), side in product(pairs, (1, -1) if self.at_edge else (0,)):
                    with suppress(Refusal):
                        mismatch = _Mismatch(observer, truth, self.order, side, self.rng)
                        yield from mismatch.at_smooth_steps(own.subject.epsilon, least)


def _raising(point: Point) -> Witness | None:
    """For a backward pass that raises, and not just to say that the framework has no such rule."""
    with suppress(Refusal):
        probe = Probe(point)
        pull = probe.pullback(probe.x)
        try:
            pull(np.ones_like(probe.y))
        except SubjectRaised as raised:
            if not point.backend.is_gap(raised.error):
                return Witness(point, Order.RAISES, entry_at(probe.outputs, 0), entry_at(probe.inputs, 0))
    return None


def _precisions(own: Probe) -> list[tuple[Probe, Probe]]:
    """What gives the derivative and what gives the differences: float64 for both, and then the recorded types."""
    has_masks = not np.isfinite(own.x).all()
    if np.isnan(own.y).any() or not (has_masks or np.isfinite(own.y).all()):
        return []
    if not (truth := truth_for(own.point)).is_wide:
        return [(own, own)]
    is_same = own.y.shape == truth.y.shape and _is_near(own.y, truth.y, np.sqrt(own.subject.epsilon))
    return [(truth, truth), (own, truth if is_same else own)]


def _is_near(a: Numbers, b: Numbers, share: float) -> bool:
    return bool(np.allclose(a, b, rtol=0, atol=share * max(np.abs(b[np.isfinite(b)]).max(initial=0.0), 1.0)))


class _Mismatch:
    """A derivative, as a form that is linear in a direction, in weights on the outputs and in an inner direction."""

    def __init__(self, observer: Probe, truth: Probe, order: Order, side: int, rng: np.random.Generator) -> None:
        self._observer, self._truth, self._order, self._side, self._rng = observer, truth, order, side, rng
        self._weights = random_weights(rng, len(truth.y)) * np.isfinite(truth.y)
        self._inner = random_weights(rng, len(truth.x)) * truth.sizes
        self._field = self._field_for(self._weights)
        self._direction, self._step = self._field.direction(rng), 0.0
        self._found = self._gradient(self._weights, self._inner)
        self.is_finite = bool(np.isfinite(_dot(self._direction, self._found)))

    def at_smooth_steps(self, epsilon: float, least: float) -> Iterator["_Mismatch"]:
        """`epsilon` is that of the recorded types, in which a NaN may come from a kink within rounding."""
        gradient, steps = self._found, STEPS if epsilon == FLOAT64 or self.is_finite else LONG_STEPS
        readout = self._weights if self._order is Order.FIRST else self._inner
        floor = 0.0 if self._order is Order.FIRST else self._field.largest  # A linear function has no other scale.
        # An error is nothing if its effect, over a move by the input's own size, is lost in the rounding of the value.
        lost = LONG_CHAIN_ULPS * min(epsilon, FLOAT32) * np.abs(self._truth.y[self._weights != 0]).max(initial=1.0)
        for step, scale in self._field.smooth_steps(self._direction, self._field.direction(self._rng), steps):
            self._step = step
            numbers = _numbers(gradient, self._direction, self._field.slope(self._direction, step), readout)
            if not numbers.differ(least * max(scale, floor) * np.abs(readout).max() + lost):
                return
            yield self

    def narrowed(self) -> Witness | None:
        """Halve each vector in turn, and keep the half that shows the fault best."""
        is_first, step, field = self._order is Order.FIRST, self._step, self._field
        weights, inner, gradient = self._weights, self._inner, self._found
        readout = weights if is_first else inner
        direction = _best_entry(self._direction, lambda d: _numbers(gradient, d, field.slope(d, step), readout), 0.0)
        slope, place = field.slope(direction, step), np.abs(direction).argmax() / len(inner)
        if not is_first:
            inner = _best_entry(inner, lambda v: _numbers(self._gradient(weights, v), direction, slope, v), place)

        def for_weights(w: Numbers) -> _Numbers:
            right = (slope, w) if is_first else (self._field_for(w).slope(direction, step), inner)
            return _numbers(self._gradient(w, inner), direction, *right)

        weights = _best_entry(weights, for_weights, place)
        if not (numbers := for_weights(weights)).differ():
            return None
        truth, (i, j, k) = self._truth, (int(np.abs(one).argmax()) for one in (weights, inner, direction))
        return Witness(
            point=truth.point,
            order=self._order,
            output=entry_at(truth.outputs, i),
            moved=entry_at(truth.inputs, k),
            inner=None if is_first else entry_at(truth.inputs, j),
            is_wide=self._observer.is_wide,
            is_truth_wide=truth.is_wide,
            step=(self._side or 1) * float(f"{step * abs(direction[k]):.0e}"),
            is_one_sided=bool(self._side),
            has_subclass=truth.has_subclass,
            error=numbers.error / abs(weights[i] * direction[k] * (1.0 if is_first else inner[j])),
        )

    def _field_for(self, weights: Numbers) -> Field:
        truth = self._truth
        if self._order is Order.FIRST:
            return Field(truth.value, truth.x, truth.sizes, truth.subject.epsilon, self._side)

        def gradient(x: Numbers) -> Numbers:
            found = answer(lambda: truth.pullback(x)(weights))
            return np.where(truth.sizes > 0, np.nan if isinstance(found, Refusal) else found, 0.0)

        field = Field(gradient, truth.x, truth.sizes, truth.subject.epsilon, self._side)
        if not field.is_finite.all():
            raise Refusal("the first derivative is not finite")
        return field

    def _gradient(self, weights: Numbers, inner: Numbers) -> Numbers:
        """The derivative on trial, for every direction at once."""
        if self._order is Order.FIRST:
            return self._observer.pullback(self._observer.x)(weights)
        return self._observer.curvature(weights, inner)


def _numbers(gradient: Numbers, direction: Numbers, slope: Slope, readout: Numbers) -> _Numbers:
    errors = np.where(readout != 0, readout * (slope.error + slope.rounding), 0.0)
    return _Numbers(_dot(direction, gradient), _dot(readout, slope.value), float(np.linalg.norm(errors)))


def _dot(weights: Numbers, numbers: Numbers) -> float:
    return float(np.where(weights != 0, weights * numbers, 0.0).sum())


def _best_entry(vector: Numbers, measure: Callable[[Numbers], _Numbers], place: float) -> Numbers:
    """Of entries that do equally well, the one nearest to this share of the length, so that they belong together."""

    def merit(half: NDArray[np.intp]) -> tuple[bool, float, float]:
        return *measure(only(half)).clarity, -np.abs(half - place * len(vector)).min()

    def only(places: NDArray[np.intp]) -> Numbers:
        return np.where(np.isin(np.arange(len(vector)), places), vector, 0.0)

    places = np.flatnonzero(vector)
    while len(places) > 1:
        places = max(np.array_split(places, 2), key=merit)
    return only(places)
