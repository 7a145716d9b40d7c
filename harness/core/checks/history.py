"""A result depends on its own call alone. Differences cannot see this, so calls are made in several orders."""

from collections.abc import Iterator
from contextlib import nullcontext, suppress
from functools import partial
from itertools import takewhile

import numpy as np

from gradconform.core.binding.subject import Pass, Subject
from gradconform.core.checks.elsewhere import Elsewhere
from gradconform.core.checks.trial import Call, Trial
from gradconform.core.contract.errors import Refusal
from gradconform.core.contract.evidence import Evidence, until_refuted
from gradconform.core.contract.results import Finding
from gradconform.core.numerics.compare import Difference, differ, exceeding, gradient_finding, value_finding
from gradconform.core.numerics.ladder import ROUNDING_ULPS, three_step_estimate
from gradconform.core.numerics.limits import rounding
from gradconform.core.numerics.line import BasePoint, Line
from gradconform.core.protocols.vectors import Vector, equal, finite, largest

MOST_GROUPS = 4  # of arguments that are changed on their own
TINY_MOVE = 2.0**-22  # within the tolerance of any `allclose`, and far above float64 rounding
TINY_ULPS = 32  # the same for narrower types
FLAT_MOVES = (2.0**-26, 2.0**-21, 2.0**-17, 2.0**-13)  # lost by keys rounded to about 7, 6, 4 and 3 digits
EXACT_STEPS = (0.07, 0.003)  # far enough apart to miss such a cache each time
CLEAR = 1e3  # times the noise of the values: the change that a lost move must have been due to make
STUCK = "After a tiny move of the input, the value is still the earlier call's answer."
ADVICE = "Look for state outside the rule's own context or residuals: a global, an attribute, a shared buffer."
OTHER_PASS = "A pullback gives a wrong gradient once another forward pass has run."
RETURNED = "Return a new array from each call, or a copy of the buffer: callers keep earlier results."
FIELDS = {"observed_by": "in this order", "expected_by": "on its own", "advice": ADVICE}


def check(trial: Trial) -> list[Evidence]:
    return until_refuted({f"history: {name}": partial(script, trial) for name, script in SCRIPTS.items()})


def call(trial: Trial, point: Vector) -> Call:
    return finish(trial, trial.subject.forward_at(point))


def glance(trial: Trial, point: Vector) -> Call:
    """A call whose results are of use only until the next, and so need not be copied."""
    forward = trial.subject.forward_at(point)
    return Call(forward.value, forward.pull(trial.cotangent, may_share=True))


def finish(trial: Trial, forward: Pass) -> Call:
    return Call(forward.value, forward.pull(trial.cotangent))


def compare(trial: Trial, observed: Call, expected: Call, earlier: Call, situation: str) -> Iterator[Finding]:
    """A finding if two calls at one input differ. `earlier` is the call that came before the observed one."""
    function = trial.subject
    if difference := trial.values_differ(observed.value, expected.value):
        echo = " It is the earlier call's answer." * bool(difference.observed == earlier.value[difference.coordinate])
        yield value_finding(
            "stale-value", f"The value is wrong {situation}.{echo}", function.outputs, difference, **FIELDS
        )
    elif difference := trial.gradients_differ(observed.gradient, expected.gradient):
        stale = difference.observed == earlier.gradient[difference.coordinate]
        message = f"The gradient is wrong {situation}." + " It is the earlier call's answer." * bool(stale)
        yield gradient_finding("cache-leak", message, function.inputs, difference, trial.cotangent, **FIELDS)


def _spoiled(trial: Trial, gradient: Vector, message: str, advice: str = ADVICE) -> Iterator[Finding]:
    if difference := trial.gradients_differ(gradient, trial.first.gradient):
        fields = FIELDS | {"advice": advice}
        yield gradient_finding("cache-leak", message, trial.subject.inputs, difference, trial.cotangent, **fields)


def there_and_back(trial: Trial) -> Iterator[Finding]:
    other = glance(trial, trial.neighbour[0])
    yield from compare(trial, glance(trial, trial.point), trial.first, other, "after a call at another input")


def reused_pullback(trial: Trial) -> Iterator[Finding]:
    forward = trial.subject.forward_at(trial.point)
    forward.pull(-0.5 * trial.cotangent[::-1], may_share=True)
    again = forward.pull(trial.cotangent, may_share=True)
    yield from _spoiled(trial, again, "A pullback gives a wrong gradient at its second use.")


