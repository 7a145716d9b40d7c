"""Models behind wrappers, and keyword arguments."""

import copy
from functools import partial

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import pytest
import torch

from gradconform import UsageError, check

X = torch.linspace(-1, 1, 6, dtype=torch.float64).reshape(2, 3)


class Net(torch.nn.Module):
    def __init__(self, is_dead=False):
        super().__init__()
        torch.manual_seed(0)
        self.is_dead, self.linear = is_dead, torch.nn.Linear(3, 2, dtype=torch.float64)

    def forward(self, x, scale=1.0):
        bias = self.linear.bias.detach() if self.is_dead else self.linear.bias
        return scale * torch.tanh(x @ self.linear.weight.T + bias)


class JaxNet(eqx.Module):
    weight: jax.Array
    bias: jax.Array
    is_dead: bool = eqx.field(static=True)

    def __call__(self, x, scale=1.0):
        return scale * jnp.tanh(x * self.weight + (jax.lax.stop_gradient(self.bias) if self.is_dead else self.bias))


class Trainer:
    def __init__(self, model):
        self.model = model

    def loss(self, x):
        return self.model(x).sum()


def as_global(model):
    namespace = {"model": model}
    exec(compile("def loss(x): return model(x).sum()", __file__, "exec"), namespace)
    return namespace["loss"]


WRAPPERS = {
    "partial": lambda model: partial(model, scale=2.0),
    "partial's argument": lambda model: partial(lambda net, x: net(x), model),
    "closure": lambda model: lambda x: model(x).sum(),
    "default": lambda model: lambda x, net=model: net(x),
    "global": as_global,
    "attribute": lambda model: Trainer(model).loss,
}
TORCH_WRAPPERS = {
    **WRAPPERS,
    "vmap": torch.vmap,
    "compile": partial(torch.compile, backend="aot_eager"),
    "nested": lambda model: torch.vmap(partial(model, scale=2.0)),
}
JAX_WRAPPERS = {
    **WRAPPERS,
    "vmap": jax.vmap,
    "jit": lambda model: jax.jit(lambda x: model(x)),
    "filter": eqx.filter_jit,
}


@pytest.mark.parametrize("wrap", TORCH_WRAPPERS.values(), ids=TORCH_WRAPPERS)
def test_a_torch_model_is_checked_under_its_own_names(wrap):
    model = Net()
    before = list(model.parameters())
    result = check(wrap(model), X, checks=[])
    assert result
    assert {"linear.weight", "linear.bias"} < set(result.resolution)
    assert "Differentiated: linear.weight, linear.bias" in str(result)
    assert all(new is old for new, old in zip(model.parameters(), before, strict=True))
    finding = check(wrap(Net(is_dead=True)), X, checks=[]).findings[0]
    assert (finding.kind, finding.argument) == ("zeroed-gradient", "linear.bias")


@pytest.mark.parametrize("wrap", JAX_WRAPPERS.values(), ids=JAX_WRAPPERS)
def test_a_jax_model_is_checked_under_its_own_names(wrap):
    x, weight = jnp.array([[0.1, 0.7], [-0.4, 0.2]]), jnp.array([0.5, -1.2])
    result = check(wrap(JaxNet(weight, weight / 3, False)), x, checks=[])
    assert result
    assert {"weight", "bias"} < set(result.resolution)
    finding = check(wrap(JaxNet(weight, weight / 3, True)), x, checks=[]).findings[0]
    assert (finding.kind, finding.argument) == ("zeroed-gradient", "bias")


def test_two_models_are_told_apart_by_their_variables():
    student, teacher = Net(), Net()

    def loss(x):
        return (student(x) - 2 * teacher(x).detach()).square().sum()

    assert check(loss, X, ignore="x").findings[0].argument.startswith("teacher.linear")
    assert list(check(loss, X, ignore=["x", "teacher"]).resolution) == ["student.linear.weight", "student.linear.bias"]


