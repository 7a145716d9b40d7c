"""Finding the tensors that a function takes from elsewhere than its arguments."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode
from torch.utils._pytree import tree_leaves

from gradconform.backends.torch.compiled import uncompiled
from gradconform.backends.torch.graph import graph_nodes
from gradconform.backends.torch.storages import dressed
from gradconform.core.protocols.arrays import Arrays, Flat

_DESCRIPTIONS = (int, torch.Size, torch.dtype, torch.device, torch.layout)  # No derivative passes through these.


class _Reads(TorchFunctionMode):
    def __init__(self, xs: Arrays) -> None:
        super().__init__()
        self.foreign: dict[int, Tensor] = {}
        self.own = {id(x): x for x in xs}  # They are kept, so that no id is used twice.

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        foreign = {id(x): x for x in _trainable((args, kwargs)) if id(x) not in self.own}
        result = func(*args, **(kwargs or {}))
        is_attribute = getattr(func, "__name__", "") == "__get__" and not isinstance(result, Tensor)
        if not (isinstance(result, _DESCRIPTIONS) or is_attribute):
            self.foreign.update(foreign)
        self.own.update({id(y): y for y in _trainable(result)})
        return result


def _trainable(values: Any) -> list[Tensor]:
    return [x for x in tree_leaves(values) if isinstance(x, Tensor) and x.requires_grad and x.is_leaf]


def other_trainables(fn: Flat, xs: Arrays) -> Arrays:
    """Those that an operation reads, and those that the graph leads to by way of a tensor that was computed earlier."""
    with uncompiled(), _Reads(xs) as reads:
        outputs = fn(*xs)
    nodes = graph_nodes(y for y in tree_leaves(outputs) if isinstance(y, Tensor))
    leaves = (node.variable for node in nodes if hasattr(node, "variable"))
    return tuple((reads.foreign | {id(x): x for x in leaves if id(x) not in reads.own}).values())


class _Touches(TorchFunctionMode):
    def __init__(self, xs: Arrays) -> None:
        super().__init__()
        self.has_touched, self._memory = False, _memory(xs)

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        result = func(*args, **(kwargs or {}))
        # Reading a shape or a type gives no tensor.
        if _memory(result) or func in (Tensor.item, Tensor.numpy, Tensor.tolist, Tensor.__float__):
            self.has_touched |= bool(self._memory & _memory((args, kwargs)))
        return result


def _memory(values: Any) -> set[int]:
    tensors = (x for x in tree_leaves(values) if isinstance(x, Tensor) and x.layout == torch.strided and x.numel())
    return {x.untyped_storage().data_ptr() for x in tensors}


def outputs_and_reach(fn: Callable[..., Any], xs: Arrays) -> tuple[Any, bool]:
    """What the function returns for copies of `xs`, and whether it uses the memory of `xs` all the same."""
    copies = [dressed(x.detach().clone().requires_grad_(), x) for x in xs]
    with uncompiled(), _Touches(xs) as touches:
        return fn(*copies), touches.has_touched
