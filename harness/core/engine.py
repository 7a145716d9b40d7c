"""One trial from start to finish: its checks, and the status that follows from them."""

import sys
import time
import traceback
from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path

from gradconform.core.case import Case
from gradconform.core.checks import cost, first_pass, forward, host_read, memory, outside
from gradconform.core.errors import Unsupported, UsageError, summarise
from gradconform.core.location import locate
from gradconform.core.protocols.backend import Backend
from gradconform.core.results import Finding, Result
from gradconform.core.state import preserved
from gradconform.core.steps import DERIVATIVE_STEPS, LIMIT_STEPS, VALUE_STEPS, Step, by_kind, first_findings, take
from gradconform.core.trial import Trial

# A change of outside state may outlive its build, so nothing that relies on the first build comes after it.
OUTSIDE_STEP = Step(outside.check, "history")
# These do not depend on the numbers being right, nor on each other.
RESOURCE_CHECKS = {"memory-leak": memory.check, "cost-blowup": cost.check, "host-read": host_read.check}
ASKED_FOR = ("cost-blowup", "host-read")  # never run unasked, so a trial that cannot run them is no pass


def run(case: Case, backend: Backend, seed: int = 0) -> Result:
    """The case's result. Raises UsageError if the case asks for something that makes no sense."""
    if isinstance(seed, bool) or not hasattr(seed, "__index__") or seed < 0:
        raise UsageError(f"the seed must be a whole number from 0 up, not {seed!r}")
    start = time.perf_counter()
    case = replace(case, options=replace(case.options, checks=case.checks))
    with preserved(backend), ExitStack() as cleanup:
        if case.rebuilds:
            cleanup.enter_context(backend.float64())
        result = _judge(case, backend, int(seed), cleanup)
    return replace(
        result,
        case=case.id,
        backend=backend.name,
        version=backend.version,
        seed=int(seed),
        seconds=time.perf_counter() - start,
        role=case.role,
        must_find=case.must_find,
        source=case.source,
    )


def _judge(case: Case, backend: Backend, seed: int, cleanup: ExitStack) -> Result:
    if not case.allows(backend.name):
        return Result(status="unsupported", reason=f"The case is written for {', '.join(case.backends or ())}.")
    trial = None
    try:
        trial = Trial(case, backend, seed, cleanup)
        findings = list(first_pass.check(trial))
    except UsageError:
        raise
    except Exception as error:
        if trial and (findings := forward.check_alone(trial)):
            located, not_checked = tuple(locate(trial, findings)), {"reverse": summarise(error)}
            return Result(status="fail", findings=located, checked=("forward",), not_checked=not_checked)
        if isinstance(error, Unsupported) or backend.is_gap(error):
            return Result(status="unsupported", reason=summarise(error))
        return Result(status="error", reason=summarise(error), traceback=_users_traceback(error))

    derivative_steps = DERIVATIVE_STEPS if case.options.order is None else LIMIT_STEPS
    findings = by_kind(findings) or first_findings(trial, (*VALUE_STEPS, *derivative_steps))
    findings = locate(trial, findings) if findings else findings
    resources, lacking = _resources(trial, findings)
    if not (findings or trial.halted):
        findings = take(OUTSIDE_STEP, trial)
    findings += resources
    unconfirmed = {*trial.not_checked, *(["reverse"] if trial.doubt else [])}
    return Result(
        status="fail" if findings else "inconclusive" if trial.doubt else "unsupported" if lacking else "pass",
        findings=tuple(findings),
        reason="" if findings else trial.doubt or lacking,
        checked=tuple(probe for probe in trial.checked if probe not in unconfirmed),
        not_checked=trial.not_checked,
    )


def _resources(trial: Trial, numeric: list[Finding]) -> tuple[list[Finding], str]:
    """The findings of the resource checks, and why one that was asked for cannot run on this backend."""
    findings: list[Finding] = []
    lacking = ""
    for name, check in RESOURCE_CHECKS.items():
        if not trial.wants(name):
            continue
        if name == "memory-leak" and any(found.kind in ("cache-leak", "stale-value") for found in numeric):
            trial.skip(name, "what is kept between calls spoils results, which is reported instead")
            continue
        with trial.attempt(name):
            try:
                taken = {found.location for found in findings if found.location}
                findings += [found for found in check(trial) if found.location not in taken]
            except Unsupported as gap:
                lacking = lacking or (f"The {name} check cannot run: {gap}." if name in ASKED_FOR else "")
                raise
    return findings, lacking


def _users_traceback(error: Exception) -> str:
    """The traceback without the frames of the harness."""
    report = traceback.TracebackException.from_exception(error)
    backends = getattr(sys.modules.get("gradconform.backends"), "__path__", ())
    ours = (str(Path(__file__).parent), *backends)
    report.stack[:] = [frame for frame in report.stack if not frame.filename.startswith(ours)]
    return "".join(report.format())
