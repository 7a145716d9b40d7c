"""Input search: what it finds, what it leaves alone, and what it says about itself."""

import os
import random
import re
import subprocess
import sys
from pathlib import Path

import autograd.numpy as anp
import numpy as np
import pytest
from autograd.extend import defvjp, primitive
from autograd.tracer import getval
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays
from problems.clean import warm_started_iteration
from problems.kit import Kit

from gradconform import Reference, UsageError, case, check
from gradconform.run.runner import run_case
from gradconform.run.search import inputs

X = np.array([0.3, 1.1, 0.7])
FIRST_ORDER = {"checks": ["reverse"]}


def sine_wrong_where(is_bad):
    sine = primitive(np.sin)
    defvjp(sine, lambda _, x: lambda g: g * (anp.cos(x) + is_bad(getval(x))))
    return lambda x: sine(x)


def shown(result, name="x"):
    """The array that the finding shows."""
    return np.array(eval(re.search(rf"{name} = (?:array\()?(\[.*\])", result.findings[0].message)[1]))


def visited(*args, **options):
    """The first argument at each input whose derivative is taken."""
    seen = []
    spy = primitive(lambda x: x * 1)
    defvjp(spy, lambda _, x: seen.append(np.array(x)) or (lambda g: g))
    result = check(lambda x, *rest: spy(x) * sum(rest, 1), *args, **FIRST_ORDER, **options)
    return result, np.array(seen)


FAULTS = {
    "large": lambda x: x > 5,
    "negative": lambda x: x < 0,
    "zero": lambda x: x == 0,
    "one": lambda x: x == 1,
    "band": lambda x: (x > 2) & (x < 2.4),
}


@pytest.mark.parametrize("is_bad", FAULTS.values(), ids=FAULTS)
def test_fault_away_from_the_given_input_shrinks_to_one_short_entry(is_bad):
    fn = sine_wrong_where(is_bad)
    assert check(fn, X).status == "pass"
    result = check(fn, X, examples=200, **FIRST_ORDER)
    assert (result.status, result.findings[0].kind) == ("fail", "wrong-gradient")
    found = shown(result)
    (entry,) = found[found != X]
    assert entry == round(entry, 2)
    assert is_bad(found[result.findings[0].index])
    assert check(fn, found).status == "fail"


def test_failure_in_a_large_array_shrinks_in_a_few_trials(monkeypatch):
    points, judge = [], inputs.GeneratedInputs._judge

    def counted(self, point):
        outcome = judge(self, point)
        if points or outcome.finding:
            points.append(point)
        return outcome

    monkeypatch.setattr(inputs.GeneratedInputs, "_judge", counted)
    x = np.linspace(0.1, 2.0, inputs.LARGE)
    result = check(sine_wrong_where(FAULTS["negative"]), x, examples=50, **FIRST_ORDER)
    assert "and the rest of x as given" in result.findings[0].message
    assert np.count_nonzero(points[-1] != x) == 1
    assert len(points) <= 6


def test_output_that_is_smooth_at_a_tie_of_others_is_not_accused():
    def fn(x):  # the product is x[0] * x[1], but each factor shares its gradient out at a tie
        high, low = anp.maximum(x[0], x[1]), anp.where(x[0] <= x[1], x[0], x[1])
        return anp.stack([high * low, high])

    assert check(fn, np.ones(2), **FIRST_ORDER).status == "fail"
    assert check(fn, X[:2], examples=100, **FIRST_ORDER).status == "pass"


def test_warm_start_is_no_leak_at_an_input_whose_answer_is_zero():
    fn, args = warm_started_iteration(Kit("autograd"))
    assert check(fn, *args, backend="autograd", examples=20, **FIRST_ORDER).status == "pass"


def test_random_function_at_a_searched_input_is_no_fault():
    flips = random.Random(0)

    def fn(x):
        return x * (flips.choice([1.0, 2.0]) if getval(x)[0] < 0 else 1.0)

    assert check(fn, X, examples=60, checks=["reverse", "value"]).status == "pass"


def test_large_array_shows_only_the_entry_that_matters():
    x = np.random.default_rng(0).uniform(0.1, 1, (30, 20))
    result = check(sine_wrong_where(FAULTS["negative"]), x, examples=100, **FIRST_ORDER)
    assert re.search(r"\n  x\[\d+, \d+\] = -\d\.\d, and the rest of x as given$", result.findings[0].message)


def test_fault_at_equal_arguments_is_found():
    product = primitive(lambda a, b: a * b)
    defvjp(product, lambda _, x, y: lambda g: g * (y + (x == y)), lambda _, x, y: lambda g: g * x)
    result = check(lambda x, y: product(x, y), X, X + 0.123, examples=200, **FIRST_ORDER)
    assert (result.status, result.findings[0].argument) == ("fail", "x")


