"""The operators whose gradient torch documents to differ from the slope of their values."""

from collections.abc import Mapping
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional
from torch.overrides import TorchFunctionMode

from gradconform.core.protocols.arrays import Array, Arrays, Flat
from gradconform.core.protocols.locator import Operation, Watcher

SAMPLED = (
    "It goes into a Gamma, Beta or Dirichlet sample, whose gradient is that of the quantile and not of the rejection "
    "sampler's path. Check the rest with the sample as an argument, or leave this array out with ignore=."
)
RESCALED = (
    "An embedding with max_norm rescales its rows in place, as torch documents, so its gradient is for other weights "
    "than those given. Check it without max_norm, or leave the weight out with ignore=."
)
AVERAGED = (
    "An embedding bag with scale_grad_by_freq divides its gradient by counts, as torch documents. "
    "Check it without that, or leave the weight out with ignore=."
)
# By an operator's name, and the keyword that must be set if there is one: why differences cannot judge what feeds it.
DEPARTURES = {
    ("_standard_gamma", None): SAMPLED,
    ("_Dirichlet", None): SAMPLED,
    ("embedding", "max_norm"): RESCALED,
    ("embedding_bag", "max_norm"): RESCALED,
    ("embedding_bag", "scale_grad_by_freq"): AVERAGED,
}


def departure(name: str, kwargs: Mapping[str, Any]) -> str:
    return next((why for (known, key), why in DEPARTURES.items() if known == name and (not key or kwargs.get(key))), "")


class Embeddings:
    """`padding_idx` and `scale_grad_by_freq` stop a share of each row's gradient, which differences can hold."""

    def watched(self, fn: Flat, watcher: Watcher) -> Flat:
        def flat(*xs: Array) -> Arrays:
            with _Watch(watcher):
                return fn(*xs)

        return flat


class _Watch(TorchFunctionMode):
    def __init__(self, watcher: Watcher) -> None:
        super().__init__()
        self._watcher = watcher

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        result = func(*args, **(kwargs or {}))
        if func is not functional.embedding:
            return result
        (ids, weight), padding = args, kwargs["padding_idx"]
        with torch._C.DisableTorchFunction():
            counts = torch.bincount(ids.flatten())[ids] if kwargs["scale_grad_by_freq"] else torch.ones_like(ids)
            is_kept = torch.ones_like(ids, dtype=torch.bool) if padding is None else ids != padding % len(weight)
            if (is_kept & (counts == 1)).all():
                return result
            name, rows = "scale_grad_by_freq" if is_kept.all() else "padding_idx", result.detach()
        stop = Operation(name, (rows,), _first, _alone, stop=True, intent=name, passes_tangents=True)
        held = self._watcher(stop)
        return result if held is rows else held + is_kept[..., None] * (result - held) / counts[..., None]


def _first(xs: Arrays) -> Tensor:
    return xs[0]


def _alone(x: Tensor) -> Arrays:
    return (x.detach(),)
