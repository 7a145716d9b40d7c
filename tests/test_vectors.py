"""A framework's own arrays give the same numbers and the same verdicts as NumPy's, and stay where they are."""

import tracemalloc
from dataclasses import replace

import numpy as np
import pytest
import torch
from problems import PROBLEMS, Kit, is_right

import gradconform
from gradconform.backends.jax import vectors as jax_vectors
from gradconform.core.binding import arguments
from gradconform.core.binding.space import Space
from gradconform.core.protocols.slots import LONG, Slot
from gradconform.run.registry import load_backend


@pytest.fixture
def _natively(monkeypatch):
    monkeypatch.setattr(arguments, "FEW_ENTRIES", 0)
    monkeypatch.setattr(jax_vectors, "PLATFORMS", ("cpu",))


def space_of(name, size, dtype="float32", *, is_native=True):
    backend = load_backend(name)
    slots = [Slot("a", (size,), dtype), Slot("b", (2, 3), "complex64"), Slot("empty", (0,), dtype)]
    likes = [backend.from_numpy(np.zeros(slot.shape), slot.dtype) for slot in slots]
    pairs = zip(slots, likes, strict=True)
    return Space([replace(s, like=x, vectors=backend.vectors(x) if is_native else None) for s, x in pairs], backend)


@pytest.mark.usefixtures("_natively")
@pytest.mark.parametrize(
    ("name", "size", "is_native"),
    [
        ("torch", 7, False),
        ("torch", 2 * LONG + 5, False),
        ("torch", 7, True),
        ("torch", 2 * LONG + 5, True),
        ("jax", LONG + 5, True),
    ],
)
def test_arithmetic_gives_the_numbers_that_numpy_gives(name, size, is_native):
    space, rng = space_of(name, size, is_native=is_native), np.random.default_rng(0)
    a, b = rng.normal(size=(2, space.size)).astype(np.float32).astype(float)
    b[3], a[3], a[4] = np.nan, 0.0, 9.0
    u, v = space.vector(a), space.vector(b)
    assert bool(u.slots[0].vectors) is is_native
    np.testing.assert_allclose(np.asarray(abs(2 * u - v / 3)), np.abs(2 * a - b / 3), rtol=1e-6, atol=1e-6)
    assert u.dot(v).sum() == pytest.approx(np.nansum(a * b))
    assert np.hypot.reduce(u.terms(v)[1]) == pytest.approx(np.sqrt(np.nansum((a * b) ** 2)))
    assert (u.largest[0], u.largest[2], v.is_finite, u.is_finite) == (9.0, 0.0, False, True)
    assert str(entry := u.argmax(lambda xp, x: x)) == "a[4]"
    assert u[entry] == 9.0
    assert v.equals(space.pack(space.unpack(v)))
    assert not u.equals(v)


@pytest.mark.parametrize("dtype", ["float32", "float16", "bfloat16"])
@pytest.mark.parametrize("is_native", [False, True])
def test_rounding_is_the_frameworks(dtype, is_native):
    space = space_of("torch", 6000, dtype, is_native=is_native)
    rng = np.random.default_rng(0)
    with np.errstate(over="ignore"):
        vector = space.vector(rng.normal(size=space.size) * 10.0 ** rng.integers(-44, 38, space.size))
        assert space.rounded(vector).equals(space.pack(space.unpack(vector)))


def test_random_weights_of_a_long_array_are_the_same_at_each_read_and_all_differ():
    ones = space_of("torch", 5 * LONG, "float64").full(1.0).take([0])
    weights = ones.weights(np.random.default_rng(0))
    values = np.asarray(ones * weights)
    assert (ones * weights).equals(ones * weights)
    assert 0.73 <= np.abs(values).min() < np.abs(values).max() <= 1.5
    assert len(np.unique(values)) == len(values)


def _sample(framework, step):
    problems = [p for p in PROBLEMS if framework in p.frameworks and "chaos" not in p.name][::step]
    return [pytest.param(p, framework, id=f"{p.name}-{framework}") for p in problems]


@pytest.mark.usefixtures("_natively")
@pytest.mark.parametrize(("problem", "framework"), _sample("torch", 7) + _sample("jax", 60))
def test_a_problem_keeps_its_verdict(problem, framework):
    kit = Kit(framework)
    with kit.backend.float64():
        fn, args = problem.build(kit)
        result = gradconform.check(
            fn, *map(kit.array, args) if isinstance(args[-1], np.ndarray) else args, backend=framework
        )
    assert is_right(problem.labels.get(framework, problem.label), result), str(result)


def test_a_pass_moves_no_array_of_a_model_to_the_host(monkeypatch):
    torch.manual_seed(0)
    model = torch.nn.Sequential(torch.nn.Linear(64, 64), torch.nn.Tanh(), torch.nn.Linear(64, 64).requires_grad_(False))
    backend, crossed = type(load_backend("torch")), []
    for name in ("to_numpy", "from_numpy"):

        def counted(self, array, *rest, plain=getattr(backend, name)):  # noqa: B008
            crossed.append(np.prod(array.shape))
            return plain(self, array, *rest)

        monkeypatch.setattr(backend, name, counted)
    assert gradconform.check(lambda x: model(x).square().mean(), torch.randn(8, 64))
    assert max(crossed) == 1


def test_a_models_check_holds_few_copies_of_its_weights():
    torch.manual_seed(0)
    model, x = torch.nn.Linear(2048, 1024), torch.randn(2, 2048)
    tracemalloc.start()
    try:
        gradconform.assert_gradients(model, x, checks=["value", "history"])
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert peak < 12 * model.weight.nbytes


def test_one_wrong_entry_of_a_long_array_is_named():
    torch.manual_seed(0)
    model, x = torch.nn.Linear(512, 400), torch.randn(2, 512)
    factors = torch.ones(400, 512)
    factors[321, 45] = 1.02
    model.weight.register_hook(lambda gradient: factors * gradient)
    (finding,) = gradconform.check(lambda x: model(x).tanh().sum(), x).findings
    assert (finding.kind, finding.argument, finding.index) == ("wrong-gradient", "weight", (321, 45))
