"""Forward mode gives the right tangents, and the plain value."""

from collections.abc import Iterator
from functools import partial

from numpy.linalg import norm

from gradconform.core.binding.vector import Vector
from gradconform.core.checks.agreement import other_values_differ
from gradconform.core.checks.first_pass import overwritten
from gradconform.core.checks.outcomes import evidence_of
from gradconform.core.checks.sources import reference_of
from gradconform.core.checks.trial import Trial
from gradconform.core.contract.errors import Refusal, Unsupported
from gradconform.core.contract.evidence import FORWARD, Claim, Evidence, Refuted, attempt
from gradconform.core.contract.results import Finding
from gradconform.core.numerics.limits import STANDARD_ERRORS, Tolerance
from gradconform.core.protocols.arrays import Arrays
from gradconform.core.protocols.backend import as_numpy
from gradconform.core.protocols.slots import ShapeMismatch

WRONG = "Forward mode is wrong, and no fault was found in reverse mode."


def check(trial: Trial, message: str = WRONG) -> list[Evidence]:
    return attempt(trial.claims(FORWARD), partial(_examine, trial, message))


def check_alone(trial: Trial, message: str = "Forward mode is wrong, and reverse mode raises.") -> list[Evidence]:
    """Under `all_modes`, forward mode is judged even if reverse mode raised. A loud fault can hide a silent one."""
    options, values = trial.options, (trial.subject.value_or_nan(trial.point) for _ in range(STANDARD_ERRORS))
    is_wanted = options.all_modes and options.order is None and trial.wants("forward") and trial.value.is_finite
    return check(trial, message) if is_wanted and all(map(trial.value.equals, values)) else []


def _examine(trial: Trial, message: str) -> Iterator[Evidence]:
    if trial.facts.forward_gap:
        raise Unsupported(trial.facts.forward_gap)
    function, inputs, findings, is_first = trial.subject, trial.subject.inputs, list[Finding](), True

    def push(direction: Vector) -> Vector:
        """The first tangent is also looked at in other ways."""
        nonlocal is_first
        if not is_first:
            return function.tangent(trial.point, direction)
        direction, is_first = inputs.rounded(direction), False
        arrays, tangents = inputs.unpack(trial.point), inputs.bare(direction)
        outputs, pushed = function.push(arrays, tangents)
        findings.extend(overwritten(inputs, arrays, trial.point, "Forward mode overwrites the caller's input."))
        findings.extend(overwritten(inputs, tangents, direction, "Forward mode overwrites its tangent.", "tangent of "))
        value, tangent = function.outputs.pack(outputs), _tangent(trial, pushed, findings)
        findings.extend(_other_value(trial, value, direction) if trial.wants("value") else ())
        if findings or tangent is None:
            raise Refusal(message)
        return tangent

    try:
        outcomes = reference_of(trial).examine("forward", push)
        yield from evidence_of(FORWARD, function, outcomes, "wrong-tangent", message)
    except Refusal:
        if not findings:
            raise
        yield from (Refuted(Claim(FORWARD, found.argument or ""), found) for found in findings)


def _other_value(trial: Trial, value: Vector, direction: Vector) -> Iterator[Finding]:
    function = trial.subject

    def value_at(point: Vector) -> Vector:
        return function.outputs.pack(function.push(function.inputs.unpack(point), function.inputs.bare(direction))[0])

    if found := other_values_differ(trial, value_at, function.value, trial.point, (value, trial.value)):
        labels = {"observed_by": "under forward mode", "expected_by": "plain call"}
        yield found.in_value("wrong-value", "The function computes another value under forward mode.", **labels)


def _tangent(trial: Trial, pushed: Arrays, findings: list[Finding]) -> Vector | None:
    """It must have the output's shape, and be real if that is."""
    for slot, tangent in zip(trial.subject.outputs.slots, pushed, strict=True):
        if not slot.is_complex and "complex" in str(getattr(tangent, "dtype", type(tangent))):
            values = as_numpy(trial.backend, tangent)
            if norm(values.imag) > Tolerance.of(slot.epsilon, 0.0).floor * norm(values):
                message = f"The tangent has type {values.dtype}, but the output has type {slot.dtype}."
                findings.append(Finding(kind="wrong-tangent", output=slot.path, message=message))
    try:
        return trial.subject.outputs.pack(pushed)
    except ShapeMismatch as mismatch:
        findings.append(Finding(kind="wrong-tangent", output=mismatch.slot.path, message=f"The tangent of {mismatch}."))
        return None
