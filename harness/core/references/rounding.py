"""Measuring the rounding error of the caller's own types, by comparison with the function in float64.

At inputs near the given one, rounding errors come out afresh and a fault stays as it is. So the spread of the error
over a few such inputs is the noise, and its mean is the bias.
"""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property

import numpy as np

from gradconform.core.binding.space import Space
from gradconform.core.binding.subject import Subject
from gradconform.core.numerics.compare import allowance
from gradconform.core.numerics.jumps import scaled_differences
from gradconform.core.numerics.ladder import WIDE_SAFETY
from gradconform.core.numerics.limits import (
    COARSEST_RESOLUTION,
    FLOAT32,
    FLOAT64,
    LONG_CHAIN_ULPS,
    REQUIRED_RESOLUTION,
    STANDARD_ERRORS,
    Tolerance,
)
from gradconform.core.protocols.lazy import blocks, cached, entrywise, stored
from gradconform.core.protocols.vectors import (
    Mask,
    Vector,
    dot,
    finite,
    largest,
    norm,
    random_weights,
    stays_finite,
    zeros,
)
from gradconform.core.references.widened import Widened

# Relative moves of the input, each tried if the one before changes the result too much. The first is two ulps of
# bfloat16, and the last two of float32.
NUDGES = 2.0 ** -np.arange(6, 23, 4)
FEWEST_SAMPLES, MOST_SAMPLES = 4, 12  # More than the fewest are taken only while some bias stands out.
DEVIATIONS = 2  # The bias allowed, in standard deviations of one sample. For the mean of 12, that is 7 of its own.
MOST_AVERAGED = 36  # Samples: enough to bound a factor to 5% where each scatters by the coarsest resolution.
# Over steps of one float32 ulp, a difference of this order leaves less than one float64 ulp of a smooth function,
# even of one that changes 10,000 times as fast as its input.
NOISE_ORDER = 6


@dataclass(frozen=True)
class Samples:
    """The running mean and standard deviation of some errors."""

    mean: Vector
    deviation: Vector
    count: int = 1

    @classmethod
    def of(cls, first: Vector) -> "Samples":
        return cls(first, zeros(len(first)))

    def plus(self, error: Vector, storage: type = float) -> "Samples":
        """With one more sample. `storage` is the type in which long vectors are held."""
        count = self.count + 1
        change = finite(error - self.mean)  # An infinite mean stays so.
        variance = self.deviation**2 * ((count - 2) / (count - 1)) + change**2 / count
        return Samples(stored(self.mean + change / count, storage), stored(np.sqrt(variance), storage), count)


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
    _resolutions: dict[int, float] = field(default_factory=dict, init=False)

    @cached_property
    def allowed(self) -> Vector:
        return self.floor + DEVIATIONS * self.entries.deviation

    @property
    def allowed_factors(self) -> Vector:
        return self.factor_floor + DEVIATIONS * self.factors.deviation

    @cached_property
    def biased(self) -> Mask:
        """The entries whose error is more than noise. In an array with a wrong factor, that is all of them."""
        biased = np.abs(self.entries.mean) > self.allowed
        for i in np.flatnonzero(np.abs(self.factors.mean) > self.allowed_factors):
            span = self.space.spans[i]
            biased[span] = biased[span] if biased[span].any() else self.entries.mean[span] != 0
        return biased

    def is_factor(self, array: int) -> bool:
        """Whether the error is one factor on the whole array, which is steady, and more than rounded constants give."""
        span, factor = self.space.spans[array], self.factors.mean[array]
        expected = finite(self.expected[span])
        rest = norm(finite(self.error[span]) - factor * expected) / (norm(expected) or 1.0)
        least = max(REQUIRED_RESOLUTION, LONG_CHAIN_ULPS * self.epsilon, self.allowed_factors[array])
        noise = WIDE_SAFETY * max(self.factors.deviation[array], rest)
        return bool(self.factors.count >= FEWEST_SAMPLES and abs(factor) > max(least, noise))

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

    def share(self, array: int) -> float:
        """The norm of the array's error at the given input, over its own norm."""
        span = self.space.spans[array]
        size = largest(self.expected[span])
        return norm(self.error[span] / size) / norm(finite(self.expected[span]) / size)

    def is_too_noisy(self, array: int) -> bool:
        """Whether only the scatter between inputs keeps the array from the coarsest resolution."""
        return (
            COARSEST_RESOLUTION < self.resolution(array) < np.inf
            and self.share(array) / DEVIATIONS <= COARSEST_RESOLUTION
            and not self.biased[self.space.spans[array]].any()
        )

    def resolution(self, array: int) -> float:
        """The smallest error that would stand out, as a share of the array: in one entry, or failing that in all."""
        if array not in self._resolutions:
            self._resolutions[array] = self._resolution(array)
        return self._resolutions[array]

    def _resolution(self, array: int) -> float:
        span = self.space.spans[array]
        expected, error = self.expected[span], self.error[span]
        if not (size := largest(expected)) or not np.isfinite(worst := np.abs(error).max()):
            return np.inf
        bias = worst if self.entries.count == 1 else np.abs(self.entries.mean[span]).max()
        in_one, factor = (
            float(max(self.allowed[span].max(), DEVIATIONS * bias, worst) / size),
            abs(self.factors.mean[array]),
        )
        if in_one <= COARSEST_RESOLUTION:
            return in_one
        # One unit that rounds to the other side of a kink spoils a few entries, and leaves the array as a whole intact.
        return float(max(self.allowed_factors[array], DEVIATIONS * factor, self.share(array) / DEVIATIONS))


