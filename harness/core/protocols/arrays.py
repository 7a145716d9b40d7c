"""The types in which the core and a backend exchange arrays and functions."""

from collections.abc import Callable
from typing import Any

Array = Any  # a framework's own array, or its stand-in while tracing
Arrays = tuple[Array, ...]
Flat = Callable[..., Arrays]  # takes arrays by position
Pullback = Callable[[Arrays], Arrays]