def test_a_model_that_another_one_holds_is_differentiated_once():
    inner = Net()
    outer = torch.nn.Sequential(inner, torch.nn.Tanh())
    weight = inner.linear.weight
    result = check(lambda x: outer(x) * inner(x), X, ignore="x")
    assert (result.status, len(result.resolution), result.notes) == ("pass", 2, ())
    assert inner.linear.weight is weight


def test_a_frozen_model_and_a_plain_array_stay_constant():
    frozen, shift = Net(is_dead=True).requires_grad_(False), torch.ones(2, dtype=torch.float64)
    result = check(lambda x: frozen(x) + shift.detach(), X)
    assert (result.status, list(result.resolution)) == ("pass", ["x"])
    assert "other trainable arrays" not in result.not_checked


def test_a_trainable_tensor_in_the_closure_is_judged():
    temperature = torch.nn.Parameter(torch.tensor(2.0, dtype=torch.float64))
    assert check(lambda x: x / temperature.detach(), X).findings[0].argument == "temperature"
    assert set(check(lambda x: x / temperature, X).resolution) == {"x", "temperature"}


@pytest.mark.parametrize(("is_dead", "status"), [(True, "fail"), (False, "pass")])
def test_a_model_is_judged_beside_a_reference(is_dead, status):
    model = JaxNet(jnp.ones(2), jnp.ones(2), is_dead)
    result = check(lambda x: model(x), jnp.array([0.1, 0.7]), reference=lambda x: np.tanh(x + 1), checks=["value"])
    assert result.status == status


def test_a_function_that_differentiates_its_own_model_still_gets_a_verdict():
    model = Net()
    weight = model.linear.weight

    def penalty(x):
        return torch.autograd.grad(model(x).sum(), weight, create_graph=True)[0].square().sum()

    result = check(penalty, X, checks=[])
    assert result, str(result)
    assert {"x", "linear.weight"} <= set(result.resolution)


def test_a_twin_in_a_closure_gets_the_models_values():
    model = Net()
    plain = copy.deepcopy(model)
    torch.nn.init.zeros_(plain.linear.weight)
    assert check(lambda x: model(x), X, twin=lambda x: plain(x))
    model.is_dead = True
    assert check(lambda x: model(x), X, twin=lambda x: plain(x)).findings[0].argument == "linear.bias"


def test_keywords_are_passed_and_their_arrays_differentiated():
    def loss(x, *, weight, power):
        return (x**power * weight.detach()).sum()

    options = {"kwargs": {"weight": X + 2, "power": 2}}
    assert check(loss, X, **options).findings[0].argument == "weight"
    assert check(loss, X, ignore="weight", **options)
    assert check(Net(), X, kwargs={"scale": 2.0})


def test_a_keyword_given_as_an_option_points_to_kwargs():
    with pytest.raises(UsageError, match="use kwargs="):
        check(Net(), X, scale=2.0)


class Registry:
    weight = torch.tensor([0.3, 1.5, 2.6], requires_grad=True)


def test_an_argument_that_the_function_takes_from_its_closure_is_judged_there():
    weight = Registry.weight
    assert check(lambda w: weight.sin(), weight)
    assert check(lambda w: weight.detach().sin(), weight).findings[0].argument == "w"


def test_an_argument_that_the_function_takes_from_out_of_reach_is_not_confirmed_as_unused():
    result = check(lambda w, x: Registry.weight * x.sin(), Registry.weight, X[0, :1], wrt=(0, 1))
    assert (result.status, "reads the original" in result.reason) == ("inconclusive", True), str(result)


@pytest.mark.parametrize(
    ("read", "status"),
    [
        (lambda w: w.shape[0] + w.size(0) + len(w) + w.ndim + w.requires_grad, "pass"),
        (lambda w: torch.ones(3, dtype=w.dtype, device=w.device, layout=w.layout), "pass"),
        (lambda w: w.tolist()[0], "inconclusive"),
        (lambda w: w.detach(), "inconclusive"),
    ],
    ids=["size", "type", "numbers", "detached"],
)
def test_only_the_values_of_an_original_count_as_reading_it(read, status):
    result = check(lambda w: w.floor() * read(Registry.weight), Registry.weight)
    assert (result.status, "reads the original" in str(result)) == (status, status != "pass"), str(result)
