"""The `xp` that portable cases get: the array API's names, a loop and a mutable buffer."""

from collections.abc import Callable
from typing import Any

from gradconform.core.protocols.backend import Array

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
        raise NotImplementedError
