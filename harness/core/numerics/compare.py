"""Whether two functions agree at one input, beyond their noise. docs/method.md derives the limits."""

from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Any, Literal, NamedTuple

import numpy as np

from gradconform.core.binding.space import Space
from gradconform.core.binding.vector import Numbers, Vector
from gradconform.core.numerics import regions
from gradconform.core.numerics.difference import Difference
from gradconform.core.numerics.limits import (
    BFLOAT16,
    COARSEST_RESOLUTION,
    FLOAT32,
    FLOAT64,
    FLOOR_FLOAT32,
    FLOOR_FLOAT64,
    LONG_CHAIN_ULPS,
    STANDARD_ERRORS,
)
from gradconform.core.numerics.moves import natural_sizes
from gradconform.core.numerics.noise import SAMPLES, Noise, hidden_epsilon, nudged
from gradconform.core.protocols.slots import LONG

# The root mean square of one rounding, as a share of epsilon times the number: 1/sqrt(12) of a spacing that is on
# average 0.73 of that product.
ONE_ROUNDING = 0.212
# Limits, as multiples of the expected rounding. A kernel may round 16 results where its twin rounds one, which is 4
# times the error, and 4 of those may come out the same at every nearby input, as its constants do.
NOISE_LIMIT, BIAS_LIMIT = 4.0, 2.0
ENTRY_TAIL = 8.0  # What one entry may add: the worst of a billion is 6 deviations out, and products have longer tails.
FACTOR_LIMIT = 1.25  # On a whole array, in epsilons: two constants rounded by half an ulp each, and a typical third.
CEILING = float(np.finfo(np.float32).max) ** 0.25  # on an error as a share, so that its squares can be summed

Evaluate = Callable[[Vector], Vector]  # gives NaN for an input that it refuses
# An error that is not finite, stays at nearby inputs, is too noisy there, or is at this very input alone.
Symptom = Literal["", "overflow", "nonfinite", "factor", "bias", "noise", "spike"]


@dataclass(frozen=True, kw_only=True)
class Pair:
    """Two functions, and their results at the point."""

    observe: Evaluate
    expect: Evaluate
    inputs: Space
    point: Vector
    observed: Vector
    expected: Vector
    epsilon: float  # of the arithmetic that the first is held to
    accuracy: float
    rng: np.random.Generator
    seeds: int = 0  # how many of the last inputs are a cotangent or a tangent, in which both are linear
    fine: Any = 0.0  # for each array, the share up to which an error needs no second look
    zeros: Collection[int] = ()  # the arrays that are known to be zero
    may_hide: bool = True  # whether float32 code may turn out to round to fewer bits inside
    # A saturated unit rounds alike at all nearby inputs, except in float64. This allows that noise too, scaled up.
    may_saturate: bool = False
    # A function that is held to a twin is allowed the twin's noise. Any other is allowed its own.
    is_strict: bool = False
    twin: Evaluate | None = None  # in the caller's types
    needs_resolution: bool = True  # If not, the response to rounded inputs is measured only where an error needs it.
    terms: Any = 1.0  # for each array, how many terms the framework's own operators may have added up in its type


class Entries(NamedTuple):
    """Of one array: the two results, the error that the symptom is about, and the variance expected in that."""

    observed: Vector
    expected: Vector
    error: Vector
    variance: Vector


@dataclass(frozen=True)
class Compared:
    """One array. Its errors are shares of `scale`."""

    symptom: Symptom
    resolution: float
    epsilon: float  # of the arithmetic, as far as its noise has shown
    bias: float = 0.0  # the largest mean error of an entry
    factor: float = 0.0  # the mean error along the array itself
    across: float = 0.0  # the rest of the mean error
    multiple: float = 0.0  # the error of the array as a whole, over its expected rounding
    scale: float = 1.0
    entries: Any = None  # its `Entries`, unless it was fine at first sight

    @property
    def persists(self) -> bool:
        return self.symptom in ("nonfinite", "factor", "bias", "noise")

    @property
    def is_plausible(self) -> bool:
        """Whether any bias could be the rounding of constants and frozen layers, which no nudge changes."""
        return not self.persists or (self.symptom != "nonfinite" and self.bias <= LONG_CHAIN_ULPS * self.epsilon)

    @property
    def worst(self) -> Difference:
        observed, expected, error, variance = self.entries
        entry = error.argmax(lambda xp, error, variance: error * error / variance, variance)
        return Difference(entry, observed[entry], expected[entry])


