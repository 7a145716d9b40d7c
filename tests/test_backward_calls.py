"""Rules that are right for one dense cotangent, and wrong for a backward call that a real loss makes."""

import subprocess
import sys
import textwrap
from functools import partial

import autograd.extend
import jax
import jax.numpy as jnp
import numpy as np
import pytest
import torch
from rules import assert_only_the_fault_is_reported, exp_rule, faults, randn, rule
from scipy.sparse.linalg import LinearOperator
from torch import nn

from gradconform import check

TABLE = {}
fault = partial(faults, TABLE)


@fault("wrong-gradient", "scaled up")
def clipped_cotangent(is_right):
    return exp_rule(lambda g, x: (g if is_right else g.clamp(-1e4, 1e4)) * x.exp()), (randn(5),)


@fault("zeroed-gradient", "mean over a large batch")
def small_cotangents_flushed(is_right):
    return exp_rule(lambda g, x: g * (is_right | (g.abs() > 1e-3)) * x.exp()), (randn(5),)


@fault("nonfinite-gradient", "all zero")
def scaled_by_the_largest_cotangent(is_right):
    def gradient(g, x):
        scale = g.abs().max().clamp(min=1e-300 * is_right)
        return g / scale * x.exp() * scale

    return exp_rule(gradient), (randn(5),)


@fault("wrong-gradient", "loss.backward()")
def shortcut_for_one(is_right):
    def gradient(ctx, g):
        slope = ctx.saved_tensors[0].exp()
        return slope if g == 1 and not is_right else 3 * g * slope

    return rule(lambda ctx, x: 3 * x.exp().sum(), gradient), (randn(5),)


@fault("zeroed-gradient", "or a sum")
def shortcut_for_equal_weights(is_right):
    """It would be right for a softmax."""
    return exp_rule(lambda g, x: g * x.exp() * bool(is_right or g.min() < g.max())), (randn(5),)


@fault("wrong-gradient", "some rows")
def stops_at_the_first_empty_row(is_right):
    def gradient(g, x):
        return g * x.exp() * (1 if is_right else 2 - g.any(-1, keepdim=True).cumprod(0))

    return exp_rule(gradient), (randn(6, 3),)


@fault("zeroed-gradient", "some entries")
def row_skipped_for_its_first_entry(is_right):
    return exp_rule(lambda g, x: g * x.exp() * (is_right | (g[:, :1] != 0))), (randn(8, 3),)


@fault("zeroed-gradient", "outputs unused")
def needs_both_cotangents(is_right):
    def gradient(ctx, g, h):
        if not is_right and (g is None or h is None):
            return None
        return (0 if g is None else g) * ctx.saved_tensors[0].exp() + (0 if h is None else 2 * h)

    return rule(lambda ctx, x: (x.exp(), 2 * x), gradient, materialize=False), (randn(4),)


@fault("wrong-gradient", "one cotangent")
def one_cotangent_counted_once(is_right):
    def gradient(ctx, g, h):
        return g * ctx.saved_tensors[0].exp() + 2 * h * (is_right or g.data_ptr() != h.data_ptr())

    return rule(lambda ctx, x: (x.exp(), 2 * x), gradient), (randn(4),)


def misread(is_right, takes_for_dense, shape, dtype=torch.float64):
    def gradient(g, x):
        dense = g.as_strided(g.shape, x.stride()) if takes_for_dense(g) and not is_right else g
        return dense * x.exp().conj()

    return exp_rule(gradient), (randn(*shape, dtype=dtype),)


@fault("wrong-gradient", "sliced")
def rows_taken_for_adjacent(is_right):
    return misread(is_right, lambda g: g.stride(1) == 1 and g.stride(0) > 0, (4, 3))


@fault("wrong-gradient", "permuted")
def heads_taken_for_contiguous(is_right):
    return misread(is_right, lambda g: g.stride()[1:] == (4, 8, 1), (2, 2, 3, 4))


@fault("wrong-gradient", "channels-last")
def channels_last_taken_for_contiguous(is_right):
    return misread(is_right, lambda g: g.is_contiguous(memory_format=torch.channels_last), (2, 3, 2, 2))


@fault("wrong-gradient", "expanded along the last axis")
def one_zero_stride_taken_for_all(is_right):
    return exp_rule(lambda g, x: (g if is_right or g.stride(-1) else g[0, 0]) * x.exp()), (randn(4, 3),)


@fault("wrong-gradient", "lazily conjugated")
def conjugate_bit_of_the_cotangent_ignored(is_right):
    def gradient(g, x):
        return (g.conj() if g.is_conj() and not is_right else g) * x.exp().conj()

    return exp_rule(gradient), (randn(4, dtype=torch.complex128),)


@fault("zeroed-gradient", "only these require one")
def weight_computed_under_the_inputs_flag(is_right):
    def gradients(ctx, g):
        (x, w), needs = ctx.saved_tensors, ctx.needs_input_grad
        return g * w if needs[0] else None, g * x if needs[is_right] else None

    return rule(lambda ctx, x, w: x * w, gradients), (randn(3), randn(3, seed=1))


@fault("wrong-gradient", "gradient accumulation")
def accumulator_replaced(is_right):
    class Layer(nn.Linear):
        def forward(self, x):
            def gradients(ctx, g):
                x, weight = ctx.saved_tensors
                if self.weight.grad is None or is_right:
                    return g @ weight, g.T @ x
                self.weight.grad.copy_(g.T @ x)
                return g @ weight, None

            return rule(lambda ctx, x, weight: x @ weight.T, gradients)(x, self.weight)

    return Layer(3, 2, bias=False).double(), (randn(4, 3),)


