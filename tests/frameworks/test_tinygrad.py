"""What users of tinygrad hand over: plain objects as models, custom rules and narrow types."""

import os
import subprocess
import sys

import pytest
from problems.kit import normal

import gradconform
from frameworks.shared import line_of, marked, run_example
from gradconform.kit import self_test
from gradconform.run.runner import ON_THE_CPU, run_case

tinygrad = pytest.importorskip("tinygrad")
Tensor, nn = tinygrad.Tensor, tinygrad.nn


def array(*shape, dtype="float32", seed=0):
    return Tensor(normal(*shape, seed=seed).astype("float32")).cast(dtype).realize()


def scaling_gradient(factor):
    def rule(cotangent, call):
        return ((factor * Tensor(cotangent)).uop,)

    return tinygrad.function(lambda x: x * 1.0, grad_fxn=rule)


class Network:
    def __init__(self, factor=1.0, dtype="float32"):
        Tensor.manual_seed(0)
        self.layers, self.head = [nn.Linear(4, 4), nn.RMSNorm(4), Tensor.gelu], nn.Linear(4, 2, bias=False)
        for weight in nn.state.get_parameters(self):
            weight.replace(weight.cast(dtype)).realize()
        self.tap = scaling_gradient(factor)

    def __call__(self, x):
        return x.sequential(self.layers) @ self.tap(self.head.weight).T


def test_self_test():
    lacking = self_test("tinygrad", model=Network())
    assert "forward" in lacking
    assert "reverse-over-reverse" not in lacking


@pytest.mark.parametrize("dtype", ["float32", "bfloat16"])
def test_a_model_passes_and_keeps_its_weights(dtype):
    model = Network(dtype=dtype)
    before = {name: (weight, weight.tolist()) for name, weight in nn.state.get_state_dict(model).items()}
    result = gradconform.check(model, array(3, 4, dtype=dtype))
    assert result, str(result)
    assert result.version.startswith("tinygrad 0.")
    assert {"layers[0].weight", "layers[1].weight", "head.weight", "x"} <= result.resolution.keys()
    for name, weight in nn.state.get_state_dict(model).items():
        assert weight is before[name][0]
        assert weight.tolist() == before[name][1]


@pytest.mark.parametrize(("dtype", "factor"), [("float32", 0.99), ("bfloat16", 0.8)])
def test_a_wrong_weight_is_named(dtype, factor):
    result = gradconform.check(Network(factor, dtype), array(3, 4, dtype=dtype))
    assert [(one.kind, one.argument) for one in result.findings] == [("wrong-gradient", "head.weight")], str(result)


def test_the_line_of_a_realize_that_cuts_the_gradient():
    def fn(x):
        y = x.sin()
        z = y.realize()  # here
        return z * x

    assert line_of(gradconform.check(fn, array(4))) == marked(fn)


def test_a_jit_gives_no_gradient_and_does_not_pass():
    assert not gradconform.check(tinygrad.TinyJit(lambda x: (x * x).realize()), array(4))


@pytest.mark.parametrize(("factor", "status"), [(1.0, "pass"), (0.9, "fail")])
def test_a_kernel_for_bfloat16_is_judged_by_its_twin(factor, status):
    def plain(x, weight):
        return x * ((x * x).mean(-1, keepdim=True) + 1e-5).rsqrt() * weight

    def kernel(x, weight):
        assert x.dtype == tinygrad.dtypes.bfloat16
        return plain(x.float(), scaling_gradient(factor)(weight).float()).cast(x.dtype)

    result = gradconform.check(kernel, array(8, 16, dtype="bfloat16"), array(16, dtype="bfloat16"), twin=plain)
    assert result.status == status, str(result)


def test_a_missing_compiler_is_named(tmp_path):
    code = "import gradconform, tinygrad; gradconform.check(lambda x: x * x, tinygrad.Tensor([1.0]))"
    environment = os.environ | {"PATH": str(tmp_path), "DEV": "CPU", "CACHEDB": str(tmp_path / "cache")}
    done = subprocess.run([sys.executable, "-c", code], env=environment, capture_output=True, text=True)
    assert "UsageError" in done.stderr, done.stderr
    assert "apt install clang" in done.stderr.splitlines()[-1]


def test_the_example_in_the_manual():
    assert run_example("tinygrad")


@pytest.mark.parametrize(("dtype", "is_moved"), [("float32", False), ("float64", True)])
def test_a_case_moves_to_the_cpu_if_the_device_lacks_the_float64_that_it_needs(monkeypatch, dtype, is_moved):
    """Metal is imitated by tinygrad's device in Python, with that type taken away."""
    renderer, seen = type(tinygrad.Device["PYTHON"].renderer), set()
    types = tinygrad.Device["PYTHON"].renderer.supported_dtypes() - {tinygrad.dtypes.float64}
    monkeypatch.setattr(renderer, "supported_dtypes", lambda _: types)

    def cube(x):
        seen.add((x.device, x.dtype))
        return x * x * x + Tensor([1.0, 2.0])

    with tinygrad.Context(DEV="PYTHON"):
        result = run_case(gradconform.case(lambda: (cube, (normal(2).astype(dtype),)), checks=[]), "tinygrad")
    assert (result.status, ON_THE_CPU in result.notes) == ("pass", is_moved), str(result)
    assert (("PYTHON", tinygrad.dtypes.float64) in seen, ("PYTHON", tinygrad.dtypes.float32) in seen) == (
        False,
        not is_moved,
    )


def test_running_statistics_are_put_back_in_a_model_that_is_not_checked():
    model = nn.BatchNorm(3)
    with tinygrad.Context(TRAINING=1):
        gradconform.check(lambda x: model(x).realize(model.running_mean), array(6, 3), domain=(-100, 100), checks=[])
    assert model.running_mean.tolist() == [0] * 3
