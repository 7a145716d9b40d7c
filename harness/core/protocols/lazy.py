"""Long vectors that are never held whole in float64.

A model's parameters in float64 are twice its own size, and a check works with dozens of such vectors. So a long vector
is either stored in the type that it came in, or is a recipe over others that is run one block at a time. NumPy's
protocols make it stand in for a one-dimensional array. Entrywise operations give another recipe, the reductions in
this file go block by block, and anything else gets the whole array, which costs memory but gives the same numbers.
"""

from bisect import bisect_left, bisect_right
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import Any, NamedTuple, cast

import numpy as np
from numpy.lib.mixins import NDArrayOperatorsMixin
from numpy.typing import NDArray

BLOCK = 2**16  # Entries at a time: enough to hide the cost of starting an operation, and few enough to stay in cache.
LONG = 2**17  # A vector with more entries is lazy. Up to here, a few plain arrays still fit in the shared cache.
MOST_CACHED = 2**22  # Entries: the dozen vectors that a check reads again and again then take at most 400 MB.

Values = NDArray[Any]
Read = Callable[[int, int], Values]  # gives the entries from one position up to another, and may share their memory


class _Run(NamedTuple):
    """Pieces that lie end to end. It never changes, so a recipe is not affected by later writes to its operands."""

    starts: list[int]  # of each piece, and then the end of the last
    reads: list[Read]
    origins: list[int]  # the position here of each piece's own position 0

    def read(self, start: int, stop: int) -> Values:
        i = bisect_right(self.starts, start) - 1
        if stop <= self.starts[i + 1]:
            return self.reads[i](start - self.origins[i], stop - self.origins[i])
        return np.concatenate([read(a - origin, b - origin) for a, b, read, origin in self.pieces(start, stop)])

    def pieces(self, start: int, stop: int) -> Iterator[tuple[int, int, Read, int]]:
        for i in range(bisect_right(self.starts, start) - 1, bisect_left(self.starts, stop)):
            yield max(start, self.starts[i]), min(stop, self.starts[i + 1]), self.reads[i], self.origins[i]


class Lazy(NDArrayOperatorsMixin):
    """It differs from an array in one way: a slice of it is a copy, and not a view."""

    ndim = 1

    def __init__(self, run: _Run, dtype: Any) -> None:
        self.run, self.dtype, self.size = run, np.dtype(dtype), run.starts[-1]

    def __len__(self) -> int:
        return self.size

    def __bool__(self) -> bool:
        raise ValueError("a vector has no truth value")

    def __iter__(self) -> Iterator[Any]:
        return (item for (block,) in blocks(self) for item in block)

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Values:
        return _filled(self.run.read, self.size, dtype or self.dtype)

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_") or not hasattr(np.ndarray, name):
            raise AttributeError(name)
        return (self.size,) if name == "shape" else getattr(np.asarray(self), name)

    def __getitem__(self, index: Any) -> Any:
        if index is None:
            return [self]  # A matrix of long rows is a list of them.
        if isinstance(index, slice) and index.step is None:
            start, stop, _ = index.indices(self.size)
            return _joined([(self.run, start, stop)], self.dtype)
        if isinstance(index, int | np.integer):
            position = range(self.size)[index]
            return self.dtype.type(self.run.read(position, position + 1)[0])
        if getattr(index, "dtype", None) == np.bool_:
            return np.concatenate([block[mask] for block, mask in blocks(self, index)])
        return np.asarray(self)[index]

    def __setitem__(self, index: Any, value: Any) -> None:
        if isinstance(index, int | np.integer):
            index = slice(position := range(self.size)[index], position + 1)
        if isinstance(index, slice) and index.step is None:
            start, stop, _ = index.indices(self.size)
            new = _run_of(value if isinstance(value, Lazy) else _copied(value, stop - start, self.dtype))
            changed = _joined([(self.run, 0, start), (new, 0, stop - start), (self.run, stop, self.size)], self.dtype)
        elif getattr(index, "dtype", None) == np.bool_ and np.ndim(value) == 0:
            changed = np.where(index, value, self)
        else:
            changed = np.array(self)
            changed[index] = value
        self.run = _run_of(changed)

    def __array_ufunc__(self, ufunc: Any, method: str, *inputs: Any, **options: Any) -> Any:
        (target,) = options.pop("out", (None,))
        if method == "__call__" and not ufunc.signature and not options and all(map(self._lines_up, inputs)):
            result = entrywise(ufunc, *inputs)
        else:
            result = getattr(ufunc, method)(*_whole(inputs), **options)
        if target is None:
            return result
        target[:] = result
        return target

    def __array_function__(self, function: Any, types: Any, args: Any, kwargs: Any) -> Any:
        if function is np.where and len(args) == 3 and all(map(self._lines_up, args)):
            return entrywise(np.where, *args)
        if function is np.concatenate and len(args) == 1 and not kwargs:
            return joined([cast(Values, part) if isinstance(part, Lazy) else np.array(part) for part in args[0]])
        if function is np.count_nonzero and not kwargs:
            return sum(np.count_nonzero(block) for (block,) in blocks(self))
        if function is np.ndim:
            return self.ndim
        return function(*_whole(args), **kwargs)

    def copy(self) -> "Lazy":
        return Lazy(self.run, self.dtype)

    def any(self) -> bool:
        return any(block.any() for (block,) in blocks(self, as_stored=True))

    def all(self) -> bool:
        return all(block.all() for (block,) in blocks(self, as_stored=True))

    def sum(self) -> Any:
        return np.sum([block.sum() for (block,) in blocks(self)])

    def max(self, **options: Any) -> Any:
        return np.max([block.max() for (block,) in blocks(self)], **options)

    def min(self, **options: Any) -> Any:
        return np.min([block.min() for (block,) in blocks(self)], **options)

    def argmax(self) -> int:
        places, peaks = zip(*((i := block.argmax(), block[i]) for (block,) in blocks(self)), strict=True)
        return int((best := np.argmax(peaks)) * BLOCK + places[best])

    def _lines_up(self, operand: Any) -> bool:
        return isinstance(operand, Lazy) or np.shape(operand) in ((), (self.size,))


