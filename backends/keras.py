"""Keras 3 layers as containers of their variables, on any of its backends. Private API: a variable's `_value`."""

import sys
from collections import Counter
from collections.abc import Callable
from functools import partial
from typing import Any

from gradconform.backends.holders import Held, model_node
from gradconform.core.contract.errors import UsageError
from gradconform.core.protocols.arrays import Array
from gradconform.core.protocols.backend import Node


def is_a(value: Any, kind: str, framework: str) -> bool:
    """Whether it is of this class of Keras's, and Keras runs on this framework. It does not import Keras."""
    keras: Any = sys.modules.get("keras")
    return isinstance(value, getattr(keras, kind, ())) and keras.backend.backend() == framework


def is_trained_variable(value: Any, framework: str) -> bool:
    return (
        is_a(value, "Variable", framework)
        and value.trainable
        and any(kind in value.dtype for kind in ("float", "complex"))
    )


def is_model(value: Any, framework: str) -> bool:
    """A layer that is not built yet is left out, since it could not be put back to that."""
    return bool(value.built) if is_a(value, "Layer", framework) else is_a(value, "Variable", framework)


def plain_path(path: str) -> str:
    return path if '"' in path else path.replace("/", ".")  # Keras writes "dense/kernel"


def variables_in(value: Any, framework: str) -> dict[str, Any]:
    """By their paths, without the layer's own name. Raises a UsageError for a layer that has no weights yet."""
    if not is_a(value, "Layer", framework):
        return {"": value} if is_a(value, "Variable", framework) else {}
    if not value.built:
        raise UsageError(
            f"the Keras layer {value.name} is not built, so it has no weights to check yet; call it once first"
        )
    counts: Counter[str] = Counter()
    variables = {}
    for variable in value.variables:
        is_inside = f"/{value.name}/" in f"/{variable.path}"
        path = variable.path.rpartition(f"{value.name}/")[2] if is_inside else variable.path
        variables["." + path.replace("/", ".") + (f"_{counts[path]}" if counts[path] else "")] = variable
        counts[path] += 1
    return variables


def places_in(value: Any, framework: str) -> list[Held]:
    return [
        Held(label, one._value, partial(setattr, one, "_value"))
        for label, one in variables_in(value, framework).items()
    ]


def node_of(value: Any, framework: str, copy: Callable[[Array], Array]) -> Node | None:
    """`copy` is as for `model_node`."""
    if not (places := places_in(value, framework)):
        return None
    trained = {id(one._value) for one in variables_in(value, framework).values() if one.trainable}
    return model_node(value, places, lambda array: id(array) in trained, copy)
