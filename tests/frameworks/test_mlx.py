"""What users of MLX hand over: modules, custom functions, narrow types and compiled functions."""

from contextlib import contextmanager

import numpy as np
import pytest
from problems.kit import normal

import gradconform
from frameworks.shared import line_of, marked, run_example
from gradconform.kit import self_test
from gradconform.run.runner import ON_THE_CPU, run_case

mx = pytest.importorskip("mlx.core")
nn = pytest.importorskip("mlx.nn")


def array(*shape, dtype="float32", seed=0):
    return mx.array(normal(*shape, seed=seed)).astype(getattr(mx, dtype))


def scaling_gradient(factor):
    identity = mx.custom_function(lambda x: x * 1)
    identity.vjp(lambda x, cotangent, output: factor * cotangent)
    return identity


class Network(nn.Module):
    def __init__(self, factor=1.0, dtype="float32"):
        super().__init__()
        mx.random.seed(0)
        self.layers = [nn.Linear(4, 8), nn.LayerNorm(8), nn.GELU()]
        self.head = nn.Linear(8, 2)
        self._tap = scaling_gradient(factor)
        self.set_dtype(getattr(mx, dtype))

    def __call__(self, x):
        for layer in self.layers:
            x = layer(x)
        return x @ self._tap(self.head.weight).T + self.head.bias


@pytest.mark.parametrize("backend", ["mlx", "mlx-compile"])
def test_self_test(backend):
    assert not self_test(backend, model=Network()).keys() & {"forward", "vmap", "reverse-over-reverse", "xp.buffer"}


@pytest.mark.parametrize("dtype", ["float32", "bfloat16"])
def test_a_model_passes_and_keeps_its_weights(dtype):
    model = Network(dtype=dtype)
    before = dict(nn.utils.tree_flatten(model.parameters()))
    result = gradconform.check(model, array(3, 4, dtype=dtype))
    assert result, str(result)
    assert result.version == f"mlx {mx.__version__}"
    assert {"layers[0].weight", "layers[1].bias", "head.weight", "x"} <= result.resolution.keys()
    assert all(weight is before[name] for name, weight in nn.utils.tree_flatten(model.parameters()))


@pytest.mark.parametrize(("dtype", "factor"), [("float32", 0.99), ("bfloat16", 0.8)])
def test_a_wrong_weight_is_named(dtype, factor):
    result = gradconform.check(Network(factor, dtype), array(3, 4, dtype=dtype))
    assert [(one.kind, one.argument) for one in result.findings] == [("wrong-gradient", "head.weight")], str(result)


def test_a_frozen_weight_is_left_out():
    model = Network(0.5)
    model.head.freeze()
    result = gradconform.check(model, array(3, 4))
    assert result, str(result)
    assert "head.weight" not in result.resolution


@pytest.mark.parametrize("wrap", [lambda fn: fn, mx.compile], ids=["plain", "compiled"])
@pytest.mark.parametrize(("factor", "status"), [(1.0, "pass"), (0.9, "fail")])
def test_a_model_in_a_closure_is_checked(wrap, factor, status):
    model = Network(factor)
    result = gradconform.check(wrap(lambda x: model(x).square().mean()), array(3, 4))
    assert result.status == status, str(result)


def test_a_transformer_with_dropout_and_batch_norm_passes():
    mx.random.seed(0)
    model = nn.Sequential(nn.Embedding(7, 8), nn.BatchNorm(8), nn.Dropout(0.2), nn.RoPE(8), nn.RMSNorm(8))
    encoder, mean = nn.TransformerEncoder(1, 8, 2, 16), np.array(model.layers[1].running_mean)

    def loss(model, encoder, tokens):
        return nn.losses.cross_entropy(encoder(model(tokens), None), tokens, reduction="mean")

    result = gradconform.check(loss, model, encoder, mx.array([[1, 2, 3, 1], [4, 5, 6, 0]]))
    assert result, str(result)
    assert np.array_equal(model.layers[1].running_mean, mean)


