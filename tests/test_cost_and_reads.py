"""The cost-blowup and host-read checks."""

import numpy as np
import pytest

import gradconform
from gradconform.cases.reference import noise_rules
from gradconform.cases.reference.native import FRAMEWORKS, with_rule
from gradconform.core.checks import cost
from gradconform.core.protocols.meter import Meter
from gradconform.run.registry import load_backend
from gradconform.run.runner import run_case

SIZES = (2, 32, 64)
X = np.array([0.5, 1.0, 1.5, 2.0])


def sized(build, backend, checks="cost-blowup"):
    return run_case(gradconform.case(sizes=SIZES, checks=checks)(build), backend)


def ramp(size):
    return np.linspace(0.5, 1.5, size)


def square(framework, backward):
    return with_rule(framework, lambda x: x * x, lambda g, x: (backward(g, x),))


def reads(framework, backward, **options):
    return gradconform.check(square(framework, backward), X, backend=framework, checks="host-read", **options)


@pytest.mark.parametrize("framework", FRAMEWORKS)
def test_the_per_column_vjp_is_quadratic_and_the_single_one_linear(framework, monkeypatch):
    seen, growth_of = [], cost.growth_of
    monkeypatch.setattr(cost, "growth_of", lambda *args: seen.append(growth_of(*args)) or seen[-1])
    slow, fast = (
        sized(lambda xp, m, rule=rule: noise_rules.noise_term(framework, xp, m, rule), framework)
        for rule in (noise_rules.per_column_vjp, noise_rules.single_vjp)
    )
    assert [growth.derivative for growth in seen] == pytest.approx([2, 1], abs=0.1)
    assert [finding.kind for finding in slow.findings] == ["cost-blowup"]
    assert fast.status == "pass"
    assert "cost-blowup" in fast.checked


@pytest.mark.parametrize("framework", FRAMEWORKS)
def test_a_jacobian_built_in_full_is_found_at_its_line(framework):
    def build(xp, m):
        def backward(g, x):
            return xp.diag(2 * x) @ g

        return square(framework, backward), (ramp(m),)

    [finding] = sized(build, framework).findings
    assert (finding.kind, finding.code) == ("cost-blowup", "return xp.diag(2 * x) @ g")


def test_a_plain_numpy_loop_is_counted():
    def backward(g, x):
        out = np.zeros(len(x))
        for i in range(len(x)):
            out[i] = np.sum(2 * x * g * (np.arange(len(x)) == i))
        return out

    result = sized(lambda xp, m: (square("autograd", backward), (ramp(m),)), "autograd")
    assert result.findings[0].kind == "cost-blowup"


def test_a_compiled_jax_loop_is_counted_by_its_length():
    import jax

    def backward(g, x):
        return jax.lax.fori_loop(0, len(x), lambda i, out: out + 2 * x * g * (jax.numpy.arange(len(x)) == i), 0 * x)

    assert sized(lambda xp, m: (square("jax", backward), (ramp(m),)), "jax").findings[0].kind == "cost-blowup"


def _constant_matrix(xp, m):
    matrix = xp.asarray(np.cos(np.arange(m * m)).reshape(m, m))
    return lambda x: xp.tanh(matrix @ x), (ramp(m),)


def _one_parameter(xp, m):
    data = xp.asarray(ramp(m))
    return lambda p: xp.sum(xp.sin(xp.stack([p[0], p[1]])[0] * data)), (ramp(2),)


def _time_steps(xp, m):
    return xp.loop(lambda i, u: u + 0.01 * xp.sin(u), m), (ramp(3),)


SOUND = {
    "sum": lambda xp, m: (xp.sum, (ramp(m),)),
    "one entry": lambda xp, m: (lambda x: x[0] ** 2, (ramp(m),)),
    "pairwise": lambda xp, m: (lambda x: xp.sum(xp.exp(x[:, None] - x)), (ramp(m),)),
    "constant matrix": _constant_matrix,
    "one parameter": _one_parameter,
    "time steps": _time_steps,
}


@pytest.mark.parametrize("framework", FRAMEWORKS)
@pytest.mark.parametrize("name", SOUND)
def test_sound_code_passes_both(name, framework):
    result = sized(SOUND[name], framework, ("cost-blowup", "host-read"))
    assert result.status == "pass", result
    assert {"cost-blowup", "host-read"} <= set(result.checked), result


def test_work_outside_the_framework_is_not_confirmed():
    import torch

    def backward(g, x):
        return torch.from_numpy(np.diag(2 * x.detach().numpy()) @ g.numpy())

    result = sized(lambda xp, m: (square("torch", backward), (ramp(m),)), "torch")
    assert "cannot be counted" in result.not_checked["cost-blowup"]
    assert "cost-blowup" not in result.checked


def test_check_takes_the_arguments_at_each_size():
    dense = square("autograd", lambda g, x: np.diag(2 * x) @ g)
    result = gradconform.check(dense, X, sizes={32: (ramp(32),), 64: (ramp(64),)})
    assert [finding.kind for finding in result.findings] == ["cost-blowup"]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"sizes": (8,)}, "two or more"),
        ({"sizes": (16, 8)}, "at least twice"),
        ({"sizes": 8}, "two or more"),
        ({"sizes": (8, 16)}, "arguments at each size"),
        ({"checks": "cost-blowup"}, "needs sizes="),
        ({"order": 1}, "needs sizes="),
    ],
)
def test_senseless_sizes_are_refused(options, message):
    with pytest.raises(gradconform.UsageError, match=message):
        gradconform.check(lambda x: x, X, **options)


