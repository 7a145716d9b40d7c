"""Functions that work in narrow types inside are resolved as finely as any other, and judged in their own types."""

import pytest
import torch
from problems.kit import normal
from torch import nn
from torch.nn import functional

from gradconform import check
from gradconform.backends.torch.widening import TorchWidening

TOKENS = torch.tensor([3, 14, 1, 5, 9, 2, 6])


def scaled(array, factor, stop):
    """The same value, with its gradient multiplied."""
    return stop(array) + factor * (array - stop(array))


class Decoder(nn.Module):
    """Its norm and its loss work in float32, and the gradient of its query is a thousandth of its head's."""

    def __init__(self, factor=1.0, in_float64=None):
        super().__init__()
        self.factor, self.in_float64 = factor, factor if in_float64 is None else in_float64
        for seed, name in enumerate(["embed", "query", "key", "value", "head"]):
            setattr(self, name, nn.Parameter(0.02 * torch.tensor(normal(16, 16, seed=seed)).float()))
        self.key_bias = nn.Parameter(torch.zeros(16))

    def forward(self, tokens):
        x = self.embed[tokens]
        h = (x.float() * (x.float().square().mean(-1, keepdim=True) + 1e-6).rsqrt()).to(x.dtype)[None, None]
        query = scaled(self.query, self.in_float64 if x.dtype == torch.float64 else self.factor, torch.detach)
        mixed = functional.scaled_dot_product_attention(h @ query, h @ self.key + self.key_bias, h @ self.value)
        return functional.cross_entropy(((x + mixed[0, 0]) @ self.head).float()[:-1], tokens[1:])


@pytest.mark.parametrize(("dtype", "needed"), [(torch.float64, 1e-3), (torch.float32, 1e-3), (torch.bfloat16, 0.1)])
def test_every_array_of_a_sound_model_is_resolved(dtype, needed):
    model = Decoder().to(dtype)
    result = check(model, TOKENS)
    assert result.status == "pass", str(result)
    assert result.resolution.keys() == dict(model.named_parameters()).keys()
    assert max(result.resolution.values()) <= needed


@pytest.mark.parametrize(("dtype", "factor"), [(torch.float32, 0.999), (torch.bfloat16, 0.9), (torch.bfloat16, 0.0)])
def test_a_weak_array_of_a_model_is_named(dtype, factor):
    result = check(Decoder(factor).to(dtype), TOKENS)
    assert [finding.argument for finding in result.findings] == ["query"], str(result)


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
def test_a_fault_that_float64_lacks_is_no_pass(dtype):
    assert check(Decoder(0.7, in_float64=1.0).to(dtype), TOKENS).status in ("fail", "inconclusive")


def noisy_gain(factor):
    """The gradient is what is left of a thousand terms, so bfloat16 scatters it by about 7%."""
    x, c = torch.tensor(normal(1000)).bfloat16(), torch.tensor(normal(1000, seed=1))
    c = (c + (0.8 - c @ x.double()) * x.double() / x.double().square().sum()).float()

    def loss(gain):
        gain = scaled(gain, 1.0 if gain.dtype == torch.float64 else factor, torch.detach)
        return (c * (x * gain)).sum()

    return loss, torch.ones(1, dtype=torch.bfloat16)


def test_a_gradient_that_scatters_too_much_for_one_input_is_confirmed_by_the_mean_over_many():
    def passes(factor):
        return sum(bool(check(*noisy_gain(factor), checks=[], seed=seed)) for seed in range(12))

    assert passes(1.0) >= 9
    assert passes(1.15) == passes(0.85) == 0


def test_a_frozen_layer_that_is_added_to_in_place():
    torch.manual_seed(0)
    frozen, adapter, x = nn.Linear(8, 8).requires_grad_(False), nn.Linear(8, 8), torch.randn(4, 8)

    def loss(adapter):
        h = frozen(x)
        h += adapter(x)
        return h.tanh().float().sum()

    assert max(check(loss, adapter).resolution.values()) < 1e-4


@pytest.mark.parametrize("precision", ["float32", "bfloat16", "autocast"])
def test_a_relu_network_with_constant_data_and_running_statistics(precision):
    torch.manual_seed(0)
    dtype = torch.bfloat16 if precision == "bfloat16" else torch.float32
    layers = nn.Conv2d(3, 4, 3), nn.BatchNorm2d(4), nn.ReLU(), nn.Flatten(), nn.Linear(64, 64), nn.ReLU()
    model, x = nn.Sequential(*layers).to(dtype), torch.randn(4, 3, 6, 6).to(dtype)

    def loss(model):
        with torch.autocast("cpu", enabled=precision == "autocast"):
            return functional.cross_entropy(model(x).float(), torch.arange(4))

    result = check(loss, model)
    assert result.status == "pass", str(result)
    assert "float64 reference" in result.checked


@pytest.mark.parametrize(("left", "right"), [((16, 8), (2, 8, 4)), ((8, 16), (16, 4)), ((2, 4, 8), (8, 16))])
def test_a_grouped_product_has_a_float64_form(left, right):
    def product(a, b):
        return (torch._grouped_mm(a, b, torch.tensor([4, 16], dtype=torch.int32)),)

    a, b = torch.tensor(normal(*left)), torch.tensor(normal(*right))
    (wide,) = TorchWidening(constants=False)(product, ())(a, b)
    assert wide.dtype == torch.float64
    torch.testing.assert_close(wide.float(), product(a.float(), b.float())[0])


@pytest.mark.parametrize(
    "fill",
    [lambda least: torch.full((), least), lambda least: torch.ones(3).new_full((3,), least), torch.scalar_tensor],
    ids=["full", "new_full", "scalar_tensor"],
)
def test_a_mask_that_is_filled_with_the_types_least_number_is_widened(fill):
    result = check(lambda x: torch.max(x, fill(torch.finfo(x.dtype).min)).softmax(0), torch.tensor(normal(3)).float())
    assert result.status == "pass"
    assert "float64 reference" in result.checked


def test_a_float64_function_is_widened_for_a_cast_and_not_for_a_constant():
    x, constant = torch.tensor([0.5, 2.0], dtype=torch.float64), torch.tensor([0.1, 0.7])
    promoted, cast = check(lambda x: (x * constant).sin(), x), check(lambda x: (2 * x.float()).double(), x)
    assert promoted.status == cast.status == "pass"
    assert "float64 reference" not in promoted.checked
    assert "float64 reference" in cast.checked  # These very inputs survive the cast.


@pytest.mark.parametrize(("factor", "status"), [(1, "pass"), (1.001, "fail")])
def test_kinks_near_the_input_take_no_ladder(factor, status):
    x = torch.tensor(normal(50))
    kinks = x + 2e-4
    result = check(lambda x: (scaled(x, factor, torch.detach) - kinks).abs().sin(), x, checks=["value"])
    assert result.status == status
    assert status == "fail" or result.calls < 64  # One ladder takes that many.


def test_a_function_that_refuses_float64_says_so_and_is_still_judged():
    def kernel(x, factor):
        if x.dtype == torch.float64:
            raise TypeError("no float64 kernel")
        return scaled(x, factor, torch.detach).sin()

    x = torch.tensor(normal(50)).float()
    result = check(kernel, x, 1)
    assert result.status == "pass"
    assert (
        result.not_checked["float64 reference"] == "TypeError: no float64 kernel; with twin= the check would be finer"
    )
    assert result.resolution["x"] > check(torch.sin, x).resolution["args[0]"]
    assert check(kernel, x, 1.01).status == "fail"
