"""`jax.numpy` follows the array API already. This adds the loop and the buffer."""

from typing import Any

import jax
import jax.numpy as jnp

from gradconform.backends.namespace import Namespace, Step
from gradconform.core.contract.errors import Unsupported
from gradconform.core.protocols.arrays import Array


class RefBuffer:
    """A jax Ref."""

    def __init__(self, initial: Array) -> None:
        if not hasattr(jax, "new_ref"):
            raise Unsupported(f"jax {jax.__version__} has no mutable arrays (jax.new_ref)")
        self._ref = jax.new_ref(initial)

    def __getitem__(self, index: Any) -> Array:
        return self._ref[index]

    def __setitem__(self, index: Any, value: Any) -> None:
        # A Ref does not broadcast, and reverse mode crashes on a plain constant written to one. `where` cures both.
        self._ref[index] = jnp.where(True, value, self._ref[index])


# Names that old releases lack, in terms of those that jax has always had. Bisection runs cases on such releases.
OLD_SPELLINGS = {
    **{f"a{name}": getattr(jnp, f"arc{name}") for name in ("cos", "cosh", "sin", "sinh", "tan", "tan2", "tanh")},
    "pow": jnp.power,
    "concat": jnp.concatenate,
    "permute_dims": jnp.transpose,
    "cumulative_sum": jnp.cumsum,
    "cumulative_prod": jnp.cumprod,
    "astype": lambda x, dtype: x.astype(dtype),
    "unstack": lambda x, axis=0: tuple(jnp.moveaxis(x, axis, 0)),
    "vecdot": lambda a, b, axis=-1: jnp.sum(jnp.conj(a) * b, axis=axis),
}


class JaxNamespace(Namespace):
    buffer = RefBuffer

    def __getattr__(self, name: str) -> Any:
        return getattr(jnp, name, OLD_SPELLINGS[name]) if name in OLD_SPELLINGS else getattr(jnp, name)

    def loop(self, step: Step, count: int) -> Step:
        @jax.jit
        def run(state: Any, *constants: Any) -> Any:
            return jax.lax.fori_loop(0, count, lambda i, state: step(i, state, *constants), state)

        return run
