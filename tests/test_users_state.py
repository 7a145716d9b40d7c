"""Whatever the calls of a check or a step change is put back."""

import copy
import random
from contextlib import suppress
from types import SimpleNamespace

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import torch
from problems.kernels import randn
from torch import nn

import gradconform
from gradconform import UsageError, check, check_step
from gradconform.run.runner import run_case

X = randn(6, 2, dtype=torch.float32)
QUICK = {"checks": ["reverse"]}


def normed():
    torch.manual_seed(0)
    return nn.Sequential(nn.Linear(2, 2), nn.BatchNorm1d(2))


def state_of(*models):
    return [
        (
            {name: value.tolist() for name, value in model.state_dict().items()},
            [(p.requires_grad, None if p.grad is None else p.grad.tolist()) for p in model.parameters()],
            [part.training for part in model.modules()],
        )
        for model in models
    ]


class Slotted:
    __slots__ = ("model",)

    def __init__(self, model):
        self.model = model


def held_by(holder, get):
    return lambda x: get(holder)(x)


ROUTES = {
    "domain": lambda model: (lambda x: model(x), {"domain": (-100, 100)}),
    "reference": lambda model: (
        lambda x: model(x),
        {"reference": gradconform.Reference(value=np.full((6, 2), np.nan))},
    ),
    "frozen": lambda model: (lambda x, model=model.requires_grad_(False): model(x), {}),  # noqa: B008
    "namespace": lambda model: (held_by(SimpleNamespace(net=model), lambda held: held.net), {}),
    "slots": lambda model: (held_by(Slotted(model), lambda held: held.model), {}),
    "class": lambda model: (held_by(type("Registry", (), {"net": model, "__module__": __name__}), lambda c: c.net), {}),
    "large dict": lambda model: (held_by(dict.fromkeys(range(300), model), lambda held: held[7]), {}),
    "twin": lambda model: (lambda x: x.sin(), {"twin": held_by([Slotted(model)], lambda held: held[0].model)}),
}


@pytest.mark.parametrize("route", ROUTES)
def test_running_statistics_are_put_back_however_the_model_is_reached(route):
    model = normed()
    fn, options = ROUTES[route](model)
    before = state_of(model)
    result = check(fn, X, **QUICK, **options)
    assert (state_of(model), result.calls > 0) == (before, True)


@pytest.mark.parametrize("raised", [ValueError, KeyboardInterrupt])
def test_also_when_the_function_raises(raised):
    def fn(x):
        model.eval().train()[0].eval()
        model(x)
        raise raised

    before = state_of(model := normed())
    with suppress(KeyboardInterrupt):
        check(fn, X, domain=(-100, 100))
    assert state_of(model) == before


def test_also_for_a_model_that_a_case_shares_with_other_tests():
    before = state_of(model := normed())
    assert run_case(gradconform.case(lambda: (lambda x: model(x), (X,)), domain=(-100, 100), **QUICK), "torch")
    assert state_of(model) == before


def test_plain_arrays_integer_arguments_and_private_generators_are_put_back():
    mean, variance, steps, history = torch.zeros(2), torch.ones(2), torch.tensor(0), np.zeros(2)
    generators = torch.Generator(), np.random.default_rng(0), random.Random(0)
    untouched = copy.deepcopy(generators[1:]), generators[0].get_state()

    def fn(x, steps):
        steps += 1
        history[:] += 1 + 0 * (float(torch.rand((), generator=generators[0])) + generators[1].random())
        generators[2].random()
        return nn.functional.batch_norm(x, mean, variance, training=True)

    check(fn, X, steps, **QUICK)
    assert [one.tolist() for one in (mean, variance, steps, history)] == [[0, 0], [1, 1], 0, [0, 0]]
    assert [one.random() for one in generators[1:]] == [one.random() for one in untouched[0]]
    assert torch.equal(generators[0].get_state(), untouched[1])


def test_a_cache_goes_back_with_its_key():
    key, cache = None, {"values": torch.zeros(6, 2)}

    def fn(x):
        nonlocal key
        if key != x.tolist():
            key = x.tolist()
            cache["values"].copy_(torch.tensor(key))
        return x.sin()

    assert check(fn, X, **QUICK)
    assert (key, cache["values"].any()) == (None, False)


def test_a_log_of_the_calls_is_left():
    calls, model = [], normed()
    result = check(lambda x: calls.append(x) or model(x), X, domain=(-100, 100), **QUICK)
    assert len(calls) == result.calls


def test_an_average_of_the_weights_that_is_no_module_goes_back_with_its_count():
    model = normed()
    model.register_buffer("graph", torch.eye(6).to_sparse())
    average = SimpleNamespace(updates=0, weights=[p.detach().clone() for p in model.parameters()])

    def step(model, x):
        (loss := (model(x).tanh() - x).square().mean()).backward()
        average.updates += 1
        average.weights[0] = average.weights[0] + 1
        average.weights[1] += 1
        return loss

    assert check_step(step, model, X)
    assert (average.updates, all(map(torch.equal, average.weights, model.parameters()))) == (0, True)


