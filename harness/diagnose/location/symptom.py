"""A finding measured again as one slope, which can then be tested for a cure."""

import re
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from gradconform.core.binding.space import Space
from gradconform.core.binding.subject import Subject
from gradconform.core.contract.evidence import Derivative
from gradconform.core.contract.results import Finding
from gradconform.core.numerics.line import BasePoint
from gradconform.core.numerics.moves import balanced_cotangent, relative_direction
from gradconform.core.numerics.projection import Projection, Verdict
from gradconform.core.protocols.lazy import constant
from gradconform.core.protocols.vectors import Vector, equal, only, random_weights
from gradconform.diagnose.location.gauge import Gauge, base_point, differentiated

RESIDUE = 0.02  # the share of the discrepancy that a cure may leave, as an approximate solver does
CLEAR = RESIDUE / 10  # a bound this narrow, beside the discrepancy, does not blur that share
RESOLUTION = 1 / 3  # a bound wider than this share of the discrepancy cannot show that it has gone


class Response(NamedTuple):
    cured: bool
    relief: float  # how much of the signed discrepancy has gone; NaN if that is not a number


@dataclass(frozen=True)
class Symptom:
    base: BasePoint  # of the function itself, whatever the order
    order: Derivative
    gauge: Gauge
    projection: Projection | None  # None if the slope is not finite, which needs no differences

    @classmethod
    def of(cls, finding: Finding, order: Derivative, base: BasePoint) -> "Symptom | None":
        """None if the function does not show the fault, as when only its compiled form has it."""
        outer = base_point_for(order, base)
        for row, direction in _sights(finding, outer):
            gauge = Gauge(outer, order, row, direction)
            if not gauge.is_finite:
                return cls(base, order, gauge, None)
            projection = gauge.three_step_estimate()  # the fault is established already, so a clear sight of it will do
            if not projection.estimate.bound < CLEAR * projection.error:
                projection = gauge.full_ladder()
            if projection.verdict is Verdict.DIFFERS:
                return cls(base, order, gauge, projection)
        return None

    @property
    def direction(self) -> Vector:
        """A move of the arguments that reaches every operation which could be the cause."""
        if self.order.inner is None and self.projection is not None:
            return self.gauge.direction
        return relative_direction(self.base)

    def shows_against(self, surrogate: BasePoint) -> bool:
        """Whether the surrogate has the function's own slope, so that the discrepancy is the same against either."""
        if self.projection is None:
            return True
        gauge = self.gauge
        other = Gauge(
            surrogate, self.order, gauge.row, gauge.direction, (gauge.slope, gauge.terms)
        ).three_step_estimate()
        return bool(abs(other.estimate.slope - self.projection.estimate.slope) <= RESIDUE * self.projection.error)

    def response(self, variant: Subject, *, same_slope: bool) -> Response | None:
        """What becomes of the symptom in a variant of the function. None if its value is another.

        Args:
            variant: The function with some inputs held.
            same_slope: The backend should have no derivative through those inputs, so its slope is taken as it was.
        """
        subject, old = differentiated(self.order, variant, self.base.point), self.gauge
        value = subject.value(old.base.point)
        if not (_close(value, old.base) or (self.order.inner and _close(variant.value(self.base.point), self.base))):
            return None
        base = replace(old.base, function=subject, truth=subject, value=value)
        known = (old.slope, old.terms) if same_slope and self.projection else None
        gauge = Gauge(base, self.order, old.row, old.direction, known)
        if self.projection is None or not gauge.is_finite:
            return Response(gauge.is_finite, np.nan)
        error = self.projection.error
        projection = gauge.three_step_estimate(float(self.projection.estimate.step))
        if not projection.estimate.bound <= RESOLUTION * error and projection.verdict is not Verdict.DIFFERS:
            projection = gauge.full_ladder()
        cured = (
            projection.estimate.bound <= RESOLUTION * error
            and projection.error <= projection.estimate.bound + RESIDUE * error
        )
        return Response(bool(cured), _discrepancy(self.projection) - _discrepancy(projection))


def base_point_for(order: Derivative, base: BasePoint) -> BasePoint:
    """The base at which `order.outer` is judged."""
    if order.inner is None:
        return base
    if order.inner == "reverse":
        seed = balanced_cotangent(base.function.outputs, base.value, base.rng)
    else:
        seed = base.function.inputs.rounded(random_weights(base.rng, len(base.point)) * base.typical)
    subject, point = differentiated(order, base.function, base.point), np.concatenate([base.point, seed])
    return base_point(subject, point, subject.value(point), base.tolerances[0], base.rng)


def _sights(finding: Finding, base: BasePoint) -> Iterator[tuple[Vector, Vector]]:
    """Rows and directions that may show the fault: the finding's own entries, and then whole arrays."""
    inputs, outputs = base.function.inputs, base.function.outputs
    row, direction = balanced_cotangent(outputs, base.value, base.rng), relative_direction(base)
    argument = _mask(inputs, finding.argument, None)
    entry = _mask(inputs, finding.argument, finding.index)
    output = _mask(outputs, *_parse(finding.output, outputs))
    if not (direction * entry).any():  # It is infinite, so no move changes it, but its gradient still needs a weight.
        direction = entry
    yield row * output, direction * entry
    if not (output.all() and equal(entry, argument)):
        yield row, direction * argument


def _mask(space: Space, path: str | None, index: tuple[int, ...] | None) -> Vector:
    """Ones on an entry, or with no index on an array, or with no such array everywhere."""
    ones, places = constant(1.0, space.size), space.coordinates(path, index)
    return only(ones, slice(places[0], places[-1] + 1)) if len(places) else ones


def _parse(entry: str | None, space: Space) -> tuple[str | None, tuple[int, ...] | None]:
    for slot in space.slots:
        if match := re.fullmatch(re.escape(slot.path) + r"(?:\[([\d, ]+)\])?(?:\.real|\.imag)?", entry or ""):
            index = tuple(map(int, re.findall(r"\d+", match[1] or "")))
            if len(index) == len(slot.shape):
                return slot.path, index
    return None, None


def _close(value: Vector, base: BasePoint) -> bool:
    finite = np.isfinite(base.value)
    allowed = base.epsilon**0.5 * (np.abs(base.value) + base.function.outputs.typical(base.value))
    return bool((np.abs(value - base.value) <= allowed)[finite].all())


def _discrepancy(projection: Projection) -> float:
    return projection.observed - float(projection.estimate.slope)
