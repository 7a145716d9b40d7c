"""Slopes with error bounds, from central differences on a ladder of steps.

Three neighbouring steps make a window. Richardson extrapolation over a window gives a slope of sixth order, and
also the gap between the one-sided slopes, which is zero unless there is a kink. A window's error is how far both
move from one window to the next, and no less than the noise that any finer window shows.
"""

import math
from typing import Any, NamedTuple, Protocol

import numpy as np
from numpy.typing import NDArray

from gradconform.core.binding.vector import Numbers
from gradconform.core.numerics.limits import (
    COARSEST_RESOLUTION,
    FLOAT32,
    LONG_CHAIN_ULPS,
    REQUIRED_RESOLUTION,
    ROUNDING_ULPS,
    WIDE_SAFETY,
    target_resolution,
)

RATIO = 2.93  # Between steps. It is not a round number, so that rounding errors do not repeat from step to step.
LARGEST_STEP = 0.65  # As a share of an entry. With the largest random weight, 3/2, it leaves the entry's sign alone.
MOST_LARGER_STEPS = 60  # Steps above that: enough to bridge from 1 down to an entry of 1e-28.
FINEST_ULPS = 8  # The last step moves an entry by this many units in its last place.
NOISE_WINDOWS = 2  # The finest windows only measure noise, since no finer one could confirm them.
SAFETY = 3.0  # A bound over the change between windows. It covers convergence as slow as the step's square root.
OFFSET_ULPS = 1e4  # A bound times its step is at most this many ulps of the value when rounding alone sets it.


class Sampler(Protocol):
    epsilon: float
    magnitude: Numbers  # the size of the outputs

    @property
    def input_l1_norm(self) -> float: ...  # the total size of the inputs

    @property
    def large_step(self) -> float: ...

    @property
    def own_step(self) -> float: ...

    def __call__(self, t: float) -> Numbers: ...


class Estimate(NamedTuple):
    """Each field has one entry for each weighted sum of outputs."""

    slope: Numbers
    bound: Numbers
    variation: Numbers  # the function's change over the steps used, per unit of step
    spread: Numbers  # the same over all the steps, however large
    step: Numbers  # the largest of the steps used
    kinked: NDArray[np.bool_]  # the one-sided slopes differ
    undefined: NDArray[np.bool_]  # there is no finite value on one side, however near
    constant_nearby: NDArray[np.bool_]  # none of the steps used moved the value beyond rounding
    constant_at_all_steps: NDArray[np.bool_]  # nor did any other step
    coarse_slope: Numbers  # of a regime of large steps that contradicts the fine one, as on a staircase; or NaN
    coarse_bound: Numbers

    def at(self, index: Any) -> "Estimate":
        return Estimate(*(field[index] for field in self))

    def or_better(self, other: "Estimate") -> "Estimate":
        """For each sum, whichever has the narrower bound."""
        return Estimate(*(np.where(other.bound < self.bound, *pair) for pair in zip(other, self, strict=True)))


def usual_step(epsilon: float) -> float:
    """Where the truncation and the rounding of one window about balance, for a function of unit scale."""
    return epsilon ** (1 / 6)


def short_step(epsilon: float) -> float:
    """Where they balance for a single central difference. It seldom reaches a kink, or the end of a narrow feature."""
    return epsilon ** (1 / 3)


def step_for_noise(estimate: Estimate, epsilon: float) -> float:
    """The usual step for the noise that a window has shown, such as a solver's, or 0 if that is only rounding."""
    usual, last = usual_step(epsilon), estimate.at(-1)
    noise = last.bound * usual / RATIO**2 / (SAFETY * WIDE_SAFETY) / last.variation
    step = min(2 * usual_step(float(noise)), LARGEST_STEP / 2)
    return float(step) if last.step == usual and step > RATIO * usual else 0.0


def is_tiny(size: float, epsilon: float) -> bool:
    """Whether steps within this size lose over a quarter of their digits, in a function of unit scale."""
    return bool(size < epsilon**0.25)


def three_step_estimate(line: Sampler, step: float | None = None) -> Estimate:
    """From one window: six evaluations. Good enough to confirm a slope, never to refute one."""
    epsilon = line.epsilon
    steps = (step or usual_step(epsilon)) / RATIO ** np.arange(3)
    ahead = np.array([line(h) for h in steps])
    behind = np.array([line(-h) for h in steps])
    h = steps[:, None]
    fourth_order = _extrapolate((ahead - behind) / (2 * h), 2)
    slope = _extrapolate(fourth_order, 4)[0]
    gap = _extrapolate((ahead + behind) / h, 1, 3)[0]
    change = np.maximum(np.abs(ahead), np.abs(behind)).max(axis=0)
    rounding = ROUNDING_ULPS * epsilon * (line.magnitude + change + np.abs(slope))
    bound = WIDE_SAFETY * (np.abs(slope - fourth_order[1]) + np.abs(gap)) + rounding / steps[-1]
    return _from_one_window(slope, bound, change, steps[0])


