"""Finding the tensors that require a gradient and that a function takes from elsewhere than its arguments."""

from typing import Any

from torch import Tensor
from torch.overrides import TorchFunctionMode
from torch.utils._pytree import tree_leaves

from gradconform.core.protocols.backend import Arrays, Flat


class _Reads(TorchFunctionMode):
    def __init__(self, xs: Arrays) -> None:
        super().__init__()
        self.foreign: dict[int, Tensor] = {}
        self._own = {id(x): x for x in xs}  # They are kept, so that no id is used twice.

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        for x in _trainable((args, kwargs)):
            if id(x) not in self._own:
                self.foreign[id(x)] = x
        result = func(*args, **(kwargs or {}))
        self._own.update({id(y): y for y in _trainable(result)})
        return result


def _trainable(values: Any) -> list[Tensor]:
    return [x for x in tree_leaves(values) if isinstance(x, Tensor) and x.requires_grad and x.is_leaf]


def other_trainables(fn: Flat, xs: Arrays) -> Arrays:
    with _Reads(xs) as reads:
        fn(*xs)
    return tuple(reads.foreign.values())
