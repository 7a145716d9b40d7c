"""`check_step` in one process."""

import copy

import pytest
import torch
from problems.kernels import randn
from torch.nn.functional import mse_loss
from torch.utils.checkpoint import checkpoint

from gradconform import UsageError, check_step

X, Y = randn(10, 4, dtype=torch.float32), randn(10, 2, dtype=torch.float32, seed=1)


@pytest.fixture
def model():
    torch.manual_seed(0)
    return torch.nn.Sequential(torch.nn.Linear(4, 8), torch.nn.Tanh(), torch.nn.Linear(8, 2))


def whole_batch(model, x, y):
    return mse_loss(model(x), y)


def plain_step(model, x, y):
    loss = whole_batch(model, x, y)
    loss.backward()
    return loss


def faulty_arrays(result):
    assert result.status == "fail", result
    return {finding.argument for finding in result.findings}


def test_a_plain_step_passes_with_every_parameter_resolved(model):
    result = check_step(plain_step, model, X, Y)
    assert result.status == "pass"
    assert set(result.resolution) == set(dict(model.named_parameters()))


@pytest.mark.parametrize("by_size", [True, False])
def test_accumulation_over_unequal_batches_is_judged_by_the_twin(model, by_size):
    def step(model, x, y):
        total = 0.0
        for xs, ys in zip(x.split(7), y.split(7), strict=True):
            loss = whole_batch(model, xs, ys) * (len(xs) / len(x) if by_size else 1 / 2)
            loss.backward()
            total += loss.item()
        return total

    assert check_step(step, model, X, Y)
    assert check_step(step, model, X, Y, twin=whole_batch).status == ("pass" if by_size else "fail")


@pytest.mark.parametrize("unscales", [True, False])
def test_loss_scaling(model, unscales):
    optimiser, scaler = torch.optim.SGD(model.parameters(), 0.1), torch.amp.GradScaler("cpu", init_scale=8.0)

    def step(model, x, y):
        loss = whole_batch(model, x, y)
        scaler.scale(loss).backward()
        if unscales:
            scaler.step(optimiser)
            scaler.update()
        return loss

    assert check_step(step, model, X, Y).status == ("pass" if unscales else "fail")
    assert scaler.get_scale() == 8.0


@pytest.mark.parametrize("twin", [None, whole_batch])
@pytest.mark.parametrize("factor", [1.0, 0.8])
def test_autocast(model, factor, twin):
    def step(model, x, y):
        with torch.autocast("cpu", torch.bfloat16):
            loss = whole_batch(model, x, y)
        loss.backward()
        model[0].weight.grad *= factor
        return loss

    result = check_step(step, model, X, Y, twin=twin)
    assert result.status == "pass" if factor == 1 else faulty_arrays(result) == {"0.weight"}, result


@pytest.mark.parametrize("reentrant", [False, True])
@pytest.mark.filterwarnings("ignore:None of the inputs")
def test_checkpointing(model, reentrant):
    def step(model, x, y):
        loss = mse_loss(model[2](checkpoint(model[:2], x, use_reentrant=reentrant)), y)
        loss.backward()
        return loss

    result = check_step(step, model, X, Y)
    assert faulty_arrays(result) == {"0.weight", "0.bias"} if reentrant else result


@pytest.mark.parametrize("sends_back", [torch.clone, torch.ones_like])
def test_pipeline_stages(model, sends_back):
    def step(model, x, y):
        sent = model[:2](x)
        received = sent.detach().requires_grad_()
        loss = mse_loss(model[2](received), y)
        loss.backward()
        sent.backward(sends_back(received.grad))
        return loss

    result = check_step(step, model, X, Y)
    assert result if sends_back is torch.clone else faulty_arrays(result) == {"0.weight", "0.bias"}


@pytest.mark.parametrize("slope", [2.0, 1.0])
def test_a_gradient_that_is_finished_after_backward(model, slope):
    def step(model, x, y):
        loss, weight = plain_step(model, x, y), model[2].weight
        weight.grad += slope * weight.detach()
        return loss + weight.square().sum()

    result = check_step(step, model, X, Y)
    assert result if slope == 2 else faulty_arrays(result) == {"2.weight"}


def test_training_goes_on_as_if_there_had_been_no_check(model):
    model.insert(1, torch.nn.BatchNorm1d(8))

    def trained(model, *, checked):
        optimiser = torch.optim.AdamW(model.parameters(), 0.1)
        schedule = torch.optim.lr_scheduler.StepLR(optimiser, 1, 0.5)

        def step(model, x, y):
            loss = plain_step(model, x, y)
            optimiser.step()
            schedule.step()
            optimiser.zero_grad()
            return loss

        for _ in range(2):
            if checked:
                assert (result := check_step(step, model, X, Y)), result
            step(model, X, Y)
        return model.state_dict(), optimiser.state_dict()["state"], schedule.get_last_lr()

    expected = trained(copy.deepcopy(model), checked=False)
    torch.testing.assert_close(trained(model, checked=True), expected, rtol=0, atol=0)


def test_earlier_gradients_are_ignored_and_kept_even_if_the_step_raises(model):
    def broken(model, x, y):
        plain_step(model, x, y)
        raise ValueError("out of data")

    kept = model[0].weight.grad = torch.ones(8, 4)
    assert check_step(plain_step, model, X, Y)
    result = check_step(broken, model, X, Y)
    assert result.status == "error"
    assert "out of data" in result.reason
    assert model[0].weight.grad is kept
    assert kept.eq(1).all()
    assert model[2].weight.grad is None


@pytest.mark.parametrize(
    ("step", "options", "cause"),
    [
        (lambda model, x, y: whole_batch(model, x, y).backward(), {}, "must return its loss.* None"),
        (lambda model, x, y: plain_step(model, x, y).expand(3), {}, r"shape \(3,\)"),
        (whole_batch, {}, "leaves no .grad"),
        (plain_step, {"twin": lambda *args: whole_batch(*args).item()}, "twin must return its loss as a tensor"),
        (plain_step, {"backend": "jax"}, "torch"),
        ("step", {}, "first argument"),
    ],
)
def test_a_step_that_cannot_be_judged_is_refused(model, step, options, cause):
    with pytest.raises(UsageError, match=cause):
        check_step(step, model, X, Y, **options)


def test_the_model_must_be_a_module():
    with pytest.raises(UsageError, match="second argument must be the model"):
        check_step(plain_step, X, Y)


def test_a_lazy_model_must_have_been_called():
    with pytest.raises(UsageError, match="weight has no value yet"):
        check_step(plain_step, torch.nn.LazyLinear(2), X, Y)