def test_nan_from_the_unused_branch_is_found():
    result = check(lambda x: anp.where(x > -1, anp.sqrt(x + 1), 0.0), X, examples=100)
    assert result.findings[0].kind == "nonfinite-gradient"
    assert shown(result).min() < -1


def test_recording_that_holds_only_near_its_input_is_found():
    def fn(x):
        return x * (2.0 if getval(x).max() > 5 else 1.0)

    assert check(fn, X, backend="autograd-tape").status == "pass"
    assert check(fn, X, backend="autograd-tape", examples=100).findings[0].kind == "stale-value"


CORRECT = {
    "kinks": (lambda x: anp.abs(x) + anp.max(x), X),
    "partial domain": (lambda x: anp.log(x) * anp.sqrt(x), X),
    "saturation": (lambda x: anp.tanh(x) / (1 + anp.exp(-x)), X),
    "raises when singular": (anp.linalg.inv, np.array([[2.0, 0.3], [0.1, 1.0]])),
    "complex": (lambda z: anp.exp(z) * anp.conj(z), X + 0.4j),
    "float32": (lambda x: anp.sin(x) * x, X.astype(np.float32)),
    "mask": (lambda x: anp.exp(x), np.array([0.3, -np.inf, 0.2])),
    "scales of its own": (lambda p: anp.sin(p[0] * p[2]) + p[1] ** 2, np.array([2e-8, 0.7, 0.6e8])),
    "python float": (lambda x: x**3, 0.4),
}


@pytest.mark.parametrize(("fn", "x"), CORRECT.values(), ids=CORRECT)
def test_correct_function_passes(fn, x):
    result = check(fn, x, examples=40)
    assert result.status == "pass", result
    assert any(probe.endswith("searched inputs") for probe in result.checked), result


def test_far_tail_raises_no_alarm():
    def gelu(x):
        return 0.5 * x * (1 + anp.tanh(0.79788 * (x + 0.044715 * x**3)))

    assert check(gelu, X, examples=10, domain=(-16, -8), **FIRST_ORDER).status == "pass"


def test_gradient_that_is_exact_only_in_the_limit_is_not_held_to_differences():
    @case(sizes=(8, 16), order=1, examples=5)
    def coarse(xp, size):
        return sine_wrong_where(lambda x: 1 / size), (X,)

    result = run_case(coarse, "autograd")
    assert result.status == "pass"
    assert "only in the limit" in result.not_checked["search"]


def test_reference_that_is_data_stays_at_its_own_input_and_a_function_travels():
    assert check(anp.sin, X, examples=20, reference=Reference(value=np.sin(X), gradient=np.cos(X))).status == "pass"
    assert check(lambda x: x * 1, X, examples=50, reference=np.abs).findings[0].kind == "wrong-value"


def test_too_few_decided_examples_are_reported_and_do_not_stop_a_pass():
    def fussy(x):
        if np.abs(getval(x) - X).max() > 0.05:
            raise ValueError("far from home")
        return anp.sin(x)

    result = check(fussy, X, examples=20)
    assert result.status == "pass"
    assert re.match(r"too few decided, \d of 20.*far from home", result.not_checked["searched inputs"])
    assert not any(probe.endswith("searched inputs") for probe in result.checked)


def test_search_neither_confirms_an_undecided_input_nor_accuses_a_random_function():
    assert check(anp.abs, np.zeros(2), examples=10).status == "inconclusive"
    assert check(lambda x: x * np.random.rand(), X, examples=10).status == "pass"
    private = np.random.default_rng(0)
    result = check(lambda x: x * private.random(), X, examples=10)
    assert result.status == "inconclusive"
    assert "random" in result.not_checked["search"]


@pytest.mark.parametrize(
    ("domain", "low", "high"),
    [((0, 2), 0, 2), ((0, None), 0, np.inf), ((-np.inf, 1.5), -np.inf, 1.5), ({"x": (0.25, 500)}, 0.25, 500)],
)
def test_inputs_stay_inside_an_interval(domain, low, high):
    result, seen = visited(X, X, examples=40, domain=domain)
    assert "40 searched inputs" in result.checked
    assert low < seen.min() < seen.max() < high


def test_wide_interval_is_searched_to_its_far_end():
    fn = sine_wrong_where(lambda x: x > 800)
    assert check(fn, X, examples=100, domain=(0, 1000), **FIRST_ORDER).status == "fail"


def test_predicate_keeps_a_fault_out():
    fn = sine_wrong_where(FAULTS["negative"])
    assert check(fn, X, examples=30, domain=lambda x: x >= 0).status == "pass"
    assert check(fn, X, examples=30, domain=lambda x: x.max() < 2).status == "fail"


def test_strategy_may_change_shapes_and_other_arguments():
    sine = sine_wrong_where(lambda x: np.size(x) == 4)
    strategy = st.tuples(arrays(float, st.integers(1, 5), elements=st.floats(-2, 2)), st.integers(1, 3))
    result = check(lambda x, n: sine(x) * n, X, 2, examples=50, strategy=strategy)
    assert shown(result).tolist() == [0, 0, 0, 0]
    assert result.findings[0].message.endswith("n = 1")


