"""How small a difference counts. Every figure here is relative, and follows from the precision in use."""

from dataclasses import dataclass

from gradconform.core.space import EPSILON

# A rule with a constant or a step in float32 is off by an ulp or two of that type, and nobody calls that a fault.
FINEST = 2.5 * EPSILON["float32"]
ULPS = 64  # the error that a long but sound chain of float32 operations builds up
WIDEST_FLOAT64, WIDEST_OTHERWISE = 1e-3, 1e-2  # a reference with a wider bound confirms nothing


@dataclass(frozen=True)
class Tolerance:
    epsilon: float  # of the arithmetic in which the differences are taken
    floor: float  # an entry that is off by less than this share of itself is right
    accuracy: float  # the user's allowance, as a share of the largest derivative of the same output

    @classmethod
    def of(cls, epsilon: float, accuracy: float, native: float | None = None) -> "Tolerance":
        """For a function run at `epsilon`, which its author wrote for `native`."""
        native = epsilon if native is None else native
        if native == EPSILON["float64"]:
            return cls(epsilon, FINEST, accuracy)
        return cls(epsilon, max(ULPS * EPSILON["float32"], native), accuracy)

    @property
    def rounding(self) -> float:
        """The backend's own rounding, beside the largest terms: it may lose a quarter of the digits."""
        return self.epsilon**0.75

    @property
    def sharp(self) -> float:
        """A bound this narrow is not worth improving. Three steps reach it on any well-scaled smooth function."""
        return min(max(self.epsilon**0.4, self.accuracy), self.widest)

    @property
    def widest(self) -> float:
        return max(WIDEST_FLOAT64 if self.epsilon == EPSILON["float64"] else WIDEST_OTHERWISE, self.accuracy)
