"""Running many tasks on several workers, and confirming each surprise in a fresh process."""

import math
import os
import tempfile
import time
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import replace
from functools import partial
from pathlib import Path
from queue import LifoQueue, SimpleQueue
from threading import Lock, Semaphore
from unittest import mock

from gradconform.core.contract.errors import DeviceLost, UsageError, summarise
from gradconform.core.contract.results import Result
from gradconform.planning.expectations.judge import Judge
from gradconform.planning.plan import Origin, Task, family_of
from gradconform.planning.project import MAX_TIMEOUT
from gradconform.planning.settings import Settings
from gradconform.profiles import PROFILES
from gradconform.reports.outcomes import diagnosis
from gradconform.reports.run import Record
from gradconform.run.registry import backend_target
from gradconform.workers import inside
from gradconform.workers.interference import explain_difference, find_cause
from gradconform.workers.process import Died, Stopped, Worker
from gradconform.workers.survey import Survey, survey

IMPORT_SECONDS = 60.0  # what importing cases or a framework may take, on top of the time limit
MAX_SEARCHES = 5  # for the case that spoilt another; each search starts several processes
MOST_GROWTH = 2**31  # bytes that a worker may gain after its first result, before a new one takes its place
# Unless the user has set them. One thread each stops workers from fighting over the cores, and keeps the order of
# floating-point sums the same for any number of workers.
WORKER_ENVIRONMENT = {
    "OMP_NUM_THREADS": "1",
    "OPENBLAS_NUM_THREADS": "1",
    "MKL_NUM_THREADS": "1",
    "VECLIB_MAXIMUM_THREADS": "1",
    "PYTHONHASHSEED": "0",
}


def usable_cores() -> int:
    """How many cores this process may run on."""
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


@contextmanager
def workplace(*, quick: bool) -> Iterator[Path]:
    """The environment that workers are started in, and a folder for their files."""
    environment = dict(WORKER_ENVIRONMENT)
    for profile in PROFILES.values():
        environment |= {**profile.worker_environment, **(profile.quick_environment() if quick else {})}
    # Libraries read these as they load, which is before any code of ours runs in a spawned process.
    with (
        tempfile.TemporaryDirectory(prefix="gradconform-") as scratch,
        mock.patch.dict(os.environ, environment | dict(os.environ)),
    ):
        yield Path(scratch)


