"""Comparing a function with its twin at one input, with more samples of rounding only while something stands out."""

from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from gradconform.core.sources.differences.line import natural_sizes
from gradconform.core.sources.twin.errors import ONE_ROUNDING, Agreement, Errors, Mismatch
from gradconform.core.sources.twin.forms import Forms
from gradconform.core.space import Vector, largest, random_weights
from gradconform.core.tolerance import FLOAT64, FLOOR_FLOAT32, FLOOR_FLOAT64

NEARBY_INPUTS = 8  # They cut the noise in a mean error to a third.
NUDGE_ULPS = 2  # The least move that changes every entry, and with it every rounding.

Outcomes = dict[int, Mismatch | Agreement]  # by the position of the output array


@dataclass(frozen=True, kw_only=True)
class Comparison:
    forms: Forms
    point: Vector
    observed: Vector
    expected: Vector
    epsilon: float  # of the arithmetic that the kernel is held to
    accuracy: float
    rng: np.random.Generator

    @property
    def working_epsilon(self) -> float:
        """A 16-bit kernel rounds a few times. Wider types are also summed in, which the floors allow for."""
        return max(self.epsilon, FLOOR_FLOAT64 if self.epsilon == FLOAT64 else FLOOR_FLOAT32)

    def is_suspect(self) -> bool:
        return bool(self._first_suspects)

    def outcomes(self) -> Outcomes:
        suspects = self._first_suspects
        if suspects:
            self._add_own(suspects, self.point, self.expected)
        for _ in range(NEARBY_INPUTS):
            if suspects := [i for i in suspects if self._arrays[i].is_suspect()]:
                self._add_nearby(suspects)
        return {i: errors.mismatch() if i in suspects else errors.agreement() for i, errors in self._arrays.items()}

    @cached_property
    def _arrays(self) -> dict[int, Errors]:
        space, scale, arrays = self.forms.kernel.outputs, largest(self.expected), {}
        for i, (slot, span) in enumerate(zip(space.slots, space.spans, strict=True)):
            if slot.size:
                observed, expected = self.observed[span], self.expected[span]
                arrays[i] = Errors(slot, observed, expected, self.working_epsilon, self.accuracy, scale)
                arrays[i].add_kernel(observed, expected)
        return arrays

    @cached_property
    def _first_suspects(self) -> list[int]:
        self._add_response(self._arrays, self.point, self.expected, np.abs(self.point))
        return [i for i, errors in self._arrays.items() if errors.is_suspect()]

    def _add_nearby(self, arrays: list[int]) -> None:
        forms, inputs = self.forms, self.forms.kernel.inputs
        point = inputs.rounded(self.point * (1 + NUDGE_ULPS * self.working_epsilon * self._weights()))
        expected, observed = forms.wide.value_or_nan(point), forms.kernel.value_or_nan(point)
        if not np.isfinite(expected + observed)[np.isfinite(self.expected + self.observed)].all():
            point, expected = self.point, self.expected  # The nudge has left the function's domain.
        else:
            for i in arrays:
                self._arrays[i].add_kernel(observed[self._span(i)], expected[self._span(i)])
            self._add_own(arrays, point, expected)
        # Zeros are moved too, since either slope is right for an input that lies on a kink.
        self._add_response(arrays, point, expected, natural_sizes(inputs, point))

    def _add_own(self, arrays: list[int], point: Vector, expected: Vector) -> None:
        own = self.forms.narrow.value_or_nan(point) if self.forms.narrow else expected
        for i in arrays:
            self._arrays[i].add_own(own[self._span(i)], expected[self._span(i)])

    def _add_response(self, arrays: Iterable[int], point: Vector, expected: Vector, sizes: Vector) -> None:
        """Round each entry once more, and scale each array as a rounded constant would."""
        move, spans = self._weights() * np.where(np.isfinite(sizes), sizes, 0.0), self.forms.kernel.inputs.spans
        for span, weight in zip(spans, random_weights(self.rng, len(spans)), strict=True):
            move[span] += weight * np.where(np.isfinite(point[span]), point[span], 0.0)
        moved = self.forms.wide.value_or_nan(point + ONE_ROUNDING * self.working_epsilon * move)
        for i in arrays:
            self._arrays[i].add_response(moved[self._span(i)], expected[self._span(i)])

    def _weights(self) -> Vector:
        return random_weights(self.rng, len(self.point))

    def _span(self, array: int) -> slice:
        return self.forms.kernel.outputs.spans[array]
