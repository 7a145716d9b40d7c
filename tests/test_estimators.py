"""Random functions, judged by their mean gradient."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import torch

import gradconform
from gradconform import UsageError, check
from gradconform.run.runner import run_case

LOGITS, PAYOFFS = torch.tensor([0.3, -0.5]).double(), torch.tensor([1.0, -2.0]).double()


def rewards(logits, count=512):
    switches = (torch.rand(count, 2) < logits.sigmoid()).double()
    return switches @ PAYOFFS, (switches * logits - torch.nn.functional.softplus(logits)).sum(-1)


def score_function(factor):
    def estimate(logits):
        reward, score = rewards(logits)
        return (reward + factor * reward * (score - score.detach())).mean()

    return estimate


def smoothed(x):
    noise = np.random.standard_normal((256, len(x)))
    inside = (x + noise).mean(1) > 0
    return inside.mean(), (inside - 0.5) @ noise / 256


def test_a_score_function_estimator_passes_and_the_result_states_its_confidence():
    result = check(score_function(1.0), LOGITS, in_expectation=True)
    assert result
    assert 0 < result.resolution["logits"] <= 0.1
    assert "With 99% confidence, any bias is below" in result.notes[0]


@pytest.mark.parametrize(("factor", "kind"), [(0.75, "wrong-gradient"), (0.0, "zeroed-gradient")])
def test_a_biased_estimator_fails(factor, kind):
    finding = check(score_function(factor), LOGITS, in_expectation=True).findings[0]
    assert (finding.kind, finding.argument) == (kind, "logits")
    assert finding.observed / finding.expected == pytest.approx(factor, abs=0.1)


def test_without_the_option_the_advice_names_it():
    def one_sample(logits):
        reward, score = rewards(logits, 1)
        return (reward + (reward + 5) * (score - score.detach())).sum()

    assert "in_expectation=True" in check(one_sample, LOGITS).findings[0].advice
    assert "in_expectation=True" in str(check(score_function(1.0), LOGITS))
    assert "draws" not in check(lambda x: x.detach() * x, LOGITS).findings[0].advice


def test_a_pathwise_gradient_of_single_draws_does_not_pass_on_a_step_too_short_for_a_jump():
    def objective(x):
        return (torch.rand(()) < x.sigmoid()).double().sum() + 0.3 * x.sum()

    assert check(objective, LOGITS[:1], checks=[])
    assert check(objective, LOGITS[:1], in_expectation=True).status == "fail"


def test_a_rare_event_that_has_not_come_up_is_no_fault():
    def estimate(logit):
        chance = 1 / (1 + np.exp(-logit))
        event = np.random.random(1) < chance
        return event.sum() * 1.0, (event - 0.5) * (event - chance)

    assert check(estimate, [-14.0], gradient=True, in_expectation=True, budget=2000).status == "inconclusive"


def test_a_step_beyond_a_probability_of_one_is_no_fault():
    def estimate(chance):
        events = np.random.random(512) < chance
        return events.mean(), np.array([events.mean() / chance[0]])

    assert check(estimate, [0.9], gradient=True, in_expectation=True)


def test_too_small_a_budget_is_inconclusive():
    result = check(score_function(0.95), LOGITS, in_expectation=True, budget=300)
    assert (result.status, result.calls) == ("inconclusive", 300)
    assert "budget=" in result.reason


@pytest.mark.parametrize(("factor", "status"), [(1.0, "pass"), (1.3, "fail")])
def test_a_long_array_with_a_gradient_by_hand(factor, status):
    def estimate(x):
        value, gradient = smoothed(x)
        return value, factor * gradient

    assert check(estimate, np.linspace(-0.5, 0.6, 12), gradient=True, in_expectation=True).status == status


def test_a_loss_with_the_right_gradient_takes_its_objective_as_a_surrogate():
    def loss(logits):
        reward, score = rewards(logits)
        return (reward * score).mean()

    assert check(loss, LOGITS, in_expectation=True, surrogate=lambda logits: rewards(logits)[0].mean())
    assert "surrogate=" in check(loss, LOGITS, in_expectation=True).findings[0].advice


@pytest.mark.parametrize(("transform", "status"), [(jnp.tanh, "pass"), (jnp.sign, "fail")])
def test_a_jax_key_among_the_arguments_is_drawn_anew(transform, status):
    @jax.jit
    def objective(mean, key):
        return transform(mean + jax.random.normal(key, (256,))).mean()

    assert check(objective, jnp.array(0.4), jax.random.key(0), in_expectation=True).status == status


def test_a_function_that_seeds_itself_has_no_mean_to_judge():
    result = check(lambda x: torch.manual_seed(0) and score_function(1.0)(x), LOGITS, in_expectation=True)
    assert result.status == "inconclusive"
    assert "same result in every draw" in result.reason


def test_a_gradient_that_is_not_finite_in_some_draws_is_found():
    result = check(lambda x: (x * torch.randint(4, ())).sqrt(), torch.tensor(0.5), in_expectation=True)
    assert result.findings[0].kind == "nonfinite-gradient"


def test_a_case_is_repeatable_and_leaves_the_generators_alone():
    @gradconform.case(gradient=True, in_expectation=True)
    def smoothing():
        return smoothed, ([0.2],)

    before = np.random.get_state()[1].tolist()
    assert run_case(smoothing, "numpy") == run_case(smoothing, "numpy")
    assert run_case(smoothing, "numpy")
    assert np.random.get_state()[1].tolist() == before


def test_options_for_one_call_are_refused():
    with pytest.raises(UsageError, match="in_expectation= and twin= cannot be combined"):
        check(torch.sin, LOGITS, in_expectation=True, twin=torch.sin)


def test_what_a_run_asks_of_every_case_is_listed_as_not_checked():
    estimator = gradconform.case(in_expectation=True)(lambda: (score_function(1.0), (LOGITS,)))
    result = run_case(estimator, "torch", examples=5, after_import=["json"])
    assert (result.status, list(result.not_checked)) == ("pass", ["searched inputs", "import-interference"])
