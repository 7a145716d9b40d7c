"""Reading torch's backward graph."""

from collections.abc import Iterable, Iterator
from typing import Any

from torch.autograd import Function
from torch.autograd.function import once_differentiable

from gradconform.core.protocols.backend import Arrays

ONCE_DIFFERENTIABLE = once_differentiable(lambda ctx: None).__code__  # every use of the decorator shares this code


def graph_nodes(outputs: Iterable[Any]) -> Iterator[Any]:
    """Each node of the graph behind the outputs, once."""
    waiting, seen = [getattr(y, "grad_fn", None) for y in outputs], set()
    while waiting:
        node = waiting.pop()
        if node is not None and node not in seen:
            seen.add(node)
            yield node
            waiting.extend(parent for parent, _ in node.next_functions)


def custom_functions(outputs: Arrays) -> list[type[Function]]:
    """The `autograd.Function` classes that the outputs went through."""
    return [node._forward_cls for node in graph_nodes(outputs) if hasattr(node, "_forward_cls")]


def is_once_differentiable(function: type[Function]) -> bool:
    """Whether its backward, under whatever other decorators, is declared to have no derivative."""
    rule: Any = function.backward
    while rule is not None and getattr(rule, "__code__", None) is not ONCE_DIFFERENTIABLE:
        rule = getattr(rule, "__wrapped__", None)
    return rule is not None
