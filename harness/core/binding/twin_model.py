"""Giving a twin that is a model the parameters of the model under test, matched by name."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from gradconform.core.binding.tree import Leaf, Tree
from gradconform.core.contract.errors import UsageError
from gradconform.core.contract.results import listed
from gradconform.core.protocols.arrays import Array
from gradconform.core.protocols.backend import Backend, Node


class Ported(ABC):
    """A twin that finds its own weights, and its own float64 form."""

    @abstractmethod
    def given(self, arguments: Any, arrays: Sequence[Array]) -> Callable[..., Any]:
        """The function to call, while the leaves of these `Arguments` hold these arrays."""

    @abstractmethod
    def in_both_precisions(self, binding: Any, outputs: Any, function: object, name: str) -> Any: ...


class TwinModel:
    """A buffer or a frozen parameter that only the twin has keeps its own value."""

    def __init__(self, twin: Any, backend: Backend, wanted: Callable[[Any], bool], given: Sequence[Leaf]) -> None:
        """`given` are the arrays of the model under test."""
        self.original = twin
        self._tree = Tree(Node([""], [twin], list), backend, wanted)
        own, theirs = ({leaf.path: leaf for leaf in leaves} for leaves in (self._tree.leaves, given))
        lacking = [path for path, leaf in theirs.items() if path not in own and not leaf.fixed]
        extra = [path for path, leaf in own.items() if path not in theirs and not leaf.fixed]
        if lacking or extra:
            sides = {"Only the model has": lacking, "Only the twin has": extra}
            lists = " ".join(f"{side}: {listed(paths)}." for side, paths in sides.items() if paths)
            raise UsageError(f"the twin's parameters are matched with the model's by name, and some are not. {lists}")
        for path in filter(theirs.__contains__, own):
            if (shape := tuple(np.shape(own[path].value))) != (other := tuple(np.shape(theirs[path].value))):
                raise UsageError(f"the twin's {path} has shape {shape}, but the model's has shape {other}")

    def holding(self, arrays: Mapping[str, Array]) -> Any:
        """The twin with these arrays, by path, in place of its own."""
        return self._tree.build(arrays.get(leaf.path, leaf.value) for leaf in self._tree.leaves)[0]

    def release(self) -> None:
        self._tree.restore()