def compare(pair: Pair, arrays: Sequence[int] | None = None) -> dict[int, Compared]:
    """Further calls are made only while some array stands out."""

    def error_at(point: Vector) -> Vector:
        return pair.observe(point := pair.inputs.rounded(point)) - pair.expect(point)

    sizes, every = pair.expected.largest, range(len(pair.expected.slots))
    is_zero = (sizes <= pair.is_strict * np.sqrt(FLOAT64) * sizes.max()) | np.isin(every, list(pair.zeros))
    scales, arrays = np.where(is_zero, sizes.max() or 1.0, sizes), every if arrays is None else arrays
    shares = sizes + np.inf if pair.is_strict else pair.observed.maxima(_error, pair.expected) / scales
    is_fine = shares <= np.where(is_zero, np.minimum(pair.fine, max(FLOOR_FLOAT32, 2 * pair.epsilon)), pair.fine)
    found = {i: Compared("", 2 * float(shares[i]), pair.epsilon) for i in arrays if is_fine[i]}
    found |= {i: Compared("", 0.0, pair.epsilon) for i in arrays if not pair.expected.counts[i]}
    if rest := [i for i in arrays if i not in found]:
        found |= _Errors(pair, rest, scales, is_zero).settle()
    is_biased = any(one.persists and one.symptom != "nonfinite" for one in found.values())
    if pair.may_hide and pair.epsilon == FLOAT32 and is_biased:
        hidden = hidden_epsilon(error_at, pair.point, pair.observed - pair.expected, pair.expected, pair.rng)
        return compare(replace(pair, epsilon=hidden), arrays) if hidden else found
    return found


def _error(xp: Any, observed: Any, expected: Any) -> Any:
    if (errors := xp.abs(observed - expected)).sum() < np.inf:
        return errors
    return xp.where(xp.isfinite(expected), xp.where(errors == errors, errors, np.inf), 0.0)


