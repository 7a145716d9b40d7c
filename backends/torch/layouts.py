"""The layouts in which a cotangent reaches a rule inside a model.

Each tensor here lies in enough memory, filled with other finite numbers, that a kernel which takes it for contiguous
reads wrong values and never out of bounds.
"""

from collections.abc import Callable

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


LAYOUTS: dict[str, Callable[[Tensor], Tensor]] = {
    "contiguous": _contiguous,
    "strided": _strided,
    "transposed": _transposed,
    "expanded": _expanded,
}
