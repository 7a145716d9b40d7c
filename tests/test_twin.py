"""`twin=`: a kernel is judged against a plain implementation, with an allowance that is measured."""

import copy

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import torch
from problems.kernels import plain_rms_norm, randn, rms_norm, rms_norm_inputs, times, with_gradient
from torch.nn import functional

import gradconform
from gradconform import UsageError, check
from gradconform.run.registry import load_backend
from gradconform.run.runner import run_case

NARROW = [torch.bfloat16, torch.float16]


def judged(kernel, dtype=torch.bfloat16, rows=70, **options):
    return check(kernel, *rms_norm_inputs(dtype, rows), twin=plain_rms_norm, **options)


def summed_in_16_bits(terms):
    total = torch.zeros(terms.shape[1], dtype=torch.bfloat16)
    for row in terms:
        total += row.bfloat16()
    return total


@pytest.mark.parametrize("dtype", [*NARROW, torch.float32])
def test_a_kernel_that_rounds_what_it_stores_passes(dtype):
    result = judged(rms_norm(), dtype)
    assert result.status == "pass", result
    assert set(result.resolution) == {"x", "weight"}


def test_a_kernel_that_sums_in_another_order_passes():
    assert judged(rms_norm(dweight=lambda terms: sum(block.sum(0) for block in terms.flip(0).split(16))))


def test_a_twin_that_is_more_exact_than_the_kernel_raises_no_alarm():
    def exact(x, weight):
        wide = torch.promote_types(x.dtype, torch.float32)
        return plain_rms_norm(x.to(wide), weight.to(wide)).to(x.dtype)

    assert check(rms_norm(), *rms_norm_inputs(), twin=exact)


@pytest.mark.parametrize(("dtype", "factor"), [(torch.bfloat16, 1.03), (torch.float16, 1.005), (torch.float32, 1.001)])
def test_a_small_systematic_error_is_named_with_its_factor(dtype, factor):
    (finding,) = judged(rms_norm(dx=times(factor)), dtype).findings
    assert (finding.kind, finding.argument, finding.region) == ("wrong-gradient", "x", "the whole array")
    assert float(finding.message.split()[3]) == pytest.approx(factor, abs=(factor - 1) / 5)


@pytest.mark.parametrize(
    ("where", "region"),
    [
        (np.s_[64:], "rows 64 to 69"),
        (np.s_[17], "row 17"),
        (np.s_[:, 32:], "columns 32 to 47"),
        (np.s_[16:32, 16:32], "rows 16 to 31, columns 16 to 31"),
    ],
)
def test_an_error_in_one_part_is_given_its_region(where, region):
    result = judged(rms_norm(dx=times(0.5, where)))
    (finding,) = result.findings
    assert (finding.argument, finding.region, finding.shape) == ("x", region, (70, 48))
    assert finding.multiple > 20
    assert f"{finding.multiple:.0f} times the expected rounding" in str(result)


def test_a_lost_tile_and_a_nan_get_their_own_kinds():
    assert judged(rms_norm(dx=times(0.0, np.s_[64:]))).findings[0].kind == "zeroed-gradient"
    assert judged(rms_norm(dx=times(np.nan, np.s_[64:]))).findings[0].kind == "nonfinite-gradient"


def test_a_wrong_value_is_found_before_the_gradient():
    (finding,) = judged(rms_norm(value=times(0.5, np.s_[64:]))).findings
    assert (finding.kind, finding.region) == ("wrong-value", "rows 64 to 69")


def test_a_long_sum_in_16_bits_is_a_fault_with_and_without_a_twin():
    assert judged(rms_norm(dweight=summed_in_16_bits), rows=4096, checks=["reverse"]).findings[0].argument == "weight"

    class Scale(torch.autograd.Function):
        @staticmethod
        def forward(ctx, x, weight, by_rows):
            ctx.save_for_backward(x, weight)
            ctx.by_rows = by_rows
            return x * weight

        @staticmethod
        def backward(ctx, dy):
            x, weight = ctx.saved_tensors
            return dy * weight, sum(dy * x) if ctx.by_rows else (dy * x).sum(0), None

    args, options = (randn(4096, 8), randn(8)), {"checks": ["reverse"]}
    assert check(lambda x, weight: Scale.apply(x, weight, False), *args, **options)
    (finding,) = check(lambda x, weight: Scale.apply(x, weight, True), *args, **options).findings
    assert finding.argument == "weight"
    assert "adds it up so coarsely" in finding.message


