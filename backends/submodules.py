"""What each submodule of a model gets and gives, in any framework whose modules are objects that are called."""

import sys
from collections.abc import Callable, Iterator, Mapping
from contextlib import AbstractContextManager
from types import FrameType
from typing import Any, NamedTuple, Protocol, runtime_checkable

import numpy as np
from numpy.typing import NDArray

from gradconform.backends.nested import tree_of
from gradconform.core.binding.door import answer, guarded
from gradconform.core.binding.tree import expand
from gradconform.core.protocols.arrays import Array
from gradconform.core.protocols.backend import Backend

METHODS = ("forward", "__call__", "call")
MOST_LEVELS = 4  # of containers between a module and one that it calls, and of wrappers between their calls

# The finite entries of an array, sorted, so that a layout which differs between frameworks makes no difference.
Values = NDArray[np.float64]


class Visit(NamedTuple):
    name: str  # empty for the model itself
    input: Values  # of its first array
    output: Values
    is_leaf: bool  # It has called no other.


@runtime_checkable
class Tracing(Protocol):
    """A backend whose arrays have no values while it compiles or maps a function."""

    def step_by_step(self) -> AbstractContextManager[Any]: ...

    def untraced(self, array: Array) -> Array: ...


def visits(call: Callable[[], object], backend: Backend) -> list[Visit]:
    """Those that the call makes, in the order in which they return."""
    recorder, earlier = _Recorder(backend), sys.getprofile()
    with backend.step_by_step() if isinstance(backend, Tracing) else backend.eagerly():
        sys.setprofile(recorder)
        try:
            call()
        finally:
            sys.setprofile(earlier if callable(earlier) else None)
    return recorder.visits


class _Open(NamedTuple):
    frame: FrameType
    module: Any
    name: str
    input: Values
    earlier: int  # how many visits had ended before it


class _Recorder:
    def __init__(self, backend: Backend) -> None:
        self.visits: list[Visit] = []
        self._backend, self._open = backend, list[_Open]()

    def __call__(self, frame: FrameType, event: str, returned: Any) -> None:
        if event == "return" and self._open and self._open[-1].frame is frame:
            last = self._open.pop()
            self.visits.append(Visit(last.name, last.input, self._first(returned), last.earlier == len(self.visits)))
        elif event == "call" and frame.f_code.co_name in METHODS and frame.f_locals:
            module, *arguments = frame.f_locals.values()
            if self._is_module(module) and not (self._open and self._open[-1].module is module):
                name, given = self._name(module, frame), self._first(arguments)
                self._open.append(_Open(frame, module, name, given, len(self.visits)))

    def _is_module(self, value: Any) -> bool:
        return (
            callable(value)
            and hasattr(value, "__dict__")
            and bool(self._backend.is_model(value) or self._backend.expand(value))
        )

    def _name(self, module: Any, frame: FrameType) -> str:
        """Its path from the model, which may also be an argument of a function that has called it."""
        owners = [(one.name, one.module) for one in reversed(self._open)]
        for _ in range(0 if owners else MOST_LEVELS):
            frame = frame.f_back or frame
            owners += [("", value) for value in frame.f_locals.values() if self._is_module(value)]
        paths = (name + path for name, owner in owners for path, held in self._held(owner) if held is module)
        return next(paths, "").lstrip(".")

    def _held(self, value: Any, levels: int = MOST_LEVELS) -> Iterator[tuple[str, Any]]:
        if self._is_module(value):
            attributes: Mapping[str, Any] = vars(value)
            children = [(f".{name}", one) for name, one in {**attributes, **attributes.get("_modules", {})}.items()]
            children = [(label, child) for label, child in children if label != "._modules"]
        else:
            node = expand(value) if type(value) in (list, tuple, dict) else None
            children = list(zip(node.labels, node.children, strict=True)) if node else []
        yield from children
        for label, child in children if levels else ():
            yield from ((label + path, held) for path, held in self._held(child, levels - 1))

    def _first(self, nested: Any) -> Values:
        backend = self._backend
        arrays = (leaf.value for leaf in tree_of(nested, backend, backend.owns).leaves if not leaf.in_model)
        array = next(arrays, None)
        array = backend.untraced(array) if isinstance(backend, Tracing) else array
        values = answer(guarded, backend.to_numpy, array)
        if not isinstance(values, np.ndarray) or values.dtype.kind not in "biufc":
            return np.zeros(0)
        return np.sort(np.real(values[np.isfinite(values)]).astype(float))