def two_live_pullbacks(trial: Trial) -> Iterator[Finding]:
    """Also reads the first results again at the end, since a later call may write into the same memory."""
    function, elsewhere = trial.subject, Elsewhere(trial)
    arrays = function.inputs.unpack(trial.point)
    first = elsewhere.usual.forward(arrays)
    second = elsewhere.passes(arrays)[-1]
    gradients = first.pullback(function.outputs.unpack(trial.cotangent))
    read = partial(function.inputs.pack, gradients, may_share=True)
    yield from _spoiled(trial, read(), OTHER_PASS)
    try:
        is_unmoved = equal(second.pull(trial.cotangent, may_share=True), trial.first.gradient)
    except Refusal:  # Its outputs may have other shapes.
        is_unmoved = equal(function.gradient(trial.neighbour[0], trial.cotangent), trial.first.gradient)
    yield from _spoiled(trial, read(), "A later call overwrites a gradient already returned.", RETURNED)
    if difference := trial.values_differ(first.value, trial.first.value):
        fields = {"observed_by": "read later", "expected_by": "when returned", "advice": RETURNED}
        message = "A later call or pullback overwrites a value already returned."
        yield value_finding("cache-leak", message, function.outputs, difference, **fields)
    # A ReLU keeps one mask for all positive inputs. A function that is linear there will return for other signs too.
    if is_unmoved:
        yield from _around(trial, function, -trial.neighbour[0], OTHER_PASS)


def another_size(trial: Trial) -> Iterator[Finding]:
    if larger := Elsewhere(trial).with_more_rows():
        message = "A pullback gives a wrong gradient once a forward pass has run on a larger batch."
        yield from _around(trial, larger, trial.point, message)


def _around(trial: Trial, other: Subject, point: Vector, message: str) -> Iterator[Finding]:
    """A pass with another between its two halves, which the function is entitled to refuse."""
    first = trial.subject.forward_at(trial.point)
    with suppress(Refusal), trial.backend.eagerly() if other is not trial.subject else nullcontext():
        other.forward_at(point)
    yield from _spoiled(trial, first.pull(trial.cotangent, may_share=True), message)


def other_constants(trial: Trial) -> Iterator[Finding]:
    """Finds a cache whose key leaves out the labels, a mask or a setting."""
    if (elsewhere := Elsewhere(trial)).has_constants:
        trial.subject.value(trial.neighbour[0])
        earlier = trial.first
        with suppress(Refusal):
            earlier = finish(trial, elsewhere.with_other_constants.forward_at(trial.point))
        situation = "after a call that differed only in the arguments that are not differentiated"
        yield from compare(trial, glance(trial, trial.point), trial.first, earlier, situation)