def is_long(size: int) -> bool:
    return size > LONG


def constant(value: float, size: int) -> Values:
    return _copied(value, size, float)


def computed(read: Read, size: int, dtype: Any = float) -> Values:
    """The vector whose entries `read` gives. It must give the same ones every time."""
    return _joined([(_Run([0, size], [read], [0]), 0, size)], dtype)


def joined(parts: Sequence[Values]) -> Values:
    """These vectors end to end, in float64. If that is long, it keeps them as they are, so they must not change."""
    return _joined([(_run_of(part), 0, len(part)) for part in parts], float)


def entrywise(function: Callable[..., Values], *operands: Any) -> Values:
    """`function(*operands)`, where each entry of the result depends only on the same entry of each vector."""
    lazy = next((operand for operand in operands if isinstance(operand, Lazy)), None)
    if lazy is None:
        return function(*operands)
    readers = [_reader(operand) for operand in operands]

    def read(start: int, stop: int) -> Values:
        return function(*[reader(start, stop) for reader in readers])

    if any(isinstance(operand, np.ndarray) and operand.ndim for operand in operands):
        return _filled(read, lazy.size, read(0, 1).dtype)  # A plain array may be written to later.
    return computed(read, lazy.size, read(0, 1).dtype)


def blocks(*vectors: Any, as_stored: bool = False) -> Iterator[Sequence[Values]]:
    """The same stretch of each vector in turn, not to be written to. A short vector is one block."""
    if not is_long(size := len(vectors[0])):
        yield vectors
        return
    readers = [_run_of(vector).read if as_stored else _reader(vector) for vector in vectors]
    for start in range(0, size, BLOCK):
        yield [reader(start, min(start + BLOCK, size)) for reader in readers]


def cached(vector: Values) -> Values:
    """For a vector that is read many times: it is computed once, unless it is too long to hold."""
    return stored(vector) if len(vector) <= MOST_CACHED else vector


def stored(vector: Values, dtype: Any = float) -> Values:
    """A long vector computed once and for all, and held in this type. A short one is left as it is."""
    return joined([np.asarray(vector, dtype)]) if isinstance(vector, Lazy) else vector


def _reader(operand: Any) -> Callable[[int, int], Any]:
    if isinstance(operand, Lazy):
        read, dtype = operand.run.read, operand.dtype
        return lambda start, stop: read(start, stop).astype(dtype, copy=False)
    return partial(_slice, operand) if np.ndim(operand) else lambda start, stop: operand


def _slice(values: Values, start: int, stop: int) -> Values:
    return values[start:stop]


def _run_of(vector: Any) -> _Run:
    return vector.run if isinstance(vector, Lazy) else _Run([0, len(vector)], [partial(_slice, vector)], [0])


def _copied(value: Any, size: int, dtype: Any) -> Values:
    if not is_long(size) or np.ndim(value):
        return np.full(size, value, dtype)
    block = np.full(BLOCK, value, dtype)  # No read is longer.
    return computed(lambda start, stop: block[: stop - start], size, dtype)


def _joined(stretches: Sequence[tuple[_Run, int, int]], dtype: Any) -> Values:
    run = _Run([0], [], [])
    for source, start, stop in stretches:
        shift = run.starts[-1] - start
        for _, end, read, origin in source.pieces(start, stop) if start < stop else ():
            run.starts.append(end + shift)
            run.reads.append(read)
            run.origins.append(origin + shift)
    size = run.starts[-1]
    return cast(Values, Lazy(run, dtype)) if is_long(size) else _filled(run.read, size, dtype)


def _filled(read: Read, size: int, dtype: Any) -> Values:
    values = np.empty(size, dtype)
    for start in range(0, size, BLOCK):
        values[start : start + BLOCK] = read(start, min(start + BLOCK, size))
    return values


def _whole(value: Any) -> Any:
    if type(value) in (list, tuple):
        return type(value)(map(_whole, value))
    return np.asarray(value) if isinstance(value, Lazy) else value
