"""Comparing a function with its twin at one input, with more samples of rounding only while something stands out."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from gradconform.core.numerics.limits import FLOAT64, FLOOR_FLOAT32, FLOOR_FLOAT64
from gradconform.core.numerics.line import natural_sizes
from gradconform.core.protocols.vectors import Vector, largest, random_weights, stays_finite
from gradconform.core.references.twin.errors import ONE_ROUNDING, Agreement, Errors, Mismatch
from gradconform.core.references.twin.forms import Forms

NEARBY_INPUTS = 8  # They cut the noise in a mean error to a third.
NUDGE_ULPS = 2  # The least move that changes every entry, and with it every rounding.

Outcomes = dict[int, Mismatch | Agreement]  # by the position of the output array
Adder = Callable[[Errors, Vector], None]


@dataclass(frozen=True, kw_only=True)
class Comparison:
    forms: Forms
    point: Vector
    observed: Vector
    expected: Vector
    epsilon: float  # of the arithmetic that the kernel is held to
    accuracy: float
    rng: np.random.Generator
    # How many terms the framework's own operators may have added up in an array's own type, by its position.
    terms: Callable[[int], int] = lambda array: 1

    @property
    def working_epsilon(self) -> float:
        """A 16-bit kernel rounds a few times. Wider types are also summed in, which the floors allow for."""
        return max(self.epsilon, FLOOR_FLOAT64 if self.epsilon == FLOAT64 else FLOOR_FLOAT32)

    def is_suspect(self) -> bool:
        return bool(self._first_suspects)

    def multiples(self) -> dict[int, float]:
        """The error of each array as a whole, over its expected rounding."""
        self.is_suspect()  # takes the first sample of that
        return {i: errors.multiple() for i, errors in self._arrays.items()}

    def outcomes(self) -> Outcomes:
        suspects = self._first_suspects
        if suspects:
            self._add_own(suspects, self.point, self.expected)
        for _ in range(NEARBY_INPUTS):
            if suspects := [i for i in suspects if self._arrays[i].is_suspect()]:
                self._add_nearby(suspects)
        return {
            i: errors.mismatch(self.terms(i)) if i in suspects else errors.agreement()
            for i, errors in self._arrays.items()
        }

    @cached_property
    def _arrays(self) -> dict[int, Errors]:
        space, scale, arrays = self.forms.kernel.outputs, largest(self.expected), {}
        for i, (slot, span) in enumerate(zip(space.slots, space.spans, strict=True)):
            if slot.size:
                observed, expected = np.asarray(self.observed[span]), np.asarray(self.expected[span])
                arrays[i] = Errors(slot, observed, expected, self.working_epsilon, self.accuracy, scale)
        return arrays

    @cached_property
    def _first_suspects(self) -> list[int]:
        self._add(Errors.add_response, self._arrays, self._rounded_again(self.point, np.abs(self.point)), self.expected)
        return [i for i, errors in self._arrays.items() if errors.is_suspect()]

    def _add_nearby(self, arrays: list[int]) -> None:
        forms, inputs = self.forms, self.forms.kernel.inputs
        point = self.point * (1 + NUDGE_ULPS * self.working_epsilon * self._weights())
        # A nudge hardly changes how a long sum rounds its terms. Scaling the seed does, and leaves a mistake as it is.
        gain = self.rng.uniform(1 / 2, 1) if forms.seed_size else 1.0
        point[len(point) - forms.seed_size :] *= gain
        point = inputs.rounded(point)
        expected, observed = forms.wide.value_or_nan(point), forms.kernel.value_or_nan(point)
        if not stays_finite(expected + observed, self.expected + self.observed):
            point, expected, gain = self.point, self.expected, 1.0  # The nudge has left the function's domain.
        else:
            self._add(Errors.add_kernel, arrays, observed, expected, gain)
            self._add_own(arrays, point, expected, gain)
        # Zeros are moved too, since either slope is right for an input that lies on a kink.
        self._add(Errors.add_response, arrays, self._rounded_again(point, natural_sizes(inputs, point)), expected, gain)

    def _add_own(self, arrays: list[int], point: Vector, expected: Vector, gain: float = 1.0) -> None:
        if self.forms.narrow:
            self._add(Errors.add_own, arrays, self.forms.narrow.value_or_nan(point), expected, gain)

    def _add(self, add: Adder, arrays: Iterable[int], result: Vector, expected: Vector, gain: float = 1.0) -> None:
        for i in arrays:
            span = self.forms.kernel.outputs.spans[i]
            add(self._arrays[i], np.asarray((result[span] - expected[span]) / gain))

    def _rounded_again(self, point: Vector, sizes: Vector) -> Vector:
        """The float64 result with each input rounded once more, and each array scaled as by a rounded constant."""
        move, spans = self._weights() * np.where(np.isfinite(sizes), sizes, 0.0), self.forms.kernel.inputs.spans
        for span, weight in zip(spans, random_weights(self.rng, len(spans)), strict=True):
            move[span] += weight * np.where(np.isfinite(point[span]), point[span], 0.0)
        return self.forms.wide.value_or_nan(point + ONE_ROUNDING * self.working_epsilon * move)

    def _weights(self) -> Vector:
        return random_weights(self.rng, len(self.point))
