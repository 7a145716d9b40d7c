"""The given arguments in other shapes. Axes of equal length stay equal, and values stay of the same kind."""

from collections.abc import Callable, Iterator, Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

from gradconform.backends.nested import dtype_of, is_array
from gradconform.core.binding.tree import MOST_ITEMS, expand
from gradconform.core.numerics.limits import HANDFUL
from gradconform.core.protocols.backend import Backend, Node, as_numpy

Lengths = Mapping[int, int]  # the new length for each given one


def arrays_in(value: Any, backend: Backend, path: str = "") -> Iterator[tuple[str, Any]]:
    """Those that have axes, outside any model."""
    if _is_resizable(value, backend):
        yield path, value
    elif node := _opened(value, backend):
        for label, child in zip(node.labels, node.children, strict=True):
            yield from arrays_in(child, backend, path + label)


def resized(value: Any, backend: Backend, lengths: Lengths, seed: int, *, with_integers: bool) -> Any:
    """`with_integers`, a Python integer that equals a length changes with it, as a number of columns must."""
    made: dict[int, Any] = {}  # so that an array which is given twice stays one

    def changed(leaf: Any) -> Any:
        if type(leaf) is int and with_integers and leaf > 1:
            return lengths.get(leaf, leaf)
        if _is_resizable(leaf, backend) and id(leaf) not in made:
            made[id(leaf)] = _like(
                leaf, backend, _values(leaf, backend, lengths, np.random.default_rng([seed, len(made)]))
            )
        return made.get(id(leaf), leaf)

    return _mapped(value, backend, changed)


def is_offsets(values: NDArray[Any], lengths: Any) -> bool:
    """Whether these are where the parts of an axis start and end, as packed sequences have."""
    is_rising = values.dtype.kind in "iu" and values.ndim == 1 and len(values) > 1 and (np.diff(values) >= 0).all()
    return bool(is_rising and values[0] == 0 and int(values[-1]) in lengths and values[-1] != len(values) - 1)


def _is_resizable(value: Any, backend: Backend) -> bool:
    if not is_array(backend, value) or not np.ndim(value) or 0 in np.shape(value):
        return False
    return not (backend.owns(value) and (backend.is_sparse(value) or backend.another_key(value) is not None))


def _opened(value: Any, backend: Backend) -> Node | None:
    if callable(value) or is_array(backend, value):
        return None
    node = backend.expand(value) or expand(value)
    return node if node and not node.restore and len(node.children) <= MOST_ITEMS else None


def _mapped(value: Any, backend: Backend, change: Callable[[Any], Any]) -> Any:
    node = _opened(value, backend)
    return node.rebuild([_mapped(child, backend, change) for child in node.children]) if node else change(value)


def _like(array: Any, backend: Backend, values: NDArray[Any]) -> Any:
    if not backend.owns(array):
        return values.astype(array.dtype)
    made = backend.dressed(backend.from_numpy(values, dtype_of(backend, array), array), array)
    return backend.requiring_gradient(made, array) if backend.requires_gradient(array) else made


def _values(array: Any, backend: Backend, lengths: Lengths, rng: np.random.Generator) -> NDArray[Any]:
    """Every array is cut or repeated in the same way, so that a row keeps its label and a mask its triangle."""
    given = np.array(as_numpy(backend, array))
    if is_offsets(given, lengths):
        return -(-given.astype(int) * lengths[int(given[-1])] // int(given[-1]))
    places = np.ix_(*(np.arange(lengths[length]) for length in given.shape))
    values = given[tuple(place % length for place, length in zip(places, given.shape, strict=True))]
    if given.dtype.kind in "iu":
        return _valid_indices(values, int(given.max()), lengths)
    if given.dtype.kind == "b":
        return values
    is_repeat = sum(place >= length for place, length in zip(places, given.shape, strict=True)) > 0
    return _structured(np.where(is_repeat, _varied(values, given, rng), values), given)


def _valid_indices(values: NDArray[Any], most: int, lengths: Lengths) -> NDArray[Any]:
    """They may point into any axis that was long enough. A negative one, such as an ignored label, stays."""
    shrunk = [new for old, new in lengths.items() if most < old and new <= most]
    counted = [new for old, new in lengths.items() if most == old]  # They may be counts of such an axis too.
    values = np.where(values > 0, values % min(shrunk), values) if shrunk else values
    return np.minimum(values, min(counted)) if counted and min(counted) < most else values


def _varied(values: NDArray[Any], given: NDArray[Any], rng: np.random.Generator) -> NDArray[Any]:
    """Other numbers within the range of the given ones, with no ties. Zeros, infinities and masks stay."""
    usual = given[np.isfinite(given) & (given != 0)]
    is_mask = len(np.unique(given.ravel()[:MOST_ITEMS])) <= 2 < HANDFUL <= given.size
    if not usual.size or is_mask:
        return values
    others, shares = rng.choice(usual, values.shape), rng.uniform(size=values.shape)
    others = np.where(others == values, values * (1 - 1 / HANDFUL), others)
    return np.where(np.isfinite(values) & (values != 0), shares * values + (1 - shares) * others, values)


def _structured(values: NDArray[Any], given: NDArray[Any]) -> NDArray[Any]:
    """Matrices that were triangular, symmetric or positive definite stay so, and rows that summed to 1 do."""
    with np.errstate(all="ignore"):
        if (
            given.shape[-1] > 1
            and given.dtype.kind == "f"
            and (given >= 0).all()
            and np.allclose(given.sum(-1), 1, 1e-2)
        ):
            sums = values.sum(-1, keepdims=True)
            return np.where(sums > 0, values / sums, 1 / values.shape[-1])
    if given.ndim < 2 or not given.shape[-2] == given.shape[-1] > 1 or values.shape[-1] <= given.shape[-1]:
        return values
    above, below = np.triu_indices(given.shape[-1], 1), np.tril_indices(given.shape[-1], -1)
    for side, places in ((np.triu, above), (np.tril, below)):
        if len(fill := np.unique(given[(..., *places)])) == 1 and not np.array_equal(given, given.swapaxes(-1, -2)):
            outside = side(np.ones(values.shape[-2:], bool), 1 if side is np.triu else -1)
            usual = given[given != fill[0]].flat[0]
            return np.where(outside, fill[0], np.where(values == fill[0], usual, values))
    if not (np.isfinite(given).all() and np.allclose(given, given.swapaxes(-1, -2).conj())):
        return values
    values = (values + values.swapaxes(-1, -2).conj()) / 2
    if (least := np.linalg.eigvalsh(given).min()) > 0:
        values = values + max(least - np.linalg.eigvalsh(values).min(), 0.0) * np.eye(values.shape[-1])
    return values
