"""The backend's slopes along a line, beside those that differences give."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Any

import numpy as np

from gradconform.core.binding.vector import Vector
from gradconform.core.numerics.ladder import (
    OFFSET_ULPS,
    Estimate,
    Ladder,
    central_estimate,
    step_for_noise,
    three_point_estimate,
    three_step_estimate,
)
from gradconform.core.numerics.limits import CLEAR, FLOAT32, FLOAT64, REQUIRED_RESOLUTION, rounding, target_resolution
from gradconform.core.numerics.line import Line, Rows
from gradconform.core.numerics.modes import Differentiator

# The widest relative bound that can refute a slope. One that diverges as slowly as log(step) never gets there.
DECISIVE = 0.03
DECISIVE_AGAINST_ZERO = 0.25  # No rounding makes a slope exactly zero, so a wider bound will do.


@dataclass(frozen=True)
class Look:
    """Each number has an entry for each row of the line, unless `at` has picked one."""

    line: Line
    mode: Differentiator
    observed: Any  # the backend's slope
    terms: Any  # the 2-norm of the terms that were summed to give it
    estimate: Estimate
    scale: Any = 0.0  # that of a larger move of which this is a part, and whose rounding it may keep
    has_ladder: bool = False
    row: Any = ...

    @classmethod
    def along(cls, line: Line, mode: Differentiator, step: float | None = None, scale: Any = 0.0) -> "Look":
        """From three steps, of which this is the largest."""
        return cls(line, mode, *mode.slopes(line.rows, line.direction), three_step_estimate(line, step), scale)

    @classmethod
    def ever_finer(cls, line: Line, mode: Differentiator, scale: Any = 0.0) -> Iterator["Look"]:
        """From three values, six more, three too near for a kink, and the ladder. Only float64 has digits for all."""
        slopes, estimate = mode.slopes(line.rows, line.direction), None  # first, since the mode may refuse to run
        efforts = (three_point_estimate, three_step_estimate, partial(three_point_estimate, step=FLOAT32))
        for effort in efforts if line.epsilon == FLOAT64 else efforts[1:2]:
            estimate = estimate.or_better(effort(line)) if estimate else effort(line)
            yield (look := cls(line, mode, *slopes, estimate, scale))
            # Only the ladder could tell noise from a fine ripple, so this is for when it may cost too much.
            is_thrifty = effort is three_step_estimate and line.tolerance.enough
            if is_thrifty and (step := step_for_noise(estimate, line.epsilon)):
                estimate = estimate.or_better(three_step_estimate(line, step))
                yield (look := cls(line, mode, *slopes, estimate, scale))
        yield look.with_ladder()

    @classmethod
    def glance(cls, line: Line, mode: Differentiator) -> "Look":
        """From as few values as can show that nothing is wrong."""
        slopes = mode.slopes(line.rows, line.direction)
        return cls(line, mode, *slopes, (central_estimate if line.epsilon == FLOAT64 else three_step_estimate)(line))

    def with_ladder(self) -> "Look":
        return replace(self, estimate=Ladder(self.line).estimate().at(self.row), has_ladder=True)

    def with_steps(self, step: float | None = None) -> "Look":
        return replace(self, estimate=three_step_estimate(self.line, step).at(self.row), has_ladder=False)

    def at(self, row: int) -> "Look":
        scale = np.broadcast_to(self.scale, self.terms.shape)[row]
        numbers = {"observed": self.observed[row], "terms": self.terms[row], "scale": scale}
        return replace(self, estimate=self.estimate.at(row), row=row, **numbers)

    @cached_property
    def rows(self) -> Rows:
        """The one that was picked."""
        rows = self.line.rows
        return Rows(rows.vectors(self.mode.function)[self.row]) if len(rows.outputs) else rows

    def slope_at(self, point: Vector, *directions: Vector) -> list[float]:
        """The backend's slopes of that row at another input."""
        mode = self.mode.at(self.mode.function.inputs.rounded(point))
        return [float(mode.slopes(self.rows, direction)[0][0]) for direction in directions or [self.line.direction]]

    @property
    def magnitude(self) -> Any:
        return self.line.magnitude[self.row]

    @cached_property
    def error(self) -> Any:
        return np.where(np.isfinite(self.observed), np.abs(self.observed - self.estimate.slope), np.inf)

    @cached_property
    def slope_scale(self) -> Any:
        """How fast these outputs move along the line, as far as differences show."""
        return np.fmax(np.fmax(np.abs(self.estimate.slope), self.estimate.variation), self._scale)

    @cached_property
    def is_unclear(self) -> Any:
        """Whether there is no bound, as at a kink."""
        return self.estimate.kinked | ~np.isfinite(self.estimate.bound)

    @cached_property
    def differs(self) -> Any:
        is_within = self.error <= self.estimate.bound + self._allowance
        return ~(self.is_unclear | is_within | self._is_on_coarse | self._is_zero)

    @cached_property
    def differs_clearly(self) -> Any:
        """Whether the slope and the error are both far beyond the bound, and finite."""
        least = np.minimum(self.error, np.abs(self.estimate.slope))
        return self.differs & (CLEAR * self.estimate.bound < least) & np.isfinite(self.observed)

    @cached_property
    def uncertainty(self) -> Any:
        """How far the backend's slope may be from the truth."""
        return np.where(self.is_unclear, np.inf, np.fmax(*self.nearest))

    @cached_property
    def nearest(self) -> tuple[Any, Any]:
        """The error and the bound. On a staircase, they are for whichever of its two slopes the backend gives."""
        estimate = self.estimate
        across = np.abs(self.observed - estimate.coarse_slope), estimate.coarse_bound
        is_across = self._is_on_coarse & (np.fmax(*across) < np.fmax(self.error, estimate.bound))
        return np.where(is_across, across[0], self.error), np.where(is_across, across[1], estimate.bound)

    @property
    def is_on_short_steps(self) -> Any:
        """Whether long steps show another slope than the backend's."""
        return np.isfinite(self.estimate.coarse_slope) & ~self._is_on_coarse

    @property
    def is_decisive(self) -> Any:
        """Whether the differences have converged well enough to refute a slope."""
        estimate = self.estimate
        usable = self.line.tolerance.required_resolution * self.slope_scale
        share = np.where(self.observed == 0, DECISIVE_AGAINST_ZERO, DECISIVE)
        is_plateau = estimate.constant_nearby & (estimate.bound <= DECISIVE * self.error)
        return is_plateau | (estimate.bound <= np.maximum(share * np.abs(estimate.slope), usable))

    @property
    def is_limited_by_rounding(self) -> Any:
        return self.estimate.bound * self.estimate.step <= OFFSET_ULPS * self.line.epsilon * self.magnitude

    def is_sharp(self, share: float = 0.0) -> Any:
        """Whether it agrees, within a bound that is not worth improving or is this share of the slope."""
        # The backend's terms count only where differences agree with them, or huge wrong ones would set the scale.
        terms = np.where(self.estimate.bound < np.abs(self.estimate.slope), self.terms, 0.0)
        share = max(
            share, target_resolution(self.line.epsilon), self.line.tolerance.accuracy, self.line.tolerance.enough
        )
        is_narrow = self.estimate.bound <= share * np.fmax(self.slope_scale, terms)
        return ~(self.differs | self.is_unclear) & (is_narrow | self._is_zero)

    @cached_property
    def _scale(self) -> Any:
        return self.scale / self.line.large_step if np.any(self.scale) else 0.0

    @cached_property
    def _allowance(self) -> Any:
        size = np.fmax(self.terms, np.abs(self.estimate.slope))
        return self.line.tolerance.allowance(size, np.fmax(size, self._scale))

    @cached_property
    def _is_on_coarse(self) -> Any:
        """Whether it is the slope across a staircase's jumps, and not the one between them."""
        return np.abs(self.observed - self.estimate.coarse_slope) <= self.estimate.coarse_bound + self._allowance

    @cached_property
    def _is_zero(self) -> Any:
        """A flat stretch has no slope to set a scale, so zero is judged beside the value and the wider changes."""
        estimate, epsilon = self.estimate, self.line.epsilon
        if not np.any(estimate.constant_nearby):
            return np.False_
        unit = np.where((self.magnitude == 0) | (self.error <= estimate.bound), 1.0, np.minimum(self.magnitude, 1.0))
        tiny = np.maximum(np.sqrt(epsilon) * unit / self.line.large_step, rounding(epsilon) * estimate.spread)
        wider = np.maximum(estimate.spread, np.maximum(self.magnitude, 1.0) / self.line.large_step)
        is_flat = np.abs(estimate.slope) <= np.where(estimate.bound <= REQUIRED_RESOLUTION * wider, estimate.bound, -1)
        return estimate.constant_nearby & is_flat & (np.abs(self.observed) <= tiny)
