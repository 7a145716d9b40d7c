"""Faults that hide behind another array, another type or an innocent explanation, each beside a sound control."""

import numpy as np

from problems.kit import CLEAN, INNOCENT, NOT_PASS, normal, problem

BOTH_MODES = ("torch", "autograd")


def single(*shape, seed=0):
    return normal(*shape, seed=seed).astype(np.float32)


def in_float32(k, fast, plain):
    """Dispatches on the type, as a fused kernel does."""
    return lambda x: fast(x) if k.backend.dtype(x) == "float32" else plain(x)


def loss_with_penalty(k, penalty, refuses=False):
    w = k.array(single(40, 40))

    def loss(a, b):
        assert not refuses or a.dtype == k.xp.float32
        return k.xp.mean(k.xp.matmul(w, a) ** 2) + 1e-3 * k.xp.sum(penalty(b))

    return loss, (single(40), single(40, seed=1))


@problem("zeroed-gradient")
def weak_term_stopped(k):
    return loss_with_penalty(k, lambda b: k.stop(b) ** 2)


@problem("wrong-gradient")
def weak_term_a_percent_off(k):
    return loss_with_penalty(k, k.elementwise(lambda b: b * b, lambda b: 2.02 * b))


@problem(CLEAN)
def weak_term(k):
    return loss_with_penalty(k, lambda b: b * b)


@problem(NOT_PASS)
def weak_term_negated_where_float64_is_refused(k):
    return loss_with_penalty(k, k.elementwise(lambda b: b * b, lambda b: -2 * b), refuses=True)


@problem(INNOCENT)
def weak_term_where_float64_is_refused(k):
    return loss_with_penalty(k, lambda b: b * b, refuses=True)


def tiny_array(k, sign):
    shift = k.elementwise(k.xp.sin, lambda b: sign * k.xp.cos(b))
    return lambda a, b: k.xp.sum(k.xp.sin(a)) + k.xp.sum(shift(b)), (normal(20), 1e-13 * normal(3))


@problem("wrong-gradient")
def tiny_array_negated(k):
    return tiny_array(k, -1)


@problem(CLEAN)
def tiny_array_right(k):
    return tiny_array(k, 1)


@problem("wrong-gradient")
def float64_error_beside_float16(k):
    sine = k.elementwise(k.xp.sin, lambda x: 1.0005 * k.xp.cos(x))
    return lambda x, h: (sine(x), 2 * h), (normal(3), normal(3, seed=1).astype(np.float16))


@problem(CLEAN)
def float64_beside_float16(k):
    return lambda x, h: (k.xp.sin(x), 2 * h), (normal(3), normal(3, seed=1).astype(np.float16))


@problem("wrong-tangent", only=BOTH_MODES)
def tangent_negated_only_in_float32(k):
    slope = in_float32(k, lambda x: -k.xp.cos(x), k.xp.cos)
    return k.rule(k.xp.sin, lambda g, x: [g * k.xp.cos(x)], lambda t, x: t[0] * slope(x)), (single(5),)


@problem("wrong-second-order")
def curvature_stopped_only_in_float32(k):
    return k.elementwise(k.xp.sin, in_float32(k, lambda x: k.xp.cos(k.stop(x)), k.xp.cos)), (single(5),)


@problem("wrong-gradient")
def one_entry_of_many_wrong_only_in_float32(k):
    factors = k.array(np.where(np.arange(10_000) == 4321, 1.05, 1.0), "float32")
    return k.elementwise(k.xp.sin, in_float32(k, lambda x: factors * k.xp.cos(x), k.xp.cos)), (single(10_000),)


@problem(CLEAN)
def wrong_only_in_float64_which_the_caller_never_uses(k):
    return k.elementwise(k.xp.sin, in_float32(k, k.xp.cos, lambda x: 2 * k.xp.cos(x))), (single(30),)


@problem(CLEAN)
def another_function_in_float64(k):
    return in_float32(k, k.xp.sin, lambda x: 1.01 * k.xp.sin(x)), (single(4),)


def harmless_error_in_heavy_entries(k, last_factor):
    weights, factors = np.ones(30), np.ones(30)
    weights[:3], factors[:3], factors[-1] = 1e7, 1 + 2e-7, last_factor
    exp = k.elementwise(k.xp.exp, lambda x: k.array(factors) * k.xp.exp(x))
    return lambda x: k.xp.sum(k.array(weights) * exp(x)), (np.abs(normal(30)) + 0.5,)


@problem("wrong-gradient")
def fault_behind_harmless_errors(k):
    return harmless_error_in_heavy_entries(k, 1.5)


@problem(CLEAN)
def harmless_errors(k):
    return harmless_error_in_heavy_entries(k, 1.0)


@problem(NOT_PASS)
def weak_staircase_negated(k):
    quantise = k.elementwise(lambda b: k.xp.round(b * 100) / 100, lambda b: 0 * b - 1)
    return lambda a, b: k.xp.sum(a**2) + 1e-4 * k.xp.sum(quantise(b)), (normal(3), normal(3, seed=1))


@problem("wrong-gradient")
def stateless_rule_that_is_right_only_at_one(k):
    return k.elementwise(lambda x: x * x, lambda x: 2 * x * x), (np.ones(1),)


@problem("wrong-gradient")
def constant_rule_that_is_right_only_here(k):
    return k.elementwise(lambda x: x * x, lambda x: 0 * x + 1), (np.array([0.5]),)


@problem("wrong-gradient")
def tripled_gradient_at_a_kink(k):
    return k.elementwise(k.xp.abs, lambda x: 3 * k.xp.sign(x)), (np.zeros(1),)


@problem(CLEAN)
def shift_that_a_softmax_ignores(k):
    def loss(x, shift):
        weights = k.xp.exp(x + shift)
        return k.xp.sum(x * weights / k.xp.sum(weights))

    return loss, (single(30), single(1))


@problem(CLEAN)
def unused_argument(k):
    return lambda x, unused: k.xp.sin(x), (normal(30), normal(30, seed=1))
