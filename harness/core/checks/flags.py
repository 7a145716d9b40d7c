"""The gradient stays the same when only the arrays that the caller marked require one.

The other checks differentiate every array. That hides a rule which skips its work unless some other input needs a
gradient, as a reentrant checkpoint does.
"""

from collections.abc import Iterator

import numpy as np

from gradconform.core.checks.trial import Trial
from gradconform.core.contract.evidence import Evidence, probe
from gradconform.core.contract.results import Finding, Kind
from gradconform.core.numerics.compare import gradient_finding
from gradconform.core.protocols.vectors import Vector

NAMED = 3  # unmarked arrays, in the message
FIELDS = {
    "observed_by": "as called",
    "expected_by": "requires_grad on all",
    "advice": "Look for a reentrant checkpoint none of whose inputs requires a gradient, or a wrong needs_input_grad.",
}


def check(trial: Trial) -> list[Evidence]:
    slots = trial.subject.inputs.slots
    unmarked = [i for i, slot in enumerate(slots) if not trial.binding.is_trained(slot)]
    if len(unmarked) in (0, len(slots)) or trial.subject is not trial.eager:
        return []
    return probe("caller's flags", lambda: _findings(trial, unmarked))


def _findings(trial: Trial, unmarked: list[int]) -> Iterator[Finding]:
    subject, inputs = trial.subject, trial.subject.inputs
    marked = [span for i, span in enumerate(inputs.spans) if i not in unmarked]

    def as_called(point: Vector, cotangent: Vector) -> Vector:
        gradient = trial.gradient_at(point, cotangent).copy()
        function = subject.holding(unmarked, point)
        found = function.gradient(np.concatenate([point[span] for span in marked]), cotangent)
        for span, own in zip(marked, function.inputs.spans, strict=True):
            gradient[span] = found[own]
        return gradient

    if difference := trial.other_gradients_differ(as_called, trial.gradient_at, trial.point):
        names = ", ".join(inputs.slots[i].path for i in unmarked[:NAMED]) + ", ..." * (len(unmarked) > NAMED)
        kind: Kind = "wrong-gradient" if difference.observed else "zeroed-gradient"
        message = f"The gradient is right only if every array requires one. In this call these do not: {names}."
        yield gradient_finding(kind, message, inputs, difference, trial.cotangent, **FIELDS)
