"""Keras layers and `tf.Module`s as containers of their variables.

Private API: the `_storage` of a module's list.

A model gets other `tf.Variable`s, and not tensors, since `tf.custom_gradient` treats the two differently.
"""

from dataclasses import replace
from functools import partial
from typing import Any

import tensorflow as tf
from tensorflow.python.ops.resource_variable_ops import ResourceVariable
from tensorflow.python.trackable.data_structures import ListWrapper

from gradconform.backends import keras
from gradconform.backends.holders import Held, Put, held_by, model_node
from gradconform.core.contract.errors import Unsupported
from gradconform.core.protocols.arrays import Array
from gradconform.core.protocols.backend import Node

NAME = "tensorflow"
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
    if isinstance(value, tf.Variable):
        return bool(value.trainable and (value.dtype.is_floating or value.dtype.is_complex))
    return keras.is_trained_variable(value, NAME)


def is_model(value: Any) -> bool:
    return keras.is_model(value, NAME) or (isinstance(value, tf.Module) and not keras.is_a(value, "Layer", NAME))


def node_of(value: Any) -> Node | None:
    """Raises a UsageError for a Keras layer that has yet to make its weights."""
    if not (isinstance(value, tf.Module) or keras.is_a(value, "Layer", NAME) or keras.is_a(value, "Variable", NAME)):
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
    if variable.dtype.is_floating or variable.dtype.is_complex:
        return variable
    with tf.init_scope():
        values = variable.numpy()
    return variable_like(variable, values)


def _variables(frozen: set[int], value: Any, label: str, put: Put) -> list[Held] | None:
    if isinstance(value, tf.Variable):
        return [Held(label, value, put)]
    if keras.is_a(value, "Variable", NAME) or keras.is_a(value, "Layer", NAME):
        frozen.update(id(one._value) for one in keras.variables_in(value, NAME).values() if not one.trainable)
        return [held._replace(label=label + held.label) for held in keras.places_in(value, NAME)]
    if isinstance(value, ListWrapper):  # A write through the wrapper would make the module unfit for checkpoints.
        inside = held_by(value._storage, partial(_variables, frozen))
        return [held._replace(label=label + held.label) for held in inside]
    is_tensorflows = type(value).__module__.startswith("tensorflow.")
    is_open = isinstance(value, tf.Module | list | tuple | dict) or not is_tensorflows
    return None if is_open and "._self_" not in label else []  # Those attributes mirror the others, for checkpoints.
