"""Watching jax's primitives, through a trace that hands them on to the one below. Loops and `jit` run as Python.

Private API: the `Trace` protocol, the wrapped functions of custom rules, and the tracebacks of equations.
"""

import re
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax._src import core, source_info_util

from gradconform.core.protocols.arrays import Array, Arrays, Flat
from gradconform.core.protocols.locator import Frame, Operation, Place, Watcher

INLINED = {"remat2", "checkpoint", "jit", "pjit"}  # primitives that only run the jaxpr among their parameters
# By primitive: why differences cannot judge what feeds it.
DEPARTURES = {
    "random_gamma": "It goes into a Gamma, Beta or Dirichlet sample, whose gradient is that of the quantile and not of "
    "the rejection sampler's path. Check the rest with the sample as an argument, or leave this array out with ignore=."
}
DEFINITION = re.compile(r".* at (.*):(\d+)")  # how debug information describes a function
PARTS_COME_FIRST = jax.__version_info__ < (0, 9, 2)  # of a custom rule, among its primitive's arguments


class Locator:
    def watched(self, fn: Flat, watcher: Watcher) -> Flat:
        def flat(*xs: Array) -> Arrays:
            with core.take_current_trace() as below, core.set_current_trace(_Watch(below, watcher)), jax.disable_jit():
                return fn(*xs)

        return flat


class _Watch(core.Trace):
    def __init__(self, below: Any, watcher: Watcher) -> None:
        super().__init__()
        self.requires_low = False
        self._below, self._watcher = below, watcher
        self._inlining = 0

    def stage_value(self, value: Any) -> Any:
        return self._below.stage_value(value)

    def cur_qdd(self, value: Any) -> Any:
        return self._below.cur_qdd(value)

    def process_call(self, primitive: Any, fun: Any, args: Sequence[Any], params: Any, /) -> Any:
        with core.set_current_trace(self):
            return fun.call_wrapped(*args)

    def process_primitive(self, primitive: Any, args: Sequence[Any], params: Any, /) -> Any:
        if primitive.name in INLINED:
            return self._inline(params["jaxpr"], args)
        if primitive.ref_primitive or not all(isinstance(jax.typeof(arg), core.ShapedArray) for arg in args):
            with core.set_current_trace(self._below):  # a replay would write to the Ref again
                return primitive.bind(*args, **params)
        name = primitive.name
        is_stop = name == "stop_gradient"
        details = {"stop": is_stop, "intent": name * is_stop, "departure": DEPARTURES.get(name, "")}
        return self._watch(name, lambda *xs: primitive.bind(*xs, **params), args, **details)

    def process_custom_jvp_call(self, primitive: Any, fun: Any, jvp: Any, args: Sequence[Any], /, **params: Any) -> Any:
        return self._custom(primitive, (fun, jvp), args, params)

    def process_custom_vjp_call(
        self, primitive: Any, fun: Any, fwd: Any, bwd: Any, args: Sequence[Any], /, **params: Any
    ) -> Any:
        return self._custom(primitive, (fun, fwd, bwd), args, params)

    def _inline(self, jaxpr: Any, args: Sequence[Any]) -> Any:
        self._inlining += 1
        try:
            with core.set_current_trace(self):
                return core.eval_jaxpr(getattr(jaxpr, "jaxpr", jaxpr), getattr(jaxpr, "consts", ()), *args)
        finally:
            self._inlining -= 1

    def _custom(self, primitive: Any, parts: tuple[Any, ...], args: Sequence[Any], params: Any) -> Any:
        def call(*xs: Any) -> Any:
            for store in (store for part in parts for store in part.stores if store is not None):
                store.reset()  # jax means each part to be called once
            with jax.disable_jit(False):
                if PARTS_COME_FIRST:
                    return primitive.bind(*parts, *xs, **params)
                return primitive.bind(*xs, subfuns=parts, **params)

        match = DEFINITION.fullmatch(parts[-1].debug_info.func_src_info or "")
        place = Place(match[1], int(match[2])) if match else None
        return self._watch(parts[0].debug_info.func_name, call, args, rule=lambda mode: place)

    def _watch(self, name: str, call: Callable[..., Any], args: Sequence[Any], **details: Any) -> Any:
        positions = [i for i, arg in enumerate(args) if _has_type(arg, jnp.inexact)]

        def run(xs: Arrays) -> Any:
            given = dict(zip(positions, xs, strict=True))
            return call(*(given.get(i, arg) for i, arg in enumerate(args)))

        def replay(*xs: Array) -> Arrays:
            return tuple(y for y in jax.tree_util.tree_leaves(run(xs)) if _has_type(y, jnp.inexact))

        inputs = tuple(args[i] for i in positions)
        switches = tuple(arg for arg in args if _has_type(arg, np.bool_))
        stack = _traced_stack() if self._inlining else None
        with core.set_current_trace(self._below):
            if not inputs:
                return run(inputs)
            return self._watcher(Operation(name, inputs, run, replay, switches, stack=stack, **details))


def _traced_stack() -> Iterator[Frame]:
    """Where the equation that is now being run was traced."""
    frames = getattr(source_info_util.current().traceback, "frames", ())
    return ((frame.file_name, frame.line_num, frame.function_name) for frame in frames)


def _has_type(value: Any, kind: Any) -> bool:
    """Whether it is an array of this kind. Python numbers are constants, and are left as they are."""
    if not hasattr(value, "dtype"):
        return False
    aval = jax.typeof(value)
    return isinstance(aval, core.ShapedArray) and jnp.issubdtype(aval.dtype, kind)
