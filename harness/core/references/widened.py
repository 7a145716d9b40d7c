"""The function in float64: with its operations widened where the backend can, and otherwise only its inputs."""

from dataclasses import dataclass, field, replace

import numpy as np

from gradconform.core.binding.door import guarded
from gradconform.core.binding.space import EPSILON
from gradconform.core.binding.subject import Subject
from gradconform.core.contract.evidence import Mode
from gradconform.core.numerics.limits import FLOAT64
from gradconform.core.protocols.backend import Backend, Widening
from gradconform.core.protocols.vectors import Vector, zeros


@dataclass(frozen=True, kw_only=True)
class Widened(Subject):
    """Its derivatives are those of `source`, widened in turn, so that they follow the same rules."""

    source: Subject
    widening: Widening | None  # None if `source` takes float64 already
    point: Vector
    hidden_epsilon: float = FLOAT64  # of arithmetic that was measured to be coarser than its types, as TF32 is
    _derivatives: dict[Mode, "Widened"] = field(default_factory=dict)

    @classmethod
    def of(cls, source: Subject, widening: Widening | None, point: Vector) -> "Widened":
        flat = guarded(widening, source.flat, source.inputs.unpack(point)) if widening else source.flat
        spaces = (source.inputs.widened(), source.outputs.widened()) if widening else (source.inputs, source.outputs)
        return cls(source.backend, flat, *spaces, fence=source.fence, source=source, widening=widening, point=point)

    @property
    def replaced_epsilon(self) -> float:
        """That of the coarsest arithmetic that has been widened inside the function."""
        return max([self.hidden_epsilon, *map(EPSILON.__getitem__, self.widening.types if self.widening else ())])

    def value(self, point: Vector, *, may_share: bool = False) -> Vector:
        with self.backend.float64():
            return super().value(point, may_share=may_share)

    def gradient(self, point: Vector, cotangent: Vector) -> Vector:
        return self.derivative("reverse").value(np.concatenate([point, cotangent]))

    def tangent(self, point: Vector, direction: Vector) -> Vector:
        return self.derivative("forward").value(np.concatenate([point, direction]))

    def derivative(self, mode: Mode) -> "Widened":
        if mode not in self._derivatives:
            source = self.source.derivative(mode)
            point = np.concatenate([self.point, zeros(source.inputs.size - len(self.point))])
            derivative = Widened.of(source, self.widening, point)
            self._derivatives[mode] = replace(derivative, hidden_epsilon=self.hidden_epsilon)
        return self._derivatives[mode]

    def on(self, backend: Backend) -> "Widened":
        return self if backend is self.backend else replace(self, source=self.source.on(backend), _derivatives={})

    def quickened(self, point: Vector, value: Vector, share: float) -> tuple[Subject, Vector]:
        if self.widening and not self.widening.types:  # It has found nothing to widen, and only slows each call.
            return self._by_route(self.source.flat, point, value, share)
        with self.backend.float64():
            return super().quickened(point, value, share)
