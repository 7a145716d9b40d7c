"""`gradconform.watch()` in one process."""

import pytest
import torch
from torch.nn import functional
from training_loops import LOOPS, compiled, loss_of, network, train

import gradconform
from gradconform import UsageError
from gradconform.backends.torch.recording.operators import Call
from gradconform.core.binding import footprint
from gradconform.reports.outcomes import diagnosis

pytestmark = pytest.mark.filterwarnings("ignore")


def watched_and_plain(run):
    torch.manual_seed(0)
    plain, drawn = run().state_dict(), torch.get_rng_state()
    torch.manual_seed(0)
    with gradconform.watch() as watched:
        torch.testing.assert_close(run().state_dict(), plain, rtol=0, atol=0)
    assert torch.equal(torch.get_rng_state(), drawn)
    return watched


@pytest.mark.parametrize("name", LOOPS)
def test_a_loop_gets_its_verdict_and_computes_what_it_would_unwatched(name):
    run, expected, words = LOOPS[name]
    watched = watched_and_plain(run)
    *earlier, last = watched.results
    assert diagnosis(last) == expected, watched
    assert all(diagnosis(one) == ("pass" if expected == "cache-leak" else expected) for one in earlier), watched
    assert [word for word in words if word not in str(last)] == [], last


@pytest.mark.slow
def test_inductors_kernels_and_its_own_random_numbers_are_followed():
    assert watched_and_plain(lambda: compiled("inductor"))


def test_a_pass_has_every_parameter_in_the_order_of_the_layers():
    with gradconform.watch() as watched:
        train(network())
    assert [result.case for result in watched.results] == ["watch/step-1", "watch/step-2"]
    result = watched.results[0]
    assert [name[0] for name in result.errors] == list("002244")
    assert list(result.resolution) == list(result.errors)
    assert max(result.errors.values()) < 1e-5 < 100 * max(result.resolution.values()) < 0.1
    assert watched._repr_html_().count("<circle") == 12


def test_only_the_named_steps_are_recorded():
    def loss(model):
        modes.append(torch._C._len_torch_dispatch_stack())
        return loss_of(model)

    modes, model = [], network()
    optimiser = torch.optim.SGD(model.parameters(), 0.1)
    with gradconform.watch(steps=40) as watched:
        for _ in range(21):
            train(model, loss, optimiser=optimiser)
    assert [result.case for result in watched.results] == ["watch/step-40"]
    assert watched
    assert (modes[0], *modes[-3:]) == (0, 1, 0, 0)


@pytest.mark.parametrize(
    ("ignored", "reduction", "has_note"), [(5, "mean", True), (0, "mean", False), (5, "sum", False)]
)
def test_batches_of_unequal_size_and_equal_weight_get_a_note(ignored, reduction, has_note):
    optimiser = torch.optim.SGD((model := network()).parameters(), 0.1)
    with gradconform.watch() as watched:
        for count in (ignored, 0):
            labels = torch.randint(3, (12,)).masked_fill(torch.arange(12) < count, -100)
            (functional.cross_entropy(model(torch.randn(12, 5)), labels, reduction=reduction) / 2).backward()
        optimiser.step()
    assert watched
    assert ("have 7, 12 tokens but equal weight" in str(watched)) == has_note


@pytest.mark.parametrize(
    ("steps", "run", "words"), [(None, network, "no optimiser step"), (3, lambda: train(network()), "after step 2")]
)
def test_a_block_that_ends_too_early_is_an_error(steps, run, words):
    with pytest.raises(UsageError, match=words), gradconform.watch(steps) as watched:
        run()
    assert not watched


@pytest.mark.parametrize("options", [{"steps": 0}, {"steps": []}, {"steps": "1,2"}, {"steps": [1.5]}, {"seed": -1}])
def test_bad_options_are_refused(options):
    with pytest.raises(UsageError, match=r"steps|seed"):
        gradconform.watch(**options)


def test_torch_is_left_as_it_was_even_if_the_block_raises():
    def state():
        owners = torch.Tensor, torch.autograd, torch.optim.Optimizer, torch.autograd.function._SingleLevelFunction
        return [dict(vars(owner)) for owner in owners], torch._C._len_torch_dispatch_stack()

    before = state()
    with pytest.raises(RuntimeError, match="shapes"), gradconform.watch():
        network()(torch.ones(4))
    assert state() == before


def test_a_step_that_is_too_large_is_refused_and_training_goes_on(monkeypatch):
    def run():
        models.append(train(network()))

    monkeypatch.setattr(footprint, "gauges", [lambda: [1000]])
    monkeypatch.setattr(footprint, "NEGLIGIBLE_BYTES", 0)
    models = []
    with pytest.raises(UsageError, match="GB of memory"), gradconform.watch() as watched:
        run()
    assert (len(models), watched.results) == (1, [])


@pytest.mark.parametrize("takes_float64", [True, False])
def test_a_custom_operator_is_judged_if_it_runs_in_float64_and_named_if_not(takes_float64):
    @torch.library.custom_op(f"gradconform_tests::cube_{takes_float64}", mutates_args=())
    def cube(x: torch.Tensor) -> torch.Tensor:
        assert takes_float64 or x.dtype == torch.float32
        return x**3

    def save(ctx, inputs, output):
        ctx.save_for_backward(*inputs)

    cube.register_autograd(lambda ctx, g: 2 * g * ctx.saved_tensors[0] ** 2, setup_context=save)
    with gradconform.watch(1) as watched:
        train(network(), lambda model: loss_of(lambda x: model[2:](cube(model[0](x)))))
    (result,) = watched.results
    assert result.status == ("fail" if takes_float64 else "inconclusive")
    assert result.findings[0].argument.startswith("0.") if takes_float64 else "cube_False" in result.reason


@pytest.mark.parametrize("is_causal", [True, False])
def test_the_float64_form_of_an_accelerators_attention_is_attention(is_causal):
    q, k, v = (torch.randn(2, heads, 5, 3, dtype=torch.float64) for heads in (4, 2, 2))
    (replayed,) = Call("aten._scaled_dot_product_flash_attention.default", False)(q, k, v, 0.0, is_causal)
    expected = functional.scaled_dot_product_attention(
        q, *(x.repeat_interleave(2, 1) for x in (k, v)), is_causal=is_causal
    )
    torch.testing.assert_close(replayed, expected)
