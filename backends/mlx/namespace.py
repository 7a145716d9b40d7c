"""The array API on `mlx.core`, which would make new arrays in float32."""

from collections.abc import Callable
from typing import Any

import mlx.core as mx
import numpy as np

from gradconform.backends.namespace import Namespace
from gradconform.core.contract.errors import Unsupported
from gradconform.core.protocols.arrays import Array, Arrays


def type_named(name: str) -> Any:
    if not hasattr(mx, attribute := "bool_" if name == "bool" else name):
        raise Unsupported(f"mlx has no {name}")
    return getattr(mx, attribute)


class ArrayBuffer:
    """Writes are MLX's own item assignments."""

    def __init__(self, initial: Array) -> None:
        self._data = initial * 1

    def __getitem__(self, index: Any) -> Array:
        return self._data[index] * 1

    def __setitem__(self, index: Any, value: Any) -> None:
        self._data[index] = value


def _in_float64(create: Callable[..., Array]) -> Any:
    return staticmethod(lambda *args, dtype=None, **options: create(*args, dtype=dtype or mx.float64, **options))


class MlxNamespace(Namespace):
    buffer = ArrayBuffer
    zeros, ones, empty = _in_float64(mx.zeros), _in_float64(mx.ones), _in_float64(mx.zeros)
    eye, linspace = _in_float64(mx.eye), _in_float64(mx.linspace)

    def asarray(self, values: Any, dtype: Any = None) -> Array:
        if isinstance(values, list | tuple) and any(isinstance(item, mx.array | list | tuple) for item in values):
            values = mx.stack([self.asarray(item) for item in values])
        if not isinstance(values, mx.array):
            values = np.array(values, order="C")
            values = mx.array(values, type_named(values.dtype.name))
        return values if dtype is None else values.astype(dtype)

    def arange(self, *limits: float, dtype: Any = None) -> Array:
        return self.asarray(np.arange(*limits), dtype)

    def full(self, shape: Any, fill_value: Any, dtype: Any = None) -> Array:
        return mx.broadcast_to(self.asarray(fill_value, dtype), shape)

    def std(self, x: Array, axis: Any = None, correction: int = 0, keepdims: bool = False) -> Array:
        return mx.std(x, axis, keepdims, correction)

    def var(self, x: Array, axis: Any = None, correction: int = 0, keepdims: bool = False) -> Array:
        return mx.var(x, axis, keepdims, correction)

    def with_pullback(self, forward: Callable[..., Array], pullback: Callable[..., Arrays]) -> Callable[..., Array]:
        rule = mx.custom_function(forward)
        rule.vjp(lambda xs, cotangent, _: tuple(pullback(cotangent, *(xs if isinstance(xs, tuple) else (xs,)))))
        return rule
