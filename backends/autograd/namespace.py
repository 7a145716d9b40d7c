"""The array API on `autograd.numpy`, using only functions that have derivative rules."""

from typing import Any

import autograd.numpy as anp
import numpy as np

from gradconform.backends.namespace import Namespace
from gradconform.core.protocols.arrays import Array


class AutogradNamespace(Namespace):
    acos, asin, atan, atan2 = map(staticmethod, (anp.arccos, anp.arcsin, anp.arctan, anp.arctan2))
    acosh, asinh, atanh = map(staticmethod, (anp.arccosh, anp.arcsinh, anp.arctanh))
    pow, concat = staticmethod(anp.power), staticmethod(anp.concatenate)

    def asarray(self, values: Any, dtype: Any = None) -> Array:
        return anp.array(values) if dtype is None else anp.array(values).astype(dtype)

    def astype(self, x: Array, dtype: Any) -> Array:
        return x.astype(dtype)

    def std(self, x: Array, axis: Any = None, correction: float = 0, keepdims: bool = False) -> Array:
        return anp.std(x, axis=axis, ddof=correction, keepdims=keepdims)

    def var(self, x: Array, axis: Any = None, correction: float = 0, keepdims: bool = False) -> Array:
        return anp.var(x, axis=axis, ddof=correction, keepdims=keepdims)

    def flip(self, x: Array, axis: Any = None) -> Array:
        axes = np.arange(x.ndim) if axis is None else np.atleast_1d(axis) % x.ndim
        return x[tuple(slice(None, None, -1 if i in axes else 1) for i in range(x.ndim))]

    def take(self, x: Array, indices: Any, axis: int = 0) -> Array:
        return x[(slice(None),) * (axis % x.ndim) + (np.asarray(indices),)]

    def broadcast_to(self, x: Array, shape: tuple[int, ...]) -> Array:
        return x * np.ones(shape, x.dtype)

    def cumulative_sum(self, x: Array, axis: int = 0) -> Array:
        return anp.cumsum(x, axis % x.ndim)

    def permute_dims(self, x: Array, axes: tuple[int, ...]) -> Array:
        return anp.transpose(x, [axis % x.ndim for axis in axes])

    def matrix_transpose(self, x: Array) -> Array:
        return anp.swapaxes(x, -1, -2)

    def unstack(self, x: Array, axis: int = 0) -> tuple[Array, ...]:
        return tuple(anp.moveaxis(x, axis, 0))

    def vecdot(self, a: Array, b: Array, axis: int = -1) -> Array:
        return anp.sum(anp.conj(a) * b, axis=axis)
