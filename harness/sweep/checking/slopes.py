"""Plain differences, as a script can take them, and whether a function is smooth enough for them to mean anything."""

from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

import numpy as np

from gradconform.core.binding.vector import Numbers
from gradconform.core.checks.trial import NEAR
from gradconform.core.numerics.limits import REQUIRED_RESOLUTION, ROUNDING_ULPS
from gradconform.core.protocols.vectors import WEIGHTS

# Relative steps, the most useful first. The rounding of float32 can move a kink by the root of its epsilon, 3e-4, and
# the long ones still reach across that.
LONG_STEPS = (2.0**-10, 2.0**-7)
STEPS = (*LONG_STEPS, 2.0**-14, 2.0**-18)


class Slope(NamedTuple):
    """For each number of the output."""

    value: Numbers
    error: Numbers  # from curvature, a kink or a jump
    rounding: float


class Field:
    """A function of real vectors around one point. With a `side`, only moves of that sign stay in its domain."""

    def __init__(self, fn: Callable[[Numbers], Numbers], x: Numbers, sizes: Numbers, epsilon: float, side: int) -> None:
        self._fn, self._x, self._sizes, self._epsilon, self.side = fn, x, sizes, epsilon, side
        self._y = fn(x)
        self.is_finite = np.isfinite(self._y)  # The other numbers are masks, and are left out.
        self.largest = float(np.abs(self._y[self.is_finite]).max(initial=0.0))

    def direction(self, rng: np.random.Generator) -> Numbers:
        weights = random_weights(rng, len(self._x))
        return self._sizes * (self.side * np.abs(weights) if self.side else weights)

    def slope(self, direction: Numbers, step: float) -> Slope:
        near, far = (self._change(direction, multiple * step) for multiple in (1, 2))
        rounding = 2 * ROUNDING_ULPS * self._epsilon * self.largest / step
        if self.side:
            value, longer = (4 * near - far) / 2, (4 * far - self._change(direction, 4 * step)) / 4
            return Slope(value / step, np.abs(value - longer) / step, rounding)
        back, far_back = (self._change(direction, -multiple * step) for multiple in (1, 2))
        short, long = (near - back) / 2, (far - far_back) / 4
        between_sides = (4 * (near + back) - (far + far_back)) / 2
        return Slope((4 * short - long) / (3 * step), (np.abs(short - long) + np.abs(between_sides)) / step, rounding)

    def smooth_steps(self, first: Numbers, second: Numbers, steps: Sequence[float]) -> Iterator[tuple[float, float]]:
        """Each step at which the slopes along two directions and their sum exist and add up, and the slopes' scale."""
        # Where the slope is zero, the change over a longer way sets the scale.
        ways = (np.abs(self._change(first, sign * NEAR[0])).max() / NEAR[0] for sign in (1, -1)[: 2 - abs(self.side)])
        least = min((way for way in ways if np.isfinite(way)), default=0.0)
        for step in steps:
            slopes, scale = list[Numbers](), 0.0
            for direction in (first, second, first + second):
                value, error, rounding = self.slope(direction, step)
                scale = max(scale, least, float(np.abs(value).max()))
                if not error.max() <= (allowed := REQUIRED_RESOLUTION * scale + rounding) < np.inf:
                    break
                slopes.append(value)
            else:
                if np.abs(slopes[0] + slopes[1] - slopes[2]).max() <= allowed:
                    yield step, scale

    def _change(self, direction: Numbers, step: float) -> Numbers:
        return np.where(self.is_finite, self._fn(self._x + step * direction) - self._y, 0.0)


def random_weights(rng: np.random.Generator, count: int) -> Numbers:
    return rng.uniform(*WEIGHTS, count) * rng.choice([-1, 1], count)
