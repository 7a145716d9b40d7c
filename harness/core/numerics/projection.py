"""A block of the Jacobian as one number, weighted outputs along a direction, and its comparison with differences."""

from dataclasses import dataclass, replace
from enum import IntEnum
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from gradconform.core.binding.space import Entry
from gradconform.core.numerics.ladder import Estimate, Ladder, three_step_estimate
from gradconform.core.numerics.limits import REQUIRED_RESOLUTION, Tolerance, rounding, target_resolution
from gradconform.core.numerics.line import BasePoint, Line, Matrix, stacked
from gradconform.core.numerics.modes import Differentiator
from gradconform.core.protocols.vectors import Support, Vector, is_single, only

Indices = NDArray[np.intp]
# An error of this many bounds needs no ladder to be believed: chance makes a bound that much too narrow about once in
# a thousand times, and no verdict rests on one such estimate.
CLEAR = 100


class Verdict(IntEnum):
    AGREES = 0  # within the bound, however wide that is
    UNCLEAR = 1  # there is no bound, as at a kink
    DIFFERS = 2


@dataclass(frozen=True)
class Comparison:
    """The slopes of one or many weighted sums of outputs along one direction. The fields broadcast together."""

    estimate: Estimate
    observed: Any  # the backend's slope
    terms: Any  # the 2-norm of the terms that were summed to give it
    scale: Any  # the largest slope of the same outputs for any entry of the same arrays
    magnitude: Any  # the size of the outputs
    large_step: float
    epsilon: float  # of the differences
    tolerance: Tolerance
    has_floor: Any  # A sum of entries gets no floor, since one badly wrong entry among a million hardly moves it.

    @cached_property
    def error(self) -> Any:
        return np.where(np.isfinite(self.observed), np.abs(self.observed - self.estimate.slope), np.inf)

    @cached_property
    def slope_scale(self) -> Any:
        """How fast these outputs move with these arrays, as far as differences show."""
        estimate = self.estimate
        return np.fmax(np.fmax(np.abs(estimate.slope), estimate.variation), self.scale / self.large_step)

    @cached_property
    def verdict(self) -> Any:
        estimate = self.estimate
        agrees = (self.error <= estimate.bound + self._allowance(self.tolerance)) | self._on_coarse | self.both_zero
        verdict = np.where(agrees, Verdict.AGREES, Verdict.DIFFERS)
        return np.where(estimate.kinked | ~np.isfinite(estimate.bound), Verdict.UNCLEAR, verdict)

    @cached_property
    def uncertainty(self) -> Any:
        """How far the backend's slope may be from the truth. The user's `accuracy` is no part of it."""
        estimate, allowance = self.estimate, self._allowance(replace(self.tolerance, accuracy=0.0))
        fine = np.fmax(estimate.bound + allowance, self.error)
        coarse = np.fmax(estimate.coarse_bound + allowance, np.abs(self.observed - estimate.coarse_slope))
        return np.where(self.verdict == Verdict.UNCLEAR, np.inf, np.where(self._on_coarse, np.fmin(fine, coarse), fine))

    @cached_property
    def differs_clearly(self) -> Any:
        """Whether the slope and the error are both far beyond the bound, and finite."""
        least = np.minimum(self.error, np.abs(self.estimate.slope))
        return (self.verdict == Verdict.DIFFERS) & (CLEAR * self.estimate.bound < least) & np.isfinite(self.observed)

    def is_sharp(self, scale: Any = 0.0) -> Any:
        """Whether it agrees within a bound that is not worth improving, beside its own slopes or this larger one."""
        estimate = self.estimate
        # The backend's terms count only where differences agree with them, or huge wrong ones would set the scale.
        terms = np.where(estimate.bound < np.abs(estimate.slope), self.terms, 0.0)
        scale = np.fmax(np.fmax(self.slope_scale, terms), scale / self.large_step)
        is_narrow = estimate.bound < max(target_resolution(self.epsilon), self.tolerance.accuracy) * scale
        return (self.verdict == Verdict.AGREES) & (is_narrow | self.both_zero)

    @cached_property
    def both_zero(self) -> Any:
        """A flat stretch has no slope to set a scale, so zero is judged beside the value and the wider changes."""
        estimate, large_step = self.estimate, self.large_step
        if not np.any(estimate.constant_nearby):
            return False
        unit = np.where((self.magnitude == 0) | (self.error <= estimate.bound), 1.0, np.minimum(self.magnitude, 1.0))
        tiny = np.maximum(np.sqrt(self.epsilon) * unit / large_step, rounding(self.epsilon) * estimate.spread)
        wider = np.maximum(estimate.spread, np.maximum(self.magnitude, 1.0) / large_step)
        is_zero = (np.abs(estimate.slope) <= estimate.bound) & (estimate.bound <= REQUIRED_RESOLUTION * wider)
        return estimate.constant_nearby & is_zero & (np.abs(self.observed) <= tiny)

    @cached_property
    def _on_coarse(self) -> Any:
        """Whether it is the slope across a staircase's jumps, and not the one between them."""
        estimate = self.estimate
        return np.abs(self.observed - estimate.coarse_slope) <= estimate.coarse_bound + self._allowance(self.tolerance)

    def _allowance(self, tolerance: Tolerance) -> Any:
        size = np.fmax(self.terms, np.abs(self.estimate.slope))
        return tolerance.allowance(self.has_floor * size, np.fmax(size, self.scale / self.large_step))


