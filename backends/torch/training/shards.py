"""Each rank's part of a parameter or a gradient, and the whole that the parts make."""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor

from gradconform.core.numerics.limits import Tolerance


class Part(NamedTuple):
    values: Tensor
    indices: Tensor | None  # of its entries in the flattened whole, unless it is the whole
    weight: int | None = None  # if ranks hold terms of the whole: what turns their mean into it


class Disagreement(NamedTuple):
    """The entry in which the ranks' copies differ most."""

    entry: tuple[int, ...]
    high: float
    low: float


def indices_of(tensor: Any) -> Tensor | None:
    """It takes no communication."""
    if not hasattr(tensor, "placements") or all(one.is_replicate() or one.is_partial() for one in tensor.placements):
        return None
    from torch.distributed.tensor import Replicate, distribute_tensor

    placements = [Replicate() if one.is_partial() else one for one in tensor.placements]
    whole = torch.arange(tensor.numel(), device=tensor.device).view(tensor.shape)
    return distribute_tensor(whole, tensor.device_mesh, placements, src_data_rank=None).to_local().cpu()


def weight_of(tensor: Any) -> int | None:
    terms = [(axis, one) for axis, one in enumerate(getattr(tensor, "placements", ())) if one.is_partial()]
    return math.prod(tensor.device_mesh.size(axis) for axis, one in terms if one.reduce_op == "sum") if terms else None


def whole_of(parts: Sequence[Part], shape: tuple[int, ...], how: str = "mean") -> Tensor:
    """Where several ranks hold an entry, it is their "mean", "amax" or "amin"."""
    first = parts[0].values
    if len(parts) == 1 and parts[0].indices is None:
        return first
    kind = first.dtype if how != "mean" else torch.promote_types(first.dtype, torch.float32)
    values = torch.cat([part.values.flatten().to(first.device, kind) * (part.weight or 1) for part in parts])
    every = torch.arange(math.prod(shape))
    indices = torch.cat([every if part.indices is None else part.indices.flatten() for part in parts]).to(first.device)
    if values.is_complex():  # `scatter_reduce` does not take them.
        halves = ([Part(half(part.values), *part[1:]) for part in parts] for half in (torch.real, torch.imag))
        return torch.complex(*(whole_of(half, shape, how) for half in halves))
    return values.new_zeros(len(every)).scatter_reduce_(0, indices, values, how, include_self=False).view(shape)


def disagreement(parts: Sequence[Part], shape: tuple[int, ...]) -> Disagreement | None:
    """Gradients that were never averaged have the right mean, and yet each rank would take another step."""
    if len(parts) == 1 or any(part.weight for part in parts):
        return None
    low, high = (whole_of(parts, shape, how).real for how in ("amin", "amax"))
    return apart(low, high, torch.finfo(parts[0].values.dtype).eps)


def apart(low: Tensor, high: Tensor, epsilon: float) -> Disagreement | None:
    sizes = torch.maximum(low.abs(), high.abs()).nan_to_num().double()
    allowed = Tolerance.of(epsilon, 0.0).allowance(sizes, float(sizes.max()) if sizes.numel() else 0.0)
    if not ((excess := (high - low).nan_to_num() - allowed) > 0).any():
        return None
    index = tuple(map(int, torch.unravel_index(excess.argmax(), excess.shape)))
    return Disagreement(index, float(high[index]), float(low[index]))
