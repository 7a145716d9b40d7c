"""No pass leaves out a trainable array that the function uses, and that the check could not reach."""

from contextlib import suppress

import numpy as np

from gradconform.core.binding.door import known
from gradconform.core.checks.trial import Trial
from gradconform.core.contract.errors import Refusal, summarise
from gradconform.core.contract.evidence import Blocking, Claim, Evidence, Unresolved
from gradconform.core.contract.results import listed

OTHERS = Claim("other trainable arrays")
UNREACHED = (
    "The function uses trainable arrays that the check cannot vary: {}. "
    "Pass them as arguments, or name the arrays that matter with wrt=."
)
BYPASSED = (
    "The function reads the original of this array, and not the copy that the check varies. "
    "Make it use its argument, and check a model before it is traced or exported."
)


def check(trial: Trial) -> list[Evidence]:
    """With `wrt=`, the caller has said which arrays matter, and the others are only named."""
    if trial.options.is_about_arguments:
        return []
    arguments = trial.binding.arguments
    try:
        arrays = known(trial.facts.trainables)
        held = arguments.held_arrays() if arrays else {}
        names = [held.get(id(array), f"one of shape {tuple(np.shape(array))}") for array in arrays]
        names = names or [f"the parameters of {name}" for name in arguments.unopened_models()]
    except Refusal as refusal:
        return [Unresolved(OTHERS, f"looking for them raised {summarise(refusal)}")]
    if names and trial.options.wrt is None:
        return [Blocking(OTHERS, UNREACHED.format(listed(names)))]
    return [Unresolved(OTHERS, listed(names))] if names else []


def bypassed(trial: Trial) -> set[str]:
    """The paths of the arrays whose gradient is zero only because the function uses the caller's own array instead."""
    return set(all_zero(trial)) & originals_read(trial)


def all_zero(trial: Trial) -> list[str]:
    gradient = trial.first.gradient
    return [slot.path for slot, size in zip(gradient.slots, gradient.extent, strict=True) if slot.size and not size]


def originals_read(trial: Trial) -> set[str]:
    """The paths of the inputs whose originals the function reads, although it is given copies."""
    with suppress(Refusal):
        read = set(map(id, known(trial.facts.trainables)))
        return {slot.path for slot in trial.subject.inputs.slots if id(slot.like) in read}
    return set()
