"""The arrays and the settings inside a call's arguments or its result, each with the path that reads it."""

import inspect
from collections import deque
from collections.abc import Iterable, Iterator, Sequence
from enum import Enum
from itertools import islice
from typing import Any

import numpy as np

from gradconform.backends.calls import Calls, Form
from gradconform.core.protocols.slots import EPSILON

SCALARS = (bool, int, float, complex, str, type(None))
MOST_NODES = 10_000  # which is more than the settings and weights of a large model


def contents(roots: Iterable[tuple[str, Any]], frameworks: Sequence[Calls], most: int = MOST_NODES) -> Iterator[Any]:
    """Pairs of a path and an array, a scalar or a callable, the shallowest first. This runs none of their code."""
    queue, seen = deque(roots), set[int]()
    while queue:
        path, value = queue.popleft()
        kind = type(value)
        if (
            kind in SCALARS
            or kind is np.ndarray
            or any(one.owns(value) for one in frameworks)
            or issubclass(kind, Enum | type | np.generic)
            or inspect.isroutine(value)
        ):
            yield path, value
        elif id(value) not in seen and not inspect.ismodule(value):
            seen.add(id(value))
            children = list(islice(_children(value, frameworks), most))
            most -= len(children)
            queue.extend((path + label, child) for label, child in children)


def form_of(value: Any, frameworks: Sequence[Calls]) -> Form | None:
    """That of a dense array of numbers, of NumPy's or of one of these frameworks."""
    if type(value) is np.ndarray:
        return Form(value.dtype.name, value.shape) if value.dtype.kind in "fcbiu" else None
    return next((one.form(value) for one in frameworks if one.owns(value)), None)


def is_floating(form: Form | None) -> bool:
    """Whether it is that of real or complex numbers, and not empty."""
    return form is not None and form.dtype in EPSILON and 0 not in form.shape


def floating_outputs(result: Any, framework: Calls) -> dict[str, Any]:
    """By path, the framework's floating arrays in a function's result."""
    arrays = ((path, one) for path, one in contents([("output", result)], [framework]) if framework.owns(one))
    return {path: array for path, array in arrays if is_floating(framework.form(array))}


def _children(value: Any, frameworks: Sequence[Calls]) -> Iterable[tuple[str, Any]]:
    kind = type(value)
    if issubclass(kind, dict):
        keys = ((key, item) for key, item in dict.items(value) if type(key) in SCALARS)
        return ((f"[{key!r}]".replace("'", '"') if str(key).isidentifier() else f"[{key!r}]", x) for key, x in keys)
    if issubclass(kind, tuple) and hasattr(kind, "_fields"):
        return ((f".{name}", item) for name, item in zip(kind._fields, value, strict=False))
    if issubclass(kind, list | tuple):
        return ((f"[{i}]", item) for i, item in enumerate(value))
    attributes = next((found for one in frameworks if (found := one.attributes(value)) is not None), None)
    pairs = (_attributes(value) if attributes is None else attributes).items()
    return ((f"[{name}]" if str(name).isdigit() else f".{name}", item) for name, item in pairs)


def _attributes(value: Any) -> dict[str, Any]:
    kinds = [kind for kind in type(value).__mro__ if "__slots__" in vars(kind)]
    slots = [name for kind in kinds for name, one in vars(kind).items() if inspect.ismemberdescriptor(one)]
    own = object.__getattribute__(value, "__dict__") if type(value).__dictoffset__ else {}
    return {name: getattr(value, name) for name in slots if hasattr(value, name)} | dict(own)
