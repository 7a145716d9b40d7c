"""The `xp` that portable cases get: the array API's names, a loop and a mutable buffer."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from gradconform.core.contract.errors import Unsupported
from gradconform.core.protocols.arrays import Array, Arrays

Step = Callable[..., Any]


class Namespace:
    """A framework's module, with the names that it spells differently supplied by a subclass."""

    def __init__(self, module: Any) -> None:
        self._module = module

    def __getattr__(self, name: str) -> Any:
        return getattr(self._module, name)

    def loop(self, step: Step, count: int) -> Step:
        """The function `(state, *constants)` that applies `state = step(i, state, *constants)` for i below `count`.

        Make it once, in the case's builder, so that a compiling backend compiles it once.
        """

        def run(state: Any, *constants: Any) -> Any:
            for i in range(count):
                state = step(i, state, *constants)
            return state

        return run

    def buffer(self, initial: Array) -> Any:
        """Mutable storage holding a copy of `initial`. Write `b[index] = value`; read `b[index]` or `b[...]`."""
        return EmulatedBuffer(self, initial)

    def with_pullback(self, forward: Callable[..., Array], pullback: Callable[..., Arrays]) -> Callable[..., Array]:
        """`forward` under a custom rule, whose `pullback(cotangent, *arguments)` gives a gradient for each argument."""
        raise Unsupported("this backend's xp has no with_pullback, which makes a custom rule")


class EmulatedBuffer:
    """For a framework that cannot write in place. Each write makes a new array, by `concat` and `take`."""

    def __init__(self, xp: Namespace, initial: Array) -> None:
        if missing := [name for name in ("asarray", "reshape", "concat", "take") if not hasattr(xp, name)]:
            raise Unsupported(f"this backend's xp has no buffer, and no {missing[0]} to emulate one with")
        self._xp, self._data = xp, initial * 1

    def __getitem__(self, index: Any) -> Array:
        return self._data[index] * 1

    def __setitem__(self, index: Any, value: Any) -> None:
        xp, shape, size = self._xp, np.shape(self._data), math.prod(np.shape(self._data))
        source = np.arange(size).reshape(shape)  # where each entry comes from: the old data, then the value
        source[index] = size + np.arange(math.prod(np.shape(value))).reshape(np.shape(value))
        value = xp.asarray(value, self._data.dtype) if isinstance(value, int | float | list | np.ndarray) else value
        entries = xp.concat([xp.reshape(self._data, (-1,)), xp.reshape(value, (-1,))])
        self._data = xp.reshape(xp.take(entries, xp.asarray(source.ravel()), axis=0), shape)
