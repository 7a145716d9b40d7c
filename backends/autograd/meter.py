"""autograd's instruments. The private APIs that they need are all in this file.

Rules are often plain NumPy, which autograd does not see. So the arrays themselves report what is done with them.
"""

import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any, ClassVar
from unittest import mock

import autograd
import autograd.numpy as anp
import numpy as np
from autograd.builtins import tuple as traced_tuple

from gradconform.backends import rules
from gradconform.core.binding.instructions import calls, is_library, users_place
from gradconform.core.contract.errors import Unsupported
from gradconform.core.protocols import meter
from gradconform.core.protocols.arrays import Arrays, Flat, Pullback
from gradconform.core.protocols.meter import Read, Work

NUMERIC = (np.ndarray, np.float64, np.float32, np.complex128, np.complex64)
VIEWS = (np.shape, np.ndim, np.size, np.result_type, np.iscomplexobj, np.reshape, np.ravel, np.transpose, np.swapaxes)


class Watched(np.ndarray):
    """An array that passes its watch on to every array computed from it."""

    work: ClassVar[Work]
    reads: ClassVar[list[Read]]

    def __array_ufunc__(self, ufunc: Any, method: str, *inputs: Any, **keywords: Any) -> Any:
        if any(map(autograd.tracer.isbox, inputs)):
            return NotImplemented
        result = getattr(ufunc, method)(*_plain(inputs), **{name: _plain(item) for name, item in keywords.items()})
        _count(inputs[1:] if method == "at" else (inputs, result))
        return _watched(result)

    def __array_function__(self, function: Any, types: Any, arguments: Any, keywords: Any) -> Any:
        result = function(*_plain(arguments), **{name: _plain(item) for name, item in keywords.items()})
        if function not in VIEWS:
            _count(result if function is np.take else (arguments, result))
        return _watched(result)

    def __getitem__(self, index: Any) -> Any:
        result = np.asarray(self)[index]
        if np.size(result) == 1 < self.size and (place := users_place(calls(sys._getframe()))):
            self.reads.append(Read(place, "indexing", repr(index), self.size))
        _count(result if getattr(result, "base", None) is None else ())
        return _watched(result)

    def __iter__(self) -> Iterator[Any]:
        return map(self.__getitem__, range(len(self)))

    def dot(self, other: Any, out: Any = None) -> Any:
        return np.dot(self, other, out)


class Meter(meter.Meter):
    def __init__(self, vjp: Callable[[Flat, Arrays], tuple[Arrays, Pullback]]) -> None:
        self._vjp = vjp

    def function_work(self, fn: Flat, xs: Arrays) -> Work:
        class Silent(_private("tracer", "Node")):  # type: ignore[misc]
            """Traces with no rules, so that each primitive's result comes back under watch."""

            def __init__(self, value: Any, primitive: Any, *_: Any) -> None:
                code = getattr(primitive.fun, "__code__", None)
                if code and not is_library(code.co_filename) and type(value) in NUMERIC:
                    Watched.work.hidden = f"the primitive {primitive.__name__}"

            def initialize_root(self) -> None:
                pass

        untraced = _private("tracer", "notrace_primitives")
        with _watching(), mock.patch.dict(untraced, {Silent: untraced[_private("core", "VJPNode")]}):
            _private("tracer", "trace")(Silent.new_root(), lambda arrays: traced_tuple(fn(*arrays)), _watched(xs))
        return Watched.work

    def derivative_work(self, fn: Flat, xs: Arrays, cotangents: Arrays) -> Work:
        with _watching():
            self._vjp(fn, _watched(xs))[1](_watched(cotangents))
        return Watched.work

    def reads(self, fn: Flat, xs: Arrays, cotangents: Arrays) -> list[Read]:
        """autograd's arrays are on the host already, so only indexing counts."""
        with _watching():
            pullback = self._vjp(fn, _watched(xs))[1]
            Watched.reads.clear()
            pullback(_watched(cotangents))
        return Watched.reads

    def rules(self) -> dict[str, list[str]]:
        reverse, forward = _private("core", "primitive_vjps"), _private("core", "primitive_jvps")
        return (
            rules.table("VJP of ", reverse) | rules.table("JVP of ", forward) | rules.functions("autograd.numpy", anp)
        )


@contextmanager
def _watching() -> Iterator[None]:
    """Start new records. Let autograd trace watched arrays, and watch every array that it traces."""
    Watched.work, Watched.reads = Work(), []
    boxes, spaces = _private("tracer", "box_type_mappings"), _private("core", "VSpace").mappings
    box: Callable[..., Any] = boxes[np.ndarray]
    rewatching = dict.fromkeys((Watched, *NUMERIC), lambda value, *rest: box(_watched(value), *rest))
    with mock.patch.dict(boxes, rewatching), mock.patch.dict(spaces, {Watched: spaces[np.ndarray]}):
        yield


def _private(module: str, name: str) -> Any:
    try:
        return getattr(getattr(autograd, module), name)
    except AttributeError as error:
        raise Unsupported(f"this release of autograd has no autograd.{module}.{name}") from error


def _count(touched: Any) -> None:
    Watched.work.by_place[users_place(calls(sys._getframe()))] += _largest(touched)


def _largest(value: Any) -> int:
    if isinstance(value, list | tuple):
        return max(map(_largest, value), default=0)
    return value.size if isinstance(value, np.ndarray | np.generic) else 0


def _plain(value: Any) -> Any:
    if type(value) in (list, tuple):
        return type(value)(map(_plain, value))
    return np.asarray(value) if isinstance(value, Watched) else value


def _watched(value: Any) -> Any:
    if type(value) in (list, tuple):
        return type(value)(map(_watched, value))
    return np.asarray(value).view(Watched) if type(value) in NUMERIC else value