def measure_rounding(
    narrow: Subject,
    wide: Widened,
    point: Vector,
    results: tuple[Vector, Vector],
    accuracy: float,
    rng: np.random.Generator,
    is_settled: Callable[[Rounding, int], bool] = lambda rounding, array: False,
) -> Rounding:
    """`results` are the values of the two functions at the point.

    Further calls are made only while there is a bias in some array that the point alone has not settled.
    """
    space, (observed, expected) = narrow.outputs, results
    error = cached(entrywise(_error, observed, expected))
    tolerances = [Tolerance.of(slot.epsilon, accuracy) for slot in space.slots]
    least = accuracy and accuracy * largest(expected)
    floor = allowance(expected, space, accuracy) + space.by_array(least + slot.underflow for slot in space.slots)
    factor_floor = np.array([tolerance.floor if not accuracy else np.inf for tolerance in tolerances])
    samples = Samples.of(error), Samples.of(_factors(space.spans, error, expected))
    epsilon = max(narrow.epsilon, wide.replaced_epsilon, FLOAT32)
    rounding = Rounding(space, expected, error, *samples, floor, factor_floor, epsilon)
    spans = [span for i, span in enumerate(space.spans) if not is_settled(rounding, i)]

    def has_bias() -> bool:
        return any(rounding.biased[span].any() for span in spans)

    if has_bias():
        storage = np.result_type(*(slot.storage for slot in space.slots)).type
        watched = [span for span in space.spans if rounding.biased[span].any()]
        for error, nearby in _nearby_errors(narrow, wide, point, rounding, watched, MOST_SAMPLES - 1, rng):
            factors = rounding.factors.plus(_factors(space.spans, error, nearby))
            rounding = replace(rounding, entries=rounding.entries.plus(error, storage), factors=factors)
            del error, nearby  # The next calls need their room.
            if rounding.entries.count >= FEWEST_SAMPLES and not has_bias():
                break
    return rounding


