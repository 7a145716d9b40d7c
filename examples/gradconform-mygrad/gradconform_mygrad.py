"""A gradconform backend for MyGrad, which has reverse mode only, on real arrays."""

from contextlib import AbstractContextManager
from typing import Any

import mygrad as mg
import numpy as np
from numpy.typing import NDArray

from gradconform.kit import Array, Arrays, Backend, Flat, Mode, Namespace, Pullback, Unsupported


class Buffer:
    """Writes are MyGrad's own in-place updates. Reads are copies, so that a later write cannot change them."""

    def __init__(self, initial: Array) -> None:
        self._data = mg.multiply(initial, 1, constant=False)

    def __getitem__(self, index: Any) -> Array:
        return self._data[index] * 1

    def __setitem__(self, index: Any, value: Any) -> None:
        self._data[index] = value


class MyGradNamespace(Namespace):
    """The array API's names, where MyGrad has NumPy's older ones or other defaults."""

    buffer = Buffer
    acos, asin, atan, atan2 = map(staticmethod, (mg.arccos, mg.arcsin, mg.arctan, mg.arctan2))
    acosh, asinh, atanh = map(staticmethod, (mg.arccosh, mg.arcsinh, mg.arctanh))
    pow, concat, asarray = map(staticmethod, (mg.power, mg.concatenate, mg.astensor))

    def zeros(self, shape: Any, dtype: Any = np.float64) -> Array:
        return mg.zeros(shape, dtype)

    def ones(self, shape: Any, dtype: Any = np.float64) -> Array:
        return mg.ones(shape, dtype)

    def flip(self, x: Array, axis: Any = None) -> Array:
        axes = np.arange(x.ndim) if axis is None else np.atleast_1d(axis) % x.ndim
        return x[tuple(slice(None, None, -1 if i in axes else 1) for i in range(x.ndim))]


class MyGrad(Backend):
    name = "mygrad"
    xp = MyGradNamespace(mg)

    def owns(self, value: Any) -> bool:
        return isinstance(value, mg.Tensor)

    def from_numpy(self, values: NDArray[Any], dtype: str, like: Array = None) -> Array:
        if dtype.startswith("complex"):
            raise Unsupported("MyGrad has no complex tensors")
        return mg.tensor(values, dtype=dtype, constant=True)

    def to_numpy(self, array: Array) -> NDArray[Any]:
        return array.data

    def vjp(self, fn: Flat, xs: Arrays) -> tuple[Arrays, Pullback]:
        def record() -> tuple[Arrays, Arrays]:
            leaves = tuple(mg.tensor(x.data, constant=False, copy=False) for x in xs)
            return leaves, fn(*leaves)

        unused = [record()]

        def pullback(cotangents: Arrays) -> Arrays:
            # `backward` destroys its graph, so every use after the first records another.
            leaves, ys = unused.pop() if unused else record()
            sum(mg.sum(y * cotangent) for y, cotangent in zip(ys, cotangents, strict=True)).backward()
            return tuple(mg.tensor(np.zeros_like(x.data) if x.grad is None else x.grad, constant=True) for x in leaves)

        return unused[0][1], pullback

    def nested(self, outer: Mode, inner: Mode, fn: Flat, xs: Arrays) -> Backend:
        raise Unsupported("MyGrad's gradients are NumPy arrays, which it cannot differentiate again")

    def assign(self, array: Array, values: NDArray[Any]) -> None:
        array.data[...] = values

    def is_gap(self, error: Exception) -> bool:
        return isinstance(error, AttributeError) and str(error).startswith("module 'mygrad")

    def session(self) -> AbstractContextManager[Any]:
        # MyGrad makes the arrays of a live graph read-only, which would stop `assign`.
        return mg.mem_guard_off
