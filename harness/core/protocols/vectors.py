"""Arithmetic on the numbers of one array, where they are. This class uses NumPy, and a backend may supply its own."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import cache
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from gradconform.core.protocols.arrays import Array
from gradconform.core.protocols.slots import LONG, ShapeMismatch, Slot

Part = Any  # the real numbers of one array, in one dimension; nothing writes to it
Formula = Callable[..., Any]  # takes an array module and then parts or numbers
WEIGHTS = (0.75, 1.5)  # the range of a random weight's size: none is near zero, and no two are alike


class Vectors:
    """Formulas use only what NumPy, torch and jax spell alike, so a subclass need only convert and make arrays."""

    xp: Any = np
    block = LONG  # the numbers of a long array that are in float64 at a time

    def keep(self, backend: Any, array: Array, slot: Slot, dtype: str, *, may_share: bool = False) -> Part:
        """A copy of the array's numbers in this type. A real slot drops any imaginary part."""
        values = backend.to_numpy(array) if backend.owns(array) else np.asarray(array)
        if values.shape != slot.shape:
            raise ShapeMismatch(slot, values.shape)
        convert = np.asarray if may_share else np.array
        if slot.is_complex:
            return convert(values, np.result_type(dtype, np.complex64), order="C").reshape(-1).view(dtype)
        return convert(values.real, dtype, order="C").reshape(-1)

    def give(self, backend: Any, part: Part, slot: Slot, *, is_spare: bool = False) -> Array:
        """A new array with these numbers. It may take the memory of a part that `is_spare`."""
        convert = backend.adopt if is_spare and slot.is_long else backend.from_numpy
        return convert(slot.view(part if part.flags.writeable else part.copy()), slot.dtype, slot.like)

    def to_host(self, part: Part) -> NDArray[Any]:
        return np.asarray(part)

    def cast(self, part: Part, dtype: str) -> Part:
        return np.asarray(part, dtype)

    def equal(self, a: Part, b: Part) -> bool:
        return bool((a == b).all())

    def extent(self, part: Part) -> float:
        """The largest absolute value of a part that is not empty, or NaN if there is one."""
        return max(abs(float(part.max())), abs(float(part.min())))

    def empty(self, slot: Slot, size: int) -> Part:
        return np.empty(size, slot.storage)

    def assembled(self, slot: Slot, blocks: Iterable[tuple[slice, Part]]) -> Part:
        part = self.empty(slot, slot.size)
        for span, block in blocks:
            part[span] = block
        return part

    def table(self) -> Part:
        """Two blocks of random weights in float64, which are the same every time."""
        return weight_table(2 * self.block)

    def run(self, formula: Formula, *operands: Any) -> Any:
        """The formula on whole parts, as they are stored. Every computation goes through this."""
        return formula(self.xp, *operands)

    def full(self, slot: Slot, number: float) -> Part:
        """A long one takes no memory."""

        def filled(xp: Any) -> Part:
            part = xp.full_like(self.empty(slot, 1 if slot.is_long else slot.size), number)
            return xp.broadcast_to(part, (slot.size,)) if slot.is_long else part

        return self.run(filled)

    def weights(self, slot: Slot, rng: np.random.Generator) -> Part:
        """Random stretches of the table. Those of a long array are never stored, so only a formula can read them."""
        table, count = self.table(), slot.size // self.block + 1
        if slot.is_long:
            return _Weights(table, rng.integers(self.block, size=count), rng.uniform(1 - 1 / self.block**0.5, 1, count))
        start = int(rng.random() * self.block)
        return self.run(lambda xp: table[start : start + slot.size])

    def map(self, formula: Formula, slot: Slot, operands: Sequence[Any]) -> Part:
        """The formula for each entry, computed in float64."""

        def by_blocks(xp: Any) -> Part:
            if slot.size <= self.block:
                return self.cast(formula(xp, *next(self._blocks(slot, operands))[1]), slot.storage)
            return self.assembled(slot, ((span, formula(xp, *block)) for span, block in self._blocks(slot, operands)))

        return self.run(by_blocks) if slot.is_long else self.run(formula, *operands)

    def reduce(self, formula: Formula, slot: Slot, operands: Sequence[Any]) -> NDArray[Any]:
        """For a formula that gives a few numbers, those of each block in a row. Only these reach the host."""

        def by_blocks(xp: Any) -> NDArray[Any]:
            blocks = (block for _, block in self._blocks(slot, operands)) if slot.is_long else [operands]
            return self.stacked([formula(xp, *block) for block in blocks])

        return self.run(by_blocks)

    def stacked(self, rows: Sequence[Sequence[Any]]) -> NDArray[Any]:
        """Numbers that formulas have given, on the host."""
        return np.array(rows, float)

    def _blocks(self, slot: Slot, operands: Sequence[Any]) -> Iterator[tuple[slice, list[Any]]]:
        for start in range(0, slot.size, self.block):
            span = slice(start, min(start + self.block, slot.size))
            yield span, [one if isinstance(one, float) else self.cast(one[span], "float64") for one in operands]


class _Weights(NamedTuple):
    table: Part
    offsets: NDArray[Any]
    factors: NDArray[Any]  # Each is just under 1. Without them, two blocks could share a weight and not break a tie.

    def __getitem__(self, span: Any) -> Any:
        i = span.start // (len(self.table) // 2)
        return self.table[self.offsets[i] : self.offsets[i] + span.stop - span.start] * float(self.factors[i])


@cache
def weight_table(size: int) -> NDArray[np.float64]:
    rng = np.random.default_rng(0)
    return rng.uniform(*WEIGHTS, size) * rng.choice([-1, 1], size)


HOST = Vectors()
