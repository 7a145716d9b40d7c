"""What training does and `autograd.grad` does not: `backward()`, some frozen inputs, strided cotangents, dropout."""

import numpy as np
import pytest
import torch
from problems.kernels import randn, with_gradient
from torch.utils.checkpoint import checkpoint

from gradconform import check

X = randn(6, 4, dtype=torch.float32)
QUICK = {"checks": ["value", "layouts"]}


class Checkpointed(torch.nn.Module):
    def __init__(self, *, dropout=0.0, **settings):
        super().__init__()
        torch.manual_seed(0)
        self.inner = torch.nn.Sequential(torch.nn.Linear(4, 4), torch.nn.Dropout(dropout), torch.nn.Tanh())
        self.head, self.settings = torch.nn.Linear(4, 1), settings

    def forward(self, x):
        return self.head(checkpoint(self.inner, x, **self.settings))


@pytest.mark.filterwarnings("ignore:None of the inputs")
def test_a_reentrant_checkpoint_is_right_only_if_its_input_requires_a_gradient():
    model = Checkpointed(use_reentrant=True)
    assert check(model, X.clone().requires_grad_())
    (finding,) = check(model, X).findings
    assert (finding.kind, finding.argument[:6]) == ("zeroed-gradient", "inner.")
    assert "only these require one, as in this call: inner.0.weight" in finding.message
    assert all(parameter.grad is None for parameter in model.parameters())


@pytest.mark.parametrize("reentrant", [True, False])
@pytest.mark.parametrize("keeps_mask", [True, False])
def test_a_checkpoint_must_draw_the_same_dropout_mask_again(keeps_mask, reentrant):
    model = Checkpointed(dropout=0.5, use_reentrant=reentrant, preserve_rng_state=keeps_mask)
    assert check(model, X.clone().requires_grad_(), **QUICK).status == ("pass" if keeps_mask else "fail")


def test_a_model_in_training_mode_passes_and_leaves_the_generator_as_it_was():
    model = Checkpointed(dropout=0.5, use_reentrant=False)
    state = torch.get_rng_state()
    assert check(model, X)
    assert torch.get_rng_state().equal(state)


def test_randomness_that_cannot_be_replayed_is_inconclusive():
    private = np.random.default_rng(0)
    result = check(lambda x: x * private.normal(), X)
    assert result.status == "inconclusive"
    assert "cannot be replayed" in result.reason


@pytest.mark.parametrize("factor", [1.0, 0.5])
@pytest.mark.parametrize("late", [False, True])
def test_hooks_on_a_parameter_count(late, factor):
    model = torch.nn.Linear(4, 2)
    if late:
        model.weight.register_post_accumulate_grad_hook(lambda weight: setattr(weight, "grad", weight.grad * factor))
    else:
        model.weight.register_hook(lambda gradient: gradient * factor)
    result = check(model, X)
    assert result if factor == 1 else [finding.argument for finding in result.findings] == ["weight"]


@pytest.mark.parametrize("factor", [1.0, 2.0])
def test_a_rule_may_write_the_gradient_itself(factor):
    class Fused(torch.autograd.Function):
        @staticmethod
        def forward(ctx, x, weight):
            ctx.x, ctx.weight = x, weight
            return x @ weight

        @staticmethod
        def backward(ctx, dy):
            earlier = 0 if ctx.weight.grad is None else ctx.weight.grad
            ctx.weight.grad = earlier + factor * ctx.x.detach().T @ dy
            return dy @ ctx.weight.T, None

    result = check(lambda x, weight: Fused.apply(x, weight), X, randn(4, 3, dtype=torch.float32))
    assert result if factor == 1 else [finding.argument for finding in result.findings] == ["weight"]


def read_as_dense(dy):
    """What a kernel sees if it takes the pointer and ignores the strides."""
    memory = dy.as_strided((dy.untyped_storage().nbytes() // dy.itemsize - dy.storage_offset(),), (1,))
    return torch.cat([memory, torch.zeros_like(dy).flatten()])[: dy.numel()].view(dy.shape)


READERS = {
    "strided": lambda dy: dy if dy.stride(-1) != 2 else read_as_dense(dy),
    "transposed": lambda dy: read_as_dense(dy) if dy.T.is_contiguous() else dy,
    "expanded": lambda dy: read_as_dense(dy) if 0 in dy.stride() else dy,
}


@pytest.mark.parametrize("layout", READERS)
@pytest.mark.parametrize("twin", [None, torch.sin])
def test_a_kernel_that_assumes_a_dense_cotangent_fails(layout, twin):
    def kernel(x):
        return with_gradient(READERS[layout])(x.sin())

    (finding,) = check(kernel, X, twin=twin, **QUICK).findings
    assert f"the cotangent is {layout} in memory" in finding.message
    assert check(kernel, X, twin=twin, checks=["value"])


def test_a_kernel_that_makes_its_cotangent_contiguous_passes():
    result = check(lambda x: with_gradient(lambda dy: read_as_dense(dy.contiguous()))(x.sin()), X, **QUICK)
    assert result
    assert {f"layouts: {layout} cotangent" for layout in READERS} <= set(result.checked)