def compare(line: Line, estimate: Estimate, observed: Any, terms: Any, scale: Any = 0.0) -> Comparison:
    """For every row of the line."""
    moves_one = is_single(line.direction)
    has_floor = np.array([moves_one and is_single(row) for row in line.rows])
    tolerance, scale = line.base.tolerance(line.direction), scale + np.zeros(len(line.rows))
    return Comparison(
        estimate, observed, terms, scale, line.magnitude, line.large_step, line.epsilon, tolerance, has_floor
    )


@dataclass(frozen=True)
class Projection:
    base: BasePoint
    mode: Differentiator
    row: Vector
    direction: Vector
    comparison: Comparison

    @classmethod
    def of_row(cls, line: Line, mode: Differentiator, rows: Comparison, k: int) -> "Projection":
        """From the comparison of all of a line's rows."""
        own = {name: getattr(rows, name)[k] for name in ("observed", "terms", "scale", "magnitude", "has_floor")}
        return cls(line.base, mode, line.rows[k], line.direction, replace(rows, estimate=rows.estimate.at(k), **own))

    @classmethod
    def along(cls, line: Line, mode: Differentiator, estimate: Estimate, scale: Any = 0.0) -> list["Projection"]:
        """One for each row of the line."""
        observed, terms = mode.slopes(line.rows, line.direction[None])
        rows = compare(line, estimate, observed[0], terms[0], scale)
        return [cls.of_row(line, mode, rows, k) for k in range(len(line.rows))]

    @classmethod
    def measure(cls, base: BasePoint, mode: Differentiator, row: Vector, direction: Vector) -> "Projection":
        """From three steps if those agree sharply or differ clearly, and otherwise from the whole ladder."""
        line = Line(base, row[None], direction)
        (quick,) = cls.along(line, mode, three_step_estimate(line))
        is_enough = quick.comparison.is_sharp() or quick.comparison.differs_clearly
        return quick if is_enough else quick.with_estimate(Ladder(line).estimate().at(0))

    @cached_property
    def inputs(self) -> Support:
        return Support(self.direction)

    @cached_property
    def outputs(self) -> Support:
        return Support(self.row)

    @property
    def is_single(self) -> bool:
        return len(self.inputs) == len(self.outputs) == 1

    @property
    def estimate(self) -> Estimate:
        return self.comparison.estimate

    @property
    def tolerance(self) -> Tolerance:
        return self.comparison.tolerance

    @property
    def observed(self) -> float:
        return float(self.comparison.observed)

    @property
    def error(self) -> float:
        return float(self.comparison.error)

    @property
    def uncertainty(self) -> float:
        return float(self.comparison.uncertainty)

    @property
    def verdict(self) -> Verdict:
        return Verdict(int(self.comparison.verdict))

    @property
    def verdict_with_floor(self) -> Verdict:
        """The verdict if even a sum may be off by the floor."""
        return Verdict(int(replace(self.comparison, has_floor=True).verdict))

    @property
    def line(self) -> Line:
        return Line(self.base, self.row[None], self.direction)

    @cached_property
    def own_size(self) -> float:
        """The multiple of the direction that moves some entry by its own size, and none by more."""
        return reach(self.direction, self.base.sizes)

    @property
    def input_entry(self) -> Entry:
        return self.base.function.inputs.entry(self.inputs[0])

    @property
    def array(self) -> int:
        """The position of the first input array that moves."""
        return self.base.function.inputs.position(self.inputs[0])

    def with_estimate(self, estimate: Estimate) -> "Projection":
        return replace(self, comparison=replace(self.comparison, estimate=estimate))

    def remeasure(self, rows: Matrix, direction: Vector, *, quick: bool = False) -> list["Projection"]:
        """Projections for other rows or another direction. A quick one uses only the steps that served this one."""
        line = Line(self.base, rows, direction)
        estimate = three_step_estimate(line, float(self.estimate.step)) if quick else Ladder(line).estimate()
        return Projection.along(line, self.mode, estimate, self.comparison.scale)

    def split_inputs(self, first: Indices | None = None, *, quick: bool = False) -> list["Projection"]:
        """Two projections that share out this one's inputs: `first` and the rest, or by default two halves."""
        parts = self.inputs.halves() if first is None else [part := only(self.direction, first), self.direction - part]
        return [self.remeasure(self.row[None], part, quick=quick)[0] for part in parts]

    def split_outputs(self, *, quick: bool = False) -> list["Projection"]:
        return self.remeasure(stacked(self.outputs.halves()), self.direction, quick=quick)


def reach(direction: Vector, sizes: Vector) -> float:
    """The multiple of a direction that moves some entry by its size in `sizes`, and none by more."""
    return float(np.where(direction == 0, np.inf, sizes / np.abs(direction)).min())
