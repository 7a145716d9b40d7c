"""Fused kernels written in torch: they compute in float32, store in the caller's type, and refuse float64."""

import torch


def randn(*shape, dtype=torch.bfloat16, seed=0, device="cpu"):
    return torch.randn(*shape, generator=torch.Generator().manual_seed(seed + len(shape))).to(device, dtype)


def plain_rms_norm(x, weight):
    return x * torch.rsqrt((x * x).mean(-1, keepdim=True) + 1e-6) * weight


def rms_norm(*, value=lambda y: y, dx=lambda dx: dx, dweight=lambda terms: terms.sum(0)):
    """Each argument is a step of the kernel, which a test can spoil."""

    class Kernel(torch.autograd.Function):
        @staticmethod
        def forward(ctx, x, weight):
            if x.dtype == torch.float64:
                raise TypeError("float64 is not supported")
            scale = torch.rsqrt(x.float().square().mean(-1, keepdim=True) + 1e-6)
            normed = (x.float() * scale).to(x.dtype)
            ctx.save_for_backward(normed, scale, weight)
            return value(normed.float() * weight.float()).to(x.dtype)

        @staticmethod
        @torch.autograd.function.once_differentiable
        def backward(ctx, dy):
            normed, scale, weight = (tensor.float() for tensor in ctx.saved_tensors)
            weighted = dy.float() * weight
            gradient = scale * (weighted - normed * (weighted * normed).mean(-1, keepdim=True))
            return dx(gradient).to(dy.dtype), dweight(dy.float() * normed).to(dy.dtype)

    return lambda x, weight: Kernel.apply(x, weight)


def rms_norm_inputs(dtype=torch.bfloat16, rows=70, device="cpu"):
    return randn(rows, 48, dtype=dtype, device=device), 1 + randn(48, dtype=dtype, device=device) / 4


def times(factor, where=...):
    def spoil(array):
        array = array.clone()
        array[where] *= factor
        return array

    return spoil


def with_gradient(spoil):
    """The identity, whose gradient goes through `spoil`."""

    class Spoiled(torch.autograd.Function):
        @staticmethod
        def forward(ctx, x):
            return x.clone()

        @staticmethod
        def backward(ctx, dy):
            return spoil(dy)

    return Spoiled.apply
