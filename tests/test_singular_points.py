"""Faults at the edge of a domain and at a removable singularity, and their sound neighbours."""

import numpy as np
import pytest
import torch

from gradconform import check

DTYPES = [torch.float64, torch.float32]


def growth(at_zero):
    def function(a, x):
        safe = torch.where(a == 0, 1, a)
        return torch.where(a == 0, at_zero(a, x), (torch.exp(safe * x) - 1) / safe)

    return function


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("rates", [[0.0], [0.3, 0.0, 1.0], [0.5] * 20 + [0.0]])
def test_a_branch_that_returns_the_limit_loses_the_gradient(rates, dtype):
    a, x = torch.tensor(rates, dtype=dtype), torch.full((len(rates),), 2.0, dtype=dtype)
    (finding,) = check(growth(lambda a, x: x), a, x).findings
    assert (finding.kind, finding.argument, finding.index) == ("zeroed-gradient", "a", (rates.index(0),))
    assert finding.expected == pytest.approx(2.0)
    assert check(growth(lambda a, x: x + a * x * x / 2), a, x, checks=["reverse"]).status != "fail"


def test_the_cancellation_beside_such_a_branch_is_never_taken_for_a_tie():
    a, x = torch.zeros(1, dtype=torch.float64), torch.full((1,), 2.0, dtype=torch.float64)
    assert {check(growth(lambda a, x: x), a, x, seed=seed).status for seed in range(16)} == {"fail"}


@pytest.mark.parametrize("dtype", DTYPES)
def test_a_nan_at_an_edge_is_a_fault_where_the_one_sided_slope_is_finite(dtype):
    x = torch.tensor([0.5, 0.0], dtype=dtype)
    (finding,) = check(lambda x: 3 * x + x.sqrt() ** 4, x).findings
    assert (finding.kind, finding.index) == ("nonfinite-gradient", (1,))
    assert finding.expected == pytest.approx(3.0)


@pytest.mark.parametrize("function", [torch.sqrt, lambda x: torch.xlogy(x, x), torch.abs, torch.relu])
def test_an_infinite_slope_or_a_kink_is_no_fault(function):
    assert check(function, torch.tensor([0.5, 0.0], dtype=torch.float64)).status == "inconclusive"


def test_a_tail_that_underflows_in_float32_is_no_singularity():
    torch.manual_seed(3)
    x, w = 4 * torch.randn(2, 8), torch.randn(8, 2)
    result = check(lambda x, w: torch.nn.functional.gelu(-(x @ w).abs()), x, w)  # Its true slope is 6e-11 at most.
    assert result, str(result)
    assert "all zero at this point" in str(result)


@pytest.mark.parametrize("is_skipped", [True, False])
def test_a_step_that_is_skipped_near_zero_never_passes_on_the_strength_of_other_outputs(is_skipped):
    def mix(x):
        angle = x[0] - x[1]
        turn = 0 if is_skipped and abs(angle) < 1e-8 else angle.sin()
        return torch.stack([x[2] + turn, x[0] * x[1] - turn, x[0] ** 2 + turn])

    x = torch.full((3,), 0.5, dtype=torch.float64)
    statuses = {check(mix, x, checks=[], seed=seed).status for seed in range(24)}
    assert statuses == {"fail" if is_skipped else "pass"}


@pytest.mark.parametrize("start", [0.003, 0.007, 0.017, 0.018])
def test_chaos_is_no_singularity_where_the_slope_happens_to_dwarf_those_beside_it(start):
    def orbit(x):
        slope = np.ones(1)
        for _ in range(150):
            x, slope = 3.9 * x * (1 - x), slope * 3.9 * (1 - 2 * x)
        return x.sum(), slope

    assert check(orbit, np.array([start]), gradient=True, checks=[]).status == "inconclusive"


@pytest.mark.parametrize(("scatter", "status"), [(1e6, "inconclusive"), (0.0, "fail")])
def test_a_chaotic_slope_is_no_fault_even_if_it_dwarfs_those_beside_it(scatter, status):
    def gradient(x):
        return np.where(x == 0.3, 1e12, 1 + scatter * np.sin(1e15 * x))

    result = check(lambda x: (x + 1e-8 * np.sin(1e15 * x)).sum(), np.array([0.3]), gradient=gradient)
    assert result.status == status, str(result)
