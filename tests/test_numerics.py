"""`noise` and `compare` alone, on errors whose size and nature are known."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from gradconform.core.binding.space import Space
from gradconform.core.numerics.compare import Pair, compare
from gradconform.core.numerics.limits import BFLOAT16, FLOAT32
from gradconform.core.numerics.noise import TF32, noise, nudged
from gradconform.core.protocols.slots import EPSILON, Slot
from gradconform.run.registry import load_backend

SHAPE = (48, 40)


def space_of(dtype):
    return Space([Slot("x", SHAPE, dtype)], load_backend("torch"))


@settings(derandomize=True, database=None, max_examples=30)
@given(st.lists(st.floats(-1e3, 1e3), min_size=2, max_size=12))
def test_noise_has_the_mean_and_the_variance_of_its_samples(samples):
    measured = noise(iter(samples).__next__, len(samples))
    assert measured.mean == pytest.approx(np.mean(samples), abs=1e-9)
    assert measured.variance == pytest.approx(np.var(samples, ddof=1), abs=1e-6)
    assert measured.power == pytest.approx(np.mean(np.square(samples)), abs=1e-6)


def test_a_refused_sample_does_not_count():
    measured = noise(iter([1.0, None, 3.0]).__next__, 3)
    assert (measured.mean, measured.count) == (2.0, 2)


def test_noise_tells_rounding_from_a_mistake():
    rng, narrow, wide = np.random.default_rng(0), space_of("bfloat16"), space_of("float64")
    point = wide.vector(rng.uniform(1.1, 1.8, wide.size))

    def error():
        there = nudged(point, 4 * BFLOAT16, rng)
        return wide.vector(np.asarray(narrow.rounded(there))) + 1e-3 - there

    measured = noise(error)
    assert np.asarray(measured.mean).mean() == pytest.approx(1e-3, rel=0.05)
    assert np.asarray(measured.variance).mean() == pytest.approx(BFLOAT16**2 / 12, rel=0.05)


def compared(spoil, dtype, *, is_strict=True):
    """For the sine in this type, after `spoil(result, x)` has changed it."""
    rng, narrow, wide = np.random.default_rng(0), space_of(dtype), space_of("float64")

    def exact(point):
        return wide.vector(np.sin(np.asarray(point)))

    def rounded(point, spoil=lambda y, x: y):
        x = np.asarray(point).reshape(SHAPE)
        return narrow.rounded(narrow.vector(spoil(np.sin(x), x).ravel()))

    point = narrow.rounded(narrow.vector(rng.uniform(0.5, 1.5, narrow.size)))
    pair = Pair(
        observe=lambda point: rounded(point, spoil),
        expect=exact,
        twin=rounded if is_strict else None,
        inputs=narrow,
        point=point,
        observed=rounded(point, spoil),
        expected=exact(point),
        epsilon=EPSILON[dtype],
        accuracy=0.0,
        rng=rng,
        is_strict=is_strict,
    )
    return compare(pair)[0]


def scaled(region, factor):
    factors = np.ones(SHAPE)
    factors[region] = factor
    return lambda y, x: y * factors


def noisy(size):
    rng = np.random.default_rng(1)
    return lambda y, x: y + size * rng.normal(size=SHAPE)


@pytest.mark.parametrize("is_strict", [True, False])
@pytest.mark.parametrize("dtype", ["bfloat16", "float16", "float32"])
def test_rounding_alone_is_no_symptom(dtype, is_strict):
    found = compared(lambda y, x: y, dtype, is_strict=is_strict)
    assert found.symptom == ""
    assert EPSILON[dtype] < found.resolution < 10 * max(EPSILON[dtype], 64 * FLOAT32)


@pytest.mark.parametrize("is_strict", [True, False])
@pytest.mark.parametrize(
    ("spoil", "symptom"),
    [
        (scaled(np.s_[:], 1.03), "factor"),
        (scaled(np.s_[-1], 1.05), "bias"),
        (scaled(np.s_[32:, 16:32], 1.03), "bias"),
        (scaled(np.s_[7, 9], 1.2), "bias"),
        (scaled(np.s_[7, 9], np.nan), "nonfinite"),
    ],
    ids=["array", "row", "tile", "entry", "nan"],
)
def test_a_mistake_persists_in_any_region(spoil, symptom, is_strict):
    found = compared(spoil, "bfloat16", is_strict=is_strict)
    assert (found.symptom, found.persists) == (symptom, True)


def test_the_worst_entry_is_named():
    assert str(compared(scaled(np.s_[7, 9], 1.2), "bfloat16").worst.entry) == "x[7, 9]"


def test_noise_is_a_fault_beside_a_twin_and_otherwise_coarsens_the_resolution():
    assert compared(noisy(4 * EPSILON["float16"]), "float16").symptom == "noise"
    alone = compared(noisy(4 * EPSILON["float16"]), "float16", is_strict=False)
    assert not alone.persists
    assert alone.resolution > 4 * EPSILON["float16"]


def test_float32_code_that_rounds_to_ten_bits_is_held_to_those():
    def cut(y, x):
        return np.sin(x.astype(np.float16).astype(float))

    found = compared(cut, "float32")
    assert (found.symptom, found.epsilon) == ("", TF32)
    assert compared(lambda y, x: 1.001 * y, "float32").symptom == "factor"
