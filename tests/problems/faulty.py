"""Problems with one planted fault each."""

import numpy as np

from problems.kit import beside_many_kinks, normal, problem

MUTABLE = ("torch", "autograd")


def spike(size, at, height):
    weights = np.ones(size)
    weights[at] = height
    return weights


@problem("zeroed-gradient")
def stopped_rate(k):
    return lambda t, p: p["gain"] * k.xp.exp(-k.stop(p["rate"]) * t), (
        normal(4),
        {"gain": normal(), "rate": normal(seed=1)},
    )


@problem("zeroed-gradient")
def stopped_faint_term(k):
    return lambda a, b: k.xp.sum(k.xp.cos(a)) + 1e-9 * k.xp.sum(k.stop(b) ** 2), (normal(4), normal(3))


@problem("zeroed-gradient")
def stopped_tiny_scale(k):
    return lambda x: 1e-20 * k.xp.sin(k.stop(x) * 1e9), (1e-9 * normal(4),)


@problem("zeroed-gradient")
def stopped_through_float32(k):
    return lambda x: k.xp.astype(k.xp.astype(k.stop(x), k.xp.float32), k.xp.float64) ** 2, (normal(4),)


@problem("zeroed-gradient")
def stopped_at_zero(k):
    return lambda x, b: k.xp.tanh(x + k.stop(b)), (normal(4), np.zeros(4))


@problem("zeroed-gradient")
def stopped_second_output(k):
    return lambda x: (k.xp.sin(x), k.stop(k.xp.sum(x**2))), (normal(4),)


@problem("zeroed-gradient")
def stopped_high_frequency(k):
    return lambda x: k.xp.sin(1e6 * k.stop(x)), (normal(4),)


@problem("zeroed-gradient")
def one_entry_lost_among_many(k):
    mask = k.array(spike(5000, 1234, 0.0))
    return k.rule(lambda x: k.xp.sum(k.xp.sin(x)), lambda g, x: [g * k.xp.cos(x) * mask]), (normal(5000),)


@problem("zeroed-gradient")
def scalar_lost_beside_a_float32_matrix(k):
    x, t = normal(60, 60).astype(np.float32), np.float32(0.7)
    return lambda x, t: k.xp.sum(k.xp.tanh(x)) + 1e-2 * k.stop(t) ** 2, (x, t)


@problem("zeroed-gradient")
def lost_beside_a_kink(k):
    return lambda a, b: k.xp.sum(k.xp.abs(a)) + k.xp.sum(k.stop(b) ** 2), (np.array([0.0, 1.0, -2.0]), normal(3))


@problem("zeroed-gradient")
def lost_in_a_float32_only_function(k):
    def fn(x, b):
        assert x.dtype == k.xp.float32
        return k.xp.tanh(x + k.stop(b))

    return fn, (normal(4).astype(np.float32), normal(4, seed=1).astype(np.float32))


@problem("zeroed-gradient")
def lost_in_float16(k):
    return lambda x, b: k.xp.tanh(x) * k.stop(b), (normal(4).astype(np.float16), normal(4, seed=1).astype(np.float16))


@problem("wrong-gradient")
def constant_mistyped_in_the_sixth_digit(k):
    return k.elementwise(lambda x: 10**x, lambda x: 2.30259 * 10**x), (normal(4),)


@problem("wrong-gradient")
def slightly_wrong_beside_a_bend(k):
    def huber(x):
        return k.xp.where(k.xp.abs(x) < 1, x * x / 2, k.xp.abs(x) - 0.5)

    return k.elementwise(huber, lambda x: 1.0001 * k.xp.clip(x, -1, 1)), (np.array([0.9, 1.1, -0.95, 0.85]),)


@problem("wrong-gradient")
def wrong_beside_many_kinks(k):
    x, weights = np.where(np.arange(5000) % 3, normal(5000), 0.0), k.array(spike(5000, 1234, 1.01))
    return k.rule(lambda x: k.xp.sum(k.xp.abs(x)), lambda g, x: [g * k.xp.sign(x) * weights]), (x,)


