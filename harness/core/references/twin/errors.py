"""One array's errors against the twin, and what rounding is expected to cause in it."""

from dataclasses import dataclass
from typing import Literal

import numpy as np

from gradconform.core.binding.space import Slot
from gradconform.core.numerics.limits import COARSEST_RESOLUTION, FLOAT64, STANDARD_ERRORS
from gradconform.core.protocols.vectors import Vector, finite, largest
from gradconform.core.references.twin.regions import Grid, sums

# The root mean square of one rounding, as a share of epsilon times the number: 1/sqrt(12) of a spacing that is on
# average 0.73 of that product.
ONE_ROUNDING = 0.212
# Limits, as multiples of the expected rounding. A kernel may round 16 results where the twin rounds one, which is 4
# times the error, and 4 of those may come out the same at every nearby input, as its constants do.
NOISE_LIMIT, BIAS_LIMIT = 4.0, 2.0
# What one entry may add to these. Among a billion, the worst is 6 deviations out, and products have longer tails.
ENTRY_TAIL = 8.0
# A factor common to a whole array, in epsilons: two constants rounded by half an ulp each, and a typical third.
FACTOR_LIMIT = 1.25
MOST = 0.75  # of the squared error, which a factor must account for to be given as the cause

Symptom = Literal["nonfinite", "factor", "bias", "noise"]


@dataclass(frozen=True)
class Mismatch:
    """An array that differs from the twin's by more than rounding explains."""

    symptom: Symptom
    observed: Grid
    expected: Grid
    rounding: Grid  # expected in each entry
    multiples: Grid  # each entry's error over that
    factor: float  # the error along the array itself, as a share of it


@dataclass(frozen=True)
class Agreement:
    resolution: float
    doubt: str = ""  # why it confirms nothing, in words that follow the array's name