def test_a_kernel_that_forgets_a_weight_of_ones_is_caught_nearby():
    def forgetful(x, weight):
        return (x * weight).detach() + (x + x.detach() * weight) - (x + x * weight).detach()

    result = check(forgetful, randn(8, 16, dtype=torch.float32), torch.ones(16), twin=torch.mul, checks=["history"])
    assert "at a nearby input" in result.findings[0].message


def test_without_a_twin_an_unresolved_kernel_asks_for_one():
    result = check(lambda x, weight: rms_norm()(x, weight).mean() + 100, *rms_norm_inputs(), checks=["reverse"])
    assert result.status == "inconclusive"
    assert "twin=" in result.reason


def test_a_wrong_twin_is_blamed_and_the_kernel_is_not():
    def wrong(x, weight):
        return plain_rms_norm(with_gradient(times(2.0))(x), weight)

    result = check(rms_norm(), *rms_norm_inputs(), twin=wrong)
    assert result.status == "inconclusive"
    assert result.reason.startswith("The twin is at fault")


def test_a_fault_that_the_twin_shares_is_no_pass():
    def both(x):
        return with_gradient(times(1.1))(x).tanh()

    assert check(both, randn(20), twin=both).status == "inconclusive"


def test_forward_mode_and_second_derivatives_are_compared_too():
    def square(tangent=2.0, frozen=False):
        class Square(torch.autograd.Function):
            @staticmethod
            def forward(x):
                return x * x

            @staticmethod
            def setup_context(ctx, inputs, output):
                ctx.save_for_backward(*inputs)
                ctx.save_for_forward(*inputs)

            @staticmethod
            def backward(ctx, dy):
                (x,) = ctx.saved_tensors
                return (x + (x.detach() if frozen else x)) * dy

            @staticmethod
            def jvp(ctx, dx):
                return tangent * ctx.saved_tensors[0] * dx

        return check(lambda x: Square.apply(x), randn(40), twin=torch.square)

    assert {"forward", "reverse-over-reverse"} <= set(square().checked)
    assert square(tangent=2.2).findings[0].kind == "wrong-tangent"
    assert square(frozen=True).findings[0].kind == "wrong-second-order"


@pytest.mark.parametrize(
    ("twin", "cause"),
    [
        (lambda x, weight: plain_rms_norm(x, weight).T, r"shape \(48, 70\), but the function's has \(70, 48\)"),
        (lambda x, weight: (x, weight), r"the twin returns output\[0\], output\[1\]"),
        (lambda x: x, "the twin raised TypeError"),
        (rms_norm(), "the twin must run in float64"),
        ("plain", "twin"),
    ],
)
def test_a_twin_that_does_not_fit_is_refused(twin, cause):
    with pytest.raises(UsageError, match=cause):
        check(rms_norm(), *rms_norm_inputs(), twin=twin)


class Block(torch.nn.Module):
    def __init__(self, norm):
        super().__init__()
        self.norm, self.linear, self.gain = norm, torch.nn.Linear(48, 48), torch.nn.Parameter(torch.ones(48))

    def forward(self, x):
        return self.norm(self.linear(x), self.gain)


def test_a_twin_model_gets_the_models_parameters_and_keeps_its_own():
    x, twin = randn(70, 48), Block(plain_rms_norm)
    before = copy.deepcopy(twin.state_dict())
    assert check(Block(rms_norm()).bfloat16(), x, twin=twin)
    result = check(Block(rms_norm(dweight=lambda terms: terms[:64].sum(0))).bfloat16(), x, twin=twin)
    assert [finding.argument for finding in result.findings] == ["gain"]
    torch.testing.assert_close(twin.state_dict(), before, rtol=0, atol=0)


def test_unmatched_parameters_are_listed():
    twin = torch.nn.Sequential(torch.nn.Linear(48, 48))
    with pytest.raises(UsageError, match=r"Only the model has: .*gain.* Only the twin has: .*0\.weight"):
        check(Block(rms_norm()), randn(4, 48, dtype=torch.float32), twin=twin)


def test_cases_assertions_and_searches_take_a_twin():
    faulty = rms_norm(dx=times(0.5, np.s_[64:]))
    with pytest.raises(AssertionError, match="rows 64 to 69"):
        gradconform.assert_gradients(faulty, *rms_norm_inputs(), twin=plain_rms_norm)
    declared = gradconform.case(backends=["torch"], twin=plain_rms_norm)(lambda xp: (faulty, rms_norm_inputs()))
    assert run_case(declared, load_backend("torch"), 0).findings[0].region == "rows 64 to 69"
    assert judged(rms_norm(), rows=4, examples=3)


