"""Naming the container that grows with every call."""

import gc
import sys
from collections import deque
from collections.abc import Callable
from typing import Any

from gradconform.core.binding.instructions import is_library

CONTAINERS = (list, dict, set, deque)
ROUNDS = 2  # one call can enlarge a container by chance


def growing_container(call: Callable[[], object]) -> str:
    """A sentence that names a variable or attribute which each call adds to, or nothing."""
    suspects = [item for item in gc.get_objects() if issubclass(type(item), CONTAINERS)]
    # A dict that holds only NumPy arrays is not tracked by the collector, so it is reached through its owner.
    suspects += [item for item in gc.get_referents(*gc.get_objects()) if type(item) is dict and not gc.is_tracked(item)]
    for _ in range(ROUNDS):
        lengths = [_length(item) for item in suspects]
        call()
        suspects = [item for item, length in zip(suspects, lengths, strict=True) if _length(item) > length]
    for item in suspects:
        if name := _name(item):
            return f"The {type(item).__name__} {name} grows with each."
    return ""


def _length(container: Any) -> int:
    """By the built-in type, so that no subclass's code runs."""
    return next(kind for kind in CONTAINERS if issubclass(type(container), kind)).__len__(container)


def _name(container: Any) -> str:
    for owner in gc.get_referrers(container):
        if type(owner).__name__ == "cell":
            return _closure_name(owner)
        attributes = owner if type(owner) is dict else getattr(owner, "__dict__", {})
        for key, value in list(attributes.items()):
            if value is container and isinstance(key, str):
                module = attributes.get("__name__")
                if module in sys.modules and is_library(attributes.get("__file__") or ""):
                    break
                return f"`{key}`"
    return ""


def _closure_name(cell: Any) -> str:
    closures = [owner for owner in gc.get_referrers(cell) if type(owner) is tuple]
    for function in gc.get_referrers(*closures):
        for name, held in zip(_free_names(function), getattr(function, "__closure__", None) or (), strict=False):
            if held is cell:
                return f"`{name}`"
    return ""


def _free_names(function: Any) -> tuple[str, ...]:
    return getattr(getattr(function, "__code__", None), "co_freevars", ())
