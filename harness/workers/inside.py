"""What runs inside a worker. Only here are cases and frameworks imported."""

import faulthandler
import multiprocessing
import os
import random
import signal
import sys
import threading
import traceback
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import cache, partial
from importlib.util import find_spec
from operator import attrgetter
from pathlib import Path
from types import ModuleType
from typing import Any, TypeVar

import numpy as np
import psutil
from wrapt import register_post_import_hook

from gradconform import cases as suites
from gradconform.core.binding.frames import Owner, owner
from gradconform.core.contract.case import Case
from gradconform.core.contract.errors import UsageError, summarise
from gradconform.core.contract.results import Result
from gradconform.planning.discovery import Loader
from gradconform.planning.earlier import digests
from gradconform.planning.plan import Listing, Origin, Task
from gradconform.planning.settings import Settings
from gradconform.profiles import PROFILES
from gradconform.reports.shell import relative
from gradconform.run import reads
from gradconform.run.loading import is_skip, load_file, load_suite
from gradconform.run.registry import load_backend
from gradconform.run.runner import run_case

TIGHT_TIMEOUT = 60.0  # seconds; under this, a framework's one-off costs could decide which case times out
HARNESS_FOLDER = os.path.dirname(os.path.dirname(__file__)) + os.sep
SUITES_FOLDER = os.path.dirname(suites.__file__)

T = TypeVar("T")


@dataclass
class _State:
    """What a worker keeps from one call to the next."""

    stacks: int = -1  # the descriptor that the stack goes to after a crash or a time-out
    folder: str = ""
    first_memory: int = 0  # bytes resident when the first result was ready
    own_modules: set[str] = field(default_factory=set)
    digested: set[str] = field(default_factory=set)  # the files that `new_sources` has looked at
    loader: Loader = field(default_factory=Loader)
    cases: dict[Origin, dict[str, Case]] = field(default_factory=dict)


_state = _State()


def start(printed_path: str, stacks_path: str) -> None:
    """Detach from the terminal. Results go back on the executor's own pipe, so nothing printed can spoil them."""
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    if os.name == "posix":
        signal.pthread_sigmask(signal.SIG_UNBLOCK, {signal.SIGINT})
        os.setsid()  # so that the processes a case starts can be ended with it
    printed = os.open(printed_path, os.O_WRONLY | os.O_APPEND)
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    for descriptor in (1, 2):
        os.dup2(printed, descriptor)
    # New objects, since those of a Windows console can write only to a console.
    sys.stdout, sys.stderr = (
        os.fdopen(descriptor, "w", buffering=1, encoding="utf-8", errors="backslashreplace", closefd=False)
        for descriptor in (1, 2)
    )
    _state.stacks = os.open(stacks_path, os.O_WRONLY | os.O_APPEND)
    _state.folder = os.getcwd()
    _state.own_modules = set(sys.modules)
    sys.path.append(_state.folder)
    faulthandler.enable(_state.stacks, all_threads=False)
    threading.Thread(target=_end_with_parent, daemon=True).start()


def limited(seconds: float, function: Callable[..., T], *arguments: Any) -> T:
    """Call the function, and end this process if it overruns. The timer needs no interpreter lock to do so."""
    faulthandler.dump_traceback_later(seconds, exit=True, file=_state.stacks)
    try:
        return function(*arguments)
    finally:
        faulthandler.cancel_dump_traceback_later()
        os.chdir(_state.folder)
        with suppress(Exception):  # a case may have replaced the stream with an object of its own
            sys.stdout.flush()


def list_suites(names: Sequence[str], seed: int) -> list[Listing]:
    """Import built-in suites, and describe their cases."""
    origins = [Origin(suite=suite) for suite in names]
    return [Listing.of(case, origin) for origin in origins for case in _load(origin, seed).values()]


def list_file(file: Path, seed: int) -> tuple[list[Listing], bool]:
    """Import a file, and describe the cases that no earlier one had. Also says whether it has any at all."""
    reads.watch()
    _seed_imports(seed)
    (cases, has_cases), origin = _state.loader.load(file), Origin(path=str(file))
    _state.cases[origin] = {case.id: case for case in cases}
    return [Listing.of(case, origin) for case in cases], has_cases


def require_modules(modules: Sequence[str]) -> None:
    """Refuse an --after-import that does not exist. Each case would too, but only after starting two interpreters."""
    for module in modules:
        package = module.partition(".")[0]
        if package.isidentifier() and package not in sys.modules and find_spec(package) is None:
            raise UsageError(f"--after-import {module}: there is no module named {package!r}")


def new_sources() -> dict[str, str]:
    """A digest of each of the user's own files that has been read since the last call."""
    news = reads.paths() - _state.digested
    _state.digested |= news
    return digests(relative(file, _state.folder) for file in news if _is_users(Path(file)))


