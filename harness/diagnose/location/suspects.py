"""Checking one call's derivative on its own, at the inputs it had and along the way they really move."""

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, replace
from enum import IntEnum

import numpy as np

from gradconform.core.binding.door import guarded
from gradconform.core.binding.space import Space
from gradconform.core.binding.subject import Subject
from gradconform.core.binding.vector import Vector
from gradconform.core.contract.errors import Refusal
from gradconform.core.contract.evidence import REVERSE, Derivative
from gradconform.core.numerics.limits import Tolerance
from gradconform.core.numerics.line import Base
from gradconform.core.numerics.moves import balanced_cotangent
from gradconform.core.protocols.slots import ShapeMismatch, Slot
from gradconform.diagnose.location.gauge import Gauge, base_point
from gradconform.diagnose.location.symptom import Symptom, base_point_for, typical_move
from gradconform.diagnose.location.tape import STEP_POWER, STILL_ULPS, Call, Hold

LARGE = 2.0**12  # times the usual cotangent: above any usual clipping threshold, and within float16


class Charge(IntEnum):
    """What is wrong with a call. The earlier ones have the sharper test of guilt."""

    STOP = 0  # its results move, or it has none that do, and it passes on no derivative
    NONFINITE = 1
    WRONG = 2
    WRITE = 3  # its rule is right for what it returns, but it may write elsewhere too
    KINK = 4  # it has no derivative here though the whole function has, or its rule is not linear


@dataclass(frozen=True)
class Suspect:
    """A statement with a charge against at least one of its calls."""

    charge: Charge
    calls: list[Call]

    @property
    def is_invisible(self) -> bool:
        """Whether the charge is that the function moves in a way that the backend does not see."""
        return self.charge in (Charge.STOP, Charge.WRITE)

    def holds(self, symptom: Symptom) -> Iterator[Hold]:
        for call in self.calls:
            if self.charge is Charge.NONFINITE:
                yield Hold(call, _nonfinite_entries(call, symptom))
            else:
                yield Hold(call, dict.fromkeys(call.moves), effects_only=self.charge is Charge.WRITE)


def charge(call: Call, symptom: Symptom) -> Charge | None:
    """None if the call's derivative is right, or cannot be judged on its own."""
    if call.operation.stop:
        return None if symptom.look is None or call.switched else Charge.STOP
    with suppress(Refusal):
        base = _base_point(call, symptom)
        if symptom.look is None:
            return None if not base.function.outputs.size or _gauge(base, symptom.order).is_finite else Charge.NONFINITE
        if not base.function.outputs.size:
            return Charge.STOP if call.operation.rule else None
        first = _judge(call, base, Derivative(symptom.order.inner or symptom.order.outer))
        if symptom.order.inner and first in (None, Charge.WRITE):
            return _judge(call, base, symptom.order) or first
        return first
    return None


def _judge(call: Call, base: Base, order: Derivative) -> Charge | None:
    gauge = _gauge(base, order, base.function.inputs.pack(tuple(call.moves[i] for i in _positions(call))))
    look = gauge.three_step_estimate()
    if not look.is_sharp():
        look = gauge.full_ladder()
    if look.differs and look.is_decisive:
        return Charge.STOP if gauge.slope == 0 and order.inner is None else Charge.WRONG
    if call.switched or look.estimate.kinked:
        return Charge.KINK
    if call.operation.rule and order.inner is None:
        if _saturates(gauge, order):
            return Charge.KINK
        return Charge.STOP if gauge.slope == 0 else Charge.WRITE
    return None


def _saturates(gauge: Gauge, order: Derivative) -> bool:
    """Whether a large cotangent is treated otherwise, as by clipping. The real one may or may not be large."""
    large = Gauge(gauge.base, order, LARGE * gauge.row, gauge.direction)
    return bool(abs(large.slope / LARGE - gauge.slope) > gauge.base.tolerances[0].required_resolution * gauge.terms)


def _positions(call: Call) -> list[int]:
    return sorted(call.moves) or list(range(len(call.values)))


def _base_point(call: Call, symptom: Symptom) -> Base:
    backend, positions = symptom.base.function.backend, _positions(call)
    inputs = Space([call.slots[i] for i in positions], backend)
    point, flat = inputs.pack(tuple(call.values[i] for i in positions)), call.function(backend, positions)
    results = guarded(flat, *inputs.unpack(point))
    slots = [Slot("result", tuple(np.shape(y)), backend.dtype(y), y if backend.owns(y) else None) for y in results]
    function = Subject(backend, flat, inputs, Space(slots, backend))
    tolerance = Tolerance.of(function.epsilon, symptom.base.tolerances[0].accuracy)
    blur = STILL_ULPS * function.epsilon ** (1 - STEP_POWER)  # how well the direction of a move is known
    tolerance = replace(tolerance, floor=max(tolerance.floor, symptom.base.tolerances[0].floor, blur))
    return base_point(function, point, function.outputs.pack(results), tolerance, symptom.base.rng)


def _gauge(base: Base, order: Derivative, move: Vector | None = None) -> Gauge:
    """An operator may be right only along the moves that its inputs can make, as on symmetric matrices."""
    outer = base_point_for(order, base)
    direction = typical_move(outer)
    if move is not None:
        direction = direction.updated(range(len(move.slots)), move / (move.extent / base.point.typical).max())
    return Gauge(outer, order, balanced_cotangent(outer.function.outputs, outer.value, base.rng), direction)


def _nonfinite_entries(call: Call, symptom: Symptom) -> dict[int, np.ndarray | None]:
    """Holding only these leaves the rest of the path open, so that a NaN which comes from elsewhere still shows."""
    positions = _positions(call)
    if symptom.order != REVERSE:
        return dict.fromkeys(positions if charge(call, symptom) else ())
    base = _base_point(call, symptom)
    try:
        gradient: Vector = base.function.gradient(
            base.point, balanced_cotangent(base.function.outputs, base.value, base.rng)
        )
    except ShapeMismatch:
        return dict.fromkeys(positions)
    masks = (np.array(~np.isfinite(gradient.host(i))) for i in range(len(positions)))
    return {i: mask for i, mask in zip(positions, masks, strict=True) if mask.any()}
