"""A result depends on its own call alone. Differences cannot see this, so calls are made in several orders.

The order of the scripts matters: the tiny move must follow a call at the given input.
"""

from collections.abc import Callable, Iterator
from contextlib import nullcontext, suppress
from functools import partial
from itertools import takewhile
from typing import Any

import numpy as np

from gradconform.core.binding.subject import Pass, Subject
from gradconform.core.binding.vector import Vector
from gradconform.core.checks.agreement import calls_differ, gradients_differ, jitter, values_differ
from gradconform.core.checks.elsewhere import Elsewhere
from gradconform.core.checks.sources import hints
from gradconform.core.checks.trial import NEAR, Call, Trial
from gradconform.core.contract.errors import Random, Refusal
from gradconform.core.contract.evidence import Claim, Confirmed, Evidence, until_refuted
from gradconform.core.contract.results import Finding
from gradconform.core.numerics.difference import Difference, differ, exceeding
from gradconform.core.numerics.jumps import WIDTHS
from gradconform.core.numerics.ladder import three_step_estimate
from gradconform.core.numerics.limits import (
    LONG_CHAIN_ULPS,
    MOST_ALONE,
    REQUIRED_RESOLUTION,
    ROUNDING_ULPS,
    WIDE_SAFETY,
    rounding,
)
from gradconform.core.numerics.line import Base, Line, Rows
from gradconform.core.numerics.moves import natural_sizes

# Relative moves that are lost by keys rounded to about 7, 6, 4 and 3 digits. The first is within any `allclose` too.
FLAT_MOVES = (2.0**-26, 2.0**-21, 2.0**-17, 2.0**-13)
STUCK = "After a tiny move of the input, the value is still the earlier call's answer."
SWAPPED = "With two entries swapped, the value is the earlier call's answer."
PARTLY = "when only a part of the input has changed"
ADVICE = "Look for state outside the rule's own context or residuals: a global, an attribute, a shared buffer."
OTHER_PASS = "A pullback gives a wrong gradient once another forward pass has run."
RETURNED = "Return a new array from each call, or a copy of the buffer: callers keep earlier results."
FIELDS = {"observed_by": "in this order", "expected_by": "on its own", "advice": ADVICE}

Findings = Iterator[Finding]


def check(trial: Trial) -> list[Evidence]:
    scripts = {f"history: {name}": partial(script, trial) for name, script in SCRIPTS.items()}
    evidence = until_refuted(scripts | dict.fromkeys(scripts.keys() & trial.settled, tuple))
    covered = ("swapped entries", "rounded key") * (Confirmed(Claim("history: tiny move")) in evidence)
    return evidence + [Confirmed(Claim(f"history: {name}")) for name in covered]


def _compare(trial: Trial, observed: Call, expected: Call, earlier: Call, situation: str) -> Findings:
    message = f"The {{}} is wrong {situation}."
    return calls_differ(trial, observed, expected, earlier, message, "stale-value", "cache-leak", **FIELDS)


def _spoiled(trial: Trial, gradient: Vector, message: str, advice: str = ADVICE) -> Findings:
    if found := gradients_differ(trial, gradient, trial.first.gradient):
        yield found.in_gradient("cache-leak", message, trial.cotangent, **FIELDS | {"advice": advice})


def _pulled_again(trial: Trial, forward: Pass, message: str) -> Findings:
    if not (gradient := forward.pull(trial.cotangent, may_share=True)).equals(trial.first.gradient):
        yield from _spoiled(trial, gradient * 1.0, message)


def _on_a_pass(script: Callable[[Trial, Pass], Findings], trial: Trial) -> Findings:
    """The first pass saves a call. What that shows may be owed to the calls since then, so a new pass must show it."""
    try:
        if trial.live and not any(script(trial, trial.live)):
            return
    except Refusal as refusal:
        if isinstance(refusal, Random):
            raise
    yield from script(trial, trial.subject.forward_at(trial.point))


