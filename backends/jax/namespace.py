"""`jax.numpy` follows the array API already. This adds the loop and the buffer."""

from typing import Any

import jax
import jax.numpy as jnp

from gradconform.backends.namespace import Namespace, Step
from gradconform.core.backend import Array
from gradconform.core.errors import Unsupported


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


class JaxNamespace(Namespace):
    buffer = RefBuffer

    def loop(self, step: Step, count: int) -> Step:
        @jax.jit
        def run(state: Any, *constants: Any) -> Any:
            return jax.lax.fori_loop(0, count, lambda i, state: step(i, state, *constants), state)

        return run
