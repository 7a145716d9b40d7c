"""Several arrays, real or complex, seen as one real float64 vector. The checks work on such vectors alone."""

import math
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property, partial
from itertools import accumulate, pairwise
from typing import Any

import numpy as np
from numpy.typing import NDArray

from gradconform.core.binding.door import guarded
from gradconform.core.contract.errors import Refusal
from gradconform.core.contract.results import entry
from gradconform.core.protocols.arrays import Array, Arrays
from gradconform.core.protocols.backend import Backend, as_numpy
from gradconform.core.protocols.lazy import blocks, constant, entrywise, is_long, joined, stored
from gradconform.core.protocols.vectors import Vector, finite, largest, zeros

# The distance from 1 to the next number, for each type that is differentiated.
EPSILON = {
    "float64": 2.0**-52,
    "complex128": 2.0**-52,
    "float32": 2.0**-23,
    "complex64": 2.0**-23,
    "float16": 2.0**-10,
    "complex32": 2.0**-10,
    "bfloat16": 2.0**-7,
}
MASK_RATIO = EPSILON["float64"] ** -0.5


class ShapeMismatch(Refusal):
    """An array has another shape than its place in a space."""

    def __init__(self, slot: "Slot", shape: tuple[int, ...]) -> None:
        super().__init__(f"{slot.path} has shape {shape}, not {slot.shape}")
        self.slot, self.shape = slot, shape


@dataclass(frozen=True, eq=False)
class Slot:
    """The place of one array."""

    path: str
    shape: tuple[int, ...]
    dtype: str
    like: Array = None  # an array whose device and layout the ones made for this slot share

    @cached_property
    def is_complex(self) -> bool:
        return self.dtype.startswith("complex")

    @cached_property
    def size(self) -> int:
        return math.prod(self.shape) * (2 if self.is_complex else 1)

    @property
    def epsilon(self) -> float:
        return EPSILON[self.dtype]

    @property
    def underflow(self) -> float:
        """The size below which a number of this type may become zero. bfloat16 has float32's range."""
        half = np.finfo(np.float16)
        if self.epsilon == EPSILON["float16"]:
            # Its subnormal numbers are kept, where wider ones are often flushed.
            return float(half.tiny) * self.epsilon
        return float(np.finfo(np.float64 if self.epsilon == EPSILON["float64"] else np.float32).tiny)

    def is_symmetric(self, values: NDArray[Any]) -> bool:
        """Whether these are square matrices that equal their conjugate transposes, to the rounding of a product."""
        if values.ndim < 2 or not values.shape[-1] == values.shape[-2] > 1 or not values.size:
            return False
        rounding = self.epsilon * np.sqrt(values.shape[-1]) * np.abs(values).max()
        return bool((np.abs(values - values.swapaxes(-1, -2).conj()) <= rounding).all())

    @property
    def storage(self) -> type[np.floating[Any]]:
        """The type in which a long vector holds this array's numbers exactly."""
        return np.float64 if self.epsilon == EPSILON["float64"] else np.float32

    def widened(self) -> "Slot":
        return Slot(self.path, self.shape, "complex128" if self.is_complex else "float64", self.like)

    def view(self, part: Vector) -> NDArray[Any]:
        """This slot's part of a vector, in the array's shape. A long vector's is a copy."""
        part = np.asarray(part)
        return (part.view(np.complex128) if self.is_complex else part).reshape(self.shape)

    def coordinates(self, values: NDArray[Any], may_share: bool = False) -> NDArray[Any]:
        """A flat copy of such an array, in float32 if that loses nothing. A real slot drops any imaginary part."""
        convert = np.asarray if may_share else np.array
        if self.is_complex:
            return convert(values, np.complex128, order="C").reshape(-1).view(np.float64)
        is_narrow = values.dtype.kind == "f" and values.itemsize <= 4
        return convert(values.real, np.float32 if is_narrow else np.float64, order="C").reshape(-1)


@dataclass(frozen=True)
class Entry:
    """One coordinate of a space."""

    slot: Slot
    index: tuple[int, ...]
    part: str  # "real" or "imaginary" in a complex array, otherwise empty

    def __str__(self) -> str:
        return entry(self.slot.path, self.index) + {"real": ".real", "imaginary": ".imag", "": ""}[self.part]


