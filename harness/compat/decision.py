"""Deciding one call of a checker, from gradconform's answer and the original checker's."""

import importlib
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass
from typing import Any, NamedTuple, Protocol

from gradconform.compat.dispute import Terms
from gradconform.compat.question import Question, doubted
from gradconform.core.contract.errors import summarise
from gradconform.core.contract.options import Options
from gradconform.core.contract.results import Result

HOW_TO_ALLOW = (
    "The original checker passes this, because the error is within its tolerance or is in something that it skips.\n"
    "To allow a relative error, put the call inside `with gradconform.compat.allowing(accuracy=...)`. Under\n"
    "--gradconform-upgrade, the test's id can also go into the file of known failures."
)


class Checker(NamedTuple):
    """Where an original is defined."""

    module: str
    name: str

    def load(self) -> Callable[..., Any]:
        """The original, even if a stand-in has taken its place."""
        found = getattr(importlib.import_module(self.module), self.name)
        return getattr(found, "gradconform_original", found)


@dataclass(frozen=True, kw_only=True)
class Original:
    """One call of the original checker."""

    run: Callable[[], object]
    error: type[Exception]  # what it raises when a check fails
    terms: Terms
    mismatch_words: tuple[str, ...]  # one of these is in the message if it is the numbers that differ
    without_numbers: Callable[[], object] | None = None  # its other tests alone

    def is_mismatch(self, alarm: Exception) -> bool:
        return isinstance(alarm, self.error) and any(words in str(alarm) for words in self.mismatch_words)


class Watcher(Protocol):
    """Hears of every decision. It is the pytest plugin."""

    seed: int

    def overrules(self, result: Result) -> bool:
        """Whether the original is to decide, although gradconform has a verdict."""

    def note(self, result: Result, alarm: Exception | None) -> None:
        """Take gradconform's result, and what the original raised."""


watchers: list[Watcher] = []
is_deciding = ContextVar("is_deciding", default=False)  # The originals call each other, and that is no new check.
_accuracy = ContextVar("accuracy", default=0.0)


@contextmanager
def allowing(*, accuracy: float) -> Iterator[None]:
    """Accept a relative error in the `gradcheck` and `check_grads` calls inside a `with` block.

    Args:
        accuracy: The relative error to accept, as for `accuracy=` in `gradconform.check`.
    """
    token = _accuracy.set(Options(accuracy=accuracy).accuracy)
    try:
        yield
    finally:
        _accuracy.reset(token)


def decide(ask: Callable[[], Question], original: Original) -> None:
    """Return if the check passes, and otherwise raise what the original would raise."""
    __tracebackhide__ = True
    token = is_deciding.set(True)
    try:
        error = _error(ask, original, watchers[-1] if watchers else None)
    finally:
        is_deciding.reset(token)
    if error:
        raise error


def _error(ask: Callable[[], Question], original: Original, watcher: Watcher | None) -> Exception | None:
    question, seed = ask(), watcher.seed if watcher else 0
    result = question.answer(seed, _accuracy.get())
    alarm = objection = _raised_by(original.run)
    if result and alarm and original.is_mismatch(alarm):
        if doubt := question.doubt(original.terms, seed, _accuracy.get()):
            reason = f"The original checker's mismatch is not shown to be a false alarm at its tolerance: {doubt}."
            result = doubted(result, reason)
        else:  # The false alarm has kept the original from its other tests.
            objection = _raised_by(original.without_numbers) if original.without_numbers else None
            # Where its own differences are NaN, no tolerance gets it that far.
            objection = None if objection and original.is_mismatch(objection) else objection
    is_ours = result.status in ("pass", "fail") and not (watcher and watcher.overrules(result))
    if watcher:
        watcher.note(_with_objection(result, objection), alarm)
    if not is_ours or (alarm and not isinstance(alarm, original.error)):
        return alarm
    if result:
        return objection
    return original.error(f"{result}\n\n{f'The original checker fails too: {alarm}' if alarm else HOW_TO_ALLOW}")


def _with_objection(result: Result, objection: Exception | None) -> Result:
    """A pass does not stand against one of the original's tests that gradconform does not make."""
    if not (result and objection):
        return result
    reason = f"The derivatives are right, but the original checker raised {summarise(objection)}"
    return doubted(result, reason)


def _raised_by(run: Callable[[], object]) -> Exception | None:
    try:
        run()
    except Exception as error:  # noqa: BLE001 - the framework's checker and the user's function; it is raised later
        return error
    return None