class Errors:
    """Errors are held as shares of the array's scale and in float32, since there may be many large samples."""

    def __init__(
        self, slot: Slot, observed: Vector, expected: Vector, epsilon: float, accuracy: float, whole_scale: float
    ) -> None:
        """`whole_scale` is the largest entry of any array, and stands in where this one cancels to nothing."""
        self._shape = (*slot.shape, 2) if slot.is_complex else slot.shape
        self._observed, self._expected, self._epsilon, self._accuracy = observed, expected, epsilon, accuracy
        size = largest(expected)
        self._is_zero = size <= np.sqrt(FLOAT64) * whole_scale
        self._scale = (whole_scale if self._is_zero else size) or 1.0
        self._unit = self._shares(expected)
        self._norm = float(np.einsum("i,i", self._unit, self._unit, dtype=float))
        self._least = np.float32(
            min(slot.underflow / self._scale, 1.0) ** 2 + (ONE_ROUNDING * epsilon) ** 2 * self._is_zero
        )
        self._overflows = np.zeros(len(expected), bool)  # where the twin itself has no finite result in these types
        self.kernel = [self._shares(observed - expected)]  # at the given input, and then at nearby ones
        self.own: list[Grid] = []  # the twin's, in the caller's types
        self.responses: list[Grid] = []  # the float64 twin's change when its inputs are rounded once more

    def add_kernel(self, error: Vector) -> None:
        self.kernel.append(self._shares(error))

    def add_own(self, error: Vector) -> None:
        self._overflows |= ~np.isfinite(error)
        self.own.append(self._shares(error))

    def add_response(self, change: Vector) -> None:
        self.responses.append(self._shares(change))

    def is_suspect(self) -> bool:
        """Whether more samples might show a fault."""
        variance, mean = self._variance(), np.mean(self.kernel, axis=0)
        return bool(
            self._not_finite().any()
            or abs(self._factor(mean)) > self._factor_limit()
            or (self._excess(mean, variance, BIAS_LIMIT) > 1).any()
            or (len(self.kernel) > 1 and (self._excess(self.kernel[0], variance, NOISE_LIMIT) > 1).any())
        )

    def mismatch(self, terms: int) -> Mismatch | Agreement:
        """The verdict on an array that is still suspect with all its samples.

        It is allowed the noise of adding so many terms one by one in its own type: a random walk of their roundings.
        """
        variance, count = self._variance(), len(self.kernel)
        mean, factors = np.mean(self.kernel, axis=0), [self._factor(error) for error in self.kernel]
        factor = float(np.mean(factors))

        def found(symptom: Symptom, error: Grid) -> Mismatch:
            rounding = np.sqrt(variance, dtype=float)
            arrays = (self._observed, self._expected, rounding * self._scale, np.abs(error) / rounding)
            observed, expected, rounding, multiples = (array.reshape(self._shape) for array in arrays)
            return Mismatch(symptom, observed, expected, rounding, multiples, factor)

        if (lost := self._not_finite()).any():
            if (lost & ~self._overflows).any():
                return found("nonfinite", np.where(lost, 1.0, 0.0))
            return Agreement(np.inf, "is not finite in the caller's types, and nor is the twin's")
        margin = STANDARD_ERRORS / np.sqrt(count)
        scatter = np.std(self.kernel, axis=0, ddof=1 if count > 1 else 0)
        bias = np.maximum(np.abs(mean) - margin * scatter, 0)
        # Part of such a sum's noise is the same at nearby inputs, so the limit on a bias grows with the noise shown.
        by_sum = np.sqrt(min(terms, np.sum(np.square(scatter, dtype=float)) / variance.sum(dtype=float))) / NOISE_LIMIT
        has_factor = abs(factor) - margin * np.std(factors, ddof=1 if count > 1 else 0) > self._factor_limit()
        if has_factor or (self._excess(bias, variance, BIAS_LIMIT) > max(by_sum, 1)).any():
            is_factor = has_factor and abs(factor) ** 2 * self._norm > MOST * np.sum(np.square(mean, dtype=float))
            return found("factor" if is_factor else "bias", mean)
        noise = np.array([self._excess(error, variance, NOISE_LIMIT) for error in self.kernel])
        noise /= np.maximum(self._kink_allowance(), np.sqrt(terms) / NOISE_LIMIT)
        if (np.minimum(noise[0], np.median(noise, axis=0)) > 1).any():
            return found("noise", self.kernel[0])
        if (noise[0] > 1).any():
            return Agreement(
                np.inf, "differs from the twin's at this very input and not at those around it, as at a kink"
            )
        return self.agreement(abs(factor))

    def agreement(self, factor: float = 0.0) -> Agreement:
        """The resolution is that of one entry, or where that is too coarse, that of the array as a whole."""
        resolution = (NOISE_LIMIT + ENTRY_TAIL) * float(np.sqrt(self._variance().max(initial=0.0))) + self._accuracy
        if self._is_zero:
            return Agreement(min(resolution, COARSEST_RESOLUTION))
        if resolution > COARSEST_RESOLUTION:
            share = np.sqrt(np.sum(np.square(self.kernel[0], dtype=float)) / self._norm)
            resolution = max(self._factor_limit(), factor, float(share) / BIAS_LIMIT)
        is_coarse = resolution > max(COARSEST_RESOLUTION, 2 * self._accuracy)
        return Agreement(resolution, "is too sensitive to rounding to be compared with the twin's" * is_coarse)

    def multiple(self) -> float:
        return float(np.sqrt(np.sum(np.square(self.kernel[0], dtype=float)) / self._variance().sum(dtype=float)))

    def _shares(self, values: Vector) -> Grid:
        ceiling = np.finfo(np.float32).max ** (1 / 4)  # Its square can be summed over any array.
        return np.clip(finite(values) / self._scale, -ceiling, ceiling).astype(np.float32)

    def _not_finite(self) -> Grid:
        return np.isfinite(self._expected) & ~np.isfinite(self._observed)

    def _variance(self, without: Grid | None = None) -> Grid:
        variance = np.square(np.float32(ONE_ROUNDING * self._epsilon) * self._unit)
        for samples in (self.own, self.responses):
            kept = [sample for sample in samples if sample is not without]
            for sample in kept:
                variance += np.square(sample) / np.float32(len(kept))
        # An entry may be what is left of terms that cancel, so each also gets what is usual in its array.
        return variance + (variance.mean() + self._least + np.finfo(np.float32).tiny)

    def _excess(self, error: Grid, variance: Grid, limit: float) -> Vector:
        """For each way of dividing the array, the worst part's error over its limit."""
        squares = np.square(np.maximum(np.abs(error) - np.float32(self._accuracy), 0) if self._accuracy else error)
        parts = zip(sums(squares.reshape(self._shape)), sums(variance.reshape(self._shape)), strict=True)
        # The entries of a part may share a few roundings, so its tail shortens only as the fourth root of its size.
        return np.array([np.sqrt((a / b).max()) / (limit + ENTRY_TAIL / size**0.25) for (a, size), (b, _) in parts])

    def _kink_allowance(self) -> Vector:
        """Rounding that crosses a kink makes a few entries jump. The twin's own samples show how far."""
        samples = [sample for group in (self.own, self.responses) for sample in group if len(group) > 1]
        jumps = [self._excess(sample, self._variance(sample), NOISE_LIMIT) for sample in samples]
        return np.maximum(1.0, BIAS_LIMIT * np.max(jumps, axis=0)) if jumps else np.ones(1)

    def _factor(self, error: Grid) -> float:
        return 0.0 if self._is_zero else float(np.einsum("i,i", error, self._unit, dtype=float)) / self._norm

    def _factor_limit(self) -> float:
        """A constant that the kernel rounds acts as a change of a whole input does, and the responses hold those."""
        response = np.sqrt(np.mean([self._factor(sample) ** 2 for sample in self.responses] or 0.0))
        own = abs(np.mean([self._factor(sample) for sample in self.own] or 0.0))
        return float(np.hypot(FACTOR_LIMIT * self._epsilon, BIAS_LIMIT * response) + own + self._accuracy)
