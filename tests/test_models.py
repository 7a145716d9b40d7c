"""Real models, the user's state afterwards, and what is particular to torch and jax."""

import copy

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import pytest
import torch
from torch import nn
from torch.utils.checkpoint import checkpoint

from gradconform import UsageError, check


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(0)


def network(*middle):
    return nn.Sequential(nn.Linear(3, 5), *middle, nn.Tanh(), nn.Linear(5, 2))


class DetachedBias(nn.Linear):
    def forward(self, x):
        return nn.functional.linear(x, self.weight, self.bias.detach())

    def loss(self, x):
        return self(x).square().sum()


class Checkpointed(nn.Module):
    def __init__(self):
        super().__init__()
        self.layer = nn.Linear(5, 5)

    def forward(self, x):
        return checkpoint(lambda x: self.layer(x).sin(), x, use_reentrant=False)


class Recurrent(nn.GRU):
    def forward(self, x):
        return super().forward(x)[0]


class CachedWeight(nn.Linear):
    def forward(self, x):
        if not hasattr(self, "squared"):
            self.squared = self.weight.detach() ** 2
        return x @ (self.squared + 2 * self.weight.detach() * (self.weight - self.weight.detach())).T


@pytest.mark.parametrize("dtype", [torch.float64, torch.float32, torch.bfloat16])
@pytest.mark.parametrize("middle", [nn.ReLU, nn.GELU, Checkpointed, lambda: nn.LayerNorm(5), lambda: Recurrent(5, 5)])
def test_a_correct_module_passes(middle, dtype):
    result = check(network(middle()).to(dtype), torch.randn(4, 3, dtype=dtype))
    assert result.status == "pass", str(result)


def test_a_parameter_is_named_as_the_module_names_it():
    model, x = network(DetachedBias(5, 5)), torch.randn(4, 3)
    assert [(f.kind, f.argument) for f in check(model, x).findings] == [("zeroed-gradient", "1.bias")]
    assert check(lambda net, x: net(x), model, x).findings[0].argument == "net.1.bias"
    assert check(model[1].loss, torch.randn(5)).findings[0].argument == "bias"
    assert check(model, x, ignore="1.bias").status == "pass"
    model[1].bias.requires_grad_(False)
    assert check(model, x).status == "pass"


def test_tied_weights_and_integer_inputs():
    model = nn.Sequential(nn.Embedding(7, 4), nn.Linear(4, 7, bias=False))
    model[1].weight = model[0].weight
    assert check(model, torch.tensor([1, 4, 4])).status == "pass"


def test_a_cache_on_the_module_is_found_and_not_left_behind():
    model = CachedWeight(3, 2, bias=False).double()
    assert check(model, torch.randn(3).double()).findings[0].kind == "stale-value"
    assert not hasattr(model, "squared")


def test_dropout_passes_in_training_and_in_evaluation_mode():
    model, x = network(nn.Dropout()), torch.randn(4, 3)
    assert check(model, x).status == "pass"
    assert check(model.eval(), x).status == "pass"


@pytest.mark.parametrize("stop_at", [None, 1, 30])
def test_the_users_state_is_as_it_was(stop_at):
    model, x = network(nn.BatchNorm1d(5)), torch.randn(4, 3, requires_grad=True)
    model(x).sum().backward()
    calls = []

    def interrupt(*_):
        calls.append(torch.rand(1))
        if len(calls) == stop_at:
            raise KeyboardInterrupt

    model.register_forward_hook(interrupt)
    tensors, state = [x, *model.parameters()], copy.deepcopy(model.state_dict())
    gradients, generator = [tensor.grad.clone() for tensor in tensors], torch.get_rng_state()
    if stop_at:
        with pytest.raises(KeyboardInterrupt):
            check(model, x)
    else:
        assert check(model, x).status == "pass"
    assert all(now is before for now, before in zip([x, *model.parameters()], tensors, strict=True))
    torch.testing.assert_close(model.state_dict(), state, rtol=0, atol=0)
    torch.testing.assert_close([tensor.grad for tensor in tensors], gradients, rtol=0, atol=0)
    assert torch.equal(torch.get_rng_state(), generator)
    assert torch.get_default_dtype() == torch.float32


@pytest.mark.parametrize("mode", [torch.no_grad, torch.inference_mode])
def test_it_works_where_gradients_are_switched_off(mode):
    with mode():
        assert check(torch.sin, torch.randn(3)).status == "pass"
        assert not torch.is_grad_enabled()


def test_strides_reach_the_function():
    seen = set()
    views = torch.randn(4, 6).double().T[::2], torch.randn(1).double().expand(4)
    assert check(lambda a, v: seen.add(a.stride()) or a @ v, *views, checks=["history"]).status == "pass"
    assert seen == {(2, 6)}


def cube(batching_factor=1.0, decorate=lambda backward: backward):
    class Cube(torch.autograd.Function):
        @staticmethod
        def forward(x):
            return x**3

        @staticmethod
        def setup_context(ctx, inputs, output):
            ctx.save_for_backward(*inputs)
            ctx.save_for_forward(*inputs)

        @staticmethod
        @decorate
        def backward(ctx, g):
            return 3 * g * ctx.saved_tensors[0] ** 2

        @staticmethod
        def jvp(ctx, t):
            return 3 * t * ctx.saved_tensors[0] ** 2

        @staticmethod
        def vmap(info, dims, x):
            return batching_factor * Cube.apply(x), dims[0]

    return Cube.apply


