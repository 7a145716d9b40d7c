"""Copies of tensors that keep their offsets, the storage that they share, their class and their attributes."""

from collections import defaultdict
from collections.abc import Collection, Sequence
from typing import Any

import torch
from torch import Tensor

from gradconform.backends.torch.snapshots import unobserved
from gradconform.backends.views import View, Window
from gradconform.core.protocols.arrays import Arrays
from gradconform.core.protocols.backend import Memory


def view_of(tensor: Tensor) -> View:
    return View(tuple(tensor.shape), tensor.stride(), int(tensor.storage_offset()))


def dressed(tensor: Tensor, like: Tensor) -> Tensor:
    """The very tensor, so that it stays a leaf and a write to it stays visible."""
    if tensor is like or torch.compiler.is_compiling() or (type(like) is Tensor and not vars(like)):
        return tensor
    if type(tensor) is Tensor and not is_wrapper(like):
        tensor.__class__ = type(like)
    vars(tensor).update(vars(like) | vars(tensor))
    return tensor


def shared_memory(tensors: Arrays) -> list[Memory]:
    groups: dict[tuple[Any, ...], list[int]] = defaultdict(list)
    with unobserved():
        for i, tensor in enumerate(tensors):
            if torch._C._has_storage(tensor) and not (tensor.is_nested or is_wrapper(tensor)) and tensor.numel():
                groups[tensor.untyped_storage().data_ptr(), tensor.dtype, tensor.device].append(i)
        return [
            _Storage(group, tensors) for group in groups.values() if len(group) > 1 or not _is_plain(tensors[group[0]])
        ]


class _Storage:
    def __init__(self, positions: Sequence[int], tensors: Arrays) -> None:
        self._likes = [tensors[i] for i in positions]
        size = self._likes[0].untyped_storage().nbytes() // self._likes[0].element_size()
        self._window = window = Window(list(map(view_of, self._likes)), size)
        self.positions, self.overlaps = positions, window.overlaps
        self.repeats: Collection[int] = [positions[i] for i in window.repeats]
        self._around: Tensor | None = None  # what a kernel that reads beside a view finds there
        if window.has_gaps and not window.is_sparse:
            like = _with_signs_of(self._likes[0], self._likes[0].detach())
            count = min(window.length, size - window.start)
            self._around = like.new_zeros(window.length)
            self._around[:count] = like.as_strided((count,), (1,), window.start)

    def place(self, arrays: Arrays) -> Arrays:
        window, kind = self._window, {"dtype": arrays[0].dtype, "device": arrays[0].device}
        memory = torch.empty(window.length, **kind) if self._around is None else self._around.to(**kind, copy=True)
        stored = list(map(_with_signs_of, self._likes, arrays))
        if self.overlaps:
            addresses, owners = (torch.as_tensor(part, device=memory.device) for part in window.owners)
            entries = [
                array[view.without_repeats].reshape(-1) for view, array in zip(window.views, stored, strict=True)
            ]
            memory = memory.index_put((addresses,), torch.cat(entries)[owners])
        views = [memory.as_strided(*view) for view in window.views]
        if not self.overlaps:
            views = [view.copy_(array).detach() for view, array in zip(views, stored, strict=True)]
        return tuple(map(_with_signs_of, self._likes, views))


def is_wrapper(tensor: Tensor) -> bool:
    """Such a subclass keeps its values in tensors of its own."""
    return type(tensor).__torch_dispatch__ is not Tensor.__torch_dispatch__


def _is_plain(tensor: Tensor) -> bool:
    view = view_of(tensor)
    return view.span == (0, view.size) and not (view.may_overlap or tensor.is_conj() or tensor.is_neg())


def _with_signs_of(like: Tensor, tensor: Tensor) -> Tensor:
    """Conjugated or negated lazily, if `like` is. Doing it twice undoes it."""
    tensor = tensor.conj() if like.is_conj() else tensor
    return torch._neg_view(tensor) if like.is_neg() else tensor