def _is_users(file: Path) -> bool:
    """Code that is not installed, or data that lies in the working folder or beside a file of cases."""
    if not os.path.isfile(file) or owner(str(file)) is not Owner.USER or file.is_relative_to(SUITES_FOLDER):
        return False
    folders = [_state.folder, *(os.path.dirname(os.path.abspath(one.path)) for one in _state.cases if one.path)]
    inside = [file.relative_to(folder).parts for folder in folders if file.is_relative_to(folder)]
    is_data = any(not any(part.startswith(".") or part.endswith("-info") for part in parts) for parts in inside)
    return file.suffix.lower() == ".py" or is_data


def imported_modules() -> set[str]:
    """The top-level modules that have been imported since the worker started."""
    return {name.partition(".")[0] for name in sys.modules} - _state.own_modules


def prepare(origins: Sequence[Origin], backend: str, seed: int, timeout: float) -> str:
    """Do the importing that a task needs, so that it does not count against the time limit. Returns the version."""
    for origin in origins:
        if origin not in _state.cases:
            _load(origin, seed)
            os.chdir(_state.folder)
    version = load_backend(backend).version
    if timeout < TIGHT_TIMEOUT:
        _warm_up(backend)
    return version


@cache
def _warm_up(backend: str) -> None:
    """Get a framework's first derivative out of the way, which takes seconds of importing that later ones do not."""
    # The outcome is dropped, since the real case will meet and report whatever is broken.
    _outcome(Case(id="warm-up", build=lambda xp: (lambda x: x * x, (np.array([0.5, 1.5]),))), backend, Settings())


def check(task: Task, settings: Settings) -> Result:
    """The task's result, whatever it raises, unless that is UsageError."""
    case = _state.cases[task.case.origin].get(task.case.id)
    if case is None:
        raise UsageError(f"{task.case.origin} does not declare {task.case.id} every time that it is imported")
    _seed_globals(settings.seed)
    outcome = _outcome(case, task.backend, settings)
    _state.first_memory = _state.first_memory or _resident_memory()
    if isinstance(outcome, Result):
        return outcome
    if isinstance(outcome, UsageError):
        raise outcome
    if is_skip(outcome):
        return replace(task.error(settings, f"the case skips itself: {outcome}"), status="unsupported")
    reason = f"the case called sys.exit({outcome.code!r})" if isinstance(outcome, SystemExit) else summarise(outcome)
    report = traceback.TracebackException.from_exception(outcome)
    theirs = [frame for frame in report.stack if not frame.filename.startswith(HARNESS_FOLDER)]
    report.stack[:] = theirs or report.stack
    return task.error(settings, reason, traceback="".join(report.format()))


def _outcome(case: Case, backend: str, settings: Settings) -> Result | BaseException:
    try:
        return run_case(case, backend, timeout=None, **settings.keywords())  # `limited` keeps the time
    except BaseException as error:  # noqa: BLE001  # a worker outlives any case; this is an error, never a verdict
        return error


def memory_growth() -> int:
    """By how many bytes this process's resident memory has grown since its first result."""
    return _resident_memory() - _state.first_memory


def reproduce(results: Sequence[Result], folder: Path) -> tuple[list[Path], list[str]]:
    """Write standalone scripts for these results."""
    from gradconform.reproducers import write_reproducers

    return write_reproducers(results, folder)


def _load(origin: Origin, seed: int) -> dict[str, Case]:
    if origin.path:
        reads.watch()
    _seed_imports(seed)
    cases = load_suite(origin.suite) if origin.suite else load_file(Path(origin.path))
    _state.cases[origin] = {case.id: case for case in cases}
    return _state.cases[origin]


def _resident_memory() -> int:
    return psutil.Process().memory_info().rss


def _seed_globals(seed: int) -> None:
    """Make unseeded random data the same in every worker, whatever ran there before."""
    random.seed(seed)
    np.random.seed(seed)


def _seed_imports(seed: int) -> None:
    """The same for the data that a file draws as it is imported, before any backend has seeded its framework."""
    _seed_globals(seed)
    for module, _, name in (one.seeding.partition(":") for one in PROFILES.values() if one.seeding):
        # It runs at once if the framework is loaded, and otherwise as soon as the user's file has imported it.
        register_post_import_hook(partial(_seed_framework, name, seed), module)


def _seed_framework(name: str, seed: int, module: ModuleType) -> None:
    attrgetter(name)(module)(seed)


def _end_with_parent() -> None:
    parent = multiprocessing.parent_process()
    assert parent is not None
    parent.join()
    if os.name == "posix":
        os.killpg(0, signal.SIGKILL)
    os._exit(1)