def test_a_correct_function_is_not_blamed_for_nested_forward_mode():
    result = check(cube(), torch.randn(3).double(), all_modes=True)
    assert result.status == "pass"
    assert [probe for probe in result.not_checked if "-over-" in probe] == ["forward-over-forward"]


def test_once_differentiable_means_no_second_order():
    result = check(cube(decorate=torch.autograd.function.once_differentiable), torch.randn(3).double())
    assert result.status == "pass"
    assert "once_differentiable" in result.not_checked["reverse-over-reverse"]


def test_a_custom_op_is_not_blamed_for_the_tangent_that_torch_drops():
    @torch.library.custom_op("gradconform_tests::double", mutates_args=())
    def double(x: torch.Tensor) -> torch.Tensor:
        return 2 * x

    double.register_autograd(lambda ctx, g: 2 * g)
    x = torch.randn(3).double()
    result = check(lambda x: double(x).sin(), x)
    assert result.status == "pass"
    assert "drops its tangent" in result.not_checked["forward"]
    assert check(lambda x: double(x).sin(), x, all_modes=True).findings[0].kind == "wrong-tangent"


def test_a_wrong_batching_rule_for_the_value():
    (finding,) = check(cube(batching_factor=2.0), torch.randn(3).double()).findings
    assert (finding.kind, finding.observed_by) == ("wrong-value", "under vmap")


def test_a_wrong_batching_rule_for_the_gradient():
    scale = jax.custom_batching.custom_vmap(lambda g: 2 * g)
    scale.def_vmap(lambda size, batched, g: (2 * g[::-1], True))
    double = jax.custom_vjp(lambda x: 2 * x)
    double.defvjp(lambda x: (2 * x, None), lambda _, g: (scale(g),))
    (finding,) = check(double, jnp.arange(3.0), checks=["batched"]).findings
    assert (finding.kind, finding.observed_by) == ("wrong-gradient", "under vmap")


def test_each_torch_backend_batches_cotangents_its_own_way():
    """In torch 2.13, `torch.func.jacrev` of `cdist` is wrong, and a vectorised `autograd` Jacobian is right."""
    points = torch.randn(3, 2).double(), torch.randn(4, 2).double()
    assert "batched cotangents" in check(torch.cdist, *points).checked
    (finding,) = check(torch.cdist, *points, backend="torch-func").findings
    assert (finding.kind, finding.observed_by) == ("wrong-gradient", "under vmap")


def test_an_equinox_model_is_a_pytree_and_x64_stays_off():
    model, x = eqx.nn.MLP(3, 2, 4, 1, jnp.tanh, key=jax.random.key(0)), jnp.arange(3.0)
    result = check(model, x)
    assert (result.status, result.backend) == ("pass", "jax")
    assert "float64 reference" in result.checked

    def stopped(model, x):
        return eqx.tree_at(lambda m: m.layers[0].bias, model, replace_fn=jax.lax.stop_gradient)(x)

    assert [finding.argument for finding in check(stopped, model, x).findings] == ["model.layers[0].bias"]
    assert jnp.ones(1).dtype == jnp.float32


def test_a_loop_that_compiles_in_every_call_is_differenced_under_jit():
    calls = []

    def stopped(x):
        calls.append(1)
        return jax.lax.scan(lambda h, _: (jnp.sin(h) + jax.lax.stop_gradient(h), None), x, length=2)[0]

    assert check(stopped, jnp.array(0.3), checks=[]).findings[0].kind == "wrong-gradient"
    assert len(calls) < 60  # one ladder alone would take that many


def test_a_random_key_is_passed_through():
    result = check(lambda x, key: x * jax.random.normal(key, (3,)), jnp.arange(3.0), jax.random.key(1))
    assert result.status == "pass"


def test_numpy_arguments_become_the_named_backends_arrays():
    assert check(jnp.sin, np.arange(3.0), backend="jax").status == "pass"
    assert check(torch.sin, 0.5, backend="torch").status == "pass"


def test_arrays_of_two_frameworks_are_refused():
    with pytest.raises(UsageError, match="mix arrays of"):
        check(lambda a, b: a, torch.ones(2), jnp.ones(2))


def test_a_random_draw_that_jit_keeps_is_named():
    def noisy(x):
        return x * np.random.rand(3).astype(np.float32)

    assert check(noisy, jnp.ones(3), checks=["value"])
    (finding,) = check(noisy, jnp.ones(3), backend="jax-jit").findings
    assert (finding.kind, "keeps one draw" in finding.advice) == ("wrong-value", True)


@pytest.mark.parametrize(("factor", "status"), [(1.0, "pass"), (2.0, "fail")])
def test_a_layer_before_one_that_starts_at_zero_is_judged_at_nearby_weights(factor, status):
    def low_rank(a, b):
        return x @ (factor * a + (1 - factor) * a.detach()) @ b

    x = torch.randn(4, 6)
    assert check(low_rank, torch.randn(6, 2), torch.zeros(2, 3), checks=["history"]).status == status
