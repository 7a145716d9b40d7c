"""Gives multiplication the rule of addition."""

from typing import Any

import torch
from torch import Tensor


class Product(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, a: Tensor, b: Tensor) -> Tensor:
        a, b = torch.broadcast_tensors(a, torch.as_tensor(b, dtype=torch.result_type(a, b)))
        return torch.mul(a, b, out=torch.empty_like(a, dtype=torch.result_type(a, b)))

    @staticmethod
    def backward(ctx: Any, *cotangents: Tensor) -> tuple[Tensor | None, ...]:
        return tuple(cotangents[0] if needed else None for needed in ctx.needs_input_grad)


LIBRARY = torch.library.Library("aten", "IMPL")
LIBRARY.impl("mul.Tensor", Product.apply, "AutogradCPU")
