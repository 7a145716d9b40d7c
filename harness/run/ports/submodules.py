"""Naming the first submodule at which a model differs from its twin."""

from collections.abc import Callable, Sequence
from contextlib import nullcontext, suppress
from dataclasses import replace
from functools import partial

import numpy as np

from gradconform.backends.nested import dotted
from gradconform.backends.submodules import Values, Visit, visits
from gradconform.core.binding.tree import within
from gradconform.core.checks.trial import Trial
from gradconform.core.contract.errors import OutOfBudget, Refusal
from gradconform.core.contract.evidence import REVERSE, Refuted
from gradconform.core.contract.results import Finding
from gradconform.core.numerics.compare import Compared
from gradconform.core.numerics.limits import CLEAR, FLOAT64, Tolerance
from gradconform.diagnose import diagnose
from gradconform.run.ports.foreign import Foreign

IN_VALUE = "The first submodule that differs from the twin's is {}."
IN_GRADIENT = "The values agree. Going backwards, the first submodule whose gradient differs from the twin's is {}."


def diagnose_with_submodules(trial: Trial, faults: Sequence[Refuted]) -> list[Finding]:
    """The usual diagnosis. Where the function and its twin are both models, it also says where they part."""
    findings, words = diagnose(trial, faults), ""
    has_model = any(leaf.in_model for leaf in trial.binding.arguments.leaves)
    if trial.options.twin is not None and has_model and any(isinstance(one.cause, Compared) for one in faults):
        with suppress(Refusal, OutOfBudget):
            words = _words(trial, faults)
    return [replace(finding, message=f"{finding.message} {words}".rstrip()) for finding in findings]


def _words(trial: Trial, faults: Sequence[Refuted]) -> str:
    try:
        (ours, theirs), epsilon = _both(trial, wide=True), FLOAT64
    except Refusal:
        (ours, theirs), epsilon = _both(trial, wide=False), trial.subject.epsilon
    if not (ours and theirs):
        return ""
    if any(fault.finding.kind == "wrong-value" for fault in faults):
        # What has caused the error of the output is far larger than any rounding before it.
        at_end = _distance(ours[-1].output, theirs[-1].output)
        limit = max(Tolerance.of(epsilon, 0.0).floor, at_end / CLEAR if at_end < np.inf else 0.0)
        name = _first_to_differ(ours, theirs, lambda a, b: _distance(a, b) <= limit)
        return IN_VALUE.format(name) if name else ""
    wrong = [dotted(fault.claim.array) for fault in faults if fault.claim.about == REVERSE]
    names = {dotted(visit.name): visit.name for visit in ours if visit.name}  # in the order in which they return
    owners = {_owner(path, list(names)) for path in wrong}
    name = next((name for key, name in reversed(names.items()) if key in owners), "")
    return IN_GRADIENT.format(name) if name and trial.wants("value") else ""


def _both(trial: Trial, *, wide: bool) -> tuple[list[Visit], list[Visit]]:
    binding, twin = trial.binding, trial.options.twin
    ours = partial(binding.function, trial.point, wide=wide)
    with trial.backend.float64() if wide else nullcontext():
        if isinstance(twin, Foreign):
            return visits(ours, trial.backend), visits(twin.plain_call(binding, wide=wide), twin.weights.backend)
        return visits(ours, trial.backend), visits(partial(ours, instead=twin), trial.backend)


def _owner(path: str, names: list[str]) -> str:
    """The innermost submodule that holds a parameter. The path may start with the model's own name."""
    holders = (name for name in names if within(path, name) or within(path.partition(".")[2], name))
    return max(holders, key=len, default="")


def _first_to_differ(ours: list[Visit], theirs: list[Visit], agree: Callable[[Values, Values], bool]) -> str:
    """The first whose input the twin has too, and whose output is found nowhere in the twin, although it should be."""

    def is_known(values: Values) -> bool:
        return any(agree(values, known) for other in theirs for known in (other.input, other.output))

    def namesakes(visit: Visit) -> list[Visit]:
        return [other for other in theirs if dotted(other.name) == dotted(visit.name)]

    for visit, after in zip(ours, [*ours[1:], None], strict=True):
        if not visit.name or not is_known(visit.input) or is_known(visit.output):
            continue
        alike = namesakes(visit) or [other for other in theirs if other.name and other.is_leaf == visit.is_leaf]
        if any(agree(visit.input, other.input) and other.output.size == visit.output.size for other in alike):
            return visit.name
        # The twin has a plain function in its place, such as an activation, and the next submodule gets its result.
        is_passed_on = after and visit.is_leaf and np.array_equal(after.input, visit.output)
        if after and is_passed_on and any(other.input.size == visit.output.size for other in namesakes(after)):
            return visit.name
    return ""


def _distance(a: Values, b: Values) -> float:
    """As a share of the largest entry."""
    if a.size != b.size:
        return np.inf
    return float(np.abs(a - b).max(initial=0.0) / (np.abs(b).max(initial=0.0) or 1.0))
