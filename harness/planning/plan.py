"""What a run will do: which cases, on which backends. Plain data, so that no case need be imported to plan."""

import hashlib
import os
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from typing import Any

from gradconform.cases.programs import Secondary
from gradconform.core.contract.case import Case
from gradconform.core.contract.errors import UsageError
from gradconform.core.contract.results import Kind, Result, Role
from gradconform.planning.selection import select
from gradconform.planning.settings import Settings
from gradconform.profiles import PROFILES
from gradconform.reports.run import plural
from gradconform.reports.shell import command
from gradconform.reports.text import one_line
from gradconform.run.declared.builders import MarkedCase
from gradconform.run.declared.marks import Marked
from gradconform.run.loading import suite_module
from gradconform.run.registry import (
    FRAMEWORKS,
    NUMPY_BACKEND,
    backend_targets,
    default_backends,
    framework_of,
    install_command,
    is_installed,
    is_registered,
    require,
)

DEFAULT_SUITE = "reference"
OPT_IN = frozenset(mode for profile in PROFILES.values() for mode in profile.opt_in_modes)  # run only when asked for
COSTLY = frozenset(name for name, profile in PROFILES.items() if profile.compiles_each_call)  # given no secondary case
PLAN_DIGEST_LENGTH = 16  # hexadecimal digits

Shard = tuple[int, int]  # I of N, counted from 1


@dataclass(frozen=True, kw_only=True)
class Origin:
    """Where cases come from: a built-in suite, or a user's file or folder."""

    suite: str = ""
    path: str = ""

    def __str__(self) -> str:
        return self.path or f"suite {self.suite!r}"

    def arguments(self) -> list[str]:
        """The command-line arguments that load these cases."""
        if self.suite:
            return ["--suite", self.suite]
        return [os.path.join(os.curdir, self.path) if self.path.startswith("-") else self.path]


@dataclass(frozen=True, kw_only=True)
class Listing:
    """A case without its code."""

    id: str
    origin: Origin
    summary: str
    role: Role
    must_find: Kind | None
    source: str | None
    named: tuple[str, ...] | None  # the case's own `backends`, less those on which it is not worth its cost
    allowed: tuple[str, ...]  # the registered backends that it can run on
    defaults: tuple[str, ...]  # those that it runs on when none is asked for
    unknown: tuple[str, ...] = ()  # the names in its `backends` that no installed package registers
    marked: Marked = field(default_factory=Marked)

    @classmethod
    def of(cls, case: Case, origin: Origin) -> "Listing":
        """The listing of a case from this origin."""
        modes = getattr(suite_module(origin.suite), "MODES", ()) if origin.suite else ()
        spared = COSTLY if isinstance(case, Secondary) else frozenset()
        allowed = tuple(name for name in backend_targets() if case.allows(name) and framework_of(name) not in spared)
        named = tuple(name for name in case.backends or FRAMEWORKS if name not in spared) if spared else case.backends
        usual = default_backends()
        built_in = [name for name in (*FRAMEWORKS, *modes) if framework_of(name) in usual]
        asked = [name for name in case.backends or () if not origin.suite or framework_of(name) in usual]
        wanted = dict.fromkeys([*built_in, *asked])
        return cls(
            id=case.id,
            origin=origin,
            summary=case.summary,
            role=case.role,
            must_find=case.must_find,
            source=case.source,
            named=named,
            allowed=allowed,
            defaults=tuple(name for name in wanted if name in allowed and name not in OPT_IN and is_installed(name)),
            unknown=tuple(name for name in case.backends or () if not is_registered(name)),
            marked=case.marked if isinstance(case, MarkedCase) else Marked(),
        )

    def tasks(self, backends: Sequence[str] = ()) -> list["Task"]:
        """The case on each of these backends that it allows, or else on its default ones. A skipped case has none.

        An unknown backend always gets a task, whose error keeps a misspelt name from going unchecked.
        """
        if self.marked.skip:
            return []
        chosen = [name for name in backends or self.defaults if name in self.allowed]
        return [Task(self, name) for name in dict.fromkeys([*chosen, *self.unknown])]


