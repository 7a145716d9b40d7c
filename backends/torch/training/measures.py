"""How far each parameter's received gradient is from the replay's. These numbers describe a verdict, and make none."""

import math
import statistics
from collections.abc import Collection, Mapping, Sequence
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from gradconform.backends import ACCELERATOR_BLOCK
from gradconform.backends.torch.training.account import Account
from gradconform.core.numerics.limits import FLOAT64, HANDFUL, REQUIRED_RESOLUTION
from gradconform.core.protocols.vectors import Vectors


class Measure(NamedTuple):
    error: float  # the 2-norm of the difference, over that of the true gradient
    factor: float  # the received gradient's part along the true one, or NaN if that is zero
    across: float  # the error that this factor leaves
    is_zero: bool  # whether the received gradient is
    is_finite: bool
    entry: tuple[int, ...]  # of the entry that is furthest off
    observed: float
    expected: float

    @property
    def has_slope(self) -> bool:
        return not math.isnan(self.factor)


def blocks(tensor: Tensor) -> Sequence[Tensor]:
    """Its entries in pieces that fit the cache. A temporary of its whole size costs more to allocate than to fill."""
    return tensor.reshape(-1).split(Vectors.block if tensor.is_cpu else ACCELERATOR_BLOCK)


def measured(received: Mapping[str, Tensor], true: Sequence[Tensor], scale: float) -> dict[str, Measure]:
    """The true gradients still have the loss scale."""
    norms = [float(one.norm()) / scale for one in true]
    largest = max(filter(math.isfinite, norms), default=0.0) or 1.0
    pairs = zip(received.items(), true, norms, strict=True)
    return {name: _measure(own, truth, scale, norm, largest) for (name, own), truth, norm in pairs}


def _measure(own: Tensor, truth: Tensor, scale: float, norm: float, largest: float) -> Measure:
    squares = product = 0.0
    worst, start = (-1.0, 0), 0
    for a, b in zip(blocks(own), blocks(truth), strict=True):
        difference = a.to(b.device, b.dtype) - b / scale
        squares += float(difference.norm()) ** 2
        product += float(torch.vdot(b, difference).real) / scale
        size, position = difference.abs().nan_to_num_(math.inf).max(0)
        worst, start = max(worst, (float(size), start + int(position))), start + len(a)
    is_there = norm > FLOAT64**0.5 * largest  # Any less is what cancellation leaves of zero.
    error, along = squares**0.5 / (norm if is_there else largest), product / norm**2 if is_there else math.nan
    index = tuple(map(int, np.unravel_index(worst[1], own.shape)))
    numbers = float(own[index].real), float(truth[index].real) / scale
    across = max(error * error - along * along, 0.0) ** 0.5
    is_finite = math.isfinite(error) or bool(own.isfinite().all())
    return Measure(error, 1 + along, across, not own.any(), is_finite, index, *numbers)


def rounded_to(gradients: Collection[Tensor]) -> set[str]:
    """The 16-bit type that holds all of them exactly, if one does. Ranks may send their gradients in such a type."""
    parts = [part for one in gradients if not one.is_complex() for part in blocks(one)]
    for kind in (torch.bfloat16, torch.float16):
        is_exact = all(torch.equal(part.to(kind).to(part.dtype), part) for part in parts)
        if is_exact and any(len(part.unique()) > HANDFUL for part in parts):  # A few numbers may be round by design.
            return {str(kind).removeprefix("torch.")}
    return set()


def loss_scale(accounts: Sequence[Account], received: Mapping[str, Tensor], true: Sequence[Tensor] | None) -> float:
    """What the gradients are meant to have been divided by: a scaler's factor, or a constant that the losses have.

    A constant counts only if something has changed the gradients since. It is one that multiplies every loss, or the
    total weight of the losses, by which a script may divide to get their mean.
    """
    losses = [loss for account in accounts for loss in account.losses]
    scaler = losses[-1].loss_scale
    if (
        true is None
        or not accounts[0].holds_detaches
        or not any(one.change or one.hook for one in accounts[0].parameters.values())
    ):
        return scaler
    chains = [loss.weighting.factors for loss in losses]
    products = [{math.prod(chain[:length]) for length in range(len(chain) + 1)} for chain in chains]
    terms = [1 if loss.weighting.is_mean else loss.weighting.tokens or 1 for loss in losses]
    totals = (sum(map(math.prod, chains)), sum(math.prod(chain) * n for chain, n in zip(chains, terms, strict=True)))
    scales = {*set.intersection(*products), *(total / len(accounts) for total in totals)}
    pairs = zip(received.values(), true, strict=True)
    ratios = [
        ratio
        for own, truth in pairs
        if 0 < (ratio := float(truth.norm() / own.norm(dtype=torch.promote_types(own.dtype, torch.float32)))) < math.inf
    ]
    seen = statistics.median_low(ratios or [scaler])
    others = (scale for scale in scales if scale > scaler * (1 + REQUIRED_RESOLUTION))
    return min([scaler, *others], key=lambda scale: abs(math.log(scale / seen)))
