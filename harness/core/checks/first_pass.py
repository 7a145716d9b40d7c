"""The first reverse pass: it must run, return arrays of the right form, and leave what it was given alone."""

from collections.abc import Iterable, Iterator
from dataclasses import replace

import numpy as np

from gradconform.core.binding.space import Space
from gradconform.core.binding.vector import Vector
from gradconform.core.checks.trial import Call, Trial
from gradconform.core.contract.errors import Refusal
from gradconform.core.contract.evidence import REVERSE, Claim, Evidence, Refuted
from gradconform.core.contract.results import Finding
from gradconform.core.numerics.difference import exceeding
from gradconform.core.protocols.arrays import Arrays
from gradconform.core.protocols.slots import EPSILON, ShapeMismatch

COPY_COTANGENT = "Copy the cotangent at the start of the rule: a residual branch gets the very same array."


def run(trial: Trial) -> tuple[Trial, list[Evidence]]:
    """The trial with its first pass, and what is wrong with that. Raises a Refusal if it does not run."""
    subject, inputs = trial.subject, trial.subject.inputs

    def refuted(findings: Iterable[Finding]) -> list[Evidence]:
        return [Refuted(Claim(REVERSE, finding.argument or ""), finding) for finding in findings]

    if trial.case.first_at is not None:
        subject.gradient(trial.first_point, trial.cotangent)
    arrays, cotangents = inputs.unpack(trial.point), subject.outputs.unpack(trial.cotangent)
    forward = subject.forward(arrays)
    try:
        value = forward.value
    except ShapeMismatch as mismatch:
        message = f"Under reverse mode {mismatch}."
        return trial, refuted([Finding(kind="wrong-value", output=mismatch.slot.path, message=message)])
    findings = list(overwritten(inputs, arrays, trial.point, "The forward pass overwrites the caller's input."))
    arrays_after_forward = inputs.pack(arrays) if findings else trial.point
    gradients = forward.pullback(cotangents)
    findings += overwritten(inputs, arrays, arrays_after_forward, "The pullback overwrites the caller's input.")
    message = "The pullback overwrites its cotangent, which other rules may still need."
    spoiled = overwritten(subject.outputs, cotangents, trial.cotangent, message, "cotangent of ")
    findings += (replace(found, advice=COPY_COTANGENT) for found in spoiled)
    try:
        gradient = inputs.pack(gradients)
    except ShapeMismatch as mismatch:
        misshapen = Finding(
            kind="wrong-gradient",
            argument=mismatch.slot.path,
            message=f"The gradient has shape {mismatch.shape}, but the argument has shape {mismatch.slot.shape}.",
            advice="The gradient of a broadcast argument must be summed back to the argument's shape.",
        )
        return trial, refuted([*findings, misshapen])
    trial = replace(trial, first_pass=Call(value, gradient), live=None if inputs.is_large else forward)
    findings += _wrong_types(trial, gradients)
    return _after_opening(trial), refuted(findings)


def _after_opening(trial: Trial) -> Trial:
    """If the opening's calls at the point gave just the same, they have made some probes already."""
    if (opening := trial.opening) is None:
        return trial
    call, plain, trial = opening.call, opening.plain, replace(trial, opening=None)
    if call and all(map(Vector.equals, call, trial.first)) and (plain is None or plain.equals(trial.first.value)):
        in_place = ["history: update in place"] if plain else []
        return replace(trial, settled=("repeat", "history: return to an input", *in_place))
    value = trial.eager.value(trial.point) if plain else trial.eager_value  # The update may have spoiled that one.
    return replace(trial, eager_value=value, value=value if trial.subject is trial.eager else trial.value)


def overwritten(space: Space, arrays: Arrays, before: Vector, message: str, prefix: str = "") -> Iterator[Finding]:
    """A finding if the arrays have ceased to hold `before`."""
    try:
        after = space.pack(arrays, may_share=True)
    except Refusal:  # They were donated to the call, and the framework lets nobody read them again.
        return
    if not after.equals(before) and (found := exceeding(after, before, 0.0, 0.0)):
        advice = "Compute into a new array. If this is state, such as a running mean, leave it out with ignore=."
        labels = {"observed_by": "after", "expected_by": "before", "advice": advice}
        yield found.in_gradient("input-mutated", message, None, argument=prefix + found.entry.slot.path, **labels)


def _wrong_types(trial: Trial, gradients: Arrays) -> Iterator[Finding]:
    """A wider float is harmless, and NumPy promotes to one routinely."""
    backend = trial.backend
    for slot, gradient in zip(trial.subject.inputs.slots, gradients, strict=True):
        dtype = backend.dtype(gradient) if backend.owns(gradient) else np.asarray(gradient).dtype.name
        narrower = EPSILON.get(dtype, np.inf) > trial.subject.epsilon
        if (narrower or (dtype.startswith("complex") and not slot.is_complex)) and np.any(backend.to_numpy(gradient)):
            message = f"The gradient has type {dtype}, but the argument has type {slot.dtype}."
            yield Finding(kind="wrong-gradient", argument=slot.path, message=message)