@pytest.mark.parametrize(("slope", "status"), [(mx.cos, "pass"), (mx.sin, "fail")])
def test_a_rule_around_numpy_is_judged_in_reverse_mode_alone(slope, status):
    sine = mx.custom_function(lambda x: mx.array(np.sin(np.array(x)), x.dtype))
    sine.vjp(lambda x, cotangent, output: cotangent * slope(x))
    result = gradconform.check(sine, array(4))
    assert result.status == status, str(result)
    assert status == "fail" or "no jvp rule" in result.not_checked["forward"]


def test_a_wrong_forward_rule_is_found():
    sine = mx.custom_function(lambda x: mx.sin(x))
    sine.jvp(lambda x, tangent: tangent * mx.sin(x))
    assert gradconform.check(sine, array(4)).findings[0].kind == "wrong-tangent"


def test_the_line_of_a_stopped_gradient():
    def fn(x):
        y = mx.sin(x)
        z = mx.stop_gradient(y)  # here
        return z * x

    assert line_of(gradconform.check(fn, array(4))) == marked(fn)


@pytest.mark.parametrize(("factor", "status"), [(1.0, "pass"), (0.9, "fail")])
def test_a_kernel_for_bfloat16_is_judged_by_its_twin(factor, status):
    tap = scaling_gradient(factor)

    def plain(x, weight):
        return x * mx.rsqrt(mx.mean(x * x, -1, keepdims=True) + 1e-5) * weight

    def kernel(x, weight):
        assert x.dtype == mx.bfloat16
        return mx.fast.rms_norm(x, tap(weight), 1e-5)

    result = gradconform.check(kernel, array(8, 16, dtype="bfloat16"), array(16, dtype="bfloat16"), twin=plain)
    assert result.status == status, str(result)


def test_the_example_in_the_manual():
    assert run_example("MLX")


@pytest.mark.parametrize(("backend", "status"), [("mlx", "pass"), ("mlx-compile", "inconclusive")])
def test_dropout_is_no_fault(backend, status):
    result = gradconform.check(nn.Dropout(0.3), mx.array(normal(4, 8)), backend=backend)
    assert result.status == status, str(result)


@pytest.mark.parametrize("is_on", [False, True])
def test_compilation_is_left_as_it_was(is_on):
    calls = []
    compiled = mx.compile(lambda x: calls.append(1) or x + 1)
    (mx.enable_compile if is_on else mx.disable_compile)()
    try:
        assert gradconform.check(mx.sin, array(3))
        mx.eval([compiled(array(3)) for _ in range(2)])
    finally:
        mx.enable_compile()
    assert len(calls) == (1 if is_on else 2)


@pytest.mark.parametrize(("dtype", "is_moved"), [("float32", False), ("float64", True)])
def test_a_case_leaves_the_gpu_only_if_it_needs_float64(monkeypatch, dtype, is_moved):
    """A GPU is imitated by refusing float64 unless the CPU's stream has been entered."""
    streams, seen = ["gpu"], []

    @contextmanager
    def stream(_):
        streams.append("cpu")
        try:
            yield
        finally:
            streams.pop()

    def sine(x):
        seen.append((streams[-1], x.dtype))
        if seen[-1] == ("gpu", mx.float64):
            raise ValueError("float64 is not supported on the GPU")
        return mx.sin(x)

    monkeypatch.setattr(mx, "stream", stream)
    monkeypatch.setattr(mx, "default_device", lambda: mx.gpu)
    result = run_case(gradconform.case(lambda: (sine, (normal(3).astype(dtype),))), "mlx")
    assert (result.status, ON_THE_CPU in result.notes) == ("pass", is_moved)
    assert (("gpu", mx.float32) in seen, ("cpu", mx.float32) in seen) == (not is_moved, False)


def test_running_statistics_are_put_back_in_a_model_that_is_not_checked():
    model = nn.BatchNorm(3)
    gradconform.check(lambda x: model(x), array(6, 3), domain=(-100, 100), checks=[])
    assert (model.running_mean.tolist(), model.running_var.tolist()) == ([0] * 3, [1] * 3)
