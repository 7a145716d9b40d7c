"""Reading torch's backward graph."""

import math
from collections.abc import Iterable, Iterator
from typing import Any

from torch.autograd import Function
from torch.autograd.function import once_differentiable

from gradconform.core.contract.errors import Unsupported
from gradconform.core.protocols.arrays import Arrays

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


def leaves_summed_by_rules(outputs: Arrays) -> Iterator[Any]:
    """The leaves that reach a custom Function through views and casts alone, and are not its largest tensors."""
    for node in graph_nodes(outputs):
        if hasattr(node, "_forward_cls"):
            if not hasattr(node, "_input_metadata"):
                raise Unsupported("this release of torch does not show which sums a custom rule makes")
            parents = [(parent, i) for parent, i in node.next_functions if parent is not None]
            sizes = [math.prod(parent._input_metadata[i].shape) for parent, i in parents]
            largest = max(*sizes, *(math.prod(output.shape) for output in node._input_metadata))
            for (parent, _), size in zip(parents, sizes, strict=True):
                while len(parent.next_functions) == 1 and not hasattr(parent, "_forward_cls"):
                    parent = parent.next_functions[0][0]
                if size < largest and hasattr(parent, "variable"):
                    yield parent.variable