@problem("wrong-gradient")
def one_output_wrong_among_many(k):
    weights = k.array(spike(5000, 77, 1.001))
    return k.elementwise(k.xp.sin, lambda x: k.xp.cos(x) * weights), (normal(5000),)


@problem("wrong-gradient")
def small_output_wrong_beside_a_huge_one(k):
    scales, slopes = k.array([1e12, 1.0, 1e-9, 1.0]), k.array([1e12, 1.0, 2e-9, 1.0])
    return k.elementwise(lambda x: scales * k.xp.sin(x), lambda x: slopes * k.xp.cos(x)), (normal(4),)


@problem("wrong-gradient")
def wrong_at_a_rounding_error_from_zero(k):
    def pull(g, x):
        return [g * k.xp.where(k.xp.abs(x) < 1e-12, 0.5, k.xp.cos(x))]

    return k.rule(lambda x: 1 + k.xp.sum(k.xp.sin(x)), pull), (np.array([0.3, 1e-17, -1.0, 2.0]),)


@problem("wrong-gradient")
def permutation_not_inverted(k):
    return k.rule(lambda x: k.xp.roll(x, 1), lambda g, x: [k.xp.roll(g, 1)]), (normal(4),)


@problem("wrong-gradient")
def gradient_sent_to_the_wrong_entry(k):
    first, second = k.array(np.eye(4)[0]), k.array(np.eye(4)[1])
    return k.rule(lambda x: k.xp.sum(x * first), lambda g, x: [g * second]), (normal(4),)


@problem("wrong-gradient")
def cotangent_sign_dropped(k):
    return k.rule(lambda x: k.xp.sum(x**2), lambda g, x: [2 * k.xp.abs(g) * x]), (normal(4),)


@problem("wrong-gradient")
def cotangent_clipped(k):
    return k.rule(lambda x: k.xp.sum(x**2), lambda g, x: [2 * k.xp.clip(g, -1, 1) * x]), (normal(4),)


@problem("wrong-gradient")
def straight_through_rounding(k):
    return lambda x: x + k.stop(k.xp.round(x) - x) + x**2, (np.array([0.3, 1.2, -0.7, 2.1]),)


@problem("wrong-gradient")
def solver_rule_off_by_a_percent(k):
    is_true = k.numpy if k.framework == "tinygrad" else bool  # A tinygrad tensor has no truth value.

    def root(a):
        x = a
        for _ in range(200):
            x, before = (3 * x + a / x) / 4, x
            if is_true(k.xp.max(k.xp.abs(x - before)) < 1e-9):
                break
        return x

    return k.elementwise(root, lambda a: 0.505 / k.xp.sqrt(a)), (np.array([2.0, 3.0, 0.6, 1.4]),)


@problem("wrong-gradient")
def wrong_only_in_float32(k):
    def slope(x):
        return k.xp.cos(x) * (1.1 if x.dtype == k.xp.float32 else 1.0)

    return k.elementwise(k.xp.sin, slope), (normal(4).astype(np.float32),)


@problem("wrong-gradient")
def wrong_on_a_large_offset(k):
    return k.elementwise(lambda x: 1e9 + k.xp.sin(x), lambda x: 1.05 * k.xp.cos(x)), (normal(4),)


@problem("wrong-gradient")
def wrong_near_a_pole(k):
    return k.elementwise(lambda x: 1 / (x - 1), lambda x: -0.9 / (x - 1) ** 2), (np.array([1 + 1e-8]),)


@problem("wrong-gradient")
def complex_rule_in_the_other_convention(k):
    def slope(z):
        return k.xp.conj(2 * z) if k.framework in ("jax", "autograd") else 2 * z

    return k.rule(lambda z: z * z, lambda g, z: [g * slope(z)]), (normal(4) + 1j * normal(4, seed=1),)


@problem("wrong-gradient", only=["autograd"])
def complex_gradient_for_a_real_argument(k):
    return k.rule(lambda x: np.exp(1j * x), lambda g, x: [1j * g * k.xp.exp(1j * x)]), (normal(4),)


