"""What a backend gives at a kink or a tie. Any of several answers is right there, and frameworks choose differently."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace

import numpy as np

from gradconform.core.binding.door import CallCounter
from gradconform.core.checks.trial import Trial
from gradconform.core.contract.case import Case
from gradconform.core.contract.errors import Refusal
from gradconform.core.contract.results import Result
from gradconform.core.engine import trial_context
from gradconform.core.numerics.limits import COARSEST_RESOLUTION, HANDFUL, REQUIRED_RESOLUTION
from gradconform.core.numerics.moves import level_move
from gradconform.core.numerics.second_look import Reason
from gradconform.core.protocols.backend import Backend
from gradconform.core.protocols.slots import LONG, Entry, Slot


def with_choices(case: Case, backend: Backend, result: Result) -> Result:
    """The result, with the backend's partial derivatives if it is inconclusive at a kink. Reports compare them."""
    if result.status != "inconclusive" or Reason.KINK.value[0] not in result.reason or case.options.budget:
        return result
    counter = CallCounter(result.calls)
    with suppress(Refusal), trial_context(case, backend) as cleanup:
        choices = _choices(Trial.start(case, backend, result.seed, cleanup, counter=counter))
        return replace(result, at_kinks=choices, calls=counter.count)
    return result


def _choices(trial: Trial) -> dict[str, float]:
    """The first few that are not the same on both sides, which are the same ones on every backend."""
    subject, point, outputs = trial.subject, trial.point, trial.subject.outputs
    if trial.entries > LONG:
        return {}
    rows = {"sum of the outputs": outputs.full(1.0)}
    if outputs.size <= HANDFUL:
        rows = dict(zip(_names(outputs.slots), map(outputs.vector, np.eye(outputs.size)), strict=True))
    move = subject.epsilon**0.5 * level_move(point, trial.rng("kinks"))
    jacobians = []
    for side in (0, 1, -1):
        forward = subject.forward_at(subject.inputs.rounded(point.plus(side, move)))
        jacobians.append(np.array([np.asarray(forward.pull(row)) for row in rows.values()]))
    here, spread = jacobians[0], np.ptp(jacobians, axis=0)
    sizes = np.nan_to_num(np.abs(jacobians), posinf=0.0).max(axis=0)
    jumps = ~(spread <= np.maximum(COARSEST_RESOLUTION * sizes, REQUIRED_RESOLUTION * sizes.max()))
    inputs, names = _names(point.slots), list(rows)
    labels = ((f"{inputs[i]} -> {names[row]}", here[row, i]) for i, row in np.argwhere(jumps.T)[:HANDFUL])
    return {label.removesuffix(" -> output"): float(slope) + 0.0 for label, slope in labels}


def _names(slots: Sequence[Slot]) -> list[str]:
    return [str(Entry(slot, 0, offset)) for slot in slots for offset in range(slot.size)]
