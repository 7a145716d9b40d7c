"""The modes that record or compile, and the portable namespace."""

import numpy as np
import pytest
import torch
from problems.kit import INSTALLED, Kit, normal

import gradconform
from gradconform.run import registry
from gradconform.run.runner import run_case


def branch(x):
    return x * x if x.sum() > 0 else -x


def test_a_traced_branch_is_stale_and_the_same_code_is_right_eagerly():
    x = torch.ones(3, dtype=torch.float64)
    assert gradconform.check(branch, x).status == "pass"
    assert gradconform.check(branch, x, backend="torch-trace").findings[0].kind == "stale-value"


@pytest.mark.parametrize("backend", ["jax-jit", "autograd-tape"])
def test_a_branch_that_cannot_be_recorded_is_unsupported(backend):
    assert gradconform.check(branch, np.ones(3), backend=backend).status == "unsupported"


@pytest.mark.slow
def test_torch_func_and_compile_run_a_case():
    @gradconform.case()
    def wave(xp):
        return lambda x: xp.sin(x) * x, (normal(3),)

    assert run_case(wave, "torch-func").status == "pass"
    compiled = run_case(wave, "torch-compile")
    assert compiled.status == "pass" or "C++ compiler" in compiled.reason


def test_a_silent_fallback_to_eager_is_not_a_pass():
    result = gradconform.check(torch.compiler.disable(torch.sin), torch.ones(3), backend="torch-compile")
    assert (result.status, "captured no graph" in result.reason) == ("unsupported", True)


def test_a_missing_framework_comes_with_its_install_command(monkeypatch):
    monkeypatch.setattr(registry.importlib.util, "find_spec", lambda name: None)
    with pytest.raises(gradconform.UsageError, match="pip install jax"):
        registry.require("jax-jit")


EXPRESSIONS = [
    "xp.asarray([x[0, 0], x[1, 1]])",
    "xp.concat([x, xp.zeros((1, 3)), xp.full((1, 3), 2.0)], axis=0)",
    "xp.max(x, axis=1, keepdims=True) + xp.min(x) + xp.maximum(x, 0.1)",
    "xp.std(x, axis=0) + xp.var(x, correction=1)",
    "xp.sort(x[0]) + xp.flip(x, axis=-1) + xp.roll(x, 1, axis=0)",
    "xp.take(x, xp.asarray([2, 0]), axis=1)",
    "xp.cumulative_sum(x, axis=-1) * xp.broadcast_to(x[0], (4, 2, 3))",
    "xp.permute_dims(x, (1, 0)) * xp.matrix_transpose(x)",
    "xp.vecdot(x, x) + xp.tensordot(x, x, axes=2) + xp.unstack(x, axis=1)[2]",
    "xp.acosh(2 + xp.pow(x, 2)) + xp.atan2(x, xp.expand_dims(xp.arange(1.0, 4.0), axis=0))",
]


@pytest.mark.parametrize("framework", INSTALLED)
@pytest.mark.parametrize("expression", EXPRESSIONS)
def test_xp_means_what_numpy_does_and_keeps_gradients(framework, expression):
    def on(xp):
        return lambda x: eval(expression, {"xp": xp, "x": x})

    options = {"backend": framework, "reference": on(np), "checks": ["value"]}
    gradconform.assert_gradients(on(Kit(framework).xp), normal(2, 3), **options)


@pytest.mark.parametrize("framework", INSTALLED)
def test_a_buffer_read_survives_a_later_write(framework):
    xp = Kit(framework).xp

    def swap(x):
        buffer = xp.buffer(x)
        buffer[0], buffer[1] = buffer[1], buffer[0]
        buffer[2] = 1.0
        return buffer[...] * x

    gradconform.assert_gradients(swap, np.array([2.0, 3.0, 4.0]), backend=framework, reference=lambda x: [6, 6, 4])