@problem("wrong-gradient", only=["autograd"])
def gradient_summed_to_a_scalar(k):
    return k.rule(lambda x: 3 * x, lambda g, x: [3 * k.xp.sum(g)]), (normal(4),)


@problem("wrong-tangent", only=MUTABLE)
def tangent_of_one_argument_missing(k):
    return k.rule(lambda a, b: a * b, lambda g, a, b: [g * b, g * a], lambda t, a, b: t[0] * b), (
        normal(4),
        normal(4, seed=1),
    )


@problem("wrong-tangent", only=MUTABLE)
def one_tangent_wrong_among_many(k):
    weights = k.array(spike(5000, 4000, 1.01))
    return k.rule(k.xp.exp, lambda g, x: [g * k.xp.exp(x)], lambda t, x: t[0] * k.xp.exp(x) * weights), (normal(5000),)


@problem("nonfinite-gradient")
def untaken_log_branch(k):
    return lambda x: k.xp.where(x > 0, x * k.xp.sqrt(x), 0.0 * x), (np.array([1.5, -0.8, 0.4, 2.0]),)


@problem("nonfinite-gradient", tensorflow="wrong-tangent", tinygrad="wrong-second-order")
def square_of_a_norm_at_zero(k):
    """TensorFlow's rule for sqrt gives 0 for a zero cotangent, and tinygrad simplifies, so their NaN comes later."""
    return lambda x: k.xp.sqrt(k.xp.sum(x * x)) ** 2, (np.zeros(4),)


@problem("nonfinite-gradient")
def product_rule_that_divides_by_zero(k):
    return k.rule(k.xp.prod, lambda g, x: [g * k.xp.prod(x) / x]), (np.array([0.0, 2.0, 0.0, 3.0]),)


@problem("nonfinite-gradient", tinygrad="wrong-second-order")
def overflow_only_in_float32(k):
    """tinygrad simplifies the first derivative into a form that does not overflow."""
    return lambda x: 1 / (1 + k.xp.exp(-x)), (np.array([0.5, -100.0, 2.0, 1.0], np.float32),)


@problem("nonfinite-gradient", tensorflow="wrong-second-order")
def one_nan_among_many(k):
    x = np.abs(normal(5000)) * spike(5000, 31, -1.0)
    return lambda x: k.xp.sum(k.xp.where(x > 0, k.xp.sqrt(x), x)), (x,)


@problem("wrong-second-order")
def slope_stopped(k):
    return k.elementwise(k.xp.sin, lambda x: k.stop(k.xp.cos(x))), (normal(4),)


@problem("wrong-second-order")
def half_of_the_curvature_stopped(k):
    return k.elementwise(lambda x: x**3, lambda x: 3 * x * k.stop(x)), (normal(5000),)


@problem("wrong-second-order")
def cotangent_stopped(k):
    return k.rule(k.xp.sin, lambda g, x: [k.stop(g) * k.xp.cos(x)]), (normal(4),)


@problem("wrong-second-order", only=["autograd"])
def curvature_of_tanh_overflows(k):
    """autograd divides by cosh(x)**2, so forward-over-reverse really is NaN here."""
    return k.xp.tanh, (np.array([0.5, 400.0]),)


@problem("wrong-value", only=["torch", "jax", "autograd"])
def other_path_when_traced(k):
    """In the other frameworks a function cannot tell that it is traced."""

    def fn(x):
        plain = not x.requires_grad if k.framework == "torch" else k.stop(x) is x or "Tracer" not in type(x).__name__
        plain = isinstance(x, np.ndarray) if k.framework == "autograd" else plain
        return k.xp.sqrt(x * x + (1e-5 if plain else 2e-5))

    return fn, (normal(4),)


def cached_sine(k, key, size=None):
    """A correct rule behind a cache of values with this key."""
    cache = {}

    def fn(x):
        if key(x) not in cache:
            if size and len(cache) >= size:
                cache.clear()
            cache[key(x)] = x, np.sin(k.numpy(x))
        return k.array(cache[key(x)][1])

    return k.rule(fn, lambda g, x: [g * k.xp.cos(x)])


