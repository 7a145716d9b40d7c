"""The scratch folder of one search. It is removed at the end, or by the next search if this one is killed."""

import importlib.util
import os
import shutil
import stat
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from importlib import metadata
from pathlib import Path

from filelock import FileLock, Timeout

from gradconform.core.contract.errors import UsageError

# In an editable install these lie in four separate folders.
OWN_PACKAGES = ("gradconform", "gradconform.backends", "gradconform.cases", "gradconform.reports")
PREFIX = "gradconform-search-"  # --cache-dir may name a folder that holds the user's own files too


@contextmanager
def scratch_folder(cache: Path) -> Iterator[Path]:
    """A new folder under the cache. The system's temporary folder is often too small, or held in memory."""
    parent = cache / "scratch"
    try:
        parent.mkdir(parents=True, exist_ok=True)
        with FileLock(cache / "scratch.lock"):
            _remove_abandoned(parent)
            folder = Path(tempfile.mkdtemp(prefix=PREFIX, dir=parent))
            in_use = FileLock(folder / "lock")
            in_use.acquire()
    except OSError as error:
        raise UsageError(f"the cache folder {cache} cannot be used ({error.strerror}); pass --cache-dir") from error
    try:
        yield folder
    finally:
        in_use.release()
        remove(folder)


def copy_gradconform(target: Path) -> None:
    """Make a folder from which gradconform, and nothing else that is installed beside it, can be imported."""
    for name in OWN_PACKAGES:
        spec = importlib.util.find_spec(name)
        assert spec is not None
        assert spec.origin is not None
        copy = target.joinpath(*name.split("."))
        if not copy.exists():
            shutil.copytree(Path(spec.origin).parent, copy)  # with its bytecode, or every probe would compile it
    own, info = metadata.distribution("gradconform"), target / "gradconform-0.dist-info"
    info.mkdir()  # its entry points are how `check` finds a backend, and pytest the plugin
    (info / "METADATA").write_text(f"Metadata-Version: 2.1\nName: gradconform\nVersion: {own.version}\n", "utf-8")
    (info / "entry_points.txt").write_text(own.read_text("entry_points.txt") or "", "utf-8")


def size_of(folder: Path) -> int:
    """The bytes in the files under a folder."""
    return sum(os.lstat(Path(parent, name)).st_size for parent, _, names in os.walk(folder) for name in names)


def remove(folder: Path) -> None:
    """Delete a folder, even where git or a build has left parts of it read-only."""
    shutil.rmtree(folder, ignore_errors=True)
    for parent, folders, files in os.walk(folder):
        for path in (Path(parent, name) for name in (*folders, *files)):
            if not path.is_symlink():
                with suppress(OSError):
                    path.chmod(stat.S_IRWXU)
    shutil.rmtree(folder, ignore_errors=True)


def _remove_abandoned(parent: Path) -> None:
    for folder in parent.glob(f"{PREFIX}*"):
        try:
            with FileLock(folder / "lock", timeout=0):
                pass
        except (Timeout, OSError):
            continue
        remove(folder)
