"""The same call, made again, gives the same result. If it does not, it leaks, is random, or adds in no fixed order."""

from collections.abc import Iterator

from gradconform.core.binding.state import random_state
from gradconform.core.checks.agreement import COIN_FLIPS, RANDOM, calls_differ
from gradconform.core.checks.trial import Trial
from gradconform.core.contract.errors import Random
from gradconform.core.contract.evidence import Evidence, probe
from gradconform.core.contract.results import Finding
from gradconform.core.numerics.difference import differ

MESSAGE = "The same call, made again, gives another {}. Something is kept from one call to the next."
LABELS = {"observed_by": "later call", "expected_by": "first call"}


def check(trial: Trial) -> list[Evidence]:
    return probe("repeat", lambda: _findings(trial))


def _findings(trial: Trial) -> Iterator[Finding]:
    if "repeat" in trial.settled:
        return
    state = None if trial.is_replayed else random_state(trial.backend)
    again = trial.call_at(trial.point)
    # Where it draws numbers that are not replayed, a rare event, such as dropping a layer, may not have come up yet.
    draws = state and (trial.binding.replay.is_on or random_state(trial.backend) != state)
    values = (trial.subject.value(trial.point) for _ in range(COIN_FLIPS if draws else 0))
    if any(differ(value, trial.value, trial.options.accuracy) for value in values):
        raise Random(RANDOM.format("value"))
    yield from calls_differ(trial, again, trial.first, None, MESSAGE, "cache-leak", "cache-leak", **LABELS)
