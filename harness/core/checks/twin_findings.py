"""Putting a mismatch with the twin into words: where it lies, and how many times the expected rounding it is."""

import numpy as np

from gradconform.core.binding.space import Slot
from gradconform.core.contract.results import Finding, Kind, entry
from gradconform.core.references.twin.errors import Mismatch
from gradconform.core.references.twin.regions import QUIET, WHOLE, error_map, locate

NOUNS = {"wrong-value": "value", "wrong-tangent": "tangent", "wrong-second-order": "second derivative"}
ADVICE = {
    "nonfinite": "Look for overflow, for 0 * inf in a masked lane, or for memory that is read before it is written.",
    "factor": "Look for a scale or a count, such as a mean over the wrong number of terms.",
    "bias": "Look for a term that is missing, or for a bound or a mask at the edge of a block.",
    "noise": "Look for a long sum or a subtraction in a narrow type, and do it in float32.",
}


def describe(mismatch: Mismatch, kind: Kind, slot: Slot, source: str) -> Finding:
    """`source` names what gave the kernel's numbers."""
    multiples, noun = mismatch.multiples, NOUNS.get(kind, "gradient")
    shown = multiples.max(axis=-1) if slot.is_complex else multiples
    region = WHOLE if mismatch.symptom == "factor" else locate(shown)
    worst = np.unravel_index(np.argmax(multiples), multiples.shape)
    chosen = np.zeros(multiples.shape, bool)
    chosen[region.box] = True if region.is_whole else multiples[region.box] > QUIET
    chosen[worst] = True
    rounding = mismatch.rounding[chosen] / mismatch.rounding.max()
    multiple = float(np.linalg.norm(multiples[chosen] * rounding) / np.linalg.norm(rounding))
    words, size = region.words, f"{multiple:,.0f}" if multiple >= 10 else f"{multiple:.1f}"
    where = f" in {words}" * bool(slot.shape)
    if mismatch.symptom == "nonfinite":
        kind = "nonfinite-gradient" if kind == "wrong-gradient" else kind
        message = f"The {noun} is not finite{where}, and the twin's is."
    elif not mismatch.observed[chosen].any():
        kind = "zeroed-gradient" if kind == "wrong-gradient" else kind
        message = f"The {noun} is zero{where}, and the twin's is not. The error is {size} times the expected rounding."
    elif mismatch.symptom == "factor":
        message = f"The {noun} is {1 + mismatch.factor:.4g} times the twin's{where}."
        message += f" The error is {size} times the expected rounding, and stays the same at nearby inputs."
    else:
        message = f"The {noun} differs from the twin's{where}, by {size} times the expected rounding."
    index, is_output = tuple(map(int, worst[: len(slot.shape)])), kind in ("wrong-value", "wrong-tangent")
    return Finding(
        kind=kind,
        message=message,
        argument=None if is_output else slot.path,
        index=None if is_output else index,
        output=entry(slot.path, index) if is_output else None,
        observed=float(mismatch.observed[worst]),
        expected=float(mismatch.expected[worst]),
        bound=float(mismatch.rounding[worst]),
        observed_by=source,
        expected_by="twin in float64",
        advice=ADVICE[mismatch.symptom],
        region=words,
        multiple=None if mismatch.symptom == "nonfinite" else multiple,
        shape=slot.shape,
        error_map=error_map(shown),
    )
