"""The place of one array among a function's inputs or outputs, and the place of one number in it."""

import math
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from gradconform.core.contract.errors import Refusal
from gradconform.core.contract.results import entry
from gradconform.core.protocols.arrays import Array

# The distance from 1 to the next number, for each type that is differentiated.
EPSILON = {
    **dict.fromkeys(("float64", "complex128"), 2.0**-52),
    **dict.fromkeys(("float32", "complex64"), 2.0**-23),
    **dict.fromkeys(("float16", "complex32"), 2.0**-10),
    "bfloat16": 2.0**-7,
}
LONG = 2**16  # An array with more numbers than this is not copied to float64, which would no longer fit in the cache.


@dataclass(frozen=True, eq=False)
class Slot:
    path: str
    shape: tuple[int, ...]
    dtype: str
    like: Array = None  # an array whose device and layout the ones made for this slot share
    vectors: Any = None  # the `Vectors` that computes with its numbers, if NumPy does not

    @cached_property
    def is_complex(self) -> bool:
        return self.dtype.startswith("complex")

    @cached_property
    def grid(self) -> tuple[int, ...]:
        """The shape of its real numbers. A complex entry has two, with the real part first."""
        return (*self.shape, 2) if self.is_complex else self.shape

    @cached_property
    def size(self) -> int:
        return math.prod(self.grid)

    @cached_property
    def epsilon(self) -> float:
        return EPSILON[self.dtype]

    @cached_property
    def is_long(self) -> bool:
        return self.size > LONG

    @cached_property
    def exact_type(self) -> str:
        """The narrower of float32 and float64 that holds its numbers exactly."""
        return "float64" if self.epsilon == EPSILON["float64"] else "float32"

    @cached_property
    def storage(self) -> str:
        """The type in which a vector holds its numbers."""
        return self.exact_type if self.is_long else "float64"

    @property
    def underflow(self) -> float:
        """The size below which a number may become zero. Only float16 is sure to keep its subnormal numbers."""
        is_half = self.epsilon == EPSILON["float16"]
        return float(np.finfo(np.float16).smallest_subnormal if is_half else np.finfo(self.exact_type).tiny)

    def widened(self) -> "Slot":
        return replace(self, dtype="complex128" if self.is_complex else "float64")

    def view(self, numbers: NDArray[Any]) -> NDArray[Any]:
        """Its numbers, in the array's shape."""
        return (numbers.view(np.result_type(numbers, np.complex64)) if self.is_complex else numbers).reshape(self.shape)

    def is_symmetric(self, values: NDArray[Any]) -> bool:
        """Whether these are square matrices that equal their conjugate transposes, to the rounding of a product."""
        if values.ndim < 2 or not values.shape[-1] == values.shape[-2] > 1 or not values.size:
            return False
        rounding = self.epsilon * np.sqrt(values.shape[-1]) * np.abs(values).max()
        return bool((np.abs(values - values.swapaxes(-1, -2).conj()) <= rounding).all())


class Entry(NamedTuple):
    slot: Slot
    array: int  # the position of the slot
    offset: int  # among its real numbers

    @property
    def indices(self) -> tuple[int, ...]:
        return tuple(map(int, np.unravel_index(self.offset, self.slot.grid)))[: len(self.slot.shape)]

    @property
    def part(self) -> str:
        return ("real", "imaginary")[self.offset % 2] if self.slot.is_complex else ""

    def __str__(self) -> str:
        return entry(self.slot.path, self.indices) + {"real": ".real", "imaginary": ".imag", "": ""}[self.part]


class ShapeMismatch(Refusal):
    """An array has another shape than its slot."""

    def __init__(self, slot: Slot, shape: tuple[int, ...]) -> None:
        super().__init__(f"{slot.path} has shape {shape}, not {slot.shape}")
        self.slot, self.shape = slot, shape
