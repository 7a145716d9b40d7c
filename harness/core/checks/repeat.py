"""The same call, made again, gives the same result. If it does not, it is either leaking or random."""

from collections.abc import Callable, Iterator
from contextlib import suppress

import numpy as np

from gradconform.core.compare import Difference, differ, gradient_finding, value_finding
from gradconform.core.results import Finding
from gradconform.core.space import Vector
from gradconform.core.state import random_state
from gradconform.core.trial import Trial

REPEATS = 12  # independent draws come out in order once in 12!/2, or 240 million, runs
COIN_FLIPS = 40  # and two outcomes follow a given pattern once in 2**39
LONGEST_CYCLE = 4
RANDOM = (
    "The function is random: the same call gives another {} each time. Fix its seed or key inside the function, "
    "or put a model in evaluation mode."
)
BY_CHANCE = ("stale-value", "cache-leak", "wrong-value")
LABELS = {"observed_by": "later call", "expected_by": "first call"}


def check(trial: Trial) -> Iterator[Finding]:
    function, point = trial.function, trial.point
    state = random_state(trial.backend)
    value, gradient = function.value(point), function.gradient(point, trial.cotangent)
    draws = random_state(trial.backend) != state
    message = "The same call, made again, gives another {}. Something is kept from one call to the next."
    if difference := differ(value, trial.value, trial.tolerance):
        if draws or not _is_orderly(trial, lambda: function.value(point), value):
            trial.halt(RANDOM.format("value"))
        else:
            yield value_finding("cache-leak", message.format("value"), function.outputs, difference, **LABELS)
    elif difference := differ(gradient, trial.gradient, trial.tolerance):
        if draws or not _is_orderly(trial, lambda: function.gradient(point, trial.cotangent), gradient):
            trial.halt(RANDOM.format("gradient"))
        else:
            message = message.format("gradient")
            yield gradient_finding("cache-leak", message, function.inputs, difference, trial.cotangent, **LABELS)
    elif draws and any(_moved(trial, function.value(point)) for _ in range(COIN_FLIPS)):
        trial.halt(RANDOM.format("value"))  # a rare event, such as dropping a layer, had not come up yet


def rule_out_chance(trial: Trial, findings: list[Finding]) -> list[Finding]:
    """A function with few outcomes can give the same one twice, and then seem to depend on its history."""
    if not any(finding.kind in BY_CHANCE for finding in findings):
        return findings

    def call() -> Vector:
        forward = trial.function.forward_at(trial.point)
        return np.concatenate([forward.value, forward.pull(trial.cotangent)])

    with suppress(Exception):  # the fault that was found may well make further calls raise
        settled = [call() for _ in range(LONGEST_CYCLE)][-1]
        varies = any(differ(call(), settled, trial.tolerance) for _ in range(COIN_FLIPS))
        if varies and not _is_orderly(trial, call, settled):
            trial.halt(RANDOM.format("result"))
            return []
    return findings


def _moved(trial: Trial, value: Vector) -> Difference | None:
    return differ(value, trial.value, trial.tolerance)


def _is_orderly(trial: Trial, call: Callable[[], Vector], latest: Vector) -> bool:
    """Whether further results drift one way, settle or go round a short cycle, as random ones do not."""
    results = [latest, *(call() for _ in range(REPEATS))]
    steps = np.diff(results, axis=0)
    moving = steps[:, np.abs(np.nan_to_num(steps)).sum(axis=0).argmax()]
    sizes = np.abs(moving)
    if (moving > 0).all() or (moving < 0).all() or (np.diff(sizes) < 0).all() or (np.diff(sizes) > 0).all():
        return True
    recent = results[-LONGEST_CYCLE:]
    periods = set(range(1, LONGEST_CYCLE + 1))
    for _ in range(COIN_FLIPS):
        result = call()
        periods = {period for period in periods if not differ(result, recent[-period], trial.tolerance)}
        if not periods:
            return False
        recent = [*recent[1:], result]
    return True
