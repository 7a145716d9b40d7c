"""Following a fault along a random move down to one entry of the input and one of the output."""

from collections.abc import Callable, Iterator
from dataclasses import replace
from itertools import starmap

import numpy as np

from gradconform.core.binding.vector import Vector
from gradconform.core.numerics.jumps import WIDTHS
from gradconform.core.numerics.ladder import short_step, three_point_estimate
from gradconform.core.numerics.limits import CLEAR, HANDFUL
from gradconform.core.numerics.line import Line, Rows
from gradconform.core.numerics.look import Look
from gradconform.core.numerics.modes import Reverse
from gradconform.core.numerics.moves import count_moved, halves
from gradconform.core.numerics.search import Fault
from gradconform.core.protocols.slots import Entry


def narrowed(fault: Fault) -> Fault:
    """The same fault, for as few entries as still show it."""
    whole = fault.look
    line, step, short = whole.line, float(whole.estimate.step), three_point_estimate(whole.line).at(whole.row)
    is_plain = CLEAR * (short.bound + abs(short.slope - whole.estimate.slope)) < whole.error and not line.side

    def measure(row: Vector, direction: Vector) -> Look:
        part = Line(line.base, Rows(row), direction, side=line.side)
        if is_plain:
            return Look(part, whole.mode, *whole.mode.slopes(part.rows, direction), three_point_estimate(part)).at(0)
        return Look.along(part, whole.mode, step).at(0)

    start = next((look for look in starmap(measure, _without_gradient(whole)) if look.differs_clearly), whole)
    direction, error = _worst_entry(
        start.line.direction, lambda part: measure(start.rows.cotangent, part), _signed(start)
    )
    row = _worst_entry(start.rows.cotangent, lambda part: measure(part, direction), error)[0]
    for weights in (row, start.rows.cotangent):
        look = Look.along(Line(line.base, Rows(weights), direction, side=line.side), whole.mode, step).at(0)
        if is_plain:
            for other in (short_step(line.epsilon), WIDTHS[0] * look.line.own_step):  # for the curve
                look.with_steps(other)
        if not (look.differs_clearly or fault.is_singular):
            look = look.with_ladder()
        if look.differs:
            observed = fault.own.slopes(look.rows, direction)[0][0] if fault.own else look.observed
            return replace(fault, look=look, observed=float(observed))
    return fault


def single_entry(vector: Vector) -> Entry | None:
    """The one that is not zero, if there are no others."""
    return largest_entry(vector) if count_moved(vector) == 1 else None


def largest_entry(vector: Vector) -> Entry:
    return vector.argmax(lambda xp, part: xp.abs(part))


def _without_gradient(look: Look) -> Iterator[tuple[Vector, Vector]]:
    """The parts of a row and a direction that no gradient passes between. A fault there is the plainest to report."""
    if not isinstance(look.mode, Reverse):
        return
    row, direction = look.rows.cotangent, look.line.direction
    outputs = np.flatnonzero(row.extent)[:HANDFUL].tolist()
    for weights in (row, *(row.only([i]) for i in outputs if len(outputs) > 1)):
        (gradient,) = look.mode.gradients(look.rows if weights is row else Rows(weights))
        if (part := direction.map(lambda xp, move, slope: xp.where(slope == 0, move, 0.0), gradient)).extent.any():
            yield weights, part


def _signed(look: Look) -> float:
    return float(look.observed - look.estimate.slope)


def _worst_entry(vector: Vector, measure: Callable[[Vector], Look], error: float) -> tuple[Vector, float]:
    """By halving. The second half has what the first leaves of a finite error."""
    while count_moved(vector) > 1:
        first, second = halves(vector)
        look = measure(first)
        if np.isfinite(error) and np.isfinite(in_first := _signed(look)):
            vector, error = (first, in_first) if abs(in_first) >= abs(error - in_first) else (second, error - in_first)
        else:
            pairs = (first, look), (second, measure(second))
            vector, look = max(pairs, key=lambda pair: (pair[1].differs, pair[1].error, abs(pair[1].estimate.slope)))
            error = _signed(look)
    return vector, error
