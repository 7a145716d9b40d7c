"""Twins in another framework, twins with another layout of weights, and the submodule at which two models differ."""

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import pytest
import torch
import torch.nn.functional as F
from torch import nn

import gradconform
from gradconform import UsageError, check
from gradconform.run.runner import run_case

QUICK = {"checks": ["value"]}


def normal(*shape):
    return torch.randn(shape, generator=torch.Generator().manual_seed(sum(shape)))


class Block(nn.Module):
    def __init__(self, approximate="none"):
        super().__init__()
        self.up, self.act, self.down = nn.Linear(4, 6), nn.GELU(approximate), nn.Linear(6, 4)

    def forward(self, x):
        return x + self.down(self.act(self.up(x)))


class Net(nn.Module):
    def __init__(self, second="none"):
        super().__init__()
        torch.manual_seed(0)
        self.blocks = nn.ModuleList([Block(), Block(second)])

    def forward(self, x):
        for block in self.blocks:
            x = block(x)
        return x


class JaxBlock(eqx.Module):
    up: eqx.nn.Linear
    down: eqx.nn.Linear

    def __init__(self):
        self.up, self.down = eqx.nn.Linear(4, 6, key=jax.random.key(0)), eqx.nn.Linear(6, 4, key=jax.random.key(1))

    def __call__(self, x):
        return x + jax.vmap(self.down)(jax.nn.gelu(jax.vmap(self.up)(x), approximate=False))


class JaxNet(eqx.Module):
    blocks: list = eqx.field(default_factory=lambda: [JaxBlock(), JaxBlock()])

    def __call__(self, x):
        for block in self.blocks:
            x = block(x)
        return x


class Fused(nn.Module):
    def __init__(self):
        super().__init__()
        self.both = nn.Parameter(normal(6, 4))

    def forward(self, x):
        gate, up = (x @ self.both.T).chunk(2, -1)
        return gate.tanh() * up


class Apart(nn.Module):
    def __init__(self):
        super().__init__()
        self.gate, self.up = nn.Linear(4, 3, bias=False), nn.Linear(4, 3, bias=False)

    def forward(self, x):
        return self.gate(x).tanh() * self.up(x)


def split(weights):
    return {"gate.weight": weights["both"][:3], "up.weight": weights["both"][3:]}


@pytest.mark.parametrize(("ddof", "kinds"), [(1, []), (0, ["wrong-value"])])
def test_a_jax_function_is_held_to_its_torch_original(ddof, kinds):
    x, rows = jnp.asarray(normal(5, 6).numpy(), jnp.bfloat16), jnp.array([4, 0, 2])
    result = check(
        lambda x, rows: x[rows].astype(jnp.float32).std(-1, ddof=ddof).astype(x.dtype),
        *(x, rows),
        twin=lambda x, rows: x.std(-1).take(rows),
        twin_backend="torch",
        **QUICK,
    )
    assert [finding.kind for finding in result.findings] == kinds
    assert bool(result) == (not kinds)


@pytest.mark.parametrize(("stop", "kinds"), [(torch.clone, []), (torch.detach, ["wrong-gradient"])])
def test_a_port_with_the_same_value_is_held_to_the_original_gradient(stop, kinds):
    def original(x):
        return {"b": jnp.sin(x) * x, "a": x.sum()}

    port, x = lambda x: {"b": stop(x).sin() * x, "a": x.sum()}, normal(3).double()
    result = check(port, x, twin=jax.jit(original), twin_backend="jax", checks=["value", "forward"])
    assert [finding.kind for finding in result.findings] == kinds
    assert kinds or "forward" in result.checked
    assert not jax.config.jax_enable_x64


def test_modules_of_two_frameworks_are_matched_by_name_and_the_first_that_differs_is_named():
    assert check(Net(), normal(3, 4), twin=JaxNet(), twin_backend="jax", **QUICK)
    finding = check(Net("tanh"), normal(3, 4), twin=JaxNet(), twin_backend="jax", **QUICK).findings[0]
    assert finding.kind == "wrong-value"
    assert "The first submodule that differs from the twin's is blocks.1.act." in finding.message


def test_a_jax_model_is_held_to_a_torch_one_that_gets_its_own_weights_back():
    twin, x = Net("tanh"), jnp.asarray(3 * normal(3, 4).numpy())
    before = dict(twin.named_parameters())
    finding = check(JaxNet(), x, twin=twin, twin_backend="torch", **QUICK).findings[0]
    assert "differs from the twin's is blocks[1]." in finding.message
    assert all(before[name] is parameter for name, parameter in twin.named_parameters())


