"""The layouts in which a cotangent reaches a rule inside a model.

Each tensor here lies in enough memory, filled with other finite numbers, that a kernel which takes it for contiguous
reads wrong values and never out of bounds.
"""

from collections.abc import Callable
from functools import partial

import torch
from torch import Tensor


def _contiguous(tensor: Tensor) -> Tensor:
    """The usual cotangent has the output's own layout, which may be another."""
    return tensor.contiguous()


def _strided(tensor: Tensor) -> Tensor:
    """Every second entry of a longer last axis, as from a slice."""
    return tensor if tensor.numel() < 2 else torch.stack([-2 * tensor, tensor], dim=-1)[..., 1]


def _transposed(tensor: Tensor) -> Tensor:
    """The axes lie in reverse order."""
    if sum(size > 1 for size in tensor.shape) < 2:
        return tensor
    backwards = list(reversed(range(tensor.ndim)))
    return tensor.permute(backwards).contiguous().permute(backwards)


def _expanded(tensor: Tensor) -> Tensor:
    """One number with strides of zero, as from `sum` or `mean`."""
    if tensor.numel() < 2:
        return tensor
    memory = torch.cat([tensor.abs().max().to(tensor.dtype)[None], tensor.flatten()])
    return memory[0].expand(tensor.shape)


def _sliced(tensor: Tensor) -> Tensor:
    """The last columns of wider rows, as from `cat` along the last axis. In one dimension, that is an offset."""
    return tensor if tensor.numel() < 2 else torch.cat([-2 * tensor, tensor], dim=-1)[..., tensor.shape[-1] :]


def _broadcast(axis: int, tensor: Tensor) -> Tensor:
    """A stride of zero along one axis, as from a sum over it."""
    if tensor.ndim < 2 or tensor.shape[axis] in (0, 1, tensor.numel()):
        return tensor
    part = tensor.narrow(axis, 0, 1)
    return torch.cat([part.flatten(), tensor.flatten()])[: part.numel()].view(part.shape).expand(tensor.shape)


def _permuted(tensor: Tensor) -> Tensor:
    """The second axis lies last, as in channels-last order."""
    return tensor.movedim(1, -1).contiguous().movedim(-1, 1) if tensor.ndim > 2 else tensor


def _swapped(tensor: Tensor) -> Tensor:
    """The rows stay dense and two other axes change places, as when attention's heads are merged."""
    return tensor.transpose(-2, -3).contiguous().transpose(-2, -3) if tensor.ndim > 2 else tensor


def _conjugated(tensor: Tensor) -> Tensor:
    """The memory holds the conjugates, as after `conj`."""
    return tensor.conj().resolve_conj().conj() if tensor.is_complex() else tensor


LAYOUTS: dict[str, Callable[[Tensor], Tensor]] = {
    "contiguous": _contiguous,
    "strided": _strided,
    "transposed": _transposed,
    "expanded": _expanded,
    "sliced": _sliced,
    "expanded along the first axis": partial(_broadcast, 0),
    "expanded along the last axis": partial(_broadcast, -1),
    "channels-last": _permuted,
    "permuted": _swapped,
    "lazily conjugated": _conjugated,
}
