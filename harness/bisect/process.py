"""Running other programs, so that they leave no process behind and no credential in their output."""

import os
import re
import subprocess
import tempfile
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

import psutil

TAIL_LINES = 15  # enough for the end of a compiler's or a resolver's complaint

# These would point a child at the user's own repository, or at the packages installed beside gradconform.
GIT_VARIABLES = ("GIT_DIR", "GIT_WORK_TREE", "GIT_INDEX_FILE", "GIT_COMMON_DIR", "GIT_OBJECT_DIRECTORY", "GIT_PREFIX")
HOST_VARIABLES = (*GIT_VARIABLES, "PYTHONPATH", "PYTHONHOME", "VIRTUAL_ENV", "CONDA_PREFIX")

URL_USER = re.compile(r"(?<=://)[^/\s]+@")
URL_QUERY = re.compile(r"(://[^\s?]+\?)[^\s`'\")]+")


@dataclass(frozen=True)
class Finished:
    """How a program ended."""

    code: int
    output: str  # both streams

    @property
    def tail(self) -> str:
        """The last lines of the output."""
        return "\n".join(self.output.strip().splitlines()[-TAIL_LINES:])


def child_environment(**variables: str) -> dict[str, str]:
    """This process's environment, certificates and proxies included, without what ties it to the host."""
    return {name: value for name, value in os.environ.items() if name not in HOST_VARIABLES} | variables


def run(
    command: str | Sequence[str | Path], env: Mapping[str, str], cwd: Path | None = None, timeout: float | None = None
) -> Finished:
    """Run a program, or a line of shell. Raises subprocess.TimeoutExpired once it and its children are stopped."""
    # A file, since a pipe would stay open for as long as any grandchild lived.
    with tempfile.TemporaryFile() as log:
        shell = isinstance(command, str)
        child = subprocess.Popen(
            command, shell=shell, env=env, cwd=cwd, stdin=subprocess.DEVNULL, stdout=log, stderr=log
        )
        try:
            code = child.wait(timeout)
        except BaseException:
            _kill_tree(child.pid)
            child.wait()
            raise
        log.seek(0)
        return Finished(code, redact(log.read().decode(errors="replace")))


def redact(text: str) -> str:
    """The text without the user name, password or query of any URL in it."""
    return URL_QUERY.sub(r"\1****", URL_USER.sub("****@", text))


def _kill_tree(pid: int) -> None:
    with suppress(psutil.NoSuchProcess):
        parent = psutil.Process(pid)
        for process in (parent, *parent.children(recursive=True)):
            with suppress(psutil.NoSuchProcess):
                process.kill()
