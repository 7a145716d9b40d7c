"""Recording calls on jax arrays, for a sweep."""

from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from numpy.typing import NDArray

from gradconform.backends.calls import Calls, Deliver, Form, Script
from gradconform.backends.jax import tap
from gradconform.core.protocols.arrays import Array

TRANSFORMED = (jax.custom_jvp, jax.custom_vjp, type(jax.jit(lambda: None)))


class JaxCalls(Calls):
    name = "jax"
    script = Script(
        imports=("import jax", "import jax.numpy as jnp"),
        default_type={
            name: f'jax.config.update("jax_enable_x64", {name == "float64"})' for name in ("float32", "float64")
        },
        array="jnp.array(values, dtype)",
        moved="return x.at[index].add(step)",
        slope="jax.grad({})(0.0)",
        inner_slope="jax.grad({})(0.0)",
    )
    takes_numpy = True

    def owns(self, value: Any) -> bool:
        return issubclass(type(value), jax.core.Tracer) or issubclass(type(value), jax.Array)

    def form(self, array: Array) -> Form | None:
        if not all(type(length) is int for length in getattr(array, "shape", [None])):
            return None
        return Form(str(array.dtype), array.shape, tap.is_tracked(array))

    def reduced(self, array: Array) -> tuple[Callable[..., Any], tuple[Any, ...]] | None:
        if not jnp.issubdtype(array.dtype, jax.dtypes.prng_key):
            return None
        return partial(jax.random.wrap_key_data, impl=jax.random.key_impl(array)), (jax.random.key_data(array),)

    def is_traced(self, array: Array) -> bool:
        return isinstance(array, jax.core.Tracer)

    def peek(self, array: Array) -> NDArray[Any] | None:
        return None if isinstance(array, jax.core.Tracer) or array.is_deleted() else tap.on_host(array)

    def copy(self, array: Array) -> Any:
        return array if isinstance(array, jax.core.Tracer) else tap.on_host(array).copy()

    def send(self, copies: Sequence[Any], deliver: Deliver) -> None:
        traced = [i for i, one in enumerate(copies) if isinstance(one, jax.core.Tracer)]
        known: list[Any] = [None if i in traced else one for i, one in enumerate(copies)]

        def complete(values: Sequence[NDArray[Any]], tracked: Sequence[bool]) -> None:
            found, flags = dict(zip(traced, values, strict=True)), dict(zip(traced, tracked, strict=True))
            deliver(
                [found.get(i, one) for i, one in enumerate(known)], [flags.get(i, False) for i in range(len(known))]
            )

        if traced:
            tap.send([copies[i] for i in traced], complete)
        else:
            complete([], [])

    def home(self, value: Any) -> str | None:
        return getattr(value, "__module__", None) if issubclass(type(value), TRANSFORMED) else None

    def default_type(self) -> str:
        return np.dtype(jax.dtypes.canonicalize_dtype(np.float64)).name

    def use_default_type(self, dtype: str) -> None:
        jax.config.update("jax_enable_x64", dtype == "float64")

    def make(self, values: NDArray[Any], dtype: str, device: str) -> Array:
        return jax.device_put(np.array(values, jnp.dtype(dtype)))

    def quicker(self, fn: Callable[..., Any]) -> Callable[..., Any]:
        """Without `jit`, a loop is compiled again in every call."""
        forms: list[Callable[..., Any]] = [jax.jit(fn), fn]

        def call(*arrays: Array) -> Any:
            try:
                return forms[0](*arrays)
            except (jax.errors.JAXTypeError, jax.errors.JAXIndexError):  # It needs the values themselves.
                del forms[:-1]
                return fn(*arrays)

        return call

    def uncompiled(self) -> AbstractContextManager[Any]:
        return jax.disable_jit()