@fault("zeroed-gradient", "only these require one")
def jax_rule_reads_the_wrong_flag(is_right):
    product = jax.custom_vjp(lambda x, w: x * w)
    product.defvjp(
        lambda x, w: (x.value * w.value, (w.value, x.value * (w if is_right else x).perturbed)),
        lambda saved, g: (g * saved[0], g * saved[1]),
        symbolic_zeros=True,
    )
    return product, (jnp.array([0.3, 1.1]), jnp.array([0.7, -0.4])), {"checks": []}


@fault("wrong-gradient", "transposed")
def autograd_rule_ravels_in_memory_order(is_right):
    exp = autograd.extend.primitive(np.exp)
    autograd.extend.defvjp(exp, lambda y, x: lambda g: g.ravel("C" if is_right else "A").reshape(x.shape) * y)
    return exp, (randn(3, 2).numpy(),), {"checks": ["layouts"]}


@fault("wrong-gradient", "scaled up")
def operator_limits_its_vector(is_right):
    def jacobian(x):
        limit = np.inf if is_right else 100
        return LinearOperator((3, 3), lambda v: np.exp(x) * v, lambda v: np.exp(x) * v.clip(-limit, limit))

    return np.exp, (randn(3).numpy(),), {"jacobian": jacobian}


@pytest.mark.parametrize("name", TABLE)
def test_the_fault_is_named_and_its_correction_passes(name):
    assert_only_the_fault_is_reported(*TABLE[name])


def test_an_overflow_under_the_loss_scale_is_no_fault():
    result = check(lambda x: 100 * x.tanh(), randn(6, dtype=torch.float16))
    assert result, str(result)
    assert "cotangents: scaled up" in result.checked


def test_a_solver_need_only_be_linear_to_its_tolerance():
    def gradient(g, x):
        solution = torch.zeros_like(g)
        while (step := (g - solution) / 2).abs().max() > 1e-9:
            solution = solution + step
        return solution * x.exp()

    assert check(exp_rule(gradient), randn(4))


def test_a_rule_that_reads_data_does_not_end_the_process():
    program = """
        import gradconform, torch

        class Twice(torch.autograd.Function):
            forward = staticmethod(lambda ctx, x: 2 * x)
            backward = staticmethod(torch.autograd.function.once_differentiable(lambda ctx, g: 2 * g.data))

        def hooked(x):
            y = x * 1
            if y.requires_grad:
                y.register_hook(lambda g: g.data)
            return y

        for fn in (Twice.apply, hooked):
            result = gradconform.check(fn, torch.ones(3), checks=["batched"])
            assert result and ".data" in result.not_checked["batched cotangents"], result
        assert "data" not in vars(torch.Tensor)
    """
    assert subprocess.run([sys.executable, "-c", textwrap.dedent(program)], check=False).returncode == 0


def refusing(value):
    def forward(ctx, x):
        assert x.dtype == torch.bfloat16
        return value(x.float())

    return forward


@pytest.mark.parametrize(("factor", "kind"), [(0, "zeroed-gradient"), (2, "wrong-gradient"), (1, None)])
def test_a_faint_output_of_a_16_bit_kernel_is_judged_alone(factor, kind):
    def gradient(ctx, g, h):
        (x,) = (saved.float() for saved in ctx.saved_tensors)
        return (30 * g * x.cos() + factor * h[:, None] * x.softmax(-1)).bfloat16()

    kernel = rule(refusing(lambda x: ((30 * x.sin()).bfloat16(), x.logsumexp(-1))), gradient)
    result = check(kernel, randn(12, 16).bfloat16(), checks=[])
    assert [(found.kind, found.output) for found in result.findings] == [(kind, "output[1]")] * bool(kind), str(result)
    assert bool(result) == (kind is None)


@pytest.mark.parametrize("factor", [0, 1])
def test_a_faint_output_is_judged_alone_in_float32(factor):
    def fn(x):
        tiny = 1e-9 * x.cos()
        return x.sin(), tiny.detach() + factor * (tiny - tiny.detach())

    assert check(fn, randn(40).float(), checks=[]).status == ("pass" if factor else "fail")


@pytest.mark.parametrize("rows", [slice(0), slice(-1, None), slice(40, 46)])
def test_a_few_wrong_rows_of_a_16_bit_loss_prevent_a_pass(rows):
    def gradient(ctx, g):
        slope = ctx.saved_tensors[0].float().softmax(-1) / 130
        slope[rows] = 0.2 * slope[rows]
        return (g * slope).bfloat16()

    result = check(rule(refusing(lambda x: x.logsumexp(-1).mean()), gradient), 2 * randn(130, 8).bfloat16(), checks=[])
    assert bool(result) == (rows == slice(0)), str(result)


@pytest.mark.parametrize("seed", range(4))
def test_ones_may_round_worse_than_the_random_cotangent(seed):
    def centred(gain, x):
        rows = (x.float() * gain.float()).softmax(-1)
        return (1e3 * rows).double() + 1e-3 * gain * x

    assert check(centred, torch.tensor(0.7).double(), randn(3, 100, seed=seed), checks=[]).status != "fail"
