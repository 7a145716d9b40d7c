"""The one way into the user's code and the framework's, and the only place where the core catches their exceptions.

Any other exception is a bug in gradconform. It is raised to the caller, and never becomes a verdict.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, TypeVar

from gradconform.core.contract.errors import OutOfBudget, Refusal, SubjectRaised, UsageError, summarise

T = TypeVar("T")


def guarded(foreign: Callable[..., T], /, *args: Any) -> T:
    """Call code that is not ours. Whatever it raises comes out as a Refusal, unless it is a UsageError."""
    try:
        return foreign(*args)
    except (Refusal, UsageError):
        raise
    except Exception as error:
        raise SubjectRaised(error) from error


def answer(ask: Callable[..., T], /, *args: Any) -> T | Refusal:
    """An answer to keep, or else the refusal, without the traceback that holds the call's arrays."""
    try:
        return ask(*args)
    except Refusal as refusal:
        return Refusal(summarise(refusal))


def known(kept: T | Refusal) -> T:
    if isinstance(kept, Refusal):
        raise Refusal(*kept.args)
    return kept


@dataclass
class CallCounter:
    """The calls of the user's function in one trial."""

    count: int = 0
    budget: int | None = None
    show: Callable[[int], None] = lambda count: None

    def add(self) -> None:
        """Count a call that is about to be made."""
        if self.budget is not None and self.count >= self.budget:
            raise OutOfBudget
        self.count += 1
        self.show(self.count)


@dataclass(frozen=True, eq=False)
class Counted:
    """A function whose calls are counted. Give a compiler `fn` itself, or it would compile again for every count."""

    fn: Callable[..., Any]
    counter: CallCounter
    before_call: Callable[[], None] = lambda: None

    def __call__(self, *args: Any) -> Any:
        self.counter.add()
        self.before_call()
        return self.fn(*args)
