"""Nested arrays whose frameworks, and whose ways of spelling a path, may differ."""

import re
from collections.abc import Callable
from typing import Any

import numpy as np

from gradconform.core.binding.tree import Tree
from gradconform.core.protocols.backend import Backend, Node
from gradconform.core.protocols.slots import EPSILON


def dotted(path: str) -> str:
    """One spelling for `layers[0]["w"]`, `layers.0.w` and their like."""
    return ".".join(re.findall(r'[^.\[\]"\\]+', path))


def tree_of(value: Any, backend: Backend, wanted: Callable[[Any], bool]) -> Tree:
    """Its paths start inside the value, and `build` gives a list of one item."""
    return Tree(Node([""], [value], list), backend, wanted)


def is_array(backend: Backend, value: Any) -> bool:
    return backend.owns(value) or isinstance(value, np.ndarray)


def dtype_of(backend: Backend, value: Any) -> str:
    return backend.dtype(value) if backend.owns(value) else np.asarray(value).dtype.name


def is_floating(backend: Backend, value: Any) -> bool:
    return is_array(backend, value) and dtype_of(backend, value) in EPSILON
