"""Correct functions that a fixed step or a fixed tolerance would accuse."""

import numpy as np

from problems.kit import CLEAN, INNOCENT, NOT_PASS, UNSUPPORTED, beside_many_kinks, normal, problem


@problem(CLEAN)
def femtometre_scale(k):
    return lambda r: k.xp.exp(-r / 1e-15) / r, (1e-15 * (1 + np.abs(normal(4))),)


@problem(CLEAN)
def astronomical_scale(k):
    return lambda r: 1e50 / k.xp.sqrt(k.xp.sum(r * r)), (1e20 * normal(4),)


@problem(CLEAN)
def extreme_outputs(k):
    return k.xp.exp, (np.array([-600.0, 600.0, 0.1, -30.0]),)


# For a large argument, tinygrad's sine has only single precision, and moves in jumps that its gradient does not have.
@problem(CLEAN, tinygrad=NOT_PASS)
def unit_scale_far_from_the_origin(k):
    return k.xp.sin, (1e8 + normal(4),)


@problem(CLEAN)
def tiny_entries_of_a_unit_scale_function(k):
    return lambda x: k.xp.sum(k.xp.exp(x)), (np.array([1e-17, 1e-200, -1e-9, 0.0]),)


@problem(CLEAN)
def many_entries_over_sixteen_decades(k):
    return lambda x: k.xp.log(x) * k.xp.sqrt(x), (np.logspace(-8, 8, 5000),)


@problem(CLEAN, tinygrad=NOT_PASS)
def huge_entry_times_an_ordinary_one(k):
    return lambda p: k.xp.sin(p[0] * p[2]) + p[1] ** 2, (np.array([1.0, 0.7, 6e7]),)


@problem(CLEAN)
def complex_after_an_odd_count_of_reals(k):
    return lambda x, z: (k.xp.sum(x), k.xp.exp(z) * k.xp.astype(x[0], z.dtype)), (
        normal(3),
        normal(4) + 1j * normal(4, seed=1),
    )


@problem(CLEAN, tinygrad=NOT_PASS)
def very_high_frequency(k):
    return lambda x: k.xp.sin(1e8 * x), (normal(4),)


@problem(CLEAN, tinygrad=INNOCENT)
def faint_fast_ripple(k):
    return lambda x: x + 1e-6 * k.xp.sin(1e7 * x), (normal(4),)


@problem(CLEAN)
def narrow_bump(k):
    return lambda x: k.xp.exp(-(((x - 1) / 1e-6) ** 2)), (1 + 1e-6 * normal(4),)


@problem(CLEAN)
def offset_of_eleven_digits(k):
    return lambda x: 1e11 + k.xp.sum(k.xp.sin(x)), (normal(4),)


@problem(CLEAN)
def saturated(k):
    return k.xp.tanh, (np.array([30.0, -19.0, 12.0, 100.0]),)


@problem(CLEAN)
def flat_between_kinks(k):
    return lambda x: (k.xp.clip(x, -0.5, 0.8), k.xp.floor(x), k.xp.maximum(x, 0.0 * x)), (
        np.array([-1.7, -0.3, 1.2, 0.4]),
    )


@problem(CLEAN)
def tail_that_cancels(k):
    return lambda x: x * (1 + k.xp.tanh(0.8 * (x + 0.045 * x**3))), (np.array([0.35, -14.0, -7.0, -6.5]),)


@problem(CLEAN)
def value_underflows(k):
    return lambda x: k.xp.tanh(x) * x, (np.array([1.8e-162, 1e-155, 3e-160, 1.0]),)


@problem(CLEAN)
def flat_minimum(k):
    return lambda x: k.xp.sum((x - 1) ** 6), (np.ones(4),)


@problem(CLEAN)
def identically_one(k):
    return lambda x: k.xp.sum(k.xp.exp(x) / k.xp.sum(k.xp.exp(x))), (normal(4),)


@problem(CLEAN)
def identically_zero(k):
    return lambda x: k.xp.sum(x - k.xp.mean(x)), (normal(5000),)


@problem(CLEAN)
def identically_zero_in_float32(k):
    return lambda x: k.xp.sum(x - k.xp.mean(x)), (100 * normal(5000).astype(np.float32),)


