"""The array API on torch, which already takes `axis=` and `keepdims=` in most places."""

from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from torch import Tensor

from gradconform.backends.namespace import Namespace


class TensorBuffer:
    """Writes are torch's own in-place operations. Reads are copies, so that a later write cannot change them."""

    def __init__(self, initial: Tensor) -> None:
        self._data = initial.clone()

    def __getitem__(self, index: Any) -> Tensor:
        return self._data[index].clone()

    def __setitem__(self, index: Any, value: Any) -> None:
        self._data[index] = value


def _in_float64(create: Callable[..., Tensor]) -> Any:
    return staticmethod(lambda *args, dtype=None, **options: create(*args, dtype=dtype or torch.float64, **options))


def _with_scalars(operation: Callable[[Tensor, Tensor], Tensor]) -> Any:
    def apply(a: Any, b: Any) -> Tensor:
        dtype = torch.result_type(a, b)
        return operation(torch.as_tensor(a, dtype=dtype), torch.as_tensor(b, dtype=dtype))

    return staticmethod(apply)


def _axes(x: Tensor, axis: int | tuple[int, ...] | None) -> tuple[int, ...]:
    return tuple(range(x.ndim)) if axis is None else (axis,) if isinstance(axis, int) else axis


class TorchNamespace(Namespace):
    """New floating arrays are float64, as in NumPy."""

    buffer = TensorBuffer
    zeros, ones, empty = _in_float64(torch.zeros), _in_float64(torch.ones), _in_float64(torch.empty)
    eye, linspace = _in_float64(torch.eye), _in_float64(torch.linspace)
    maximum, minimum = _with_scalars(torch.maximum), _with_scalars(torch.minimum)
    equal = staticmethod(torch.eq)
    conj = staticmethod(torch.conj_physical)
    broadcast_arrays = staticmethod(torch.broadcast_tensors)

    def asarray(self, values: Any, dtype: torch.dtype | None = None) -> Tensor:
        if isinstance(values, list | tuple) and any(isinstance(item, Tensor | list | tuple) for item in values):
            values = torch.stack([self.asarray(item) for item in values])  # torch.asarray would drop the gradients
        array = values if isinstance(values, Tensor) else torch.as_tensor(np.array(values))
        return array if dtype is None else array.to(dtype)

    def arange(self, *limits: float, dtype: torch.dtype | None = None) -> Tensor:
        return self.asarray(np.arange(*limits), dtype)

    def full(self, shape: Any, fill_value: Any, dtype: torch.dtype | None = None) -> Tensor:
        return self.asarray(fill_value, dtype).expand(shape).clone()

    def astype(self, x: Tensor, dtype: torch.dtype) -> Tensor:
        return x.to(dtype)

    def max(self, x: Tensor, axis: Any = None, keepdims: bool = False) -> Tensor:
        return torch.amax(x, _axes(x, axis), keepdims)

    def min(self, x: Tensor, axis: Any = None, keepdims: bool = False) -> Tensor:
        return torch.amin(x, _axes(x, axis), keepdims)

    def std(self, x: Tensor, axis: Any = None, correction: float = 0, keepdims: bool = False) -> Tensor:
        return torch.std(x, _axes(x, axis), correction=correction, keepdim=keepdims)

    def var(self, x: Tensor, axis: Any = None, correction: float = 0, keepdims: bool = False) -> Tensor:
        return torch.var(x, _axes(x, axis), correction=correction, keepdim=keepdims)

    def sort(self, x: Tensor, axis: int = -1, descending: bool = False) -> Tensor:
        return torch.sort(x, dim=axis, descending=descending).values

    def flip(self, x: Tensor, axis: Any = None) -> Tensor:
        return torch.flip(x, _axes(x, axis))

    def roll(self, x: Tensor, shift: Any, axis: Any = None) -> Tensor:
        return torch.roll(x, shift, () if axis is None else axis)

    def repeat(self, x: Tensor, repeats: Any, axis: int | None = None) -> Tensor:
        return torch.repeat_interleave(x, repeats, axis)

    def take(self, x: Tensor, indices: Any, axis: int = 0) -> Tensor:
        return torch.index_select(x, axis, self.asarray(indices))

    def take_along_axis(self, x: Tensor, indices: Any, axis: int = -1) -> Tensor:
        return torch.take_along_dim(x, self.asarray(indices), axis)

    def cumulative_sum(self, x: Tensor, axis: int = 0) -> Tensor:
        return torch.cumsum(x, axis)

    def cumulative_prod(self, x: Tensor, axis: int = 0) -> Tensor:
        return torch.cumprod(x, axis)

    def expand_dims(self, x: Tensor, axis: int = 0) -> Tensor:
        return x.unsqueeze(axis)

    def permute_dims(self, x: Tensor, axes: tuple[int, ...]) -> Tensor:
        return x.permute(axes)

    def matrix_transpose(self, x: Tensor) -> Tensor:
        return x.mT

    def unstack(self, x: Tensor, axis: int = 0) -> tuple[Tensor, ...]:
        return x.unbind(axis)

    def tensordot(self, a: Tensor, b: Tensor, axes: Any = 2) -> Tensor:
        return torch.tensordot(a, b, axes)

    def vecdot(self, a: Tensor, b: Tensor, axis: int = -1) -> Tensor:
        return torch.linalg.vecdot(a, b, dim=axis)
