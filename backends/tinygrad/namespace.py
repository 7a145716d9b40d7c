"""The array API on tinygrad, whose operators are methods of `Tensor` and take torch's keywords."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray
from tinygrad import Tensor, dtypes, function

from gradconform.backends.namespace import Namespace
from gradconform.backends.patching import mapped
from gradconform.core.contract.errors import Unsupported
from gradconform.core.protocols.arrays import Array, Arrays

SERIES_BELOW = 1e-3  # There four terms of a series, and the plain form, are both right to about 1e-13.
SPELLINGS = {
    **{f"arc{name}": f"a{name}" for name in ("sin", "cos", "tan", "sinh", "cosh", "tanh")},
    **{"subtract": "sub", "multiply": "mul", "divide": "div", "negative": "neg", "power": "pow"},
    **{"astype": "cast", "broadcast_to": "expand", "permute_dims": "permute", "swapaxes": "transpose"},
    **{"cumulative_sum": "cumsum", "cumulative_prod": "cumprod", "stop_gradient": "detach"},
}


def tensor_of(values: NDArray[Any], dtype: str, device: Any = None) -> Array:
    """A tensor with storage of its own. Made directly, equal scalars would be one constant with one gradient."""
    if not hasattr(dtypes, dtype):
        raise Unsupported(f"tinygrad has no {dtype}")
    entries = np.array(values, np.float32 if dtype == "bfloat16" else dtype).ravel()
    return Tensor(entries, device, getattr(dtypes, dtype)).realize().reshape(np.shape(values))


def _reduction(name: str, **defaults: Any) -> Any:
    def reduce(x: Array, axis: Any = None, keepdims: bool = False, **options: Any) -> Array:
        return getattr(x, name)(axis, keepdims, **defaults | options)

    return staticmethod(reduce)


def _from_numpy(name: str) -> Any:
    return lambda self, *args, dtype=None: self.asarray(getattr(np, name)(*args), dtype)


class TinygradNamespace(Namespace):
    """New floating arrays are float64, as in NumPy."""

    sum, prod, mean, max, min = map(_reduction, ("sum", "prod", "mean", "max", "min"))
    std, var = _reduction("std", correction=0), _reduction("var", correction=0)
    zeros, ones, empty, eye = map(_from_numpy, ("zeros", "ones", "zeros", "eye"))
    full, arange, linspace = map(_from_numpy, ("full", "arange", "linspace"))
    float64, float32, float16, bfloat16 = dtypes.float64, dtypes.float32, dtypes.float16, dtypes.bfloat16

    def __getattr__(self, name: str) -> Any:
        """A name that tinygrad lacks is a gap in the framework, and no mistake of the case's."""
        if name.startswith("_"):
            return getattr(self._module, name)
        if not hasattr(Tensor, method := SPELLINGS.get(name, name)):
            raise MissingName(f"tinygrad has no {name}")
        return lambda x, *args, **kwargs: getattr(x, method)(*args, **kwargs)

    def asarray(self, values: Any, dtype: Any = None) -> Array:
        if isinstance(values, list | tuple) and any(isinstance(item, Tensor | list | tuple) for item in values):
            values = self.stack([self.asarray(item) for item in values])
        array = values if isinstance(values, Tensor) else tensor_of(values, np.asarray(values).dtype.name)
        return array if dtype is None else array.cast(dtype)

    def loop(self, step: Callable[..., Any], count: int) -> Callable[..., Any]:
        """Each step is a kernel of its own. Left to fuse many steps, the scheduler takes minutes."""

        def apart(x: Any) -> Any:
            return x.contiguous().contiguous_backward() if isinstance(x, Tensor) else x

        return super().loop(lambda *args: mapped(apart, step(*args)), count)

    def expm1(self, x: Array) -> Array:
        """tinygrad has neither this nor `log1p`. Near 0, these forms keep the digits that the plain ones would lose."""
        return (x.abs() < SERIES_BELOW).where(x * (1 + x / 2 * (1 + x / 3 * (1 + x / 4))), x.exp() - 1)

    def log1p(self, x: Array) -> Array:
        return (x.abs() < SERIES_BELOW).where(x * (1 - x * (1 / 2 - x * (1 / 3 - x / 4))), (1 + x).log())

    def stack(self, arrays: Sequence[Array], axis: int = 0) -> Array:
        return Tensor.stack(*arrays, dim=axis)

    def concat(self, arrays: Sequence[Array], axis: int = 0) -> Array:
        return Tensor.cat(*arrays, dim=axis)

    def unstack(self, x: Array, axis: int = 0) -> Arrays:
        return tuple(part.squeeze(axis) for part in x.split(1, axis))

    def take(self, x: Array, indices: Any, axis: int = 0) -> Array:
        return x[(slice(None),) * (axis % x.ndim) + (self.asarray(indices),)]

    def flip(self, x: Array, axis: Any = None) -> Array:
        return x.flip(tuple(range(x.ndim)) if axis is None else axis)

    def roll(self, x: Array, shift: Any, axis: Any = None) -> Array:
        return x.roll(shift, axis)

    def sort(self, x: Array, axis: int = -1, descending: bool = False) -> Array:
        return x.sort(axis, descending)[0]

    def expand_dims(self, x: Array, axis: int = 0) -> Array:
        return x.unsqueeze(axis)

    def matrix_transpose(self, x: Array) -> Array:
        return x.transpose(-1, -2)

    def vecdot(self, a: Array, b: Array, axis: int = -1) -> Array:
        return (a * b).sum(axis)

    def with_pullback(self, forward: Callable[..., Array], pullback: Callable[..., Arrays]) -> Callable[..., Array]:
        """`forward` runs outside tinygrad's `function`, inside which it could not read a value."""

        def rule(cotangent: Any, node: Any) -> tuple[Any, ...]:
            """The node's sources are its body, the value and then the arguments."""
            return None, *(gradient.uop for gradient in pullback(Tensor(cotangent), *map(Tensor, node.src[2:])))

        attach = function(lambda value, *xs: value * 1, grad_fxn=rule)
        # Not by `Tensor.detach`, which `allow_detach` would take for the user's.
        return lambda *xs: attach(Tensor(forward(*xs).uop.detach()), *xs)


class MissingName(Unsupported, AttributeError):
    """Makes the result `unsupported`, and `hasattr` false."""
