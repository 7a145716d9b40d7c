"""Reverse mode agrees with finite differences."""

from collections.abc import Iterator

import numpy as np

from gradconform.core.diagnosis import explain, reverse_finding
from gradconform.core.results import Finding
from gradconform.core.trial import Trial


def check(trial: Trial) -> Iterator[Finding]:
    unusable = np.flatnonzero(~np.isfinite(trial.value))
    if len(unusable) and not _is_mask(trial, unusable):
        entry = trial.function.outputs.entry(unusable[0])
        trial.doubt = f"The value of {entry} is {trial.value[unusable[0]]}. Check at a point where it is finite."
    if not (trial.cotangent.any() and np.isfinite(trial.point).any()):
        trial.halt(trial.doubt or "No input or no output is finite. Check at a point where they are.")
        return
    with trial.measuring():
        outcome = trial.survey.examine(trial.reverse)
        for fault in outcome.faults:
            yield reverse_finding(fault, trial.survey, trial.cotangent, trial.measured_gradient)
    if outcome.doubts and not trial.doubt:
        trial.doubt = explain(outcome.doubts)


def _is_mask(trial: Trial, outputs: np.ndarray) -> bool:
    """An infinity that stays as it is at other inputs, as in masked logits, is meant."""
    try:
        return np.array_equal(trial.neighbour[1][outputs], trial.value[outputs])
    except ValueError:
        return False
