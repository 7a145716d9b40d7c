"""Sequence search finds faults of history that the fixed scripts miss."""

import itertools
from functools import lru_cache

import autograd.numpy as anp
import numpy as np
import pytest
from autograd.extend import defvjp, primitive

from gradconform import check

X = np.array([0.3, 1.1, 0.7])


def sine_with(rule):
    sine = primitive(np.sin)
    defvjp(sine, lambda _, x: rule(x))
    return lambda x: sine(x)


def two_slots():
    """Right until a third pullback is live."""
    slots, turns = {}, itertools.cycle(range(2))

    def rule(x):
        slot = next(turns)
        slots[slot] = x
        return lambda g: g * anp.cos(slots[slot])

    return sine_with(rule)


def spent_after_two_uses():
    def rule(x):
        slopes = [anp.cos(x)] * 2
        return lambda g: g * (slopes.pop() if slopes else 0.0)

    return sine_with(rule)


def pool_of_outputs():
    """Hands out its eight arrays in turn."""
    pool = itertools.cycle([np.empty(3) for _ in range(8)])
    sine = primitive(lambda x: np.sin(x, out=next(pool)))
    defvjp(sine, lambda _, x: lambda g: g * anp.cos(x))
    return lambda x: sine(x)


def script(result):
    return [line.strip() for line in result.findings[0].message.splitlines() if line.startswith("  ")]


@pytest.mark.parametrize(("make", "calls"), [(two_slots, 4), (spent_after_two_uses, 4), (pool_of_outputs, 9)])
def test_fault_beyond_the_fixed_scripts_shrinks_to_the_fewest_calls(make, calls):
    options = {"checks": ["history"]}
    assert check(make(), X, **options).status == "pass"
    result = check(make(), X, examples=200, **options)
    assert result.findings[0].kind == "cache-leak"
    assert len([line for line in script(result) if "(" in line and ".copy()" not in line]) == calls, result
    assert check(make(), X, examples=200, **options) == result


def test_cache_of_arrays_that_outlives_one_update_is_found():
    """It keeps the array itself, and trusts it from the fifth time that it is seen."""
    sightings = {}

    def cached(x):
        _, count, value = sightings.get(id(x), (x, 0, None))
        value = value.copy() if count >= 4 else np.sin(x)
        sightings[id(x)] = x, count + 1, value.copy()
        return value

    sine = primitive(cached)
    defvjp(sine, lambda _, x: lambda g: g * anp.cos(x))
    assert check(sine, X, checks=["history"]).status == "pass"
    result = check(sine, X, examples=200, checks=["history"])
    assert result.findings[0].kind == "stale-value"
    assert any(line.startswith("x[...] = ") for line in script(result))


def sound_cache():
    cosine = lru_cache(2)(lambda key: np.cos(np.frombuffer(key)))
    return sine_with(lambda x: lambda g: g * cosine(x.tobytes()))


@pytest.mark.parametrize("fn", [sound_cache(), lambda x: x, lambda x: x[::-1]], ids=["cache", "identity", "view"])
def test_sound_function_passes_every_sequence(fn):
    result = check(fn, X, examples=50, checks=["history"])
    assert result.status == "pass"
    assert "50 searched call sequences" in result.checked


def test_sequences_go_with_the_history_checks():
    assert check(two_slots(), X, examples=30, checks=["value"]).status == "pass"


@pytest.mark.parametrize("backend", ["torch", "jax"])
def test_frameworks_pass(backend):
    framework = pytest.importorskip("jax.numpy" if backend == "jax" else backend)
    result = check(lambda x: (framework.exp(x), x), X, backend=backend, examples=15)
    assert {"15 searched call sequences", "15 searched inputs"} <= set(result.checked), result