@dataclass(frozen=True)
class Task:
    """One case on one backend."""

    case: Listing
    backend: str

    def __str__(self) -> str:
        return f"{self.case.id} on {self.backend}"

    @property
    def key(self) -> tuple[str, str]:
        """The same as the key of its record."""
        return self.case.id, self.backend

    def replay(self, settings: Settings, *more: str) -> str:
        """The command that runs this task alone."""
        case, name = self.case, one_line(self.case.id)
        choice = [f"-k{name}"] if name.startswith("-") else ["-k", name]
        options = [*choice, "--backend", self.backend, *settings.arguments(), *more]
        return command(["gradconform", "run", *case.origin.arguments(), *options])

    def error(self, settings: Settings, reason: str, **more: Any) -> Result:
        """The result of this task when the checks themselves gave none."""
        case = self.case
        facts: dict[str, Any] = {"role": case.role, "must_find": case.must_find, "source": case.source, **more}
        return Result(status="error", reason=reason, case=case.id, backend=self.backend, seed=settings.seed, **facts)


def family_of(case_id: str) -> str:
    """The SUITE/NAME that the variants of a case share."""
    return "/".join(case_id.split("/")[:2])


def require_backends(backends: Sequence[str]) -> None:
    """Raise UsageError unless each of these backends can run or, if there are none, some default one."""
    for name in backends:
        require(name)
    if not backends and not default_backends():
        raise UsageError(
            f"none of {', '.join(FRAMEWORKS)} is installed; to get the smallest, run: pip install {NUMPY_BACKEND}"
        )


def matching(cases: Sequence[Listing], expression: str | None) -> list[Listing]:
    """The cases that -k selects, of which there must be some."""
    if not (chosen := select(cases, expression)):
        if not cases:
            raise UsageError("there are no cases to run")
        raise UsageError(f"-k {expression!r} matches none of the {plural(len(cases), 'case')}, such as {cases[0].id}")
    return chosen


def plan(cases: Sequence[Listing], backends: Sequence[str], shard: Shard | None = None) -> list[Task]:
    """The tasks of a run, of which there must be some."""
    tasks = [task for case in cases for task in case.tasks(backends)]
    if not tasks:
        raise UsageError(f"nothing can be checked: {_why_idle(cases[0], backends)}")
    if shard is None:
        return tasks
    index, count = shard
    if index > len(tasks):
        raise UsageError(f"shard {index}/{count} is empty: the run has only {plural(len(tasks), 'result')}")
    # Dealt out backend by backend, so that the slow ones are spread evenly, and whatever order the paths came in.
    dealt = sorted(tasks, key=lambda task: (task.backend, task.case.id))
    keys = {task.key for task in dealt[index - 1 :: count]}
    return [task for task in tasks if task.key in keys]


def plan_digest(cases: Sequence[Listing], backends: Sequence[str]) -> str:
    """What the shards of one run have in common, and those of two different runs do not."""
    keys = sorted(task.key for task in plan(cases, backends))
    return hashlib.sha256(ascii(keys).encode()).hexdigest()[:PLAN_DIGEST_LENGTH]


def mark_warnings(cases: Sequence[Listing]) -> list[str]:
    """A line on each case that a mark skips, and on each mark that only pytest can honour."""
    skips = [f"Skipped: {case.id}: {case.marked.skip}" for case in cases if case.marked.skip]
    ignored = [(case.id, mark) for case in cases if not case.marked.skip for mark in case.marked.ignored]
    return skips + [f"Ignored on {name}, since it works only under pytest: the mark {mark}" for name, mark in ignored]


def idle_warnings(cases: Iterable[Listing], backends: Sequence[str]) -> list[str]:
    """A line on each user's case that is left out though nobody chose so."""
    idle = [case for case in cases if case.origin.path and not (case.allowed if backends else case.defaults)]
    return [f"Not run: {_why_idle(case, ())}" for case in idle if not (case.marked.skip or case.unknown)]


def _why_idle(case: Listing, backends: Sequence[str]) -> str:
    if case.marked.skip:
        return f"{case.id} is skipped: {case.marked.skip}"
    named = case.named or ()
    start = f"{case.id} is for {', '.join(named or case.allowed) or 'no backend'}"
    if not case.allowed:
        return f"{start}, but the backends are {', '.join(sorted(backend_targets()))}"
    if backends:
        return f"{start}, not for {', '.join(backends)}"
    if opt_in := [name for name in (*named, *case.allowed) if name in case.allowed and is_installed(name)]:
        return f"{start}, which runs only with --backend {opt_in[0]}"
    return f"{start}, which is not installed: {install_command(case.allowed[0])}"
