"""The numbers of several arrays as one real vector. The checks compute with nothing else."""

from collections.abc import Collection, Iterable, Iterator, Sequence
from functools import cached_property
from itertools import repeat
from typing import Any

import numpy as np
from numpy.typing import NDArray

from gradconform.core.protocols.slots import EPSILON, Entry, Slot
from gradconform.core.protocols.vectors import HOST, Formula, Part, Vectors

Numbers = NDArray[np.float64]  # on the host: one for each array of a vector, or for each weighted sum of outputs
# A negative number beside zeros stands for minus infinity if it is half the digits beyond the other entries.
MASK_RATIO = EPSILON["float64"] ** -0.5


class Vector:
    """It has a part for each slot, on that slot's device, and never changes.

    An operand is another vector, one number for each array, or a single number. A reduction gives one number for
    each array.
    """

    __array_ufunc__ = None  # so that NumPy leaves `numbers * vector` to this class

    def __init__(self, slots: Sequence[Slot], parts: Iterable[Part]) -> None:
        self.slots, self.parts = slots, tuple(parts)

    def map(self, formula: Formula, *operands: Any) -> "Vector":
        return Vector(self.slots, [how.map(formula, slot, parts) for how, slot, parts in self._by_array(operands)])

    def sums(self, formula: Formula, *operands: Any) -> Numbers:
        """The formula gives several arrays, and each has a row in the result."""

        def summed(*arguments: Any) -> list[Any]:
            return [terms.sum() for terms in formula(*arguments)]

        each = self._by_array(operands)
        return np.array([how.reduce(summed, slot, parts).sum(axis=0) for how, slot, parts in each]).T

    def maxima(self, formula: Formula, *operands: Any) -> Numbers:
        """It is 0 for an empty array. The formula must give no NaN."""

        def most(*arguments: Any) -> list[Any]:
            return [formula(*arguments).max()]

        each = self._by_array(operands)
        return np.array([how.reduce(most, slot, parts).max() if slot.size else 0.0 for how, slot, parts in each])

    def argmax(self, formula: Formula, *operands: Any) -> Entry:
        array = int(np.where([slot.size for slot in self.slots], self.maxima(formula, *operands), -np.inf).argmax())
        how, slot, parts = list(self._by_array(operands))[array]
        return Entry(slot, array, how.run(lambda xp, part: int(part.argmax()), how.map(formula, slot, parts)))

    def read(self, array: int, formula: Formula, *others: "Vector") -> Any:
        """The formula on one whole array of each vector, as it is stored."""
        return arithmetic(self.slots[array]).run(formula, *(vector.parts[array] for vector in (self, *others)))

    def edited(self, array: int, formula: Formula, *others: "Vector") -> "Vector":
        """The vector with that in place of the array."""
        return Vector(self.slots, [*self.parts[:array], self.read(array, formula, *others), *self.parts[array + 1 :]])

    def __add__(self, other: Any) -> "Vector":
        return self.map(lambda xp, a, b: a + b, other)

    def __sub__(self, other: Any) -> "Vector":
        return self.map(lambda xp, a, b: a - b, other)

    def __mul__(self, other: Any) -> "Vector":
        return self.map(lambda xp, a, b: a * b, other)

    def __truediv__(self, other: Any) -> "Vector":
        return self.map(lambda xp, a, b: a / b, other)

    def __abs__(self) -> "Vector":
        return self.map(lambda xp, a: xp.abs(a))

    __radd__, __rmul__ = __add__, __mul__

    def __getitem__(self, entry: Entry) -> float:
        return float(self.read(entry.array, lambda xp, part: part[entry.offset]))

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Numbers:
        """All its numbers on the host, for what is small or has gone wrong."""
        return np.concatenate([arithmetic(slot).to_host(part) for slot, part in self._pairs], dtype=float)

    def host(self, array: int) -> NDArray[Any]:
        """One array on the host, in its shape."""
        return self.slots[array].view(np.asarray(self.take([array])))

    def plus(self, factor: float, direction: "Vector") -> "Vector":
        return self.map(lambda xp, a, b: a + factor * b, direction)

    def joined(self, other: "Vector") -> "Vector":
        return Vector((*self.slots, *other.slots), (*self.parts, *other.parts))

    def take(self, arrays: Iterable[int]) -> "Vector":
        arrays = list(arrays)
        is_all = arrays == list(range(len(self.parts)))
        return self if is_all else Vector([self.slots[i] for i in arrays], [self.parts[i] for i in arrays])

    def updated(self, arrays: Iterable[int], other: "Vector") -> "Vector":
        """With the other's arrays in these places."""
        return Vector(self.slots, (dict(enumerate(self.parts)) | dict(zip(arrays, other.parts, strict=True))).values())

    def only(self, arrays: Collection[int], rest: "Vector | None" = None) -> "Vector":
        """These arrays, and for the others those of `rest` or zeros."""
        others = (rest or self.full(0.0)).parts
        return Vector(self.slots, [part if i in arrays else others[i] for i, part in enumerate(self.parts)])

    def full(self, number: float) -> "Vector":
        return Vector(self.slots, [arithmetic(slot).full(slot, number) for slot in self.slots])

    def weights(self, rng: np.random.Generator) -> "Vector":
        """Random signs on sizes near 1, as an operand."""
        return Vector(self.slots, [arithmetic(slot).weights(slot, rng) for slot in self.slots])

    def equals(self, other: "Vector") -> bool:
        """NaN equals NaN."""

        def same(xp: Any, how: Vectors, a: Part, b: Part) -> bool:
            if len(a) != len(b) or how.equal(a, b):
                return len(a) == len(b)
            return np.isnan(how.extent(a)) and bool(((a == b) | ((a != a) & (b != b))).all())

        pairs = zip(map(arithmetic, self.slots), self.parts, other.parts, strict=False)
        return len(self.parts) == len(other.parts) and all(how.run(same, how, a, b) for how, a, b in pairs)

    @cached_property
    def counts(self) -> Numbers:
        return np.array([slot.size for slot in self.slots], float)

    @cached_property
    def extent(self) -> Numbers:
        """The largest absolute value, which may be infinite or NaN."""

        def most(xp: Any, how: Vectors, part: Part) -> float:
            return how.extent(part) if len(part) else 0.0

        return np.array([(how := arithmetic(slot)).run(most, how, part) for slot, part in self._pairs])

    @cached_property
    def is_finite(self) -> bool:
        return bool(np.isfinite(self.extent).all())

    @property
    def has_finite(self) -> bool:
        return self.is_finite or bool(self.sums(lambda xp, a: [xp.isfinite(a)]).any())

    @property
    def finite(self) -> "Vector":
        """With zeros in place of NaN and infinities."""
        return self if self.is_finite else self.map(lambda xp, a: xp.where(xp.isfinite(a), a, 0.0))

    @cached_property
    def largest(self) -> Numbers:
        """The largest finite absolute value."""
        return self.finite.extent

    @cached_property
    def typical(self) -> Numbers:
        """The mean size of the entries, or 1 if they are all zero. Masks are left out."""
        totals, peak = self.finite.sums(lambda xp, a: [xp.abs(a)])[0], self.largest
        if peak.max() > MASK_RATIO:
            rest, zeros = self.finite.sums(lambda xp, a, peak: [xp.where(a == -peak, 0.0, xp.abs(a)), a == 0], peak)
            totals = np.where((zeros > 0) & (peak > MASK_RATIO * np.maximum(rest / self.counts, 1)), rest, totals)
        return np.where((totals > 0) & (totals < np.inf), totals / self.counts, 1.0)

    def is_finite_like(self, other: "Vector") -> bool:
        """Whether it is finite wherever the other is."""
        return self.is_finite or not self.sums(lambda xp, a, b: [xp.isfinite(b) & ~xp.isfinite(a)], other).any()

    def dot(self, other: "Vector") -> Numbers:
        """A zero of this vector ignores even a NaN of the other."""
        sums = self.sums(lambda xp, a, b: [a * b], other)[0]
        return sums if np.isfinite(sums).all() else self.sums(lambda xp, a, b: [xp.where(a == 0, a, a * b)], other)[0]

    def terms(self, other: "Vector") -> tuple[Numbers, Numbers]:
        """The sum of `dot`, and the 2-norm of its finite terms."""
        sums, squares = self.sums(lambda xp, a, b: [terms := a * b, terms * terms], other)
        if ((squares < np.inf) & ((squares > np.finfo(float).tiny) | (sums == 0))).all():
            return sums, np.sqrt(squares)
        terms = (self * other).finite
        scale = np.where(terms.largest > 0, terms.largest, 1.0)
        return self.dot(other), scale * np.sqrt(terms.sums(lambda xp, a, b: [(a / b) ** 2], scale)[0])

    @property
    def _pairs(self) -> Iterator[tuple[Slot, Part]]:
        return zip(self.slots, self.parts, strict=True)

    def _by_array(self, operands: Sequence[Any]) -> Iterator[tuple[Vectors, Slot, list[Any]]]:
        def column(one: Any) -> Iterable[Any]:
            return one.parts if isinstance(one, Vector) else map(float, one) if np.ndim(one) else repeat(float(one))

        for slot, *parts in zip(self.slots, self.parts, *map(column, operands), strict=False):
            yield slot.vectors or HOST, slot, parts


def arithmetic(slot: Slot) -> Vectors:
    return slot.vectors or HOST
