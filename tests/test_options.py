"""Each option, with the alarm that it silences and one that it must not."""

import json

import autograd.numpy as anp
import numpy as np
import pytest
from autograd.tracer import getval
from problems.kit import Kit, normal

from gradconform import Reference, check

X, Y = normal(3), normal(3, seed=1)
KIT = Kit("autograd")


def kinds(*args, **options):
    result = check(*args, **options)
    return [finding.kind for finding in result.findings] or result.status


def distil(x, nets):
    return anp.sum((x * nets["student"] - getval(x * nets["teacher"])) ** 2)


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ({}, ["zeroed-gradient", "wrong-gradient"]),
        ({"wrt": 'nets["student"]'}, "pass"),
        ({"wrt": ["nets['student']"]}, "pass"),
        ({"wrt": 1}, ["zeroed-gradient"]),
        ({"ignore": [0, 'nets["teacher"]']}, "pass"),
        ({"ignore": 'nets["teacher"]'}, ["wrong-gradient"]),
    ],
)
def test_choosing_arguments(options, expected):
    assert kinds(distil, X, {"student": Y, "teacher": 2 * Y}, **options) == expected


def test_an_auxiliary_output_is_flagged_until_declared():
    def loss(x):
        return anp.sum(x**2), {"norm": np.linalg.norm(getval(x))}

    assert "ignore=" in check(loss, X).findings[0].advice
    assert kinds(loss, X, ignore="output[1]") == "pass"
    assert kinds(loss, X, ignore="output[0]") == ["zeroed-gradient"]


def test_a_surrogate_declares_a_straight_through_estimator():
    def quantise(x):
        return x + getval(anp.round(x) - x)

    assert kinds(quantise, X) == ["wrong-gradient"]
    assert kinds(quantise, X, surrogate=lambda x: x) == "pass"
    assert kinds(quantise, X, surrogate=lambda x: 2 * x) == ["wrong-gradient"]


@pytest.mark.parametrize("size", [3, 300])
def test_accuracy_allows_that_much_and_no_more(size):
    rule = KIT.elementwise(np.sin, lambda x: 1.001 * anp.cos(x))
    assert "accuracy=" in check(rule, normal(size)).findings[0].advice
    assert kinds(rule, normal(size), accuracy=2e-3) == "pass"
    assert kinds(rule, normal(size), accuracy=1e-4) == ["wrong-gradient"]


def test_checks_leaves_others_out_but_never_reverse_mode():
    flat_slope = KIT.elementwise(np.sin, lambda x: np.cos(getval(x)))
    assert kinds(flat_slope, X) == ["wrong-second-order"]
    assert kinds(flat_slope, X, checks=["forward"]) == "pass"
    assert kinds(lambda x: anp.sin(getval(x)), X, checks=["value"]) == ["zeroed-gradient"]


def test_a_reference_value_finds_a_function_that_is_consistently_wrong():
    assert kinds(anp.sin, X, reference=np.sin) == "pass"
    assert kinds(anp.sin, X, reference=np.tanh) == ["wrong-value"]


@pytest.mark.parametrize(("share", "expected"), [(1e-6, ["wrong-value"]), (1e-12, "pass")])
def test_a_small_entry_of_a_float64_value_is_judged_on_its_own_scale(share, expected):
    x = np.array([0.01, 1.0])
    assert kinds(anp.sin, x, reference=Reference(value=np.sin(x) * [1 + share, 1])) == expected


def test_a_reference_value_is_matched_by_path():
    reference = Reference(value={"b": 2 * X, "a": X})
    assert kinds(lambda x: {"a": x, "b": 2 * x}, X, reference=reference) == "pass"


def test_a_wrong_value_is_found_in_sixteen_bits():
    x = np.ones(3, np.float16)
    assert kinds(lambda x: 2 * x, x, reference=lambda x: 2.2 * x) == ["wrong-value"]


def test_a_reference_gradient_sees_what_differences_cannot():
    x, reference = np.array([-40.0]), Reference(gradient=np.exp)
    lossy = KIT.elementwise(np.expm1, lambda x: anp.expm1(x) + 1)
    assert kinds(lossy, x) == "pass"
    assert kinds(lossy, x, reference=reference) == ["zeroed-gradient"]
    assert kinds(KIT.elementwise(np.expm1, anp.exp), x, reference=reference) == "pass"


def test_a_whole_reference_confirms_where_differences_cannot():
    def swamped(x):
        return 1e17 + anp.sin(x)

    assert kinds(swamped, X) == "inconclusive"
    assert kinds(swamped, X, reference=Reference(gradient=np.cos)) == "inconclusive"  # one cotangent of three
    assert kinds(swamped, X, reference=Reference(jacobian=np.diag(np.cos(X)))) == "pass"
    assert kinds(swamped, X, reference=Reference(jacobian=np.diag(2 * np.cos(X)))) == ["wrong-gradient"]


def test_a_reference_jacobian_judges_forward_mode_too():
    rule = KIT.rule(lambda x: 1e17 + x, lambda g, x: [g], lambda tangents, x: 2 * tangents[0])
    assert kinds(rule, X, reference=Reference(jacobian=np.eye(3))) == ["wrong-tangent"]


def test_a_slight_error_comes_with_the_accuracy_that_allows_it():
    def approximate(x):
        return anp.sin(x) + 2e-4 * (anp.sin(x) - getval(anp.sin(x)))

    assert "accuracy=1e-03" in check(approximate, X).findings[0].advice
    assert kinds(approximate, X, accuracy=1e-3) == "pass"


def test_a_fault_of_second_order_alone_comes_with_the_checks_that_leave_it_out():
    def linearised(x):
        return anp.sin(getval(x)) + anp.cos(getval(x)) * (x - getval(x))

    advice = check(linearised, X).findings[0].advice
    assert "First order is confirmed" in advice
    assert kinds(linearised, X, checks=json.loads(advice.partition("checks=")[2].rstrip("."))) == "pass"
