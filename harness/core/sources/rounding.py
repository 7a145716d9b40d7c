"""Measuring the rounding error of the caller's own types, by comparison with the function in float64.

At inputs near the given one, rounding errors come out afresh and a fault stays as it is. So the spread of the error
over a few such inputs is the noise, and its mean is the bias.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import islice

import numpy as np

from gradconform.core.compare import allowance
from gradconform.core.sources.widened import Widened
from gradconform.core.space import Mask, Space, Vector, finite, largest, random_weights
from gradconform.core.subject import Subject
from gradconform.core.tolerance import COARSEST_RESOLUTION, FLOAT32, LONG_CHAIN_ULPS, Tolerance

# Relative moves of the input, each tried if the one before changes the result too much. The first is two ulps of
# bfloat16, and the last two of float32.
NUDGES = 2.0 ** -np.arange(6, 23, 4)
FEWEST_SAMPLES, MOST_SAMPLES = 4, 12  # More than the fewest are taken only while some bias stands out.
DEVIATIONS = 2  # The bias allowed, in standard deviations of one sample. For the mean of 12, that is 7 of its own.


class Samples:
    """The running mean and standard deviation of some errors."""

    def __init__(self, first: Vector) -> None:
        self.count, self.mean, self._squares = 1, first.copy(), np.zeros(len(first))

    def add(self, error: Vector) -> None:
        self.count += 1
        change = np.where(np.isfinite(self.mean), finite(error - self.mean), 0.0)
        self.mean += change / self.count
        self._squares += change**2 * (1 - 1 / self.count)

    @property
    def deviation(self) -> Vector:
        return np.sqrt(self._squares / max(self.count - 1, 1))


@dataclass(frozen=True)
class Rounding:
    """How one result in the caller's types relates to the same in float64."""

    space: Space
    expected: Vector
    error: Vector  # at the given input
    entries: Samples  # the error of each entry
    factors: Samples  # the error of each array along itself, as a share of it
    floor: Vector  # what each entry is allowed before any noise
    factor_floor: Vector
    epsilon: float  # of the narrowest type in the computation

    @property
    def allowed(self) -> Vector:
        return self.floor + DEVIATIONS * self.entries.deviation

    @property
    def allowed_factors(self) -> Vector:
        return self.factor_floor + DEVIATIONS * self.factors.deviation

    @property
    def biased(self) -> Mask:
        """The entries whose error is more than noise. In an array with a wrong factor, that is all of them."""
        biased = np.abs(self.entries.mean) > self.allowed
        for i in np.flatnonzero(np.abs(self.factors.mean) > self.allowed_factors):
            span = self.space.spans[i]
            biased[span] = biased[span] if biased[span].any() else self.entries.mean[span] != 0
        return biased

    def stands_out(self, array: int) -> bool:
        """Whether the array has a wrong factor, or a bias beyond the noise of even its noisiest entry."""
        span = self.space.spans[array]
        has_wrong_factor = abs(self.factors.mean[array]) > self.allowed_factors[array]
        return bool(has_wrong_factor or (np.abs(self.entries.mean[span]) > largest(self.allowed[span])).any())

    def is_plausible(self, array: int, margin: float = 0.0) -> bool:
        """Whether the bias of this array could be the rounding of constants and frozen layers, which no nudge shows."""
        span = self.space.spans[array]
        margin += LONG_CHAIN_ULPS * self.epsilon * largest(self.expected[span])
        return bool((np.abs(self.entries.mean[span]) <= self.allowed[span] + margin).all())

    def resolution(self, array: int) -> float:
        """The smallest error that would stand out, as a share of the array: in one entry, or failing that in all."""
        span = self.space.spans[array]
        expected, error = self.expected[span], self.error[span]
        if not (size := largest(expected)) or not np.isfinite(error).all():
            return np.inf
        bias, factor = np.abs(self.entries.mean[span]), abs(self.factors.mean[array])
        in_one = float(np.max([self.allowed[span], DEVIATIONS * bias, np.abs(error)]) / size)
        if in_one <= COARSEST_RESOLUTION:
            return in_one
        # One unit that rounds to the other side of a kink spoils a few entries, and leaves the array as a whole intact.
        share = np.linalg.norm(error / size) / np.linalg.norm(finite(expected) / size)
        return float(max(self.allowed_factors[array], DEVIATIONS * factor, share / DEVIATIONS))


def measure_rounding(
    narrow: Subject,
    wide: Widened,
    point: Vector,
    results: tuple[Vector, Vector],
    accuracy: float,
    rng: np.random.Generator,
) -> Rounding:
    """`results` are the values of the two functions at the point. Where those agree, no further call is made."""
    space, (observed, expected) = narrow.outputs, results
    error = _error(observed, expected)
    tolerances = [Tolerance.of(slot.epsilon, accuracy) for slot in space.slots]
    floor = allowance(expected, space, accuracy) + accuracy * largest(expected)
    for slot, span in zip(space.slots, space.spans, strict=True):
        floor[span] += slot.underflow
    factor_floor = np.array([tolerance.floor if not accuracy else np.inf for tolerance in tolerances])
    samples = Samples(error), Samples(_factors(space, error, expected))
    epsilon = max(narrow.epsilon, wide.replaced_epsilon, FLOAT32)
    rounding = Rounding(space, expected, error, *samples, floor, factor_floor, epsilon)
    if rounding.biased.any():
        for error, nearby in islice(_nearby_errors(narrow, wide, point, rounding, rng), MOST_SAMPLES - 1):
            rounding.entries.add(error)
            rounding.factors.add(_factors(space, error, nearby))
            if rounding.entries.count >= FEWEST_SAMPLES and not rounding.biased.any():
                break
    return rounding


def _nearby_errors(
    narrow: Subject, wide: Widened, point: Vector, first: Rounding, rng: np.random.Generator
) -> Iterator[tuple[Vector, Vector]]:
    """The error and the float64 result at nearby inputs: as far off as leaves the result much the same."""
    biased, expected = first.biased, finite(first.expected)
    spans = [span for span in first.space.spans if biased[span].any()]
    nudges = [nudge for nudge in NUDGES if nudge >= first.epsilon]
    for nudge in nudges:
        for taken in range(MOST_SAMPLES):
            moved = narrow.inputs.rounded(point * (1 + nudge * random_weights(rng, len(point))))
            nearby = wide.value_or_nan(moved)
            if not np.isfinite(nearby)[np.isfinite(first.expected)].all():
                break
            changes = (_change(finite(nearby[span]), expected[span], finite(first.error[span])) for span in spans)
            if not taken and nudge != nudges[-1] and max(changes) > COARSEST_RESOLUTION:
                break
            yield _error(narrow.value_or_nan(moved), nearby), nearby


def _change(nearby: Vector, expected: Vector, error: Vector) -> float:
    """How far an array has moved, beside itself and its error."""
    return largest(nearby - expected) / (largest(expected) + largest(error) or 1.0)


def _error(observed: Vector, expected: Vector) -> Vector:
    """Zero where float64 has no finite result to compare with, and infinite where only the caller's types have none."""
    return np.where(np.isfinite(expected), np.where(np.isfinite(observed), observed - expected, np.inf), 0.0)


def _factors(space: Space, error: Vector, expected: Vector) -> Vector:
    factors = np.zeros(len(space.spans))
    for i, span in enumerate(space.spans):
        if size := largest(expected[span]):
            unit = finite(expected[span]) / size
            factors[i] = np.einsum("i,i", finite(error[span]) / size, unit) / np.einsum("i,i", unit, unit)
    return factors
