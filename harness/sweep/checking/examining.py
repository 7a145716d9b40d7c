"""The verdict on one function at one input: that of the usual checks, where a script bears it out."""

import math
from dataclasses import replace

import numpy as np

from gradconform.core.binding.frames import definition, label, past_decorators, text
from gradconform.core.contract.case import Case
from gradconform.core.contract.errors import UsageError
from gradconform.core.contract.evidence import Claim, Refuted, Unresolved, amended
from gradconform.core.contract.results import KINDS, Finding, Kind, Result
from gradconform.core.numerics.limits import REQUIRED_RESOLUTION
from gradconform.core.numerics.second_look import Reason
from gradconform.diagnose.words import AT_AN_EDGE, NOT_FINITE
from gradconform.run.runner import run_case
from gradconform.sweep.checking.excuses import excuse_for
from gradconform.sweep.checking.point import Function, Point
from gradconform.sweep.checking.script import Shown, show, subject
from gradconform.sweep.checking.witness import ACCURACY, Search, Witness
from gradconform.sweep.verdict import Order, Verdict

PAIR = "reverse-over-reverse"  # Every differentiable rule has it, and its faults are the library's own.
MOST_CALLS = 1500  # A check that passes takes about 30, and one that fails a few hundred.
MOST_ALONE = 4  # arguments in which a witness is sought before it is sought in all
UNCONFIRMED = (
    "Its {} derivative may not exist here. The checks suspect {}, but plain differences do not bear that out, as at a "
    "kink, a jump or the edge of a domain."
)
IF_INTENDED = "If the gradient is stopped or replaced on purpose, list this case among the known failures."
NOT_DIFFERENTIABLE = (
    "Look for a custom rule that uses values which were saved outside the graph, or a series that is cut too short.\n"
    "A rule that is meant for first order only should raise on a second derivative."
)


def examine(point: Point, highest: Order, seed: int, *, is_recorded: bool) -> Verdict:
    """An array that cannot be judged is held, so that it hides no fault of the others."""
    name, rng, doubt, notes = point.call.target.name, np.random.default_rng(seed), "", list[str]()
    unchecked: list[Unresolved] = []
    while True:
        result = _checked(point, highest, seed)
        suspects, order, excuse = _suspects(point, result), _open_order(result), None
        is_edge = is_recorded and any(finding.message.startswith(AT_AN_EDGE[1]) for finding in result.findings)
        search = None if order is None else Search(order, rng, is_unsuspected=not result.findings, at_edge=is_edge)
        if search and (found := _shown(point, search, suspects)):
            if not (excuse := excuse_for(*found, rng)):
                return Verdict(name, _failure(result, *found), order, _heading(found[0]) + found[1].text)
            suspects = list(found[0].point.varied)
            notes += [excuse.reason] * excuse.is_only_a_note
        if order is not None and (excuse or result.status in ("fail", "error")):
            why = excuse.reason if excuse else _unconfirmed(result, order)
            if order is Order.SECOND:
                highest, unchecked = Order.FIRST, [Unresolved(Claim(PAIR), why)]
                continue
            result = replace(result, status="inconclusive", findings=(), traceback="", reason=why)
        if result.status == "pass" or not suspects or len(suspects) == len(point.varied):
            result = replace(result, status="inconclusive", reason=doubt) if doubt else result
            result = replace(result, notes=(*notes, *result.notes))
            return Verdict(name, amended(result, unchecked) if result else result)
        doubt, point = doubt or result.reason * (result.reason not in notes), point.without(suspects)


def _unconfirmed(result: Result, order: Order) -> str:
    return UNCONFIRMED.format(order.name.lower(), result.findings[0].kind) if result.findings else result.reason


def _checked(point: Point, highest: Order, seed: int) -> Result:
    function, checks = Function(point), ("second-order",) * (highest is Order.SECOND)
    options = replace(function.options, checks=checks, pairs=(PAIR,), accuracy=ACCURACY, budget=MOST_CALLS)
    case = Case(id="", build=lambda: (function, ()), options=replace(options, progress=False), rebuilds=False)
    try:
        return run_case(case, point.backend, seed, restores=False)
    except UsageError as error:  # The call is too large for the memory that is free.
        return Result(status="inconclusive", reason=str(error))