@problem(CLEAN)
def cancelling_variance(k):
    return lambda x: k.xp.mean(x * x) - k.xp.mean(x) ** 2, (1e4 + normal(4),)


@problem(CLEAN)
def cancelling_cosine(k):
    return lambda x: (1 - k.xp.cos(x)) / x, (np.array([1e-3, 1e-4, 0.5, -2e-3]),)


@problem(CLEAN)
def float32_inside(k):
    return lambda x: k.xp.astype(k.xp.sin(k.xp.astype(x, k.xp.float32)), k.xp.float64) + x, (normal(4),)


@problem(INNOCENT)
def float16_inside(k):
    def fn(x):
        return k.xp.astype(k.xp.tanh(k.xp.astype(x, k.xp.float16)), x.dtype) + x

    return fn, (normal(4).astype(np.float32),)


@problem(INNOCENT, mlx="wrong-second-order")
def float16_inside_and_nearly_saturated(k):
    """MLX divides by cosh(x)**4, which overflows in float16, so its second derivative really is 0 at 3.6."""

    def fn(x):
        return k.xp.astype(k.xp.tanh(k.xp.astype(x, k.xp.float16)), x.dtype) + x

    return fn, (np.array([3.1, -3.4, 2.9, 3.6], np.float32),)


@problem(CLEAN)
def smooth_once_but_not_twice(k):
    return lambda x: k.xp.where(x > 0, x, k.xp.expm1(x)), (np.array([0.0, 1.0, -1.0, 0.0]),)


@problem(CLEAN)
def squared_hinge_at_its_corner(k):
    return lambda x: k.xp.sum(k.xp.maximum(x, 0.0 * x) ** 2), (np.array([0.0, 1.0, -1.0, 0.0]),)


@problem(CLEAN)
def a_hair_from_a_jump(k):
    return lambda x: x * k.xp.floor(x), (np.array([2 + 1e-9, 3 - 1e-8, 0.5, -1.5]),)


@problem(CLEAN)
def a_hair_inside_a_dead_zone(k):
    return lambda x: k.xp.maximum(x - 1, 0.0 * x), (np.array([1 - 1e-9, 1 + 1e-9, 0.5, 2.0]),)


@problem(CLEAN)
def many_entries_near_kinks(k):
    return lambda x: k.xp.sum(k.xp.abs(x - 0.3)), (normal(5000),)


@problem(CLEAN, tinygrad="zeroed-gradient")  # Its slope at 0 really is 0.
def edge_of_arcsine(k):
    return k.xp.asin, (np.array([1 - 1e-9, -1 + 1e-6, 0.0, 0.5]),)


@problem(CLEAN)
def refuses_inputs_outside_its_domain(k):
    def fn(x):
        if (k.numpy(x) <= 0.999).any():
            raise ValueError("too small")
        return k.xp.log(x)

    return k.elementwise(fn, lambda x: 1 / x), (np.array([1.0, 1.001, 2.0, 3.0]),)


@problem(CLEAN)
def masked_logits(k):
    mask = k.array([0.0, -np.inf, 0.0, 0.0])
    return lambda x: x + mask - k.xp.log(k.xp.sum(k.xp.exp(x + mask))), (normal(4),)


@problem(CLEAN)
def mask_among_the_arguments(k):
    return lambda x, mask: k.xp.exp(x + mask), (normal(4), np.array([0.0, -np.inf, 0.0, 0.0]))


def bisection_root(k, tolerance):
    def root(a):
        a = k.numpy(a)
        low, high = np.zeros_like(a), np.full_like(a, 8.0)
        while (high - low).max() > tolerance:
            middle = (low + high) / 2
            low, high = np.where(middle**3 < a, middle, low), np.where(middle**3 < a, high, middle)
        return k.array(low)

    return k.elementwise(root, lambda a: a ** (-2 / 3) / 3), (np.array([2.0, 3.0, 0.6, 1.4]),)


@problem(CLEAN)
def fine_bisection(k):
    return bisection_root(k, 1e-10)


@problem(CLEAN)
def coarser_bisection(k):
    return bisection_root(k, 1e-7)


@problem(INNOCENT)
def crude_bisection(k):
    return bisection_root(k, 1e-3)