def plain_attention(q, k, v):
    return torch.softmax(q @ k.mT * q.shape[-1] ** -0.5, -1) @ v


def plain_layer_norm(x, weight, bias):
    centred = x - x.mean(-1, keepdim=True)
    return centred * torch.rsqrt((centred * centred).mean(-1, keepdim=True) + 1e-5) * weight + bias


@pytest.mark.parametrize(("factor", "status"), [(1.0, "pass"), (1.05, "fail")])
def test_the_lasting_part_of_a_long_sums_noise_is_allowed_and_a_wrong_factor_is_not(factor, status):
    def kernel(x, weight, bias):
        return functional.layer_norm(x, (1024,), weight, bias.detach() + factor * (bias - bias.detach()))

    args = [randn(*shape, dtype=torch.bfloat16, seed=i) for i, shape in enumerate([(2048, 1024), (1024,), (1024,)])]
    assert check(kernel, *args, twin=plain_layer_norm, wrt=["weight", "bias"], checks=[]).status == status


def plain_convolution(x, weight):
    return (weight.flatten(1) @ functional.unfold(x, 3, padding=1)).unflatten(-1, x.shape[2:])


TARGETS = torch.arange(32) * 7
OPERATORS = {
    "attention": (functional.scaled_dot_product_attention, plain_attention, [(1, 2, 48, 16)] * 3),
    "layer_norm": (lambda x, w, b: functional.layer_norm(x, (64,), w, b), plain_layer_norm, [(128, 64), (64,), (64,)]),
    "conv2d": (lambda x, w: functional.conv2d(x, w, padding=1), plain_convolution, [(2, 4, 8, 8), (8, 4, 3, 3)]),
    "cross_entropy": (
        lambda x: functional.cross_entropy(x, TARGETS),
        lambda x: (x.logsumexp(-1) - x[torch.arange(32), TARGETS]).mean(),
        [(32, 256)],
    ),
}


@pytest.mark.parametrize("dtype", NARROW)
@pytest.mark.parametrize("name", OPERATORS)
def test_torchs_own_operators_pass_and_fail_with_an_error_of_five_percent(name, dtype):
    operator, twin, shapes = OPERATORS[name]
    args, spoil = [randn(*shape, dtype=dtype, seed=i) for i, shape in enumerate(shapes)], with_gradient(times(1.05))
    assert (result := check(operator, *args, twin=twin, checks=["value"])), result
    assert check(lambda x, *rest: operator(spoil(x), *rest), *args, twin=twin, checks=["value"]).status == "fail"


@pytest.mark.parametrize("dtype", [jnp.bfloat16, jnp.float16])
@pytest.mark.slow
def test_jaxs_attention_passes_and_fails_with_an_error_of_five_percent(dtype):
    def plain(q, k, v):
        return jnp.einsum("bhts,bshd->bthd", jax.nn.softmax(jnp.einsum("bthd,bshd->bhts", q, k) / 4), v)

    spoil = jax.custom_vjp(lambda x: x)
    spoil.defvjp(lambda x: (x, None), lambda _, dy: (dy * 1.05,))
    args = [jnp.asarray(a, dtype) for a in np.random.default_rng(0).normal(size=(3, 1, 48, 2, 16))]
    assert (result := check(jax.nn.dot_product_attention, *args, twin=plain, checks=["value"])), result
    faulty = check(lambda q, k, v: jax.nn.dot_product_attention(q, spoil(k), v), *args, twin=plain, checks=["value"])
    assert [finding.argument for finding in faulty.findings] == ["k"]


def test_a_jax_model_takes_a_twin_model():
    import equinox

    class Layer(equinox.Module):
        weight: jax.Array
        leak: float = equinox.field(static=True, default=0.0)

        def __call__(self, x):
            return jnp.tanh(x @ (self.weight + self.leak * (self.weight - jax.lax.stop_gradient(self.weight))))

    x, weight = (jnp.asarray(a, jnp.bfloat16) for a in np.random.default_rng(0).normal(size=(2, 16, 16)) / 2)
    twin, options = Layer(jnp.zeros((16, 16))), {"checks": ["value"]}
    assert (result := check(Layer(weight), x, twin=twin, **options)), result
    assert [finding.argument for finding in check(Layer(weight, 0.1), x, twin=twin, **options).findings] == ["weight"]


def test_a_jax_twin_in_16_bits_is_not_blamed_for_the_rounded_constants_of_its_own_rules():
    x = jnp.linspace(-2, 2, 12, dtype=jnp.bfloat16)
    assert gradconform.check(jax.lax.erf, x, twin=jax.lax.erf, checks=["value"])
