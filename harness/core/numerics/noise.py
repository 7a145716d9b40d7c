"""What comes out afresh at each nearby input. Rounding, chaos and the choice at a tie do, and a mistake does not."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from gradconform.core.binding.vector import Vector
from gradconform.core.numerics.ladder import RATIO
from gradconform.core.numerics.limits import BFLOAT16, COARSEST_RESOLUTION, FLOAT32

SAMPLES = 10  # They cut the noise of a mean to a third, and fix a deviation to within a quarter.
TF32 = 2.0**-9  # It keeps ten bits. Some hardware cuts off the rest, which doubles the error of rounding to them.


@dataclass(frozen=True)
class Noise:
    """The running mean and variance of numbers or of vectors."""

    mean: Any = 0.0
    variance: Any = 0.0
    count: int = 0

    def plus(self, sample: Any) -> "Noise":
        if not self.count:
            return Noise(sample, 0.0, 1)
        count, change = self.count + 1, sample - self.mean
        variance = _each(lambda new, old: new * new / count + old * ((count - 2) / self.count), change, self.variance)
        return Noise(_each(lambda mean, change: mean + change / count, self.mean, change), variance, count)

    @property
    def power(self) -> Any:
        """The mean square."""
        return _each(lambda a, b: a * a + b * (1 - 1 / max(self.count, 1)), self.mean, self.variance)


def _each(formula: Callable[[Any, Any], Any], a: Any, b: Any) -> Any:
    return a.map(lambda xp, a, b: formula(a, b), b) if isinstance(a, Vector) else formula(a, b)


def noise(sample: Callable[[], Any], count: int = SAMPLES) -> Noise:
    """Of this many samples, each of which should move the input in a direction of its own. None is no sample."""
    measured = Noise()
    for _ in range(count):
        measured = measured if (one := sample()) is None else measured.plus(one)
    return measured


def nudged(point: Vector, distance: float, rng: np.random.Generator) -> Vector:
    """The point with each entry changed by about this share. Zeros stay."""
    return point.map(lambda xp, x, weight: x * (1 + distance * weight), point.weights(rng))


def hidden_epsilon(
    error_at: Callable[[Vector], Vector], point: Vector, error: Vector, expected: Vector, rng: np.random.Generator
) -> float:
    """The epsilon of the arithmetic whose noise this error is, where float32 code rounds to fewer bits inside, or 0.

    A second difference of the error leaves its noise, and removes a mistake. Sizes are geometric means, which a
    mistake in one region hardly changes.
    """

    def logarithms(xp: Any, result: Any, *errors: Any) -> list[Any]:
        shares = (xp.where(result == 0, 1.0, xp.clip(xp.abs(one / result), FLOAT32, 1.0)) for one in errors)
        return [result != 0, *map(xp.log, shares)]

    # The sides are unequal, since the roundings of three evenly spaced numbers often cancel exactly.
    above = nudged(point, BFLOAT16, rng)
    between = (error_at(above) + RATIO * error_at(point - (above - point).finite / RATIO)) / (1 + RATIO)
    second = 2 * (between - error).finite
    live, *sums = expected.finite.sums(logarithms, error.finite, second)
    typical, rough = np.exp(np.array(sums) / np.maximum(live, 1))
    share = rough[(live > 0) & (rough > typical / 2) & (rough < COARSEST_RESOLUTION)].max(initial=0.0)
    # Each type takes the shares that are nearer to its own epsilon than to the next one's, on a logarithmic scale.
    return 0.0 if share < np.sqrt(FLOAT32 * TF32) else TF32 if share < np.sqrt(TF32 * BFLOAT16) else BFLOAT16
