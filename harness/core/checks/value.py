"""The value is the same under differentiation, and when compiled, as in a plain call."""

from collections.abc import Iterator

from gradconform.core.checks.trial import Trial
from gradconform.core.contract.evidence import Evidence, probe
from gradconform.core.contract.results import Finding
from gradconform.core.numerics.compare import value_finding

KEPT_DRAW = "The function draws random numbers, and the recording keeps one draw for good. Pass them as an argument."


def check(trial: Trial) -> list[Evidence]:
    return probe("value", lambda: _findings(trial))


def _findings(trial: Trial) -> Iterator[Finding]:
    subject, outputs, eager = trial.subject, trial.subject.outputs, trial.eager
    results = trial.first.value, trial.value
    if difference := trial.other_values_differ(
        lambda at: subject.forward_at(at).value, subject.value, trial.point, results
    ):
        yield value_finding(
            "wrong-value",
            "The function computes another value when it is being differentiated.",
            outputs,
            difference,
            observed_by="under reverse mode",
            expected_by="plain call",
            advice="Look for a rule whose forward pass differs from the function, or a test of the argument's type.",
        )
    elif subject is not eager:
        point = trial.first_point
        if difference := trial.other_values_differ(
            subject.value, eager.value, point, (subject.value(point), trial.eager_value)
        ):
            message = "The recorded or compiled function computes another value, at the very input it was made from."
            labels = {"observed_by": trial.backend.name, "expected_by": "plain call"}
            advice = KEPT_DRAW if trial.binding.replay.is_on else ""
            yield value_finding("wrong-value", message, outputs, difference, advice=advice, **labels)
