"""Comparing two ways of pulling a cotangent back, which must give one gradient."""

from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import partial
from typing import NamedTuple

import numpy as np

from gradconform.core.binding.vector import Numbers, Vector
from gradconform.core.checks.agreement import gradients_differ, other_gradients_differ
from gradconform.core.checks.sources import epsilon_of
from gradconform.core.checks.trial import Trial
from gradconform.core.contract.errors import Refusal
from gradconform.core.contract.results import Finding
from gradconform.core.numerics.difference import Difference, differ
from gradconform.core.numerics.limits import FLOAT32, REQUIRED_RESOLUTION, WIDE_SAFETY, Tolerance
from gradconform.core.numerics.noise import noise
from gradconform.core.protocols.arrays import Arrays


class Pullbacks:
    """Gradients for any cotangent. For a first look, those at the trial's point all come from one forward pass."""

    def __init__(self, trial: Trial, *, is_first_look: bool = True) -> None:
        self.trial, self.is_first_look, self._live = trial, is_first_look, trial.live
        self.may_share = False  # whether a result will be read before the next call

    def __call__(self, point: Vector, cotangent: Vector) -> Vector:
        usual = self.trial.cotangent
        if point is self.trial.point and (cotangent is usual or (self.is_first_look and cotangent.equals(usual))):
            return self.trial.first.gradient
        return self.arrays(point, self.trial.subject.outputs.unpack(cotangent))

    def arrays(self, point: Vector, cotangents: Arrays) -> Vector:
        subject = self.trial.subject
        if not self.is_first_look:
            return subject.inputs.pack(subject.forward_at(point).pullback(cotangents))
        self._live = self._live or subject.forward_at(point)
        return subject.inputs.pack(self._live.pullback(cotangents), may_share=self.may_share)

    @property
    def is_16_bit(self) -> bool:
        """Whether the function has such a type inside. Finding out may take calls, which a first look spares."""
        return not self.is_first_look and epsilon_of(self.trial) > FLOAT32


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
    share = 0.0 if variant.is_other_code else variant.share

    def results(pull: Pullbacks) -> tuple[Vector, Vector]:
        pull.may_share = False
        expected, pull.may_share = variant.expect(pull, trial.point, cotangent), pull.is_first_look
        return variant.observe(pull, trial.point, cotangent), expected

    with suppress(Refusal):  # A pullback need not be fit for a second use.
        observed, expected = results(first_look)
        accuracy = trial.options.accuracy
        if observed.equals(expected) or not differ(observed, expected, accuracy, _slack(trial, expected, share)):
            return
    observed, expected = results(pull)
    if not variant.is_other_code:
        share = max(share, Tolerance.of(epsilon_of(trial), trial.options.accuracy).required_resolution)
    if not beyond(trial, observed, expected, share):
        return
    rounding = backward_noise(trial)
    if variant.cotangent is not None:  # Terms of one sign may cancel otherwise than random ones do.
        rounding = np.maximum(rounding, backward_noise(trial, variant.expect, cotangent))
    difference = beyond(trial, observed, expected, share, rounding)
    if difference and variant.is_other_code:
        ways = partial(variant.observe, pull), partial(variant.expect, pull)
        difference = other_gradients_differ(trial, *ways, trial.point, _slack(trial, expected, share) + rounding)
    if difference:
        labels = {"observed_by": "in that case", "expected_by": "by linearity", "advice": variant.advice}
        message = f"The gradient is wrong when {variant.situation}."
        yield difference.in_gradient(difference.kind, message, cotangent, **labels)


def beyond(
    trial: Trial, observed: Vector, expected: Vector, share: float, more: Numbers | float = 0.0
) -> Difference | None:
    """The entry that differs most, if any does by more than this share of its array's gradient."""
    return gradients_differ(trial, observed, expected, _slack(trial, expected, share) + more)


def backward_noise(trial: Trial, way: Way = Pullbacks.__call__, cotangent: Vector | None = None) -> Numbers:
    """A bound on the rounding of a backward pass, which comes out afresh for a cotangent with other digits."""
    pull, rng = Pullbacks(trial, is_first_look=False), trial.rng("backward noise")
    cotangent = cotangent or trial.cotangent
    exact, sizes = way(pull, trial.point, cotangent), trial.first.gradient.largest + np.finfo(float).tiny

    def error() -> Numbers:
        gain = rng.uniform(1 / 2, 1)
        return (way(pull, trial.point, trial.subject.outputs.rounded(gain * cotangent)) / gain - exact).largest / sizes

    return WIDE_SAFETY * np.sqrt(noise(error).power) * sizes


def _slack(trial: Trial, expected: Vector, share: float) -> Vector | Numbers:
    """Equal weights can cancel a whole gradient, as after a softmax, so the usual one sets the least scale."""
    usual = trial.first.gradient
    rounded = np.array([Tolerance.of(slot.epsilon, 0.0).rounding for slot in usual.slots]) * usual.largest
    # The gradient whose effect, over a move by the array's size, is lost in the value's rounding.
    weighted = trial.cotangent.maxima(lambda xp, a, y: xp.abs(a) * xp.clip(xp.abs(y), 1.0, None), trial.value.finite)
    residues = min(trial.subject.epsilon, FLOAT32) * weighted.max() / np.maximum(trial.point.typical, 1.0)
    least = np.where(usual.largest <= residues, residues, rounded)
    slack = np.maximum(share * np.maximum(expected.largest, usual.largest), least)
    if expected.is_finite and usual.is_finite:
        return slack
    return expected.map(lambda xp, a, b, slack: xp.where(xp.isfinite(a + b), slack + 0 * a, np.inf), usual, slack)
