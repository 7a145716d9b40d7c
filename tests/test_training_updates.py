"""`check_step` judges the gradient that an optimiser gets, on torch and on jax."""

import jax
import jax.numpy as jnp
import optax
import pytest
import torch
from torch.nn.functional import mse_loss

from gradconform import UsageError, check_step
from gradconform.reports.outcomes import diagnosis


@pytest.fixture
def model():
    torch.manual_seed(0)
    return torch.nn.Sequential(torch.nn.Linear(4, 4), torch.nn.Tanh(), torch.nn.Linear(4, 4))


def loss_of(model):
    x = torch.linspace(-1, 2, 24).view(6, 4).sin().to(model[0].weight.dtype)
    return mse_loss(model(x).float(), x.float().cos())


def backward(model):
    (loss := loss_of(model)).backward()
    return loss


@pytest.mark.parametrize(
    ("parts", "is_in_order", "expected"),
    [(3, True, "pass"), (1, True, "zeroed-gradient"), (3, False, "zeroed-gradient")],
)
def test_every_parameter_must_reach_the_optimiser(model, parts, is_in_order, expected):
    optimiser = torch.optim.SGD(model[:parts].parameters(), 0.1)

    def step(model):
        if not is_in_order:
            optimiser.step()
        loss = backward(model)
        if is_in_order:
            optimiser.step()
        return loss

    assert diagnosis(check_step(step, model)) == expected


@pytest.mark.parametrize("factor", [1.0, 1.02])
@pytest.mark.parametrize("clip", [torch.nn.utils.clip_grad_norm_, torch.nn.utils.clip_grad_value_])
def test_clipping_passes_and_hides_no_fault(model, clip, factor):
    def step(model):
        loss = backward(model)
        model[0].bias.grad *= factor
        clip(model.parameters(), 0.01)
        return loss

    result = check_step(step, model)
    assert [finding.argument for finding in result.findings] == ["0.bias"] * (factor != 1)
    assert bool(result) == (factor == 1)
    assert "is clipped" in result.notes[-1]


@pytest.mark.parametrize("clears", [True, False])
def test_each_call_of_a_closure_is_judged(model, clears):
    optimiser = torch.optim.LBFGS(model.parameters(), 0.3, max_iter=3)

    def closure():
        if clears:
            optimiser.zero_grad()
        return backward(model)

    before = model[0].weight.clone()
    result = check_step(lambda _: optimiser.step(closure), model, examples=3)
    assert diagnosis(result) == ("pass" if clears else "cache-leak")
    assert "only once" in result.not_checked["searched inputs"]
    assert torch.equal(model[0].weight, before)


@pytest.mark.parametrize(
    ("order", "twin", "expected"),
    [
        ((0, 1, 2, 3), None, "pass"),
        ((0, 3, 2, 1), None, "wrong-gradient"),
        ((0, 1, 2, 3), loss_of, "pass"),
        ((0, 1, 2, 3), lambda model: 2 * loss_of(model), "wrong-value"),
    ],
)
def test_master_copies_stand_for_their_parameters(model, order, twin, expected):
    parameters = list(model.bfloat16().parameters())
    masters = [parameter.detach().float().requires_grad_() for parameter in parameters]
    optimiser = torch.optim.Adam(masters)

    def step(model):
        loss = backward(model)
        for master, i in zip(masters, order, strict=True):
            master.grad = parameters[i].grad.float()
        optimiser.step()
        return loss.item()

    assert diagnosis(result := check_step(step, model, twin=twin)) == expected, result


def test_a_step_that_overflows_is_not_a_fault(model):
    optimiser, scaler = torch.optim.SGD(model.parameters(), 0.1), torch.amp.GradScaler("cpu", init_scale=2.0**30)

    def step(model):
        with torch.autocast("cpu", torch.float16):
            loss = loss_of(model)
        scaler.scale(loss).backward()
        scaler.step(optimiser)
        return loss

    result = check_step(step, model)
    assert (result.status, "init_scale" in result.reason) == ("unsupported", True)


def clipped(gradients):
    return jax.tree.map(lambda one: one * jnp.minimum(1, 0.1 / optax.tree.norm(gradients)), gradients)


