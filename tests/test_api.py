import dataclasses
import random
import subprocess
import sys
from collections import OrderedDict, namedtuple

import autograd.numpy as anp
import numpy as np
import pytest
from autograd.extend import defjvp, defvjp, primitive
from autograd.tracer import getval
from problems.kit import normal

import gradconform
from gradconform import UsageError, assert_gradients, check
from gradconform.run.runner import run_case

X = normal(3)


def test_a_pass_lists_what_was_and_was_not_checked():
    result = check(anp.sin, X)
    assert (result.status, result.findings, result.backend) == ("pass", (), "autograd")
    assert {"reverse", "forward", "reverse-over-reverse", "forward-over-reverse"} <= set(result.checked)
    assert "forward-over-forward" not in result.checked
    assert result.not_checked["batched inputs"] == "autograd has no vmap"


def test_all_modes_adds_the_pairs_with_an_inner_forward_mode():
    assert {"forward-over-forward", "reverse-over-forward"} <= set(check(anp.sin, X, all_modes=True).checked)


def forward_only(slope):
    sine = primitive(np.sin)
    defjvp(sine, lambda g, _, x: g * slope(x))
    return sine


def test_all_modes_judges_forward_mode_where_reverse_mode_raises():
    result = check(forward_only(anp.sin), X, all_modes=True)
    assert (result.status, result.findings[0].kind) == ("fail", "wrong-tangent")
    assert "reverse mode raises" in result.findings[0].message
    assert "VJP of sin" in result.not_checked["reverse"]
    assert check(forward_only(anp.cos), X, all_modes=True).status == "unsupported"
    assert check(forward_only(anp.sin), X).status == "unsupported"


def test_random_function_without_reverse_mode_is_not_accused():
    sine, draws = forward_only(anp.cos), np.random.default_rng(0)
    assert check(lambda x: sine(x) * draws.random(), X, all_modes=True).status == "unsupported"


@pytest.mark.parametrize(
    ("push", "complaint"),
    [
        (lambda g: anp.stack([g, g]), None),
        (lambda g: anp.stack([g, g]) + 0j, None),
        (lambda g: g, "has shape (3,), not (2, 3)"),
        (lambda g: anp.stack([g, g]) * (1 + 1j), "has type complex128"),
    ],
)
def test_tangent_must_have_the_form_of_its_output(push, complaint):
    twice = primitive(lambda x: np.stack([x, x]))
    defvjp(twice, lambda *_: lambda g: g[0] + g[1])
    defjvp(twice, lambda g, *_: push(g))
    result = check(twice, X, checks=["forward"])
    assert [(found.kind, complaint in found.message) for found in result.findings] == [("wrong-tangent", True)] * bool(
        complaint
    )
    assert "forward" in result.checked


def test_assert_gradients_raises_with_the_finding():
    assert_gradients(anp.sin, X)
    with pytest.raises(AssertionError, match="zeroed-gradient  b"):
        assert_gradients(lambda a, b: a * getval(b), X, X)


def test_assert_gradients_does_not_accept_a_doubt():
    with pytest.raises(AssertionError, match=r"kink or a tie at x\[1\]"):
        assert_gradients(lambda x: anp.abs(x), np.array([1.0, 0.0]))


def test_an_exception_is_an_error_that_keeps_the_users_frames_only():
    def broken(x):
        raise KeyError("missing")

    result = check(broken, X)
    assert (result.status, result.reason) == ("error", "KeyError: 'missing'")
    assert 'raise KeyError("missing")' in result.traceback
    assert "binding.py" not in result.traceback


def test_plain_numpy_code_gets_a_hint():
    result = check(lambda x: np.array([float(x[0])]), X)
    assert result.status == "error"
    assert "autograd.numpy" in result.reason


def test_a_missing_rule_is_unsupported():
    result = check(anp.cumprod, X)
    assert result.status == "unsupported"
    assert "cumprod" in result.reason


