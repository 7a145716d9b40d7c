"""Comparing two ways of running one function, such as under vmap and in a loop, which may round differently."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from gradconform.core.binding.space import Space
from gradconform.core.binding.subject import Subject
from gradconform.core.numerics.compare import NUDGES, Difference, differ, sensitivity, vanishing
from gradconform.core.numerics.explanations import nudged
from gradconform.core.numerics.ladder import ROUNDING_ULPS, is_tiny
from gradconform.core.numerics.limits import FLOAT64, REQUIRED_RESOLUTION
from gradconform.core.protocols.vectors import Vector, largest
from gradconform.core.references.hidden_precision import hidden_epsilon

Evaluate = Callable[[Vector], Vector]
Pull = Callable[[Vector, Vector], Vector]  # takes a point and a cotangent
Results = tuple[Vector, Vector]  # observed and expected


@dataclass(frozen=True)
class OtherCode:
    subject: Subject
    epsilon: float  # of the narrowest type in the computation
    accuracy: float
    rng: np.random.Generator

    def beyond_noise(
        self, space: Space, observe: Evaluate, expect: Evaluate, point: Vector, results: Results, jitter: Vector | float
    ) -> Difference | None:
        """The difference that is left beside rounding, which an ill-conditioned function magnifies."""

        def error_at(at: Vector) -> Vector:
            return observe(at) - expect(at)

        def noise_at(epsilon: float) -> Vector:
            noise = sensitivity(expect, point, space, epsilon, self.rng)
            noise[vanishing(*results, noise, epsilon)] = np.inf
            return noise + jitter

        def beyond(noise: Vector) -> Difference | None:
            return differ(*results, space, self.accuracy, noise)

        if difference := beyond(noise := noise_at(self.epsilon)):
            if self.epsilon == FLOAT64:
                difference = beyond(noise + self._absorbed(error_at, space, point, results[1]))
            else:
                hidden = hidden_epsilon(error_at, self.subject.inputs, space, point, results, self.rng)
                if hidden > self.epsilon:
                    difference = beyond(noise_at(hidden))
        return None if difference and self._is_cancelled(difference, space, observe, expect, point) else difference

    def _absorbed(self, error_at: Evaluate, space: Space, point: Vector, expected: Vector) -> Vector:
        """The rounding of a sum such as 1 + x for a small x, which a few ulps of x do not change.

        It comes out afresh when half of the digits of x change, and a mistake in the code stays as it is. Only a
        mistake at a tie would change too, so no more is excused than a pass may miss.
        """
        noise = sensitivity(error_at, point, space, np.sqrt(self.epsilon), self.rng)
        return np.minimum(noise, space.by_array(REQUIRED_RESOLUTION * largest(expected[span]) for span in space.spans))

    def _is_cancelled(
        self, difference: Difference, space: Space, observe: Evaluate, expect: Evaluate, point: Vector
    ) -> bool:
        """At a tiny x, exp(x) - 1 keeps the rounding of 1. If that is the cause, the two agree at an ordinary size."""
        size, error = largest(point), abs(difference.observed - difference.expected)
        if not (size and is_tiny(size, self.epsilon) and error <= ROUNDING_ULPS * self.epsilon):
            return False
        larger = self.subject.inputs.rounded(point / size)
        return differ(observe(larger), expect(larger), space, self.accuracy) is None

    def for_good(
        self, observe: Pull, expect: Pull, point: Vector, cotangent: Vector, results: Results, jitter: Vector | float
    ) -> Difference | None:
        """For gradients, in which other rounding can cross a kink or add a long sum in another order.

        That changes some entries by much, but not in the same way at inputs nearby and for a scaled cotangent.
        """
        inputs, outputs = self.subject.inputs, self.subject.outputs
        difference = self.beyond_noise(
            inputs, lambda at: observe(at, cotangent), lambda at: expect(at, cotangent), point, results, jitter
        )
        if difference is None or self.epsilon == FLOAT64:
            return difference
        for gain in self.rng.uniform(1 / 2, 1, NUDGES):
            other, scaled = inputs.rounded(nudged(point, self.epsilon, self.rng)), outputs.rounded(gain * cotangent)
            error = (observe(other, scaled) - expect(other, scaled))[difference.coordinate] / gain
            if abs(error) < abs(difference.observed - difference.expected) / 2:
                return None
        return difference