def _open_order(result: Result) -> Order | None:
    """The derivative that is refuted, or that the checks' differences could not confirm.

    Those take very short steps too, and so cannot decide where a library guards a special point with a tiny epsilon.
    The longer steps of a witness can.
    """
    if result.findings:
        return Order.SECOND if result.findings[0].kind == "wrong-second-order" else Order.FIRST
    doubts = {Order.FIRST: result.reason, Order.SECOND: result.not_checked.get(PAIR, "")}
    is_numerical = (order for order, why in doubts.items() if any(reason.value[0] in why for reason in Reason))
    return Order.RAISES if result.status == "error" else next(is_numerical, None)


def _suspects(point: Point, result: Result) -> list[int]:
    """The arrays that are blamed, or else those that are not confirmed."""
    paths = dict(zip(point.varied, point.paths(), strict=True))
    if result.findings:
        return [i for i, path in paths.items() if any(finding.argument == path for finding in result.findings)]
    return [i for i, path in paths.items() if not result.resolution.get(path, math.inf) <= REQUIRED_RESOLUTION]


def _shown(point: Point, search: Search, suspects: list[int]) -> tuple[Witness, Shown] | None:
    """A kink in one argument is no excuse for another, so each is first tried alone."""
    for group in dict.fromkeys([*((i,) for i in suspects[:MOST_ALONE]), point.varied]):
        witness = replace(search, at_edge=search.at_edge and point.tracked.issuperset(group)).witness(point.only(group))
        if witness and (shown := show(witness)):
            return witness, shown
    return None


def _heading(witness: Witness) -> str:
    if witness.order is Order.RAISES:
        return f"# Prints {subject(witness)}, if the backward pass does not raise.\n"
    return f"# Prints {subject(witness)}, by reverse mode and by finite differences.\n"


def _failure(result: Result, witness: Witness, shown: Shown) -> Result:
    """The checks' result, with the script's numbers in its one finding."""
    if shown.observed is None:
        return replace(result, reason=f"The backward pass raises {result.reason}")
    entry, found = witness.moved, result.findings
    blamed = min(found, key=lambda one: one.argument != entry.slot.path, default=Finding(kind=KINDS[0], message=""))
    kind, message, advice = _words(witness, shown.observed)
    if not witness.is_wide and witness.is_truth_wide:
        message += " In float64 it is right, or the function takes another branch."
    where = definition(witness.point.call.target.function())
    where = where and past_decorators(where)
    finding = Finding(
        kind=kind,
        message=message,
        argument=entry.slot.path,
        index=entry.indices,
        output=str(witness.output),
        observed=shown.observed,
        expected=shown.right,
        bound=witness.error,
        observed_by=PAIR if witness.order is Order.SECOND else "reverse mode",
        expected_by="one-sided differences" if witness.is_one_sided else "finite differences",
        location=blamed.location if blamed.code else where and label(where),
        code=blamed.code or (where and text(where)),
        operation=blamed.operation,
        advice=advice,
    )
    left_out = {name: why for name, why in result.not_checked.items() if name != PAIR}
    result = replace(result, status="pass", reason="", findings=(), not_checked=left_out)
    return amended(result, [Refuted(Claim(finding.observed_by.removesuffix(" mode")), finding)])


def _words(witness: Witness, observed: float) -> tuple[Kind, str, str]:
    is_finite = math.isfinite(observed)
    if witness.order is Order.SECOND:
        symptom = "not finite" if not is_finite else "wrong" if observed else "zero"
        message = f"The first derivative is right, but {subject(witness)} is {symptom}."
        return "wrong-second-order", message, NOT_DIFFERENTIABLE if is_finite else NOT_FINITE[2]
    if not is_finite:
        return AT_AN_EDGE if witness.is_one_sided else NOT_FINITE
    if observed:
        return "wrong-gradient", "The function is smooth here, and its gradient is wrong.", IF_INTENDED
    return "zeroed-gradient", "The output moves with this entry, but no gradient reaches it.", IF_INTENDED