def test_a_builder_must_take_the_size():
    with pytest.raises(gradconform.UsageError, match=r"\(xp, size\)"):
        sized(lambda xp: (xp.sin, (X,)), "autograd")


TORCH_READS = [
    lambda g, x: 2 * x * g * (x[0].item() > 0),
    lambda g, x: 2 * x * g if x.sum() > 0 else -x,
    lambda g, x: 2 * x.new_tensor(x.tolist()) * g,
    lambda g, x: 2 * x.new_tensor(np.asarray(x.detach())) * g,
    lambda g, x: 2 * x.cpu() * g,
    lambda g, x: 2 * x.to("cpu") * g,
]


@pytest.mark.parametrize("backward", TORCH_READS)
def test_each_way_to_the_host_in_torch(backward):
    [finding] = reads("torch", backward).findings
    assert (finding.kind, finding.location) == (
        "host-read",
        f"test_cost_and_reads.py:{backward.__code__.co_firstlineno}",
    )


def _callback(g, x):
    import jax

    return jax.pure_callback(lambda a: 2 * np.asarray(a), jax.ShapeDtypeStruct(x.shape, x.dtype), x) * g


@pytest.mark.parametrize(
    ("backward", "code"),
    [
        (lambda g, x: 2 * x * g * (float(x[0]) > 0), "float(x[0])"),
        (lambda g, x: 2 * np.asarray(x) * g, "np.asarray(x)"),
        (lambda g, x: 2 * x * g if x.sum() > 0 else -x, "if x.sum()"),
        (_callback, "pure_callback"),
    ],
)
def test_each_way_to_the_host_in_jax(backward, code):
    [finding] = reads("jax", backward).findings
    assert finding.kind == "host-read"
    assert code in finding.code


@pytest.mark.parametrize("framework", FRAMEWORKS)
def test_a_loop_over_entries_is_found_and_fixed_indices_are_not(framework):
    xp = load_backend(framework).xp

    def looping(g, x):
        return xp.stack([2 * x[i] * g[i] for i in range(len(x))])

    def spelt_out(g, x):
        a, b, c, d = g
        return 2 * xp.stack([x[0] * a, x[1] * b, x[2] * c, x[3] * d])

    [finding] = reads(framework, looping).findings
    assert "for i in range" in finding.code
    assert reads(framework, spelt_out).status == "pass"


@pytest.mark.parametrize("framework", FRAMEWORKS)
def test_iteration_is_a_loop_over_entries(framework):
    xp = load_backend(framework).xp
    [finding] = reads(framework, lambda g, x: g * xp.stack([2 * entry for entry in x])).findings
    assert "for entry in x" in finding.code


def test_a_compiled_jax_loop_over_entries():
    import jax

    def backward(g, x):
        return jax.lax.fori_loop(0, len(x), lambda i, out: out.at[i].set(2 * x[i] * g[i]), 0 * x)

    assert "x[i]" in reads("jax", backward).findings[0].code


def test_a_rule_under_jit_is_judged_by_its_own_lines():
    import jax

    fixed = square("jax", lambda g, x: 2 * g * jax.numpy.stack([x[0], x[1], x[2], x[3]]))
    looping = square("jax", lambda g, x: 2 * g * jax.numpy.stack([x[i] for i in range(4)]))
    assert gradconform.check(jax.jit(fixed), X, backend="jax", checks="host-read").status == "pass"
    assert "range(4)" in gradconform.check(jax.jit(looping), X, backend="jax", checks="host-read").findings[0].code


def test_with_sizes_a_loop_of_fixed_length_passes():
    def build(xp, m):
        rule = with_rule(
            "autograd",
            lambda x, c: c[0] + c[1] * x + c[2] * x**2,
            lambda g, x, c: (
                g * sum(k * c[k] * x ** (k - 1) for k in range(3)),
                xp.stack([g @ x**k for k in range(3)]),
            ),
        )
        return rule, (ramp(m), ramp(3))

    assert sized(build, "autograd", "host-read").status == "pass"


def test_only_the_pullback_is_watched_and_only_when_asked():
    import torch

    x = torch.tensor(X)
    assert gradconform.check(lambda x: x.prod() * (x[0].item() > 0), x, checks="host-read").status == "pass"
    assert gradconform.check(square("torch", TORCH_READS[0]), x).status == "pass"
    assert "numpy" not in vars(torch.Tensor)


@pytest.mark.parametrize("name", ["host-read", "cost-blowup"])
def test_a_missing_private_api_makes_the_check_unsupported(name, monkeypatch):
    from torch.utils import _python_dispatch

    monkeypatch.delattr(_python_dispatch, "TorchDispatchMode")
    result = sized(SOUND["sum"], "torch", (name, "memory-leak"))
    assert result.status == "unsupported"
    assert "TorchDispatchMode" in result.reason
    assert {name, "memory-leak"} <= set(result.not_checked)


def test_a_backend_without_instruments_still_passes_what_was_not_asked(monkeypatch):
    backend = load_backend("autograd")
    monkeypatch.delattr(type(backend), "meter")
    result = run_case(gradconform.case(lambda xp: (xp.sin, (X,))), backend)
    assert result.status == "pass"
    assert "no instruments" in result.not_checked["memory-leak"]
    monkeypatch.setattr(type(backend), "meter", lambda self: Meter())
    assert run_case(gradconform.case(lambda xp: (xp.sin, (X,))), backend, check=["host-read"]).status == "unsupported"
