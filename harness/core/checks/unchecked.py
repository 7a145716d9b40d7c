"""Naming the trainable arrays that the function uses, and that the check could not reach."""

from contextlib import suppress

import numpy as np

from gradconform.core.door import guarded
from gradconform.core.errors import Refusal
from gradconform.core.evidence import Claim, Evidence, Unresolved
from gradconform.core.protocols.backend import Arrays
from gradconform.core.results import listed
from gradconform.core.trial import Trial

BYPASSED = (
    "The function reads the original of this array, and not the copy that the check varies. "
    "Make it use its argument, and check a model before it is traced or exported."
)


def check(trial: Trial) -> list[Evidence]:
    with suppress(Refusal):
        arrays = _other_trainables(trial)
        known = trial.binding.names_of(arrays) if arrays else {}
        names = [known.get(id(array), f"one of shape {tuple(np.shape(array))}") for array in arrays]
        if names := names or [f"the parameters of {name}" for name in trial.binding.unopened_models()]:
            return [Unresolved(Claim("other trainable arrays"), f"{listed(names)}; pass them as arguments")]
    return []


def bypassed(trial: Trial) -> set[str]:
    """The paths of the arrays whose gradient is zero only because the function uses the caller's own array instead."""
    inputs = trial.subject.inputs
    parts = zip(inputs.slots, inputs.spans, strict=True)
    if unused := [slot for slot, span in parts if slot.size and not trial.first.gradient[span].any()]:
        with suppress(Refusal):
            read = set(map(id, _other_trainables(trial)))
            return {slot.path for slot in unused if id(slot.like) in read}
    return set()


def _other_trainables(trial: Trial) -> Arrays:
    return guarded(trial.backend.other_trainables, trial.eager.flat, trial.eager.inputs.unpack(trial.point))
