"""The history of a repository, as its commits."""

import os
import re
from collections.abc import Sequence
from datetime import datetime
from pathlib import Path

from gradconform.bisect.cache import digest_files
from gradconform.bisect.checkout import Checkout, module_names
from gradconform.bisect.environment import Environment
from gradconform.bisect.git import Repository
from gradconform.bisect.history import History
from gradconform.bisect.search import Boundary, Judge, Side, find_boundary
from gradconform.core.contract.errors import UsageError

OUTSIDE_SCRIPT = re.compile(r"(?<![\w.])/[^\s'\"]+\.(?:sh|py)\b")  # the commit's hash does not cover such a file
SHORT_HASH = 10  # unique in all but the very largest repositories


class Commits(History):
    """The search follows first parents, and enters a merged branch only when the change came in with its merge.

    A branch that forked before the old end may differ from it for reasons of its own. This order never asks it, and
    always ends on a commit and an ancestor that were both tested.
    """

    name = "the repository"
    unit = "commit"

    def __init__(self, folder: Path, ends: tuple[str, str], build: str | None) -> None:
        self._repository = repository = Repository(folder)
        self._build = build
        old, new = map(repository.resolve, ends)
        if old == new:
            raise UsageError(f"both ends are the commit {self.label(old)}, so there is nothing to search")
        base = repository.merge_base(old, new)
        if base is None:
            raise UsageError(f"{ends[0]} and {ends[1]} share no history; if the clone is shallow, deepen it")
        self._base = base
        self.old, self.new = (new, old) if base == new else (old, new)
        self.between = len(repository.commits(self.old, self.new)) - 1
        self._modules = module_names(repository.files(old)) & module_names(repository.files(new))

    def identity(self, version: str) -> object:
        scripts = filter(os.path.isfile, OUTSIDE_SCRIPT.findall(self._build or ""))
        return [str(self._repository.folder), version, self._build, digest_files(scripts)]

    def install(self, version: str, environment: Environment, others: Sequence[str]) -> datetime | None:
        folder = self._repository.check_out(version, environment.folder / "clone")
        modules = self._modules | module_names(self._repository.files(version))
        return Checkout(folder, modules, self._repository.date(version)).install(environment, others, self._build)

    def search(self, judge: Judge) -> Boundary:
        if self._base != self.old and judge.side(self._base) is Side.NEW:
            base, old = self.label(self._base), self.label(self.old)
            raise UsageError(
                f"the ends are on different branches, and the commit where they part is already like the new end, "
                f"so the change is on the old end's branch; search that with --old {base} --new {old}"
            )
        line = list(dict.fromkeys([self.old, *self._repository.path(self._base, self.new)]))
        return self._into_merges(find_boundary(line, judge), judge)

    def short(self, version: str) -> str:
        return version[:SHORT_HASH]

    def label(self, version: str) -> str:
        return self.short(version)

    def title(self, version: str) -> str:
        return f"{self.label(version)} {self._repository.subject(version)}"

    def notes(self, boundary: Boundary) -> list[str]:
        if boundary.exact and len(self._repository.parents(boundary.first_new)) > 1:
            return ["This is a merge, and no commit on the merged branch was seen to make the change."]
        return []

    def _into_merges(self, boundary: Boundary, judge: Judge) -> Boundary:
        """The boundary inside a branch that one of the candidates merged, if the change can be found there."""
        on_line = {boundary.last_old, *boundary.candidates}
        suspects: list[str] = []
        for commit in boundary.candidates:
            for tip in (parent for parent in self._repository.parents(commit) if parent not in on_line):
                inner = self._along_branch(boundary, tip, judge)
                if inner.first_new == boundary.first_new:  # no commit on the branch was seen to be new
                    suspects += inner.candidates[:-1]
                elif inner.last_old != boundary.last_old or self._descends(inner.candidates[0], inner.last_old):
                    return self._into_merges(inner, judge)
                elif not inner.exact:  # the fork could not be judged, so the branch may have been new all along
                    suspects += inner.candidates[1:]
            suspects.append(commit)
        return Boundary(boundary.last_old, tuple(dict.fromkeys(suspects)))

    def _along_branch(self, boundary: Boundary, tip: str, judge: Judge) -> Boundary:
        """Search a merged branch from its fork to its tip, with the boundary's two sides standing in as the ends."""
        old, new = boundary.last_old, boundary.first_new
        fork = self._repository.merge_base(old, tip)
        if fork == tip or judge.side(tip) is Side.OLD:
            return Boundary(old, (new,))
        branch = [commit for commit in self._repository.path(fork, tip) if commit != old]
        return find_boundary([old, *branch, new], judge)

    def _descends(self, commit: str, ancestor: str) -> bool:
        return self._repository.merge_base(ancestor, commit) == ancestor