def fixed_point(k, tolerance, warm=False):
    start = [np.zeros(4)]

    def solve(a):
        a, x = k.numpy(a), start[0]
        for _ in range(500):
            x, before = a + 0.6 * np.sin(x), x
            if np.abs(x - before).max() < tolerance:
                break
        start[0] = x if warm else start[0]
        return k.array(x)

    rule = k.rule(solve, lambda g, a: [g / (1 - 0.6 * k.xp.cos(rule(a)))])
    return rule, (normal(4),)


@problem(CLEAN)
def fixed_point_iteration(k):
    return fixed_point(k, 1e-8)


@problem(INNOCENT)
def loose_fixed_point_iteration(k):
    return fixed_point(k, 1e-6)


@problem(CLEAN)
def warm_started_iteration(k):
    return fixed_point(k, 1e-10, warm=True)


@problem(CLEAN)
def memo_of_the_last_call(k):
    last = {}

    def fn(x):
        key = k.numpy(x).tobytes()
        if key not in last:
            last.clear()
            last[key] = np.sin(k.numpy(x))
        return k.array(last[key])

    return k.elementwise(fn, k.xp.cos), (normal(4),)


@problem(CLEAN)
def seeded_noise(k):
    return lambda x: x * k.array(np.random.default_rng(5).random(4)), (normal(4),)


@problem(CLEAN)
def reseeds_the_global_generator(k):
    def fn(x):
        np.random.seed(3)
        return x * k.array(np.random.rand(4))

    return fn, (normal(4),)


@problem(CLEAN)
def legitimate_stop(k):
    def softmax(x):
        shifted = k.xp.exp(x - k.stop(k.xp.max(x)))
        return shifted / k.xp.sum(shifted)

    return softmax, (100 * normal(4),)


@problem(CLEAN)
def saturated_softmax(k):
    return legitimate_stop(k)[0], (np.array([573.2, -760.4, -219.6, 126.0]),)


@problem(CLEAN)
def identity(k):
    return lambda x: x, (normal(4),)


@problem(CLEAN)
def complex_in_and_out(k):
    def fn(z, x):
        return k.xp.conj(z) * k.xp.exp(z * k.xp.astype(x, z.dtype)), k.xp.abs(z)

    return fn, (normal(4) + 1j * normal(4, seed=1), normal(4))


@problem(CLEAN, mlx="wrong-second-order")
def complex64(k):
    """MLX's second derivative of a complex `abs` is wrong: see ops/abs/complex."""
    return lambda z: z * k.xp.astype(k.xp.abs(z), z.dtype), ((normal(4) + 1j * normal(4, seed=1)).astype(np.complex64),)


@problem(CLEAN, mlx=UNSUPPORTED, tinygrad=UNSUPPORTED)
def ill_conditioned_solve(k):
    return lambda a, b: k.xp.linalg.solve(a, b), (np.vander(np.linspace(1, 2, 7)), normal(7))


@problem(CLEAN)
def float16_polynomial(k):
    return lambda x: x * (1 + x * x), (normal(4).astype(np.float16),)


@problem(CLEAN)
def float32_only_network(k):
    first, second = (k.array(normal(30, 30, seed=i) / 5, "float32") for i in (1, 2))

    def fn(x):
        assert x.dtype == k.xp.float32
        return k.xp.matmul(second, k.xp.tanh(k.xp.matmul(first, x)))

    return fn, (normal(30).astype(np.float32),)


@problem(INNOCENT)
def float32_only_relu_network(k):
    first, second = k.array(normal(400, 30) / 5, "float32"), k.array(normal(400), "float32")

    def fn(x):
        assert x.dtype == k.xp.float32
        hidden = k.xp.matmul(first, x)
        return k.xp.sum(second * hidden * k.xp.astype(hidden > 0, hidden.dtype))

    return fn, (normal(30).astype(np.float32),)


@problem(INNOCENT)
def float16_only(k):
    def fn(x):
        assert x.dtype == k.xp.float16
        return k.xp.tanh(x) * x

    return fn, (normal(4).astype(np.float16),)


@problem(INNOCENT)
def tie_that_only_float32_sees(k):
    return lambda x: k.xp.clip(x, -0.1, 0.1), (np.array([0.1, -0.1, 0.05, 0.3], np.float32),)


