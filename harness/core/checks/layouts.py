"""The gradient depends on the cotangent's values, and not on how they lie in memory.

In a model, a rule gets whatever the next operation's backward leaves: a slice, a transpose, or after `sum` one number
repeated with a stride of zero.
"""

from collections.abc import Callable, Iterator
from functools import partial

from gradconform.core.binding.door import guarded
from gradconform.core.checks.trial import Trial
from gradconform.core.contract.evidence import Evidence, until_refuted
from gradconform.core.contract.results import Finding
from gradconform.core.numerics.compare import Difference, gradient_finding
from gradconform.core.protocols.arrays import Array, Arrays
from gradconform.core.protocols.vectors import Vector, equal, finite, zeros

ADVICE = "Make the cotangent contiguous at the start of the rule, or pass all of its strides to the kernel."


def check(trial: Trial) -> list[Evidence]:
    usual = trial.subject.outputs.unpack(trial.cotangent)
    return until_refuted(
        {
            f"layouts: {name} cotangent": partial(_findings, trial, name, lay_out)
            for name, lay_out in guarded(trial.backend.layouts).items()
            if any(guarded(lay_out, array) is not array for array in usual)
        }
    )


def _findings(trial: Trial, name: str, lay_out: Callable[[Array], Array]) -> Iterator[Finding]:
    subject, outputs = trial.subject, trial.subject.outputs

    def laid_out(cotangent: Vector) -> Arrays:
        return tuple(guarded(lay_out, array) for array in outputs.unpack(cotangent))

    values = outputs.pack(laid_out(trial.cotangent))
    is_usual = equal(values, trial.cotangent)
    # Equal weights can cancel the whole gradient, as after a softmax. The usual one is added to give it a scale.
    scale = zeros(subject.inputs.size) if is_usual else finite(trial.first.gradient)

    def observe(point: Vector, cotangent: Vector) -> Vector:
        return subject.inputs.pack(subject.forward_at(point).pullback(laid_out(cotangent))) + scale

    def expect(point: Vector, cotangent: Vector) -> Vector:
        return trial.gradient_at(point, cotangent if is_usual else outputs.pack(laid_out(cotangent))) + scale

    if found := trial.other_gradients_differ(observe, expect, trial.point):
        added = scale[found.coordinate]
        difference = Difference(found.coordinate, found.observed - added, found.expected - added)
        message = f"The gradient is wrong when the cotangent is {name} in memory."
        labels = {"observed_by": f"{name} cotangent", "expected_by": "same values, dense"}
        yield gradient_finding("wrong-gradient", message, subject.inputs, difference, values, advice=ADVICE, **labels)
