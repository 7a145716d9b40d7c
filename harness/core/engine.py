"""One case on one backend, in the form that suits its function."""

import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from typing import Any

from gradconform.core.attempt import Attempt, Diagnose
from gradconform.core.binding import footprint
from gradconform.core.binding.door import CallCounter
from gradconform.core.binding.state import preserved
from gradconform.core.contract.case import Case
from gradconform.core.contract.errors import UsageError
from gradconform.core.contract.results import Result
from gradconform.core.protocols.backend import Backend


def settle(
    case: Case, backend: Backend, seed: int, counter: CallCounter, diagnose: Diagnose, kind: type[Attempt] = Attempt
) -> tuple[Case, Result]:
    """The case with the options that it was judged under, such as the matrices found symmetric, and its result."""
    if isinstance(seed, bool) or not hasattr(seed, "__index__") or seed < 0:
        raise UsageError(f"the seed must be a whole number from 0 up, not {seed!r}")
    start = time.perf_counter()
    changes: dict[str, Any] = {"checks": case.checks}
    while changes:
        case = replace(case, options=replace(case.options, **changes))
        with trial_context(case, backend) as cleanup:
            attempt = kind(case, backend, int(seed), counter, diagnose)
            result = attempt.judge(cleanup)
        changes, entries = attempt.changes(result), attempt.entries
        del attempt, cleanup
        footprint.reclaim(entries)
    return case, replace(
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
        if case.rebuilds and case.options.uses_float64:
            cleanup.enter_context(backend.float64())
        yield cleanup