def there_and_back(trial: Trial) -> Findings:
    other = trial.call_at(trial.neighbour.point)
    yield from _compare(trial, trial.call_at(trial.point), trial.first, other, "after a call at another input")


def updated_in_place(trial: Trial) -> Findings:
    """Finds a cache keyed on which array it was given, or one that keeps the array itself as its key."""
    function = trial.subject
    arrays = function.inputs.unpack(trial.point)
    function.assign(arrays, trial.neighbour.point)  # Where arrays cannot be updated, this spares the calls.
    function.evaluate(arrays)
    earlier = trial.call(function.forward(arrays))
    function.assign(arrays, trial.point)
    plain = function.outputs.pack(function.evaluate(arrays))
    observed = trial.call(function.forward(arrays))
    observed = observed._replace(value=plain) if values_differ(trial, plain, trial.value) else observed
    yield from _compare(trial, observed, trial.first, earlier, "after the input array is updated in place")


def _tiny_move(trial: Trial) -> tuple[float, Vector]:
    """A step that the input's type just holds, and the direction in which all the terms add up."""
    point, slopes = trial.point, trial.first.gradient.finite
    direction = point.map(lambda xp, x, size, slope: natural_sizes(xp, x, size) * xp.sign(slope), point.typical, slopes)
    return max(FLAT_MOVES[0], 2 * LONG_CHAIN_ULPS * trial.subject.epsilon), direction


def nearly_equal_inputs(trial: Trial) -> Findings:
    """Finds a cache that takes close inputs for equal, or whose key is rounded, or is a sum or a norm."""
    function, (step, direction) = trial.subject, _tiny_move(trial)
    moved = function.inputs.rounded(trial.point.plus(step, direction))
    del direction
    if not (value := function.value_or_nan(moved)).is_finite_like(trial.value):
        moved, value = trial.point, function.value(trial.point)
    elif _is_frozen(trial, value):
        hints(trial).append(lambda: _tiny_move(trial)[1])  # A tie looks the same.
        yield from _stuck(trial, moved, value, step)
        yield from _rounded_key(trial)
        value = function.value(moved)
    yield from _swapped(trial, moved, value, step)


def _is_frozen(trial: Trial, value: Vector) -> bool:
    """Whether more entries have kept their value than the few whose slope is too small for the move."""

    def counts(xp: Any, y: Any, before: Any, other: Any) -> list[Any]:
        return [(y == before) & (other != before), other != before]

    frozen, moving = value.sums(counts, trial.value, trial.neighbour.value)
    return bool((WIDE_SAFETY * frozen > moving).any())


def _stuck(trial: Trial, moved: Vector, after_same: Vector, step: float) -> Findings:
    trial.subject.value(trial.neighbour.point)
    after_other, epsilon = trial.subject.value(moved), trial.subject.epsilon
    frozen = after_same.map(lambda xp, y, before, right: xp.where(y == before, y, right), trial.value, after_other)
    # Stricter than the floor, which is larger than the move.
    beyond = partial(exceeding, frozen, after_other, step / LONG_CHAIN_ULPS + ROUNDING_ULPS * epsilon)
    allowed = (rounding(epsilon) + trial.options.accuracy) * after_other.largest.max()
    # A cache gives one answer after any distant call. A warm start does not, and stays put within its tolerance.
    if found := beyond(allowed) and beyond(np.where(jitter(trial)[0] > 0, np.inf, allowed)):
        yield found.in_value("stale-value", STUCK, **FIELDS)