def test_where_only_gradients_differ_the_last_submodule_with_a_wrong_one_is_named():
    model = Net()
    model.blocks[1].act.register_forward_hook(lambda _, __, y: y.detach() + 0.5 * (y - y.detach()))
    assert (
        "gradient differs from the twin's is blocks.1.up." in check(model, normal(3, 4), twin=Net()).findings[0].message
    )


def test_a_twin_that_is_no_model_gets_the_converted_weights_first():
    def original(params, x):
        return jnp.tanh(x @ params["gate"]) * (x @ params["up"])

    def convert(weights):
        return {"gate": weights["both"][:3].T, "up": weights["both"][3:].T}

    assert check(Fused(), normal(2, 4), twin=original, twin_backend="jax", twin_weights=convert, **QUICK)
    with pytest.raises(UsageError, match="Give twin_weights="):
        check(Fused(), normal(2, 4), twin=original, twin_backend="jax")


def test_the_weights_of_a_function_with_no_model_are_its_first_argument():
    def port(params, x):
        return (x - 0.5) / 2 * params["gain"]

    twin = nn.BatchNorm1d(3, eps=1e-12).eval()
    twin.bias.requires_grad_(False), twin.running_mean.fill_(0.5), twin.running_var.fill_(4.0)
    args = {"gain": jnp.array([0.5, 1.5, -1.0])}, jnp.asarray(normal(2, 3).numpy())
    options = {"twin": twin, "twin_backend": "torch", "twin_weights": lambda given: {"weight": given['params["gain"]']}}
    assert check(port, *args, **options, **QUICK)


@pytest.mark.parametrize(("order", "status"), [(slice(None), "pass"), (slice(None, None, -1), "fail")])
def test_fused_projections_are_held_to_separate_ones(order, status):
    def convert(weights):
        return dict(zip(list(split(weights))[order], split(weights).values(), strict=True))

    result = check(Fused(), normal(2, 4), twin=Apart(), twin_weights=convert)
    assert result.status == status
    assert status == "fail" or "reverse-over-reverse" in result.checked


@pytest.mark.parametrize(
    ("convert", "words"),
    [
        (lambda given: {"gate.weight": given["both"][:3]}, "does not give: up.weight"),
        (lambda given: split(given) | {"down.weight": given["both"]}, "does not have: down.weight"),
        (lambda given: split(given) | {"up.weight": given["both"]}, r"up.weight the shape \(6, 4\), but .* \(3, 4\)"),
        (lambda given: given["fused"], "raised KeyError: 'fused'. The weights are: both"),
        (lambda given: split({"both": given["both"].detach()}), "does not pass on both"),
        (lambda given: split({"both": given["both"].numpy()}), "the operations of torch"),
    ],
)
def test_a_converter_that_does_not_fit_is_an_error_that_names_the_weight(convert, words):
    with pytest.raises(UsageError, match=words):
        check(Fused(), normal(2, 4), twin=Apart(), twin_weights=convert)


def test_a_weight_with_no_gradient_yet_is_not_taken_for_one_that_the_converter_drops():
    class LowRank(nn.Module):
        def __init__(self):
            super().__init__()
            self.a, self.b = nn.Parameter(normal(2, 4)), nn.Parameter(torch.zeros(3, 2))

        def forward(self, x):
            return F.linear(F.linear(x, self.a), self.b)

    merged = {"twin": nn.Linear(4, 3, bias=False), "twin_weights": lambda given: {"weight": given["b"] @ given["a"]}}
    assert check(LowRank(), normal(5, 4), **merged, **QUICK)


def test_frameworks_that_choose_differently_at_a_kink_are_shown_side_by_side():
    x = torch.tensor([0.0, 1.0, -1.0])
    result = check(
        lambda x: x.clamp(min=0).sum(), x, twin=lambda x: jnp.maximum(x, 0).sum(), twin_backend="jax", **QUICK
    )
    assert not result
    assert "twin" in str(result)


@pytest.mark.parametrize("backend", ["torch", "autograd"])
def test_a_case_takes_a_twin_of_any_framework(backend):
    @gradconform.case(twin=torch.sin, twin_backend="torch", **QUICK)
    def sine(xp):
        return xp.sin, (np.array([0.3, 1.1]),)

    assert "twin: value" in run_case(sine, backend).checked


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"twin_backend": "jax"}, "give twin= too"),
        ({"twin": jnp.sin, "twin_backend": "theano"}, "unknown backend 'theano'"),
        ({"twin": jnp.sum, "twin_backend": "jax"}, r"has shape \(\), but the function's has \(3,\)"),
        ({"twin": torch.sin, "twin_backend": "jax"}, "the twin raised TypeError"),
    ],
)
def test_a_twin_that_does_not_fit_is_an_error(options, words):
    with pytest.raises(UsageError, match=words):
        check(torch.sin, normal(3), **options)
