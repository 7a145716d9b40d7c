"""Hand-written adjoint and tangent models, nested arrays of any framework, and adaptive solvers."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import torch
from scipy.integrate import solve_ivp

from gradconform import check

MATRIX, X = np.random.default_rng(0).normal(size=(4, 5)), np.linspace(0.2, 1.0, 5)


def model(x, gain):
    return np.tanh(gain * MATRIX @ x)


def pull(x, cotangent, gain):
    cotangent *= 1 - model(x, gain) ** 2  # Adjoint codes often work in place.
    return gain * MATRIX.T @ cotangent


def push(x, tangent, gain):
    return (1 - model(x, gain) ** 2) * (gain * MATRIX @ tangent)


def off(product):
    return lambda *args: 1.02 * product(*args)


def test_an_adjoint_and_its_tangent_model_pass():
    result = check(model, X, 0.5, vjp=pull, jvp=push)
    assert result
    assert {"dot product", "reverse", "forward"} <= set(result.checked)
    assert not result.not_checked


@pytest.mark.parametrize(
    ("options", "kind", "label"),
    [
        ({"vjp": off(pull), "jvp": push}, "wrong-gradient", "vjp="),
        ({"vjp": pull, "jvp": off(push)}, "wrong-tangent", "jvp="),
        ({"vjp": off(pull), "jvp": off(push)}, "wrong-gradient", "vjp="),
        ({"vjp": off(pull)}, "wrong-gradient", "vjp="),
        ({"jvp": off(push)}, "wrong-tangent", "jvp="),
    ],
)
def test_differences_say_which_product_is_wrong(options, kind, label):
    finding = check(model, X, 0.5, **options).findings[0]
    assert (finding.kind, finding.observed_by) == (kind, label)


@pytest.mark.parametrize("options", [{"vjp": pull}, {"jvp": push}])
def test_either_product_passes_alone(options):
    assert check(model, X, 0.5, **options)


def test_the_dot_product_test_needs_only_one_call():
    result = check(model, X, 0.5, vjp=off(pull), jvp=push, budget=1)
    assert "The dot-product test fails" in result.findings[0].message
    assert check(model, X, 0.5, vjp=pull, jvp=push, budget=1).status == "inconclusive"


@pytest.mark.parametrize(("name", "kind"), [("vjp", "wrong-gradient"), ("jvp", "wrong-tangent")])
def test_a_product_of_the_wrong_shape_is_a_finding(name, kind):
    finding = check(model, X, 0.5, **{"vjp": pull, "jvp": push, name: lambda x, seed, gain: seed}).findings[0]
    assert finding.kind == kind
    assert "must have shape" in finding.message


@pytest.mark.parametrize("array", [np.array, torch.tensor, lambda x: torch.tensor(x).bfloat16(), jnp.array])
@pytest.mark.parametrize("factor", [2, 3])
def test_a_gradient_takes_nested_arrays_of_any_framework(array, factor):
    def loss(params, data):
        return (params["layer"][0] * data * params["layer"][1] ** 2).sum() + params["bias"]

    def gradient(params, data):
        (a, b), _ = params.values()
        return {"bias": 1.0, "layer": (data * b**2, factor * a * data * b)}

    params = {"layer": [array([0.5, 1.5]), array([0.75, -1.25])], "bias": array(0.25)}
    result = check(loss, params, array([2.0, 3.0]), gradient=gradient)
    assert [finding.argument for finding in result.findings] == ['params["layer"][1]'] * (factor == 3)
    assert result.status == ("pass" if factor == 2 else "fail")


def test_a_gradient_that_lacks_an_array_names_it():
    result = check(lambda p: p["a"] @ p["b"], {"a": X, "b": X}, gradient=lambda p: {"a": p["b"]})
    assert "The gradient has nothing for b" in result.findings[0].message


def test_every_kind_of_derivative_takes_a_pytree():
    def outputs(p):
        return {"y": jnp.sin(p["a"]) * p["b"], "z": p["a"].sum()}

    def loss(p):
        return outputs(p)["y"].sum()

    p, gradient = {"a": jnp.array([0.3, 1.1]), "b": jnp.array(0.7)}, jax.grad(loss)
    products = {"vjp": lambda p, w: jax.vjp(outputs, p)[1](w), "jvp": lambda p, v: jax.jvp(outputs, (p,), (v,))[1]}
    second = {"hessian": jax.jit(jax.hessian(loss)), "hessp": lambda p, v: jax.jvp(gradient, (p,), (v,))[1]}
    assert check(outputs, p, **products, checks=[])
    assert check(outputs, p, jacobian=jax.jit(jax.jacobian(outputs)), checks=[])
    assert {"hessian", "hessp"} <= set(check(loss, p, gradient=gradient, **second, checks=[]).checked)


def test_a_gradient_may_use_the_framework_and_be_for_a_model():
    def loss(layer, x):
        return layer(x).tanh().sum()

    def gradient(layer, x):
        names, parameters = zip(*layer.named_parameters(), strict=True)
        return dict(zip(names, torch.autograd.grad(loss(layer, x), parameters), strict=True))

    assert check(loss, torch.nn.Linear(3, 2), torch.ones(3) / 2, gradient=gradient).resolution.keys() == {
        "layer.weight",
        "layer.bias",
    }


def oscillator(method, tolerance, factor):
    def solve(field, span, start):
        return solve_ivp(field, span, start, method, rtol=tolerance, atol=tolerance / 100, dense_output=True)

    def path(p):
        return solve(lambda _, y: [y[1], p[0] * (1 - y[0] ** 2) * y[1] - p[1] * y[0]], (0, 3), [1.0, 0.0]).sol

    def gradient(p):
        def backward(t, state):
            (x, v), (a, b) = at(t), state[:2]
            return [(2 * p[0] * x * v + p[1]) * b, -a - p[0] * (1 - x**2) * b, -factor * b * (1 - x**2) * v, b * x]

        at = path(p)
        return solve(backward, (3, 0), [*(at(3) - 0.5), 0, 0]).y[2:, -1]

    return check(lambda p: np.sum((path(p)(3) - 0.5) ** 2) / 2, [0.8, 1.3], gradient=gradient, budget=40)


@pytest.mark.parametrize(("method", "tolerance"), [("RK45", 1e-6), ("DOP853", 1e-6), ("LSODA", 1e-9)])
def test_an_adaptive_solvers_adjoint_is_decided_within_a_small_budget(method, tolerance):
    result = oscillator(method, tolerance, 1.0)
    assert result
    assert result.resolution["p"] <= 1e-3
    assert oscillator(method, tolerance, 1.5).status == "fail"


@pytest.mark.parametrize(("factor", "status"), [(1.0, "pass"), (1.02, "fail")])
def test_a_tangent_model_that_always_returns_float32_is_not_blamed_for_our_float64_call(factor, status):
    def tangent(x, seed):
        return (factor * np.cos(x) * seed).astype(np.float32)

    assert check(np.sin, X.astype(np.float32), vjp=lambda x, w: np.cos(x) * w, jvp=tangent).status == status


def test_a_nested_python_number_may_be_complex():
    assert check(lambda p: abs(p["z"]) ** 2, {"z": 1 + 2j}, gradient=lambda p: {"z": 2 * p["z"]})
