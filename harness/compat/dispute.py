"""Settling a mismatch that the original checker reports, with its own tolerance and better finite differences.

A pass of gradconform's is not enough for that: it has a resolution of its own, and takes other products.
"""

from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

import numpy as np

from gradconform.core.binding.vector import Numbers, Vector
from gradconform.core.checks import first_pass, second_order
from gradconform.core.checks.sources import reference_of
from gradconform.core.checks.trial import Trial
from gradconform.core.contract.case import Case
from gradconform.core.contract.errors import Refusal, summarise
from gradconform.core.contract.evidence import Derivative
from gradconform.core.engine import trial_context
from gradconform.core.numerics.ladder import Ladder, three_step_estimate
from gradconform.core.numerics.line import Line, Rows
from gradconform.core.numerics.moves import natural_sizes, relative_move
from gradconform.core.protocols.backend import Backend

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


class _Weighted(Rows):
    """Any rows of weights on the outputs, or without them each output alone."""

    def __init__(self, weights: Numbers | None) -> None:
        self._matrix = weights

    def of(self, vector: Vector) -> Numbers:
        return np.asarray(vector) if self._matrix is None else self._matrix @ np.asarray(vector)

    def terms(self, vector: Vector) -> tuple[Numbers, Numbers]:
        sizes = np.abs(np.asarray(vector.finite))
        return self.of(vector), sizes if self._matrix is None else np.linalg.norm(self._matrix * sizes, axis=1)


def _mismatches(trial: Trial, derivative: Derivative, terms: Terms) -> Iterator[str]:
    base = (second_order.of_derivative(trial, derivative) if derivative.inner else reference_of(trial)).base
    function, rng = base.function, trial.rng("dispute")
    inputs, outputs = function.inputs, function.outputs
    atol, rtol = terms.tolerances(max((*inputs.slots, *outputs.slots), key=lambda slot: slot.epsilon).dtype)
    rows, ones = None, outputs.full(1.0)
    if derivative.outer == "reverse":
        if not terms.is_entrywise:
            rows = np.array([np.asarray(outputs.rounded(ones * ones.weights(rng))) for _ in range(PROJECTIONS)])
        forward = function.forward_at(base.point)
        singles = (np.eye(1, outputs.size, i)[0] for i in range(outputs.size))
        jacobian = np.array(
            [np.asarray(forward.pull(outputs.vector(row))) for row in (singles if rows is None else rows)]
        )
    if terms.is_entrywise:
        sizes = np.asarray(base.point.map(natural_sizes, base.point.typical))
        directions = (inputs.vector(np.eye(1, inputs.size, i)[0] * (size or 1.0)) for i, size in enumerate(sizes))
    else:
        directions = (inputs.rounded(relative_move(base.point, rng)) for _ in range(PROJECTIONS))
    for direction in directions:
        length, line = np.linalg.norm(np.asarray(direction)), Line(base, _Weighted(rows), direction)
        if derivative.outer == "reverse":
            observed = jacobian @ np.asarray(direction)  # A NaN anywhere spoils it, as it should.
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
