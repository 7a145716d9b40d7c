"""The steps of a piece of training code that are to be checked, and their results."""

import importlib.util
import sys
from collections.abc import Callable, Iterable
from contextlib import ExitStack
from dataclasses import replace
from numbers import Integral
from typing import Any

from gradconform.core.contract.errors import UsageError
from gradconform.core.contract.results import Result
from gradconform.diagnose import diagnose
from gradconform.profiles import PROFILES
from gradconform.run import runner  # noqa: F401  It gives the core its gauge of free memory.
from gradconform.run.progress import is_interactive

DEFAULT_STEPS = (1, 2)  # The second shows what the first leaves behind, and weights that start at zero.
WATCHED_BACKEND, WATCHING = next((name, profile.watching) for name, profile in PROFILES.items() if profile.watching)
NO_STEP = (
    f"no optimiser step was seen. Only the steps of a {WATCHED_BACKEND} Optimizer count, and only in the watched "
    f"process: start several ranks with {WATCHING.launcher}"
)

_open: list["Watched"] = []


def case_id(step: int) -> str:
    return f"watch/step-{step}"


class Watched:
    """What `gradconform.watch()` gives. It is true only if every named step has passed.

    Attributes:
        results: A `Result` for each step that has been checked, in order.
    """

    def __init__(self, steps: int | Iterable[int] | None, seed: int) -> None:
        """Where no steps are named, one step is enough."""
        named = list(DEFAULT_STEPS if steps is None else steps if isinstance(steps, Iterable) else [steps])
        self._is_one_enough = steps is None
        if not named or not all(_is_count(step) and step > 0 for step in named):
            raise UsageError(f"steps are counted from 1, as in steps=[1, 2], so they cannot be {steps!r:.60}")
        if not _is_count(seed):
            raise UsageError(f"the seed must be a whole number from 0 up, not {seed!r}")
        if WATCHED_BACKEND not in sys.modules and importlib.util.find_spec(WATCHED_BACKEND) is None:
            raise UsageError(f"watch needs {WATCHED_BACKEND}, which is not installed")
        self.steps, self.results = sorted(set(map(int, named))), list[Result]()
        self.refusal: UsageError | None = None
        self.on_result: Callable[[], None] = lambda: None
        self.on_step: Callable[[], None] = lambda: None
        self._seed, self._stack = int(seed), ExitStack()
        self._watcher: Any = None

    def __enter__(self) -> "Watched":
        self.start()
        return self

    def __exit__(self, kind: type[BaseException] | None, *_: Any) -> None:
        self.stop()
        if kind is None and (lack := self.lack):
            raise UsageError(lack)

    def __bool__(self) -> bool:
        return not self.pending and all(self.results)

    def __str__(self) -> str:
        parts = [str(result) if result.status != "fail" else f"{result.case}: {result}" for result in self.results]
        return "\n".join([*parts, *filter(None, [self.lack])])

    __repr__ = __str__

    def _repr_html_(self) -> str:
        return "".join(result._repr_html_() for result in self.results)

    @property
    def pending(self) -> list[int]:
        """The named steps that have no result."""
        return [] if self._is_one_enough and self.results and not self.refusal else self.steps[len(self.results) :]

    @property
    def lack(self) -> str:
        """Why some named step has no result, or an empty string."""
        count = getattr(self._watcher, "count", 0)
        if self.refusal or not self.pending:
            return str(self.refusal or "")
        return f"training ended after step {count}, so step {self.pending[0]} was not checked" if count else NO_STEP

    def start(self) -> None:
        module = importlib.import_module(WATCHING.module)
        if _open or self._watcher:
            raise UsageError("this code is being watched already" if _open else "call watch() anew for each block")
        listener = module.Listener(self._announce, self._add, lambda: self.on_step())
        watcher = module.Watcher(set(self.steps), self._seed, diagnose, listener)
        self._watcher = watcher
        self._stack.callback(watcher.reset)
        self._stack.enter_context(watcher.installed())
        _open.append(self)
        self._stack.callback(_open.remove, self)

    def stop(self) -> None:
        self._stack.close()

    def wait_for_ranks(self, *, is_patient: bool = True) -> None:
        if self._watcher:
            self._watcher.team.wait(is_patient=is_patient)

    def _announce(self, step: int) -> None:
        """The script stands still meanwhile, which can take minutes."""
        if is_interactive():
            print(f"gradconform: checking step {step}", file=sys.stderr, flush=True)

    def _add(self, step: int, outcome: Result | UsageError) -> None:
        if isinstance(outcome, UsageError):
            self.refusal = self.refusal or outcome
        elif not self.refusal:
            self.results.append(replace(outcome, case=case_id(step)))
        self.on_result()


def _is_count(number: Any) -> bool:
    return isinstance(number, Integral) and not isinstance(number, bool) and int(number) >= 0