class _Errors:
    """Those of some arrays, as shares of their scales. The rounding that is expected in an entry has four parts: one
    rounding of the result, its response to one rounding of the inputs, the noise that is allowed, and the mean of
    those over the array, since an entry may be what is left of terms that cancel.
    """

    def __init__(self, pair: Pair, arrays: list[int], scales: Numbers, is_zero: Any) -> None:
        """`scales` and `is_zero` are for all of the pair's arrays."""
        self._pair, self._arrays, self._scales, self._is_zero = pair, arrays, scales[arrays], is_zero[arrays]
        self._of_fewer = partial(_Errors, pair, scales=scales, is_zero=is_zero)
        # A 16-bit kernel rounds a few times. Wider types are also summed in, which their floors allow for.
        floor = max(FLOOR_FLOAT32 * min(pair.epsilon / FLOAT32, 1), FLOOR_FLOAT64 * pair.is_strict)
        self._epsilon, self._terms = max(pair.epsilon, floor), np.broadcast_to(pair.terms, len(scales))[arrays]
        largest = self._scales if pair.is_strict else pair.expected.largest.max() or 1
        self._accuracy = pair.accuracy * largest / self._scales
        self._unit = self._shares(pair.expected, pair.expected.full(0.0))
        self._norm = np.where(self._is_zero, np.inf, self._unit.dot(self._unit))
        self._first = self._shares(pair.observed, pair.expected)
        # Of the errors at nearby inputs, the twin's own errors, and the responses: each entry, and along each array.
        self._entries = {name: Noise() for name in ("error", "twin", "response")}
        self._factors = dict(self._entries)
        self._noisiness: list[Numbers] = []  # how far each error goes beyond the limit on noise
        self._jumps = np.zeros(len(arrays))  # the same for the other samples, where rounding crosses a kink
        self._overflows = self._unit.full(0.0)  # where the twin itself has no finite result in these types
        self._distance = 2 * (self._epsilon if pair.is_strict else max(pair.epsilon, BFLOAT16))

    def settle(self) -> dict[int, Compared]:
        pair = self._pair
        respond = partial(self._add_response, pair.point, pair.expected, pair.point.finite)
        if pair.is_strict and pair.needs_resolution:
            respond()
        if (suspects := self._suspects()).any() and pair.twin:
            self._add_twin(pair.point, pair.expected)
            suspects = self._suspects()
        if pair.is_strict and suspects.any() and not pair.needs_resolution:
            respond()
            suspects = self._suspects()
        if pair.is_strict and suspects.any() and self._unit.counts[~suspects].sum() > LONG:  # too long to carry along
            return self._verdicts(is_suspect=False) | self._of_fewer(np.array(self._arrays)[suspects].tolist()).settle()
        # That many samples bound a factor to half of its scatter.
        for taken in range(most := (2 * STANDARD_ERRORS) ** 2):
            if not ((suspects.any() and taken < SAMPLES) or self._is_too_noisy(most)):
                break
            self._add_nearby()
            suspects = self._suspects()
        return self._verdicts(is_suspect=suspects.any())

    def _add_nearby(self) -> None:
        """As far off as leaves the result much the same. Only a gain changes how a long sum rounds."""
        pair, gain = self._pair, self._pair.rng.uniform(1 / 2, 1) if self._pair.seeds else 1.0
        start = pair.point * np.where(np.arange(len(pair.point.slots))[::-1] < pair.seeds, gain, 1.0)
        while True:
            point = pair.inputs.rounded(nudged(start, self._distance, pair.rng))
            expected = pair.expect(point)
            is_finite = expected.is_finite_like(pair.expected)
            is_least = self._distance < LONG_CHAIN_ULPS * self._epsilon
            change = self._shares(expected / gain, pair.expected).extent / (1 + self._first.extent)
            if is_least or (is_finite and (self._entries["error"].count or (change <= COARSEST_RESOLUTION).all())):
                break
            self._distance /= LONG_CHAIN_ULPS
        if is_finite and (observed := pair.observe(point)).is_finite_like(pair.observed):
            error = self._shares(observed, expected, gain)
            if not is_least:  # Over that distance a mistake changes too, but by the opposite on the other side.
                opposite = pair.inputs.rounded(start - (point - start).finite)
                error = (error + self._shares(pair.observe(opposite), pair.expect(opposite), gain)) / 2
            self._add("error", error)
            self._add_twin(point, expected, gain)
        else:  # The nudge has left the function's domain.
            point, expected, gain = pair.point, pair.expected, 1.0
        # Zeros are moved too, since either slope is right for an input that lies on a kink.
        self._add_response(point, expected, point.map(natural_sizes, point.typical), gain)

    def _add_twin(self, point: Vector, expected: Vector, gain: float = 1.0) -> None:
        if self._pair.twin:
            result = self._pair.twin(point)
            self._overflows = self._overflows if result.is_finite else self._overflows + 0 * result.take(self._arrays)
            self._add("twin", self._shares(result, expected, gain))
        elif self._pair.may_saturate:
            pair, point = self._pair, self._pair.inputs.widened().own(point)
            move = (nudged(point, np.sqrt(FLOAT64), pair.rng) - point).finite  # Any farther, and curvature would show.
            rounding = pair.expect(point + move) + pair.expect(point - move) - 2 * expected
            self._add("twin", self._shares(expected.plus(pair.epsilon / FLOAT64, rounding), expected, gain))

    def _add_response(self, point: Vector, expected: Vector, sizes: Vector, gain: float = 1.0) -> None:
        """To another rounding of each input, and to a rounded constant that scales each array."""

        def moved(xp: Any, x: Any, size: Any, weight: Any, common: float) -> Any:
            return x * (1 + ONE_ROUNDING * self._epsilon * common) + ONE_ROUNDING * self._epsilon * weight * size

        pair, common = self._pair, self._pair.rng.choice([-1.0, 1.0], len(point.slots))
        point = pair.inputs.widened().own(point).map(moved, sizes, point.weights(pair.rng), common)
        self._add("response", self._shares(pair.expect(point), expected, gain))

    def _add(self, name: str, sample: Vector) -> None:
        if self._pair.is_strict and name == "error":
            self._noisiness.append(self._excess(sample, NOISE_LIMIT))
        elif self._pair.is_strict and self._entries[name].count >= SAMPLES / 2:
            self._jumps = np.maximum(self._jumps, self._excess(sample, NOISE_LIMIT))
        self._entries[name] = self._entries[name].plus(sample)
        self._factors[name] = self._factors[name].plus(sample.dot(self._unit) / self._norm)
        vars(self).pop("_variance", None)

    def _suspects(self) -> Any:
        """For each array, whether more samples might show a fault."""
        pair, count, (mean, factor) = self._pair, self._entries["error"].count, self._means()
        stands_out = (np.abs(factor) > self._factor_limit()) | (self._excess(mean, BIAS_LIMIT) > self._most_bias())
        if not count:
            return stands_out | (not pair.observed.is_finite_like(pair.expected))
        return stands_out | self._has_spike() | (count < STANDARD_ERRORS and not pair.is_strict)

    def _is_too_noisy(self, most: int) -> bool:
        """Whether only the scatter of its factor keeps some array from the coarsest resolution."""
        if self._pair.is_strict or not (count := self._factors["error"].count):
            return False
        room = COARSEST_RESOLUTION - np.abs(self._means()[1])
        margin = STANDARD_ERRORS * np.sqrt(self._factors["error"].variance)
        return bool(((margin / np.sqrt(count) > room) & ((margin / np.sqrt(most) < room) | (count < SAMPLES))).any())

    def _most_bias(self) -> Any:
        """Part of a long sum's noise is the same at nearby inputs, so the limit on a bias grows with that noise."""
        if (errors := self._entries["error"]).count < 2:
            return 1.0
        terms = np.minimum(self._terms, _total(errors.variance) / _total(self._variance))
        return np.maximum(np.sqrt(terms) / NOISE_LIMIT, 1.0)

    def _most_noise(self) -> Any:
        return np.maximum(np.maximum(1.0, BIAS_LIMIT * self._jumps), np.sqrt(self._terms) / NOISE_LIMIT)

    def _has_spike(self) -> Any:
        return self._excess(self._first, NOISE_LIMIT) > self._most_noise()

    def _means(self) -> tuple[Vector, Numbers]:
        if self._entries["error"].count:
            return self._entries["error"].mean, self._factors["error"].mean
        return self._first, self._first.dot(self._unit) / self._norm

    @cached_property
    def _variance(self) -> Vector:
        pair, one = self._pair, ONE_ROUNDING * self._epsilon
        own = 0.0 if pair.is_strict else self._entries["error"].variance
        parts = own, self._entries["twin"].power, self._entries["response"].power
        variance = self._unit.map(lambda xp, unit, a, b, c: (one * unit) ** 2 + a + b + c, *parts)
        underflow = np.array([slot.underflow for slot in variance.slots]) / self._scales
        least = np.minimum(underflow, 1.0) ** 2 + one**2 * self._is_zero + np.finfo(np.float32).tiny
        return variance + (_total(variance) / variance.counts + least)

    def _factor_limit(self) -> Numbers:
        """A constant that a kernel rounds acts as a change of a whole input does, and the responses hold those."""
        error, twin, response = self._factors.values()
        allowed = np.sqrt(response.power if self._pair.is_strict else error.variance + twin.power)
        return np.hypot(FACTOR_LIMIT * self._epsilon, BIAS_LIMIT * allowed) + np.abs(twin.mean) + self._accuracy

    def _excess(self, error: Vector, limit: float) -> Numbers:
        """The error of the worst region, over its limit."""

        def worst(grid: tuple[int, ...], xp: Any, *parts: Any) -> float:
            pairs = zip(*(regions.sums(xp, part.reshape(grid or (1,))) for part in parts), strict=True)
            # The entries of a region may share a few roundings, so its tail shortens as the fourth root of its size.
            return max(float((a / b).max()) ** 0.5 / (limit + ENTRY_TAIL / n**0.25) for (a, n), (b, _) in pairs)

        squares = error.map(lambda xp, error, allowed: xp.clip(xp.abs(error) - allowed, 0.0, None) ** 2, self._accuracy)
        return np.array([squares.read(i, partial(worst, s.grid), self._variance) for i, s in enumerate(error.slots)])

    def _verdicts(self, *, is_suspect: bool) -> dict[int, Compared]:
        pair, errors, (mean, factor) = self._pair, self._entries["error"], self._means()
        observed, expected = pair.observed.take(self._arrays), pair.expected.take(self._arrays)
        lost = expected.full(0.0) if observed.is_finite else expected.map(_lost, observed, self._overflows)
        margin, squared = STANDARD_ERRORS / np.sqrt(max(errors.count, 1)), self._first.dot(self._first)
        factor_margin, none = margin * np.sqrt(self._factors["error"].variance), np.zeros(len(factor), bool)
        has_factor = has_bias = has_spike = none
        if errors.count or is_suspect:
            bias = mean.map(lambda xp, a, b: xp.clip(xp.abs(a) - margin * b**0.5, 0.0, None), errors.variance)
            has_factor = np.abs(factor) - factor_margin > self._factor_limit()
            has_bias, has_spike = has_factor | (self._excess(bias, BIAS_LIMIT) > self._most_bias()), self._has_spike()
        across = np.sqrt(np.maximum(mean.dot(mean) / self._norm - factor**2, 0.0))
        tests: dict[Symptom, Any] = {
            "nonfinite": lost.largest > 0,
            "overflow": ~np.isfinite(lost.extent),
            "factor": has_factor & (np.abs(factor) > 2 * across),
            "bias": has_bias,
            "noise": has_spike & (np.median(self._noisiness or [0 * factor], axis=0) > self._most_noise()),
            "spike": has_spike,
        }
        # The resolution is that of one entry, or where that is too coarse, that of the array as a whole.
        in_one = (NOISE_LIMIT + ENTRY_TAIL) * np.sqrt(self._variance.extent) + self._accuracy
        in_one = np.max([in_one, self._first.extent, BIAS_LIMIT * mean.extent * has_bias], axis=0)
        least = self._factor_limit() if pair.is_strict else np.maximum(2 * self._epsilon, abs(factor) + factor_margin)
        in_all = np.max([least, np.abs(factor) * (1 + has_factor), np.sqrt(squared / self._norm) / BIAS_LIMIT], axis=0)
        in_all[self._is_zero] = COARSEST_RESOLUTION
        resolutions = np.where(lost.extent == 0, np.where(in_one <= COARSEST_RESOLUTION, in_one, in_all), np.inf)
        numbers, found = (mean.extent, factor, across, np.sqrt(squared / _total(self._variance)), self._scales), {}
        for i, array in enumerate(self._arrays):
            symptom: Symptom = next((name for name, holds in tests.items() if holds[i]), "")
            error = lost.finite if symptom == "nonfinite" else mean if has_bias[i] else self._first
            entries = Entries(*(vector.take([i]) for vector in (observed, expected, error, self._variance)))
            figures: Any = (*(float(number[i]) for number in numbers), entries)
            found[array] = Compared(symptom, float(resolutions[i]), pair.epsilon, *figures)
        return found

    def _shares(self, result: Vector, expected: Vector, gain: float = 1.0) -> Vector:
        def share(xp: Any, a: Any, b: Any, scale: float) -> Any:
            if xp.abs(shares := (a - b) / scale).sum() < CEILING:
                return shares
            return xp.clip(xp.where(xp.isfinite(a - b), shares, 0.0), -CEILING, CEILING)

        own = Vector(self._pair.observed.slots, result.parts).take(self._arrays)  # which need not be stored in float64
        return own.map(share, expected.take(self._arrays), gain * self._scales)


def _lost(xp: Any, expected: Any, observed: Any, overflows: Any) -> Any:
    """1 where only the expected entry is finite, and NaN if the twin has no finite result there either."""
    return xp.where(xp.isfinite(expected) & ~xp.isfinite(observed), overflows + 1, 0.0)


def _total(vector: Vector) -> Numbers:
    return vector.sums(lambda xp, part: [part])[0]
