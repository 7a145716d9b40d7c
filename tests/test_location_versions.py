"""The source line on releases that lack an API which the search uses."""

import pytest

import gradconform


def test_torch_before_2_6_still_gives_the_line(monkeypatch):
    torch = pytest.importorskip("torch")
    pytest.importorskip("torch._dynamo")
    monkeypatch.delattr(torch.compiler, "set_stance")
    finding = gradconform.check(lambda x: x * x.detach(), torch.tensor([0.3, 1.1], dtype=torch.float64)).findings[0]
    assert "x.detach()" in finding.code
    assert "No source line" not in finding.advice


def test_a_release_that_the_search_cannot_run_on_is_named(monkeypatch):
    jax = pytest.importorskip("jax")
    from gradconform.backends.jax import locator

    monkeypatch.setattr(locator, "core", object())  # as in 0.4.30, it has no take_current_trace
    result = gradconform.check(lambda x: x * jax.lax.stop_gradient(x), jax.numpy.array([0.3, 1.1]))
    assert (result.status, result.findings[0].location) == ("fail", None)
    assert f"No source line: the search for it cannot run on this function with {result.version}" in str(result)
    assert "take_current_trace" in str(result)