def three_point_estimate(line: Sampler, step: float | None = None) -> Estimate:
    """From a central difference and one more value, which gives a one-sided slope of the same order.

    The two slopes differ by half of any kink, and by the noise. Its bound is some hundred times that of three steps.
    """
    step = step or short_step(line.epsilon)
    ahead, behind, nearer = line(step), line(-step), line(step / RATIO)
    slope, one_sided = (ahead - behind) / (2 * step), _extrapolate(np.array([ahead, nearer * RATIO]) / step, 1)[0]
    change = np.maximum(np.abs(ahead), np.abs(behind))
    rounding = ROUNDING_ULPS * line.epsilon * (line.magnitude + change + np.abs(slope))
    return _from_one_window(slope, WIDE_SAFETY * np.abs(slope - one_sided) + rounding * RATIO / step, change, step)


def central_estimate(line: Sampler) -> Estimate:
    """From two values. Its bound is only their rounding, so it can show that nothing is wrong, and nothing else."""
    step = short_step(line.epsilon)
    slope = (line(step) - line(-step)) / (2 * step)
    bound = ROUNDING_ULPS * line.epsilon * (line.magnitude + np.abs(slope)) / step
    return _from_one_window(slope, bound, np.abs(slope) * step, step)


def _from_one_window(slope: Numbers, bound: Numbers, change: Numbers, step: float) -> Estimate:
    never, unknown, variation = np.zeros(slope.shape, bool), np.full(slope.shape, np.nan), change / step
    bound = np.where(np.isfinite(bound), bound, np.inf)
    flags = never, never, never, never
    return Estimate(slope, bound, variation, variation, np.full(slope.shape, step), *flags, unknown, unknown)


