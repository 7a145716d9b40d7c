"""What a backend supplies so that a fault can be traced to a line."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Any, NamedTuple, Protocol

from gradconform.core.backend import Arrays, Flat

Frame = tuple[str, int, str]  # file, line and function name


class Place(NamedTuple):
    file: str
    line: int


@dataclass(frozen=True)
class Operation:
    """One call into the framework, about to be made."""

    name: str
    inputs: Arrays  # its floating arguments
    run: Callable[[Arrays], Any]  # makes the call with these in their stead, and returns what the caller should get
    replay: Flat  # the call as a function from such inputs to its floating results, for use after the run
    switches: Arrays = ()  # its Boolean arguments
    custom: bool = False  # it has a rule of its own, and what it does inside is not watched
    rule: Place | None = None  # where that rule is defined
    stack: Iterable[Frame] | None = None  # innermost first, if the call was traced earlier and is only now run


Watcher = Callable[[Operation], Any]  # calls `run`, and returns its result


class Locator(Protocol):
    def watched(self, fn: Flat, watcher: Watcher) -> Flat:
        """The function with each of its operations handed to `watcher`, whose own operations are not.

        The result can be differentiated. Nothing stays patched once it returns or raises.
        """
