"""Short ways to write a custom torch rule, and to compare a faulty form of it with its correction."""

import torch

import gradconform


def randn(*shape, seed=0, dtype=torch.float64):
    return torch.randn(shape, generator=torch.Generator().manual_seed(seed), dtype=dtype)


def rule(value, gradients, *, materialize=True):
    """`value(ctx, *xs)` and `gradients(ctx, *cotangents)`. The floating arguments are in `ctx.saved_tensors`."""

    class Rule(torch.autograd.Function):
        @staticmethod
        def forward(ctx, *xs):
            ctx.set_materialize_grads(materialize)
            ctx.save_for_backward(*filter(torch.is_tensor, xs))
            return value(ctx, *xs)

        @staticmethod
        @torch.autograd.function.once_differentiable
        def backward(ctx, *cotangents):
            return gradients(ctx, *cotangents)

    return lambda *xs: Rule.apply(*xs)


def exp_rule(gradient):
    """`exp`, with `gradient(cotangent, x)` as its rule."""
    return rule(lambda ctx, x: x.exp(), lambda ctx, g: gradient(g, *ctx.saved_tensors))


def faults(table, kind, words=""):
    """Records a builder, which takes `is_right` and returns the function, its arguments and any options."""

    def record(build):
        table[build.__name__] = build, kind, words
        return build

    return record


def checked(build, is_right):
    fn, args, *options = build(is_right)
    return gradconform.check(fn, *args, **dict(*options))


def assert_only_the_fault_is_reported(build, kind, words):
    """A kind of None is a fault that need only prevent a pass."""
    faulty, sound = checked(build, False), checked(build, True)
    assert faulty.status == ("fail" if kind else "inconclusive"), str(faulty)
    assert not kind or faulty.findings[0].kind == kind, str(faulty)
    assert words in str(faulty)
    assert sound, str(sound)
