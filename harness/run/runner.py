"""Running one case on one backend. The API, pytest, the command line and bisection all come through here."""

from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import replace

from gradconform.core.case import Case
from gradconform.core.door import CallCounter
from gradconform.core.engine import settle
from gradconform.core.protocols.backend import Backend
from gradconform.core.results import Result
from gradconform.run import by_hand
from gradconform.run.import_check import run_after_import
from gradconform.run.progress import QUIET_SECONDS, is_interactive, progress_line
from gradconform.run.registry import load_backend

DEFAULT_TIMEOUT = 300.0  # seconds; ample for compiling a case on a busy machine


def run_case(
    case: Case,
    backend: str | Backend,
    seed: int = 0,
    *,
    examples: int = 0,
    check: Sequence[str] = (),
    after_import: Sequence[str] = (),
    timeout: float | None = DEFAULT_TIMEOUT,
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
    """
    options = case.options
    options = replace(
        options, examples=examples or options.examples, after_import=(*options.after_import, *after_import)
    )
    if added := [name for name in check if options.sizes or name != "cost-blowup"]:
        options = replace(options, checks=(*case.checks, *added))
    case = replace(case, options=options)
    if options.after_import:
        return run_after_import(case, backend, seed, run_case, timeout)
    adapter = load_backend(backend) if isinstance(backend, str) else backend

    def judge(case: Case, counter: CallCounter) -> Result:
        case, result = settle(case, adapter, seed, counter)
        if not options.examples:
            return result
        from gradconform.run.search import search  # needs Hypothesis

        result = search(case, adapter, seed, result)
        counter.count = result.calls
        return result

    counter = CallCounter(budget=options.budget)
    with ExitStack() as stack:
        if options.progress or (options.progress is None and not case.rebuilds and is_interactive()):
            counter.show = stack.enter_context(
                progress_line(options.budget, 0.0 if options.progress else QUIET_SECONDS)
            )
        return by_hand.judge(case, counter, judge) if options.is_by_hand else judge(case, counter)