def test_a_pending_backward_pass_still_runs_and_a_lazy_proxy_is_not_woken():
    class Lazy:
        __class__ = property(lambda self: 1 / 0)

    weight, others = torch.ones(2, requires_grad=True), [SimpleNamespace(proxy=Lazy())]
    pending = (weight * weight).sum()
    assert check(lambda x: x * weight * len(others), X, **QUICK)
    pending.backward()
    assert weight.grad.tolist() == [2, 2]


@pytest.mark.parametrize("reduces", [False, True])
@pytest.mark.parametrize(("factor", "status"), [(1, "pass"), (1.1, "fail")])
def test_a_function_may_donate_its_arguments(reduces, factor, status):
    def fn(x, counts):
        y = jnp.sin(x + (factor - 1) * (x - jax.lax.stop_gradient(x))) * counts
        return y.sum() if reduces else (y, counts + 1)

    x, counts = jnp.array([0.3, 1.1]), jnp.array([1, 2])
    result = check(jax.jit(fn, donate_argnums=(0, 1)), x, counts)
    assert (result.status, counts.tolist(), x.is_deleted()) == (status, [1, 2], False)
    assert "deleted" not in str(result.not_checked)


@pytest.mark.parametrize(("factor", "status"), [(1, "pass"), (1.1, "fail")])
@pytest.mark.parametrize("update", ["optimiser", "by hand"])
def test_a_step_trains_nothing(update, factor, status):
    encoder, head, average = normed().eval(), normed(), normed().requires_grad_(False)
    optimisers = [torch.optim.Adam(part.parameters(), lr=0.1) for part in (encoder, head)]
    schedule = torch.optim.lr_scheduler.StepLR(optimisers[1], 1)
    head(X).square().sum().backward()
    optimisers[1].step()

    def step(encoder, x):
        encoder[0].train()
        head.zero_grad()
        loss = (head(encoder(x)).tanh() - x).square().mean()
        (factor * loss).backward()
        optimisers[0].step()
        if update == "optimiser":
            optimisers[1].step()
            schedule.step()
        for own, mean in zip(head.parameters(), average.parameters(), strict=True):
            own.data = own.data - 0.1 * own.grad * (update == "by hand")
            mean.data.lerp_(own.data, 0.5)
        return loss

    def everything():
        return state_of(encoder, head, average), str([one.state_dict() for one in (*optimisers, schedule)])

    before = everything()
    result = check_step(step, encoder, X)
    assert (result.status, everything()) == (status, before), str(result)


def test_an_optimiser_that_cannot_be_found_is_refused_before_it_updates(monkeypatch):
    hidden = nn.Parameter(torch.ones(2))
    hidden.grad = torch.ones(2)
    monkeypatch.setattr(random, "optimiser", torch.optim.SGD([hidden], lr=1), raising=False)

    def step(model, x):
        (loss := model(x).sin().sum()).backward()
        random.optimiser.step()
        return loss

    with pytest.raises(UsageError, match="Pass that optimiser"):
        check_step(step, nn.Linear(2, 2), X)
    assert hidden.tolist() == [1, 1]
    result = check_step(lambda model, x, _: step(model, x), nn.Linear(2, 2), X, random.optimiser)
    assert result.findings[0].kind == "zeroed-gradient"  # The optimiser that is now known never gets the model's.
    assert hidden.tolist() == [1, 1]


@pytest.mark.parametrize(("factor", "status"), [(1, "pass"), (0.8, "fail")])
def test_a_fused_optimiser_with_autocast_and_a_loss_scaler(factor, status):
    torch.manual_seed(0)
    model = nn.Sequential(nn.Linear(2, 8), nn.Tanh(), nn.Linear(8, 2))
    optimiser, scaler = torch.optim.Adam(model.parameters(), fused=True), torch.amp.GradScaler("cpu", init_scale=8.0)

    def step(model, x):
        with torch.autocast("cpu", torch.bfloat16):
            loss = model(x).float().square().mean()
        scaler.scale(factor * loss).backward()
        scaler.step(optimiser)
        scaler.update()
        return loss

    assert check_step(step, model, X).status == status


@pytest.mark.parametrize("zeros", [np.zeros, torch.zeros, lambda shape: torch.zeros(shape, dtype=torch.bfloat16).T])
def test_an_array_too_large_for_a_copy_in_memory_is_put_back(zeros):
    queue, unused = zeros((2**13, 2**12 + 1)), torch.zeros(1).expand(2**20, 2**20)

    def enqueue(x):
        queue[-1, 2] += 1
        return x.sin() + unused[0, 0]

    assert check(enqueue, X, **QUICK)
    assert not queue[-1].any()


def test_a_full_disk_refuses_the_check_before_it_changes_anything(monkeypatch):
    queue = np.zeros(2**25 + 1, np.int8)
    monkeypatch.setattr("tempfile.TemporaryFile", lambda **_: open("/dev/full", "wb", buffering=0))  # noqa: SIM115
    with pytest.raises(UsageError, match="TMPDIR"):
        check(lambda x: (queue.fill(1), x.sin())[1], X)
    assert not queue.any()
