"""The inputs or the outputs of a function: from the backend's arrays to a vector, and back."""

from collections.abc import Callable, Iterable, Sequence
from functools import partial

import numpy as np

from gradconform.core.binding.door import guarded
from gradconform.core.binding.vector import Numbers, Vector, arithmetic
from gradconform.core.contract.errors import Refusal
from gradconform.core.protocols.arrays import Array, Arrays
from gradconform.core.protocols.backend import Backend
from gradconform.core.protocols.slots import EPSILON, Slot
from gradconform.core.protocols.vectors import Part

LARGE = 2**21  # numbers: beyond 16 MB, a vector is made again where keeping it would only save a call


class Space:
    def __init__(self, slots: Iterable[Slot], backend: Backend, arrange: Callable[[Arrays], Arrays] = tuple) -> None:
        """`arrange` gives new arrays what the caller's have beside their values. It leaves any further ones alone."""
        self.slots, self.backend, self.arrange = tuple(slots), backend, arrange
        self.size = sum(slot.size for slot in self.slots)
        self.is_large = self.size > LARGE
        self.epsilon = max((slot.epsilon for slot in self.slots if slot.size), default=EPSILON["float64"])

    def pack(self, arrays: Sequence[Array], *, may_share: bool = False) -> Vector:
        """A copy of the arrays' values. With `may_share`, it must be read before the user's code runs again."""
        if len(arrays) != len(self.slots):
            raise Refusal(f"there are {len(arrays)} arrays in place of {len(self.slots)}")
        pairs = zip(self.slots, arrays, strict=True)
        return Vector(self.slots, (self.keep(slot, x, slot.storage, may_share and slot.is_long) for slot, x in pairs))

    def keep(self, slot: Slot, array: Array, dtype: str, may_share: bool = False) -> Part:
        return guarded(partial(arithmetic(slot).keep, may_share=may_share), self.backend, array, slot, dtype)

    def unpack(self, vector: Vector, *, is_spare: bool = False) -> Arrays:
        """New arrays with the vector's values. They may take the memory of a vector that is not used again."""
        return guarded(self.arrange, self.bare(vector, is_spare=is_spare))

    def bare(self, vector: Vector, *, is_spare: bool = False) -> Arrays:
        """The same with nothing of the caller's around them in memory, as for a direction."""
        pairs = zip(self.slots, vector.parts, strict=True)
        give = (arithmetic(slot).give(self.backend, part, slot, is_spare=is_spare) for slot, part in pairs)
        return guarded(tuple, give)

    def vector(self, numbers: Numbers) -> Vector:
        """The vector of these numbers, which are on the host."""
        parts = np.split(np.array(numbers, float), np.cumsum([slot.size for slot in self.slots])[:-1])
        return self.pack([slot.view(part.copy()) for slot, part in zip(self.slots, parts, strict=True)])

    def own(self, vector: Vector) -> Vector:
        """The same numbers, from which new ones are computed and stored as this space's are."""
        return vector if vector.slots is self.slots else Vector(self.slots, vector.parts)

    def full(self, number: float) -> Vector:
        return Vector(self.slots, ()).full(number)

    def widened(self) -> "Space":
        return Space([slot.widened() for slot in self.slots], self.backend, self.arrange)

    def take(self, arrays: Iterable[int]) -> "Space":
        return Space([self.slots[i] for i in arrays], self.backend)

    def rounded(self, vector: Vector) -> Vector:
        """The nearest vector that the arrays' types can hold."""

        def nearest(slot: Slot, part: Part) -> Part:
            how = arithmetic(slot)
            if slot.epsilon > EPSILON["float32"]:
                return self.keep(slot, guarded(how.give, self.backend, part, slot), slot.storage)
            return how.run(lambda xp: how.cast(how.cast(part, slot.exact_type), slot.storage))

        return Vector(self.slots, map(nearest, self.slots, vector.parts))
