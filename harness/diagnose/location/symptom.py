"""A finding measured again as one slope, which can then be tested for a cure."""

import re
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from gradconform.core.binding.space import Space
from gradconform.core.binding.subject import Subject
from gradconform.core.binding.vector import Vector
from gradconform.core.contract.evidence import Derivative
from gradconform.core.contract.results import Finding
from gradconform.core.numerics.difference import exceeding
from gradconform.core.numerics.line import Base
from gradconform.core.numerics.look import Look
from gradconform.core.numerics.moves import balanced_cotangent, relative_move
from gradconform.diagnose.location.gauge import Gauge, base_point, differentiated

RESIDUE = 0.02  # the share of the discrepancy that a cure may leave, as an approximate solver does
CLEAR = RESIDUE / 10  # a bound this narrow, beside the discrepancy, does not blur that share
RESOLUTION = 1 / 3  # a bound wider than this share of the discrepancy cannot show that it has gone


class Response(NamedTuple):
    cured: bool
    relief: float  # how much of the signed discrepancy has gone; NaN if that is not a number


@dataclass(frozen=True)
class Symptom:
    base: Base  # of the function itself, whatever the order
    order: Derivative
    gauge: Gauge
    look: Look | None  # None if the slope is not finite, which needs no differences

    @classmethod
    def of(cls, finding: Finding, order: Derivative, base: Base) -> "Symptom | None":
        """None if the function does not show the fault, as when only its compiled form has it."""
        outer = base_point_for(order, base)
        for row, direction in _sights(finding, outer):
            gauge = Gauge(outer, order, row, direction)
            if not gauge.is_finite:
                return cls(base, order, gauge, None)
            look = gauge.three_step_estimate()  # the fault is established already, so a clear sight of it will do
            if not look.estimate.bound < CLEAR * look.error:
                look = gauge.full_ladder()
            if look.differs:
                return cls(base, order, gauge, look)
        return None

    @property
    def direction(self) -> Vector:
        """A move of the arguments that reaches every operation which could be the cause."""
        if self.order.inner is None and self.look is not None:
            return self.gauge.direction
        return relative_move(self.base.point, self.base.rng)

    def shows_against(self, surrogate: Base) -> bool:
        """Whether the surrogate has the function's own slope, so that the discrepancy is the same against either."""
        if self.look is None:
            return True
        gauge = self.gauge
        other = Gauge(
            surrogate, self.order, gauge.row, gauge.direction, (gauge.slope, gauge.terms)
        ).three_step_estimate()
        return bool(abs(other.estimate.slope - self.look.estimate.slope) <= RESIDUE * self.look.error)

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
        known = (old.slope, old.terms) if same_slope and self.look else None
        gauge = Gauge(base, self.order, old.row, old.direction, known)
        if self.look is None or not gauge.is_finite:
            return Response(gauge.is_finite, np.nan)
        error = self.look.error
        look = gauge.three_step_estimate(float(self.look.estimate.step))
        if not look.estimate.bound <= RESOLUTION * error and not look.differs:
            look = gauge.full_ladder()
        cured = look.estimate.bound <= RESOLUTION * error and look.error <= look.estimate.bound + RESIDUE * error
        return Response(bool(cured), _discrepancy(self.look) - _discrepancy(look))


def base_point_for(order: Derivative, base: Base) -> Base:
    """The base at which `order.outer` is judged."""
    if order.inner is None:
        return base
    if order.inner == "reverse":
        seed = balanced_cotangent(base.function.outputs, base.value, base.rng)
    else:
        seed = base.function.inputs.rounded(typical_move(base))
    subject, point = differentiated(order, base.function, base.point), base.point.joined(seed)
    return base_point(subject, point, subject.value(point), base.tolerances[0], base.rng)


def typical_move(base: Base) -> Vector:
    return base.point.map(lambda xp, _, weight, size: weight * size, base.point.weights(base.rng), base.point.typical)


def _sights(finding: Finding, base: Base) -> Iterator[tuple[Vector, Vector]]:
    """Rows and directions that may show the fault: the finding's own entries, and then whole arrays."""
    inputs, outputs = base.function.inputs, base.function.outputs
    row, direction = balanced_cotangent(outputs, base.value, base.rng), relative_move(base.point, base.rng)
    argument = _mask(inputs, finding.argument, None)
    entry = _mask(inputs, finding.argument, finding.index)
    output = _mask(outputs, *_parse(finding.output, outputs))
    if not (
        direction * entry
    ).extent.any():  # It is infinite, so no move changes it, but its gradient still needs a weight.
        direction = entry
    yield row * output, direction * entry
    if not (output.equals(outputs.full(1.0)) and entry.equals(argument)):
        yield row, direction * argument


def _mask(space: Space, path: str | None, index: tuple[int, ...] | None) -> Vector:
    """Ones on an entry, or with no index on an array, or with no such array everywhere."""
    arrays = [i for i, slot in enumerate(space.slots) if slot.path == path][:1]
    if not (arrays and index):
        return space.full(1.0).only(arrays) if arrays else space.full(1.0)
    mask = np.zeros(space.slots[arrays[0]].grid)
    mask[index] = 1.0
    return space.full(0.0).updated(arrays, space.take(arrays).vector(mask.ravel()))


def _parse(entry: str | None, space: Space) -> tuple[str | None, tuple[int, ...] | None]:
    for slot in space.slots:
        if match := re.fullmatch(re.escape(slot.path) + r"(?:\[([\d, ]+)\])?(?:\.real|\.imag)?", entry or ""):
            index = tuple(map(int, re.findall(r"\d+", match[1] or "")))
            if len(index) == len(slot.shape):
                return slot.path, index
    return None, None


def _close(value: Vector, base: Base) -> bool:
    expected, share = base.value.map(lambda xp, y, other: xp.where(xp.isfinite(y), y, other), value), base.epsilon**0.5
    return not exceeding(value, expected, share, share * base.value.typical)


def _discrepancy(look: Look) -> float:
    return look.observed - float(look.estimate.slope)
