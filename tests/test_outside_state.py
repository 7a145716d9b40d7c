"""Declared changes of outside state, the call sequences of the wild suite, and their controls."""

import itertools
import shutil
from types import SimpleNamespace

import numpy as np
import pytest

import gradconform
from gradconform.cases.wild import sequences
from gradconform.core.checks.outside import LATER_CALLS, OPEN_PULLBACK
from gradconform.run.runner import run_case

X = np.array([0.5, 1.5])
SEQUENCES = {case.id.removeprefix("wild/"): case for case in sequences.cases()}
KINDS = {
    "autocast-cache-stale-weight": "wrong-value",
    "transform-cache-changes-score": "zeroed-gradient",
    "transform-cache-stale-after-step": "stale-value",
    "parametrize-cache-drops-gradient": "zeroed-gradient",
    "data-write-between-passes": "cache-leak",
    "checkpoint-sees-later-state": "cache-leak",
    "inductor-avg-pool-ceil-mode": "wrong-gradient",
    "jit-static-object-stale": "stale-value",
    "scan-body-stale-without-jit": "stale-value",
    "remat-stale-without-jit": "stale-value",
    "const-graph-stale-constant": "stale-value",
    "buffer-reused-before-backward": "cache-leak",
}


def run(build, backend="autograd", **options):
    if backend == "torch-compile" and not shutil.which("c++"):
        pytest.skip("needs a C++ compiler")
    return run_case(gradconform.case(**options)(build), backend)


def assert_confirmed(result):
    assert result.status == "pass", result
    assert {LATER_CALLS, OPEN_PULLBACK} <= set(result.checked), result


@pytest.mark.parametrize("name", SEQUENCES)
def test_each_live_sequence_is_flagged(name):
    case = SEQUENCES[name]
    assert run(case.build, case.backends[0], reference=case.options.reference).findings[0].kind == KINDS[name]


def rebound(xp):
    config = SimpleNamespace(rate=2.0)
    return lambda x: xp.sin(config.rate * x), (X,), lambda: setattr(config, "rate", 3.0)


@pytest.mark.parametrize("backend", ["torch", "torch-func", "jax", "autograd"])
def test_state_that_is_read_in_each_call_passes(backend):
    assert_confirmed(run(rebound, backend, checks="history"))


@pytest.mark.parametrize("backend", ["torch-trace", "jax-jit", "autograd-tape"])
def test_a_recording_misses_the_change(backend):
    assert run(rebound, backend, checks="history").findings[0].kind == "stale-value"


def _trained(wrap):
    import torch

    model = torch.nn.Sequential(torch.nn.Linear(2, 3), torch.nn.Tanh(), torch.nn.Linear(3, 1)).double()
    optimiser = torch.optim.SGD(model.parameters(), lr=0.1)

    def step():
        model(torch.tensor(X)).sum().backward()
        optimiser.step()

    return (*wrap(model), step)


@pytest.mark.parametrize(
    "wrap",
    [lambda m: (m, (X,)), lambda m: (lambda m, x: m(x), (m, X)), lambda m: (lambda x: m(x), (X,))],
    ids=["function", "argument", "closure"],
)
def test_an_optimiser_step_passes_since_the_open_pullback_raises(wrap):
    assert_confirmed(run(lambda: _trained(wrap), "torch"))


def test_a_module_that_caches_a_frozen_weight_is_stale():
    import torch

    class Scaled(torch.nn.Module):
        def __init__(self):
            super().__init__()
            self.rate, self.cached = 2.0, None

        def forward(self, x):
            self.cached = self.cached or self.rate
            return self.cached * x

    def build():
        model = Scaled()
        return model, (X,), lambda: setattr(model, "rate", 3.0)

    assert run(build, "torch").findings[0].kind == "stale-value"


def test_running_statistics_are_no_false_alarm():
    import torch

    def build():
        model = torch.nn.BatchNorm1d(2).double()
        return model, (np.array([[0.5, 1.0], [2.0, -1.0], [0.1, 0.3]]),), model.eval

    result = run(build, "torch", checks="history")
    assert result.status == "pass"
    assert "alters its own arrays" in result.not_checked[LATER_CALLS]


def test_a_change_without_effect_confirms_nothing():
    result = run(lambda xp: (xp.sin, (X,), lambda: None))
    assert "makes no difference" in result.not_checked[LATER_CALLS]


def test_a_change_that_differs_each_time_accuses_nobody():
    counter = itertools.count(3)

    def build(xp):
        config = SimpleNamespace(rate=2.0)
        return lambda x: config.rate * x, (X,), lambda: setattr(config, "rate", next(counter))

    result = run(build)
    assert result.status == "pass"
    assert "another function" in result.not_checked[LATER_CALLS]


@pytest.mark.parametrize(("change", "message"), [(lambda: 1 / 0, "ZeroDivisionError"), (3, "third item")])
def test_a_broken_change_is_a_usage_error(change, message):
    with pytest.raises(gradconform.UsageError, match=message):
        run(lambda xp: (xp.sin, (X,), change))


# The controls: sequences that were once reported, and that torch now gets right.


def test_control_autocast_keeps_the_gradient_after_no_grad():
    import torch

    def second_use(w, x):
        with torch.autocast("cpu", dtype=torch.bfloat16):
            with torch.no_grad():
                torch.nn.functional.linear(x * 1, w)
            return torch.nn.functional.linear(x * 1, w)

    reference = gradconform.Reference(value=14, gradient=([1, 4], [2, 3]))
    result = run(
        lambda: (second_use, (torch.tensor([[2.0, 3.0]]), torch.tensor([[1.0, 4.0]]))), "torch", reference=reference
    )
    assert result.status == "pass", result


def test_control_lazy_property_keeps_its_graph():
    import torch

    def score(p):
        coin = torch.distributions.Bernoulli(probs=p)
        with torch.no_grad():
            _ = coin.logits
        return coin.log_prob(torch.ones_like(p))

    assert run(lambda: (score, (np.array(0.25),)), "torch").status == "pass"


def _repeated_add(u):
    total = u.new_zeros(u.shape)
    for _ in range(3):
        total[:, 1] += u[:, 0] ** 2
    return total.sum()


@pytest.mark.parametrize(
    ("fn", "args"),
    [(_repeated_add, (np.outer(X, X),)), (lambda a, b: a.diagonal_scatter(b).sum(), (np.outer(X, X), X))],
    ids=["repeated in-place add", "diagonal scatter"],
)
def test_control_under_the_compiler(fn, args):
    result = run(lambda: (fn, args), "torch-compile")
    assert result.status == "pass", result
    assert "memory-leak" in result.checked
