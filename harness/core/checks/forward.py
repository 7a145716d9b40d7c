"""Forward mode agrees with finite differences, and with the plain value."""

from collections.abc import Iterator

from gradconform.core.checks.first_pass import overwritten
from gradconform.core.compare import differ_beyond_noise, value_finding
from gradconform.core.diagnosis import explain, finding
from gradconform.core.errors import Unsupported
from gradconform.core.oracle.survey import relative_direction
from gradconform.core.oracle.verdict import Forward
from gradconform.core.results import Finding
from gradconform.core.space import ShapeMismatch
from gradconform.core.trial import Trial


def check(trial: Trial) -> Iterator[Finding]:
    if trial.forward_gap:
        raise Unsupported(trial.forward_gap)
    if found := list(_first_pass(trial)):
        yield from found
        return
    with trial.measuring() as site:
        outcome = trial.survey.examine(Forward(site))
    for fault in outcome.faults:
        yield finding(fault, "wrong-tangent", "Forward mode is wrong where reverse mode is right.")
    if outcome.doubts and not outcome.faults:
        trial.skip("forward", explain(outcome.doubts))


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
