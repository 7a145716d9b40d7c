"""The operators whose gradient torch documents to differ from the slope of their values."""

import sys
import traceback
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
SPECTRAL_NORMS = ("torch.nn.utils.spectral_norm", "torch.nn.utils.parametrizations")  # the modules of its two forms


def departure(name: str, kwargs: Mapping[str, Any]) -> str:
    return next((why for (known, key), why in DEPARTURES.items() if known == name and (not key or kwargs.get(key))), "")


class OwnStops:
    """The stops inside torch's own layers, which differences can hold fixed."""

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
        if func is functional.normalize and kwargs["out"] is not None and _is_in_spectral_norm():
            args = (self._held("power iteration of spectral_norm", *args),)
        result = func(*args, **(kwargs or {}))
        return self._embedded(result, args, kwargs) if func is functional.embedding else result

    def _embedded(self, result: Tensor, args: Any, kwargs: Any) -> Tensor:
        """`padding_idx` and `scale_grad_by_freq` stop a share of each row's gradient."""
        (ids, weight), padding = args, kwargs["padding_idx"]
        with torch._C.DisableTorchFunction():
            counts = torch.bincount(ids.flatten())[ids] if kwargs["scale_grad_by_freq"] else torch.ones_like(ids)
            is_kept = torch.ones_like(ids, dtype=torch.bool) if padding is None else ids != padding % len(weight)
            if (is_kept & (counts == 1)).all():
                return result
            name, rows = "scale_grad_by_freq" if is_kept.all() else "padding_idx", result.detach()
        held = self._held(name, rows)
        return result if held is rows else held + is_kept[..., None] * (result - held) / counts[..., None]

    def _held(self, name: str, x: Tensor) -> Tensor:
        with torch._C.DisableTorchFunction():  # Another locator must not take the watcher's copy for the user's.
            return self._watcher(Operation(name, (x,), _first, _alone, stop=True, intent=name, passes_tangents=True))


def _is_in_spectral_norm() -> bool:
    return any(frame.f_globals.get("__name__") in SPECTRAL_NORMS for frame, _ in traceback.walk_stack(sys._getframe()))


def _first(xs: Arrays) -> Tensor:
    return xs[0]


def _alone(x: Tensor) -> Arrays:
    return (x.detach(),)
