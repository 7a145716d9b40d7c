"""How much memory a check needs for its copies of the arrays, and whether that much is free."""

import gc
from collections.abc import Callable, Iterable, Sequence

import numpy as np

from gradconform.core.contract.errors import UsageError
from gradconform.core.protocols.slots import Slot

# The copies of an array that are alive at once. In its own type: the given input, a nearby one and a gradient at each,
# and then the input, the gradient and our copy of that in a call. In float64, those last three for a narrower array.
OWN_COPIES, FLOAT64_COPIES = 7, 3
HELD_COPIES = 4  # of an array that is not differentiated: ours, a call's, and one in float64 that counts twice
NEGLIGIBLE_BYTES = 2**26  # Less than importing a framework takes, so it is not worth asking the system.
ADVICE = "Check fewer arrays at a time with wrt=, or use a smaller model or batch."

gauges: list[Callable[[], Iterable[int]]] = []  # Each gives what is free under some limits. The runner supplies them.


def bytes_needed(differentiated: Sequence[Slot], held: Iterable[Slot] = ()) -> int:
    """For the checks that a pass needs. What the function keeps for its own backward pass comes on top."""
    wide = bytes_of(slot.widened() for slot in differentiated if slot.exact_type != "float64")
    return OWN_COPIES * bytes_of(differentiated) + FLOAT64_COPIES * wide + HELD_COPIES * bytes_of(held)


def bytes_of(slots: Iterable[Slot]) -> int:
    return sum(slot.size * np.dtype(slot.exact_type).itemsize for slot in slots)


def shortage(needed: float) -> str:
    """Words that say that so many bytes are not free, or an empty string."""
    limits = (free for gauge in gauges for free in gauge())
    if needed < NEGLIGIBLE_BYTES or needed <= (free := min(limits, default=np.inf)):
        return ""
    needed, free = np.array([needed, max(free, 0)]) / 1e9
    return f"needs about {needed:,.1f} GB of memory, but only {free:,.1f} GB is free. {ADVICE}"


def require(needed: float) -> None:
    if words := shortage(needed):
        raise UsageError(f"this check {words}")


def reclaim(entries: int) -> None:
    """Free what only reference cycles keep, if it may be large. Python's collector counts objects, and not bytes."""
    if entries > NEGLIGIBLE_BYTES / np.dtype(np.float32).itemsize:
        gc.collect()
