"""Replaying an operator with kinks as the linear piece that it was on.

In a large network, rounding alone would take a replay across some kink, and a weight that starts at zero lies on one.
"""

from typing import Any

import torch
from torch import Tensor

from gradconform.backends.torch.recording.layout import copy_of
from gradconform.backends.torch.recording.operators import named_arguments, traits

POOLS = {"max_pool2d_with_indices": 2, "max_pool3d_with_indices": 3}  # with the axes that they pool over


def branch_of(func: Any, given: Any, x: Any, results: list[Tensor]) -> tuple[Any, Any] | None:
    """The operation and its arguments. The call was `given` its arguments and keywords, and `x` is for the first."""
    name = traits(func).name
    if name in ("relu", "relu_", "leaky_relu", "leaky_relu_"):
        slope = named_arguments(func, *given).get("negative_slope", 0)
        return (_rectified, (x, results[0] > 0, slope)) if slope >= 0 else None
    if name in ("hardtanh", "hardtanh_"):
        low, high = map(named_arguments(func, *given).__getitem__, ("min_val", "max_val"))
        return _saturated, (x, results[0] <= low, results[0] >= high, low, high)
    if name == "rrelu_with_noise" and named_arguments(func, *given)["training"]:
        return _sloped, (x, copy_of(given[0][1]), len(results) > 1)  # Later releases count the slopes as a result.
    if func.__name__ == "abs.default" and not given[0][0].is_complex():
        return _signed, (x, given[0][0].sign().to(torch.int8))
    return (_pooled, (x, copy_of(results[1]), POOLS[name])) if name in POOLS else None


def _rectified(x: Tensor, is_positive: Tensor, slope: float) -> Tensor:
    return torch.where(is_positive, x, x * slope if slope else 0.0)


def _sloped(x: Tensor, slopes: Tensor, gives_slopes: bool) -> Any:
    return [slopes, x * slopes] if gives_slopes else x * slopes


def _saturated(x: Tensor, is_low: Tensor, is_high: Tensor, low: float, high: float) -> Tensor:
    return x.masked_fill(is_low, low).masked_fill(is_high, high)


def _signed(x: Tensor, signs: Tensor) -> Tensor:
    return x * signs


def _pooled(x: Tensor, indices: Tensor, axes: int) -> list[Tensor]:
    return [x.flatten(-axes).gather(-1, indices.flatten(-axes)).view(indices.shape), indices]
