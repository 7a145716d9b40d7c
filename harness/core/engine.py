"""One trial from start to finish: its checks, and the result that their evidence gives."""

import sys
import time
import traceback
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from functools import partial
from pathlib import Path

from gradconform.core.case import Case
from gradconform.core.checks import cost, first_pass, forward, host_read, memory, outside
from gradconform.core.door import CallCounter
from gradconform.core.errors import Refusal, SubjectRaised, Unsupported, UsageError, summarise
from gradconform.core.evidence import Claim, Evidence, Lacking, Refuted, Unresolved, findings_of, probe, verdict
from gradconform.core.location import locate
from gradconform.core.protocols.backend import Backend
from gradconform.core.results import Finding, Result
from gradconform.core.state import preserved
from gradconform.core.steps import gather, has_ended, root_cause_first, steps_for
from gradconform.core.trial import Trial

# These do not depend on the numbers being right, nor on each other.
RESOURCE_CHECKS = {"memory-leak": memory.check, "cost-blowup": cost.check, "host-read": host_read.check}
ASKED_FOR = ("cost-blowup", "host-read")  # never run unasked, so a trial that cannot run them is no pass


def run(case: Case, backend: Backend, seed: int = 0) -> Result:
    """The case's result. Raises UsageError if the case asks for something that makes no sense."""
    if isinstance(seed, bool) or not hasattr(seed, "__index__") or seed < 0:
        raise UsageError(f"the seed must be a whole number from 0 up, not {seed!r}")
    start, counter = time.perf_counter(), CallCounter()
    case = replace(case, options=replace(case.options, checks=case.checks))
    with trial_context(case, backend) as cleanup:
        result = _judge(case, backend, int(seed), cleanup, counter)
    return replace(
        result,
        case=case.id,
        backend=backend.name,
        version=backend.version,
        seed=int(seed),
        seconds=time.perf_counter() - start,
        calls=counter.count,
        role=case.role,
        must_find=case.must_find,
        source=case.source,
    )


@contextmanager
def trial_context(case: Case, backend: Backend) -> Iterator[ExitStack]:
    """The settings that a trial runs under, and the stack that undoes what it does to the user's objects."""
    with preserved(backend), ExitStack() as cleanup:
        if case.rebuilds:
            cleanup.enter_context(backend.float64())
        yield cleanup


def _judge(case: Case, backend: Backend, seed: int, cleanup: ExitStack, counter: CallCounter) -> Result:
    if not case.allows(backend.name):
        return Result(status="unsupported", reason=f"The case is written for {', '.join(case.backends or ())}.")
    try:
        trial = Trial.start(case, backend, seed, cleanup, counter=counter)
    except Refusal as refusal:
        return _refused(refusal, backend)
    try:
        trial, evidence = first_pass.run(trial)
    except Refusal as refusal:
        if not findings_of(evidence := forward.check_alone(trial)):
            return _refused(refusal, backend)
        evidence += [Unresolved(claim, summarise(refusal)) for claim in trial.claims()]
        return verdict(trial.claims(), locate(trial, evidence))

    evidence = locate(trial, root_cause_first(evidence) or gather(trial, steps_for(case.options)))
    resources = _resources(trial, findings_of(evidence))
    # A change of outside state may outlive its build, so nothing that relies on the first build comes after it.
    if trial.wants("history") and not has_ended(evidence):
        evidence += outside.check(trial)
    return verdict(trial.claims(), evidence + resources)


def _refused(refusal: Refusal, backend: Backend) -> Result:
    """The result when the plain call or the first reverse pass does not run."""
    error = refusal.error if isinstance(refusal, SubjectRaised) else refusal
    if isinstance(error, Unsupported) or backend.is_gap(error):
        return Result(status="unsupported", reason=summarise(error))
    return Result(status="error", reason=summarise(error), traceback=_users_traceback(error))


def _resources(trial: Trial, numeric: list[Finding]) -> list[Evidence]:
    evidence: list[Evidence] = []

    def new_findings(name: str) -> Iterator[Finding]:
        if name == "memory-leak" and any(found.kind in ("cache-leak", "stale-value") for found in numeric):
            raise Refusal("what is kept between calls spoils results, which is reported instead")
        taken = {item.finding.location for item in evidence if isinstance(item, Refuted)} - {None}
        try:
            yield from (found for found in RESOURCE_CHECKS[name](trial) if found.location not in taken)
        except Unsupported as gap:
            if name in ASKED_FOR:
                evidence.append(Lacking(Claim(name), f"The {name} check cannot run: {gap}."))
            raise

    for name in filter(trial.wants, RESOURCE_CHECKS):
        evidence.extend(probe(name, partial(new_findings, name)))
    return evidence


def _users_traceback(error: Exception) -> str:
    """The traceback without the frames of the harness."""
    report = traceback.TracebackException.from_exception(error)
    backends = getattr(sys.modules.get("gradconform.backends"), "__path__", ())
    ours = (str(Path(__file__).parent), *backends)
    report.stack[:] = [frame for frame in report.stack if not frame.filename.startswith(ours)]
    return "".join(report.format())