@pytest.mark.parametrize(
    ("fn", "args", "options", "cause"),
    [
        (anp.sin, (np.arange(3),), {}, "no argument holds a floating"),
        (anp.sin, (), {}, "no argument holds a floating"),
        (anp.sin, (np.zeros(0),), {}, "every floating array is empty"),
        (anp.argmax, (X,), {}, "returns no floating"),
        (lambda x: None, (X,), {}, "returns no floating"),
        (X, (X,), {}, "must be the function"),
        (anp.sin, (X,), {"backend": "abacus"}, "unknown backend 'abacus'"),
        (anp.sin, (X,), {"rtol": 1e-3}, "unknown option 'rtol'"),
        (anp.sin, (X,), {"checks": ["revers"]}, "unknown check 'revers'"),
        (anp.sin, (X,), {"accuracy": -1}, "accuracy is a relative error"),
        (anp.sin, (X,), {"seed": -1}, "seed must be"),
        (anp.sin, (X,), {"wrt": 1}, "no argument at position 1"),
        (lambda x: x, (X,), {"wrt": "y"}, "wrt= names y.*there are: x"),
        (lambda x: x, (X,), {"ignore": "x"}, "left out by wrt= or ignore="),
        (lambda x: x, (X,), {"ignore": "output"}, "every output is ignored"),
        (lambda x: x, (X,), {"reference": lambda x: x[:2]}, "has 2 numbers, and needs 3"),
        (lambda x: x, (X,), {"surrogate": lambda x: x[:2]}, "same shapes"),
    ],
)
def test_bad_input_names_its_cause(fn, args, options, cause):
    with pytest.raises(UsageError, match=cause):
        check(fn, *args, **options)


def test_nesting_past_the_limit_is_refused():
    nested = X
    for _ in range(200):
        nested = [nested]
    with pytest.raises(UsageError, match="nested more than 100 deep"):
        check(lambda x: x, nested)


def test_python_floats_are_differentiated_only_without_arrays():
    assert check(lambda x, rate: x * getval(rate), X, 2.0).status == "pass"
    assert check(lambda x, rate: x * getval(rate), 1.5, 2.0).findings[0].argument == "rate"


@dataclasses.dataclass(frozen=True)
class Layer:
    weight: object
    name: str = "layer"


Point = namedtuple("Point", "x y")


@pytest.mark.parametrize(
    ("argument", "read", "path"),
    [
        ({"w": X, "n": 3}, lambda p: p["w"], 'p["w"]'),
        (OrderedDict({0: X}), lambda p: p[0], "p[0]"),
        ([("label", [X])], lambda p: p[0][1][0], "p[0][1][0]"),
        (Layer(X), lambda p: p.weight, "p.weight"),
        (Point(1, X), lambda p: p.y, "p.y"),
    ],
)
def test_findings_name_the_path(argument, read, path):
    assert check(lambda p: Layer({"out": anp.sin(read(p))}), argument).status == "pass"
    (finding,) = check(lambda p: Layer({"out": anp.sin(getval(read(p)))}), argument).findings
    assert finding.argument == path
    assert finding.output.startswith('output.weight["out"]')


def test_the_function_sees_the_callers_layout():
    layouts = set()
    check(lambda a: layouts.add(getval(a).flags.f_contiguous) or a * a, normal(3, 4).T)
    assert layouts == {True}


def test_the_same_seed_gives_the_same_result():
    def stopped(x):
        return anp.sin(getval(x))

    assert check(stopped, normal(100), seed=3) == check(stopped, normal(100), seed=3)


def test_arguments_and_random_state_are_left_alone():
    def rude(x):
        random.random()
        np.random.rand()
        getval(x)[0] = 7.0
        return x * 1

    x, python, numpy = X.copy(), random.getstate(), np.random.get_state()[1].copy()
    assert check(rude, x).findings[0].kind == "input-mutated"
    assert np.array_equal(x, X)
    assert random.getstate() == python
    assert np.array_equal(np.random.get_state()[1], numpy)


@pytest.mark.parametrize(("small", "large"), [((100,), (100_000,)), ((20, 50), (400, 50))])
def test_evaluations_do_not_grow_with_size(small, large):
    def count(shape):
        calls = []
        assert_gradients(lambda x: calls.append(1) or anp.sin(x), normal(*shape))
        return len(calls)

    assert count(large) <= count(small)


def test_a_case_is_built_afresh_from_the_same_random_state():
    @gradconform.case()
    def layer(xp):
        weights = np.random.rand(3)
        return lambda x: xp.sin(x * weights), (X,)

    result = run_case(layer, "autograd")
    assert (result.case, result.status) == ("test_api/layer", "pass")
    assert "fresh build" in result.checked


@pytest.mark.parametrize(("built", "cause"), [(anp.sin, r"must return \(function"), ((anp.sin, X), "as a tuple")])
def test_a_malformed_case_names_its_cause(built, cause):
    with pytest.raises(UsageError, match=cause):
        run_case(gradconform.case()(lambda xp: built), "autograd")


def test_importing_needs_only_numpy():
    heavy = {"torch", "jax", "autograd", "pandas", "hypothesis", "rich", "scipy", "packaging", "tomlkit"}
    code = f"import sys, gradconform, gradconform.cases.reference as r; r.cases(); print(sys.modules.keys() & {heavy})"
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == "set()"
