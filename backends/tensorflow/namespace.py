"""The array API on `tf.experimental.numpy`, without the switch that would change every tensor in the process."""

from collections.abc import Callable
from typing import Any

import tensorflow as tf

from gradconform.backends.namespace import Namespace
from gradconform.core.protocols.arrays import Array, Arrays

tnp = tf.experimental.numpy
SPELLINGS = {
    **{f"a{name}": getattr(tnp, f"arc{name}") for name in ("cos", "cosh", "sin", "sinh", "tan", "tan2", "tanh")},
    **{name: getattr(tf, name) for name in ("bfloat16", "stop_gradient", "unstack", "round", "sort")},
    "pow": tnp.power,
    "concat": tnp.concatenate,
    "permute_dims": tnp.transpose,
    "matrix_transpose": tf.linalg.matrix_transpose,
    "cumulative_sum": tnp.cumsum,
    "cumulative_prod": tnp.cumprod,
    "astype": tf.cast,
}


class LinearAlgebra(Namespace):
    def solve(self, a: Array, b: Array) -> Array:
        return tf.linalg.solve(a, b[:, None])[:, 0] if len(b.shape) == 1 else tf.linalg.solve(a, b)


class TensorFlowNamespace(Namespace):
    linalg = LinearAlgebra(tf.linalg)

    def __getattr__(self, name: str) -> Any:
        return SPELLINGS[name] if name in SPELLINGS else getattr(tnp, name)

    def asarray(self, values: Any, dtype: Any = None) -> Array:
        if isinstance(values, list | tuple) and any(isinstance(item, tf.Tensor | list | tuple) for item in values):
            values = tf.stack([self.asarray(item) for item in values])
        return tnp.asarray(values, dtype)

    def flip(self, x: Array, axis: Any = None) -> Array:
        return tf.reverse(x, list(range(len(x.shape))) if axis is None else [axis] if isinstance(axis, int) else axis)

    def var(self, x: Array, axis: Any = None, correction: float = 0, keepdims: bool = False) -> Array:
        variance = tf.math.reduce_variance(x, axis, keepdims)
        count = x.shape.num_elements() / variance.shape.num_elements()
        return variance * (count / (count - correction))

    def std(self, x: Array, axis: Any = None, correction: float = 0, keepdims: bool = False) -> Array:
        return tf.sqrt(self.var(x, axis, correction, keepdims))

    def vecdot(self, a: Array, b: Array, axis: int = -1) -> Array:
        return tf.reduce_sum(tf.math.conj(a) * b, axis)

    def with_pullback(self, forward: Callable[..., Array], pullback: Callable[..., Arrays]) -> Callable[..., Array]:
        return tf.custom_gradient(lambda *xs: (forward(*xs), lambda cotangent: tuple(pullback(cotangent, *xs))))
