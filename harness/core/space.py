"""Several arrays, real or complex, seen as one real float64 vector. The checks work on such vectors alone."""

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from itertools import accumulate, pairwise
from typing import Any

import numpy as np
from numpy.typing import NDArray

from gradconform.core.door import guarded
from gradconform.core.errors import Refusal
from gradconform.core.protocols.backend import Array, Arrays, Backend, as_numpy
from gradconform.core.results import entry

Vector = NDArray[np.float64]
Mask = NDArray[np.bool_]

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
# The bits of a float64 that hold its sign and fraction, and the exponent bits of the numbers from 1/2 to 1.
SIGN_AND_FRACTION, EXPONENT_OF_ONE_HALF = np.uint64(0x800F_FFFF_FFFF_FFFF), np.uint64(0x3FE0_0000_0000_0000)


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

    @property
    def is_complex(self) -> bool:
        return self.dtype.startswith("complex")

    @property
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
            return (
                float(half.tiny) * self.epsilon
            )  # Its subnormal numbers are kept, where wider ones are often flushed.
        return float(np.finfo(np.float64 if self.epsilon == EPSILON["float64"] else np.float32).tiny)

    def is_symmetric(self, values: NDArray[Any]) -> bool:
        """Whether these are square matrices that equal their conjugate transposes, to the rounding of a product."""
        if values.ndim < 2 or not values.shape[-1] == values.shape[-2] > 1 or not values.size:
            return False
        rounding = self.epsilon * np.sqrt(values.shape[-1]) * np.abs(values).max()
        return bool((np.abs(values - values.swapaxes(-1, -2).conj()) <= rounding).all())

    def widened(self) -> "Slot":
        return Slot(self.path, self.shape, "complex128" if self.is_complex else "float64", self.like)

    def view(self, part: Vector) -> NDArray[Any]:
        """This slot's part of a vector, in the array's shape."""
        return (part.view(np.complex128) if self.is_complex else part).reshape(self.shape)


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

    def __init__(self, slots: Sequence[Slot], backend: Backend) -> None:
        self.slots, self.backend = tuple(slots), backend
        self._starts = [0, *accumulate(slot.size for slot in slots)]
        self.spans = tuple(slice(start, stop) for start, stop in pairwise(self._starts))
        self.size = self._starts[-1]
        self.epsilon = max((EPSILON[slot.dtype] for slot in slots if slot.size), default=EPSILON["float64"])
        self._parts = tuple(zip(self.slots, self.spans, strict=True))

    def pack(self, arrays: Arrays) -> Vector:
        """A copy of the arrays' values. The imaginary part of an array in a real slot is dropped."""
        vector = np.empty(self.size)
        if len(arrays) != len(self.slots):
            raise Refusal(f"there are {len(arrays)} arrays in place of {len(self.slots)}")
        for (slot, span), array in zip(self._parts, arrays, strict=True):
            values = guarded(as_numpy, self.backend, array)
            if values.shape != slot.shape:
                raise ShapeMismatch(slot, values.shape)
            # It is the user's array that fails to convert, if its entries are objects.
            guarded(slot.view(vector[span]).__setitem__, ..., values if slot.is_complex else values.real)
        return vector

    def widened(self) -> "Space":
        return Space([slot.widened() for slot in self.slots], self.backend)

    def views(self, vector: Vector) -> list[NDArray[Any]]:
        return [slot.view(vector[span]) for slot, span in self._parts]

    def unpack(self, vector: Vector) -> Arrays:
        """New arrays of the backend's, holding the vector's values."""
        make = self.backend.from_numpy
        return tuple(guarded(make, slot.view(vector[span]), slot.dtype, slot.like) for slot, span in self._parts)

    def rounded(self, vector: Vector) -> Vector:
        """The nearest vector that the arrays' types can hold."""
        return vector if self.epsilon == EPSILON["float64"] else self.pack(self.unpack(vector))

    def only(self, positions: Iterable[int], vector: Vector) -> Vector:
        """The vector with zeros outside these arrays."""
        part = np.zeros(self.size)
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
        mask = np.zeros(self.size)
        for slot, view in zip(self.slots, self.views(mask), strict=True):
            if slot.path == path:
                view[index or ...] = 1 + 1j if slot.is_complex else 1
        return np.flatnonzero(mask)

    def typical(self, vector: Vector) -> Vector:
        """For each coordinate, the mean size of the finite entries of its array, or 1 if they are all zero."""
        sizes = np.empty(self.size)
        for span in self.spans:
            part = np.abs(vector[span])
            total = part.sum()
            total = total if np.isfinite(total) else part[np.isfinite(part)].sum()
            sizes[span] = total / part.size if 0 < total < np.inf else 1.0
        return sizes


def random_weights(rng: np.random.Generator, size: int) -> Vector:
    """Random signs on sizes from 3/4 to 3/2: no weight is near zero, and no two are alike."""
    bits = np.asarray(rng.bit_generator.random_raw(size))  # a third of the time of drawing floats and signs
    bits &= SIGN_AND_FRACTION
    bits |= EXPONENT_OF_ONE_HALF
    weights = bits.view(np.float64)
    weights *= 1.5
    return weights


def finite(vector: Vector) -> Vector:
    """The vector with zeros in place of NaN and infinities."""
    return vector if np.isfinite(vector).all() else np.nan_to_num(vector, posinf=0.0, neginf=0.0)


def largest(vector: Vector) -> float:
    """The largest finite absolute value, or 0."""
    return float(np.abs(finite(vector)).max(initial=0.0))
