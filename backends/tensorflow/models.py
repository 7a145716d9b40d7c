"""Keras layers and `tf.Module`s as containers of their variables.

Private API: the `_value` of a Keras variable, and the `_storage` of a module's list.

A model gets other `tf.Variable`s, and not tensors, since `tf.custom_gradient` treats the two differently.
"""

import sys
from collections import Counter
from dataclasses import replace
from functools import partial
from typing import Any

import tensorflow as tf
from tensorflow.python.ops.resource_variable_ops import ResourceVariable
from tensorflow.python.trackable.data_structures import ListWrapper

from gradconform.backends.holders import Held, Put, held_by, model_node
from gradconform.core.contract.errors import Unsupported, UsageError
from gradconform.core.protocols.arrays import Array
from gradconform.core.protocols.backend import Node

STAND_IN = "gradconform_stand_in"  # the name of every variable that is made here


def variable_like(like: Array, values: Any) -> Array:
    """A new variable. While a function is traced, it is made outside the graph and lives as long as that does."""
    with tf.init_scope(), tf.device(like.device):
        variable = ResourceVariable(values, trainable=like.trainable, name=STAND_IN)
    if not tf.executing_eagerly():
        tf.compat.v1.add_to_collection(STAND_IN, variable)
    return variable


def is_stand_in(variable: Array) -> bool:
    return STAND_IN in variable.name


def is_trained_variable(value: Any) -> bool:
    if isinstance(value, tf.Variable) or _is_keras(value, "Variable"):
        dtype = tf.as_dtype(value.dtype)
        return bool(value.trainable and (dtype.is_floating or dtype.is_complex))
    return False


def is_model(value: Any) -> bool:
    """A layer that is not built yet is left out, since it could not be put back to that."""
    if _is_keras(value, "Layer"):
        return bool(value.built)
    return isinstance(value, tf.Module) or _is_keras(value, "Variable")


def node_of(value: Any) -> Node | None:
    """Raises a UsageError for a Keras layer that has yet to make its weights."""
    if not (isinstance(value, tf.Module) or _is_keras(value, "Layer") or _is_keras(value, "Variable")):
        return None
    frozen: set[int] = set()  # Freezing a Keras layer need not change the variables inside its weights.
    places = held_by(value, partial(_variables, frozen))
    node = model_node(value, places, lambda one: one.trainable and id(one) not in frozen, _copy)
    ran_eagerly = tf.config.functions_run_eagerly()

    def rebuild(children: list[Any]) -> Any:
        if not all(isinstance(child, tf.Variable) for child in children):
            raise Unsupported("a model's variables cannot be batched")
        tf.config.run_functions_eagerly(True)  # A traced method would go on using the original variables.
        return node.rebuild(children)

    def restore() -> None:
        tf.config.run_functions_eagerly(ran_eagerly)
        assert node.restore
        node.restore()

    return replace(node, rebuild=rebuild, restore=restore)


def _copy(variable: Array) -> Array:
    with tf.init_scope():
        values = variable.numpy()
    return variable_like(variable, values)


def _is_keras(value: Any, kind: str) -> bool:
    keras = sys.modules.get("keras")
    return isinstance(value, getattr(keras, kind, ())) and keras.backend.backend() == "tensorflow"  # type: ignore[union-attr]


def _variables(frozen: set[int], value: Any, label: str, put: Put) -> list[Held] | None:
    if isinstance(value, tf.Variable):
        return [Held(label, value, put)]
    if _is_keras(value, "Variable"):
        frozen.update([] if value.trainable else [id(value._value)])
        return [Held(label, value._value, partial(setattr, value, "_value"))]
    if _is_keras(value, "Layer"):
        return [
            held for name, one in _weights(value).items() for held in _variables(frozen, one, label + name, put) or ()
        ]
    if isinstance(value, ListWrapper):  # A write through the wrapper would make the module unfit for checkpoints.
        inside = held_by(value._storage, partial(_variables, frozen))
        return [held._replace(label=label + held.label) for held in inside]
    is_tensorflows = type(value).__module__.startswith("tensorflow.")
    is_open = isinstance(value, tf.Module | list | tuple | dict) or not is_tensorflows
    return None if is_open and "._self_" not in label else []  # Those attributes mirror the others, for checkpoints.


def _weights(layer: Any) -> dict[str, Any]:
    """A Keras layer's variables by their paths, without the layer's own name. A repeated path gets a number."""
    if not layer.built:
        raise UsageError(
            f"the Keras layer {layer.name} is not built, so it has no weights to check yet; call it once first"
        )
    counts: Counter[str] = Counter()
    weights = {}
    for variable in layer.variables:
        path = (
            variable.path.rpartition(f"{layer.name}/")[2] if f"/{layer.name}/" in f"/{variable.path}" else variable.path
        )
        weights["." + path.replace("/", ".") + (f"_{counts[path]}" if counts[path] else "")] = variable
        counts[path] += 1
    return weights
