"""The entry in which two results differ most, with each array on its own scale and in its own type."""

from typing import Any, NamedTuple

import numpy as np

from gradconform.core.binding.vector import Numbers, Vector
from gradconform.core.contract.results import Finding, Kind
from gradconform.core.numerics.limits import FLOAT32, Tolerance
from gradconform.core.protocols.slots import Entry


class Difference(NamedTuple):
    entry: Entry
    observed: float
    expected: float

    @property
    def kind(self) -> Kind:
        """For a gradient."""
        if not np.isfinite(self.observed):
            return "nonfinite-gradient"
        return "wrong-gradient" if self.observed else "zeroed-gradient"

    def in_value(self, kind: Kind, message: str, **fields: Any) -> Finding:
        numbers: dict[str, Any] = {"observed": self.observed, "expected": self.expected}
        return Finding(kind=kind, message=message, output=str(self.entry), **numbers, **fields)

    def in_gradient(self, kind: Kind, message: str, cotangent: Vector | None = None, **fields: Any) -> Finding:
        """For a single output the numbers are plain derivatives. Otherwise they are pullbacks of the cotangent."""
        entry, weight = self.entry, np.asarray(cotangent)[0] if cotangent and cotangent.counts.sum() == 1 else 0.0
        message += f" The numbers are the {entry.part} part." * bool(entry.part)
        observed, expected = (float(number / (weight or 1.0)) for number in (self.observed, self.expected))
        place: dict[str, Any] = {"argument": entry.slot.path, "index": entry.indices} | fields
        return Finding(kind=kind, message=message, observed=observed, expected=expected, **place)


def differ(observed: Vector, expected: Vector, accuracy: float, allowed: Any = 0.0) -> Difference | None:
    """The worst entry, if any differs by more than rounding and what is `allowed`."""
    if observed.equals(expected):
        return None
    tolerances, sizes = [Tolerance.of(slot.epsilon, accuracy) for slot in observed.slots], expected.largest
    least = np.array([one.allowance(0.0, size) for one, size in zip(tolerances, sizes, strict=True)])
    floors = np.array([one.floor for one in tolerances])
    return exceeding(observed, expected, floors, allowed + (least + residues(expected, accuracy)))


def residues(vector: Vector, accuracy: float) -> Numbers:
    """The rounding of the largest array, for each array that lies wholly within it, and otherwise 0.

    Such an array is what is left of terms that cancel, as the gradient of attention's key bias is. Another order of
    summation leaves something else there.
    """
    rounding = np.array([min(slot.epsilon, FLOAT32) + accuracy for slot in vector.slots]) * vector.largest.max()
    return rounding * (vector.largest <= rounding)


def exceeding(observed: Vector, expected: Vector, share: Any, allowed: Any) -> Difference | None:
    """The entry that is furthest beyond this share of itself and what is allowed, if any is. NaN equals NaN."""

    def excess(xp: Any, a: Any, b: Any, share: float, allowed: Any) -> Any:
        beyond = xp.abs(a - b) - share * xp.abs(b) - allowed
        if beyond.sum() < np.inf:
            return beyond
        is_same = (a == b) | ((a != a) & (b != b)) | (allowed == np.inf)
        return xp.where(is_same, 0.0, xp.where(beyond != beyond, np.inf, beyond))

    if not (observed.maxima(excess, expected, share, allowed) > 0).any():
        return None
    entry = observed.argmax(excess, expected, share, allowed)
    return Difference(entry, observed[entry], expected[entry])
