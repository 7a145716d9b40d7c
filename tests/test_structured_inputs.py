"""Sparse and symmetric matrices, and inputs with a domain."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import torch

from gradconform import UsageError, check

ROOT = np.random.default_rng(0).normal(size=(3, 3))
POSITIVE = ROOT @ ROOT.T + np.eye(3)
DENSE = torch.tensor(ROOT) * (torch.tensor(ROOT) > -0.2)
LAYOUTS = {"coo": torch.Tensor.to_sparse_coo, "csr": torch.Tensor.to_sparse_csr}
SYMMETRIC_ONLY = {
    "cholesky": (torch.linalg.cholesky, torch.tensor),
    "eigvalsh": (torch.linalg.eigvalsh, torch.tensor),
    "normal": (
        lambda s: torch.distributions.MultivariateNormal(s.new_zeros(3), s).log_prob(s.new_ones(3)),
        torch.tensor,
    ),
    "solve": (lambda s: jax.scipy.linalg.solve(s, jnp.ones(3), assume_a="pos"), jnp.asarray),
}


def with_backward(change):
    class Identity(torch.autograd.Function):
        @staticmethod
        def forward(ctx, x):
            return x.clone()

        @staticmethod
        def backward(ctx, cotangent):
            return change(cotangent)

    return Identity.apply


@pytest.mark.parametrize(("fn", "convert"), SYMMETRIC_ONLY.values(), ids=SYMMETRIC_ONLY)
def test_a_function_of_symmetric_matrices_is_checked_along_symmetric_moves(fn, convert):
    result = check(fn, convert(POSITIVE), checks=["value", "history", "forward"])
    assert result
    assert "for symmetric changes" in str(result)


def test_a_fault_along_symmetric_moves_is_still_found():
    too_large = with_backward(lambda cotangent: 1.05 * cotangent)
    assert check(lambda s: torch.linalg.cholesky(too_large(s)), torch.tensor(POSITIVE)).status == "fail"


def test_a_general_function_at_a_symmetric_point_is_checked_in_every_direction():
    transposing = with_backward(lambda cotangent: cotangent.T)

    def fn(s):
        return torch.tensor(ROOT) @ transposing(s)

    result = check(fn, torch.tensor(POSITIVE))
    assert result.status == "fail"
    assert "symmetric=['s']" in str(result)
    assert check(fn, torch.tensor(POSITIVE), symmetric=["s"])


def test_symmetry_can_be_ruled_out_and_cannot_be_claimed_falsely():
    assert check(torch.linalg.cholesky, torch.tensor(POSITIVE), symmetric=[]).status == "fail"
    with pytest.raises(UsageError, match="not symmetric"):
        check(torch.sin, torch.tensor(ROOT), symmetric=0)


def test_a_search_keeps_to_symmetric_moves():
    assert check(torch.linalg.eigvalsh, torch.tensor(POSITIVE), checks=[], examples=10)


@pytest.mark.parametrize("sparse", LAYOUTS.values(), ids=LAYOUTS)
def test_a_sparse_argument_is_differentiated_by_its_stored_values(sparse):
    x, halving = torch.tensor(POSITIVE + ROOT), with_backward(lambda cotangent: cotangent * 0.5)
    result = check(lambda a, x: torch.sparse.mm(a, x).tanh(), sparse(DENSE), x, checks=["value", "history"])
    assert (result.status, list(result.resolution)) == ("pass", ["a", "x"])
    assert check(lambda a, x: halving(a.to_dense()) @ x, sparse(DENSE), x).findings[0].argument == "a"


@pytest.mark.parametrize("sparse", LAYOUTS.values(), ids=LAYOUTS)
def test_a_sparse_operand_can_be_held_fixed(sparse):
    class Graph(torch.nn.Linear):
        def forward(self, x):
            return torch.sparse.mm(self.adjacency, super().forward(x)).tanh()

    layer, x = Graph(3, 2, dtype=torch.float64), torch.tensor(ROOT)
    layer.register_buffer("adjacency", adjacency := sparse(DENSE))
    assert list(check(layer, x).resolution) == ["weight", "bias", "x"]
    assert check(layer, x)
    assert layer.adjacency is adjacency
    assert check(lambda a, x: torch.sparse.mm(a, x).tanh(), adjacency, x, wrt="x")


@pytest.mark.parametrize("domain", [(0.39, 0.81), {"x": (0.39, 0.81)}, lambda x: (abs(x - 0.6) < 0.21).all()])
@pytest.mark.parametrize("is_wrong", [False, True])
def test_no_call_leaves_the_domain(domain, is_wrong):
    seen = []

    def fn(x):
        seen.extend(x.detach().tolist())
        return x.sin() * (x.detach() if is_wrong else x)

    x = torch.tensor([0.4, 0.6, 0.8], dtype=torch.float64)
    result = check(fn, x, domain=domain, checks=["value", "history", "layouts", "second-order"], examples=5)
    assert result.status == ("fail" if is_wrong else "pass")
    assert 0.39 < min(seen) <= max(seen) < 0.81


@pytest.mark.parametrize(("slope", "status"), [(1.0, "pass"), (1.02, "fail")])
def test_differences_are_one_sided_at_an_edge(slope, status):
    seen = []

    def fn(x):
        seen.append(x.min())
        return np.exp(x).sum()

    def gradient(x):
        return np.exp(x) * [slope, 1.0]

    assert check(fn, np.array([0.0, 0.5]), gradient=gradient, domain=(0, None)).status == status
    assert min(seen) == 0


def test_data_that_must_not_move_is_named_and_the_weights_are_not():
    data = torch.linspace(0, 1, 200, dtype=torch.float64)

    def loss(weight, x):
        if not torch.equal(x, data):
            raise RuntimeError("these are not the training inputs")
        return (weight * x).sin().sum()

    result = check(loss, torch.tensor(0.7, dtype=torch.float64), data, checks=[])
    assert "leave it out with wrt=" in result.reason
    assert "Not confirmed: x." in result.reason
    assert check(loss, torch.tensor(0.7, dtype=torch.float64), data, wrt="weight")


def test_an_array_whose_gradient_is_all_zero_is_noted():
    a, x = torch.tensor(ROOT), torch.ones(3, dtype=torch.float64)
    assert "The gradient of a is all zero" in str(check(lambda a, b: b @ a @ x, a, torch.zeros_like(a)))
    assert not check(lambda a, b: b @ a @ x, a, a + 1).notes


def test_an_array_whose_gradient_is_too_small_to_measure_is_noted():
    def loss(gate, x):
        return (gate.sigmoid() + x.sin()).sum()

    x = torch.tensor([0.3, 0.7], dtype=torch.float64)
    saturated = check(loss, x + 32, x)
    assert saturated.status == "pass"
    assert [note.partition(" at ")[0] for note in saturated.notes] == [
        "The gradient of gate is too small to tell from zero"
    ]
    assert not check(loss, x + 1, x).notes
