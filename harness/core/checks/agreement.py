"""Whether two calls give the same result: calls of the same code, or of code that may round in another way."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress
from functools import partial
from typing import Any

import numpy as np

from gradconform.core.binding.door import answer
from gradconform.core.binding.subject import Subject
from gradconform.core.binding.vector import Numbers, Vector
from gradconform.core.checks.sources import epsilon_of
from gradconform.core.checks.trial import Call, Trial, once
from gradconform.core.contract.errors import Random, Refusal
from gradconform.core.contract.results import Finding, Kind
from gradconform.core.numerics.compare import NOISE_LIMIT, Evaluate, Pair, compare
from gradconform.core.numerics.difference import Difference, differ, residues
from gradconform.core.numerics.ladder import is_tiny
from gradconform.core.numerics.limits import FLOAT64, FLOOR_FLOAT64, LONG_CHAIN_ULPS, REQUIRED_RESOLUTION, Tolerance
from gradconform.core.numerics.noise import SAMPLES

COIN_FLIPS = 40  # Two outcomes follow a given pattern of this length once in 2**39 runs.
LONGEST_CYCLE = 4  # of results that still counts as a leak, as from a pool of buffers
ECHO = " It is the earlier call's answer."
RANDOM = (
    "The function is random in a way that cannot be replayed: the same call gives another {} each time. "
    "Fix its seed or key inside the function, or put a model in evaluation mode. To judge its mean gradient, "
    "pass in_expectation=True."
)

Pull = Callable[[Vector, Vector], Vector]  # takes a point and a cotangent


def values_differ(trial: Trial, observed: Vector, expected: Vector, allowed: Any = 0.0) -> Difference | None:
    """For two runs of the same code. Raises Random if the function turns out to be that."""
    beyond = partial(differ, observed, expected, trial.options.accuracy)
    return beyond(allowed) and beyond(allowed + jitter(trial)[0])


def gradients_differ(trial: Trial, observed: Vector, expected: Vector, allowed: Any = 0.0) -> Difference | None:
    beyond = partial(differ, observed, expected, trial.options.accuracy)
    return beyond(allowed) and beyond(allowed + jitter(trial)[1])


def calls_differ(
    trial: Trial, observed: Call, expected: Call, earlier: Call | None, message: str, *kinds: Kind, **fields: Any
) -> Iterator[Finding]:
    """The message has a place for "value" or "gradient", and each has a kind. `earlier` came before `observed`."""
    for part, differs in enumerate((values_differ, gradients_differ)):
        if observed[part].equals(expected[part]):
            continue
        if found := differs(trial, 1.0 * observed[part], expected[part]):  # a copy, which no further call can change
            echo = ECHO if earlier and found.observed == earlier[part][found.entry] else ""
            finding = partial(found.in_gradient, cotangent=trial.cotangent) if part else found.in_value
            yield finding(kinds[part], message.format(Call._fields[part]) + echo, **fields)
            return


def other_values_differ(
    trial: Trial, observe: Evaluate, expect: Evaluate, point: Vector, results: tuple[Vector, Vector]
) -> Difference | None:
    """For the values of different code, which are `results` at the point."""
    if differ(*results, trial.options.accuracy) is None:
        return None
    found = _beyond_noise(trial, (observe, expect), trial.subject, point, results)
    return found and values_differ(trial, *results) and found


def other_gradients_differ(
    trial: Trial, observe: Pull, expect: Pull, point: Vector, allowed: Any = 0.0
) -> Difference | None:
    """For the gradients of different code, each entry of which is `allowed` this much more."""
    results, count = (observe(point, trial.cotangent), expect(point, trial.cotangent)), len(point.slots)
    if differ(*results, trial.options.accuracy, allowed) is None:
        return None

    def of_both(pull: Pull) -> Evaluate:
        return lambda both: pull(both.take(range(count)), both.take(range(count, len(both.slots))))

    functions, like = (of_both(observe), of_both(expect)), trial.subject.derivative("reverse")
    found = _beyond_noise(trial, functions, like, point.joined(trial.cotangent), results, allowed)
    return found and gradients_differ(trial, *results, allowed) and found


def _beyond_noise(
    trial: Trial, ways: Iterable[Evaluate], like: Subject, point: Vector, results: Sequence[Vector], allowed: Any = 0.0
) -> Difference | None:
    """For two ways of computing a function `like` this one."""

    def or_nan(evaluate: Evaluate) -> Evaluate:
        return lambda at: observed.full(np.nan) if isinstance(result := answer(evaluate, at), Refusal) else result

    def only_if_finite(xp: Any, a: Any, b: Any, limit: Any) -> Any:
        return xp.where(xp.isfinite(a) & xp.isfinite(b), limit, 0.0)

    (observed, expected), (observe, expect) = results, map(or_nan, ways)
    epsilon, accuracy, seeds = epsilon_of(trial), trial.options.accuracy, like.seeds
    # In a gradient, other rounding can cross a kink. That changes some entries by much, but at this input alone.
    may_jump = seeds and epsilon > FLOAT64
    fields: dict[str, Any] = {"observe": observe, "expect": expect, "observed": observed, "expected": expected}
    fine = REQUIRED_RESOLUTION / 2 if may_jump else FLOOR_FLOAT64 * bool(seeds or epsilon > FLOAT64)
    fields |= {"inputs": like.inputs, "seeds": seeds, "fine": fine}
    pair = Pair(point=point, epsilon=epsilon, accuracy=accuracy, rng=trial.rng("nudges"), **fields)
    limits, arrays = expected.full(np.inf), np.flatnonzero(~(observed.extent < residues(expected, 0.0)))
    for i, one in compare(pair, arrays.tolist()).items():
        if one.persists or (one.symptom and not may_jump):
            limits = limits.updated([i], 2 * one.scale * one.entries.variance.map(lambda xp, square: square**0.5))
    found = differ(observed, expected, accuracy, observed.map(only_if_finite, expected, limits) + allowed)
    if not (found and abs(found.observed - found.expected) <= LONG_CHAIN_ULPS * epsilon):
        return found
    # What cancels to zero keeps the rounding of 1. So does exp(x) - 1 at a tiny x, and not at an ordinary one.
    size = point.largest[: len(point.slots) - seeds].max() or 1.0
    larger = like.inputs.rounded(point / np.where(np.arange(len(point.slots))[::-1] < seeds, 1.0, size))
    is_residue = 0 in found[1:] or (is_tiny(size, epsilon) and not differ(observe(larger), expect(larger), accuracy))
    return None if is_residue else found


@once
def jitter(trial: Trial) -> tuple[Numbers, Numbers]:
    """What each array of the value and of the gradient may change by between equal calls.

    That is the rounding of a kernel that adds in no fixed order, or the trace of a warm start. Results that drift,
    settle or go round a short cycle come from a leak, and are allowed nothing. Any others raise Random.
    """
    first, count, accuracy = Vector.joined(*trial.first), len(trial.value.slots), trial.options.accuracy
    spread, marks, weights = 0 * first.counts, list[float](), first.weights(trial.rng("jitter"))
    with suppress(Refusal):  # A leak may well make further calls raise.
        # Independent draws come out in order once in 11!/2, or 20 million, runs.
        while len(marks) < LONGEST_CYCLE + COIN_FLIPS and (len(marks) <= SAMPLES or len(set(marks)) <= LONGEST_CYCLE):
            call = trial.call_at(trial.point)
            spread = np.maximum(spread, (change := _change(call, first)).extent)
            is_other = any(differ(*pair, accuracy) for pair in zip(call, trial.first, strict=True))
            marks.append(is_other * (change.finite.dot(weights) / np.where(first.largest > 0, first.largest, 1)).sum())
    if _is_orderly(marks):
        spread = found if isinstance(found := answer(_warm_start, trial, first), np.ndarray) else 0 * spread
    else:
        # An array whose terms cancel, as those of a bias before a batch norm do, keeps only the rounding of the others.
        share, sizes = Tolerance.of(epsilon_of(trial), accuracy).required_resolution, first.largest
        residue = LONG_CHAIN_ULPS * epsilon_of(trial) * sizes[count:].max() * (np.arange(len(sizes)) >= count)
        if not (is_small := spread <= np.maximum(share * sizes, residue * (sizes <= residue))).all():
            raise Random(RANDOM.format("gradient" if is_small[:count].all() else "value"))
    return NOISE_LIMIT * spread[:count], NOISE_LIMIT * spread[count:]


def _change(call: Call, first: Vector) -> Vector:
    return first.map(lambda xp, first, result: xp.where(xp.isfinite(first), result - first, 0.0), Vector.joined(*call))


def _is_orderly(marks: list[float]) -> bool:
    steps = np.diff(marks)
    is_monotonic = any((sign * run >= 0).all() for sign in (1, -1) for run in (steps, np.diff(np.abs(steps))))
    later = marks[LONGEST_CYCLE:]
    return is_monotonic or any(later[period:] == later[:-period] for period in range(1, LONGEST_CYCLE + 1))


def _warm_start(trial: Trial, first: Vector) -> Numbers | None:
    """A solver that starts from its last answer keeps a trace of the earlier input, where a leak keeps all of it.

    The trace must be below the required resolution, even beside the effect of that input.
    """
    near, spread = trial.neighbour.point, 0 * first.counts
    most = REQUIRED_RESOLUTION * np.minimum(_change(trial.call_at(near), first).largest, first.largest)
    before = change = first
    for share in (1.0, -1.0, 0.5, -0.5):
        trial.subject.value(trial.subject.inputs.rounded(trial.point.plus(share, (near - trial.point).finite)))
        for _ in range(LONGEST_CYCLE):
            before, change = change, _change(trial.call_at(trial.point), first)
            if not ((spread := np.maximum(spread, change.extent)) <= most).all():
                return None
    # If equal calls go on drifting, they would in time get anywhere.
    return None if (change - before).largest.max() * COIN_FLIPS > change.largest.max() else spread
