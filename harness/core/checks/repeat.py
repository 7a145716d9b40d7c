"""The same call, made again, gives the same result. If it does not, it leaks, is random, or adds in no fixed order."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress
from functools import partial

import numpy as np

from gradconform.core.binding.space import Space
from gradconform.core.binding.state import random_state
from gradconform.core.checks.trial import Trial
from gradconform.core.contract.errors import Refusal
from gradconform.core.contract.evidence import Claim, Confirmed, Evidence, Refuted, attempt, findings_of
from gradconform.core.numerics.compare import gradient_finding, value_finding
from gradconform.core.numerics.limits import LONG_CHAIN_ULPS, REQUIRED_RESOLUTION, Tolerance
from gradconform.core.protocols.lazy import entrywise
from gradconform.core.protocols.vectors import Vector, finite, largest

REPEATS = 12  # independent draws come out in order once in 12!/2, or 240 million, runs
COIN_FLIPS = 40  # and two outcomes follow a given pattern once in 2**39
JITTER_MARGIN = 4  # times the widest range in an array over those few calls, which later calls may differ by
LONGEST_CYCLE = 4  # of results that still counts as a leak, as from a pool of buffers
CLAIM = Claim("repeat")
RANDOM = (
    "The function is random in a way that cannot be replayed: the same call gives another {} each time. "
    "Fix its seed or key inside the function, or put a model in evaluation mode."
)
BY_CHANCE = ("stale-value", "cache-leak", "wrong-value")
LABELS = {"observed_by": "later call", "expected_by": "first call"}


def check(trial: Trial) -> list[Evidence]:
    return attempt([CLAIM], partial(_examine, trial))


def _examine(trial: Trial) -> Sequence[Evidence]:
    subject, point = trial.subject, trial.point
    call, pull = partial(subject.value, point), partial(subject.gradient, point, trial.cotangent)
    state = random_state(trial.backend)
    value, gradient = call(), pull()
    draws = not trial.is_replayed and (trial.binding.replay.is_on or random_state(trial.backend) != state)
    message = "The same call, made again, gives another {}. Something is kept from one call to the next."
    if difference := trial.values_differ(value, trial.value):
        if draws or not _is_orderly(call, value, trial.values_differ):
            return [Confirmed(CLAIM)] if not draws and _allow_jitter(trial) else trial.halt(RANDOM.format("value"))
        found = value_finding("cache-leak", message.format("value"), subject.outputs, difference, **LABELS)
        return [Refuted(CLAIM, found)]
    if difference := trial.gradients_differ(gradient, trial.first.gradient):
        if draws or not _is_orderly(pull, gradient, trial.gradients_differ):
            return [Confirmed(CLAIM)] if not draws and _allow_jitter(trial) else trial.halt(RANDOM.format("gradient"))
        message = message.format("gradient")
        found = gradient_finding("cache-leak", message, subject.inputs, difference, trial.cotangent, **LABELS)
        return [Refuted(CLAIM, found)]
    if draws and any(trial.values_differ(call(), trial.value) for _ in range(COIN_FLIPS)):
        return trial.halt(RANDOM.format("value"))  # a rare event, such as dropping a layer, had not come up yet
    return [Confirmed(CLAIM)]


def rule_out_chance(trial: Trial, check: Callable[[Trial], Iterable[Evidence]]) -> Sequence[Evidence]:
    """The check's evidence. A function with few outcomes can give one twice, and then seem to depend on its history."""
    evidence = list(check(trial))
    if not any(finding.kind in BY_CHANCE for finding in findings_of(evidence)):
        return evidence
    call, count = partial(_value_and_gradient, trial), trial.subject.outputs.size

    def differs(a: Vector, b: Vector) -> object:
        return trial.values_differ(a[:count], b[:count]) or trial.gradients_differ(a[count:], b[count:])

    with suppress(Refusal):  # the fault that was found may well make further calls raise
        if _allow_warm_start(trial):
            return rule_out_chance(trial, check)
        settled = [call() for _ in range(LONGEST_CYCLE)][-1]
        if any(differs(call(), settled) for _ in range(COIN_FLIPS)) and not _is_orderly(call, settled, differs):
            return rule_out_chance(trial, check) if _allow_jitter(trial) else trial.halt(RANDOM.format("result"))
    return evidence


