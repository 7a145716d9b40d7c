"""Long vectors give the same numbers and the same verdicts as plain arrays, in far less memory."""

import tracemalloc

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays
from problems import PROBLEMS, Kit, is_right

import gradconform
from gradconform.core.binding.space import Slot, Space
from gradconform.core.protocols import lazy, vectors
from gradconform.run.registry import load_backend

SIZE = 11
VECTORS = arrays(np.float64, SIZE, elements=st.floats(width=32) | st.sampled_from([0.0, 1.0]))


@pytest.fixture(autouse=True, scope="class")
def _short_blocks(request):
    """In a class that asks for it, a vector of a few entries counts as long."""
    with pytest.MonkeyPatch.context() as patch:
        for name, value in getattr(request.cls, "LIMITS", {}).items():
            patch.setattr(lazy, name, value)
        yield


def written(vector, index, value):
    vector = vector.copy()
    vector[index] = value
    return vector


OPERATIONS = {
    "arithmetic": lambda a, b: np.abs(2 * a - b / 3) ** 2,
    "where": lambda a, b: np.where(a > b, a, 1.0),
    "slices": lambda a, b: np.concatenate([a[2:9], b[:1], b[4:]]),
    "entries": lambda a, b: [a[0], a[7], b[-1]],
    "mask": lambda a, b: a[b > 0],
    "write a slice": lambda a, b: written(a, slice(1, 8), b[3:10]),
    "write a number": lambda a, b: written(written(a, slice(2, 9), 5.0), 0, 7.0),
    "write by mask": lambda a, b: written(a, b > 0, 0.0),
    "write by positions": lambda a, b: written(a, np.array([9, 2]), b[:2]),
    "extremes": lambda a, b: [a.max(), a.min(), a.argmax(), vectors.largest(a)],
    "truth": lambda a, b: [a.any(), a.all(), np.count_nonzero(a), vectors.is_single(a), vectors.equal(a, b)],
    "finite": lambda a, b: vectors.finite(a),
    "support": lambda a, b: [vectors.Support(a)[n] for n in range(len(vectors.Support(a)))],
    "whole-array functions": lambda a, b: np.sort(a)[::-1] * b.reshape(1, -1)[0],
}


class TestAgainstNumPy:
    LIMITS = {"LONG": 4, "BLOCK": 3}  # noqa: RUF012

    @pytest.mark.parametrize("name", OPERATIONS)
    @settings(derandomize=True, max_examples=25, deadline=None)
    @given(VECTORS, VECTORS)
    def test_an_operation_gives_the_same_numbers(self, name, a, b):
        long = [lazy.joined([x[:5].astype(np.float32), x[5:]]) for x in (a, b)]
        assert all(isinstance(x, lazy.Lazy) for x in long)
        with np.errstate(all="ignore"):
            np.testing.assert_array_equal(np.asarray(OPERATIONS[name](*long)), OPERATIONS[name](a, b))

    def test_a_result_does_not_follow_later_writes_to_its_operands(self):
        long, plain = lazy.constant(1.0, SIZE), np.ones(SIZE)
        results = [long + long, long + plain, np.concatenate([long, plain]), written(long, slice(None), plain)]
        long[:] = plain[:] = 5.0
        assert [result.max() for result in results] == [2, 2, 1, 1]


class TestVerdicts:
    @pytest.mark.parametrize(
        "problem", [p for p in PROBLEMS if "torch" in p.frameworks and "chaos" not in p.name][::5], ids=lambda p: p.name
    )
    def test_a_problem_keeps_its_verdict(self, problem, monkeypatch):
        fn, args = problem.build(Kit("torch"))
        block = max(2, sum(map(np.size, args)) // 3)
        for name in ("LONG", "BLOCK", "MOST_CACHED"):
            monkeypatch.setattr(lazy, name, block)
        result = gradconform.check(fn, *args, backend="torch")
        assert is_right(problem.labels.get("torch", problem.label), result), str(result)


@pytest.mark.parametrize("dtype", ["float32", "float16", "bfloat16"])
def test_rounding_is_the_frameworks(dtype):
    rng = np.random.default_rng(0)
    values = np.concatenate([rng.normal(size=999) * 10.0 ** rng.integers(-44, 39, 999), [np.nan, np.inf, 1 + 2**-8]])
    values = values.clip(-3e38, np.inf).astype(np.float32).astype(float)
    space = Space([Slot("x", values.shape, dtype)], load_backend("torch"))
    with np.errstate(over="ignore"):
        np.testing.assert_array_equal(space.rounded(values), space.pack(space.unpack(values)))


def test_random_weights_of_a_long_vector_are_the_same_at_each_read_and_all_differ():
    weights = vectors.random_weights(np.random.default_rng(0), 5 * lazy.LONG)
    values = np.asarray(weights)
    assert vectors.equal(weights, values)
    assert 0.73 <= np.abs(values).min() < np.abs(values).max() <= 1.5
    assert vectors.equal(weights[7:], values[7:])
    assert len(np.unique(values)) == len(values)


def test_a_models_check_holds_few_copies_of_its_weights(monkeypatch):
    monkeypatch.setattr(lazy, "MOST_CACHED", 0)
    torch.manual_seed(0)
    model, x = torch.nn.Linear(2048, 1024), torch.randn(2, 2048)
    tracemalloc.start()
    try:
        gradconform.assert_gradients(model, x, checks=["value", "history"])
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert peak < 14 * model.weight.nbytes


def test_one_wrong_entry_of_a_long_array_is_named():
    torch.manual_seed(0)
    model, x = torch.nn.Linear(512, 400), torch.randn(2, 512)
    factors = torch.ones(400, 512)
    factors[321, 45] = 1.02
    model.weight.register_hook(lambda gradient: factors * gradient)
    (finding,) = gradconform.check(lambda x: model(x).tanh().sum(), x).findings
    assert (finding.kind, finding.argument, finding.index) == ("wrong-gradient", "weight", (321, 45))
