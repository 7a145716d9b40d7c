"""The program that runs the case or test inside an environment, which may hold only NumPy and the framework.

It takes two paths: a JSON file with a `Question`, and one in which to leave the verdict and the files that it rests on.
"""

import json
import os
import sys
from collections.abc import Callable, Sequence
from dataclasses import asdict, replace
from importlib.machinery import ModuleSpec, PathFinder
from pathlib import Path

from gradconform.bisect.question import Question
from gradconform.bisect.verdict import CRASHED, Verdict
from gradconform.core.binding.state import seed_generators
from gradconform.core.contract.case import Case
from gradconform.core.contract.errors import UsageError, summarise
from gradconform.planning.discovery import load_paths
from gradconform.planning.selection import select
from gradconform.run import reads
from gradconform.run.loading import load_suite
from gradconform.run.registry import load_backend
from gradconform.run.runner import run_case
from gradconform.watching.watched import Watched

SYSTEM_FOLDERS = ("/dev", "/etc", "/proc", "/sys", "/usr/lib", "/usr/share")
LISTED_CASES = 10  # in a message, before the rest are only counted


class EnvironmentFirst:
    """An import finder that prefers the environment to the case's folder, which may hold the user's own checkout."""

    def __init__(self, reserved: Sequence[str]) -> None:
        self._environment = list(sys.path)
        self._reserved = reserved

    def find_spec(self, name: str, path: Sequence[str] | None = None, target: object = None) -> ModuleSpec | None:
        """The environment's module of this name, if it has one. A reserved name is looked for nowhere else."""
        if path is not None or name in sys.stdlib_module_names:
            return None
        spec = PathFinder.find_spec(name, self._environment)
        if spec is None and name in self._reserved:
            raise ModuleNotFoundError(f"No module named {name!r} in this version", name=name)
        if spec is not None and spec.origin is None:  # a bare folder, which gives way to any real module
            if getattr(PathFinder.find_spec(name), "origin", None):
                return None
            spec.submodule_search_locations = list(spec.submodule_search_locations or ())
        return spec


def choose_case(question: Question) -> Case:
    """The one case that the question is about."""
    if question.is_builtin:
        suite, wanted = load_suite(question.path.partition("/")[0]), question.path.rstrip("/")
        cases = [case for case in suite if case.id == wanted] or [c for c in suite if c.id.startswith(f"{wanted}/")]
        if not cases:
            raise UsageError(f"there is no built-in case {question.path}; `gradconform list` shows them")
    else:
        cases = load_paths([question.path])
    if question.expression:
        matching = select(cases, question.expression)
        if not matching:
            raise UsageError(f"-k {question.expression!r} matches no case of {question.path}")
        cases = [case for case in matching if question.expression in (case.id, case.id.partition("/")[2])] or matching
    allowed = [case for case in cases if case.allows(question.backend)]
    if not allowed:
        raise UsageError(f"no chosen case of {question.path} runs on the backend {question.backend}")
    if len(allowed) > 1:
        names = ", ".join(case.id for case in allowed[:LISTED_CASES]) + ", ..." * (len(allowed) > LISTED_CASES)
        raise UsageError(f"a bisection follows one case, but {len(allowed)} match; choose with -k from {names}")
    return allowed[0]


def run_chosen_case(question: Question, reply: Callable[[Verdict], None]) -> None:
    """Run the case, leaving at each stage the reply that stands if the process dies in it."""
    backend = load_backend(question.backend_target)
    seed_generators(backend, question.seed)  # so that every version gets the same data from the file
    case = choose_case(question)
    reply(Verdict(status="error", reason=CRASHED, case=case.id))
    result = run_case(case, backend, question.seed, timeout=None)
    reply(replace(Verdict.of(result).unless_an_import(result.traceback), case=case.id))


def watch_script(question: Question, reply: Callable[[Verdict], None]) -> None:
    """The verdict is that of the first step that fails, or else of the first that does not pass."""
    from gradconform.watching.script import Script, run_watched  # needs wrapt

    watched = Watched(question.steps, question.seed)
    reply(Verdict(status="error", reason=CRASHED, case=question.path))
    error = run_watched(Script(question.path, question.arguments), watched, keeps_going=False)
    results = [*watched.results, *([] if error is None else [error])]
    if not any(result.status in ("fail", "error") for result in results) and watched.pending:
        raise UsageError(watched.lack)
    first = min(results, key=lambda result: (result.status != "fail", result.status != "error", bool(result)))
    reply(replace(Verdict.of(first).unless_an_import(""), case=question.path))


def main(request_file: Path, reply_file: Path) -> None:
    """Answer the question."""
    request = json.loads(request_file.read_text(encoding="utf-8"))
    question = Question(**request["question"])
    not_the_users = list(map(Path, (request["scratch"], *sys.path, *SYSTEM_FOLDERS)))
    reads.watch()
    sys.meta_path.insert(0, EnvironmentFirst(request["reserved"]))

    def reply(verdict: Verdict) -> None:
        own = (path for path in reads.paths() if not any(map(Path(path).is_relative_to, not_the_users)))
        inputs = sorted(filter(os.path.isfile, own))  # A cached verdict holds for as long as these stay the same.
        reply_file.write_text(json.dumps({"verdict": asdict(verdict), "inputs": inputs}), encoding="utf-8")

    reply(Verdict.untestable(f"{CRASHED} during an import"))
    try:
        if question.node:
            from gradconform.bisect.pytest_probe import run_test  # needs pytest

            run_test(question, reply)
        elif question.steps:
            watch_script(question, reply)
        else:
            run_chosen_case(question, reply)
    except UsageError as error:
        reply(Verdict.untestable(str(error).replace(repr(question.backend_target), question.backend)))
    except Exception as error:
        reply(Verdict.untestable(f"gradconform itself fails here: {summarise(error)}"))
        raise
    os._exit(0)  # a thread that the case left running must not hold up the search


if __name__ == "__main__":
    main(*map(Path, sys.argv[1:]))
