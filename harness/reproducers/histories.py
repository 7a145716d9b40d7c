"""Witnesses for cases that a Python function builds: the builder's own source, and a short history of calls."""

import inspect
from collections.abc import Iterator

import numpy as np

from gradconform.cases.programs import define, spelling_of
from gradconform.core.binding.state import preserved
from gradconform.core.contract.case import Case
from gradconform.core.contract.results import Finding
from gradconform.core.protocols.backend import Backend
from gradconform.reproducers.excerpts import excerpt
from gradconform.reproducers.witness import SCRIPTS, Witness

ANSWERS = """def answers(total, pull):
    return {"value": total, "gradients": [gradient.tolist() for gradient in pull()]}"""
# Each defines `run(spoil)`, which is right without the step that spoils it.
CHANGED_BETWEEN_CALLS = """def run(earlier_call):
    fn, args, change = {build}
    if earlier_call:
        answers(*forward(fn, args))
    change()
    return answers(*forward(fn, args))"""
CHANGED_BETWEEN_PASSES = """def run(change_between_passes):
    fn, args, change = {build}
    total, pull = forward(fn, args)
    if change_between_passes:
        change()
    return answers(total, pull)"""
CALLED_ELSEWHERE = """def run(earlier_call):
    fn, args = {build}[:2]
    if earlier_call:
        answers(*forward(fn, {other}))
    return answers(*forward(fn, args))"""
CALLED_BETWEEN_PASSES = """def run(call_between_passes):
    fn, args = {build}[:2]
    total, pull = forward(fn, args)
    if call_between_passes:
        forward(fn, {other})
    return answers(total, pull)"""
PULLED_TWICE = """def run(pull_twice):
    fn, args = {build}[:2]
    total, pull = forward(fn, args)
    if pull_twice:
        pull()
    return answers(total, pull)"""
HISTORIES = (CHANGED_BETWEEN_CALLS, CHANGED_BETWEEN_PASSES, CALLED_ELSEWHERE, CALLED_BETWEEN_PASSES, PULLED_TWICE)
ONE_CALL = """total, pull = forward(*{build}[:2])
gradients = np.concatenate([np.ravel(gradient) for gradient in pull()])"""
SAME = 1e-6  # relative: a script's number is the finding's if it is this near


def find_history(case: Case, finding: Finding, backend: Backend) -> Witness | None:
    """The first history that is seen to show the finding, if any is."""
    if not (inspect.isfunction(case.build) and SCRIPTS[backend.name].forward_pass):
        return None
    xp = spelling_of(backend.name).array_module if inspect.signature(case.build).parameters else ""
    build = f"{case.build.__name__}({xp})"
    shared = "\n\n\n".join([excerpt(case.build), SCRIPTS[backend.name].forward_pass])
    with preserved(backend), backend.float64():
        if finding.kind in ("stale-value", "cache-leak"):
            return next(_histories(case, build, shared, backend.name), None)
        return next(_single_numbers(finding, f"{shared}\n\n\n{ONE_CALL.format(build=build)}", backend.name), None)


def _histories(case: Case, build: str, shared: str, framework: str) -> Iterator[Witness]:
    other = "[1.5 * a for a in args]"
    if case.first_at is not None:
        other = f"[np.array(a) for a in {[np.asarray(a).tolist() for a in case.first_at]}]"
    for history in HISTORIES:
        code = "\n\n\n".join([shared, ANSWERS, history.format(build=build, other=other)])
        try:
            run = define(code, framework)["run"]
            observed, right, again = (str(run(spoil)) for spoil in (True, False, False))
        except Exception:  # noqa: BLE001  # the case's own code refuses a history that does not fit it
            continue
        if observed != right == again:
            subject = "the value and gradients, with and without a step that should not alter them"
            yield Witness(framework, subject, code, "run(True)", "run(False)", observed, right)


def _single_numbers(finding: Finding, code: str, framework: str) -> Iterator[Witness]:
    """The value or entry of the gradient that is the finding's own number, beside the finding's reference."""
    if finding.observed is None or finding.expected is None:
        return
    try:
        names = define(code, framework)
    except Exception:  # noqa: BLE001  # the case's own code needs more than the framework, such as `xp.loop`
        return
    gradients = {f"gradients[{i}]": entry for i, entry in enumerate(names["gradients"])}
    numbers = {"total": names["total"]} if finding.kind == "wrong-value" else gradients
    for expression, number in numbers.items():
        if np.isclose(number, finding.observed, rtol=SAME, atol=0, equal_nan=True):
            subject = f"the {'value' if expression == 'total' else 'gradient'}, against {finding.expected_by}"
            yield Witness(framework, subject, code, expression, repr(finding.expected), number, finding.expected)
