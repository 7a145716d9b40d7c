"""A function with its intended stops held fixed, whose slopes are what its gradient is meant to be."""

import sys
from collections import defaultdict, deque
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np

from gradconform.core.binding import copies, frames
from gradconform.core.binding.door import guarded
from gradconform.core.binding.space import Space
from gradconform.core.binding.subject import Subject
from gradconform.core.binding.vector import Vector
from gradconform.core.contract.errors import Refusal
from gradconform.core.protocols.arrays import Array, Arrays, Flat
from gradconform.core.protocols.locator import Locator, Operation, Place


class Stop(NamedTuple):
    name: str
    place: Place | None
    passes_tangents: bool

    def __str__(self) -> str:
        place = self.place if self.place and self.place.file != frames.GENERATED else None
        return f"{self.name} at {frames.label(place)}" if place else self.name


@dataclass(frozen=True)
class Stopped:
    """Stands for a function in which every intended stop gives what it gave at one input."""

    fn: Callable[..., Any] | None  # None for the function on trial
    locators: Sequence[Locator]

    def noting(self, flat: Flat, met: list[Stop]) -> Flat:
        """The function, which adds each stop that it meets to the list."""

        def note(stop: Stop, operation: Operation) -> Arrays:
            met.append(stop)
            return operation.inputs

        return self._visiting(flat, note)

    def holding(self, subject: Subject, point: Vector) -> Subject:
        """Each call runs the function at the point first, so that what is held has the precision of that call."""
        backend, met = subject.backend, list[Stop]()
        if backend.traces:
            guarded(self.noting(subject.flat, met), *subject.inputs.unpack(point))

        def flat(*arrays: Array) -> Arrays:
            held: dict[Stop, deque[Arrays]] = defaultdict(deque)

            def record(stop: Stop, operation: Operation) -> Arrays:
                held[stop].append(tuple(array * 1 for array in operation.inputs))
                return operation.inputs

            def replay(stop: Stop, operation: Operation) -> Arrays:
                if not held[stop] or list(map(np.shape, held[stop][0])) != list(map(np.shape, operation.inputs)):
                    raise Refusal(f"the function meets the {stop} in another way at this input")
                return held[stop].popleft()

            slots = [
                replace(slot, dtype=backend.dtype(x)) for slot, x in zip(subject.inputs.slots, arrays, strict=True)
            ]
            at_point = Space(slots, backend, subject.inputs.arrange).unpack(point)
            if backend.traces:  # Only what depends on the inputs is widened.
                at_point = tuple(backend.xp.where(True, a, x) for a, x in zip(at_point, arrays, strict=True))
            self._visiting(subject.flat, record)(*at_point)
            if sum(map(len, held.values())) < len(met):
                raise Refusal("tracing hides a stop inside a branch or a loop")
            return self._visiting(subject.flat, replay)(*arrays)

        return replace(subject, flat=flat)

    def _visiting(self, flat: Flat, inputs_for: Callable[[Stop, Operation], Arrays]) -> Flat:
        def watcher(operation: Operation) -> Any:
            stack = list(operation.stack or frames.stack_from(sys._getframe(1))) if operation.intent else []
            if not operation.intent or any(file == copies.__file__ for file, _, _ in stack):  # as the arrays are made
                return operation.run(operation.inputs)
            stop = Stop(operation.intent, frames.call_site(stack).place, operation.passes_tangents)
            return operation.run(inputs_for(stop, operation))

        for locator in self.locators:
            flat = locator.watched(flat, watcher)
        return flat
