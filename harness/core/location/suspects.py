"""Checking one call's derivative on its own, at the inputs it had and along the way they really move."""

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, replace
from enum import IntEnum

import numpy as np

from gradconform.core.location.gauge import Gauge, Order
from gradconform.core.location.symptom import Symptom, site_for
from gradconform.core.location.tape import STEP_POWER, STILL_ULPS, Call, Hold
from gradconform.core.sources.differences.explanations import weak_reference
from gradconform.core.sources.differences.line import Site, scatter
from gradconform.core.sources.differences.survey import whitened
from gradconform.core.sources.differences.verdict import Verdict
from gradconform.core.space import ShapeMismatch, Slot, Space, Vector
from gradconform.core.subject import Function
from gradconform.core.tolerance import Tolerance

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
        return None if symptom.cell is None or call.switched else Charge.STOP
    with suppress(Exception):
        site = _site(call, symptom)
        if symptom.cell is None:
            return None if not site.value.size or _gauge(site, symptom.order).is_finite else Charge.NONFINITE
        if not site.value.size:
            return Charge.STOP if call.operation.rule else None
        first = _judge(call, site, Order(symptom.order.inner or symptom.order.outer))
        if symptom.order.inner and first in (None, Charge.WRITE):
            return _judge(call, site, symptom.order) or first
        return first
    return None


def _judge(call: Call, site: Site, order: Order) -> Charge | None:
    gauge = _gauge(site, order, site.function.inputs.pack(tuple(call.moves[i] for i in _positions(call))))
    cell = gauge.glance()
    if cell.lenient_verdict is not Verdict.SHARP:
        cell = gauge.climb()
    if cell.lenient_verdict is Verdict.SUSPECT and not weak_reference(cell):
        return Charge.STOP if gauge.slope == 0 and order.inner is None else Charge.WRONG
    if call.switched or cell.estimate.kinked:
        return Charge.KINK
    if call.operation.rule and order.inner is None:
        if _saturates(gauge, order):
            return Charge.KINK
        return Charge.STOP if gauge.slope == 0 else Charge.WRITE
    return None


def _saturates(gauge: Gauge, order: Order) -> bool:
    """Whether a large cotangent is treated otherwise, as by clipping. The real one may or may not be large."""
    large = Gauge(gauge.site, order, LARGE * gauge.row, gauge.direction)
    return bool(abs(large.slope / LARGE - gauge.slope) > gauge.site.tolerance.widest * gauge.terms)


def _positions(call: Call) -> list[int]:
    return sorted(call.moves) or list(range(len(call.values)))


def _site(call: Call, symptom: Symptom) -> Site:
    backend, positions = symptom.base.function.backend, _positions(call)
    inputs = Space([call.slots[i] for i in positions], backend)
    point, flat = inputs.pack(tuple(call.values[i] for i in positions)), call.function(backend, positions)
    results = flat(*inputs.unpack(point))
    slots = [Slot("result", tuple(np.shape(y)), backend.dtype(y), y if backend.owns(y) else None) for y in results]
    function = Function(backend, flat, inputs, Space(slots, backend))
    tolerance = Tolerance.of(function.epsilon, symptom.base.tolerance.accuracy)
    blur = STILL_ULPS * function.epsilon ** (1 - STEP_POWER)  # how well the direction of a move is known
    tolerance = replace(tolerance, floor=max(tolerance.floor, symptom.base.tolerance.floor, blur))
    return Site(function, function, point, function.outputs.pack(results), tolerance, symptom.base.rng)


def _gauge(base: Site, order: Order, move: Vector | None = None) -> Gauge:
    """An operator may be right only along the moves that its inputs can make, as on symmetric matrices."""
    site = site_for(order, base)
    direction = scatter(site.rng, len(site.point)) * site.typical
    if move is not None:
        direction[: len(move)] = move / np.abs(move / base.typical).max()
    return Gauge(site, order, whitened(site.function.outputs, site.value, site.rng), direction)


def _nonfinite_entries(call: Call, symptom: Symptom) -> dict[int, np.ndarray | None]:
    """Holding only these leaves the rest of the path open, so that a NaN which comes from elsewhere still shows."""
    positions = _positions(call)
    if symptom.order != Order("reverse"):
        return dict.fromkeys(positions if charge(call, symptom) else ())
    site = _site(call, symptom)
    try:
        gradient: Vector = site.function.gradient(site.point, whitened(site.function.outputs, site.value, site.rng))
    except ShapeMismatch:
        return dict.fromkeys(positions)
    masks = (np.array(~np.isfinite(view)) for view in site.function.inputs.views(gradient))
    return {i: mask for i, mask in zip(positions, masks, strict=True) if mask.any()}
