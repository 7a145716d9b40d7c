"""A function's pullback as a function of its inputs and cotangents, which is what `gradgradcheck` checks."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

Values = tuple[Any, ...]


def pullback_function(
    fn: Callable[..., Values], xs: Values, cotangents: Values | None
) -> tuple[Callable[..., Any], Values]:
    """The function and its arguments. There is a cotangent for each output that requires a gradient."""
    trained = [i for i, x in enumerate(xs) if isinstance(x, Tensor) and x.requires_grad]
    if cotangents is None:
        generator = torch.Generator().manual_seed(0)
        cotangents = tuple(
            (2 * torch.rand(y.shape, dtype=y.dtype, generator=generator) - 1).to(y.device).requires_grad_()
            for y in fn(*xs)
            if y.requires_grad
        )

    def pullback(*args: Any) -> Values:
        inputs = [args[i].requires_grad_() for i in trained]
        outputs = [y for y in fn(*args[: len(xs)]) if y.requires_grad]
        gradients = torch.autograd.grad(outputs, inputs, args[len(xs) :], create_graph=True, allow_unused=True)
        return tuple(gradient for gradient in gradients if gradient is not None)

    return pullback, (*xs, *cotangents)
