"""What the backend can tell from looking at one call of the function."""

from collections.abc import Callable
from functools import partial
from itertools import product
from typing import Any, get_args

from gradconform.core.binding.door import answer, guarded
from gradconform.core.binding.stops import Stop, Stopped
from gradconform.core.binding.subject import Subject
from gradconform.core.binding.vector import Vector
from gradconform.core.contract.errors import Refusal, UsageError
from gradconform.core.contract.evidence import Derivative, Mode
from gradconform.core.contract.options import Options
from gradconform.core.numerics.limits import FLOAT32
from gradconform.core.protocols.arrays import Array, Arrays, Flat


class Facts:
    """Each is an answer, or the refusal to give one."""

    def __init__(self, eager: Subject, point: Vector, options: Options, epsilon: float) -> None:
        backend, calls = eager.backend, list[None]()
        of_detach = guarded(backend.locator) if options.allow_detach else None
        if options.allow_detach and of_detach is None:
            raise UsageError(f"allow_detach= cannot see where {backend.name} stops a gradient here; use surrogate=")
        by_design = None if options.all_modes else guarded(backend.stops_by_design)
        self.locators = [locator for locator in (by_design, of_detach) if locator]
        self.stops: list[Stop] = []  # those that are held fixed: by `allow_detach`, or since an operator has them
        flat, xs = guarded(backend.remembered, eager.flat, eager.inputs.unpack(point))

        def watched(*arrays: Array) -> Arrays:
            calls.append(None)
            with backend.eagerly():
                return Stopped(None, self.locators).noting(flat, self.stops)(*arrays)

        self.trainables = seen = answer(guarded, backend.other_trainables, watched, xs)
        if self.locators and not calls:
            seen = answer(guarded, watched, *xs)
        if options.allow_detach and isinstance(seen, Refusal):
            raise UsageError(f"allow_detach= cannot follow this function: it raised {seen}")

        def ask(question: object, *args: object) -> object:
            return answer(guarded, question, *args, flat, xs if flat is not eager.flat else eager.inputs.unpack(point))

        # Why the function has its gradient only under plain reverse mode, and why it has no forward mode.
        self.transform_gap = str(ask(backend.first_order_only))
        gaps = [f"forward mode is not stopped by the {one}" for one in self.stops if one.passes_tangents]
        self.forward_gap = gaps[0] if gaps else "" if options.all_modes else str(ask(backend.reverse_only))
        self.summed_by_rules: Any = ask(backend.summed_by_rules) if epsilon > FLOAT32 or options.twin else ()
        pairs = product(get_args(Mode), get_args(Mode)[: 1 + options.all_modes])
        self.nested: dict[Derivative, Any] = {Derivative(*pair): ask(backend.nested, *pair) for pair in pairs}
        is_cheap = flat is not eager.flat and not eager.inputs.is_large
        self.call = (partial(_again, flat, eager.bookmark()), xs) if is_cheap else None  # that call, for another use


def _again(remembered: Flat, rebind: Callable[[], None], *xs: Array) -> Arrays:
    rebind()
    return remembered(*xs)