class Pool:
    """Workers that are started when first needed, reused, and all ended when the `with` block is left."""

    def __init__(self, settings: Settings, timeout: float, *, quick: bool = False) -> None:
        """With `quick`, the frameworks are set up for many tiny programs, and not as their users would run them."""
        self.settings = settings
        self._quick = quick
        self.timeout = timeout
        self.misuses: dict[str, str] = {}  # by case id, the UsageError that a case itself gave
        self.sources: Mapping[str, str] = {}  # a digest of each of the user's files that a worker has read
        self._sources_lock = Lock()
        self._stopping = False
        self._exit_first = self._has_failed = False
        self._origins: list[Origin] = []
        self._searches = Semaphore(MAX_SEARCHES)
        self._idle: LifoQueue[Worker] = LifoQueue()
        self._cleanup = ExitStack()

    def __enter__(self) -> "Pool":
        self._scratch = self._cleanup.enter_context(workplace(quick=self._quick))
        self._first = self._cleanup.enter_context(self._worker())
        return self

    def __exit__(self, *_: object) -> None:
        self._cleanup.close()

    def stop(self) -> None:
        """Abandon the unfinished tasks. Safe in a signal handler."""
        self._stopping = True

    def survey(self, paths: Sequence[str], suites: Sequence[str]) -> Survey:
        """The cases in these files and suites."""
        found = survey(self._first, self.timeout + IMPORT_SECONDS, paths, suites, self.settings)
        self._origins = list(dict.fromkeys(case.origin for case in found.cases))
        self.sources = found.sources
        return found

    def run(self, tasks: Sequence[Task], judge: Judge, jobs: int, *, exit_first: bool = False) -> Iterator[Record]:
        """The record of each task as it finishes, until `stop`, or with `exit_first` until one is unexpected."""
        jobs, self._exit_first = max(1, min(jobs, len(tasks))), exit_first
        for worker in (*(self._cleanup.enter_context(self._worker()) for _ in range(jobs - 1)), self._first):
            self._idle.put(worker)
        finished: SimpleQueue[Record | None] = SimpleQueue()  # None marks the end of a batch
        with ThreadPoolExecutor(jobs) as threads:
            futures = [threads.submit(self._run_batch, batch, judge, finished.put) for batch in _batches(tasks, jobs)]
            try:
                for _ in futures:
                    yield from iter(finished.get, None)
            except BaseException:
                self.stop()
                raise
        self._has_failed = False
        for future in futures:
            future.result()

    def write_reproducers(self, results: Sequence[Result], folder: Path) -> tuple[list[Path], list[str]]:
        """The scripts written, and a line on each finding that got none. Writing one runs its framework."""
        failures = sum(result.status == "fail" for result in results)
        seconds = min(IMPORT_SECONDS + self.timeout * failures, MAX_TIMEOUT)
        try:
            with self._worker() as fresh:
                return fresh.call(seconds, inside.reproduce, results, folder)
        except Died as death:
            raise UsageError(f"the reproducers could not all be written: {death}") from death

    def _worker(self) -> Worker:
        return Worker(self._scratch, lambda: self._stopping or self._has_failed)

    def _run_batch(self, batch: Sequence[Task], judge: Judge, deliver: Callable[[Record | None], None]) -> None:
        worker = self._idle.get()
        try:
            with suppress(Stopped):
                for task in batch:
                    deliver(record := self._confirmed(worker, task, judge))
                    if self._exit_first and record.unexpected:
                        self._has_failed = True
                if worker.history:
                    retire_if_bloated(worker)
        except BaseException:
            self.stop()
            raise
        finally:
            self._idle.put(worker)
            deliver(None)

    def _confirmed(self, worker: Worker, task: Task, judge: Judge) -> Record:
        """The task's record. A fault that a fresh process does not show still counts, unless another case caused it."""
        history = list(worker.history)
        first = self._attempt(worker, task, judge, self._origins)
        undecided = bool(task.case.origin.path) and first.outcome in ("inconclusive", "unsupported")
        was_alone = not history and len(self._origins) == 1
        settled = task.case.id in self.misuses or (was_alone and first.result.seconds >= self.timeout)
        if settled or not (first.unexpected or undecided):
            return first
        try:
            with self._worker() as fresh:
                second = self._attempt(fresh, task, judge, [task.case.origin])
        except Stopped:
            return replace(first, note="The run was stopped before a fresh process could confirm this.")
        if diagnosis(second.result) == diagnosis(first.result) and second.unexpected == first.unexpected:
            return second
        worker.end()
        cause = None
        if not was_alone and self._searches.acquire(blocking=False):
            with suppress(Stopped):
                cause = find_cause(history, partial(self._recurs, task, first, judge))
        note = explain_difference(first.result, second.result, history, cause)
        saw_fault = first.unexpected and first.result.status in ("fail", "error")
        if saw_fault and not second.unexpected and (judge.strict or not cause):
            return replace(first, note=f"{note} The first result counts.")
        return replace(second, note=f"{note} That is the result which counts.")

    def _recurs(self, task: Task, first: Record, judge: Judge, earlier: Sequence[Task] | None) -> bool:
        origins = [task.case.origin] if earlier is None else self._origins
        with self._worker() as fresh:
            last = [self._attempt(fresh, one, judge, origins) for one in (*(earlier or ()), task)][-1]
        return diagnosis(last.result) == diagnosis(first.result)

    def _attempt(self, worker: Worker, task: Task, judge: Judge, origins: Sequence[Origin]) -> Record:
        """Run the task once. Every long-lived worker imports all the origins, so that all of them are alike."""
        version, crash = ("", None) if task.backend in task.case.unknown else self._prepare(worker, task, origins)
        replay = task.replay(self.settings)
        worker.history.append(task)
        started, is_spoilt = time.monotonic(), False
        try:
            if crash:
                raise crash
            backend_target(task.backend)  # A case may name one that does not exist.
            result = worker.call(self.timeout, inside.check, task, self.settings)
            self._note_sources(worker, task)
        except Died as death:
            result = task.error(self.settings, str(death), traceback=death.stack)
            if death.timed_out:
                replay = task.replay(self.settings, "--timeout", f"{self.timeout:g}")
        except DeviceLost as error:
            result, is_spoilt = task.error(self.settings, str(error)), True
        except UsageError as error:
            self.misuses[task.case.id] = str(error)
            result = task.error(self.settings, str(error))
        except Stopped:
            raise
        except Exception as error:  # noqa: BLE001  # only pickling is left to raise, and it runs the user's objects
            result = task.error(self.settings, f"the result could not leave its worker: {summarise(error)}")
        seconds = result.seconds or time.monotonic() - started
        result = replace(result, version=result.version or version, seconds=seconds, replay=replay)
        record = judge.marked(result, task.case)
        record = record if result.status == "pass" else replace(record, printed=worker.printed())
        if is_spoilt:
            worker.end()
        return record

    def _note_sources(self, worker: Worker, task: Task) -> None:
        """A builder may import its model only when it is called."""
        with suppress(Stopped):  # the finished result must still be delivered
            if task.case.origin.path and (news := worker.call(IMPORT_SECONDS, inside.new_sources)):
                with self._sources_lock:
                    self.sources = {**news, **self.sources}

    def _prepare(self, worker: Worker, task: Task, origins: Sequence[Origin]) -> tuple[str, Died | None]:
        """The framework's version, and the death of the process if only a second one could load the task."""
        arguments = (
            self.timeout + IMPORT_SECONDS,
            inside.prepare,
            origins,
            task.backend,
            self.settings.seed,
            self.timeout,
        )
        crash = None
        try:
            with suppress(UsageError):
                return worker.call(*arguments), None
        except Died as death:
            crash = death
        worker.end()  # an earlier case may have left it broken, so only a new process's failure counts
        try:
            return worker.call(*arguments), crash
        except Died as death:
            raise UsageError(f"{task} cannot be loaded: {death}\n{death.stack or worker.printed()}") from death


def retire_if_bloated(worker: Worker) -> None:
    """A framework may keep all that it has compiled, which over thousands of cases is gigabytes."""
    with suppress(Died):
        if worker.call(IMPORT_SECONDS, inside.memory_growth) > MOST_GROWTH:
            worker.end()


def _batches(tasks: Sequence[Task], jobs: int) -> list[list[Task]]:
    """The variants of one case on one backend go to one worker, which then compiles their kernels only once."""
    families: dict[tuple[str, str], list[Task]] = defaultdict(list)
    for task in tasks:
        families[family_of(task.case.id), task.backend].append(task)
    most = math.ceil(len(tasks) / jobs)  # so that one large family still keeps every worker busy
    return [family[start : start + most] for family in families.values() for start in range(0, len(family), most)]
