"""Forward mode agrees with finite differences, and with the plain value."""

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace

import numpy as np

from gradconform.core.checks.first_pass import overwritten
from gradconform.core.compare import differ_beyond_noise, value_finding
from gradconform.core.diagnosis import explain, finding
from gradconform.core.errors import Unsupported
from gradconform.core.protocols.backend import as_numpy
from gradconform.core.results import Finding
from gradconform.core.sources.differences.survey import relative_direction
from gradconform.core.sources.differences.verdict import Forward
from gradconform.core.space import ShapeMismatch
from gradconform.core.trial import Trial

BESIDE_REVERSE = "Forward mode is wrong where reverse mode is right."
ALONE = "Forward mode is wrong, and reverse mode raises."
REPEATS = 3  # plain calls that must agree, in place of the repeat check, which needs reverse mode


def check(trial: Trial) -> Iterator[Finding]:
    if trial.forward_gap:
        raise Unsupported(trial.forward_gap)
    if found := list(_first_pass(trial)):
        yield from found
        return
    with trial.measuring() as site:
        outcome = trial.survey.examine(Forward(site))
    for fault in outcome.faults:
        yield finding(fault, "wrong-tangent", BESIDE_REVERSE)
    if outcome.doubts and not outcome.faults:
        trial.skip("forward", explain(outcome.doubts))


def check_alone(trial: Trial) -> list[Finding]:
    """Under `all_modes`, forward mode is judged even if reverse mode raised. A loud fault can hide a silent one."""
    if not (trial.options.all_modes and trial.options.order is None and trial.wants("forward")):
        return []
    trial.gradient = np.ones(len(trial.point))  # there is none, so no entry counts as unreached
    with suppress(Exception):
        is_steady = all(np.array_equal(trial.function.value(trial.point), trial.value) for _ in range(REPEATS))
        if is_steady and np.isfinite(trial.value).all():
            return [replace(found, message=found.message.replace(BESIDE_REVERSE, ALONE)) for found in check(trial)]
    return []


def _first_pass(trial: Trial) -> Iterator[Finding]:
    function = trial.function
    direction = function.inputs.rounded(relative_direction(trial.native_site))
    arrays, tangents = function.inputs.unpack(trial.point), function.inputs.unpack(direction)
    outputs, pushed = trial.backend.jvp(function.flat, arrays, tangents)
    yield from overwritten(function.inputs, arrays, trial.point, "Forward mode overwrites the caller's input.")
    yield from overwritten(function.inputs, tangents, direction, "Forward mode overwrites its tangent.", "tangent of ")
    value = function.outputs.pack(outputs)
    if trial.wants("value") and (
        difference := differ_beyond_noise(trial, value, trial.value, function.value, trial.point)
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
        if not slot.is_complex and np.iscomplexobj(values) and _is_far_from_real(values, trial.tolerance.floor):
            message = f"The tangent has type {values.dtype}, but the output has type {slot.dtype}."
            yield Finding(kind="wrong-tangent", output=slot.path, message=message)


def _is_far_from_real(values: np.ndarray, share: float) -> bool:
    return bool(np.abs(values.imag).max(initial=0.0) > share * np.abs(values).max(initial=0.0))
