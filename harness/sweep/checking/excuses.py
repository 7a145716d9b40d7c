"""Why a derivative may differ from the slope at a smooth point, and still not be a fault of the library's."""

import math
from typing import NamedTuple

import numpy as np

from gradconform.core.contract.results import listed
from gradconform.sweep.checking.script import Shown, subject
from gradconform.sweep.checking.survey import SETTING, is_setting
from gradconform.sweep.checking.witness import Witness
from gradconform.sweep.verdict import Order

OWN_TANGENTS = (
    "Reverse mode gives {} as {:.6g}, and differences as {:.6g}. But the function works on a subclass of arrays, which "
    "may define its gradients in a tangent space of its own."
)
UNPREPARED = "No test differentiates {}, and the backward pass raises if the sweep does. It is not checked."


class Excuse(NamedTuple):
    reason: str
    is_only_a_note: bool = False  # The array is not there to be differentiated, so the others can still pass.


def excuse_for(witness: Witness, shown: Shown, rng: np.random.Generator) -> Excuse | None:
    """A derivative that is not finite has none."""
    point, paths = witness.point, witness.point.paths()
    if witness.order is Order.RAISES:
        # Its owner was made around an array that required no gradient, and may not be ready for one that does.
        is_attribute = any("." in path for path in point.paths(set(point.varied) - point.tracked))
        return Excuse(UNPREPARED.format(listed(paths)), is_only_a_note=True) if is_attribute else None
    if shown.observed is None or not math.isfinite(shown.observed):
        return None
    if witness.order is Order.FIRST and all(is_setting(point, i, rng) for i in point.varied):
        return Excuse(SETTING.format(listed(paths)), is_only_a_note=True)
    return Excuse(OWN_TANGENTS.format(subject(witness), shown.observed, shown.right)) if witness.has_subclass else None
