"""Noticing that a call made jax compile something."""

from collections.abc import Callable
from functools import cache

import jax

EVENT = "/jax/core/compile/backend_compile_duration"


@cache
def _counter() -> list[int]:
    """Registered once, since old releases cannot take a listener away."""
    count = [0]

    def listen(event: str, duration_secs: float, **kwargs: str | int) -> None:
        count[0] += event == EVENT

    jax.monitoring.register_event_duration_secs_listener(listen)
    return count


def compiles(call: Callable[[], object]) -> bool:
    count = _counter()
    before = count[0]
    call()
    return count[0] > before
