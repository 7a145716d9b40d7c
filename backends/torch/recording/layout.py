"""Where a tensor lies in its storage. The tape follows storages, so that every view and in-place write is covered."""

import math
from typing import Any, NamedTuple

import torch
from torch import Tensor

NO_DISPATCH = torch._C._disabled_torch_dispatch_impl


class Layout(NamedTuple):
    dtype: torch.dtype
    offset: int
    size: tuple[int, ...]
    stride: tuple[int, ...]
    is_conjugated: bool = False
    is_negated: bool = False

    @classmethod
    def of(cls, tensor: Tensor) -> "Layout":
        place = int(tensor.storage_offset()), tuple(tensor.shape), tensor.stride()
        return cls(tensor.dtype, *place, tensor.is_conj(), tensor.is_neg())

    @property
    def entries(self) -> int:
        return math.prod(self.size)

    @property
    def span(self) -> tuple[int, int]:
        """Its first byte, and the one after its last."""
        last = self.offset + sum((size - 1) * stride for size, stride in zip(self.size, self.stride, strict=True))
        return self.offset * self.dtype.itemsize, (last + 1) * self.dtype.itemsize

    @property
    def order(self) -> list[int]:
        """The axes, from the slowest in memory to the fastest."""
        return sorted(range(len(self.size)), key=lambda axis: -self.stride[axis])

    @property
    def is_dense(self) -> bool:
        """Whether its entries fill its span, each with an address of its own."""
        step = 1
        for axis in (axis for axis in reversed(self.order) if self.size[axis] > 1):
            if self.stride[axis] != step:
                return False
            step *= self.size[axis]
        return not (self.is_conjugated or self.is_negated)

    def overlaps(self, other: "Layout") -> bool:
        return self.span[0] < other.span[1] and other.span[0] < self.span[1]

    def contains(self, part: "Layout") -> bool:
        """Whether `viewed` can take the part from it."""
        is_inside = self.span[0] <= part.span[0] and part.span[1] <= self.span[1]
        return part == self or (is_inside and self.is_dense and self.dtype.to_real() == part.dtype.to_real())


def viewed(value: Tensor, whole: Layout, part: Layout) -> Tensor:
    """A part of a dense value, which may now have other strides and a wider type than it was recorded with."""
    flat = value.permute(whole.order).reshape(-1)
    if whole.dtype.is_complex != part.dtype.is_complex:
        flat = flat.resolve_conj().contiguous()
        flat = torch.view_as_real(flat).view(-1) if flat.is_complex() else torch.view_as_complex(flat.view(-1, 2))
    start = (part.span[0] - whole.span[0]) // part.dtype.itemsize
    if part.is_dense:  # These have cheaper derivatives than `as_strided`.
        order, flat = part.order, flat if part.entries == len(flat) else flat[start : start + part.entries]
        return flat.view([part.size[axis] for axis in order]).permute([order.index(i) for i in range(len(order))])
    flat = flat.contiguous()
    view = flat.as_strided(part.size, part.stride, flat.storage_offset() + start)
    return view.conj() if part.is_conjugated else -view if part.is_negated else view


def overwritten(flat: Tensor, part: Layout, new: Tensor) -> Tensor:
    """A whole storage, after a write to a part of it."""
    result = flat.clone()
    result.as_strided(part.size, part.stride, part.offset).copy_(new)
    return result


def storage_of(tensor: Tensor) -> Any:
    """None for a tensor that has no plain memory of its own, or no entries."""
    if type(tensor).__torch_dispatch__ is not NO_DISPATCH or tensor.layout != torch.strided:
        return None
    if tensor.is_meta or tensor.is_nested or tensor.is_quantized or not torch._C._has_storage(tensor):
        return None
    storage = tensor.untyped_storage()
    return storage if tensor.numel() and storage.nbytes() and not tensor._is_zerotensor() else None


def on_storage(storage: Any, layout: Layout) -> Tensor:
    tensor = torch.empty(0, dtype=layout.dtype, device=storage.device)
    return tensor.set_(storage, layout.offset, layout.size, layout.stride)


def flat_layout(storage: Any, dtype: torch.dtype) -> Layout:
    return Layout(dtype, 0, (storage.nbytes() // dtype.itemsize,), (1,))


def local(tensor: Tensor) -> Tensor:
    """This rank's part of a `DTensor`, or what a pending collective fills. Any other tensor is its own."""
    while type(tensor).__torch_dispatch__ is not NO_DISPATCH:
        if (inner := getattr(tensor, "_local_tensor", getattr(tensor, "elem", None))) is None:
            break
        tensor = inner
    return tensor


def is_inexact(tensor: Tensor) -> bool:
    return tensor.is_floating_point() or tensor.is_complex()


def copy_of(tensor: Tensor) -> Tensor:
    """Its present values, in no more memory than it takes itself."""
    with torch.inference_mode(False), torch.set_grad_enabled(False):
        if storage_of(tensor) is None or all(tensor.stride()):
            return tensor.clone()
        single = tensor[tuple(slice(None if stride else 1) for stride in tensor.stride())]
        return single.clone().expand(tensor.shape)
