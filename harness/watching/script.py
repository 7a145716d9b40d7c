"""Running a script or a module under watch, as `python` itself would run it."""

import importlib.util
import multiprocessing
import os
import runpy
import sys
import traceback
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from types import FrameType, ModuleType, TracebackType

import wrapt

from gradconform.backends.patching import passed_on
from gradconform.core.binding import frames
from gradconform.core.contract.errors import UsageError, summarise
from gradconform.core.contract.results import Result
from gradconform.watching.watched import WATCHED_BACKEND, WATCHING, Watched, case_id

WORKER_SECONDS = 5  # for one to end when it is asked to, as long as a DataLoader gives it
AFTERWARDS = "watch/script"  # the case of an error that comes after the last named step


class Finished(BaseException):
    """Ends the script. It is no Exception, so that the script does not take it for one of its own."""


@dataclass(frozen=True)
class Script:
    name: str  # of a file, or of a module
    arguments: Sequence[str] = ()
    is_module: bool = False

    @property
    def words(self) -> list[str]:
        """What follows `python` in its command."""
        return [*["-m"] * self.is_module, self.name, *self.arguments]

    def require(self) -> None:
        """Raise UsageError unless it is there. A module's package is not imported for this."""
        if not self.is_module and not os.path.isfile(self.name):
            raise UsageError(f"{self.name} is not a file. To watch a module, write -m before its name.")
        top = self.name.partition(".")[0]
        if self.is_module and not (top.isidentifier() and (_is_here(top) or importlib.util.find_spec(top))):
            raise UsageError(f"there is no module {self.name}")

    def run(self) -> None:
        sys.argv[:] = [self.name, *self.arguments]
        if not getattr(sys.flags, "safe_path", sys.flags.isolated):
            del sys.path[0]  # the folder of gradconform's own command
        sys.path.insert(0, os.getcwd() if self.is_module else os.path.dirname(os.path.realpath(self.name)))
        if self.is_module:
            passed_on(runpy.run_module, self.name, run_name="__main__", alter_sys=True)
            return
        main = sys.modules["__main__"] = ModuleType("__main__")
        main.__file__ = os.path.abspath(self.name)
        passed_on(exec, passed_on(compile, Path(self.name).read_bytes(), main.__file__, "exec"), vars(main))


def run_watched(script: Script, watched: Watched, *, keeps_going: bool) -> Result | None:
    """Returns an error if the script has raised or exited with one, after showing that as Python would."""
    is_over = has_finished = False

    def end_if_done() -> None:
        nonlocal has_finished
        if has_finished := not keeps_going and bool(watched.refusal or not watched.pending):
            raise Finished

    def start(_: object) -> None:
        if not is_over:
            watched.start()

    watched.on_step = end_if_done
    # The script may set variables that torch reads as it loads, so it is the script that imports torch.
    wrapt.register_post_import_hook(start, WATCHED_BACKEND)
    try:
        script.run()
    except (Exception, Finished, SystemExit) as error:  # noqa: BLE001  It is the script's.
        if not has_finished:  # Otherwise its clean-up has failed only because it was ended.
            return _shown(error, watched)
        for worker in multiprocessing.active_children():
            worker.terminate()
            worker.join(WORKER_SECONDS)
            worker.kill()
    finally:
        is_over = True
        watched.stop()
    return None


def _shown(error: BaseException, watched: Watched) -> Result | None:
    if isinstance(error, SystemExit):
        if error.code and not isinstance(error.code, int):
            print(error.code, file=sys.stderr)
        return _error(watched, f"the script exited with {error.code!r}", "") if error.code else None
    if _is_our_own(error):
        raise error
    error.__traceback__ = _without_our_frames(error.__traceback__)
    sys.excepthook(type(error), error, error.__traceback__)
    return _error(watched, summarise(error), "".join(traceback.format_exception(error)))


def _is_our_own(error: BaseException) -> bool:
    """Whether the last code but torch's and Python's to run was gradconform's, and was not just passing a call on."""
    for frame, _ in reversed(list(traceback.walk_tb(error.__traceback__))):
        if _is_ours(frame):
            return frame.f_code is not passed_on.__code__
        if frames.owner(frame.f_code.co_filename) is not frames.Owner.MACHINERY:
            break
    return False


def _without_our_frames(entry: TracebackType | None) -> TracebackType | None:
    entries = []
    while entry:
        if not (_is_ours(entry.tb_frame) or entry.tb_frame.f_globals.get("__name__") in WATCHING.dispatchers):
            entries.append(entry)
        entry = entry.tb_next
    for one in reversed(entries):
        entry = TracebackType(entry, one.tb_frame, one.tb_lasti, one.tb_lineno)
    return entry


def _is_ours(frame: FrameType) -> bool:
    return str(frame.f_globals.get("__name__")).startswith("gradconform.")


def _error(watched: Watched, reason: str, stack: str) -> Result:
    case = case_id(watched.pending[0]) if watched.pending else AFTERWARDS
    return Result(status="error", reason=reason, traceback=stack, case=case, backend=WATCHED_BACKEND)


def _is_here(name: str) -> bool:
    return os.path.isdir(name) or os.path.isfile(f"{name}.py")
