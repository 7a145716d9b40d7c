"""Watching autograd's operations, through one more level of boxes.

Private API: `autograd.tracer`'s `new_box`, `trace_stack` and `notrace_primitives`, the fields of a `Box`, and the
tables of rules in `autograd.core`.
"""

import inspect
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from types import FrameType
from typing import Any

import numpy as np
from autograd import core, tracer
from autograd.tracer import Box, getval, isbox

from gradconform.core.binding.frames import Owner, definition, owner
from gradconform.core.contract.evidence import Mode
from gradconform.core.protocols.arrays import Array, Arrays, Flat
from gradconform.core.protocols.locator import Operation, Place, Watcher

VALUE = vars(Box)["_value"]  # the slot itself, whose reads are not watched
NOTRACE = tracer.notrace_primitive(len).__code__  # every use of the decorator shares this code
new_box = tracer.new_box


class Locator:
    def watched(self, fn: Flat, watcher: Watcher) -> Flat:
        def flat(*xs: Array) -> Arrays:
            with _level(watcher) as level:
                ys = fn(*(new_box(x, level, _Node.new_root()) for x in xs))
            return tuple(map(_unwatched, ys))

        return flat


class _Node(tracer.Node):
    """The call of a primitive that has just been made."""

    def __init__(self, value: Any, fun: Any, args: Any, kwargs: Any, positions: Sequence[int], parents: Any) -> None:
        self.call = fun, args, kwargs, positions

    def initialize_root(self) -> None:
        pass


@contextmanager
def _level(watcher: Watcher) -> Iterator[int]:
    def box_result(value: Any, level: int, node: Any) -> Any:
        if not isinstance(node, _Node):
            return new_box(value, level, node)
        operation = _primitive(value, level, *node.call)
        result = watcher(operation) if operation.inputs else value
        return result if node.call[0] in tracer.notrace_primitives[core.VJPNode] else new_box(result, level, node)

    def read_value(box: Any) -> Any:
        value = VALUE.__get__(box)
        if _is_watched(box) and _is_inexact(value) and (name := _unboxing(inspect.currentframe())):
            ways = (lambda xs: _unbox(xs[0])), (lambda x: (_unbox(x),))
            return watcher(Operation(name, (value,), *ways, stop=True, intent=name))
        return value

    top = tracer.trace_stack.top
    tracer.trace_stack.top, tracer.new_box, Box._value = top + 1, box_result, property(read_value, VALUE.__set__)
    try:
        yield top + 1
    finally:
        tracer.trace_stack.top, tracer.new_box, Box._value = top, new_box, VALUE


def _primitive(value: Any, level: int, fun: Any, args: Sequence[Any], kwargs: Any, boxed: Sequence[int]) -> Operation:
    positions = [i for i in boxed if _is_inexact(args[i])]
    inputs = tuple(args[i] for i in positions)

    own = definition(fun.fun)
    custom = own is not None and owner(own.file) is not Owner.MACHINERY
    # A library's rule, such as an adjoint solve, differentiates the user's callback afresh.
    callbacks = {} if custom else {i: _callback(arg, level) for i, arg in enumerate(args) if inspect.isroutine(arg)}

    def call(xs: Arrays, others: dict[int, Any]) -> Any:
        given = {**dict(zip(positions, xs, strict=True)), **others}
        return fun(*(given.get(i, arg) for i, arg in enumerate(args)), **kwargs)

    def run(xs: Arrays) -> Any:
        return value if xs is inputs and not callbacks else call(xs, callbacks)

    def replay(*xs: Array) -> Arrays:
        result = call(xs, {})
        return tuple(filter(_is_inexact, result if isinstance(getval(result), tuple | list) else [result]))

    switches = tuple(arg for arg in args if isinstance(arg, np.ndarray | np.generic) and arg.dtype == bool)
    rule = (lambda mode: _rule(fun, mode, boxed[0]) or own) if custom else None
    return Operation(fun.__name__, inputs, run, replay, switches, rule=rule)


def _callback(fn: Callable[..., Any], level: int) -> Callable[..., Any]:
    """The function, watched although its caller gives it plain arrays."""

    def watched(*args: Any) -> Any:
        if any(map(isbox, args)):  # it is being differentiated, at a level above ours
            return fn(*args)
        return _unwatched(fn(*(new_box(arg, level, _Node.new_root()) if _is_inexact(arg) else arg for arg in args)))

    return watched


def _rule(fun: Callable[..., Any], mode: Mode, position: int) -> Place | None:
    """The rule that was given to `defvjp` or `defjvp` for this argument, if it is the user's own."""
    table, name = (core.primitive_vjps, "vjps_dict") if mode == "reverse" else (core.primitive_jvps, "jvps_dict")
    rule = inspect.getclosurevars(table[fun]).nonlocals.get(name, {}).get(position) if fun in table else None
    place = rule and definition(rule)
    return place if place and owner(place.file) is not Owner.MACHINERY else None


def _unboxing(reader: FrameType | None) -> str | None:
    """The name of what takes a value out of its box, unless that is autograd or gradconform at work."""
    frame, name = reader and reader.f_back, "_value"
    if frame and frame.f_code is getval.__code__:
        while frame and frame.f_code is getval.__code__:
            frame, name = frame.f_back, "getval"
    if frame is None:
        return None
    file = frame.f_code.co_filename
    if frame.f_code is NOTRACE and (place := definition(frame.f_locals["f_raw"])):
        file, name = place.file, frame.f_locals["f_raw"].__name__
    return name if owner(file) in (Owner.USER, Owner.LIBRARY) else None


def _unbox(value: Any) -> Any:
    """Take off the box that the reader would have met without ours."""
    return VALUE.__get__(value) if isbox(value) else value


def _unwatched(value: Any) -> Any:
    return VALUE.__get__(value) if _is_watched(value) else value


def _is_watched(value: Any) -> bool:
    return isbox(value) and isinstance(value._node, _Node)


def _is_inexact(value: Any) -> bool:
    while isbox(value):
        value = VALUE.__get__(value)
    return isinstance(value, np.ndarray | np.generic | float | complex) and np.asarray(value).dtype.kind in "fc"