def _rounded_key(trial: Trial) -> Findings:
    """A function that rounds its input is rough at every scale. One behind a rounded key is exact, and yet flat."""
    subject, point = trial.subject, trial.point
    if subject.inputs.epsilon > FLAT_MOVES[-1] or trial.options.surrogate or trial.facts.stops:
        return
    base = Base(function=subject, truth=subject, point=point, value=trial.value, tolerances=(), rng=trial.rng("key"))
    direction = trial.first.gradient.finite.map(lambda xp, slope, size: size * xp.sign(slope), point.typical)
    line = Line(base, Rows(trial.cotangent), direction)
    flat = list(takewhile(lambda t: line(t)[0] == 0 or line(-t)[0] == 0, FLAT_MOVES))
    for step in WIDTHS[1:3] if flat and line.arrays else ():  # far enough to miss such a cache
        estimate = three_step_estimate(line, step).at(0)
        if REQUIRED_RESOLUTION * abs(estimate.slope) * flat[-1] > estimate.bound * step:
            change = (base.value_after(step, line.direction) - base.value).finite * (flat[-1] / step)
            entry = change.argmax(lambda xp, change, weight: xp.abs(change * weight), trial.cotangent)
            fields = {"observed_by": "change", "expected_by": "due", "advice": "Look for a cache whose key is rounded."}
            yield Difference(entry, 0.0, change[entry]).in_value("stale-value", STUCK, **fields)


def _swapped(trial: Trial, point: Vector, value: Vector, nudge: float) -> Findings:
    """After a call at the point, a cache keyed on a sum gives the same answer until a nudge changes the key."""
    function, swapped = trial.subject, point
    for i in np.flatnonzero(point.counts > 1).tolist():
        swapped = swapped.edited(i, lambda xp, part: xp.concatenate([part[1:2], part[:1], part[2:]]))
    if swapped.equals(point) or not function.value_or_nan(swapped).equals(value):
        return
    above, below = (function.value(swapped * (1 + sign * nudge)) for sign in (1, -1))
    found = differ(value, (above + below) / 2, trial.options.accuracy, abs(above - below) / REQUIRED_RESOLUTION)
    # A function that jumps right here, as on a test for equality, does so whether or not the entries are swapped.
    if found and (above + below).is_finite:
        unswapped = function.value(point * (1 + 2 * nudge))[found.entry]
        if abs(unswapped - found.observed) < REQUIRED_RESOLUTION * abs(found.expected - found.observed):
            yield found.in_value("stale-value", SWAPPED, **FIELDS)