@pytest.mark.parametrize(
    ("change", "dtype", "blamed"),
    [
        (lambda g: g, "bfloat16", []),
        (clipped, "float32", []),
        (lambda g: jax.tree.map(lambda one: one.clip(-0.02, 0.02), g), "float32", []),
        (lambda g: clipped(g | {"c": 1.03 * g["c"]}), "float32", ["c"]),
        (lambda g: jax.tree.map(lambda one: one / 2, g), "float32", ["a", "b", "c"]),
    ],
)
def test_an_optax_step_is_judged_at_its_update(change, dtype, blamed):
    def loss(params, x):
        a, b, c = (params[name].astype(dtype) for name in "abc")
        return jnp.mean((jnp.tanh(x.astype(dtype) * a + b) * c - 1) ** 2).astype("float32")

    def step(state, x):
        value, gradients = jax.value_and_grad(loss)(state["params"], x)
        updates, moments = optimiser.update(change(gradients), state["moments"])
        params = optax.apply_updates(state["params"], updates)
        return {"average": params, "moments": moments, "params": params}, value

    optimiser, params = optax.adam(0.1), {name: jnp.array([0.3, -0.8, 1.1]) * i for i, name in enumerate("abc", 1)}
    state = {"average": params, "moments": optimiser.init(params), "params": params}
    result = check_step(jax.jit(step, donate_argnums=0), state, jnp.array([0.5, 0.2, -0.4]))
    assert bool(result) == (not blamed), result
    assert [finding.argument for finding in result.findings] == [f'state["params"]["{name}"]' for name in blamed]


@pytest.mark.parametrize(("weight", "kinds"), [(1.0, []), (2.0, ["wrong-value"])])
def test_a_jax_step_must_do_the_same_when_it_is_compiled(weight, kinds):
    def loss(params, x):  # The bias has no gradient but rounding's, which Adam scales up.
        scores = (x * params["w"] + params["bias"]).astype("bfloat16")
        return settings["weight"] * jax.nn.log_softmax(scores)[0].astype("float32")

    def step(state, x):
        value, gradients = jax.value_and_grad(loss)(state[0], x)
        updates, moments = optimiser.update(gradients, state[1])
        return (optax.apply_updates(state[0], updates), moments), value

    settings, optimiser, x = {"weight": 1.0}, optax.adam(0.1), jnp.array([0.5, 0.9, -0.4])
    params = {"w": jnp.array([0.3, -0.8, 1.1]), "bias": jnp.array(0.2)}
    state, step = (params, optimiser.init(params)), jax.jit(step, donate_argnums=0)
    step(jax.tree.map(jnp.copy, state), x)
    settings["weight"] = weight
    result = check_step(step, state, x)
    assert ([finding.kind for finding in result.findings], "compiled step" in result.checked) == (kinds, True), result
    assert not any(one.is_deleted() for one in jax.tree.leaves((state, x)))


@pytest.mark.parametrize(("step", "cause"), [(lambda x: x.sum(), "new_state, loss"), (lambda x: (x, x.sum()), "optax")])
def test_a_jax_step_that_cannot_be_judged_is_refused(step, cause):
    with pytest.raises(UsageError, match=cause):
        check_step(step, jnp.ones(2))


def test_an_update_of_nothing_before_the_real_one_is_passed_over():
    optimiser = optax.sgd(0.1)

    def step(params, x):
        optimiser.update({}, optimiser.init({}))
        value, gradients = jax.value_and_grad(lambda params: jnp.sin(params["a"] * x).sum())(params)
        return optax.apply_updates(params, optimiser.update(gradients, optimiser.init(params))[0]), value

    assert check_step(step, {"a": jnp.array([0.5, 0.2])}, jnp.array([0.3, -0.4]))


def test_an_update_under_vmap_is_unsupported():
    optimiser = optax.sgd(0.1)

    def step(params, x):
        return params - jax.vmap(lambda g: optimiser.update(g, optimiser.init(g))[0])(x), (params * x).sum()

    assert check_step(step, jnp.ones(2), jnp.array([0.3, -0.4])).status == "unsupported"
