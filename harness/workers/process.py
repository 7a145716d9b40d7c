"""One worker: a `concurrent.futures` executor with a single process, so that its death breaks nothing else."""

import os
import signal
import tempfile
import time
from collections.abc import Callable, Iterator
from concurrent.futures import Future, ProcessPoolExecutor, wait
from concurrent.futures.process import BrokenProcessPool
from contextlib import contextmanager, suppress
from multiprocessing.context import SpawnContext, SpawnProcess
from pathlib import Path
from typing import Any, TypeVar

from gradconform.planning.plan import Task
from gradconform.workers import inside

POLL_SECONDS = 0.1  # how soon an interruption or a flood of output is noticed
GRACE_SECONDS = 5.0  # for a worker to end itself after its time limit
KEPT_BYTES, KEPT_LINES = 2000, 10  # of what a case printed, counted from the end
STACK_BYTES = 8000  # of a stack, which starts at the innermost call
FLOOD_BYTES = 2**20  # printed text is discarded whenever it has grown to this

T = TypeVar("T")


class Died(Exception):
    """The worker crashed, exited or ran out of time. The message says which."""

    def __init__(self, reason: str, stack: str, *, timed_out: bool) -> None:
        super().__init__(reason)
        self.stack = stack
        self.timed_out = timed_out


class Stopped(Exception):
    """The run was interrupted."""


class _Spawner(SpawnContext):
    """Starts processes afresh, never by forking, and keeps the last so that it can be killed and its end explained."""

    process: SpawnProcess | None = None

    def Process(self, *arguments: Any, **keywords: Any) -> SpawnProcess:  # type: ignore[override]
        self.process = SpawnProcess(*arguments, **keywords)
        return self.process


class Worker:
    """A process that starts on the first call, and again after it has ended. Used by one thread at a time."""

    def __init__(self, scratch: Path, stopping: Callable[[], bool]) -> None:
        self.history: list[Task] = []  # what this process has run
        self._stopping = stopping
        folder = Path(tempfile.mkdtemp(dir=scratch))
        self._printed, self._stacks = folder / "printed", folder / "stacks"
        self._printed.touch()
        self._discarded = b""  # the end of a flood
        self._spawner = _Spawner()
        self._executor: ProcessPoolExecutor | None = None

    def __enter__(self) -> "Worker":
        return self

    def __exit__(self, *_: object) -> None:
        self.end()

    def call(self, seconds: float, function: Callable[..., T], *arguments: Any) -> T:
        """What the function returns or raises in the process. Raises Died or Stopped if it does neither."""
        if self._stopping():
            raise Stopped
        self._discarded = b""
        for path in (self._printed, self._stacks):
            path.write_bytes(b"")
        if self._executor is None:
            paths = (str(self._printed), str(self._stacks))
            with _held("SIGHUP"):  # this starts multiprocessing's resource tracker, which a closed terminal would end
                self._executor = ProcessPoolExecutor(1, self._spawner, inside.start, paths)
        overran = False
        with suppress(BrokenProcessPool):
            with _held("SIGINT"):  # or Ctrl-C would make a worker print a traceback as it starts up
                future = self._executor.submit(inside.limited, seconds, function, *arguments)
            if not (overran := not self._await(future, seconds + GRACE_SECONDS)):
                return future.result()
        raise self._post_mortem(seconds, overran)

    def printed(self) -> str:
        """The end of what the last call printed."""
        data = (self._discarded + self._tail())[-KEPT_BYTES:]
        lines = data.decode(errors="replace").rstrip().splitlines()
        cut = len(data) == KEPT_BYTES or len(lines) > KEPT_LINES
        return "\n".join(["[...]"] * cut + lines[-KEPT_LINES:])

    def end(self) -> int | None:
        """End the process and any that it started. Returns its exit code."""
        executor, self._executor, self.history = self._executor, None, []
        process = self._spawner.process
        if executor is None or process is None or process.pid is None:
            return None
        process.kill()
        if os.name == "posix":
            with suppress(ProcessLookupError, PermissionError):  # the group is empty, or holds only the dead
                os.killpg(process.pid, signal.SIGKILL)
            # A child that left the group still holds the pipe that the executor watches.
            with open(os.devnull) as ended:
                os.dup2(ended.fileno(), process.sentinel, inheritable=False)
        executor.shutdown()
        return process.exitcode

    def _await(self, future: Future[T], seconds: float) -> bool:
        deadline = time.monotonic() + seconds
        while not wait([future], POLL_SECONDS).done and not self._stopping():
            if self._spawner.process and self._spawner.process.exitcode is not None:
                raise BrokenProcessPool  # which the executor does not notice while a forked child holds its pipes
            if time.monotonic() > deadline:
                return False
            if self._printed.stat().st_size > FLOOD_BYTES:
                self._discarded = self._tail()
                self._printed.write_bytes(b"")
        if self._stopping() and not (future.done() and future.exception() is None):
            self.end()
            raise Stopped
        return True

    def _tail(self) -> bytes:
        with self._printed.open("rb") as file:
            file.seek(max(0, file.seek(0, os.SEEK_END) - KEPT_BYTES))
            return file.read(KEPT_BYTES)

    def _post_mortem(self, seconds: float, overran: bool) -> Died:
        code = self.end() or 0
        stack = self._stacks.read_text(errors="replace")
        if timed_out := overran or stack.startswith("Timeout"):
            reason = f"timed out after {seconds:g} s"
        elif code < 0:
            reason = f"the process was killed by {_signal_name(-code)}"
        else:
            reason = f"the process exited with code {code}"
        return Died(reason, _own_frames(stack)[:STACK_BYTES], timed_out=timed_out)


@contextmanager
def _held(name: str) -> Iterator[None]:
    """Block a signal. A process that is started in here inherits the block."""
    if os.name != "posix":
        yield
        return
    previous = signal.pthread_sigmask(signal.SIG_BLOCK, {signal.Signals[name]})
    try:
        yield
    finally:
        signal.pthread_sigmask(signal.SIG_SETMASK, previous)


def _signal_name(number: int) -> str:
    try:
        return f"{signal.Signals(number).name} ({signal.strsignal(number)})"
    except ValueError:
        return f"signal {number}"


def _own_frames(dump: str) -> str:
    """The stack of the thread that ran the case, without the frames of the harness."""
    for block in dump.split("\n\n"):
        frames, found, _ = block.partition(f'  File "{inside.__file__}"')
        if found and "_end_with_parent" not in block:
            lines = frames.partition("(most recent call first):\n")[2].splitlines()
            theirs = [line for line in lines if inside.HARNESS_FOLDER not in line]
            return "\n".join(["Stack (most recent call first):", *(theirs or lines)])
    return dump.partition("\nExtension modules:")[0].strip()
