"""How small a difference counts, and how fine a pass must be. Every figure is relative, and follows from a type."""

from dataclasses import dataclass, replace
from functools import cache
from typing import Any

from gradconform.core.protocols.slots import EPSILON

FLOAT64, FLOAT32, BFLOAT16 = EPSILON["float64"], EPSILON["float32"], EPSILON["bfloat16"]

# The share of an entry by which a right derivative may be off.
FLOOR_FLOAT64 = 2.5 * FLOAT32  # A rule with a float32 constant or step is off by an ulp or two of that type.
FLOOR_FLOAT32 = 64 * FLOAT32  # Rounding errors add up like a random walk, so this allows for 64**2 operations.
ROUNDING_ULPS = 4  # The error of one value, as an extrapolation or a few operations magnify half an ulp.
LONG_CHAIN_ULPS = 16  # The error of a whole model, or what it leaves of terms that cancel: 16**2 operations.

STANDARD_ERRORS = 3  # The margin on a mean. With 10 samples, chance takes it this far one way under once in a hundred.
WIDE_SAFETY = 8.0  # The margin on a noise that is known from few samples. Six understate it so once in 100,000 times.
# An error of this many bounds is believed at once: chance makes a bound that much too narrow once in a thousand
# times, and no verdict rests on one such estimate.
CLEAR = 100
HANDFUL = 16  # Up to this many entries are taken one by one,
MOST_ALONE = 8  # and this many arrays, where each costs calls of its own.
MOST_FINDINGS = 4  # Faults or doubts after which a check ends. More are nearly always echoes.
DIRECTIONS = 4  # Random ones in an array. Together they show a third of its error or more, 98 times in 100.

# The resolution that a pass needs, as a share of an array's gradient. These two are part of the public contract.
REQUIRED_RESOLUTION = 1e-3
COARSEST_RESOLUTION = 0.1  # where the caller's own rounding is coarser than the required resolution


@dataclass(frozen=True)
class Tolerance:
    """What one array's derivative is allowed."""

    floor: float  # as a share of the entry itself
    rounding: float  # as a share of the array's largest entries, whose cancellation may have left this one
    accuracy: float  # the user's allowance, also as a share of the largest entries
    required_resolution: float
    enough: float = 0.0  # a relative bound at which to stop, although further calls would narrow it

    @property
    def coarsest(self) -> "Tolerance":
        """That which asks for no more than a pass needs."""
        half = self.required_resolution / 2
        return replace(self, floor=max(self.floor, half), enough=half)

    @classmethod
    @cache
    def of(cls, epsilon: float, accuracy: float, computed_in: float | None = None) -> "Tolerance":
        """For an array whose type has this epsilon, in a computation whose arithmetic may have another."""
        # A 16-bit kernel works in float32, and rounds a few stored results by half an ulp each.
        floor = FLOOR_FLOAT64 if epsilon == FLOAT64 else max(FLOOR_FLOAT32, 2 * epsilon)
        required = min(max(REQUIRED_RESOLUTION, LONG_CHAIN_ULPS * epsilon), COARSEST_RESOLUTION)
        return cls(floor, rounding(computed_in or epsilon), accuracy, max(required, accuracy))

    def allowance(self, size: Any, scale: Any) -> Any:
        """The error allowed in a number of this size, in an array whose largest numbers have this scale."""
        return self.floor * size + (self.rounding + self.accuracy) * scale


def rounding(epsilon: float) -> float:
    """A sound computation may lose a quarter of its digits. bfloat16 has too few for that, and is allowed one ulp."""
    return float(min(epsilon**0.75, BFLOAT16))


def target_resolution(epsilon: float) -> float:
    """A relative bound that is not worth improving, for differences in this arithmetic."""
    return FLOOR_FLOAT32 if epsilon == FLOAT64 else REQUIRED_RESOLUTION
