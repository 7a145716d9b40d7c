"""jax, eagerly and under `jit`."""

import inspect
import re
from collections import Counter
from collections.abc import Callable, Collection, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import AbstractContextManager, contextmanager, nullcontext
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from numpy.typing import NDArray

from gradconform.backends import keras
from gradconform.backends.jax.compiles import compiles
from gradconform.backends.jax.namespace import JaxNamespace
from gradconform.backends.jax.vectors import vectors_for, x64_on_this_thread
from gradconform.core.contract.errors import Unsupported, summarise
from gradconform.core.protocols.arrays import Array, Arrays, Flat, Pullback
from gradconform.core.protocols.backend import Backend, Node, Widening
from gradconform.core.protocols.locator import Locator
from gradconform.core.protocols.meter import Meter
from gradconform.core.protocols.vectors import Vectors

GAPS = re.compile(
    r"Reverse-mode differentiation does not work|do(es)? not support (JVP|transpose)|can't apply forward-mode"
)


class Jax(Backend):
    name = "jax"
    xp = JaxNamespace(jnp)
    differentiates_floats = traces = True

    def owns(self, value: Any) -> bool:
        return isinstance(value, jax.Array | jax.core.Tracer)

    def dtype(self, array: Array) -> str:
        return str(array.dtype)  # random keys have a type that NumPy does not know

    def from_numpy(self, values: NDArray[Any], dtype: str, like: Array = None) -> Array:
        place = like.sharding if getattr(like, "committed", False) and like.shape == values.shape else None
        return jax.device_put(np.array(values, jnp.dtype(dtype)), place)

    def to_numpy(self, array: Array) -> NDArray[Any]:
        values = np.asarray(array)
        return values if values.dtype.kind in "fcbiu" else values.astype(np.float32)

    def vectors(self, array: Array) -> Vectors | None:
        return vectors_for(array)

    def vjp(self, fn: Flat, xs: Arrays) -> tuple[Arrays, Pullback]:
        ys, pullback = jax.vjp(fn, *xs)
        return ys, lambda cotangents: _conjugate(pullback(_conjugate(cotangents)))

    def jvp(self, fn: Flat, xs: Arrays, tangents: Arrays) -> tuple[Arrays, Arrays]:
        return jax.jvp(fn, xs, tangents)

    def quickened(self, fn: Flat, xs: Arrays) -> Flat:
        """A loop whose body is a new closure is compiled again in every call, which is a thousand times too slow."""
        return jax.jit(lambda *arrays: fn(*arrays)) if compiles(lambda: fn(*xs)) else fn

    def is_gap(self, error: Exception) -> bool:
        missing_rule = isinstance(error, NotImplementedError) and re.search(
            r"rule|derivative|jvp|transpose|gradient", str(error), re.IGNORECASE
        )
        return bool(missing_rule or GAPS.search(str(error)))

    def vmap(self, fn: Flat) -> Flat:
        return jax.vmap(fn)

    def summed_by_rules(self, fn: Flat, xs: Arrays) -> Collection[int]:
        jaxpr = jax.make_jaxpr(lambda *arrays: fn(*arrays))(*xs).jaxpr
        rules = [equation for equation in jaxpr.eqns if equation.primitive.name.startswith("custom_vjp")]
        return [
            i
            for i, x in enumerate(jaxpr.invars)
            for rule in rules
            if any(x is given for given in rule.invars)
            and any(getattr(other.aval, "size", 0) > xs[i].size for other in (*rule.invars, *rule.outvars))
        ]

    def step_by_step(self) -> AbstractContextManager[Any]:
        return jax.disable_jit()

    def untraced(self, array: Array) -> Array:
        """The whole batch, for an array under `vmap`."""
        return self.untraced(array.val) if hasattr(array, "batch_dim") else array

    def locator(self) -> Locator:
        from gradconform.backends.jax import locator

        return locator.Locator()

    def meter(self) -> Meter:
        from gradconform.backends.jax import meter

        return meter.Meter()

    def another_key(self, array: Array) -> Array | None:
        is_raw = array.dtype == jnp.uint32 and array.shape == (2,)
        if not (is_raw or jnp.issubdtype(array.dtype, jax.dtypes.prng_key)):
            return None
        return jax.random.fold_in(array, 1) if is_raw else jnp.vectorize(lambda key: jax.random.fold_in(key, 1))(array)

    def is_variable(self, value: Any) -> bool:
        return keras.is_trained_variable(value, "jax")

    def is_model(self, value: Any) -> bool:
        return keras.is_model(value, "jax")

    def plain_path(self, path: str) -> str:
        return keras.plain_path(path)

    def expand(self, value: Any) -> Node | None:
        if keras_node := keras.node_of(value, "jax", lambda array: array):
            return keras_node
        if isinstance(value, dict | list | tuple) or jax.tree_util.all_leaves([value]):
            return None
        pairs, shape = jax.tree_util.tree_flatten_with_path(value)
        # Equinox's transforms are pytrees too, which keep the model's arrays under names of their own.
        inner = jax.tree_util.tree_flatten_with_path(inspect.unwrap(value) if callable(value) else None)[0]
        counts = Counter(id(leaf) for _, leaf in inner)
        paths = {id(leaf): path for path, leaf in inner if counts[id(leaf)] == 1}
        labels = [jax.tree_util.keystr(paths.get(id(leaf), path)).replace("'", '"') for path, leaf in pairs]
        return Node(labels, [leaf for _, leaf in pairs], lambda leaves: jax.tree_util.tree_unflatten(shape, leaves))

    def expendable(self, array: Array) -> Callable[[], Array] | None:
        """`donate_argnums` deletes an argument."""

        def stand_in() -> Array:
            with jax.ensure_compile_time_eval():  # The function may need its value while it is traced.
                return array.copy()

        return None if isinstance(array, jax.core.Tracer) else stand_in

    def uncompiled(self, fn: Any) -> Any:
        return getattr(fn, "__wrapped__", fn) if hasattr(type(fn), "lower") and callable(fn) else fn

    @contextmanager
    def float64(self) -> Iterator[None]:
        if _x64_is_on():
            yield
            return
        # The global flag too, since callbacks run on other threads. Only another thread can read it past an override.
        with ThreadPoolExecutor(1) as other_thread:
            was_on = other_thread.submit(_x64_is_on).result()
        jax.config.update("jax_enable_x64", True)
        try:
            with nullcontext() if _x64_is_on() else x64_on_this_thread():
                yield
        finally:
            jax.config.update("jax_enable_x64", was_on)

    def widenings(self) -> Sequence[Widening]:
        from gradconform.backends.jax.widening import JaxWidening  # It uses private API, which old releases may lack.

        return (JaxWidening(),)


class JaxJit(Jax):
    """`jax.jit`: traced and compiled at the first call."""

    name = "jax-jit"

    def prepare(self, fn: Flat, xs: Arrays) -> Flat:
        compiled = jax.jit(lambda *arrays: fn(*arrays))  # a new function, so that no earlier trace is reused
        try:
            compiled(*xs)
        except (jax.errors.JAXTypeError, jax.errors.JAXIndexError) as error:
            raise Unsupported(f"jax.jit cannot trace this function ({summarise(error)})") from error
        return compiled


def _x64_is_on() -> bool:
    return bool(jax.dtypes.canonicalize_dtype(np.float64) == np.float64)


def _conjugate(arrays: Arrays) -> Arrays:
    return tuple(jnp.conj(array) if jnp.iscomplexobj(array) else array for array in arrays)