@problem("stale-value")
def cache_keyed_on_shape(k):
    return cached_sine(k, lambda x: x.shape), (normal(4),)


@problem("stale-value")
def cache_keyed_on_first_entry(k):
    return cached_sine(k, lambda x: float(k.numpy(x)[0]), size=1), (normal(4),)


@problem("stale-value")
def unbounded_cache_keyed_on_first_entry(k):
    return cached_sine(k, lambda x: float(k.numpy(x)[0])), (normal(4),)


@problem("stale-value")
def cache_keyed_on_the_sum(k):
    return cached_sine(k, lambda x: float(k.numpy(x).sum())), (normal(4),)


@problem("stale-value")
def cache_keyed_on_six_digits(k):
    return cached_sine(k, lambda x: k.numpy(x).round(6).tobytes()), (normal(4).round(3),)


@problem("stale-value")
def cache_keyed_on_three_digits(k):
    return cached_sine(k, lambda x: k.numpy(x).round(3).tobytes()), (normal(4),)


@problem("stale-value", only=MUTABLE)
def cache_keyed_on_identity(k):
    return cached_sine(k, lambda x: x.data_ptr() if k.framework == "torch" else id(x), size=1), (normal(4),)


@problem("stale-value")
def cache_that_takes_close_for_equal(k):
    last = []

    def fn(x):
        if not (last and np.allclose(k.numpy(x), last[0])):
            last[:] = [k.numpy(x)]
        return k.array(np.sin(last[0]))

    return k.rule(fn, lambda g, x: [g * k.xp.cos(x)]), (normal(4),)


@problem("stale-value")
def value_lags_one_call_behind(k):
    seen = []

    def fn(x):
        seen.append(k.numpy(x))
        return k.array(np.sin(seen[-2:][0]))

    return k.rule(fn, lambda g, x: [g * k.xp.cos(x)]), (normal(4),)


@problem("stale-value")
def factor_kept_from_the_first_pullback(k):
    kept = []

    def pull(g, x):
        kept.append(k.numpy(x) if not kept else kept[0])
        return [g * 3 * x * k.array(kept[0])]

    return k.rule(lambda x: x**3, pull), (normal(4),)


@problem("stale-value")
def slope_kept_from_the_first_pullback(k):
    kept = []

    def pull(g, x):
        kept.append(k.numpy(x) if not kept else kept[0])
        return [g * k.array(np.cos(kept[0]))]

    return k.rule(k.xp.sin, pull), (np.array([1.0, 2.0, 0.0, -1.0]),)


@problem("cache-leak")
def gradient_accumulates(k):
    total = [0.0]

    def pull(g, x):
        total[0] = total[0] + g * k.xp.cos(x)
        return [total[0]]

    return k.rule(k.xp.sin, pull), (normal(4),)


@problem("cache-leak")
def value_accumulates(k):
    calls = []

    def fn(x):
        calls.append(k.numpy(x).sum())
        return k.xp.sin(x) + sum(calls)

    return k.rule(fn, lambda g, x: [g * k.xp.cos(x)]), (normal(4),)


@problem("cache-leak")
def residual_in_a_global(k):
    saved = {}

    def fn(x):
        saved["y"] = k.xp.exp(x)
        return k.xp.exp(x)

    return k.rule(fn, lambda g, x: [g * saved["y"]]), (normal(4),)


@problem("cache-leak")
def residuals_in_a_queue(k):
    queue = []

    def fn(x):
        queue.append(k.xp.exp(x))
        return k.xp.exp(x)

    return k.rule(fn, lambda g, x: [g * queue.pop(0)]), (normal(4),)


@problem("cache-leak")
def residuals_on_a_stack(k):
    stack = []

    def fn(x):
        stack.append(k.xp.exp(x))
        return k.xp.exp(x)

    return k.rule(fn, lambda g, x: [g * stack.pop()]), (normal(4),)


@problem("cache-leak", only=["autograd"])
def output_buffer_reused(k):
    out = np.zeros(4)
    return k.rule(lambda x: np.sin(x, out=out), lambda g, x: [g * k.xp.cos(x)]), (normal(4),)


