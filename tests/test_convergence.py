"""Gradients that are exact only in the limit."""

import numpy as np
import pytest

import gradconform
from gradconform.cases.reference.native import with_rule
from gradconform.run.runner import run_case


def decay(order, spoil=lambda du, dk: (du, dk)):
    """Euler steps of u' = -k u, with the pullback of the exact solution, whose error is first order."""

    def build(xp, steps):
        def backward(g, u, k):
            return spoil(g * np.exp(-k), -g * u * np.exp(-k))

        solve = with_rule("autograd", lambda u, k: u * (1 - k / steps) ** steps, backward)
        return lambda u, k: solve(u, k), (np.array([1.0, 2.0]), np.array([0.5, 0.9]))

    return run_case(gradconform.case(sizes=(16, 256), order=order)(build), "autograd")


def test_an_error_that_falls_at_the_declared_order_passes():
    result = decay(1)
    assert result.status == "pass"
    assert "convergence" in result.checked


def test_a_lower_order_is_measured():
    [finding] = decay(2).findings
    assert (finding.kind, finding.expected) == ("wrong-gradient", 2)
    assert finding.observed == pytest.approx(1, abs=0.05)


def test_a_bias_smaller_than_the_coarse_error_is_found():
    [finding] = decay(1, lambda du, dk: (du, 1.02 * dk)).findings
    assert (finding.kind, finding.argument) == ("wrong-gradient", "k")


@pytest.mark.parametrize(("factor", "kind"), [(0, "zeroed-gradient"), (np.nan, "nonfinite-gradient")])
def test_a_lost_argument_is_named(factor, kind):
    [finding] = decay(1, lambda du, dk: (du, factor * dk)).findings
    assert (finding.kind, finding.argument) == (kind, "k")


def test_an_exact_gradient_passes_and_a_kink_is_inconclusive():
    declare = gradconform.case(sizes=(4, 8), order=1)
    assert run_case(declare(lambda xp, n: (xp.sin, (np.ones(2),))), "autograd").status == "pass"
    assert (
        run_case(declare(lambda xp, n: (lambda x: abs(x - 1) + x, (np.ones(2),))), "autograd").status == "inconclusive"
    )
