"""Arithmetic on tensors, on the device where they are."""

from collections.abc import Sequence
from functools import cache, cached_property
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from gradconform.backends import ACCELERATOR_BLOCK
from gradconform.backends.torch import devices, storages
from gradconform.core.protocols.arrays import Array
from gradconform.core.protocols.slots import ShapeMismatch, Slot
from gradconform.core.protocols.vectors import HOST, WEIGHTS, Vectors

PAGED = 2**20  # numbers: NumPy asks for huge pages from 4 MB up


def vectors_for(tensor: Tensor) -> Vectors | None:
    """None where the device lacks float64, and for a subclass that keeps its values in tensors of its own."""
    return _on(tensor.device) if _is_plain(tensor) and devices.has_float64(tensor.device) else None


def copy_like(source: Tensor, kind: torch.dtype, device: torch.device, like: Tensor | None = None) -> Tensor:
    """A copy in this type and on this device, with the strides of `like`."""
    if not (like is None or like.is_contiguous() or like.shape != source.shape or storages.view_of(like).may_overlap):
        return torch.empty_strided(like.shape, like.stride(), dtype=kind, device=device).copy_(source)
    if source.numel() < PAGED or is_transformed():
        return source.to(device, kind, copy=True, memory_format=torch.contiguous_format)
    return _empty(source.numel(), kind, device).view(source.shape).detach().copy_(source)


def is_transformed() -> bool:
    """Whether a compiler, a tracer or `torch.func` is following the operations."""
    return bool(torch.compiler.is_compiling() or torch._C._is_tracing() or torch._C._are_functorch_transforms_active())


def _empty(size: int, kind: torch.dtype, device: torch.device) -> Tensor:
    """NumPy's allocator asks Linux for huge pages, which makes a first write six times as fast."""
    if device == devices.CPU and size >= PAGED:
        return torch.frombuffer(np.empty(size * kind.itemsize, np.uint8), dtype=kind)
    return torch.empty(size, dtype=kind, device=device)


class TorchVectors(Vectors):
    xp = torch

    def __init__(self, device: torch.device) -> None:
        self._device = device
        self.block = Vectors.block if device == devices.CPU else ACCELERATOR_BLOCK

    def keep(self, backend: Any, array: Array, slot: Slot, dtype: str, *, may_share: bool = False) -> Tensor:
        if not (isinstance(array, Tensor) and _is_plain(array)):
            return torch.from_numpy(HOST.keep(backend, array, slot, dtype)).to(self._device)
        if tuple(array.shape) != slot.shape:
            raise ShapeMismatch(slot, tuple(array.shape))
        values, kind = array.detach().as_subclass(Tensor).resolve_conj().resolve_neg(), getattr(torch, dtype)
        values = torch.view_as_real(values.to(kind.to_complex())) if slot.is_complex else values.real
        return (values if may_share and values.dtype == kind else copy_like(values, kind, self._device)).reshape(-1)

    def give(self, backend: Any, part: Tensor, slot: Slot, *, is_spare: bool = False) -> Tensor:
        values, kind = part.reshape(slot.grid), getattr(torch, slot.dtype)
        values = torch.view_as_complex(values.contiguous()) if slot.is_complex else values
        may_adopt = is_spare and slot.is_long and values.dtype == kind and slot.like.is_contiguous()
        return values.detach() if may_adopt else copy_like(values, kind, self._device, slot.like)

    def equal(self, a: Tensor, b: Tensor) -> bool:
        if self._device != devices.CPU or len(a) <= self.block:
            return torch.equal(a, b) if a.dtype == b.dtype else bool((a == b).all())
        # NumPy compares several numbers with one instruction, which is twice as fast.
        blocks = zip(a.split(self.block), b.split(self.block), strict=True)
        return all(HOST.equal(x.numpy(), y.numpy()) for x, y in blocks)

    def extent(self, part: Tensor) -> float:
        return float(torch.stack(torch.aminmax(part)).abs().max())

    def to_host(self, part: Tensor) -> NDArray[Any]:
        return part.numpy(force=True)

    def cast(self, part: Tensor, dtype: str) -> Tensor:
        return part.to(getattr(torch, dtype))

    def empty(self, slot: Slot, size: int) -> Tensor:
        return _empty(size, getattr(torch, slot.storage), self._device)

    def table(self) -> Tensor:
        return self._table

    def stacked(self, rows: Sequence[Sequence[Tensor]]) -> NDArray[Any]:
        return np.array([[number.item() for number in row] for row in rows], float)

    @cached_property
    def _table(self) -> Tensor:
        generator = torch.Generator(devices.CPU).manual_seed(0)
        drawn = torch.empty(2 * self.block, dtype=torch.float64, device=devices.CPU).uniform_(
            -1, 1, generator=generator
        )
        return (drawn.sign() * WEIGHTS[0] + drawn * (WEIGHTS[1] - WEIGHTS[0])).to(self._device)


_on = cache(TorchVectors)


def _is_plain(tensor: Tensor) -> bool:
    is_wrapper = storages.is_wrapper(tensor) or tensor.is_nested or tensor._is_zerotensor() or tensor.is_meta
    return tensor.layout == torch.strided and not is_wrapper
