"""Random functions: correct ones never fail, a planted error is caught, and nothing beside it turns it into a pass."""

from typing import NamedTuple

import autograd
import autograd.numpy as anp
import numpy as np
import torch
from hypothesis import HealthCheck, assume, given, settings
from hypothesis import strategies as st
from problems.kit import Kit

from gradconform import Reference, check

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


TORCH = Kit("torch")
CURVES = {"sin": (torch.sin, torch.cos), "exp": (torch.exp, torch.exp), "square": (torch.square, lambda x: 2 * x)}
DTYPES = [torch.float64, torch.float32, torch.bfloat16]


class Planted(NamedTuple):
    """A loss with a term in `b`, beside a term in `a` of another scale."""

    curve: str
    dtype: torch.dtype
    size: int
    weight: float
    only_largest_entry: bool
    refuses_float64: bool
    seed: int

    def b(self):
        return torch.tensor(np.random.default_rng(self.seed).standard_normal(self.size)).to(self.dtype)

    def term(self, factor):
        value, slope = CURVES[self.curve]
        sizes = slope(self.b()).abs()
        factors = torch.where((sizes == sizes.max()) | (not self.only_largest_entry), factor, 1.0)
        rule = TORCH.elementwise(value, lambda x: (factors * slope(x)).to(x.dtype))

        def term(b):
            assert not (self.refuses_float64 and b.dtype != self.dtype)
            return self.weight * rule(b).sum()

        return term

    def true_gradient(self, b):
        return self.weight * CURVES[self.curve][1](torch.tensor(b)).numpy()


planted = st.builds(
    Planted,
    st.sampled_from(sorted(CURVES)),
    st.sampled_from(DTYPES),
    st.sampled_from([1, 3, 13, 16, 17, 200]),
    st.sampled_from([1.0, 1e-3, 1e-6]),
    st.booleans(),
    st.booleans(),
    st.integers(0, 99),
)
factors = st.sampled_from([0.0, -1.0, 1.5])
fewer = settings(seeded, max_examples=40)


def beside(term, dtype, size):
    """The term plus one of size 1 in another array."""
    return lambda b, a: term(b) + a.cos().sum(), torch.tensor(np.linspace(0.3, 2.0, size)).to(dtype)


@fewer
@given(planted, factors, st.sampled_from(DTYPES), st.sampled_from([3, 4, 100]))
def test_another_argument_never_turns_a_fault_into_a_pass(problem, factor, dtype, size):
    assume(not check(problem.term(factor), problem.b(), checks=[]))
    loss, a = beside(problem.term(factor), dtype, size)
    result = check(loss, problem.b(), a, checks=[])
    assert not result, str(result)


@fewer
@given(planted, factors, st.sampled_from([1, 16, 1000]))
def test_padding_never_turns_a_fault_into_a_pass(problem, factor, padding):
    term, b = problem.term(factor), problem.b()
    assume(not check(term, b, checks=[]))
    result = check(lambda b: term(b[:-padding]), torch.cat([b, b.new_ones(padding)]), checks=[])
    assert not result, str(result)


@fewer
@given(planted, factors)
def test_a_right_reference_exposes_a_fault_and_never_hides_it(problem, factor):
    loss, a = beside(problem.term(factor), problem.dtype, 4)
    reference = Reference(gradient=lambda b, a: (problem.true_gradient(b), -np.sin(a)))
    result = check(loss, problem.b(), a, checks=[], reference=reference)
    assert [finding.argument for finding in result.findings] == ["b"], str(result)


@fewer
@given(planted, st.sampled_from(DTYPES))
def test_an_error_of_a_few_times_the_resolution_is_no_pass(problem, dtype):
    problem = problem._replace(only_largest_entry=False)
    loss, a = beside(problem.term(1.0), dtype, 4)
    sound = check(loss, problem.b(), a, checks=[])
    assert sound or (problem.refuses_float64 and sound.status == "inconclusive"), str(sound)
    assume(sound)
    loss = beside(problem.term(1 + 4 * sound.resolution["b"]), dtype, 4)[0]
    result = check(loss, problem.b(), a, checks=[])
    assert not result, str(result)
