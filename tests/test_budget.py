"""`budget=`, `progress=` and Ctrl-C."""

import numpy as np
import pytest
import torch
from scipy.optimize import rosen, rosen_der, rosen_hess

from gradconform import UsageError, check
from gradconform.run import runner

X = np.random.default_rng(0).uniform(0.5, 1.5, 30)


class Counting:
    def __init__(self, fn, interrupt_at=None):
        self.fn, self.calls, self.interrupt_at = fn, 0, interrupt_at

    def __call__(self, x):
        self.calls += 1
        if self.calls == self.interrupt_at:
            raise KeyboardInterrupt
        return self.fn(x)


def negated(x):
    return -rosen_der(x)


def one_entry_off(x):
    return rosen_der(x) * np.where(np.arange(30) == 7, 1.02, 1)


def test_thirty_calls_decide_a_gradient():
    assert check(rosen, X, gradient=rosen_der, budget=30).status == "pass"
    assert check(rosen, X, gradient=negated, budget=30).status == "fail"


@pytest.mark.parametrize("budget", [1, 2, 3, 5, 8, 13, 21, 34, 55, 89, 144])
def test_a_budget_is_never_exceeded_and_never_turns_a_verdict_round(budget):
    for gradient, never in ((rosen_der, "fail"), (negated, "pass"), (one_entry_off, "pass")):
        fn = Counting(rosen)
        result = check(fn, X, gradient=gradient, budget=budget)
        assert result.calls == fn.calls <= budget
        assert result.status in {"pass", "fail", "inconclusive"} - {never}


@pytest.mark.parametrize("budget", [1, 4, 12, 25, 50, 100])
def test_a_budget_holds_with_a_framework_too(budget):
    for inner, never in ((torch.sin, "fail"), (lambda x: x.sin() * x.detach(), "pass")):
        fn = Counting(inner)
        result = check(fn, torch.tensor(X), budget=budget)
        assert result.calls == fn.calls <= budget
        assert result.status in {"pass", "fail", "inconclusive"} - {never}


def test_running_out_is_said():
    assert "budget of 3 calls" in check(rosen, X, gradient=rosen_der, budget=3).reason
    result = check(torch.sin, torch.tensor(X), budget=18)
    assert result
    assert "budget of 18 calls" in result.not_checked["second-order"]


def test_a_hessian_that_the_budget_does_not_reach_is_no_pass():
    for budget in range(20, 60, 3):
        assert not check(
            lambda x: (rosen(x), rosen_der(x)), X, gradient=True, hessian=lambda x: 2 * rosen_hess(x), budget=budget
        )


@pytest.mark.parametrize("options", [{"budget": 0}, {"budget": 2.5}, {"budget": 9, "examples": 5}, {"progress": "no"}])
def test_senseless_limits_are_refused(options):
    with pytest.raises(UsageError, match=next(iter(options))):
        check(rosen, X, gradient=rosen_der, **options)


def test_progress_is_shown_on_request_and_wiped(capsys):
    check(rosen, X, gradient=rosen_der, budget=30, progress=True)
    shown = capsys.readouterr().err
    assert "call 1 of at most 30" in shown
    assert shown.endswith(" \r")


@pytest.mark.parametrize(
    ("is_watched", "is_slow", "progress", "is_shown"),
    [(True, True, None, True), (True, False, None, False), (False, True, None, False), (True, True, False, False)],
)
def test_only_a_slow_check_that_someone_watches_shows_progress_unasked(
    monkeypatch, capsys, is_watched, is_slow, progress, is_shown
):
    monkeypatch.setattr(runner, "is_interactive", lambda: is_watched)
    monkeypatch.setattr(runner, "QUIET_SECONDS", 0.0 if is_slow else 1e6)
    check(rosen, X, gradient=rosen_der, progress=progress)
    assert bool(capsys.readouterr().err) == is_shown


def test_an_interrupted_check_shows_what_it_found(capsys):
    def wrong(x):
        return x.sin() * x.detach()

    calls = check(Counting(wrong), torch.tensor(X)).calls
    with pytest.raises(KeyboardInterrupt):
        check(Counting(wrong, interrupt_at=calls), torch.tensor(X))
    assert "wrong-gradient" in capsys.readouterr().err
