"""Recording a function's operations and how their inputs move, and running it with some inputs held still."""

from collections import Counter
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from gradconform.core.binding.frames import CallSite, call_site
from gradconform.core.binding.subject import Subject
from gradconform.core.binding.vector import Vector
from gradconform.core.protocols.arrays import Array, Flat
from gradconform.core.protocols.backend import Backend
from gradconform.core.protocols.locator import Locator, Operation, Place
from gradconform.core.protocols.slots import EPSILON, Slot
from gradconform.diagnose.location.budget import Budget

STEP_POWER = 0.4  # of epsilon: both the curvature and the rounding in a move stay far below the tolerance's floor
STILL_ULPS = 8  # an entry that changes by less has only been rounded differently

Values = NDArray[Any]


class Statement(NamedTuple):
    """All the calls of one operation from one line, which are blamed or cleared together."""

    place: Place | None
    name: str


Key = tuple[Statement, int]  # a statement's n-th call, which is the same call in runs at nearby points


@dataclass
class Call:
    """One operation, as it was at the point."""

    key: Key
    site: CallSite
    operation: Operation
    slots: list[Slot]
    values: list[Values]
    switches: list[Values]
    overwritten: set[int] = field(default_factory=set)  # inputs, by position
    moves: dict[int, Values] = field(default_factory=dict)  # of the inputs that move, up to a common factor
    switched: bool = False  # its switches are others right beside the point

    def function(self, backend: Backend, positions: list[int]) -> Flat:
        """The call as a function of some of its inputs."""

        def flat(*arrays: Array) -> tuple[Array, ...]:
            given = dict(zip(positions, arrays, strict=True))
            inputs = (given[i] if i in given else self.constant(backend, i) for i in range(len(self.values)))
            return self.operation.replay(*inputs)

        return flat

    def constant(self, backend: Backend, position: int) -> Array:
        slot = self.slots[position]
        return backend.from_numpy(self.values[position], slot.dtype, slot.like)


@dataclass(frozen=True)
class Hold:
    """Which inputs of a call keep the values that they had at the point, with no derivative."""

    call: Call
    entries: Mapping[int, NDArray[np.bool_] | None]  # by position; None is the whole input
    effects_only: bool = False  # its results stay live, and only what it writes elsewhere is held

    def run(self, operation: Operation, backend: Backend) -> Any:
        inputs = list(operation.inputs)
        # A buffer must stay itself. An input that is all there is to hold gets back to the caller as the result.
        for i in self.entries.keys() - self.call.overwritten or self.entries:
            still, mask = self.call.constant(backend, i), self.entries[i]
            inputs[i] = still if mask is None else backend.xp.where(backend.xp.asarray(mask), still, inputs[i])
        if not self.effects_only:
            return operation.run(tuple(inputs))
        result = operation.run(operation.inputs)
        operation.run(tuple(inputs))
        return result


class Tape:
    """The runs of one function under a locator."""

    def __init__(self, function: Subject, locator: Locator, budget: Budget) -> None:
        self._function, self._locator, self.budget = function, locator, budget
        self.backend = function.backend

    def record(self, point: Vector, direction: Vector) -> list[Call]:
        """The calls at the point, in order, each with how its inputs move along the direction."""
        calls = self._calls(point)
        step = self._function.epsilon**STEP_POWER * direction
        ahead = self._changes(calls, point + step)
        for (key, i), back in self._changes(calls, point - step).items():
            ahead[key, i] = _central(ahead.get((key, i), 0 * back), back)
        for (key, i), move in ahead.items():
            calls[key].moves[i] = move
        return list(calls.values())

    def holding(self, holds: list[Hold]) -> Subject:
        by_key = {hold.call.key: hold for hold in holds}

        def visit(key: Key, site: CallSite, operation: Operation) -> Any:
            return by_key[key].run(operation, self.backend) if key in by_key else operation.run(operation.inputs)

        return self._visiting(visit, {statement.name for statement, _ in by_key})

    def _calls(self, point: Vector) -> dict[Key, Call]:
        calls: dict[Key, Call] = {}
        entries = 0

        def visit(key: Key, site: CallSite, operation: Operation) -> Any:
            nonlocal entries
            earlier = calls.get((key[0], key[1] - 1))
            values = []
            for i, value in enumerate(self._copies(operation.inputs)):
                # The weights in a loop are kept once.
                repeated = earlier is not None and i < len(earlier.values) and _same(earlier.values[i], value)
                values.append(earlier.values[i] if earlier and repeated else value)
                entries += 0 if repeated else value.size
            self.budget.check(len(calls), entries)
            slots = [self._slot(array) for array in operation.inputs]
            guarded = replace(operation, replay=self.budget.guarding(operation.replay))
            call = Call(key, site, guarded, slots, values, list(self._copies(operation.switches)))
            result = operation.run(operation.inputs)
            calls[key] = call  # only now, so that what a solver calls back comes before the solver
            after = map(self.backend.to_numpy, operation.inputs)
            call.overwritten = {i for i, value in enumerate(after) if not _same(value, values[i])}
            return result

        self._visiting(visit).value(point)
        return calls

    def _changes(self, calls: dict[Key, Call], point: Vector) -> dict[tuple[Key, int], Values]:
        changes = {}

        def visit(key: Key, site: CallSite, operation: Operation) -> Any:
            call = calls.get(key)
            if call and [np.shape(array) for array in operation.inputs] == [slot.shape for slot in call.slots]:
                call.switched |= not all(map(_same, self._copies(operation.switches), call.switches))
                for i, array in enumerate(operation.inputs):
                    change = _change(call.values[i], self.backend.to_numpy(array), EPSILON[call.slots[i].dtype])
                    if change is not None:
                        changes[key, i] = change
            return operation.run(operation.inputs)

        self._visiting(visit).value_or_nan(point)
        return changes

    def _visiting(self, visit: Callable[[Key, CallSite, Operation], Any], names: set[str] | None = None) -> Subject:
        """The function, with a visit to each operation that has one of these names."""

        def flat(*arrays: Array) -> tuple[Array, ...]:
            counts: Counter[Statement] = Counter()

            def watcher(operation: Operation) -> Any:
                self.budget.check()
                if names is not None and operation.name not in names:
                    return operation.run(operation.inputs)
                site = call_site(operation.stack)
                statement = Statement(site.place, operation.name)
                counts[statement] += 1
                return visit((statement, counts[statement]), site, operation)

            return self._locator.watched(self._function.flat, watcher)(*arrays)

        return replace(self._function, flat=flat)

    def _copies(self, arrays: tuple[Array, ...]) -> Iterator[Values]:
        return (np.array(self.backend.to_numpy(array)) for array in arrays)

    def _slot(self, array: Array) -> Slot:
        like = array if self.backend.owns(array) else None
        return Slot("input", tuple(np.shape(array)), self.backend.dtype(array), like)


def _same(a: Values, b: Values) -> bool:
    return a.shape == b.shape and a.dtype == b.dtype and a.tobytes() == b.tobytes()


def _change(before: Values, after: Values, epsilon: float) -> Values | None:
    if _same(before, after):
        return None
    change = after - before
    change = np.where(np.isfinite(change) & (np.abs(change) > STILL_ULPS * epsilon * np.abs(before)), change, 0)
    return change if change.any() else None


def _central(ahead: Values, back: Values) -> Values:
    """The move from behind the point to ahead of it, or at a stationary point or a kink the move to one side."""
    central = ahead - back
    return central if np.abs(central).max() > np.abs(back).max() / 2 else back
