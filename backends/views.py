"""Where some strided views lie in their storage, and which stretch of it a copy needs."""

import math
from collections.abc import Sequence
from functools import cached_property
from itertools import pairwise
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

ALIGNMENT = 256  # entries: an offset keeps its remainder by this, since kernels choose their loads by alignment
NEAR = 2**16  # entries: a stretch this short is copied whole, whatever the views take of it


class View(NamedTuple):
    """In entries, and not in bytes."""

    shape: tuple[int, ...]
    strides: tuple[int, ...]
    offset: int

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def span(self) -> tuple[int, int]:
        """The first address, and the one after the last."""
        reaches = [(length - 1) * stride for length, stride in zip(self.shape, self.strides, strict=True)]
        return self.offset + sum(min(one, 0) for one in reaches), self.offset + sum(max(one, 0) for one in reaches) + 1

    @property
    def may_overlap(self) -> bool:
        """Whether two entries may share an address, as after `expand` or `unfold`."""
        reach = 0
        for stride, length in sorted(zip(map(abs, self.strides), self.shape, strict=True)):
            if length > 1 and stride <= reach:
                return True
            reach += stride * (length - 1)
        return False

    @property
    def without_repeats(self) -> tuple[slice, ...]:
        """The index that keeps one entry along each broadcast axis."""
        return tuple(slice(None) if stride else slice(1) for stride in self.strides)

    def addresses(self) -> NDArray[np.int64]:
        """Those of the entries under `without_repeats`, in C order."""
        found = np.array(self.offset)
        for length, stride in zip(self.shape, self.strides, strict=True):
            found = np.add.outer(found, stride * np.arange(length if stride else 1))
        return found.ravel()


class Window:
    """A stretch of a storage that holds all the views, with room for a kernel that takes one of them for dense."""

    def __init__(self, views: Sequence[View], size: int = 0) -> None:
        """`size` is that of the storage, if it is known."""
        first, entries = min(view.span[0] for view in views), sum(view.size for view in views)
        self.start = max(first - max(NEAR, entries), 0) // ALIGNMENT * ALIGNMENT
        self.views = [view._replace(offset=view.offset - self.start) for view in views]
        self.length = max(max(view.span[1], view.offset + view.size) for view in self.views)
        self.length = max(self.length, min(size - self.start, self.length + NEAR))
        self.has_gaps = self.length > entries or self.overlaps
        self.is_sparse = self.length > ALIGNMENT + 4 * max(NEAR, entries)  # as one column of a data set is

    @cached_property
    def overlaps(self) -> bool:
        spans = sorted(view.span for view in self.views)
        if not (any(view.may_overlap for view in self.views) or any(a[1] > b[0] for a, b in pairwise(spans))):
            return False
        return len(self.owners[0]) < sum(view.size for view in self.views)

    @cached_property
    def owners(self) -> tuple[NDArray[np.int64], NDArray[np.intp]]:
        """Each address, and the first of the views' entries that has it, counted as in `View.addresses`."""
        return np.unique(np.concatenate([view.addresses() for view in self.views]), return_index=True)

    @property
    def repeats(self) -> list[int]:
        """The views all of whose addresses belong to earlier ones."""
        if not self.overlaps:
            return []
        ends = np.cumsum([len(view.addresses()) for view in self.views])
        return sorted(set(range(len(ends))) - set(np.searchsorted(ends, self.owners[1], side="right").tolist()))