def test_strategy_of_a_case_with_hypothesis_own_tiny_floats_raises_no_alarm():
    @case(strategy=lambda: arrays(float, 2, elements=st.floats(-1e-150, 1e-150) | st.floats(-3, 3)))
    def square(xp):
        return lambda x: xp.tanh(x) * x, (X,)

    result = run_case(square, "autograd", examples=60)
    assert result.status == "pass"
    assert "searched inputs" in " ".join([*result.checked, *result.not_checked])


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"domain": (2, 1)}, "is empty"),
        ({"domain": (0, np.nan)}, "is empty"),
        ({"domain": "positive"}, "domain must be"),
        ({"domain": {"z": (0, 1)}}, "names 'z'.*x, y"),
        ({"domain": lambda x: True}, "domain function raised TypeError"),
        ({"strategy": [X]}, "must be a Hypothesis strategy"),
        ({"strategy": st.just(X)}, "tuple of 2 arguments"),
        ({"strategy": st.floats(2, 1)}, "strategy raised InvalidArgument"),
        ({"strategy": st.just(0).map(lambda n: 1 / n)}, "strategy raised ZeroDivisionError"),
    ],
)
def test_bad_option_names_its_cause(options, cause):
    with pytest.raises(UsageError, match=cause):
        check(lambda x, y: x * y, X, X, examples=5, **options)


def test_seed_fixes_the_inputs():
    first, again, other = (visited(X, examples=15, seed=seed)[1] for seed in (1, 1, 2))
    assert np.array_equal(first, again)
    assert not np.array_equal(first, other)


def test_search_leaves_arguments_and_generators_alone():
    x, python, numpy = X.copy(), random.getstate(), np.random.get_state()[1].copy()
    assert check(sine_wrong_where(FAULTS["negative"]), x, examples=30).status == "fail"
    assert np.array_equal(x, X)
    assert random.getstate() == python
    assert np.array_equal(np.random.get_state()[1], numpy)


@settings(max_examples=2, deadline=None, database=None, derandomize=True)
@given(st.booleans())
def test_search_runs_inside_a_hypothesis_test(broken):
    fn = sine_wrong_where(lambda x: (x < 0) & broken)
    assert check(fn, X, examples=20).status == ("fail" if broken else "pass")


def test_another_process_finds_the_same_and_prints_and_writes_nothing(tmp_path):
    script = (
        "import hypothesis, test_search as t\n"
        "hypothesis.settings.register_profile('loud', verbosity=hypothesis.Verbosity.debug, print_blob=True)\n"
        "hypothesis.settings.load_profile('loud')\n"
        "result = t.check(t.sine_wrong_where(t.FAULTS['band']), t.X, examples=200, seed=3, **t.FIRST_ORDER)\n"
        "print(result.findings[0].message)"
    )
    environment = {**os.environ, "PYTHONPATH": os.pathsep.join([str(Path(__file__).parent), *sys.path])}
    done = subprocess.run([sys.executable, "-c", script], cwd=tmp_path, env=environment, capture_output=True, text=True)
    result = check(sine_wrong_where(FAULTS["band"]), X, examples=200, seed=3, **FIRST_ORDER)
    assert result.status == "fail"
    assert (done.stdout, done.stderr) == (f"{result.findings[0].message}\n", "")
    assert not list(tmp_path.iterdir())


def test_parameters_of_a_model_are_searched_and_put_back():
    torch = pytest.importorskip("torch")

    class Scale(torch.nn.Module):
        def __init__(self):
            super().__init__()
            self.gain = torch.nn.Parameter(torch.tensor([0.5, 0.7]))

        def forward(self, x):
            return x * torch.where(self.gain > -1.25, self.gain, self.gain.detach())

    model = Scale()
    gain = model.gain
    result = check(model, torch.tensor([0.3, 1.1]), examples=100, **FIRST_ORDER)
    assert (result.findings[0].kind, result.findings[0].argument) == ("zeroed-gradient", "gain")
    assert shown(result, "gain").min() < -1.25
    assert model.gain is gain
    assert torch.equal(gain, torch.tensor([0.5, 0.7]))
    assert gain.grad is None


def test_strategy_runs_a_model_with_its_own_parameters():
    torch = pytest.importorskip("torch")
    model = torch.nn.Linear(2, 1, dtype=torch.float64)
    weight, seen = model.weight, []
    model.register_forward_hook(lambda module, args, _: seen.append((len(args[0]), module.weight.detach().clone())))
    strategy = arrays(float, (3, 2), elements=st.integers(-3, 3))
    result = check(model, torch.ones(1, 2, dtype=torch.float64), examples=5, strategy=strategy)
    assert "5 searched inputs" in result.checked
    assert torch.equal(next(values for rows, values in seen if rows == 3), weight)
    assert model.weight is weight
