"""Naming the trainable arrays that the function uses, and that the check could not reach."""

from contextlib import suppress

import numpy as np

from gradconform.core.door import guarded
from gradconform.core.errors import Refusal
from gradconform.core.evidence import Claim, Evidence, Unresolved
from gradconform.core.results import listed
from gradconform.core.trial import Trial


def check(trial: Trial) -> list[Evidence]:
    with suppress(Refusal):
        arrays = guarded(trial.backend.other_trainables, trial.eager.flat, trial.eager.inputs.unpack(trial.point))
        known = trial.binding.names_of(arrays) if arrays else {}
        names = [known.get(id(array), f"one of shape {tuple(np.shape(array))}") for array in arrays]
        if names := names or [f"the parameters of {name}" for name in trial.binding.unopened_models()]:
            return [Unresolved(Claim("other trainable arrays"), f"{listed(names)}; pass them as arguments")]
    return []
