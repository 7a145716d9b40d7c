"""Repeating one call does not keep ever more arrays alive. A graph shows by the arrays that it holds."""

import gc
import time
import tracemalloc
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager

import numpy as np

from gradconform.core.holders import growing_container
from gradconform.core.results import Finding
from gradconform.core.trial import Trial

Gauge = Callable[[], int]

FIRST_STRETCH = 2  # calls: all that code which keeps nothing pays for
# Further calls between readings, until one stretch keeps nothing. Together they outlast a cache of 1,024 entries.
STRETCHES = (2, 4, 16, 128, 896)
LAST_STRETCH = 8  # gives the rate that is reported
PATIENCE_SECONDS, PATIENCE_BYTES = 20.0, 2**30  # of processor time and of kept memory: the most spent on waiting
ADVICE = "Keep a number or a detached summary instead, or give the cache a limit."


def check(trial: Trial) -> Iterator[Finding]:
    def call() -> None:
        trial.function.gradient(trial.point, trial.cotangent)

    instruments = (trial.backend.meter().kept_bytes, _numpy_bytes)
    with ExitStack() as stack:
        first = _rises([stack.enter_context(instrument()) for instrument in instruments], call, FIRST_STRETCH)
    # One at a time, since each slows the call, and since an array can share its memory with NumPy and show on both.
    for instrument in (instrument for instrument, rise in zip(instruments, first, strict=True) if rise):
        with instrument() as gauge:
            rate, calls = _lasting_rate(gauge, call)
        if rate:
            message = f"Each call keeps {rate:,.0f} more bytes of arrays alive, even after {calls:,} calls."
            yield Finding(
                kind="memory-leak",
                message=f"{message} {growing_container(call)}".rstrip(),
                observed=rate,
                expected=0.0,
                observed_by="bytes per call",
                advice=ADVICE,
            )
            return


def _lasting_rate(gauge: Gauge, call: Callable[[], None]) -> tuple[float, int]:
    """The bytes that a call still adds once a warm-up or a bounded cache would have ended, and the calls made."""
    deadline, calls, rate = time.process_time() + PATIENCE_SECONDS, 0, 0.0

    def is_patient() -> bool:
        return time.process_time() < deadline and rate * calls < PATIENCE_BYTES

    def patient_call() -> None:
        nonlocal calls
        if is_patient():
            call()
            calls += 1

    for count in STRETCHES:
        rate = _rises([gauge], patient_call, count)[0] / count
        if not is_patient():
            break
        if not rate:
            return 0.0, calls
    return _rises([gauge], call, LAST_STRETCH)[0] / LAST_STRETCH, calls + LAST_STRETCH


def _rises(gauges: Sequence[Gauge], call: Callable[[], None], count: int) -> list[int]:
    """What this many calls add to each gauge, garbage aside."""
    before = [gauge() for gauge in gauges]
    for _ in range(count):
        call()

    def read() -> list[int]:
        return [max(0, gauge() - start) for gauge, start in zip(gauges, before, strict=True)]

    rises = read()
    for generation in (1, 2):  # a full collection takes a tenth of a second once a framework is loaded
        if any(rises):
            gc.collect(generation)
            rises = read()
    return rises


@contextmanager
def _numpy_bytes() -> Iterator[Gauge]:
    def gauge() -> int:
        only_arrays = tracemalloc.DomainFilter(True, np.lib.tracemalloc_domain)
        return sum(trace.size for trace in tracemalloc.take_snapshot().filter_traces([only_arrays]).traces)

    with ExitStack() as stack:
        if not tracemalloc.is_tracing():
            tracemalloc.start()
            stack.callback(tracemalloc.stop)
        yield gauge
