"""Comparing two ways of pulling a cotangent back, which must give one gradient."""

from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import partial
from typing import NamedTuple

import numpy as np

from gradconform.core.binding.subject import Pass
from gradconform.core.checks.trial import Trial
from gradconform.core.contract.errors import Refusal
from gradconform.core.contract.results import Finding, Kind
from gradconform.core.numerics.compare import Difference, differ, gradient_finding
from gradconform.core.numerics.ladder import WIDE_SAFETY
from gradconform.core.numerics.limits import FLOAT32, REQUIRED_RESOLUTION, Tolerance
from gradconform.core.protocols.arrays import Arrays
from gradconform.core.protocols.vectors import Vector, largest

NOISE_SAMPLES = 6  # A lone entry's rounding exceeds eight times the largest of so many once in 100,000 times.


class Pullbacks:
    """Gradients for any cotangent. For a first look, those at the trial's point all come from one forward pass."""

    def __init__(self, trial: Trial, *, is_first_look: bool = True) -> None:
        self.trial, self._is_first_look = trial, is_first_look
        self._live: Pass | None = None

    def __call__(self, point: Vector, cotangent: Vector) -> Vector:
        if point is self.trial.point and cotangent is self.trial.cotangent:
            return self.trial.first.gradient
        return self.arrays(point, self.trial.subject.outputs.unpack(cotangent))

    def arrays(self, point: Vector, cotangents: Arrays) -> Vector:
        subject = self.trial.subject
        if not self._is_first_look:
            return subject.inputs.pack(subject.forward_at(point).pullback(cotangents))
        self._live = self._live or subject.forward_at(point)
        return subject.inputs.pack(self._live.pullback(cotangents))

    @property
    def is_16_bit(self) -> bool:
        """Whether the function has such a type inside. Finding out may take calls, which a first look spares."""
        return not self._is_first_look and self.trial.epsilon > FLOAT32


Way = Callable[[Pullbacks, Vector, Vector], Vector]  # takes a point and a cotangent, and gives a gradient


class Variant(NamedTuple):
    name: str
    situation: str  # words that follow "The gradient is wrong when"
    advice: str
    observe: Way
    expect: Way = Pullbacks.__call__
    cotangent: Vector | None = None  # if it is not the trial's
    share: float = REQUIRED_RESOLUTION  # of an array, that it may differ by: a solver is linear only to its tolerance
    is_other_code: bool = False  # It pulls the same numbers back, so only rounding may differ, in any way.


def findings(first_look: Pullbacks, variant: Variant) -> Iterator[Finding]:
    """A finding if the two ways differ, each in a pass of its own, by more than the noise of a backward pass."""
    trial, pull = first_look.trial, Pullbacks(first_look.trial, is_first_look=False)
    cotangent = trial.cotangent if variant.cotangent is None else variant.cotangent
    inputs, share = trial.subject.inputs, 0.0 if variant.is_other_code else variant.share

    def results(pull: Pullbacks) -> tuple[Vector, Vector]:
        return variant.observe(pull, trial.point, cotangent), variant.expect(pull, trial.point, cotangent)

    with suppress(Refusal):  # A pullback need not be fit for a second use.
        if not beyond(trial, *results(first_look), share):
            return
    observed, expected = results(pull)
    if not variant.is_other_code:
        share = max(share, Tolerance.of(trial.epsilon, trial.options.accuracy).required_resolution)
    if not beyond(trial, observed, expected, share):
        return
    noise = backward_noise(trial)
    if variant.cotangent is not None:  # Terms of one sign may cancel otherwise than random ones do.
        noise = np.maximum(noise, backward_noise(trial, variant.expect, cotangent))
    difference = beyond(trial, observed, expected, share, noise)
    if difference and variant.is_other_code:
        ways = partial(variant.observe, pull), partial(variant.expect, pull)
        difference = trial.other_gradients_differ(*ways, trial.point, _slack(trial, expected, share) + noise)
    if difference:
        labels = {"observed_by": "in that case", "expected_by": "by linearity", "advice": variant.advice}
        message = f"The gradient is wrong when {variant.situation}."
        yield gradient_finding(kind_of(difference), message, inputs, difference, cotangent, **labels)


def beyond(
    trial: Trial, observed: Vector, expected: Vector, share: float, noise: Vector | float = 0.0
) -> Difference | None:
    """The entry that differs most, if any does by more than this share of its array's gradient."""
    allowed = _slack(trial, expected, share) + noise + trial.jitter.gradient
    allowed = np.where(np.isfinite(expected) & np.isfinite(trial.first.gradient), allowed, np.inf)
    return differ(observed, expected, trial.subject.inputs, trial.options.accuracy, allowed)


def backward_noise(trial: Trial, way: Way = Pullbacks.__call__, cotangent: Vector | None = None) -> Vector:
    """A bound on the rounding of a backward pass, which comes out afresh for a cotangent with other digits."""
    inputs, outputs, pull = trial.subject.inputs, trial.subject.outputs, Pullbacks(trial, is_first_look=False)
    cotangent, errors = trial.cotangent if cotangent is None else cotangent, []
    exact = way(pull, trial.point, cotangent)
    for gain in trial.rng("backward noise").uniform(1 / 2, 1, NOISE_SAMPLES):
        error = way(pull, trial.point, outputs.rounded(gain * cotangent)) / gain - exact
        errors.append([largest(error[span]) for span in inputs.spans])
    return inputs.by_array(WIDE_SAFETY * np.max(errors, axis=0))


def kind_of(difference: Difference) -> Kind:
    if not np.isfinite(difference.observed):
        return "nonfinite-gradient"
    return "wrong-gradient" if difference.observed else "zeroed-gradient"


def _slack(trial: Trial, expected: Vector, share: float) -> Vector:
    """Equal weights can cancel a whole gradient, as after a softmax, so the usual one sets the least scale."""
    inputs, allowed = trial.subject.inputs, []
    for slot, span, residue in zip(inputs.slots, inputs.spans, trial.residues, strict=True):
        usual = largest(trial.first.gradient[span])
        least = residue if usual <= residue else Tolerance.of(slot.epsilon, 0.0).rounding * usual
        allowed.append(max(share * max(largest(expected[span]), usual), least))
    return inputs.by_array(allowed)
