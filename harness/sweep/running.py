"""Checking every recorded function in workers, each at one input after another."""

from collections.abc import Generator, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor, as_completed
from contextlib import ExitStack
from dataclasses import replace
from queue import LifoQueue
from threading import Event
from typing import NamedTuple

from gradconform.core.contract.errors import DeviceLost, UsageError
from gradconform.core.contract.results import Result
from gradconform.sweep.checking import inside
from gradconform.sweep.checking.inside import Job, Planned
from gradconform.sweep.verdict import NEARBY, RECORDED, Order, Verdict
from gradconform.workers.pool import IMPORT_SECONDS, retire_if_bloated, workplace
from gradconform.workers.process import Died, Worker

MOST_DEATHS = 2  # of a worker on one function, before its other inputs are given up


class Checked(NamedTuple):
    function: str
    verdicts: list[tuple[str, Verdict]]  # each with its variant, of which several may have the same


def check_all(jobs: Sequence[Job], workers: int, timeout: float) -> Generator[Checked, None, None]:
    """Each function as it is finished. `timeout` is for one input."""
    idle, stopping, count = LifoQueue[Worker](), Event(), max(1, min(workers, len(jobs)))

    def check(job: Job) -> Checked:
        worker = idle.get()
        try:
            checked = Checked(job.function, list(_verdicts(job, worker, timeout)))
            retire_if_bloated(worker)
            return checked
        finally:
            idle.put(worker)

    with ExitStack() as stack:
        scratch = stack.enter_context(workplace(quick=True))
        for _ in range(count):
            idle.put(stack.enter_context(Worker(scratch, stopping.is_set)))
        threads = stack.enter_context(ThreadPoolExecutor(count))
        stack.callback(stopping.set)
        for future in as_completed([threads.submit(check, job) for job in jobs]):
            yield future.result()


def _verdicts(job: Job, worker: Worker, timeout: float) -> Iterator[tuple[str, Verdict]]:
    """A failing check is slow, and finds the same fault again. So each order is given up at its first failure."""
    steps, highest, is_decided, dead = _prepared(job, worker), Order.SECOND, False, set[int]()
    deaths = 0
    for number, step in enumerate(steps):
        is_recorded = step.variant == RECORDED
        if (step.variant == NEARBY and is_decided) or (step.source in dead and not is_recorded):
            continue
        try:
            verdict = worker.call(timeout, inside.check, job, number, highest)
        except (Died, DeviceLost) as death:
            yield step.variant, _lost(job, step, death)
            worker.end()
            if (deaths := deaths + 1) == MOST_DEATHS:
                return
            dead |= {step.source} if is_recorded else set()
            _prepared(job, worker)
            continue
        if verdict is None:
            continue
        if verdict.result and highest is Order.FIRST:
            skipped = {**verdict.result.not_checked, "second-order": "it has failed at another input"}
            verdict = replace(verdict, result=replace(verdict.result, not_checked=skipped))
        yield step.variant, verdict
        is_decided |= bool(verdict.result) or verdict.order is not None
        if verdict.order is not None and (verdict.script or is_recorded):
            if verdict.order < Order.SECOND:
                return
            highest = Order.FIRST


def _prepared(job: Job, worker: Worker) -> list[Planned]:
    try:
        return worker.call(2 * IMPORT_SECONDS, inside.prepare, job)
    except Died as death:
        raise UsageError(f"a worker cannot import {', '.join(job.packages)}: {death}\n{death.stack}".strip()) from death


def _lost(job: Job, step: Planned, death: Died | DeviceLost) -> Verdict:
    """Only a crash at an input that the tests use is held against the function. A made one may be forbidden."""
    is_slow, stack = getattr(death, "timed_out", False), getattr(death, "stack", "")
    advice = "; --gradconform-timeout allows more" * is_slow
    result = Result(status="inconclusive", reason=f"{death}{advice}", backend=step.backend, seed=job.seed)
    is_error = step.variant == RECORDED and not is_slow
    return Verdict(job.function, replace(result, status="error", traceback=stack) if is_error else result)
