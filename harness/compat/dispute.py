"""Settling a mismatch that the original checker reports, with its own tolerance and better finite differences.

A pass of gradconform's is not enough for that: it has a resolution of its own, and takes other products.
"""

from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

import numpy as np

from gradconform.core.checks import first_pass, second_order
from gradconform.core.checks.trial import Trial
from gradconform.core.contract.case import Case
from gradconform.core.contract.errors import Refusal, summarise
from gradconform.core.contract.evidence import Derivative
from gradconform.core.engine import trial_context
from gradconform.core.numerics.ladder import Ladder, three_step_estimate
from gradconform.core.numerics.line import BasePoint, Line
from gradconform.core.protocols.backend import Backend
from gradconform.core.protocols.vectors import Vector, finite, norm, only, random_weights

PROJECTIONS = 3  # where the original takes one at random: an error hides from them all a thousand times less often


class Terms(NamedTuple):
    """What the original accepts."""

    tolerances: Callable[[str], tuple[float, float]]  # the absolute and the relative one, by the name of a type
    is_entrywise: bool = False  # It compares each entry of the Jacobian, and not random projections.


def doubt(case: Case, backend: Backend, seed: int, derivatives: Sequence[Derivative], terms: Terms) -> str:
    """Why these derivatives are not confirmed on those terms, or an empty string if they are."""
    with trial_context(case, backend) as cleanup:
        try:
            trial = Trial.start(case, backend, seed, cleanup)
            trial = trial if case.options.is_forward_only else first_pass.run(trial)[0]
            return next((words for one in derivatives for words in _mismatches(trial, one, terms)), "")
        except Refusal as refusal:
            return f"a call raised {summarise(refusal)}"


class _EveryOutput(Line):
    """Without rows of weights, it gives the change of each output."""

    def __init__(self, base: BasePoint, direction: Vector, rows: Vector | None) -> None:
        magnitude = np.abs(np.asarray(finite(base.value))) if rows is None else None
        super().__init__(base, np.zeros((0, 0)) if rows is None else rows, direction, magnitude)

    def __call__(self, t: float) -> Vector:
        if len(self.rows):
            return super().__call__(t)
        return np.asarray(self.base.truth.value_or_nan(self.base.point + t * self.direction) - self.base.value)


def _mismatches(trial: Trial, derivative: Derivative, terms: Terms) -> Iterator[str]:
    base = (second_order.examinations(trial)(derivative) if derivative.inner else trial.examination).base
    function, rng = base.function, trial.rng("dispute")
    inputs, outputs = function.inputs, function.outputs
    atol, rtol = terms.tolerances(max((*inputs.slots, *outputs.slots), key=lambda slot: slot.epsilon).dtype)
    rows = None
    if derivative.outer == "reverse":
        if not terms.is_entrywise:
            rows = np.array([outputs.rounded(random_weights(rng, outputs.size)) for _ in range(PROJECTIONS)])
        forward = function.forward_at(base.point)
        singles = (np.eye(1, outputs.size, i)[0] for i in range(outputs.size))
        jacobian = np.array([forward.pull(row) for row in (singles if rows is None else rows)])
    if terms.is_entrywise:
        directions = (only(np.where(base.sizes == 0, 1.0, base.sizes), slice(i, i + 1)) for i in range(inputs.size))
    else:
        directions = (inputs.rounded(random_weights(rng, inputs.size) * base.sizes) for _ in range(PROJECTIONS))
    for direction in map(np.asarray, directions):
        length, line = norm(direction), _EveryOutput(base, direction, rows)
        if derivative.outer == "reverse":
            observed = jacobian @ direction  # A NaN anywhere spoils it, as it should.
        else:
            observed = np.asarray(function.tangent(base.point, direction))
        for estimate in (three_step_estimate, lambda line: Ladder(line).estimate()):
            slope, bound = estimate(line)[:2]
            allowed = atol * length + (rtol + trial.options.accuracy) * np.abs(slope)
            is_confirmed = (np.maximum(np.abs(observed - slope), bound) <= allowed) | ((observed == 0) & (slope == 0))
            if is_confirmed.all():
                break
        else:
            i = int(is_confirmed.argmin())
            yield (
                f"{derivative} gives {observed[i] / length:.12g} where finite differences give "
                f"{slope[i] / length:.12g} ± {bound[i] / length:.0e}"
            )
