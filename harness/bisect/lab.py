"""Getting the verdict on one version: from the cache, or from a probe in a new environment."""

import json
import os
import re
import signal
import subprocess
from collections.abc import Mapping
from dataclasses import asdict, dataclass, replace
from pathlib import Path

from gradconform.bisect.cache import VerdictCache, digest_sources
from gradconform.bisect.dating import install_failure
from gradconform.bisect.environment import Environment, Uv
from gradconform.bisect.history import History
from gradconform.bisect.process import child_environment, redact, run
from gradconform.bisect.question import Question
from gradconform.bisect.verdict import BuildFailed, Untestable, Verdict
from gradconform.bisect.workspace import copy_gradconform
from gradconform.profiles import PROFILES
from gradconform.run.registry import framework_of

# What the built-in cases import for their special functions and their references.
SUITE_REQUIREMENTS = {"ops": ("mpmath", "scipy"), "wild": ("mpmath", "scipy")}

# -I keeps the user's own packages off the path, and -B keeps bytecode out of their folders.
PROBE_ARGUMENTS = ("-I", "-B", "-u", "-Xfaulthandler", "-m", "gradconform.bisect.probe")

PYTEST = "pytest>=8"  # installed last and at its newest, so that it is the same for every version
PATCHER = "wrapt"  # for the upgrade of a test, and for watching a script
MISSING = re.compile(r"No module named '(\w+)'|needs (\w+), which is not installed")

# The user or the system stopped the probe, as when memory runs out. That says nothing about the version.
STOPPED = {-getattr(signal, name) for name in ("SIGHUP", "SIGINT", "SIGKILL", "SIGTERM") if hasattr(signal, name)}

# Settings that change what a framework computes, so that a verdict under one does not hold under another.
FRAMEWORK_VARIABLES = (
    "NPY_",
    "UV_CONSTRAINT",
    "UV_OVERRIDE",
    *(prefix for profile in PROFILES.values() for prefix in profile.variables),
)


@dataclass(frozen=True, kw_only=True)
class Setup:
    """What is the same for every version."""

    question: Question
    requirements: tuple[str, ...]  # what the case needs besides NumPy and the framework
    timeout: float
    cache: Path
    fresh: bool  # whether to disregard the verdicts in the cache


class Lab:
    """Tests versions of one history on one case."""

    def __init__(self, setup: Setup, history: History, uv: Uv, scratch: Path) -> None:
        self._setup, self._history, self._uv, self._scratch = setup, history, uv, scratch
        self._own_path = scratch / "path"
        copy_gradconform(self._own_path)
        named = [framework_of(setup.question.backend)] if setup.question.backend else history.own_packages
        profiles = [PROFILES[name] for name in named if name in PROFILES]
        frameworks = [one.requirement for one in profiles if not {*one.other_builds} & {*history.own_packages}]
        path = setup.question.path
        for_suite = SUITE_REQUIREMENTS.get(path.partition("/")[0], ()) if setup.question.is_builtin else ()
        self._requirements = ["numpy", *frameworks, *for_suite, *setup.requirements]
        self._cache = VerdictCache(setup.cache / "verdicts", self._context())

    def recall(self, version: str, held: Mapping[str, str]) -> Verdict | None:
        """The verdict that an earlier search reached."""
        return None if self._setup.fresh else self._cache.get([self._history.identity(version), held])

    def test(self, version: str, held: Mapping[str, str]) -> Verdict:
        """A new verdict, with the packages in `held` at those releases, whatever the version asks for."""
        try:
            with self._uv.environment() as environment:
                as_of = self._history.install(version, environment, self._requirements)
                if held and (done := environment.install("--no-deps", *map("==".join, held.items()))).code:
                    raise install_failure(done)
                others = {n: v for n, v in environment.packages().items() if n not in self._history.own_packages}
                question = self._setup.question
                tools = [PYTEST] * bool(question.node) + [PATCHER] * (question.upgrade or bool(question.steps))
                if tools and (done := environment.install(*tools)).code:
                    raise install_failure(done)
                verdict, inputs = self._probe(environment)
            if missing := self._missing_framework(verdict, [*others, *environment.reserved]):
                self._requirements.append(missing)
                return self.test(version, held)
            verdict = replace(verdict, packages=others, as_of=as_of.date().isoformat() if as_of else None)
        except BuildFailed as error:
            verdict, inputs = Verdict.untestable(str(error)), []
        except Untestable as error:  # perhaps only for now, so it is not kept
            return Verdict.untestable(str(error))
        self._cache.put([self._history.identity(version), held], verdict, inputs)
        return verdict

    def _missing_framework(self, verdict: Verdict, present: list[str]) -> str | None:
        """The requirement for a framework that a test turns out to need. They are too large to install on a guess."""
        if not self._setup.question.node or verdict.decided or not (match := MISSING.search(verdict.reason)):
            return None
        name = match[1] or match[2]
        wanted = PROFILES[name].requirement if name in PROFILES and name not in present else None
        return None if wanted in self._requirements else wanted

    def _probe(self, environment: Environment) -> tuple[Verdict, list[str]]:
        """The verdict of the case in the environment, and the user's files that it read."""
        environment.expose("gradconform", [self._own_path])
        request_file, reply_file = environment.folder / "request.json", environment.folder / "reply.json"
        request = {
            "question": asdict(self._setup.question),
            "scratch": str(self._scratch),
            "reserved": environment.reserved,
        }
        request_file.write_text(json.dumps(request), encoding="utf-8")
        command = (environment.python, *PROBE_ARGUMENTS, request_file, reply_file)
        try:
            done = run(command, child_environment(PATH=environment.activated["PATH"]), timeout=self._setup.timeout)
        except subprocess.TimeoutExpired:
            raise Untestable(f"no verdict within {self._setup.timeout:g} s; raise --timeout to wait longer") from None
        if done.code in STOPPED:
            raise Untestable(f"the process was stopped by {signal.Signals(-done.code).name}")
        if not reply_file.exists():
            last_line = done.tail.rpartition("\n")[2]
            return Verdict.untestable(f"an import fails: {last_line}\n{done.tail}"), []
        reply = json.loads(reply_file.read_text(encoding="utf-8"))
        verdict = Verdict(**reply["verdict"])
        detail = f"Exit code {done.code}, after this output:\n{done.tail}" if done.code else verdict.detail
        if self._setup.question.node and not (detail or verdict.decided):
            detail = done.tail
        detail = redact(detail).replace(f"{environment.site}{os.sep}", "").replace(f"{environment.folder}{os.sep}", "")
        return replace(verdict, reason=redact(verdict.reason), detail=detail), reply["inputs"]

    def _context(self) -> object:
        """All that decides a verdict, but for the version and the files that the case reads."""
        sources = self._uv.sources
        local = [self._own_path, *map(Path, (self._setup.question.file, *self._setup.requirements))]
        return {
            "question": asdict(self._setup.question),
            "folder": os.getcwd(),
            "requirements": self._requirements,
            "code": [digest_sources(path) for path in local],
            "python": self._uv.python_build,
            "sources": [redact(url) for url in sources.every_url],
            "variables": {name: value for name, value in os.environ.items() if name.startswith(FRAMEWORK_VARIABLES)},
        }
