"""What a sweep's worker is asked to do. One request is one input, so that a crash or a hang loses no more than that."""

import sys
from dataclasses import dataclass, replace
from functools import cache, lru_cache
from traceback import format_exc
from typing import NamedTuple

import numpy as np

from gradconform.core.binding.door import answer
from gradconform.core.binding.state import preserved
from gradconform.core.contract.errors import Refusal, summarise
from gradconform.core.contract.results import Result
from gradconform.run.registry import load_backend
from gradconform.sweep.archive import Archive
from gradconform.sweep.checking.examining import examine
from gradconform.sweep.checking.origin import traced
from gradconform.sweep.checking.plan import Step, chosen_calls, nearby, steps_for
from gradconform.sweep.checking.point import Point, Probe
from gradconform.sweep.checking.survey import Survey, survey
from gradconform.sweep.checking.traits import Traits
from gradconform.sweep.checking.witness import is_smooth
from gradconform.sweep.frameworks import framework
from gradconform.sweep.recording.wrapping import Wrapping
from gradconform.sweep.verdict import NEARBY, RECORDED, Order, Verdict

STOPPED = "Its check ended with {}"
NOT_SMOOTH = "It has a kink or a jump here, or this is the edge of its domain."


@dataclass(frozen=True)
class Job:
    """One function of one sweep."""

    packages: tuple[str, ...]
    import_path: tuple[str, ...]
    archive: Archive
    function: str
    seed: int


class Planned(NamedTuple):
    """A step, as the process that has no framework sees it."""

    variant: str
    source: int
    backend: str


def prepare(job: Job) -> list[Planned]:
    """Do the importing that the function needs, which does not count against the time limit, and list its steps."""
    calls = job.archive.calls(job.function)
    sys.path[:] = dict.fromkeys([*job.import_path, *sys.path])
    # A package may make constants as it is imported, in the type that its tests have set.
    framework(calls[0].backend).use_default_type(calls[0].default_type)
    _wrapping(job.packages)
    function = _function(job)
    return [Planned(step.variant, step.source, function.calls[step.source].backend) for step in function.steps]


def check(job: Job, number: int, highest: Order) -> Verdict | None:
    """None for a made point that is outside the function's domain."""
    function = _function(job)
    step = function.steps[number]
    backend = load_backend(function.calls[step.source].backend)
    try:
        with preserved(backend):
            verdict = function.verdict(step, highest)
    except BaseException as error:  # noqa: BLE001  # a worker outlives any function, even one that exits
        stopped = Result(status="inconclusive", reason=STOPPED.format(summarise(error)), traceback=format_exc())
        verdict = Verdict(job.function, stopped)

    def stamped(one: Verdict) -> Verdict:
        result = replace(one.result, backend=backend.name, version=backend.version, seed=job.seed)
        return replace(one, result=result, origin=one.origin and stamped(one.origin))

    return verdict and stamped(verdict)


class _Function:
    def __init__(self, job: Job) -> None:
        calls = job.archive.calls(job.function)
        with np.errstate(all="ignore"):
            self.traits, self.calls = Traits(calls), chosen_calls(calls)
            self.steps = steps_for(self.calls, self.traits)
        self._job, self._surveys = job, dict[tuple[int, bool], Survey | Refusal]()

    def verdict(self, step: Step, highest: Order) -> Verdict | None:
        seed, is_recorded, found = self._job.seed, step.variant == RECORDED, self._survey(step)
        if isinstance(found, Refusal):
            return self._undecided(f"Its call cannot be made again outside the test: {found}") if is_recorded else None
        if not found.point.varied:
            return self._undecided(" ".join(found.notes)) if is_recorded else None
        if (point := _made(step, found)) is None:
            return None
        if step.changed and (point := _smooth_part(point, step.changed, seed)) is None:
            return self._undecided(NOT_SMOOTH)
        verdict = examine(point, highest, seed, is_recorded=is_recorded)
        origin = ", with ".join(filter(None, [point.call.test or "outside the tests", step.words]))
        notes = (*found.notes, *verdict.result.notes, f"The input comes from {origin}.")
        verdict = replace(verdict, result=replace(verdict.result, notes=notes))
        return verdict if verdict.order is None else traced(point, verdict, _wrapping(self._job.packages), seed)

    def _survey(self, step: Step) -> Survey | Refusal:
        if (key := (step.source, step.variant == NEARBY)) not in self._surveys:
            call = nearby(self.calls[step.source], self.traits) if key[1] else self.calls[step.source]
            self._surveys[key] = answer(survey, call, self.traits, np.random.default_rng(self._job.seed))
        return self._surveys[key]

    def _undecided(self, reason: str) -> Verdict:
        return Verdict(self._job.function, Result(status="inconclusive", reason=reason))


def _made(step: Step, found: Survey) -> Point | None:
    """None if the function has no finite value there, or if what is special is only a setting."""
    point = found.point
    if step.make is None:
        return point
    if not (set(step.changed) & set(point.varied) and (values := step.make(point.call))):
        return None
    probe = answer(Probe, point := replace(point, call=point.call.holding(values)))
    return None if isinstance(probe, Refusal) or (~np.isfinite(probe.y)).sum() > found.masked else point


def _smooth_part(point: Point, changed: tuple[int, ...], seed: int) -> Point | None:
    """Most special points are kinks, and this shows it in a few calls. Another argument may be the one that has it."""
    parts = map(point.only, dict.fromkeys([point.varied, point.only(changed).varied]))
    return next((part for part in parts if answer(is_smooth, part, np.random.default_rng(seed)) is True), None)


@lru_cache(maxsize=1)
def _function(job: Job) -> _Function:
    return _Function(job)


@cache
def _wrapping(packages: tuple[str, ...]) -> Wrapping:
    """Nothing listens here, until a fault is traced."""
    return Wrapping(packages, lambda *_: None)
