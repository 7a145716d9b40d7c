"""TensorFlow, eagerly and under `tf.function`. Private API: `ResourceVariable`, and the random state of its context."""

import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from copy import copy
from typing import Any

import numpy as np
import tensorflow as tf
from numpy.typing import NDArray
from tensorflow.python.eager import context

from gradconform.backends import keras
from gradconform.backends.tensorflow import models, watching
from gradconform.backends.tensorflow.namespace import TensorFlowNamespace
from gradconform.core.contract.errors import Unsupported, summarise
from gradconform.core.protocols.arrays import Array, Arrays, Flat, Pullback
from gradconform.core.protocols.backend import Backend, Node, Widening
from gradconform.core.protocols.locator import Locator

GAPS = re.compile(
    r"gradient registry has no entry|No gradient defined|Could not find device for node|No OpKernel|no converter"
    r"|(gradient|derivative).* not (yet )?(implemented|supported)",
    re.IGNORECASE | re.DOTALL,
)


class TensorFlow(Backend):
    name = "tensorflow"
    xp = TensorFlowNamespace(tf.experimental.numpy)
    tracks_identity = True

    def owns(self, value: Any) -> bool:
        return isinstance(value, tf.Tensor | tf.Variable)

    def dtype(self, array: Array) -> str:
        return array.dtype.name

    def from_numpy(self, values: NDArray[Any], dtype: str, like: Array = None) -> Array:
        values = np.array(values, tf.as_dtype(dtype).as_numpy_dtype, order="C")
        if isinstance(like, tf.Variable) and like.shape == values.shape:
            return models.variable_like(like, values)
        if like is None or not tf.executing_eagerly():
            return tf.constant(values)
        with tf.device(like.device):
            return tf.identity(tf.constant(values))  # A constant alone may stay on the host.

    def to_numpy(self, array: Array) -> NDArray[Any]:
        values = np.asarray(array.numpy())
        return values.astype(np.float32) if array.dtype == tf.bfloat16 else values

    def vjp(self, fn: Flat, xs: Arrays) -> tuple[Arrays, Pullback]:
        with tf.GradientTape(persistent=True, watch_accessed_variables=False) as tape:
            tape.watch(xs)
            ys = _tensors(fn(*xs))

        def pullback(cotangents: Arrays) -> Arrays:
            return _dense(tape.gradient(ys, xs, _tensors(cotangents)), xs)

        return ys, pullback

    def jvp(self, fn: Flat, xs: Arrays, tangents: Arrays) -> tuple[Arrays, Arrays]:
        tangents = _tensors(tangents)
        with tf.autodiff.ForwardAccumulator(xs, tangents) as accumulator:
            ys = _tensors(fn(*xs))
        return ys, _dense(accumulator.jvp(ys), ys)

    def is_gap(self, error: Exception) -> bool:
        return GAPS.search(str(error)) is not None

    def assign(self, array: Array, values: NDArray[Any]) -> None:
        if not isinstance(array, tf.Variable):
            raise Unsupported("only a tf.Variable can be updated in place")
        array.assign(self.from_numpy(values, self.dtype(array)))

    def vmap(self, fn: Flat) -> Flat:
        def mapped(*xs: Array) -> Arrays:
            try:
                return tf.vectorized_map(_traceable(lambda row: fn(*row)), xs, fallback_to_while_loop=False, warn=False)
            except Exception as error:
                # AutoGraph raises a copy whose message starts with a traceback. A nested trace loses the original.
                original: Any = error.__context__
                if not hasattr(original, "ag_error_metadata"):
                    raise
                if str(original).startswith("in user code:"):
                    raise Unsupported(original.ag_error_metadata.cause_message) from error
                raise original from None

        return mapped

    def reverse_only(self, fn: Flat, xs: Arrays) -> str:
        name = watching.first_custom_gradient(fn, xs)
        return name and f"the custom_gradient {name} cannot have a forward rule, so forward mode would follow its body"

    def other_trainables(self, fn: Flat, xs: Arrays) -> Arrays:
        with tf.GradientTape() as tape:
            fn(*xs)
        used = tape.watched_variables()
        return tuple(one for one in used if not (models.is_stand_in(one) or any(one is x for x in xs)))

    def is_variable(self, value: Any) -> bool:
        return models.is_trained_variable(value)

    def is_model(self, value: Any) -> bool:
        return models.is_model(value)

    def expand(self, value: Any) -> Node | None:
        return models.node_of(value)

    def plain_path(self, path: str) -> str:
        return keras.plain_path(path)

    def uncompiled(self, fn: Any) -> Any:
        return fn.python_function if isinstance(fn, tf.types.experimental.PolymorphicFunction) else fn

    def locator(self) -> Locator:
        return watching.locator(self)

    def widenings(self) -> Sequence[Widening]:
        return (watching.TensorFlowWidening(),)

    @contextmanager
    def session(self) -> Iterator[None]:
        state, logger = context.context(), tf.get_logger()
        saved = state._seed, copy(getattr(state, "_rng", None)), logger.level, tf.config.functions_run_eagerly()
        # Forward mode warns of each function that it traces again, and batching logs each error that it raises.
        logger.setLevel("CRITICAL")
        try:
            yield
        finally:
            state._seed, state._rng = saved[:2]
            logger.setLevel(saved[2])
            tf.config.run_functions_eagerly(saved[3])

    def seed(self, seed: int) -> None:
        tf.random.set_seed(seed)

    def random_state(self) -> bytes:
        state = context.context()
        return b"" if state._seed is None else b"%d" % hash(state._rng.getstate())


class TensorFlowFunction(TensorFlow):
    """`tf.function`: traced at the first call."""

    name = "tensorflow-function"

    def prepare(self, fn: Flat, xs: Arrays) -> Flat:
        try:
            return tf.function(_traceable(fn), autograph=False).get_concrete_function(*xs)
        except (tf.errors.OperatorNotAllowedInGraphError, NotImplementedError, AttributeError, TypeError) as error:
            if not re.search(r"symbolic ?(`?tf\.)?Tensor", str(error), re.IGNORECASE):
                raise
            raise Unsupported(f"tf.function cannot trace this function ({summarise(error)})") from error


def _traceable(fn: Flat) -> Flat:
    """AutoGraph would rewrite gradconform's code on its way to the user's."""
    return tf.autograph.experimental.do_not_convert(lambda *xs: _tensors(fn(*xs)))


def _tensors(arrays: Arrays) -> Arrays:
    return tuple(map(tf.convert_to_tensor, arrays))


def _dense(derivatives: Arrays, likes: Arrays) -> Arrays:
    """A derivative may be None, or `IndexedSlices`."""
    pairs = zip(derivatives, likes, strict=True)
    return tuple(tf.zeros_like(like) if one is None else tf.convert_to_tensor(one) for one, like in pairs)
