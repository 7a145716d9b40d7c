"""The value is the same under differentiation, and when compiled, as in a plain call."""

from collections.abc import Iterator
from functools import partial

from gradconform.core.checks.agreement import other_values_differ
from gradconform.core.checks.trial import Trial
from gradconform.core.contract.evidence import Evidence, probe
from gradconform.core.contract.results import Finding

DIFFERENTIATED = "The function computes another value when it is being differentiated."
COMPILED = "The recorded or compiled function computes another value, at the very input it was made from."
ADVICE = "Look for a rule whose forward pass differs from the function, or a test of the argument's type."
KEPT_DRAW = "The function draws random numbers, and the recording keeps one draw for good. Pass them as an argument."


def check(trial: Trial) -> list[Evidence]:
    return probe("value", lambda: _findings(trial))


def _findings(trial: Trial) -> Iterator[Finding]:
    subject, eager, start, differ = trial.subject, trial.eager, trial.first_point, partial(other_values_differ, trial)
    labels = {"observed_by": "under reverse mode", "expected_by": "plain call", "advice": ADVICE}
    results = trial.first.value, trial.value
    if found := differ(lambda at: subject.forward_at(at).value, subject.value, trial.point, results):
        yield found.in_value("wrong-value", DIFFERENTIATED, **labels)
    elif subject is not eager:
        labels |= {"observed_by": trial.backend.name, "advice": KEPT_DRAW * trial.binding.replay.is_on}
        if found := differ(subject.value, eager.value, start, (subject.value(start), trial.eager_value)):
            yield found.in_value("wrong-value", COMPILED, **labels)
