"""The `domain` option: the inputs at which the function may be called."""

from collections.abc import Callable, Mapping
from typing import Any, NamedTuple, Protocol

import numpy as np

from gradconform.core.binding.space import Space
from gradconform.core.binding.tree import within
from gradconform.core.binding.vector import Vector
from gradconform.core.contract.errors import Refusal, UsageError, summarise
from gradconform.core.contract.options import interval_ends
from gradconform.core.contract.results import listed
from gradconform.core.protocols.arrays import Arrays


class Arguments(Protocol):
    """What a domain needs of a function's arguments."""

    inputs: Space
    point: Vector

    @property
    def paths(self) -> list[str]: ...

    @property
    def wrapped(self) -> list[int]: ...

    def call_with_numpy(self, fn: Callable[..., Any], point: Vector) -> Any: ...


class Interval(NamedTuple):
    """Open, since a derivative needs room on both sides."""

    low: float = -np.inf
    high: float = np.inf


class Domain:
    """Making one raises UsageError if the declaration is malformed or names no argument."""

    def __init__(self, declared: Any, given: Arguments) -> None:
        self._predicate = declared if callable(declared) else None
        self._intervals: dict[str, Interval] = {}
        if isinstance(declared, Mapping):
            self._intervals = {
                _path(name, given.paths): Interval(*interval_ends(bounds)) for name, bounds in declared.items()
            }
        elif self._predicate:
            self._try_predicate(given)
        elif declared is not None:
            # It is for the arguments, and says nothing about a model that the function uses.
            free = {given.inputs.slots[i].path: Interval() for i in given.wrapped}
            self._intervals = {"": Interval(*interval_ends(declared)), **free}

    def interval(self, path: str) -> Interval:
        """The interval of one array: that of the longest path that covers it."""
        covering = [prefix for prefix in self._intervals if not prefix or within(path, prefix)]
        return self._intervals[max(covering, key=len)] if covering else Interval()

    def accepts(self, binding: Arguments, point: Vector) -> bool:
        """Whether the predicate holds, if there is one. Raises a Refusal if it raises."""
        return self._predicate is None or bool(np.all(binding.call_with_numpy(self._predicate, point)))

    def _try_predicate(self, given: Arguments) -> None:
        try:
            self.accepts(given, given.point)
        except UsageError as error:
            raise UsageError("a domain that is a function cannot take a module; give intervals by path") from error
        except Refusal as error:
            raise UsageError(f"at the given arguments, the domain function raised {summarise(error)}") from error


class Fence:
    """Keeps every call inside the domain. An entry that is given on an end of its interval may stay there."""

    def __init__(self, declared: Any, given: Arguments) -> None:
        self._domain, self._given, self._point = Domain(declared, given), given, given.point
        self._ends = np.array([self._domain.interval(slot.path) for slot in given.inputs.slots]).T

    def allows(self, point: Vector) -> bool:
        def outside(xp: Any, x: Any, given: Any, low: float, high: float) -> list[Any]:
            is_on_edge = (x == given) & ((x == low) | (x == high))
            return [~(((low < x) & (x < high)) | is_on_edge) & xp.isfinite(given)]

        try:
            return not point.sums(outside, self._point, *self._ends).any() and self._domain.accepts(self._given, point)
        except Refusal:
            return False

    def require(self, arrays: Arrays) -> None:
        """For the inputs, which a cotangent or a tangent may follow."""
        inputs = self._given.inputs
        if not self.allows(inputs.pack(arrays[: len(inputs.slots)], may_share=True)):
            raise Refusal("the input is outside the domain")

    def onto_edge(self, point: Vector) -> Vector:
        """The point, with the entries that are given on an edge and have moved past it put back."""

        def put_back(xp: Any, x: Any, given: Any, low: float, high: float) -> Any:
            return xp.where(((given == low) & (x < low)) | ((given == high) & (x > high)), given, x)

        inputs = point.take(range(count := len(self._point.parts))).map(put_back, self._point, *self._ends)
        return Vector(point.slots, (*inputs.parts, *point.parts[count:]))


def _path(name: Any, paths: list[str]) -> str:
    prefix = name.replace("'", '"') if isinstance(name, str) else None
    if not prefix or not any(within(path, prefix) for path in paths):
        shown = listed(paths)
        raise UsageError(f"domain= names {name!r}, which is not the path of a differentiated array; there are: {shown}")
    return prefix
