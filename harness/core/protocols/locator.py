"""What a backend supplies so that a fault can be traced to a line."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Any, NamedTuple, Protocol

from gradconform.core.contract.evidence import Mode
from gradconform.core.protocols.arrays import Arrays, Flat

Frame = tuple[str, int, str]  # file, line and function name


class Place(NamedTuple):
    file: str
    line: int


Rule = Callable[[Mode], Place | None]  # where a custom rule's derivative in that mode is defined


@dataclass(frozen=True)
class Operation:
    """One call into the framework, about to be made."""

    name: str
    inputs: Arrays  # its floating arguments
    run: Callable[[Arrays], Any]  # makes the call with these in their stead, and returns what the caller should get
    replay: Flat  # the call as a function from such inputs to its floating results, for use after the run
    switches: Arrays = ()  # what else decides its result, such as Boolean arguments
    stop: bool = False  # it is known to pass on no derivative, as long as the switches stay as they are
    rule: Rule | None = None  # given if it has a rule of its own, so that what it does inside may go unseen
    stack: Iterable[Frame] | None = None  # innermost first, if the call was traced earlier and is only now run
    intent: str = ""  # what the code calls a stop that it asks for, and that is no side effect of reading a value
    passes_tangents: bool = False  # a stop that forward mode goes through
    departure: str = ""  # why its derivative is documented to differ from the slope of its values, if it is


Watcher = Callable[[Operation], Any]  # calls `run`, and returns its result


class Locator(Protocol):
    def watched(self, fn: Flat, watcher: Watcher) -> Flat:
        """The function with each of its operations handed to `watcher`, whose own operations are not.

        The result can be differentiated. Nothing stays patched once it returns or raises.
        """