def averaged_resolutions(
    narrow: Subject, wide: Widened, point: Vector, rounding: Rounding, arrays: Sequence[int], rng: np.random.Generator
) -> dict[int, float]:
    """For arrays that are too noisy: the largest wrong factor that the mean over many nearby inputs leaves room for.

    A pass needs no more than that bound. A fault must still stand out from the noise of a single sample.
    """
    spans, samples = [rounding.space.spans[array] for array in arrays], []
    least = np.array([max(rounding.factor_floor[array], rounding.share(array) / DEVIATIONS) for array in arrays])
    best = np.full(len(arrays), np.inf)
    for error, nearby in _nearby_errors(narrow, wide, point, rounding, spans, MOST_AVERAGED, rng):
        samples.append(_factors(spans, error, nearby))
        del error, nearby
        if len(samples) % MOST_SAMPLES == 0:  # Each further look is another chance for a lucky mean, so they are few.
            bias, scatter = np.abs(np.mean(samples, axis=0)), np.std(samples, axis=0, ddof=1)
            best = np.max([least, DEVIATIONS * bias, bias + STANDARD_ERRORS * scatter / np.sqrt(len(samples))], axis=0)
            if (best <= COARSEST_RESOLUTION).all():
                break
    return dict(zip(arrays, best.tolist(), strict=True))


def predicted_errors(
    wide: Widened, point: Vector, spans: Sequence[slice], epsilon: float, rng: np.random.Generator
) -> Vector:
    """For each span: a bound on the rounding error at this epsilon, scaled up from its noisiest entry in float64.

    A number that barely depends on the input, such as a saturated tanh or a nearly uniform softmax, rounds the same way
    at all nearby inputs, so its error looks like a bias. In float64 it still rounds afresh. A high-order difference
    over tiny steps removes the function and leaves that noise.
    """
    step = finite(point) * FLOAT32 * rng.choice([-2, -1, 1, 2], len(point))  # Each sum with it is exact.
    values = [wide.value_or_nan(point + k * step) for k in range(NOISE_ORDER + MOST_SAMPLES)]
    differences = (scaled_differences(np.array([finite(v[span]) for v in values]), NOISE_ORDER) for span in spans)
    variances = np.array([np.mean(rows**2, axis=0).max(initial=0.0) for rows in differences])
    deviations: Vector = np.sqrt(variances) * epsilon / FLOAT64
    return 2 * STANDARD_ERRORS * deviations  # The differences overlap, so their estimate can be half the true one.


def _nearby_errors(
    narrow: Subject,
    wide: Widened,
    point: Vector,
    first: Rounding,
    spans: Sequence[slice],
    count: int,
    rng: np.random.Generator,
) -> Iterator[tuple[Vector, Vector]]:
    """The error and the float64 result at up to `count` inputs, as far off as leaves these spans much the same."""
    expected = finite(first.expected)
    nudges = [nudge for nudge in NUDGES if nudge >= first.epsilon]
    for nudge in nudges:
        for taken in range(count):
            moved = narrow.inputs.rounded(point * (1 + nudge * random_weights(rng, len(point))))
            nearby = wide.value_or_nan(moved)
            if not stays_finite(nearby, first.expected):
                break
            changes = (_change(finite(nearby[span]), expected[span], finite(first.error[span])) for span in spans)
            if not taken and nudge != nudges[-1] and any(change > COARSEST_RESOLUTION for change in changes):
                break
            yield entrywise(_error, narrow.value_or_nan(moved), nearby), nearby
            del nearby
            count -= 1


def _change(nearby: Vector, expected: Vector, error: Vector) -> float:
    """How far an array has moved, beside itself and its error."""
    return largest(nearby - expected) / (largest(expected) + largest(error) or 1.0)


def _error(observed: Vector, expected: Vector) -> Vector:
    """Zero where float64 has no finite result to compare with, and infinite where only the caller's types have none."""
    if np.isfinite(error := observed - expected).all():
        return error
    return np.where(np.isfinite(expected), np.where(np.isfinite(observed), error, np.inf), 0.0)


def _factors(spans: Sequence[slice], error: Vector, expected: Vector) -> Vector:
    factors = np.zeros(len(spans))
    for i, span in enumerate(spans):
        if size := largest(expected[span]):
            pairs = blocks(finite(error[span]) / size, finite(expected[span]) / size)
            along, length = np.sum([(dot(share, unit), dot(unit, unit)) for share, unit in pairs], axis=0)
            factors[i] = along / length
    return factors
