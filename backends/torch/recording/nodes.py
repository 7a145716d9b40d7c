"""The graph that a tape builds. A node lives only while a tensor or a later node refers to it."""

import inspect
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from itertools import count
from typing import Any, NamedTuple

from torch import Tensor

from gradconform.backends.patching import mapped
from gradconform.core.binding import frames
from gradconform.core.protocols.locator import Place

_serials = count()


class Site(NamedTuple):
    """Something that the recorded code does, and where."""

    what: str
    place: Place | None

    def __str__(self) -> str:
        return f"{self.what} at {frames.label(self.place)}" if self.place else self.what


@dataclass(eq=False)
class Source:
    """A tensor that gradients are taken for. A set of sources is an integer, with one bit for each."""

    tensor: Tensor
    bit: int
    place: Place | None = None  # of the first operation that a gradient could pass through


@dataclass(eq=False, slots=True)
class Node:
    op: Callable[..., Any]
    args: tuple[Any, ...]  # nodes, tensors and other constants, also in lists
    kwargs: dict[str, Any] = field(default_factory=dict)
    live: int = 0  # the sources that it depends on, where explicit detaches are held fixed
    reach: int = 0  # the sources that it depends on at all
    site: Site | None = None  # of the detach, or of what could not be recorded
    serial: int = field(default_factory=_serials.__next__)

    @property
    def inputs(self) -> list["Node"]:
        found: list[Any] = []
        mapped(found.append, (self.args, self.kwargs))
        return [item for item in found if isinstance(item, Node)]


class Leaf(Node):
    """One version of a source. Its only argument is the source's own memory, until that is about to change."""

    source: Source
    is_copy: bool


def given(value: Any) -> Any:
    """The operation of a leaf, and of a sample."""
    return value


def unseen(value: Tensor) -> Tensor:
    """The operation of a value that depends on sources in a way that was not recorded."""
    return value


def detached(value: Any, recorded: Any) -> Any:
    """The operation of an explicit detach. A replay that holds it fixed takes the recorded value instead."""
    return value if isinstance(recorded, Tensor) else value.reshape(())


def behind(root: Node, *, through_detaches: bool = True) -> list[Node]:
    """The nodes that this one is computed from, and then itself, in the order in which they were made."""
    found, waiting = {root}, [root]
    while waiting:
        node = waiting.pop()
        new = set(node.inputs) - found if through_detaches or node.op is not detached else set()
        found |= new
        waiting += new
    return sorted(found, key=lambda node: node.serial)


def callers() -> Iterator[Any]:
    """The file, line and function of each caller outside torch and gradconform, innermost first."""
    stack = (one for one in frames.stack_from(inspect.currentframe()) if not one[0].startswith("<eval_with_key>"))
    return (one for one in stack if frames.owner(one[0]) in (frames.Owner.USER, frames.Owner.LIBRARY))


def here() -> Place | None:
    return next((Place(file, line) for file, line, _ in callers()), None)
