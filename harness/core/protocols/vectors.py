"""Small operations on float64 vectors, which work alike on plain arrays and on the long ones of `lazy`."""

import numpy as np
from numpy.typing import NDArray

from gradconform.core.protocols import lazy
from gradconform.core.protocols.lazy import blocks, entrywise, is_long

Vector = NDArray[np.float64]
Mask = NDArray[np.bool_]

# The bits of a float64 that hold its sign and fraction, and the exponent bits of the numbers from 1/2 to 1.
SIGN_AND_FRACTION, EXPONENT_OF_ONE_HALF = np.uint64(0x800F_FFFF_FFFF_FFFF), np.uint64(0x3FE0_0000_0000_0000)
LEAST_FACTOR = 63 / 64  # on a block of weights: it parts them well beyond rounding, and hardly changes their range


def zeros(size: int) -> Vector:
    return lazy.constant(0.0, size)


def random_weights(rng: np.random.Generator, size: int) -> Vector:
    """Random signs on sizes from 3/4 to 3/2: no weight is near zero, and no two are alike.

    Each block of a long vector is a random stretch of one table, so it takes no memory and is not drawn again. A factor
    of its own, just under 1, keeps it from repeating another block's weights, which would fail to break a tie.
    """
    if not is_long(size):
        return _drawn(rng, size)
    table = _drawn(rng, lazy.LONG + lazy.BLOCK)
    offsets = rng.integers(lazy.LONG, size=size // lazy.BLOCK + 1)
    stretches = lazy.joined([table[offset : offset + lazy.BLOCK] for offset in offsets])
    factors = rng.uniform(LEAST_FACTOR, 1.0, len(offsets))

    def read(start: int, stop: int) -> Vector:
        weights, block = stretches[start:stop], start // lazy.BLOCK  # No read reaches a third block.
        edge = (block + 1) * lazy.BLOCK - start
        weights[:edge] *= factors[block]
        weights[edge:] *= factors[(stop - 1) // lazy.BLOCK]
        return weights

    return lazy.computed(read, size)


def _drawn(rng: np.random.Generator, size: int) -> Vector:
    bits = np.asarray(rng.bit_generator.random_raw(size))  # a third of the time of drawing floats and signs
    bits &= SIGN_AND_FRACTION
    bits |= EXPONENT_OF_ONE_HALF
    weights = bits.view(np.float64)
    weights *= 1.5
    return weights


def finite(vector: Vector) -> Vector:
    """The vector with zeros in place of NaN and infinities."""
    return entrywise(_finite, vector)


def _finite(vector: Vector) -> Vector:
    is_finite = np.isfinite(vector)
    return vector if is_finite.all() else np.where(is_finite, vector, 0.0)


def largest(vector: Vector) -> float:
    """The largest finite absolute value, or 0."""
    return max(_largest(block) for (block,) in blocks(vector, as_stored=True))


def _largest(block: Vector) -> float:
    sizes = np.abs(block)
    most = sizes.max(initial=0.0)
    return float(most if most < np.inf else _finite(sizes).max())


def median(vector: Vector) -> float:
    return float(np.median(np.array(vector), overwrite_input=True))


def stays_finite(vector: Vector, before: Vector) -> bool:
    """Whether the vector is finite wherever `before` is."""
    return bool((np.isfinite(vector) | ~np.isfinite(before)).all())


def equal(a: Vector, b: Vector, *, equal_nan: bool = False) -> bool:
    pairs = blocks(a, b, as_stored=True)
    return len(a) == len(b) and all((x == y).all() or (equal_nan and np.array_equal(x, y, True)) for x, y in pairs)


def norm(vector: Vector) -> float:
    return float(np.sqrt(sum(dot(block, block) for (block,) in blocks(vector))))


def dot(a: Vector, b: Vector) -> float:
    """Not by BLAS, whose threads would fight the framework's."""
    return float(sum(np.einsum("i,i", x, y) for x, y in blocks(a, b)))


def is_single(vector: Vector) -> bool:
    """Whether exactly one entry is not zero."""
    count = 0
    for (block,) in blocks(vector, as_stored=True):
        if (count := count + int(np.count_nonzero(block))) > 1:
            break
    return count == 1


def only(vector: Vector, places: slice | NDArray[np.intp]) -> Vector:
    """The vector with zeros outside these places."""
    part = zeros(len(vector))
    part[places] = vector[places]
    return part


class Support:
    """The positions of the entries that are not zero, without an array of them."""

    def __init__(self, vector: Vector) -> None:
        self._vector = vector
        self._counts = np.cumsum([0, *(np.count_nonzero(block != 0) for (block,) in blocks(vector, as_stored=True))])

    def __len__(self) -> int:
        return int(self._counts[-1])

    def __getitem__(self, n: int) -> int:
        block = int(np.searchsorted(self._counts, n, side="right")) - 1
        start, stop = block * lazy.BLOCK, (block + 1) * lazy.BLOCK if is_long(len(self._vector)) else None
        return start + int(np.flatnonzero(self._vector[start:stop])[n - self._counts[block]])

    def halves(self) -> list[Vector]:
        """Two vectors that share out the entries."""
        middle = self[len(self) // 2]
        return [only(self._vector, slice(middle)), only(self._vector, slice(middle, None))]
