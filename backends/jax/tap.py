"""Reading the values of traced arrays when their program runs.

`jax.debug.callback` would do that, but under `vmap` it is compiled once for each member of the batch. This primitive
reads only the first, and also learns which arrays are differentiated.
"""

import inspect
from collections.abc import Sequence
from functools import cache
from typing import Any

import jax
import numpy as np
from jax.extend.core import Primitive
from jax.interpreters import ad, batching, mlir
from numpy.typing import NDArray

from gradconform.backends.calls import Deliver
from gradconform.core.protocols.arrays import Array

# A program that is exported or printed is itself what a test is about, so nothing may be added to it.
SHOWN_BY = ("make_jaxpr_f", "do_export", "_export_internal")

primitive = Primitive("gradconform_tap")
primitive.multiple_results = True


def send(arrays: Sequence[Array], deliver: Deliver) -> None:
    """Have the arrays' values delivered, the first time that the program runs."""
    frame, pending = inspect.currentframe(), [deliver]
    while frame := frame and frame.f_back:
        if frame.f_code.co_name in SHOWN_BY and frame.f_globals.get("__name__", "").startswith("jax."):
            return

    def once(values: Sequence[Array], tracked: Sequence[bool]) -> None:
        if pending:
            pending.pop()([on_host(one).copy() for one in values], tracked)

    primitive.bind(*arrays, deliver=once, tracked=(False,) * len(arrays))


def is_tracked(array: Array) -> bool:
    """Whether a derivative is being taken through it. Inside `jit` that is not known yet."""
    while hasattr(type(array), "batch_dim"):
        array = array.val
    return hasattr(type(array), "tangent")


def on_host(array: Array) -> NDArray[Any]:
    values = np.asarray(array)
    return values if values.dtype.kind in "fcbiu" else values.astype(np.float32)


def _run(*arrays: Array, deliver: Deliver, tracked: Sequence[bool]) -> list[Array]:
    deliver(arrays, tracked)
    return []


def _compiled(*arrays: Array, deliver: Deliver, tracked: Sequence[bool]) -> list[Array]:
    jax.debug.callback(lambda *values: deliver(values, tracked), *arrays)
    return []


@cache
def _effects() -> Any:
    """A callback's, which every kind of control flow allows."""
    return jax.make_jaxpr(lambda: jax.debug.callback(print))().effects


def _batched(arrays: Sequence[Array], axes: Sequence[int | None], **params: Any) -> tuple[list[Array], list[int]]:
    pairs = list(zip(arrays, axes, strict=True))
    if all(axis is None or x.shape[axis] for x, axis in pairs):
        primitive.bind(*(x if axis is None else jax.lax.index_in_dim(x, 0, axis, False) for x, axis in pairs), **params)
    return [], []


def _differentiated(arrays: Any, tangents: Any, *, deliver: Deliver, tracked: Sequence[bool]) -> tuple[Any, Any]:
    tracked = tuple(was or type(tangent) is not ad.Zero for was, tangent in zip(tracked, tangents, strict=True))
    primitive.bind(*arrays, deliver=deliver, tracked=tracked)
    return [], []


primitive.def_impl(_run)
primitive.def_effectful_abstract_eval(lambda *_, **__: ([], _effects()))
mlir.register_lowering(primitive, mlir.lower_fun(_compiled, multiple_results=True))
batching.primitive_batchers[primitive] = _batched
ad.primitive_jvps[primitive] = _differentiated
ad.primitive_transposes[primitive] = lambda _, *arrays, **__: [None] * len(arrays)
