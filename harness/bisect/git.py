"""Reading the user's repository, and checking its commits out elsewhere. Nothing here writes to it."""

import os
import shutil
import subprocess
from datetime import datetime, timezone
from pathlib import Path

from gradconform.bisect.process import child_environment, redact
from gradconform.bisect.verdict import Untestable
from gradconform.core.errors import UsageError

SUBMODULE_MODE = "160000"  # how a tree marks an entry as a commit of another repository


class GitError(Untestable):
    """git failed. The message is its own."""


class Repository:
    """A git repository, given by any folder inside it."""

    def __init__(self, folder: Path) -> None:
        if shutil.which("git") is None:
            raise UsageError("--repo needs git, which is not installed")
        if not folder.is_dir():
            raise UsageError(f"--repo takes the folder of a git clone, and {redact(str(folder))} is not a folder")
        self.folder = folder.resolve()
        try:
            self._git_dir = self.folder / _git(self.folder, "rev-parse", "--git-common-dir")
            self._prefix = _git(self.folder, "rev-parse", "--show-prefix")
        except GitError as error:
            raise UsageError(f"{folder} cannot be read as a git repository: {error}") from error

    def resolve(self, revision: str) -> str:
        """The full hash of a commit."""
        try:
            return _git(self.folder, "rev-parse", "--verify", "--end-of-options", f"{revision}^{{commit}}")
        except GitError as error:
            raise UsageError(f"{revision!r} names no commit in {self.folder}") from error

    def date(self, commit: str) -> datetime:
        """When the commit was committed."""
        return datetime.fromtimestamp(int(self._show(commit, "%ct")), timezone.utc)

    def subject(self, commit: str) -> str:
        """The first line of the commit's message."""
        return self._show(commit, "%s")

    def parents(self, commit: str) -> list[str]:
        """The commit's parents, the first parent first."""
        return self._show(commit, "%P").split()

    def merge_base(self, first: str, second: str) -> str | None:
        """The latest ancestor that two commits share."""
        try:
            return _git(self.folder, "merge-base", first, second)
        except GitError:
            return None

    def commits(self, base: str, tip: str) -> list[str]:
        """The commits that `tip` has and `base` lacks, parents before their children."""
        return _git(self.folder, "rev-list", "--topo-order", "--reverse", tip, f"^{base}", "--").split()

    def path(self, base: str | None, tip: str) -> list[str]:
        """A chain of parents from an ancestor (or the root) to `tip`, through first parents where it can be."""
        span = ["--first-parent", tip] if base is None else ["--ancestry-path", tip, f"^{base}"]
        rows = (row.split() for row in _git(self.folder, "rev-list", "--parents", *span, "--").splitlines())
        parents = {commit: others for commit, *others in rows}
        chain = [tip]
        while step := next((p for p in parents.get(chain[-1], ()) if p in parents or p == base), None):
            chain.append(step)
        return chain[::-1]

    def files(self, commit: str) -> list[str]:
        """The paths in the commit that lie under the given folder, relative to it."""
        return _git(self.folder, "ls-tree", "-r", "-z", "--name-only", commit).split("\0")

    def check_out(self, commit: str, target: Path) -> Path:
        """Make a new clone at the commit, and return the counterpart of the given folder in it."""
        # A shared clone reads the objects in place, so it costs only the checked-out files.
        _git(target.parent, "clone", "--quiet", "--shared", "--no-checkout", "--", str(self._git_dir), str(target))
        _git(target, "checkout", "--quiet", "--detach", commit)
        if (target / ".gitmodules").exists():
            self._check_out_submodules(target)
        return target / self._prefix

    def _check_out_submodules(self, clone: Path) -> None:
        """Take each from the user's own copy if that has the commit, and from its URL if not."""
        top = self.folder.joinpath(*[".."] * self._prefix.count("/"))
        for entry in _git(clone, "ls-tree", "-r", "-z", "HEAD").split("\0"):
            if not entry.startswith(SUBMODULE_MODE):
                continue
            header, _, path = entry.partition("\t")
            try:
                Repository(top / path).check_out(header.split()[2], clone / path)
            except (GitError, UsageError):
                shutil.rmtree(clone / path, ignore_errors=True)
                _git(clone, "submodule", "update", "--init", "--recursive", "--", path)

    def _show(self, commit: str, form: str) -> str:
        return _git(self.folder, "show", "--no-patch", "--no-show-signature", f"--format={form}", commit, "--")


def _git(folder: Path, *arguments: str) -> str:
    done = subprocess.run(
        ["git", "-c", f"core.hooksPath={os.devnull}", *arguments],
        cwd=folder,
        env=child_environment(GIT_OPTIONAL_LOCKS="0", GIT_TERMINAL_PROMPT="0"),
        stdin=subprocess.DEVNULL,
        capture_output=True,
        encoding="utf-8",
        errors="replace",
    )
    if done.returncode:
        raise GitError(redact(f"git {arguments[0]} failed: {done.stderr.strip()}"))
    return done.stdout.rstrip("\n")
