"""A plain mismatch is settled in few calls, and nothing that only looks like one is."""

import numpy as np
import pytest
import torch

import gradconform
from gradconform.core.numerics.limits import MOST_ALONE

X = np.array([0.7, 1.3])


def value(x):
    return np.sin(x[0]) * np.exp(x[1])


def gradient(x):
    return np.array([np.cos(x[0]), np.sin(x[0])]) * np.exp(x[1])


@pytest.mark.parametrize(
    ("factors", "kind"), [([1, 1.02], "wrong-gradient"), ([1, -1], "wrong-gradient"), ([1, 0], "zeroed-gradient")]
)
def test_a_plain_fault_takes_under_a_hundred_calls(factors, kind):
    result = gradconform.check(value, X, gradient=lambda x: gradient(x) * factors)
    (finding,) = result.findings
    assert result.calls < 100
    assert (finding.kind, finding.index) == (kind, (1,))
    assert finding.expected == pytest.approx(gradient(X)[1], abs=finding.bound)
    assert len(finding.curve) >= 9


@pytest.mark.parametrize(("factor", "status"), [(1.0, "pass"), (1.02, "fail")])
def test_the_curvature_of_a_steep_entry_is_no_noise_in_the_others(factor, status):
    x, factors = np.array([0.999999, -0.3, 0.5]), np.array([1, factor, 1])
    result = gradconform.check(lambda x: -np.log(1 - x * x).sum(), x, gradient=lambda x: factors * 2 * x / (1 - x * x))
    assert result.status == status, str(result)


LOOKALIKES = {
    "a tie": (lambda x: np.median(x), np.ones(3), lambda x: (middle := x == np.median(x)) / middle.sum()),
    "a staircase on a slope": (lambda x: np.sum(x + np.round(50 * x) / 50), X + 0.004, lambda x: np.full(2, 2.0)),
    "a ripple": (lambda x: np.sum(x + 1e-10 * np.sin(1e10 * x)), X, lambda x: 1 + np.cos(1e10 * x)),
    "a narrow step": (
        lambda x: np.sum(x + 1e-10 * np.tanh(1e10 * (x - X))),
        X,
        lambda x: 2 - np.tanh(1e10 * (x - X)) ** 2,
    ),
}


@pytest.mark.parametrize("name", LOOKALIKES)
def test_a_lookalike_is_no_fault(name):
    fn, x, right = LOOKALIKES[name]
    result = gradconform.check(fn, x, gradient=right)
    assert result.status in ("pass", "inconclusive"), str(result)


@pytest.mark.parametrize(("shift", "status"), [(0.0, "inconclusive"), (0.1, "pass")])
def test_three_points_see_a_kink_that_a_central_difference_would_agree_with(shift, status):
    x = torch.linspace(1, 2, 1000)
    kink = x[7].item() + shift
    assert gradconform.check(lambda x: x.sum() + (x[7] - kink).abs(), x, checks=[]).status == status


@pytest.mark.parametrize("count", [2, 3, 4, 5])
@pytest.mark.parametrize("left_out", [0, -1])
def test_a_cache_whose_key_leaves_out_one_argument_is_found(count, left_out):
    kept = {}

    def fn(*xs):
        key = [x.tolist() for x in xs]
        del key[left_out]
        if kept.get("key") != key:
            kept.update(key=key, offset=xs[left_out].detach().clone())
        return sum(xs) + kept["offset"]

    result = gradconform.check(fn, *(torch.full((2,), i + 1.0, dtype=torch.float64) for i in range(count)))
    assert result.status == "fail"
    assert result.findings[0].kind == "stale-value" or count > MOST_ALONE  # Beyond that, a later check finds it.


def test_an_array_whose_gradient_cancels_costs_no_samples_of_noise():
    torch.manual_seed(0)
    query, key, x = torch.nn.Linear(96, 96), torch.nn.Linear(96, 96), torch.randn(12, 96)
    checks = ["history", "forward", "batched"]
    result = gradconform.check(lambda x: ((query(x) @ key(x).T).softmax(-1) @ x).square().mean(), x, checks=checks)
    assert "key.bias" in " ".join(result.notes)
    assert result.calls < 60


def tanh_rule(is_stopped):
    class Tanh(torch.autograd.Function):
        @staticmethod
        def forward(ctx, x):
            ctx.save_for_backward(x)
            return x.tanh()

        @staticmethod
        def backward(ctx, cotangent):
            (x,) = ctx.saved_tensors
            return cotangent * (1 - (x.detach() if is_stopped else x).tanh() ** 2)

    return Tanh.apply


@pytest.mark.parametrize(("is_stopped", "kinds"), [(True, ["wrong-second-order"]), (False, [])])
def test_a_second_derivative_is_judged_in_the_one_entry_that_is_not_saturated(is_stopped, kinds):
    tanh, x = tanh_rule(is_stopped), torch.cat([torch.linspace(500, 1500, 143), torch.tensor([0.4])])
    result = gradconform.check(lambda x: tanh(x).mean() + 0.01 * x.square().sum(), x)
    assert [finding.kind for finding in result.findings] == kinds
    assert "reverse-over-reverse" in result.checked


@pytest.mark.parametrize(("is_stopped", "kinds"), [(True, ["wrong-second-order"]), (False, [])])
def test_a_faint_curvature_is_judged_beside_a_gradient_that_is_large_in_its_own_units(is_stopped, kinds):
    tanh = tanh_rule(is_stopped)

    def gated(weight, gate, x):
        return (x + gate * tanh(x * weight / 2000)).abs().sum()

    args = (torch.tensor(values, dtype=torch.float64) for values in (760.0, 3e-6, [4.6, -1.3]))
    result = gradconform.check(gated, *args)
    assert [finding.kind for finding in result.findings] == kinds
    assert "reverse-over-reverse" in result.checked


def test_a_function_with_nothing_to_widen_costs_no_call_to_find_that_out():
    dtypes = torch.float32, torch.float64
    narrow, wide = (gradconform.check(torch.sin, torch.linspace(0.1, 1, 5, dtype=dtype)).calls for dtype in dtypes)
    assert narrow == wide + 1  # the gradient in float64
