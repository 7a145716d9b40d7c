"""Giving a twin that is a model the parameters of the model under test, matched by name."""

import inspect
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from gradconform.core.errors import UsageError
from gradconform.core.protocols.backend import Array, Backend, Node
from gradconform.core.tree import Leaf, Tree

NAMES_SHOWN = 8


def owner(fn: Callable[..., Any]) -> Any:
    """The object behind a method, or else the function itself. Either may be a model."""
    return fn.__self__ if inspect.ismethod(fn) else fn


def rebound(fn: Callable[..., Any], model: Any) -> Callable[..., Any]:
    """`fn` with another model in the place of its owner."""
    if model is owner(fn):
        return fn
    return fn.__func__.__get__(model) if inspect.ismethod(fn) else model


class TwinModel:
    """A buffer or a frozen parameter that only the twin has keeps its own value."""

    def __init__(
        self, twin: Callable[..., Any], backend: Backend, wanted: Callable[[Any], bool], given: Sequence[Leaf]
    ) -> None:
        """`given` are the arrays of the model under test."""
        self._twin = twin
        self._tree = Tree(Node([""], [owner(twin)], list), backend, wanted)
        own, theirs = ({leaf.path: leaf for leaf in leaves} for leaves in (self._tree.leaves, given))
        lacking = [path for path, leaf in theirs.items() if path not in own and not leaf.fixed]
        extra = [path for path, leaf in own.items() if path not in theirs and not leaf.fixed]
        if lacking or extra:
            sides = {"Only the model has": lacking, "Only the twin has": extra}
            lists = " ".join(f"{side}: {_listed(paths)}." for side, paths in sides.items() if paths)
            raise UsageError(f"the twin's parameters are matched with the model's by name, and some are not. {lists}")
        for path in filter(theirs.__contains__, own):
            if (shape := tuple(np.shape(own[path].value))) != (other := tuple(np.shape(theirs[path].value))):
                raise UsageError(f"the twin's {path} has shape {shape}, but the model's has shape {other}")

    def holding(self, arrays: Mapping[str, Array]) -> Callable[..., Any]:
        """The twin with these arrays, by path, in place of its own."""
        built = self._tree.build(arrays.get(leaf.path, leaf.value) for leaf in self._tree.leaves)
        return rebound(self._twin, built[0]) if built else self._twin

    def release(self) -> None:
        self._tree.restore()


def _listed(paths: list[str]) -> str:
    return ", ".join(paths[:NAMES_SHOWN]) + f" and {len(paths) - NAMES_SHOWN:,} more" * (len(paths) > NAMES_SHOWN)
