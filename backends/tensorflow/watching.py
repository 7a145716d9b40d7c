"""Looking into a call of TensorFlow code: for source lines, for custom rules, and to keep it in float64.

Private API: `TFE_Py_FastPathExecute`, through which eager operations run, and the eager half of `tf.custom_gradient`.
"""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import tensorflow as tf
from tensorflow.python import pywrap_tfe
from tensorflow.python.framework.ops import _EagerTensorBase
from tensorflow.python.ops import custom_gradient

from gradconform.backends.patching import PatchingLocator, Target, mapped, patched
from gradconform.core.binding.frames import definition
from gradconform.core.protocols.arrays import Array, Arrays, Flat
from gradconform.core.protocols.backend import Backend
from gradconform.core.protocols.locator import Rule

EXECUTE = pywrap_tfe, "TFE_Py_FastPathExecute"  # called with the context, the operation's name, and its arguments
CUSTOM_GRADIENT = custom_gradient, "_eager_mode_decorator"  # called with the function, its args and its kwargs
WIDER = {**dict.fromkeys((tf.float32, tf.float16, tf.bfloat16), tf.float64), tf.complex64: tf.complex128}
KEEP_TYPES = ("Variable", "Resource", "VarHandle", "Bitcast", "PyFunc")  # parts of the names of operations


@contextmanager
def uncompiled() -> Iterator[None]:
    """Every `tf.function` runs as Python, where its operations can be seen."""
    before = tf.config.functions_run_eagerly()
    tf.config.run_functions_eagerly(True)
    try:
        yield
    finally:
        tf.config.run_functions_eagerly(before)


def first_custom_gradient(fn: Flat, xs: Arrays) -> str:
    """The name of the first `tf.custom_gradient` function in the call, or an empty string."""
    names = []

    def note(original: Callable[..., Any], function: Any, *args: Any) -> Any:
        names.append(_describe_rule(function)[0])
        return original(function, *args)

    with uncompiled(), patched([(*CUSTOM_GRADIENT, note)]):
        fn(*xs)
    return names[0] if names else ""


def _describe_rule(function: Any, *args: Any) -> tuple[str, Rule]:
    return getattr(function, "__name__", "custom_gradient"), lambda mode: definition(function)


def locator(backend: Backend) -> PatchingLocator:
    targets = [
        Target(*EXECUTE, describe=lambda context, name, *args: (name, None)),
        Target(*CUSTOM_GRADIENT, describe=_describe_rule),
        *(Target(_EagerTensorBase, name, stop=True) for name in ("numpy", "__array__", "__float__", "__complex__")),
    ]
    return PatchingLocator(backend, targets, uncompiled)


class TensorFlowWidening:
    """Widens each operation that has a float64 operand: its other operands, and the types that it asks for."""

    def __init__(self) -> None:
        self.types: set[str] = set()

    def __call__(self, fn: Flat, xs: Arrays) -> Flat:
        drawn_in = next((x.dtype for x in xs if x.dtype in WIDER and x.dtype.is_floating), tf.float64)

        def execute(original: Callable[..., Any], context: Any, name: str, *args: Any) -> Any:
            if "Random" in name and "dtype" in (words := [arg if isinstance(arg, str) else "" for arg in args]):
                position = words.index("dtype") + 1  # Another type would draw other numbers.
                if args[position] == tf.float64:
                    drawn = original(context, name, *args[:position], drawn_in, *args[position + 1 :])
                    return tf.cast(drawn, tf.float64)
            if _is_reached(args) and not any(part in name for part in KEEP_TYPES):
                args = mapped(self._widen, args)
            return original(context, name, *args)

        def flat(*arrays: Array) -> Arrays:
            with uncompiled(), patched([(*EXECUTE, execute)]):
                return fn(*arrays)

        return flat

    def _widen(self, value: Any) -> Any:
        dtype = value.dtype if isinstance(value, tf.Tensor | tf.Variable) else value
        if not (isinstance(dtype, tf.DType) and dtype in WIDER):
            return value
        self.types.add(dtype.name)
        return WIDER[dtype] if value is dtype else tf.cast(value, WIDER[dtype])


def _is_reached(args: Any) -> bool:
    items = (item for arg in args for item in (arg if type(arg) in (list, tuple) else (arg,)))
    return any(isinstance(x, tf.Tensor | tf.Variable) and x.dtype in (tf.float64, tf.complex128) for x in items)