def _value_and_gradient(trial: Trial, point: Vector | None = None) -> Vector:
    forward = trial.subject.forward_at(trial.point if point is None else point)
    return np.concatenate([forward.value, forward.pull(trial.cotangent)])


def _allow_jitter(trial: Trial) -> bool:
    """Measure how equal calls differ. If that is only rounding, as from atomic additions, later checks allow for it."""
    share, inputs = Tolerance.of(trial.epsilon, trial.options.accuracy).required_resolution, trial.subject.inputs
    # An array whose terms cancel, as those of a bias before a batch norm do, keeps only the rounding of the others.
    residue = LONG_CHAIN_ULPS * trial.epsilon * largest(trial.first.gradient)
    most = [share * largest(trial.value[span]) for span in trial.subject.outputs.spans]
    most += [
        max(share * size, residue * (size <= residue))
        for size in (largest(trial.first.gradient[span]) for span in inputs.spans)
    ]
    return _allow(trial, (_value_and_gradient(trial) for _ in range(REPEATS)), most)


def _allow_warm_start(trial: Trial) -> bool:
    """A solver that starts from its last answer keeps a trace of the earlier input, where a leak keeps all of it.

    Later checks allow for a trace that is below the required resolution, even beside the effect of that input.
    """
    if trial.jitter.is_measured:
        return False
    near, first, spans = trial.neighbour[0], np.concatenate(trial.first), _both(trial).spans
    effect = _value_and_gradient(trial, near) - first
    most = [REQUIRED_RESOLUTION * min(largest(effect[span]), largest(first[span])) for span in spans]
    latest = [first]

    def results() -> Iterator[Vector]:
        for share in trial.rng("warm start").uniform(-1, 1, LONGEST_CYCLE):
            trial.subject.value(trial.subject.inputs.rounded(trial.point + finite(share * (near - trial.point))))
            for _ in range(LONGEST_CYCLE):
                latest[:] = latest[-1], _value_and_gradient(trial)
                yield latest[-1]
        if largest(latest[1] - latest[0]) * REPEATS * JITTER_MARGIN > largest(latest[1] - first):
            yield first + np.inf  # Equal calls go on drifting, and would in time get anywhere.

    return _allow(trial, results(), most)


def _allow(trial: Trial, results: Iterable[Vector], most: Sequence[float]) -> bool:
    """Whether these differ from the first call's, and by no more than so much in each array. That is then allowed."""
    if trial.jitter.is_measured:
        return False
    both, first = _both(trial), np.concatenate(trial.first)
    spread = np.zeros(len(both.slots))
    for result in results:
        change = np.where(np.isfinite(first), np.abs(result - first), 0.0)
        spread = np.maximum(spread, [change[span].max(initial=0.0) for span in both.spans])
        if not (spread <= most).all():
            return False
    allowed, count = both.by_array(JITTER_MARGIN * spread), trial.subject.outputs.size
    trial.jitter.value, trial.jitter.gradient = allowed[:count], allowed[count:]
    trial.jitter.is_measured = bool(spread.any())
    return trial.jitter.is_measured


def _both(trial: Trial) -> Space:
    return Space([*trial.subject.outputs.slots, *trial.subject.inputs.slots], trial.backend)


def _is_orderly(call: Callable[[], Vector], latest: Vector, differs: Callable[[Vector, Vector], object]) -> bool:
    """Whether further results drift one way, settle or go round a short cycle, as random ones do not."""
    results = [latest, *(call() for _ in range(REPEATS))]
    travel = entrywise(lambda *parts: np.abs(np.nan_to_num(np.diff(parts, axis=0))).sum(axis=0), *results)
    most = int(travel.argmax())
    moving = np.diff([result[most] for result in results])
    sizes = np.abs(moving)
    if (moving > 0).all() or (moving < 0).all() or (np.diff(sizes) < 0).all() or (np.diff(sizes) > 0).all():
        return True
    recent = results[-LONGEST_CYCLE:]
    periods = set(range(1, LONGEST_CYCLE + 1))
    for _ in range(COIN_FLIPS):
        result = call()
        periods = {period for period in periods if not differs(result, recent[-period])}
        if not periods:
            return False
        recent = [*recent[1:], result]
    return True
