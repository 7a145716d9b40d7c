"""Rules that are right for a tidy call, and wrong for one that a training run makes."""

import numpy as np

from problems.kit import CLEAN, normal, problem


def sine(k, spoil):
    return k.rule(k.xp.sin, lambda g, x: [spoil(g) * k.xp.cos(x)])


@problem("wrong-gradient")
def cotangent_saturates(k):
    return sine(k, lambda g: k.xp.where(g > 1e3, 1e3 + 0 * g, g)), (normal(20),)


@problem("zeroed-gradient")
def gives_up_on_an_empty_first_row(k):
    def unless_empty(g):
        return k.xp.where(k.xp.sum(g[0] * g[0]) > 0, g, 0 * g)

    return sine(k, unless_empty), (normal(6, 3),)


def rectifier(k, is_shared):
    shared = {}

    def value(x):
        shared["x"] = x * 1
        return k.xp.where(x > 0, x, 0 * x)

    return k.rule(value, lambda g, x: [k.xp.where((shared["x"] if is_shared else x) > 0, g, 0 * g)]), (normal(8),)


@problem("cache-leak", only=("torch", "jax", "autograd", "tensorflow", "mlx"))
def signs_in_a_shared_place(k):
    return rectifier(k, is_shared=True)


@problem(CLEAN)
def signs_with_the_call(k):
    return rectifier(k, is_shared=False)


@problem("wrong-gradient")
def shortcut_for_one_array_twice(k):
    x = k.array(normal(3))
    return lambda a, b: a * k.stop(b) if a is b else a * b, (x, x)


@problem(CLEAN)
def one_array_twice(k):
    x = k.array(normal(3))
    return lambda a, b: a * k.xp.sin(b), (x, x)


@problem("nonfinite-gradient")
def square_before_the_mask(k):
    return lambda x: k.xp.where(x > -np.inf, x * x, k.xp.zeros_like(x)), (np.array([0.5, -np.inf, 1.5]),)


@problem("zeroed-gradient")
def faint_output_stopped(k):
    return lambda x: (k.xp.sin(x), 1e-12 * k.stop(k.xp.cos(x))), (normal(30),)


@problem("wrong-gradient", only=("torch", "autograd"))
def float32_path_scales_a_faint_term(k):
    """The error is below the rounding of the value, but it is the same factor at every input."""
    fast = k.elementwise(k.xp.sin, lambda x: 1.05 * k.xp.cos(x))

    def loss(x, w):
        return k.xp.sum(x * x) + 1e-7 * k.xp.sum((fast if k.backend.dtype(w) == "float32" else k.xp.sin)(w))

    return loss, (normal(30).astype(np.float32), normal(30, seed=1).astype(np.float32))


@problem("wrong-second-order", only=("torch", "autograd"))
def curvature_stopped_among_saturated_units(k):
    tanh = k.elementwise(k.xp.tanh, lambda x: 1 - k.xp.tanh(k.stop(x)) ** 2)
    mixing, x = k.array(normal(40, 40) / 40**0.5, "float32"), (1e4 * normal(200, 40)).astype(np.float32)
    return lambda x: x + 0.0025 * tanh(k.xp.matmul(x, mixing)), (x,)