@problem("input-mutated", only=MUTABLE)
def cotangent_used_as_scratch(k):
    def pull(g, x):
        g *= k.xp.cos(x)
        return [g]

    return k.rule(k.xp.sin, pull), (normal(4),)


@problem("input-mutated", only=MUTABLE)
def input_centred_in_place(k):
    def fn(x):
        data = k.stop(x) if k.framework == "autograd" else x.data
        data -= data.mean()
        return x * 1

    return k.rule(fn, lambda g, x: [g - k.xp.mean(g)]), (normal(4),)


@problem("input-mutated", only=MUTABLE)
def tangent_used_as_scratch(k):
    def push(tangents, x):
        (tangent,) = tangents
        tangent *= k.xp.cos(x)
        return tangent * 1

    return k.rule(k.xp.sin, lambda g, x: [g * k.xp.cos(x)], push), (normal(4),)


@problem("wrong-second-order")
def curvature_lost_at_tiny_inputs(k):
    def slope(x):
        return k.xp.cos(x) + 0.05 * (x - k.stop(x))

    return k.elementwise(k.xp.sin, slope), (1e-14 * normal(4),)


@problem("wrong-gradient")
def wrong_sign_between_steep_rises(k):
    """From afar, the rises of saturated units look like a solver's jumps."""
    knots, heights = k.array(1.1 + normal(300)), k.array(normal(300, seed=1))
    faint = k.elementwise(lambda x: 1e-4 * x, lambda x: 0 * x - 1e-4)
    return lambda x: 1e3 + k.xp.sum(heights * k.xp.tanh(1e5 * (x - knots))) + faint(x), (np.array([1.1]),)


@problem("wrong-gradient")
def slope_on_the_flat_side_near_a_kink(k):
    return k.elementwise(lambda x: k.xp.maximum(x, 0 * x), lambda x: 0 * x + 1), (np.array([-1e-9, 1e-9]),)


@problem("wrong-second-order")
def curvature_lost_behind_a_guard_for_zero(k):
    return k.elementwise(k.xp.cos, lambda x: k.xp.where(x * x < 1e-20, 0 * x, -k.xp.sin(x))), (1e-13 * normal(4),)


@problem("wrong-second-order")
def curvature_stopped_beside_many_kinks(k):
    """The gradient jumps at every kink, which must not pass for a solver's tolerance."""
    return beside_many_kinks(k, k.elementwise(lambda x: x * x, lambda x: 2 * k.stop(x)))


@problem("wrong-second-order")
def curvature_stopped_in_a_saturated_tail(k):
    """1 - tanh**2 has cancelled to a few digits, so it is constant over the shortest steps."""
    tanh = k.elementwise(k.xp.tanh, lambda x: 1 - k.xp.tanh(k.stop(x)) ** 2)
    return lambda x: k.xp.sum(tanh(x + 1e-4 * x * x)), (np.array([8.3]),)


@problem("zeroed-gradient")
def stopped_bump_on_a_tiny_scale(k):
    def fn(x):
        y = k.stop(x) / 1e-9
        return k.xp.exp(-((y / (1 + y * y)) ** 2) / 8)

    return fn, (np.array([1.3e-10]),)


@problem("zeroed-gradient")
def stopped_wave_in_micrometres(k):
    return lambda x: 100 + k.xp.sin(k.stop(x) / 1e-6), (1e-6 * normal(4),)


@problem("zeroed-gradient")
def stopped_far_out_in_a_tail(k):
    return lambda x: k.xp.log1p(k.xp.exp(-k.stop(x))), (np.array([36.5, 45.8]),)


@problem("wrong-gradient")
def doubled_far_out_in_a_tail(k):
    return k.elementwise(lambda x: k.xp.exp(-x), lambda x: -2 * k.xp.exp(-x)), (np.array([36.5, 45.8]),)


@problem("zeroed-gradient")
def stopped_behind_an_offset_on_a_tiny_scale(k):
    return lambda x: 1e-9 * ((k.stop(x) / 1e-9 + 1e3) - 999), (np.array([-0.26048783e-9]),)
