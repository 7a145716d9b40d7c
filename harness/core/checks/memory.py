"""Repeating one call does not keep ever more arrays alive. A graph shows by the arrays that it holds."""

import gc
import time
import tracemalloc
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager

import numpy as np

from gradconform.core.binding.door import guarded
from gradconform.core.checks.trial import Trial
from gradconform.core.contract.results import Finding

Gauge = Callable[[], int]

FIRST_STRETCH = 2  # calls: all that code which keeps nothing pays for
# Further calls between readings, until one stretch keeps nothing. Together they outlast a cache of 1,024 entries.
STRETCHES = (4, 16, 128, 896)
PATIENCE_SECONDS, PATIENCE_BYTES = 20.0, 2**30  # of processor time and of kept memory: the most spent on waiting
ADVICE = "Keep a number or a detached summary instead, or give the cache a limit."


def check(trial: Trial) -> Iterator[Finding]:
    def call() -> None:
        trial.subject.gradient(trial.point, trial.cotangent)

    instruments = (guarded(trial.backend.meter).kept_bytes, _numpy_bytes)
    with ExitStack() as stack:
        gauges = [guarded(stack.enter_context, instrument()) for instrument in instruments]
        for _ in range(FIRST_STRETCH):
            call()
        if any(gauge() > 0 for gauge in gauges):
            gc.collect(generation=1)
        suspects = [instrument for instrument, gauge in zip(instruments, gauges, strict=True) if gauge() > 0]
    # One at a time, since each slows the call, and since an array can share its memory with NumPy and show on both.
    for instrument in suspects:
        with _old_objects_aside(), instrument() as gauge:
            rate, calls = _lasting_rate(gauge, call)
        if rate:
            message = f"Each call keeps {rate:,.0f} more bytes of arrays alive, even after {calls:,} calls."
            yield Finding(
                kind="memory-leak",
                message=message,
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

    for _ in range(FIRST_STRETCH):  # whatever keeps only the latest call's arrays now keeps counted ones
        patient_call()
    gc.collect(generation=1)
    for count in STRETCHES:
        rate = _rise(gauge, patient_call, count) / count
        if not is_patient():
            break
        if not rate:
            return 0.0, calls
    return _rise(gauge, call, STRETCHES[0]) / STRETCHES[0], calls + STRETCHES[0]


def _rise(gauge: Gauge, call: Callable[[], None], count: int) -> int:
    """What this many calls add to the gauge, garbage aside."""
    before = gauge()
    for _ in range(count):
        call()
    for generation in (1, 2):  # the young objects, and then all
        if gauge() <= before:
            return 0
        gc.collect(generation)
    return max(0, gauge() - before)


@contextmanager
def _old_objects_aside() -> Iterator[None]:
    """Spares the collector the frameworks' own objects, which take it a tenth of a second or more each time."""
    if gc.get_freeze_count():  # The program has set some aside itself, and they would come back with these.
        yield
        return
    gc.freeze()
    try:
        yield
    finally:
        gc.unfreeze()


@contextmanager
def _numpy_bytes() -> Iterator[Gauge]:
    def held() -> int:
        only_arrays = tracemalloc.DomainFilter(True, np.lib.tracemalloc_domain)
        return sum(trace.size for trace in tracemalloc.take_snapshot().filter_traces([only_arrays]).traces)

    with ExitStack() as stack:
        if not tracemalloc.is_tracing():
            tracemalloc.start()
            stack.callback(tracemalloc.stop)
        start = held()
        yield lambda: held() - start