def one_argument_changed(trial: Trial) -> Iterator[Finding]:
    """Finds a cache whose key leaves an argument out. With a single array, its key may leave entries out.

    The calls go back and forth between two inputs whose results are known. On each way they stop once, where only one
    group of arrays is still to change.
    """
    other, spans = trial.neighbour[0], [span for span in trial.subject.inputs.spans if span.stop > span.start]
    groups = [spans[i::MOST_GROUPS] for i in range(min(len(spans), MOST_GROUPS))]
    if len(spans) == 1:
        groups = [[slice(len(other) // 2, len(other) // 2 + 1)]] if len(other) > 1 else []
    ends = [(other, call(trial, other)), (trial.point, trial.first)] if groups else []
    for group in groups:
        (start, _), (end, expected) = ends
        mixed = end.copy()
        for span in group:
            mixed[span] = start[span]
        earlier = glance(trial, mixed)
        yield from compare(trial, glance(trial, end), expected, earlier, "when only a part of the input has changed")
        ends.reverse()


def tiny_move(trial: Trial) -> Iterator[Finding]:
    """Finds a cache that takes close inputs for equal."""
    function, epsilon = trial.subject, trial.subject.epsilon
    moved = function.inputs.rounded(trial.point * (1 + max(TINY_MOVE, TINY_ULPS * epsilon)))
    function.value(trial.point)
    after_same = function.value(moved)
    frozen = after_same == trial.value
    if not frozen.any():
        return
    function.value(trial.neighbour[0])
    after_other = function.value(moved)
    # Stricter than the floor, which is larger than the move.
    allowed = TINY_MOVE / 16 * np.abs(after_other) + (rounding(epsilon) + trial.options.accuracy) * largest(after_other)
    allowed += ROUNDING_ULPS * epsilon * np.abs(after_other) + trial.jitter.value
    if difference := exceeding(np.where(frozen, after_same, after_other), after_other, allowed):
        yield value_finding("stale-value", STUCK, function.outputs, difference, **FIELDS)


def swapped_entries(trial: Trial) -> Iterator[Finding]:
    """Finds a cache keyed on a sum or a norm, which gives the same answer until a nudge changes the key."""
    function, swapped = trial.subject, trial.point.copy()
    for span in function.inputs.spans:
        pair = slice(span.start, min(span.start + 2, span.stop))
        swapped[pair] = trial.point[pair][::-1]
    function.value(trial.point)
    if equal(swapped, trial.point) or not equal(function.value_or_nan(swapped), trial.value):
        return
    nudge = max(TINY_MOVE, TINY_ULPS * trial.subject.epsilon)
    above, below = (function.value(swapped * (1 + sign * nudge)) for sign in (1, -1))
    difference = differ(
        trial.value, (above + below) / 2, function.outputs, trial.options.accuracy, CLEAR * np.abs(above - below)
    )
    if not difference or not np.isfinite(above + below).all():
        return
    # A function that jumps right here, as on a test for equality, does so whether or not the entries are swapped.
    unswapped = function.value(trial.point * (1 + 2 * nudge))[difference.coordinate]
    if CLEAR * abs(unswapped - difference.observed) < abs(difference.expected - difference.observed):
        message = "With two entries swapped, the value is the earlier call's answer."
        yield value_finding("stale-value", message, function.outputs, difference, **FIELDS)


def rounded_key(trial: Trial) -> Iterator[Finding]:
    """A function that rounds its input is rough at every scale. One behind a rounded key is exact, and yet flat."""
    subject = trial.subject
    if subject.inputs.epsilon > FLAT_MOVES[-1]:  # The input's own type loses these moves.
        return
    base = BasePoint(subject, subject, trial.point, trial.value, (), trial.rng("history"))
    line = Line(base, trial.cotangent[None], base.typical * np.sign(finite(trial.first.gradient)))
    flat = list(takewhile(lambda t: line(t)[0] == 0 or line(-t)[0] == 0, FLAT_MOVES))
    if not flat or not line.direction.any() or trial.stand_in():
        return
    for step in EXACT_STEPS:
        estimate = three_step_estimate(line, step).at(0)
        if abs(estimate.slope) * flat[-1] > CLEAR * estimate.bound * step:
            change = (subject.value(base.point + step * line.direction) - base.value) * (flat[-1] / step)
            i = int(np.argmax(np.abs(np.nan_to_num(change * trial.cotangent))))
            fields = {"observed_by": "change", "expected_by": "due", "advice": "Look for a cache whose key is rounded."}
            yield value_finding("stale-value", STUCK, subject.outputs, Difference(i, 0.0, change[i]), **fields)
            return


def updated_in_place(trial: Trial) -> Iterator[Finding]:
    """Finds a cache keyed on which array it was given, or one that keeps the array itself as its key."""
    function, (other, _) = trial.subject, trial.neighbour
    arrays = function.inputs.unpack(other)
    function.assign(arrays, other)  # Where arrays cannot be updated, this spares the calls, which may delete them.
    function.evaluate(arrays)
    earlier = finish(trial, function.forward(arrays))
    function.assign(arrays, trial.point)
    plain = function.outputs.pack(function.evaluate(arrays))
    observed = finish(trial, function.forward(arrays))
    if trial.values_differ(plain, trial.value):
        observed = observed._replace(value=plain)
    yield from compare(trial, observed, trial.first, earlier, "after the input array is updated in place")


SCRIPTS = {
    "return to an input": there_and_back,
    "update in place": updated_in_place,
    "partial change": one_argument_changed,
    "swapped entries": swapped_entries,
    "tiny move": tiny_move,
    "rounded key": rounded_key,
    "pullback reuse": reused_pullback,
    "two live pullbacks": two_live_pullbacks,
    "other constants": other_constants,
    "another size": another_size,
}
