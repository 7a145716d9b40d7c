"""Forward mode gives the right tangents, and the plain value."""

from collections.abc import Callable, Iterator
from functools import partial

import numpy as np

from gradconform.core.binding.space import ShapeMismatch
from gradconform.core.checks.diagnosis import evidence_of, finding
from gradconform.core.checks.first_pass import overwritten
from gradconform.core.checks.trial import Trial
from gradconform.core.contract.errors import Unsupported
from gradconform.core.contract.evidence import FORWARD, Claim, Evidence, Refuted, attempt
from gradconform.core.contract.results import Finding
from gradconform.core.numerics.compare import value_finding
from gradconform.core.numerics.limits import Tolerance
from gradconform.core.numerics.line import natural_sizes
from gradconform.core.protocols.backend import as_numpy
from gradconform.core.protocols.vectors import Vector, random_weights

REPEATS = 3  # Plain calls that must agree, in place of the repeat check, which needs reverse mode.


def check(
    trial: Trial, message: str = "Forward mode is wrong, and no fault was found in reverse mode."
) -> list[Evidence]:
    return judged_by(trial, partial(_by_differences, trial, message))


def judged_by(trial: Trial, examine: Callable[[], Iterator[Evidence]]) -> list[Evidence]:
    """The evidence of one source of truth, if forward mode runs and leaves its arguments alone."""
    return attempt(trial.claims(FORWARD), partial(_examine, trial, examine))


def check_alone(trial: Trial, message: str = "Forward mode is wrong, and reverse mode raises.") -> list[Evidence]:
    """Under `all_modes`, forward mode is judged even if reverse mode raised. A loud fault can hide a silent one."""
    if not (trial.options.all_modes and trial.options.order is None and trial.wants("forward")):
        return []
    is_steady = all(np.array_equal(trial.subject.value_or_nan(trial.point), trial.value) for _ in range(REPEATS))
    is_usable = is_steady and np.isfinite(trial.value).all()
    return check(trial, message) if is_usable else []


def _examine(trial: Trial, examine: Callable[[], Iterator[Evidence]]) -> Iterator[Evidence]:
    if trial.forward_gap:
        raise Unsupported(trial.forward_gap)
    if findings := list(_first_pass(trial)):
        yield from (Refuted(Claim(FORWARD, found.argument or ""), found) for found in findings)
        return
    yield from examine()


def _by_differences(trial: Trial, message: str) -> Iterator[Evidence]:
    describe = partial(finding, kind="wrong-tangent", message=message)
    yield from evidence_of(FORWARD, trial.subject.inputs, trial.examination.examine("forward"), describe)


def _first_pass(trial: Trial) -> Iterator[Finding]:
    function = trial.subject
    weights = random_weights(trial.rng("tangent"), len(trial.point))
    direction = function.inputs.rounded(weights * natural_sizes(function.inputs, trial.point))
    arrays, tangents = function.inputs.unpack(trial.point), function.inputs.bare(direction)
    outputs, pushed = function.push(arrays, tangents)
    yield from overwritten(function.inputs, arrays, trial.point, "Forward mode overwrites the caller's input.")
    yield from overwritten(function.inputs, tangents, direction, "Forward mode overwrites its tangent.", "tangent of ")
    results = function.outputs.pack(outputs), trial.value

    def value_at(point: Vector) -> Vector:
        return function.outputs.pack(function.push(function.inputs.unpack(point), function.inputs.bare(direction))[0])

    if trial.wants("value") and (
        difference := trial.other_values_differ(value_at, function.value, trial.point, results)
    ):
        labels = {"observed_by": "under forward mode", "expected_by": "plain call"}
        message = "The function computes another value under forward mode."
        yield value_finding("wrong-value", message, function.outputs, difference, **labels)
    try:
        function.outputs.pack(pushed)
    except ShapeMismatch as mismatch:
        yield Finding(kind="wrong-tangent", output=mismatch.slot.path, message=f"The tangent of {mismatch}.")
        return
    for slot, tangent in zip(function.outputs.slots, pushed, strict=True):
        values = as_numpy(trial.backend, tangent)
        if (
            not slot.is_complex
            and np.iscomplexobj(values)
            and _is_far_from_real(values, Tolerance.of(slot.epsilon, 0.0).floor)
        ):
            message = f"The tangent has type {values.dtype}, but the output has type {slot.dtype}."
            yield Finding(kind="wrong-tangent", output=slot.path, message=message)


def _is_far_from_real(values: np.ndarray, share: float) -> bool:
    return bool(np.abs(values.imag).max(initial=0.0) > share * np.abs(values).max(initial=0.0))
