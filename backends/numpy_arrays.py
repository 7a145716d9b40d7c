"""Copies of NumPy arrays that keep their order, their strides and the memory that they share."""

from collections import defaultdict
from collections.abc import Callable, Collection, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from gradconform.backends.views import View, Window
from gradconform.core.protocols.arrays import Arrays
from gradconform.core.protocols.backend import Memory


def copy_like(values: NDArray[Any], dtype: str, like: Any) -> NDArray[Any]:
    """In Fortran order if `like` is, and with gaps if it has any."""
    if like is None or like.flags.c_contiguous or np.shape(values) != like.shape:
        return np.array(values, dtype, order="C")
    if like.flags.f_contiguous:
        return np.array(values, dtype, order="F")
    spaced = np.empty((*values.shape, 2), dtype)[..., 0]
    spaced[...] = values
    return spaced


def dressed(array: Any, like: Any) -> Any:
    """A view with the class of `like`, and its mask or other attributes."""
    if type(array) is not np.ndarray or not isinstance(like, np.ndarray) or isinstance(like, np.memmap):
        return array
    if isinstance(like, np.ma.MaskedArray):
        return np.ma.array(array, mask=np.ma.getmaskarray(like).copy())
    if type(like) is not np.ndarray:
        array = array.view(type(like))
        getattr(array, "__dict__", {}).update(getattr(like, "__dict__", {}))
    return array


def shared_memory(arrays: Arrays) -> list[Memory]:
    """Views that overlap are left out, since a gradient in NumPy has a number for each entry, wherever that lies."""
    groups: dict[tuple[int, Any], list[int]] = defaultdict(list)
    for i, array in enumerate(arrays):
        if (
            isinstance(array, np.ndarray)
            and array.size
            and not any(stride % array.itemsize for stride in array.strides)
        ):
            groups[id(_root(array)), array.dtype].append(i)
    is_plain = {i: array.flags.forc for i, array in enumerate(arrays) if isinstance(array, np.ndarray)}
    storages = (_Storage(group, arrays) for group in groups.values() if len(group) > 1 or not is_plain[group[0]])
    return [storage for storage in storages if not storage.overlaps]


class _Storage:
    repeats: Collection[int] = ()

    def __init__(self, positions: Sequence[int], arrays: Arrays) -> None:
        likes = [arrays[i] for i in positions]
        size, addresses = likes[0].itemsize, [like.ctypes.data for like in likes]
        views = [
            View(like.shape, tuple(stride // size for stride in like.strides), (address - min(addresses)) // size)
            for like, address in zip(likes, addresses, strict=True)
        ]
        first = min(view.span[0] for view in views)
        self._window = Window([view._replace(offset=view.offset - first) for view in views])
        self.positions, self.overlaps = positions, self._window.overlaps

    def place(self, arrays: Arrays) -> Arrays:
        memory = np.zeros(self._window.length, arrays[0].dtype)
        size, placed = memory.itemsize, []
        for view, array in zip(self._window.views, arrays, strict=True):
            strides = [stride * size for stride in view.strides]
            placed.append(np.ndarray(view.shape, memory.dtype, memory, view.offset * size, strides))
            placed[-1][...] = array
        return tuple(placed)


def _root(array: Any) -> Any:
    return _root(array.base) if isinstance(array.base, np.ndarray) else array


def _transposed(array: Any) -> Any:
    return np.asfortranarray(array) if sum(size > 1 for size in np.shape(array)) > 1 else array


def _strided(array: Any) -> Any:
    return np.stack([-2 * array, array], axis=-1)[..., 1] if np.size(array) > 1 else array


LAYOUTS: dict[str, Callable[[Any], Any]] = {"strided": _strided, "transposed": _transposed}
