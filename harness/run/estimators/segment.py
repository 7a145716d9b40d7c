"""The bias of a random gradient along one segment through the point.

The mean value changes over a segment by the integral of its slope, and a gradient at a random place on the segment
estimates that integral without bias. So the segment may be long enough for discrete samples to change, and there is
no truncation error. All the calls of one draw use the same random numbers.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from gradconform.core.binding.vector import Numbers, Vector
from gradconform.core.contract.errors import Refusal
from gradconform.core.numerics.limits import ROUNDING_ULPS

SIDES = (1, -1)


class Draw(NamedTuple):
    """The function for one set of random numbers, as one weighted sum of its outputs."""

    value_at: Callable[[Vector], float]
    gradient_at: Callable[[Vector], Vector]
    rounded: Callable[[Vector], Vector]
    value: float  # at the point
    place: float  # how far along each half of a segment the gradient is taken


class Segment:
    def __init__(self, point: Vector, array: int, move: Vector, epsilon: float) -> None:
        """It reaches `move` either way. `epsilon` is that of the value's type."""
        self.array, self.move, self._point, self._epsilon = array, move, point, epsilon
        self._samples: list[list[float]] = []

    def scaled(self, factor: float) -> "Segment":
        return Segment(self._point, self.array, factor * self.move, self._epsilon)

    def add(self, draw: Draw) -> None:
        """Raises a Refusal if the function has no finite value or gradient somewhere on the segment."""
        sample = [draw.value]
        for side in SIDES:
            end = draw.rounded(self._point.plus(side, self.move))
            step = (end - self._point).finite
            gradient = draw.gradient_at(draw.rounded(self._point.plus(draw.place, step)))
            sample += [side * float(step.dot(gradient).sum()), side * (draw.value_at(end) - draw.value)]
        if not np.isfinite(sample).all():
            raise Refusal("the value or the gradient is not finite near the input")
        self._samples.append(sample)

    @property
    def count(self) -> int:
        return len(self._samples)

    @property
    def claimed(self) -> Numbers:
        """The change that the gradient gives, for each draw and each half."""
        return np.array(self._samples)[:, 1::2]

    @property
    def measured(self) -> Numbers:
        return np.array(self._samples)[:, 2::2]

    @property
    def errors(self) -> Numbers:
        return self.claimed - self.measured

    @property
    def bias(self) -> float:
        return float(self.errors.mean())

    @property
    def changes(self) -> int:
        """In how many draws the value has moved."""
        return int(self.measured.any(axis=1).sum())

    def margin(self, deviations: float, count: int = 0, side: int | None = None) -> float:
        """How far the bias may be from its estimate, by Bernstein's inequality. `count` draws would leave this much.

        Its second term is for an event too rare to have come up, which could move the value by its whole range.
        """
        values, count = np.array(self._samples)[:, 0], count or self.count
        errors = self.errors.mean(axis=1) if side is None else self.errors[:, side]
        reach = max(np.ptp(values) / 2, np.abs(errors - errors.mean()).max())
        rounding = ROUNDING_ULPS * self._epsilon * np.abs(values).max()
        return float(deviations * errors.std(ddof=1) / np.sqrt(count) + deviations**2 / 3 * reach / count + rounding)
