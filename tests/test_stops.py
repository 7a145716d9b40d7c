"""Gradients that differ from the slope on purpose: by `allow_detach`, by an operator's design, or for symmetry."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import torch
from rules import exp_rule, randn, rule
from torch import nn
from torch.nn import functional

from gradconform import UsageError, check, check_step


def exp_times(factor):
    return exp_rule(lambda g, x: factor * g * x.exp())


@pytest.mark.parametrize("factor", [1, 2])
def test_a_target_network_under_no_grad(factor):
    torch.manual_seed(0)
    net = nn.Sequential(nn.Linear(3, 4), nn.Tanh(), nn.Linear(4, 2))

    def loss(states, later, actions):
        with torch.no_grad():
            target = 1 + 0.9 * net(later).max(-1).values
        return functional.mse_loss(exp_times(factor)(net(states)).gather(1, actions[:, None])[:, 0], target)

    result = check(
        loss, randn(5, 3).float(), randn(5, 3, seed=1).float(), torch.tensor([0, 1, 1, 0, 1]), allow_detach=True
    )
    assert result.status == ("pass" if factor == 1 else "fail"), str(result)
    assert "no_grad block at test_stops.py:" in result.notes[0]


@pytest.mark.parametrize(
    "stop",
    [
        lambda x: x * x.sum().item(),
        lambda x: x * torch.tensor(x.tolist(), dtype=x.dtype),
        rule(lambda ctx, x: x * x.detach(), lambda ctx, g: g * ctx.saved_tensors[0]),
    ],
)
def test_a_stop_that_is_a_side_effect_or_inside_a_rule_is_still_a_fault(stop):
    assert check(lambda x: stop(x) * x.data, randn(3), allow_detach=True).status == "fail"


def test_the_stops_inside_torchs_own_functions_count():
    assert check(lambda logits: functional.gumbel_softmax(logits, hard=True).sin(), randn(3, 4), allow_detach=True)
    assert check(nn.utils.parametrizations.spectral_norm(nn.Linear(3, 2)), randn(4, 3).float(), allow_detach=True)


def test_a_stop_inside_jit_and_scan():
    @jax.jit
    def unrolled(x):
        return jax.lax.scan(lambda h, _: (jnp.sin(h) * jax.lax.stop_gradient(h), None), x, length=3)[0]

    assert check(unrolled, jnp.array([0.9, 1.4]), allow_detach=True)


def test_a_stop_inside_a_jax_branch():
    def fn(x):
        return jax.lax.cond(x[0] > 0, lambda x: x * jax.lax.stop_gradient(x), jnp.sin, x)

    assert check(fn, jnp.array([0.9, 1.4]), allow_detach=True, checks=[])


def test_a_twin_may_have_the_same_stops():
    def straight_through(x):
        return (x + (x.round() - x).detach()).sin()

    assert check(straight_through, randn(20).float(), twin=straight_through, allow_detach=True)
    assert check(straight_through, randn(20).float(), twin=straight_through).status == "inconclusive"


def test_with_no_stop_the_option_changes_nothing():
    assert check(torch.sin, randn(3), allow_detach=True) == check(torch.sin, randn(3))


def test_the_option_is_refused_where_no_stop_can_be_seen():
    with pytest.raises(UsageError, match="allow_detach"):
        check(np.sum, np.ones(2), gradient=np.ones_like, allow_detach=True)
    with pytest.raises(UsageError, match="detaches"):
        check_step(lambda model: None, nn.Linear(1, 1), allow_detach=True)


@pytest.mark.parametrize("factor", [1, 2])
@pytest.mark.parametrize("design", [{"padding_idx": -5}, {"scale_grad_by_freq": True}])
def test_an_embedding_is_judged_as_documented(design, factor):
    layer, ids = nn.Embedding.from_pretrained(randn(5, 3).float(), freeze=False, **design), torch.tensor([[2, 2, 0, 1]])
    result = check(lambda ids: exp_times(factor)(layer(ids)), ids)
    assert result.status == ("pass" if factor == 1 else "fail"), str(result)
    assert next(iter(design)) in result.notes[0]


def test_padding_in_a_training_step():
    def step(model, ids):
        (loss := model(ids).sin().sum()).backward()
        return loss

    assert check_step(step, nn.Embedding(5, 3, padding_idx=0), torch.tensor([2, 0, 1]))


def test_an_embedding_with_max_norm_is_undecided_and_left_as_it_was():
    layer = nn.Embedding.from_pretrained(5 * randn(4, 3), freeze=False, max_norm=1.0)
    assert "max_norm" in check(layer, torch.tensor([2, 0])).reason
    assert torch.equal(layer.weight, 5 * randn(4, 3))


@pytest.mark.parametrize(
    "draw", [lambda a: torch.distributions.Gamma(a, 1.0), lambda a: torch.distributions.Beta(a, 2.0)]
)
def test_only_what_feeds_a_rejection_sampler_is_excused(draw):
    def fn(factor):
        return lambda shape, w: draw(shape).rsample() + exp_times(factor)(w)

    args = randn(3).exp() + 1, randn(3, seed=1)
    assert "quantile" in check(fn(1), *args).reason
    assert [found.argument for found in check(fn(2), *args).findings] == ["w"]


@pytest.mark.slow
def test_jaxs_gamma_sampler_is_excused():
    result = check(lambda shape: jax.random.gamma(jax.random.key(0), shape), jnp.array([1.5, 2.5]), checks=[])
    assert "quantile" in result.reason, str(result)


def lower_square(gradient):
    return rule(
        lambda ctx, a: (a.tril() + 1) ** 2, lambda ctx, g: gradient((2 * g * (ctx.saved_tensors[0] + 1)).tril())
    )


def test_a_gradient_in_the_triangle_that_is_never_read_is_wrong():
    matrix = randn(3, 3) + randn(3, 3).T
    assert check(lower_square(lambda g: g), matrix)
    assert check(lower_square(lambda g: g.T), matrix).status == "fail"


def test_the_identity_is_no_evidence_of_symmetry_for_a_custom_rule():
    symmetrised, eye = lower_square(lambda g: (g + g.T) / 2), torch.eye(3, dtype=torch.float64)
    assert "symmetric=" in check(symmetrised, eye).notes[0]
    assert check(symmetrised, eye, symmetric=0)
    assert check(symmetrised, eye + 0.1 * (randn(3, 3) + randn(3, 3).T))
    assert check(torch.linalg.cholesky, eye)


def test_symmetry_does_not_erase_the_fault_of_another_array():
    matrix = randn(3, 3) @ randn(3, 3).T + torch.eye(3)
    result = check(lambda a, w: torch.linalg.cholesky(a) @ exp_times(2)(w), matrix, randn(3))
    assert [found.argument for found in result.findings] == ["w"]


def test_a_gradient_by_hand_counts_by_its_symmetric_part():
    matrix, weights = (randn(3, 3) + randn(3, 3).T).numpy(), np.triu(randn(3, 3, seed=1).numpy())

    def fn(a):
        return np.sum(weights * a)

    assert check(fn, matrix, gradient=lambda a: (weights + 2 * weights.T) / 3)
    assert not check(fn, matrix, gradient=lambda a: weights + weights.T)


@pytest.mark.parametrize("seed", range(3))
def test_a_tie_is_never_a_failure(seed):
    result = check(lambda x: functional.one_hot(x[:, :2].argmax(-1), 2) * x[:, 2:], torch.zeros(5, 4), seed=seed)
    assert result.status != "fail", str(result)


def test_a_narrow_floor_is_no_hole():
    assert check(lambda x: x / x.norm().clamp(min=1e-12), torch.zeros(3).double(), checks=[]).status != "fail"


def test_a_float32_value_is_held_to_its_reference():
    def exact(x):
        return functional.gelu(torch.from_numpy(x)).numpy()

    assert check(functional.gelu, randn(50).float(), reference=exact)
    result = check(lambda x: functional.gelu(x, approximate="tanh"), randn(50).float(), reference=exact)
    assert result.findings[0].kind == "wrong-value"


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
@pytest.mark.parametrize(("power", "seed"), [(1, 0), (2, 0), (2, 1), (2, 2), (2, 3)])
def test_the_callers_own_path_is_judged_at_nearby_inputs(power, seed, dtype):
    fused = rule(lambda ctx, x, w: x * w, lambda ctx, g: (g * ctx.saved_tensors[1] ** power, g * ctx.saved_tensors[0]))
    result = check(
        lambda x, w: x * w if x.dtype == torch.float64 else fused(x, w),
        randn(20).to(dtype),
        torch.ones(20, dtype=dtype),
        seed=seed,
    )
    assert result.status == ("pass" if power == 1 else "fail"), str(result)


def test_all_modes_reports_a_padding_row():
    result = check(nn.Embedding(3, 2, padding_idx=0), torch.tensor([0, 1]), all_modes=True)
    assert result.findings[0].kind == "zeroed-gradient"


@pytest.mark.parametrize("normed", [nn.utils.spectral_norm, nn.utils.parametrizations.spectral_norm])
@pytest.mark.parametrize(("factor", "status"), [(1.0, "pass"), (1.1, "fail")])
def test_spectral_norm_is_judged_with_its_singular_vectors_held(normed, factor, status):
    torch.manual_seed(0)
    layer = normed(nn.Linear(6, 5))

    def model(x):
        y = layer(x)
        return factor * y + (1 - factor) * y.detach()

    result = check(model, randn(4, 6).float())
    assert result.status == status, result
    assert any("spectral_norm" in note for note in result.notes) or not result
