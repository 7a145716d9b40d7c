"""Reading the user's repository, and checking its commits out elsewhere. Nothing here writes to it."""

import os
import re
import shutil
import subprocess
from contextlib import suppress
from datetime import datetime, timezone
from pathlib import Path

from gradconform.bisect.process import child_environment, redact
from gradconform.bisect.verdict import Untestable
from gradconform.core.contract.errors import UsageError

SUBMODULE_MODE = "160000"  # how a tree marks an entry as a commit of another repository
CONFIG_ESCAPES = str.maketrans({"\\": "\\\\", '"': '\\"', "\n": "\\n"})
REMOTE_URL = re.compile(r"remote\..+\.url")
FETCH_SETTING = re.compile(r"(remote|url|http|credential|filter|lfs)\.|core\.sshcommand|submodule\..+\.url")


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
        self._share_with(target)
        _git(target, "checkout", "--quiet", "--detach", commit)
        if missing := _git(target, "ls-files", "--deleted"):  # git checkout succeeds even if it cannot read a file
            raise GitError(f"{missing.splitlines()[0]} cannot be checked out: the clone lacks it, and cannot fetch it")
        if (target / ".gitmodules").exists():
            self._check_out_submodules(target)
        return target / self._prefix

    @property
    def _top(self) -> Path:
        return self.folder.joinpath(*[".."] * self._prefix.count("/")).resolve()

    def _share_with(self, target: Path) -> None:
        """Make a repository that reads this one's objects in place, and fetches what they lack from the same remotes.

        `git clone --shared` will not do: it loses a partial clone's remote, and most of a shallow clone's commits.
        """
        object_format = _git(self.folder, "rev-parse", "--show-object-format")
        _git(self.folder, "init", "--quiet", "--template=", f"--object-format={object_format}", "--", str(target))
        own = target / ".git"
        (own / "objects/info/alternates").write_bytes(os.fsencode(self._git_dir / "objects") + b"\n")
        if (self._git_dir / "shallow").exists():
            shutil.copyfile(self._git_dir / "shallow", own / "shallow")
        with (own / "config").open("a", encoding="utf-8") as config:  # not as arguments, which `ps` would show
            config.writelines(_config_entry(key, value) for key, value in self._fetch_settings())
        tags = _git(self.folder, "for-each-ref", "--format=create %(refname) %(objectname)", "refs/tags")
        _git(target, "update-ref", "--stdin", given=f"{tags}\n" if tags else "")  # builds take their version from them

    def _fetch_settings(self) -> list[tuple[str, str]]:
        """How this repository reaches its remotes. A submodule's relative URL is resolved against `origin`."""
        entries = (
            entry.partition("\n") for entry in _git(self.folder, "config", "--local", "--list", "-z").split("\0")
        )
        every = [(key, value if has_value else "true") for key, has_value, value in entries]
        settings = [(key, self._absolute(value) if REMOTE_URL.fullmatch(key) else value) for key, value in every]
        settings += [(f"remote.{value}.promisor", "true") for key, value in every if key == "extensions.partialclone"]
        urls = {key: value for key, value in settings if REMOTE_URL.fullmatch(key)}
        origin = (
            [] if "remote.origin.url" in urls else [("remote.origin.url", next(iter(urls.values()), str(self._top)))]
        )
        return [(key, value) for key, value in [*settings, *origin] if FETCH_SETTING.match(key)]

    def _absolute(self, url: str) -> str:
        return url if ":" in url else os.path.normpath(self._top / os.path.expanduser(url))

    def _check_out_submodules(self, clone: Path) -> None:
        """Take each from the user's own copy if that has the commit, and from its URL if not."""
        for entry in _git(clone, "ls-tree", "-r", "-z", "HEAD").split("\0"):
            if not entry.startswith(SUBMODULE_MODE):
                continue
            header, _, path = entry.partition("\t")
            if (self._top / path / ".git").exists():
                with suppress(GitError, UsageError):
                    Repository(self._top / path).check_out(header.split()[2], clone / path)
                    continue
            shutil.rmtree(clone / path, ignore_errors=True)
            _git(clone, "submodule", "update", "--init", "--recursive", "--", path)

    def _show(self, commit: str, form: str) -> str:
        return _git(self.folder, "show", "--no-patch", "--no-show-signature", f"--format={form}", commit, "--")


def _config_entry(key: str, value: str) -> str:
    """One setting, in the syntax of git's files."""
    section, *middle, name = key.split(".")
    inner, text = (part.translate(CONFIG_ESCAPES) for part in (".".join(middle), value))
    header = f'{section} "{inner}"' if middle else section
    return f'[{header}]\n\t{name} = "{text}"\n'


def _git(folder: Path, *arguments: str, given: str = "") -> str:
    done = subprocess.run(
        ["git", "-c", f"core.hooksPath={os.devnull}", *arguments],
        cwd=folder,
        env=child_environment(GIT_OPTIONAL_LOCKS="0", GIT_TERMINAL_PROMPT="0"),
        input=given,
        capture_output=True,
        encoding="utf-8",
        errors="replace",
    )
    if done.returncode:
        raise GitError(redact(f"git {arguments[0]} failed: {done.stderr.strip()}"))
    return done.stdout.rstrip("\n")
