"""Rules that keep something in a shared place, which only a call that differs in that very thing overwrites."""

from functools import partial
from types import SimpleNamespace

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import torch
from rules import assert_only_the_fault_is_reported, faults, randn, rule
from scipy.sparse.linalg import cg
from torch import nn

from gradconform import check

TABLE = {}
fault = partial(faults, TABLE)


def keeping(is_right, slope_of):
    """A linear function of its first argument, whose slope is kept in the context or in a shared place."""
    shared = SimpleNamespace()

    def value(ctx, x, *rest):
        shared.slope = ctx.slope = slope_of(x, *rest)
        ctx.count = len(rest)
        return x * ctx.slope

    return rule(value, lambda ctx, g: (g * (ctx if is_right else shared).slope, *[None] * ctx.count))


@fault("cache-leak")
def signs(is_right):
    return keeping(is_right, lambda x: x > 0), (torch.linspace(-1, 1, 6).double(),)


@fault("cache-leak")
def signs_that_are_all_positive(is_right):
    return keeping(is_right, lambda x: x > 0), (randn(6).exp(),)


@fault("cache-leak")
def place_of_the_maximum(is_right):
    return keeping(is_right, lambda x: x == x.max()), (torch.tensor([1.0, 9.0, 3.0, 2.0]),)


@fault("cache-leak")
def random_draw(is_right):
    return keeping(is_right, lambda x: torch.rand(x.shape)), (randn(6),)


@fault("cache-leak")
def sorted_labels(is_right):
    return keeping(is_right, lambda x, labels: labels + 1), (randn(4), torch.tensor([0, 0, 1, 2]))


@fault("cache-leak")
def boolean_mask(is_right):
    return keeping(is_right, lambda x, mask: mask), (randn(3), torch.tensor([True, False, True]))


@fault("cache-leak")
def data_argument(is_right):
    return keeping(is_right, lambda x, weights: weights), (randn(3).requires_grad_(), randn(3, seed=1))


@fault("cache-leak")
def python_float(is_right):
    return keeping(is_right, lambda x, rate: rate), (randn(3), 0.5)


@fault("cache-leak", "larger batch")
def batch_size(is_right):
    return keeping(is_right, lambda x: 1 / len(x)), (randn(4, 3),)


@fault("cache-leak")
def input_kept_on_the_weight(is_right):
    def value(ctx, x, weight):
        weight.last_input, ctx.weight = x, weight
        return x @ weight.T

    def gradients(ctx, g):
        return g @ ctx.weight, g.T @ (ctx.saved_tensors[0] if is_right else ctx.weight.last_input)

    class Layer(nn.Linear):
        def forward(self, x):
            return rule(value, gradients)(x, self.weight)

    return Layer(3, 2, bias=False).double(), (randn(4, 3),)


@fault("cache-leak")
def mask_in_a_boolean_buffer(is_right):
    def value(ctx, x, buffer):
        ctx.mask = x > 0 if is_right else buffer.copy_(x > 0)
        return x.relu()

    class Layer(nn.Module):
        def __init__(self):
            super().__init__()
            self.mask = nn.Buffer(torch.zeros(6, dtype=torch.bool))

        def forward(self, x):
            return rule(lambda ctx, x: value(ctx, x, self.mask), lambda ctx, g: g * ctx.mask)(x)

    return Layer(), (randn(6),)


@fault("stale-value", "not differentiated")
def cache_key_without_the_labels(is_right):
    last = {}

    def picked(x, labels):
        key = x.detach().numpy().tobytes(), is_right and labels.numpy().tobytes()
        if last.get("key") != key:
            last.update(key=key, labels=labels)
        return x[last["labels"]].sin()

    return picked, (randn(4), torch.tensor([2, 0, 1])), {"checks": ["history"]}


@fault("cache-leak")
def jax_key(is_right):
    shared = {}

    def forward(x, key):
        shared["noise"] = noise = jax.random.normal(key, x.shape)
        return x * noise, noise

    noisy = jax.custom_vjp(lambda x, key: forward(x, key)[0])
    noisy.defvjp(forward, lambda noise, g: (g * (noise if is_right else shared["noise"]), None))
    return lambda x, key: noisy(x, key), (jnp.ones(3), jax.random.key(0)), {"checks": ["history"]}


@pytest.mark.parametrize("name", TABLE)
def test_the_leak_is_named_and_its_correction_passes(name):
    build, kind, words = TABLE[name]
    assert_only_the_fault_is_reported(build, kind, words)


def test_offsets_and_a_grid_of_times_stay_in_order():
    def segments(x, times, offsets):
        seen.extend(array for array in (offsets, times) if (array.diff() < 0).any())
        return x.sin() * times.sum()

    seen = []
    assert check(segments, randn(5).requires_grad_(), torch.linspace(0, 1, 4).double(), torch.tensor([0, 2, 5]), wrt=0)
    assert not seen


def iterated(is_warm, tolerance):
    last = np.ones(4)

    def root(a):
        x = last.copy() if is_warm else np.ones(4)
        while np.abs(x * x - a).max() > tolerance:
            x = x + (a - x * x) / 5
        last[:] = x
        return x

    return lambda a: root(a).sum(), lambda a: 0.5 / root(a)


def test_a_warm_start_passes_and_its_trace_counts_in_the_resolution():
    a = np.array([1.3, 2.2, 0.7, 3.1])
    (warm, slope), (loose, loose_slope) = iterated(True, 3e-6), iterated(True, 3e-2)
    result = check(warm, a, gradient=slope)
    assert result, str(result)
    assert 1e-6 < result.resolution["a"] < 1e-3
    assert not check(loose, a, gradient=loose_slope)


@pytest.mark.parametrize("tolerance", [1e-6, 1e-8, 1e-10])
@pytest.mark.parametrize("seed", range(3))
def test_a_warm_start_that_stays_put_after_a_tiny_move_is_no_cache(tolerance, seed):
    rng, last = np.random.default_rng(0), np.zeros(30)
    stiffness, load = 4 * np.eye(30) - np.eye(30, k=1) - np.eye(30, k=-1), rng.normal(size=30)

    def solve(density):
        last[:] = cg(stiffness + np.diag(density), load, x0=last, rtol=tolerance)[0]
        return last.copy()

    result = check(lambda d: load @ solve(d), rng.uniform(0.7, 1.3, 30), gradient=lambda d: -(solve(d) ** 2), seed=seed)
    assert result, str(result)


def test_a_faint_drift_is_still_a_leak():
    calls = []
    result = check(lambda x: x.sin() * (1 + 1e-6 * len(calls.append(None) or calls)), randn(3))
    assert result.findings[0].kind == "cache-leak"


def test_additions_in_no_fixed_order_before_a_batch_norm_are_not_called_random():
    rng = np.random.default_rng(0)

    def add_bias(x, bias):
        def gradients(ctx, g):
            return g, sum(g[rng.permutation(len(g))])

        return rule(lambda ctx, x, bias: x + bias, gradients)(x, bias)

    def model(x, bias):
        return nn.functional.batch_norm(add_bias(x, bias), None, None, training=True).tanh()

    result = check(model, randn(64, 3).float(), randn(3).float())
    assert result, str(result)
