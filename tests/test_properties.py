"""Random compositions of smooth operations: correct ones never fail, and a planted error is caught."""

import autograd
import autograd.numpy as anp
import numpy as np
from hypothesis import HealthCheck, assume, given, settings
from hypothesis import strategies as st
from problems.kit import Kit

from gradconform import check

KIT = Kit("autograd")
OPERATIONS = {
    "sin": anp.sin,
    "tanh": anp.tanh,
    "atan": anp.arctan,
    "gauss": lambda x: anp.exp(-x * x / 8),
    "hypot": lambda x: anp.sqrt(1 + x * x),
    "log": lambda x: anp.log(2 + x * x),
    "ratio": lambda x: x / (1 + x * x),
    "mix": lambda x: x * x[::-1] + x,
    "running": lambda x: anp.cumsum(x) / 2,
    "softmax": lambda x: anp.exp(anp.tanh(x)) / anp.sum(anp.exp(anp.tanh(x))),
    "centre": lambda x: x - anp.mean(x) / 2,
    "offset": lambda x: (x + 1e3) - 999,
}
chains = st.lists(st.sampled_from(sorted(OPERATIONS)), max_size=5)
points = st.builds(
    lambda size, seed: np.random.default_rng(seed).standard_normal(size),
    st.sampled_from([1, 3, 40]),
    st.integers(0, 999),
)
scales = st.sampled_from([1e-9, 1e-3, 1.0, 1e6])
seeded = settings(
    max_examples=150, derandomize=True, deadline=None, database=None, suppress_health_check=list(HealthCheck)
)


def through(chain, x):
    for name in chain:
        x = OPERATIONS[name](x)
    return x


@seeded
@given(chains, points, scales, scales, st.sampled_from(["float64", "float32"]), st.integers(0, 9))
def test_a_correct_composition_never_fails(chain, x, inner, outer, dtype, seed):
    result = check(lambda x: outer * through(chain, x / inner), (inner * x).astype(dtype), seed=seed)
    assert result.status == "pass" or (result.status, dtype) == ("inconclusive", "float32"), str(result)


@seeded
@given(chains, chains, points, scales, scales, st.sampled_from([0.0, -1.0, 2.0, 1.01, 0.999]), st.integers(0, 9))
def test_a_planted_error_is_caught(before, after, x, inner, outer, factor, seed):
    def composed(middle):
        return lambda x: outer * through(after, middle(through(before, x / inner)))

    # An error in a slope that is too small to move the value cannot be seen by any checker.
    assume(np.abs(autograd.jacobian(composed(lambda y: y))(inner * x)).max() * inner / outer > 1e-3)
    result = check(composed(KIT.elementwise(np.array, lambda y: factor)), inner * x, seed=seed)
    assert [finding.kind for finding in result.findings] == ["wrong-gradient" if factor else "zeroed-gradient"]