class Space:
    """A complex entry takes two coordinates, real part first."""

    def __init__(self, slots: Sequence[Slot], backend: Backend, arrange: Callable[[Arrays], Arrays] = tuple) -> None:
        """`arrange` gives new arrays what the caller's have beside their values. It leaves any further ones alone."""
        self.slots, self.backend, self.arrange = tuple(slots), backend, arrange
        self._starts = [0, *accumulate(slot.size for slot in slots)]
        self.spans = tuple(slice(start, stop) for start, stop in pairwise(self._starts))
        self.size = self._starts[-1]
        self.epsilon = max((EPSILON[slot.dtype] for slot in slots if slot.size), default=EPSILON["float64"])
        self._parts = tuple(zip(self.slots, self.spans, strict=True))

    def pack(self, arrays: Arrays, *, may_share: bool = False) -> Vector:
        """A copy of the arrays' values. The imaginary part of an array in a real slot is dropped.

        With `may_share` a long vector is not copied, so it must be read before the user's code runs again.
        """
        may_share = may_share and is_long(self.size)
        if len(arrays) != len(self.slots):
            raise Refusal(f"there are {len(arrays)} arrays in place of {len(self.slots)}")
        parts = []
        for slot, array in zip(self.slots, arrays, strict=True):
            values = guarded(as_numpy, self.backend, array)
            if values.shape != slot.shape:
                raise ShapeMismatch(slot, values.shape)
            # It is the user's array that fails to convert, if its entries are objects.
            parts.append(guarded(slot.coordinates, values, may_share))
        return self.join(parts)

    def join(self, parts: Sequence[Vector]) -> Vector:
        """The vector with one part for each array. It may keep the parts, so nothing else may write to them."""
        if is_long(self.size) or not parts:
            return joined(parts)
        return (parts[0] if len(parts) == 1 else np.concatenate(parts)).astype(np.float64, copy=False)

    def widened(self) -> "Space":
        return Space([slot.widened() for slot in self.slots], self.backend, self.arrange)

    def views(self, vector: Vector) -> list[NDArray[Any]]:
        return [slot.view(vector[span]) for slot, span in self._parts]

    def unpack(self, vector: Vector) -> Arrays:
        """New arrays of the backend's, holding the vector's values."""
        return guarded(self.arrange, self.bare(vector))

    def bare(self, vector: Vector) -> Arrays:
        """The same with nothing of the caller's around them in memory, as for a direction."""
        return tuple(self.array(slot, vector[span]) for slot, span in self._parts)

    def array(self, slot: Slot, part: Vector) -> Array:
        """A new array of the backend's, from one slot's part of a vector."""
        if not is_long(slot.size) or slot.is_complex:
            return guarded(self.backend.from_numpy, slot.view(part), slot.dtype, slot.like)
        return guarded(self.backend.adopt, np.array(part, slot.storage).reshape(slot.shape), slot.dtype, slot.like)

    def rounded(self, vector: Vector, *, unless_lost: bool = False) -> Vector:
        """The nearest vector that the arrays' types can hold. `unless_lost` keeps what would overflow or vanish."""
        if self.epsilon == EPSILON["float64"]:
            return vector
        rounding = _rounded_unless_lost if unless_lost else _rounded
        return self.join([entrywise(partial(rounding, slot.epsilon), vector[span]) for slot, span in self._parts])

    def stored(self, vector: Vector) -> Vector:
        """For a vector that the arrays' types can hold, and that is read often: a long one is computed once."""
        return (
            self.join([stored(vector[span], slot.storage) for slot, span in self._parts])
            if is_long(self.size)
            else vector
        )

    def only(self, positions: Iterable[int], vector: Vector) -> Vector:
        """The vector with zeros outside these arrays."""
        part = zeros(self.size)
        for span in map(self.spans.__getitem__, positions):
            part[span] = vector[span]
        return part

    def position(self, coordinate: int) -> int:
        """Which array a coordinate lies in."""
        return int(np.searchsorted(self._starts, coordinate, side="right")) - 1

    def entry(self, coordinate: int) -> Entry:
        slot, span = self._parts[self.position(coordinate)]
        offset, imaginary = divmod(int(coordinate) - span.start, 2 if slot.is_complex else 1)
        index = tuple(int(i) for i in np.unravel_index(offset, slot.shape)) if slot.shape else ()
        return Entry(slot, index, ("real", "imaginary")[imaginary] if slot.is_complex else "")

    def coordinates(self, path: str | None, index: tuple[int, ...] | None) -> NDArray[np.intp]:
        """Those of one entry, or with no index those of the array. There are none if no array has the path."""
        found = [np.zeros(0, np.intp)]
        for slot, span in self._parts:
            if slot.path == path:
                places = np.arange(span.start, span.stop).reshape(*slot.shape, 2 if slot.is_complex else 1)
                found.append(places[index or ...].ravel())
        return np.concatenate(found)

    def typical(self, vector: Vector) -> Vector:
        """For each coordinate, the mean size of its array's entries other than masks, or 1 if those are all zero."""
        totals = (_total_size(vector[span]) for span in self.spans)
        return self.by_array(
            total / slot.size if 0 < total < np.inf else 1.0 for slot, total in zip(self.slots, totals, strict=True)
        )

    def by_array(self, numbers: Iterable[float]) -> Vector:
        """The vector that has one number throughout each array."""
        return self.join([constant(number, slot.size) for slot, number in zip(self.slots, numbers, strict=True)])


def _total_size(part: Vector) -> float:
    """Without infinities, or a negative number that stands for one beside zeros, half the digits beyond the rest."""
    total = sum(np.abs(finite(block)).sum() for (block,) in blocks(part))
    if total < MASK_RATIO or (least := finite(part).min()) > -MASK_RATIO or (part != 0).all():
        return float(total)
    rest = np.where(part == least, 0.0, part)
    return float(np.abs(finite(rest)).sum() if MASK_RATIO * largest(rest) < -least else total)


def _rounded_unless_lost(epsilon: float, part: Vector) -> Vector:
    rounded = _rounded(epsilon, part)
    is_held = np.isfinite(rounded) & (rounded != 0)
    return rounded if is_held.all() else np.where(is_held, rounded, part)


def _rounded(epsilon: float, part: Vector) -> NDArray[Any]:
    if epsilon == EPSILON["float64"]:
        return part.copy()
    narrow = part.astype(np.float16 if epsilon == EPSILON["float16"] else np.float32)
    if epsilon == EPSILON["bfloat16"]:  # It is the upper half of a float32. Ties go to the even number.
        bits = narrow.view(np.uint32)
        upper = (bits + (np.uint32(0x7FFF) + (bits >> 16 & 1))) & np.uint32(0xFFFF_0000)
        narrow = np.where(np.isnan(narrow), narrow, upper.view(np.float32))
    return narrow.astype(np.float64)