class Ladder:
    """Every step from two thirds of an entry's own size down to a few units in its last place.

    Larger steps change signs, where a solver may never return, so they are taken only when the others are too small
    to see anything.
    """

    def __init__(self, line: Sampler) -> None:
        self._line = line
        top = LARGEST_STEP
        finest = FINEST_ULPS * line.epsilon * min(max(line.own_step, RATIO**-MOST_LARGER_STEPS), 1.0)
        count = math.ceil(math.log(top / finest, RATIO))
        self.steps = np.zeros(0)
        self._ahead = self._behind = np.zeros((0, len(line.magnitude)))
        self._extend(top / RATIO ** np.arange(max(count, NOISE_WINDOWS + 4)))
        if self._wants_larger_steps():
            highest = int(math.log(line.large_step, RATIO)) + 2
            larger = top * RATIO ** np.arange(highest, 0, -1.0)
            self._extend(larger[:MOST_LARGER_STEPS], join=highest <= MOST_LARGER_STEPS)

    def _wants_larger_steps(self) -> bool:
        """Whether the largest steps are the best, and yet the rounding of the values hides what they do."""
        line, estimate = self._line, self.estimate()
        is_sharp = estimate.bound < target_resolution(line.epsilon) * np.abs(estimate.slope)
        blurred = (estimate.step >= self.steps[1]) & ~is_sharp
        if is_tiny(1 / line.large_step, line.epsilon):
            return bool(blurred.any())
        by_rounding = estimate.bound * estimate.step <= OFFSET_ULPS * line.epsilon * line.magnitude
        return line.large_step >= 1 and bool((blurred & by_rounding & ~estimate.constant_nearby).any())

    def _extend(self, larger: Numbers, *, join: bool = True) -> None:
        """Add steps at the top. If they do not reach down to the others, those saw nothing and are dropped."""
        kept = slice(None) if join else slice(0)
        self.steps = np.concatenate([larger, self.steps[kept]])
        ahead = self._ahead = np.vstack([*(self._line(h) for h in larger), self._ahead[kept]])
        behind = self._behind = np.vstack([*(self._line(-h) for h in larger), self._behind[kept]])
        self._h = self.steps[:, None]
        self._change = np.maximum(np.abs(ahead), np.abs(behind))
        self.central = (ahead - behind) / (2 * self._h)
        self._slopes = _extrapolate(self.central, 2, 4)
        self._gaps = _extrapolate((ahead + behind) / self._h, 1, 3)

    def estimate(self) -> Estimate:
        bounds = self._bounds()
        slopes, gaps = self._slopes[: len(bounds)], self._gaps[: len(bounds)]
        columns = np.arange(slopes.shape[1])

        # The derivative is the limit of fine steps, so a window that any finer one contradicts is out.
        apart = np.maximum(np.abs(slopes[:, None] - slopes), np.abs(gaps[:, None] - gaps))
        finer = np.triu(np.ones((len(bounds),) * 2, bool), 1)[..., None]
        contradicted = ((apart > bounds[:, None] + WIDE_SAFETY * bounds) & finer).any(axis=1)
        best = np.where(contradicted, np.inf, bounds).argmin(axis=0)

        smooth = bounds + np.abs(gaps)
        other = np.abs(slopes - slopes[best, columns]) > smooth + bounds[best, columns]
        coarse_bounds = np.where(contradicted & other & (smooth < COARSEST_RESOLUTION * np.abs(slopes)), smooth, np.inf)
        coarse = coarse_bounds.argmin(axis=0)
        has_coarse = np.isfinite(coarse_bounds[coarse, columns])
        negligible = bounds[best, columns] + REQUIRED_RESOLUTION * np.abs(slopes[coarse, columns])
        has_no_slope = np.abs(slopes[best, columns]) <= negligible
        best = np.where(has_coarse & self._rounding_plateau(best, has_no_slope), coarse, best)

        gap, bound = np.abs(gaps[best, columns]), bounds[best, columns]
        span = np.maximum(self.steps[best], usual_step(self._line.epsilon))
        change = np.where(np.isfinite(self._change), self._change, 0.0)
        # A value that cancels to zero keeps the rounding of what went into it, which is unknown. 1 stands in for it.
        ulps, size = LONG_CHAIN_ULPS * self._line.epsilon, np.maximum(self._line.magnitude, 1.0)
        return Estimate(
            slope=slopes[best, columns],
            bound=np.where(np.isfinite(bound), bound + gap, np.inf),
            variation=np.where(self._h <= span, change, 0.0).max(axis=0) / span,
            spread=change.max(axis=0) / self.steps[0],
            step=self.steps[best],
            kinked=gap > 2 * bound,
            undefined=~np.isfinite(bound),
            constant_nearby=np.where(self._h <= self.steps[best], change, 0.0).max(axis=0)
            <= ulps * np.maximum(size, self._line.input_l1_norm),
            constant_at_all_steps=np.isfinite(bound) & (change.max(axis=0) <= ulps * size),
            coarse_slope=np.where(has_coarse, slopes[coarse, columns], np.nan),
            coarse_bound=np.where(has_coarse, smooth[coarse, columns], np.nan),
        )

    def _bounds(self) -> Numbers:
        """The error of each window that can be chosen."""
        finest = self._h[3:]
        moves = np.maximum(np.abs(np.diff(self._slopes, axis=0)), np.abs(np.diff(self._gaps, axis=0)))
        noise = np.fmax.accumulate(np.where(np.isfinite(moves), moves * finest, np.nan)[::-1], axis=0)[::-1]
        of_inputs = np.abs(self._slopes[:-1]) * min(self._line.own_step, 1.0)  # what their own rounding acts on
        size = self._line.magnitude + _underflow(self._line.epsilon) + self._change[2:-1] + of_inputs
        bounds = SAFETY * noise / finest + ROUNDING_ULPS * self._line.epsilon * size / self._h[2:-1]
        return np.where(np.isfinite(moves) & np.isfinite(bounds), bounds, np.inf)[:-NOISE_WINDOWS]

    def _rounding_plateau(self, window: NDArray[np.intp], has_no_slope: NDArray[np.bool_]) -> NDArray[np.bool_]:
        """Whether the window saw no slope only because the function rounds on the way, by a cast or by cancellation.

        Other factors may still move the value in its last digits, so a narrow plateau need not be exactly flat.
        """
        moved = self._change != 0
        width = np.where(moved, self._h, np.inf).min(axis=0) / self._line.large_step
        height = np.where(self._change > 0, self._change, np.inf).min(axis=0)
        flat = ~moved[window + 2, np.arange(len(window))]
        stair = FINEST_ULPS * FLOAT32  # A plateau this narrow, or a jump this low, is a rounding to float32.
        is_stair = flat & ((width <= stair) | (height <= stair * self._line.magnitude))
        return is_stair | (has_no_slope & (self.steps[window] <= stair))


def _underflow(epsilon: float) -> float:
    """The size below which a value's rounding stops shrinking with it."""
    return float(np.finfo(np.float64 if epsilon < np.finfo(np.float32).eps else np.float32).tiny) / epsilon


def _extrapolate(values: Numbers, *powers: int) -> Numbers:
    """Cancel the error terms in these powers of the step. Each takes one row off."""
    for power in powers:
        values = values[1:] + (values[1:] - values[:-1]) / (RATIO**power - 1)
    return values