@problem(INNOCENT)
def cancellation_in_float32(k):
    return lambda x: k.xp.sqrt(k.xp.mean(x * x) - k.xp.mean(x) ** 2), ((300 + normal(4)).astype(np.float32),)


@problem(CLEAN)
def curved_on_a_tiny_scale(k):
    return lambda x: k.xp.tanh(1e14 * x) + 1e-14 / x + k.xp.log(x * x), (1e-14 * normal(4),)


@problem(CLEAN)
def tiny_inputs_beside_a_kink(k):
    return lambda x: k.xp.abs(x) + k.xp.sin(x), (1e-12 * normal(4),)


@problem(CLEAN)
def constant_by_cancellation_on_a_tiny_scale(k):
    def fn(x):
        weight = k.xp.exp(k.xp.tanh(x / 1e-9))
        return 1e6 * k.xp.sin(weight / k.xp.sum(weight))

    return fn, (np.array([7e-10]),)


@problem(CLEAN)
def offset_whose_roundings_line_up(k):
    return lambda x: 1e-9 * ((k.xp.cumulative_sum(x) / 2 + 1e3) - 999), (np.random.default_rng(948).standard_normal(3),)


@problem(CLEAN)
def logistic_loss_of_confident_logits(k):
    loss = k.elementwise(lambda x: k.xp.log1p(k.xp.exp(-x)), lambda x: 1 / (1 + k.xp.exp(-x)) - 1)
    return loss, (np.array([24.5, 36.5, 45.8, 55.8]),)


@problem(CLEAN, only=("torch", "jax"))
def saturated_softmax_with_large_logits(k):
    def softmin(x):
        weights = k.xp.exp(k.stop(k.xp.min(x, axis=0)) - x)
        return weights / k.xp.sum(weights, axis=0)

    return softmin, (np.array([[8.0, -14.0, -28.0], [-29.0, 19.0, 25.0]]),)


@problem(CLEAN)
def fixed_point_iteration_at_a_small_input(k):
    return fixed_point(k, 1e-8)[0], (np.array([1e-3, -0.8, 0.35, 0.43]),)


@problem(CLEAN)
def global_randomness(k):
    return lambda x: x * k.array(np.random.rand(4)), (normal(4),)


@problem(CLEAN)
def curvature_beside_many_kinks(k):
    return beside_many_kinks(k, k.elementwise(lambda x: x * x, lambda x: 2 * x))


@problem(CLEAN)
def curvature_of_saturated_targets_in_float32(k):
    """A few entries of the second derivative keep the same rounding error at all nearby inputs."""

    def cross_entropy(logits, targets):
        weights = k.xp.exp(targets - k.stop(k.xp.max(targets, axis=1, keepdims=True)))
        logs = logits - k.xp.log(k.xp.sum(k.xp.exp(logits), axis=1, keepdims=True))
        return -k.xp.sum(weights / k.xp.sum(weights, axis=1, keepdims=True) * logs)

    return cross_entropy, (np.float32(0.01 * normal(128, 3, seed=100)), np.float32(200 * normal(128, 3)))


@problem(CLEAN)
def curvature_of_targets_that_has_cancelled(k):
    """The gradient is constant over short steps, since it is a difference of numbers that are nearly equal."""

    def expectation(logits):
        weights = k.xp.exp(logits - k.stop(k.xp.max(logits)))
        return k.xp.sum(weights / k.xp.sum(weights) * k.array([-0.4, -2.4, -1.4]))

    return expectation, (np.array([97.8, 66.8, -20.0]),)


@problem(INNOCENT)
def rounded_to_a_constant_beside_a_kink(k):
    return lambda x: k.xp.where(x > 0, x, 1.67 * (k.xp.exp(x) - 1)), (np.array([1.1e-16, -5.5e-17, -2.2e-16]),)


@problem(CLEAN)
def curvature_in_a_saturated_tail(k):
    tanh = k.elementwise(k.xp.tanh, lambda x: 1 - k.xp.tanh(x) ** 2)
    return lambda x: k.xp.sum(tanh(x + 1e-4 * x * x)), (np.array([8.3]),)
