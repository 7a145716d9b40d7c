"""MLX, eagerly and under `mx.compile`."""

import re
from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager
from typing import Any

import mlx.core as mx
import numpy as np
from mlx import nn
from numpy.typing import NDArray

from gradconform.backends.holders import Held, Put, held_by, model_node
from gradconform.backends.mlx import watching
from gradconform.backends.mlx.namespace import MlxNamespace, type_named
from gradconform.core.binding.door import Counted
from gradconform.core.contract.errors import Unsupported, summarise
from gradconform.core.protocols.arrays import Array, Arrays, Flat, Pullback
from gradconform.core.protocols.backend import Backend, Node, Widening
from gradconform.core.protocols.locator import Locator

GAPS = re.compile(
    r"\[[\w:. ]+\].*(not (yet )?implemented|NYI|Cannot calculate [VJ][JV]P)|^(JVP|VJP|vmap).* not (yet )?implemented",
    re.IGNORECASE,
)


class Mlx(Backend):
    name = "mlx"
    xp = MlxNamespace(mx)

    def __init__(self) -> None:
        self._latest: tuple[Flat | None, list[Array]] = None, []  # the function and the inputs of the latest pass
        self._has_swapped_weights = False  # since `session()` was last entered

    def owns(self, value: Any) -> bool:
        return isinstance(value, mx.array)

    def dtype(self, array: Array) -> str:
        return str(array.dtype).removeprefix("mlx.core.")

    def from_numpy(self, values: NDArray[Any], dtype: str, like: Array = None) -> Array:
        return mx.array(np.array(values, order="C"), type_named(dtype))

    def to_numpy(self, array: Array) -> NDArray[Any]:
        return np.array(array.astype(mx.float32) if array.dtype == mx.bfloat16 else array)

    def vjp(self, fn: Flat, xs: Arrays) -> tuple[Arrays, Pullback]:
        """MLX has no pullback object, so each use runs the function again.

        Where the function has had another pass since, that is repeated too, before the rules run. A rule that keeps
        its residuals in a shared place then fails as it would in `mx.grad` of two calls.
        """
        kept = [x[...] for x in xs]  # The plain call may write to its arguments.
        ys, self._latest = fn(*xs), (fn, kept)

        def in_order(*arrays: Array) -> Arrays:
            (latest_fn, latest), ys = self._latest, fn(*arrays)
            # In a model, it would leave other weights behind for the rules to read.
            is_same = latest_fn is fn or (isinstance(latest_fn, Counted) and isinstance(fn, Counted))
            if latest_fn and is_same and latest is not kept and not self._has_swapped_weights:
                latest_fn(*latest)
            return ys

        return ys, lambda cotangents: tuple(mx.vjp(_distinct(in_order), kept, list(cotangents))[1])

    def jvp(self, fn: Flat, xs: Arrays, tangents: Arrays) -> tuple[Arrays, Arrays]:
        ys, pushed = mx.jvp(_distinct(fn), list(xs), list(tangents))
        return tuple(ys), tuple(pushed)

    def is_gap(self, error: Exception) -> bool:
        return isinstance(error, ValueError | RuntimeError) and GAPS.search(str(error)) is not None

    def assign(self, array: Array, values: NDArray[Any]) -> None:
        array[...] = self.from_numpy(values, self.dtype(array))

    def vmap(self, fn: Flat) -> Flat:
        return mx.vmap(fn)

    def reverse_only(self, fn: Flat, xs: Arrays) -> str:
        name = watching.rule_without_jvp(fn, xs)
        return name and f"the custom_function {name} has no jvp rule, so mx.jvp would differentiate its body"

    def expand(self, value: Any) -> Node | None:
        if not isinstance(value, nn.Module):
            return None
        self._has_swapped_weights = True
        places = held_by(value, _parameters)
        trained = {id(array) for _, array in nn.utils.tree_flatten(value.trainable_parameters())}
        return model_node(value, places, lambda array: id(array) in trained, mx.array)

    def plain_path(self, path: str) -> str:
        return re.sub(r"\.(\d+)(?=\.|$)", r"[\1]", path)  # `tree_flatten` writes "layers.0.weight"

    def uncompiled(self, fn: Any) -> Any:
        return watching.inner_function(fn)

    def locator(self) -> Locator:
        return watching.locator(self)

    def is_model(self, value: Any) -> bool:
        return isinstance(value, nn.Module)

    @property
    def has_float64(self) -> bool:
        return bool(mx.default_device() == mx.cpu)

    def float64(self) -> AbstractContextManager[Any]:
        return mx.stream(mx.cpu)  # The GPU has no float64.

    def widenings(self) -> Sequence[Widening]:
        return (watching.MlxWidening(),)

    @contextmanager
    def session(self) -> Iterator[None]:
        high, low = _random_key().tolist()
        self._has_swapped_weights = False
        try:
            yield
        finally:
            self._latest = None, []
            mx.random.seed(high << 32 | low)  # The key of a seed is its two halves.

    def seed(self, seed: int) -> None:
        mx.random.seed(seed)

    def random_state(self) -> bytes:
        return _random_key().tobytes()


class MlxCompile(Mlx):
    """`mx.compile`: traced at the first call."""

    name = "mlx-compile"

    def prepare(self, fn: Flat, xs: Arrays) -> Flat:
        # A new function, so that no earlier trace is reused. Without the random state, one draw would be built in.
        compiled = mx.compile(lambda *arrays: fn(*arrays), inputs=mx.random.state, outputs=mx.random.state)
        try:
            mx.eval(compiled(*xs))
        except ValueError as error:
            if "[eval]" not in str(error):
                raise
            raise Unsupported(f"mx.compile cannot trace this function ({summarise(error)})") from error
        return compiled


def _distinct(fn: Flat) -> Flat:
    """MLX's transforms mix up the cotangents of an output that is returned twice, or is a `stop_gradient`."""
    return lambda *xs: tuple(mx.contiguous(y) for y in fn(*xs))


def _random_key() -> NDArray[np.uint32]:
    return np.array(mx.random.state[0])  # type: ignore[index, unused-ignore]


def _parameters(value: Any, label: str, put: Put) -> list[Held] | None:
    """A module is a dict, whose keys read as attributes. Those that start with an underscore are not parameters."""
    if isinstance(value, mx.array):
        return [Held(label, value, put)]
    if not isinstance(value, nn.Module):
        return None
    return [
        Held(f"{label}.{name}{held.label}", held.array, held.put if held.label else _setter(value, name))
        for name, child in value.items()
        if not name.startswith("_")
        for held in held_by(child, _parameters)
    ]


def _setter(module: Any, name: str) -> Put:
    return lambda array: module.__setitem__(name, array)