def one_argument_changed(trial: Trial) -> Findings:
    """Finds a cache whose key leaves an argument out. With a single array, its key may leave entries out.

    The calls go back and forth between two inputs whose results are known. On each way they stop once, where only one
    group of arrays is still to change.
    """

    def middle(xp: Any, part: Any, other: Any) -> Any:
        return xp.concatenate([part[: (i := len(part) // 2)], other[i : i + 1], part[i + 1 :]])

    def mixed(group: list[int], start: Vector, end: Vector) -> Vector:
        return start.only(group, end) if len(arrays) > 1 else end.edited(group[0], middle, start)

    def towards(group: list[int]) -> Vector:
        return (mixed(group, near.point, trial.point) - trial.point).finite / NEAR[0]

    arrays, near = np.flatnonzero(trial.point.counts).tolist(), trial.neighbour
    if trial.subject.inputs.size == 1:
        return
    leaves, varied = trial.binding.arguments.leaves, trial.binding.copies.varied
    loose = [i for i in arrays if not leaves[varied[i]].in_model]
    alone = loose if len(loose) <= MOST_ALONE else []
    rest = [i for i in arrays if i not in alone]  # Of a model's many arrays, neighbours are told apart.
    ends = [(near.point, near.call or trial.call_at(near.point)), (trial.point, trial.first)]
    for group in filter(None, [*([i] for i in alone), rest[::2], rest[1::2]]):
        (start, _), (end, expected) = ends
        earlier = trial.call_at(stop := mixed(group, start, end))
        yield from _compare(trial, trial.call_at(end, may_share=True), expected, earlier, PARTLY)
        # A cache that keeps every key gives a wrong answer at the stop itself, which only differences can tell.
        others = end.finite, earlier.gradient, expected.gradient
        slopes = stop.finite.sums(lambda xp, a, b, *slopes: [(a - b) * one for one in slopes], *others).sum(axis=1)
        if abs(trial.cotangent.dot(earlier.value - expected.value).sum() - slopes.mean()) > np.abs(slopes).max() / 2:
            hints(trial).append(partial(towards, group))
        ends.reverse()
        del earlier, stop


def reused_pullback(trial: Trial, forward: Pass) -> Findings:
    other = trial.cotangent.map(lambda xp, a, b: a * b / 2, trial.cotangent.weights(trial.rng("reuse")))
    forward.pull(trial.subject.outputs.rounded(other), may_share=True)
    yield from _pulled_again(trial, forward, "A pullback gives a wrong gradient at its second use.")


def two_live_pullbacks(trial: Trial) -> Findings:
    """Also reads the first results again at the end, since a later call may write into the same memory."""
    function, elsewhere = trial.subject, Elsewhere(trial)
    first = elsewhere.usual.forward_at(trial.point)
    second = elsewhere.passes(first.inputs)[-1]
    read = partial(function.inputs.pack, first.pullback(function.outputs.unpack(trial.cotangent)), may_share=True)
    is_right = read().equals(trial.first.gradient)
    yield from () if is_right else _spoiled(trial, function.inputs.pack(read.args[0]), OTHER_PASS)
    try:
        is_unmoved = second.pull(trial.cotangent, may_share=True).equals(trial.first.gradient)
    except Refusal:  # Its outputs may have other shapes.
        is_unmoved = trial.gradient_at(trial.neighbour.point, trial.cotangent).equals(trial.first.gradient)
    yield from _spoiled(trial, read(), "A later call overwrites a gradient already returned.", RETURNED)
    if found := values_differ(trial, first.value, trial.first.value):
        fields = {"observed_by": "read later", "expected_by": "when returned", "advice": RETURNED}
        yield found.in_value("cache-leak", "A later call or pullback overwrites a value already returned.", **fields)
    # A ReLU keeps one mask for all positive inputs. A function that is linear there will return for other signs too.
    if is_unmoved:
        yield from _on_a_pass(partial(_around, function, -1.0 * trial.neighbour.point, OTHER_PASS), trial)


def another_size(trial: Trial) -> Findings:
    if larger := Elsewhere(trial).with_more_rows():
        message = "A pullback gives a wrong gradient once a forward pass has run on a larger batch."
        yield from _on_a_pass(partial(_around, larger, trial.point, message), trial)


def _around(other: Subject, point: Vector, message: str, trial: Trial, first: Pass) -> Findings:
    """A pass with another between its two halves, which the function is entitled to refuse."""
    with suppress(Refusal), trial.backend.eagerly() if other is not trial.subject else nullcontext():
        other.forward_at(point)
    yield from _pulled_again(trial, first, message)


def other_constants(trial: Trial) -> Findings:
    """Finds a cache whose key leaves out the labels, a mask or a setting. It follows a call at another input."""
    if (elsewhere := Elsewhere(trial)).has_constants:
        earlier = trial.first
        with suppress(Refusal):
            earlier = trial.call(elsewhere.with_other_constants.forward_at(trial.point))
        situation = "after a call that differed only in the arguments that are not differentiated"
        yield from _compare(trial, trial.call_at(trial.point, may_share=True), trial.first, earlier, situation)


SCRIPTS: dict[str, Callable[[Trial], Findings]] = {
    "return to an input": there_and_back,
    "update in place": updated_in_place,
    "pullback reuse": partial(_on_a_pass, reused_pullback),
    "tiny move": nearly_equal_inputs,
    "partial change": one_argument_changed,
    "two live pullbacks": two_live_pullbacks,
    "other constants": other_constants,
    "another size": another_size,
}
