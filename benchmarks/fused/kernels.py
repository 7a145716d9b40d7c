"""Kernels as GPU code has them: they load 16 bits, compute in float32, round what they store, and refuse float64.

Each takes the name of a variant. Those in SOUND differ only in how they round or add.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import torch
from torch import Tensor

BLOCK = 32
SOUND = ("as written", "stores intermediates", "adds in blocks")


class Kernel(NamedTuple):
    passes: Callable[..., tuple[Tensor, Callable[[Tensor], tuple[Tensor, ...]]]]  # the value and its backward pass
    twin: Callable[..., Tensor]
    shapes: tuple[tuple[int, ...], ...]
    faults: tuple[str, ...]

    def function(self, variant: str) -> Callable[..., Tensor]:
        class Fused(torch.autograd.Function):
            @staticmethod
            def forward(ctx: Any, *xs: Tensor) -> Tensor:
                if (dtype := xs[0].dtype) == torch.float64:
                    raise TypeError("float64 is not supported")

                def store(x: Tensor) -> Tensor:
                    return x.to(dtype).float() if variant == "stores intermediates" else x

                value, ctx.backward_pass = self.passes(variant, store, *(x.float() for x in xs))
                return value.to(dtype)

            @staticmethod
            @torch.autograd.function.once_differentiable
            def backward(ctx: Any, dy: Tensor) -> tuple[Tensor, ...]:
                return tuple(gradient.to(dy.dtype) for gradient in ctx.backward_pass(dy.float()))

        return lambda *xs: Fused.apply(*xs)


def column_sums(terms: Tensor, variant: str) -> Tensor:
    if variant == "adds in blocks":
        return torch.stack([block.sum(0) for block in terms.split(BLOCK)]).sum(0)
    return terms[: len(terms) // BLOCK * BLOCK if variant == "drops the last rows" else None].sum(0)


def layer_norm(variant: str, store: Any, x: Tensor, weight: Tensor, bias: Tensor) -> Any:
    scale = torch.rsqrt(x.var(-1, keepdim=True, correction=0) + 1e-5)
    normed = store((x - x.mean(-1, keepdim=True)) * scale)

    def backward(dy: Tensor) -> tuple[Tensor, ...]:
        weighted = store(dy * weight)
        mean = weighted.mean(-1, keepdim=True) * (variant != "forgets the mean")
        dx = scale * (weighted - mean - normed * (weighted * normed).mean(-1, keepdim=True))
        if variant == "one row 10% too large":
            dx[-1] *= 1.1
        dx *= 1.03 if variant == "3% too large" else 1
        return dx, column_sums(dy * normed, variant), column_sums(dy, variant)

    return normed * weight + bias, backward


def plain_layer_norm(x: Tensor, weight: Tensor, bias: Tensor) -> Tensor:
    centred = x - x.mean(-1, keepdim=True)
    return centred * torch.rsqrt(centred.square().mean(-1, keepdim=True) + 1e-5) * weight + bias


def causal_scores(q: Tensor, k: Tensor, offset: int = 1) -> Tensor:
    hidden = torch.ones(q.shape[-2], k.shape[-2], dtype=torch.bool).triu(offset)
    return (q @ k.mT * q.shape[-1] ** -0.5).masked_fill(hidden, -torch.inf)


def attention(variant: str, store: Any, q: Tensor, k: Tensor, v: Tensor) -> Any:
    normaliser = causal_scores(q, k).logsumexp(-1, keepdim=True)
    out = store(store((causal_scores(q, k) - normaliser).exp()) @ v)

    def backward(dy: Tensor) -> tuple[Tensor, ...]:
        p = store((causal_scores(q, k) - normaliser).exp())
        if variant == "masks one tile's diagonal":
            p[..., -BLOCK:, -BLOCK:] = p[..., -BLOCK:, -BLOCK:].tril(-1)
        ds = store(p * (dy @ v.mT - (dy * out).sum(-1, keepdim=True))) * q.shape[-1] ** -0.5
        pairs = zip(ds.split(BLOCK, -1), k.split(BLOCK, -2), strict=True)
        dq = torch.stack([a @ b for a, b in pairs]).sum(0) if variant == "adds in blocks" else ds @ k
        rows = slice(q.shape[-2] // BLOCK * BLOCK if variant == "drops the last rows" else None)
        dv = p.mT @ dy * (1.03 if variant == "3% too large" else 1)
        return dq, ds[..., rows, :].mT @ q[..., rows, :], dv

    return out, backward


def plain_attention(q: Tensor, k: Tensor, v: Tensor) -> Tensor:
    return causal_scores(q, k).softmax(-1) @ v


def gated_unit(variant: str, store: Any, gate: Tensor, up: Tensor, bias: Tensor) -> Any:
    shifted = store(gate + bias)
    sigmoid = store(shifted.sigmoid())

    def backward(dy: Tensor) -> tuple[Tensor, ...]:
        slope = sigmoid * (1 + shifted * (1 - sigmoid))
        if variant == "clips the slope at zero":
            slope = slope.clamp(min=0)
        dgate, dup = store(dy * up) * slope, dy * shifted * sigmoid
        if variant == "one tile 10% too small":
            dup[BLOCK : 2 * BLOCK, :BLOCK] *= 0.9
        return dgate, dup * (1.03 if variant == "3% too large" else 1), column_sums(store(dgate), variant)

    return shifted * sigmoid * up, backward


def plain_gated_unit(gate: Tensor, up: Tensor, bias: Tensor) -> Tensor:
    return torch.nn.functional.silu(gate + bias) * up


def targets(logits: Tensor) -> Tensor:
    return torch.arange(len(logits)) * 37 % logits.shape[1]


def cross_entropy(variant: str, store: Any, logits: Tensor) -> Any:
    partial_sums = torch.stack([block.logsumexp(-1) for block in logits.split(BLOCK, -1)], -1)
    normaliser = (partial_sums if variant == "adds in blocks" else logits).logsumexp(-1, keepdim=True)
    chosen = torch.arange(len(logits)), targets(logits)

    def backward(dy: Tensor) -> tuple[Tensor, ...]:
        p = store((logits - normaliser).exp())
        if variant == "drops the last columns":
            p[:, p.shape[1] // BLOCK * BLOCK :] = 0
        p[chosen] -= 1
        count = len(logits) - 3 * (variant == "counts three rows too few")
        return (p * dy / count * (1.03 if variant == "3% too large" else 1),)

    return (normaliser[:, 0] - logits[chosen]).mean(), backward


def plain_cross_entropy(logits: Tensor) -> Tensor:
    return torch.nn.functional.cross_entropy(logits, targets(logits))


KERNELS = {
    "layer norm": Kernel(
        layer_norm,
        plain_layer_norm,
        ((130, 96), (96,), (96,)),
        ("3% too large", "drops the last rows", "forgets the mean", "one row 10% too large"),
    ),
    "attention": Kernel(
        attention,
        plain_attention,
        ((2, 98, 32),) * 3,
        ("3% too large", "drops the last rows", "masks one tile's diagonal"),
    ),
    "gated unit": Kernel(
        gated_unit,
        plain_gated_unit,
        ((130, 96), (130, 96), (96,)),
        ("3% too large", "drops the last rows", "clips the slope at zero", "one tile 10% too small"),
    ),
    "cross entropy": Kernel(
        cross_entropy,
        plain_cross_entropy,
        ((64, 200),),
        ("3% too large", "drops the last columns", "counts three rows too few"),
    ),
}
