"""The function in float64: with its operations widened where the backend can, and otherwise only its inputs."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from gradconform.core.binding.door import guarded
from gradconform.core.binding.function import Binding
from gradconform.core.binding.subject import Subject
from gradconform.core.binding.vector import Vector
from gradconform.core.contract.errors import Refusal
from gradconform.core.contract.evidence import Mode
from gradconform.core.numerics.compare import Pair, compare
from gradconform.core.numerics.limits import FLOAT32, FLOAT64, LONG_CHAIN_ULPS
from gradconform.core.numerics.moves import natural_sizes
from gradconform.core.protocols.arrays import Flat
from gradconform.core.protocols.backend import Backend, Widening
from gradconform.core.protocols.slots import EPSILON


@dataclass(frozen=True, kw_only=True)
class Widened(Subject):
    """Its derivatives are those of `source`, widened in turn, so that they follow the same rules."""

    source: Subject
    widening: Widening | None  # None if `source` takes float64 already
    point: Vector
    hidden_epsilon: float = FLOAT64  # of arithmetic that was measured to be coarser than its types, as TF32 is
    _derivatives: dict[Mode, "Widened"] = field(default_factory=dict, init=False)

    @classmethod
    def of(cls, source: Subject, widening: Widening | None, point: Vector, **fields: Any) -> "Widened":
        flat = guarded(widening, source.flat, source.inputs.unpack(point)) if widening else source.flat
        spaces = (source.inputs.widened(), source.outputs.widened()) if widening else (source.inputs, source.outputs)
        fields |= {"fence": source.fence, "seeds": source.seeds}
        return cls(source.backend, flat, *spaces, source=source, widening=widening, point=point, **fields)

    @property
    def replaced_epsilon(self) -> float:
        """That of the coarsest arithmetic that has been widened inside the function."""
        return max([self.hidden_epsilon, *map(EPSILON.__getitem__, self.widening.types if self.widening else ())])

    def value(self, point: Vector, *, is_spare: bool = False) -> Vector:
        with self.backend.float64():
            return super().value(point, is_spare=is_spare)

    def gradient(self, point: Vector, cotangent: Vector) -> Vector:
        return self.inputs.own(self.derivative("reverse").value(point.joined(cotangent)))

    def tangent(self, point: Vector, direction: Vector) -> Vector:
        return self.outputs.own(self.derivative("forward").value(point.joined(direction)))

    def derivative(self, mode: Mode) -> "Widened":
        if mode not in self._derivatives:
            seed = (self.source.outputs if mode == "reverse" else self.source.inputs).full(0.0)
            source, point = self.source.derivative(mode), self.point.joined(seed)
            self._derivatives[mode] = Widened.of(source, self.widening, point, hidden_epsilon=self.hidden_epsilon)
        return self._derivatives[mode]

    def on(self, backend: Backend) -> "Widened":
        return self if backend is self.backend else replace(self, source=self.source.on(backend))

    def quicker(self, point: Vector) -> Flat:
        with self.backend.float64():
            return super().quicker(point)


def widened(
    binding: Binding, narrow: Subject | None, widening: Widening | None, instead: object, at: Vector
) -> Widened:
    """With no widening, only the arguments are widened. `instead` is what to call in the place of the function."""
    if widening and narrow:
        return Widened.of(narrow, widening, at)
    with binding.backend.float64():
        wide = binding.function(at, wide=True, instead=instead)[0]
        if guarded(wide.backend.dtype, wide.inputs.take([0]).bare(at.take([0]))[0]) != wide.inputs.slots[0].dtype:
            raise Refusal("the backend gives no float64 arrays")
    return Widened.of(wide, None, at)


def pair_of(narrow: Subject, wide: Widened, point: Vector, results: tuple[Vector, Vector], **fields: Any) -> Pair:
    """A function in the caller's types, to be held to its float64 form or to its twin's."""
    functions: dict[str, Any] = {"observe": narrow.value_or_nan, "expect": wide.value_or_nan, "inputs": narrow.inputs}
    fields = {"epsilon": max(narrow.epsilon, wide.replaced_epsilon, FLOAT32), "seeds": narrow.seeds} | fields
    return Pair(point=point, observed=results[0], expected=results[1], **functions, **fields)


def find(
    binding: Binding, eager: Subject, subject: Subject, value: Vector, failed: Callable[[Refusal], None], **fields: Any
) -> tuple[Widened, Vector] | None:
    """The first float64 form of `eager` that gives the subject's value, and its own value.

    A float64 function whose values do not change under widening needs none. `failed` is told of each way that does
    not work.
    """
    point, is_narrow, widenings = binding.point, eager.inputs.epsilon > FLOAT64, list[Widening | None]()
    try:
        widenings += guarded(eager.backend.widenings)
    except Refusal as refusal:
        failed(refusal)
    for widening in widenings + [None] * is_narrow:
        try:
            wide = widened(binding, eager, widening, None, point)
            results = value, wide.value(point)
            if not (is_narrow or _is_changed(eager, wide, point, results)):
                return None
            # A value that cancels keeps the rounding of what went into it, which is unknown. 1 stands in for it.
            fine = LONG_CHAIN_ULPS * max(subject.epsilon, FLOAT32)
            pair = pair_of(subject, wide, point, results, fine=fine, **fields)
            is_alike = value.is_finite_like(results[1]) and results[1].is_finite_like(value)
            for may_hide in (False, True) if is_alike else ():
                arrays = compare(replace(pair, may_hide=may_hide)).values()
                if all(one.is_plausible or one.bias * one.scale <= one.epsilon for one in arrays):
                    hidden = max(one.epsilon for one in arrays)
                    return replace(wide, hidden_epsilon=hidden) if hidden > pair.epsilon else wide, results[1]
            raise Refusal("the function gives other values in float64")
        except Refusal as refusal:
            failed(refusal)
    return None


def _is_changed(eager: Subject, wide: Widened, point: Vector, values: tuple[Vector, Vector]) -> bool:
    """A narrow constant is promoted exactly, and changes no bit. A round input may survive a cast, so it is nudged."""
    if wide.replaced_epsilon == FLOAT64 or not values[0].equals(values[1]):
        return wide.replaced_epsilon > FLOAT64
    nudged = point.plus(np.sqrt(FLOAT64), point.map(natural_sizes, point.typical))  # by less than float32 can hold
    return not eager.value_or_nan(nudged).equals(wide.value_or_nan(nudged))
