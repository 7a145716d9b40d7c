import autograd.numpy as anp
import numpy as np
import pytest
from autograd.tracer import getval
from problems.kit import Kit, normal

from gradconform import check

KIT = Kit("autograd")
A = normal(3, 3)
Z = normal(3) + 1j * normal(3, seed=1)


@pytest.mark.parametrize(
    ("fn", "pull", "x", "words"),
    [
        (np.sin, lambda g, x: -g * anp.cos(x), normal(3), "sign is flipped"),
        (np.square, lambda g, x: g * x, normal(300), "constant factor of 0.5."),
        (lambda x: np.sum(x**2), lambda g, x: 2 * x, normal(3), "ignores its cotangent"),
        (lambda z: np.abs(z) ** 2, lambda g, z: 2 * g * z, Z, "complex conjugate of the right one"),
        (np.square, lambda g, z: g * anp.conj(2 * z), Z, "misses a complex conjugate"),
        (lambda a: np.linalg.slogdet(a)[1], lambda g, a: g * anp.linalg.inv(a), A, "transpose of the right one"),
        (lambda x: A @ x, lambda g, x: anp.dot(A, g), normal(3), "should apply its transpose"),
    ],
)
def test_a_pattern_is_named(fn, pull, x, words):
    (finding,) = check(KIT.rule(fn, lambda g, x: [pull(g, x)]), x).findings
    assert finding.kind == "wrong-gradient"
    assert words in finding.message


def test_no_pattern_is_invented():
    (finding,) = check(KIT.elementwise(np.sin, anp.tanh), normal(3)).findings
    assert finding.message == "The gradient is wrong."


@pytest.mark.parametrize("reduce", [lambda y: y, anp.sum])
@pytest.mark.slow
def test_one_wrong_entry_is_named_among_a_million(reduce):
    x, weights = normal(1000, 1000), np.ones((1000, 1000))
    weights[123, 456] = 1.01
    rule = KIT.elementwise(np.sin, lambda x: anp.cos(x) * weights)
    (finding,) = check(lambda x: reduce(rule(x)), x, checks=["reverse"]).findings
    assert (finding.argument, finding.index) == ("x", (123, 456))
    assert finding.observed == pytest.approx(1.01 * np.cos(x[123, 456]))
    assert abs(finding.expected - np.cos(x[123, 456])) <= finding.bound < 1e-6


def test_a_finding_reads_well():
    def decay(params):
        return 2 * anp.exp(-getval(params["rate"]))

    lines = str(check(decay, {"rate": np.array(0.5)})).splitlines()
    assert lines[0].startswith('zeroed-gradient  params["rate"]  (autograd ')
    assert lines[1:3] == ["  reverse mode         0", "  forward mode         0"]
    assert lines[3].startswith("  finite differences  -1.2130613 ± ")
    assert lines[4] == "  The output moves with this argument, but no gradient reaches it."


def test_echoes_in_forward_mode_and_second_order_are_left_out():
    assert [finding.kind for finding in check(lambda x: x * getval(x), normal(3)).findings] == ["wrong-gradient"]


@pytest.mark.parametrize(
    ("fn", "x", "words"),
    [
        (lambda x: anp.sum(anp.abs(x)), np.append(normal(999), 0.0), "a kink or a tie at x[999]"),
        (lambda x: anp.sqrt(x), np.array([1.0, 0.0]), "edge of its domain at x[1]"),
        (lambda x: x + np.random.default_rng().random(), normal(3), "Fix its seed"),
        (lambda x: anp.log(x), np.array([1.0, -1.0]), "output[1] is nan"),
    ],
)
def test_a_doubt_says_why_and_where(fn, x, words):
    result = check(fn, x)
    assert result.status == "inconclusive"
    assert words in result.reason
    assert "reverse" not in result.checked
