"""The value is the same under differentiation, and when compiled, as in a plain call."""

from collections.abc import Iterator

from gradconform.core.compare import differ_beyond_noise, value_finding
from gradconform.core.results import Finding
from gradconform.core.trial import Trial


def check(trial: Trial) -> Iterator[Finding]:
    function, point = trial.function, trial.point
    if difference := differ_beyond_noise(trial, trial.traced_value, trial.value, function.value, point):
        yield value_finding(
            "wrong-value",
            "The function computes another value when it is being differentiated.",
            function.outputs,
            difference,
            observed_by="under reverse mode",
            expected_by="plain call",
            advice="Look for a rule whose forward half differs from the function, or a test of the argument's type.",
        )
    elif function is not trial.eager:
        prepared = function.value(trial.first_point)
        if difference := differ_beyond_noise(trial, prepared, trial.eager_value, trial.eager.value, trial.first_point):
            message = "The recorded or compiled function computes another value, at the very input it was made from."
            labels = {"observed_by": trial.backend.name, "expected_by": "plain call"}
            yield value_finding("wrong-value", message, function.outputs, difference, **labels)
