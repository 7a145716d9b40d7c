"""Running one case on one backend. The API, pytest, the command line and bisection all come through here."""

import sys
from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import replace
from functools import partial

from gradconform.backends.keeping import Kept
from gradconform.core.attempt import Attempt
from gradconform.core.binding import footprint
from gradconform.core.binding.door import CallCounter
from gradconform.core.contract.case import Case
from gradconform.core.contract.errors import DeviceLost
from gradconform.core.contract.evidence import Unresolved, amended
from gradconform.core.contract.results import Result
from gradconform.core.engine import settle
from gradconform.core.protocols.backend import Backend
from gradconform.run import by_hand, estimators, kinks, memory, shapes
from gradconform.run.import_check import run_after_import
from gradconform.run.ports import ported
from gradconform.run.ports.submodules import diagnose_with_submodules
from gradconform.run.progress import QUIET_SECONDS, is_interactive, progress_line
from gradconform.run.registry import load_backend

DEFAULT_TIMEOUT = 300.0  # seconds; ample for compiling a case on a busy machine
ON_THE_CPU = "The case ran on the CPU, because it does not run on the default device, which has no float64."

footprint.gauges.append(memory.free_bytes)


def run_case(
    case: Case,
    backend: str | Backend,
    seed: int = 0,
    *,
    examples: int = 0,
    check: Sequence[str] = (),
    after_import: Sequence[str] = (),
    timeout: float | None = DEFAULT_TIMEOUT,
    is_set_up: bool = False,
    restores: bool = True,
) -> Result:
    """The case's result. Raises UsageError if the backend or the case itself is unusable.

    Args:
        case: The case.
        backend: The backend, or its name.
        seed: Fixes every random choice.
        examples: How many other inputs to search, in place of the case's own count.
        check: Checks to run beside the case's own.
        after_import: Modules whose import must change no derivative, beside those that the case names. If there are
            any, the case runs in fresh interpreters and not in this one.
        timeout: The seconds that each of those interpreters may take. None suits a caller with a limit of its own.
        is_set_up: Whether the case relies on something that those interpreters lack, such as pytest's fixtures.
        restores: Whether to put back what the calls change in the user's models and arrays.
    """
    options = case.options
    options = replace(
        options, examples=examples or options.examples, after_import=(*options.after_import, *after_import)
    )
    if added := [name for name in check if options.sizes or name != "cost-blowup"]:
        options = replace(options, checks=(*case.checks, *added))
    left_out: list[Unresolved] = []
    if options.in_expectation:
        options, left_out = estimators.fitted(options)
    case = replace(case, options=options)
    if options.after_import:
        return run_after_import(case, backend, seed, run_case, timeout, is_set_up=is_set_up)
    adapter = load_backend(backend) if isinstance(backend, str) else backend
    if options.is_by_hand and case.allows(adapter.name):
        adapter = by_hand.backend_for(case, adapter)

    def judge(case: Case, counter: CallCounter) -> Result:
        with ported(case, adapter) as case:
            case, result = _settle_on_device(case, adapter, seed, counter)
            if case.rebuilds:  # Only a case is run on several backends.
                result = kinks.with_choices(case, adapter, result)
            if options.shapes:
                result = shapes.search(case, adapter, seed, result, diagnose_with_submodules)
            if options.examples:
                from gradconform.run.search import search  # needs Hypothesis

                result = search(case, adapter, seed, result)
        counter.count = result.calls
        return amended(result, left_out)

    # The built-in cases have no state but their own.
    kept = Kept([case.build, options] if restores and case.role == "user" else [], adapter)
    counter = CallCounter(budget=options.budget)
    try:
        with ExitStack() as stack:
            if options.progress or (options.progress is None and not case.rebuilds and is_interactive()):
                quiet = 0.0 if options.progress else QUIET_SECONDS
                counter.show = stack.enter_context(progress_line(options.budget, quiet))
            return by_hand.judge(case, adapter, seed, counter, judge) if options.is_by_hand else judge(case, counter)
    finally:
        # After a kernel has ended the device's life, reading its arrays raises, and would hide the cause.
        if not isinstance(sys.exc_info()[1], DeviceLost):
            kept.restore()


def _settle_on_device(case: Case, backend: Backend, seed: int, counter: CallCounter) -> tuple[Case, Result]:
    """Where the default device lacks float64, a case is moved to the CPU only if it does not run without that."""
    kind = estimators.InExpectation if case.options.in_expectation else Attempt
    run = partial(settle, backend=backend, seed=seed, counter=counter, diagnose=diagnose_with_submodules, kind=kind)
    if not case.rebuilds or backend.has_float64:
        return run(case)
    settled, result = run(replace(case, options=replace(case.options, uses_float64=False)))
    if result.status not in ("error", "unsupported"):
        return settled, result
    settled, result = run(case)
    return settled, replace(result, notes=(*result.notes, ON_THE_CPU))
