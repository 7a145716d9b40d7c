"""A finding measured again as one slope, which can then be tested for a cure."""

import re
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from gradconform.core.location.gauge import Gauge, Order
from gradconform.core.protocols.backend import Mode
from gradconform.core.results import Finding
from gradconform.core.sources.differences.line import Site, scatter
from gradconform.core.sources.differences.projection import Cell
from gradconform.core.sources.differences.survey import relative_direction, whitened
from gradconform.core.sources.differences.verdict import Verdict
from gradconform.core.space import Space, Vector
from gradconform.core.subject import Function

REVERSE_KINDS = ("zeroed-gradient", "nonfinite-gradient", "wrong-gradient")
MODES: dict[str, Mode] = {"reverse": "reverse", "forward": "forward"}
RESIDUE = 0.02  # the share of the discrepancy that a cure may leave, as an approximate solver does
CLEAR = RESIDUE / 10  # a bound this narrow, beside the discrepancy, does not blur that share
RESOLUTION = 1 / 3  # a bound wider than this share of the discrepancy cannot show that it has gone


def order_of(finding: Finding) -> Order | None:
    """The derivative that a finding is about, if it is about one."""
    if finding.kind == "wrong-second-order":
        outer, _, inner = finding.observed_by.partition("-over-")
        return Order(MODES[outer], MODES[inner]) if outer in MODES and inner in MODES else None
    if finding.kind == "wrong-tangent":
        return Order("forward")
    return Order("reverse") if finding.kind in REVERSE_KINDS else None


class Response(NamedTuple):
    cured: bool
    relief: float  # how much of the signed discrepancy has gone; NaN if that is not a number


@dataclass(frozen=True)
class Symptom:
    base: Site  # of the function itself, whatever the order
    order: Order
    gauge: Gauge
    cell: Cell | None  # None if the slope is not finite, which needs no differences

    @classmethod
    def of(cls, finding: Finding, order: Order, base: Site) -> "Symptom | None":
        """None if the function does not show the fault, as when only its compiled form has it."""
        site = site_for(order, base)
        for row, direction in _sights(finding, site):
            gauge = Gauge(site, order, row, direction)
            if not gauge.is_finite:
                return cls(base, order, gauge, None)
            cell = gauge.glance()  # the fault is established already, so a clear sight of it will do
            if not cell.estimate.bound < CLEAR * cell.error:
                cell = gauge.climb()
            if cell.verdict is Verdict.SUSPECT:
                return cls(base, order, gauge, cell)
        return None

    @property
    def direction(self) -> Vector:
        """A move of the arguments that reaches every operation which could be the cause."""
        if self.order.inner is None and self.cell is not None:
            return self.gauge.direction
        return relative_direction(self.base)

    def shows_against(self, surrogate: Site) -> bool:
        """Whether the surrogate has the function's own slope, so that the discrepancy is the same against either."""
        if self.cell is None:
            return True
        gauge = self.gauge
        other = Gauge(surrogate, self.order, gauge.row, gauge.direction, (gauge.slope, gauge.terms)).glance()
        return bool(abs(other.estimate.slope - self.cell.estimate.slope) <= RESIDUE * self.cell.error)

    def response(self, variant: Function, *, same_slope: bool) -> Response | None:
        """What becomes of the symptom in a variant of the function. None if its value is another.

        Args:
            variant: The function with some inputs held.
            same_slope: The backend should have no derivative through those inputs, so its slope is taken as it was.
        """
        subject, old = self.order.subject(variant, self.base.point), self.gauge
        value = subject.value(old.site.point)
        if not (_close(value, old.site) or (self.order.inner and _close(variant.value(self.base.point), self.base))):
            return None
        site = replace(old.site, function=subject, truth=subject, value=value)
        known = (old.slope, old.terms) if same_slope and self.cell else None
        gauge = Gauge(site, self.order, old.row, old.direction, known)
        if self.cell is None or not gauge.is_finite:
            return Response(gauge.is_finite, np.nan)
        error = self.cell.error
        cell = gauge.glance(float(self.cell.estimate.step))
        if not cell.estimate.bound <= RESOLUTION * error and cell.verdict is not Verdict.SUSPECT:
            cell = gauge.climb()
        cured = cell.estimate.bound <= RESOLUTION * error and cell.error <= cell.estimate.bound + RESIDUE * error
        return Response(bool(cured), _discrepancy(self.cell) - _discrepancy(cell))


def site_for(order: Order, base: Site) -> Site:
    """The site at which `order.outer` is judged."""
    if order.inner is None:
        return base
    if order.inner == "reverse":
        seed = whitened(base.function.outputs, base.value, base.rng)
    else:
        seed = base.function.inputs.rounded(scatter(base.rng, len(base.point)) * base.typical)
    subject, point = order.subject(base.function, base.point), np.concatenate([base.point, seed])
    return replace(base, function=subject, truth=subject, point=point, value=subject.value(point))


def _sights(finding: Finding, site: Site) -> Iterator[tuple[Vector, Vector]]:
    """Rows and directions that may show the fault: the finding's own entries, and then whole arrays."""
    inputs, outputs = site.function.inputs, site.function.outputs
    row, direction = whitened(outputs, site.value, site.rng), relative_direction(site)
    argument = _mask(inputs, finding.argument, None)
    entry = _mask(inputs, finding.argument, finding.index)
    output = _mask(outputs, *_parse(finding.output, outputs))
    yield row * output, direction * entry
    if not (output.all() and np.array_equal(entry, argument)):
        yield row, direction * argument


def _mask(space: Space, path: str | None, index: tuple[int, ...] | None) -> Vector:
    """Ones on an entry, or with no index on an array, or with no such array everywhere."""
    mask = np.zeros(space.size)
    mask[space.coordinates(path, index)] = 1.0
    return mask if mask.any() else np.ones(space.size)


def _parse(entry: str | None, space: Space) -> tuple[str | None, tuple[int, ...] | None]:
    for slot in space.slots:
        if match := re.fullmatch(re.escape(slot.path) + r"(?:\[([\d, ]+)\])?(?:\.real|\.imag)?", entry or ""):
            index = tuple(map(int, re.findall(r"\d+", match[1] or "")))
            if len(index) == len(slot.shape):
                return slot.path, index
    return None, None


def _close(value: Vector, site: Site) -> bool:
    finite = np.isfinite(site.value)
    allowed = site.tolerance.epsilon**0.5 * (np.abs(site.value) + site.function.outputs.typical(site.value))
    return bool((np.abs(value - site.value) <= allowed)[finite].all())


def _discrepancy(cell: Cell) -> float:
    return cell.observed - float(cell.estimate.slope)
