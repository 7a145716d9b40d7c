"""Points at which no derivative exists, or none can be measured."""

import numpy as np

from problems.kit import ERROR, INNOCENT, NOT_PASS, UNDECIDABLE, normal, problem


@problem(UNDECIDABLE)
def on_a_kink(k):
    return k.xp.abs, (np.array([0.0, 1.0, -2.0, 0.5]),)


@problem(UNDECIDABLE)
def one_kink_among_many(k):
    return lambda x: k.xp.sum(k.xp.abs(x - 0.5)), (np.append(normal(4999), 0.5),)


@problem(UNDECIDABLE)
def norm_at_the_origin(k):
    return lambda x: k.xp.sqrt(k.xp.sum(x * x)), (np.zeros(4),)


@problem(UNDECIDABLE)
def median_of_equal_numbers(k):
    return lambda x: k.xp.sort(x)[2], (np.ones(5),)


@problem(UNDECIDABLE, tinygrad=ERROR)  # Its compiler raises "bad reshape" in the backward pass of this sort.
def median_of_many_equal_numbers(k):
    return lambda x: k.xp.sort(x)[20], (np.ones(41),)


@problem(UNDECIDABLE)
def nested_ties(k):
    return lambda x: k.xp.minimum(k.xp.maximum(x[0], 0.0 * x[0]), x[1]), (np.zeros(2),)


@problem(UNDECIDABLE)
def geometric_mean_at_the_origin(k):
    return lambda x: k.xp.sqrt(x[0] * x[1]), (np.zeros(2),)


@problem(UNDECIDABLE)
def edge_of_a_square_root(k):
    return k.xp.sqrt, (np.array([0.0, 1.0, 4.0, 2.0]),)


@problem(UNDECIDABLE)
def cusp(k):
    return lambda x: k.xp.sqrt(k.xp.abs(x)), (np.array([0.0, 1.0, 4.0, 2.0]),)


@problem(UNDECIDABLE)
def on_a_jump(k):
    return lambda x: k.xp.floor(x) + x, (np.array([1.0, 0.5, 2.5, -0.3]),)


@problem(UNDECIDABLE)
def on_a_test_for_equality(k):
    return lambda x: k.xp.sum(k.xp.where(x == 1, 5 * x, x)), (np.array([1.0, 0.5, 2.5, -0.3]),)


@problem(UNDECIDABLE)
def on_a_branch_cut(k):
    return k.xp.log, (np.array([-1.0 + 0j, 1.0 + 1j]),)


@problem(UNDECIDABLE)
def value_is_nan(k):
    return k.xp.log, (np.array([-1.0, 1.0, 2.0, 3.0]),)


@problem(UNDECIDABLE)
def signal_lost_in_an_offset(k):
    return lambda x: 1e17 + k.xp.sin(x), (normal(4),)


def orbit(k, steps):
    return k.xp.loop(lambda i, x: 3.9 * x * (1 - x), steps)


@problem(UNDECIDABLE)
def chaos(k):
    return orbit(k, 150), (np.array([0.3, 0.011]),)


@problem(UNDECIDABLE)
def chaos_that_runs_out_of_digits(k):
    return k.xp.loop(lambda i, x: 2 * x - k.xp.floor(2 * x), 90), (np.array([0.3, 0.41]),)


@problem(UNDECIDABLE)
def faint_chaos(k):
    run = orbit(k, 150)
    return lambda x: x + 1e-7 * run(x), (np.array([0.3, 0.011]),)


@problem(INNOCENT)
def chaos_at_the_limit_of_resolution(k):
    runs = [orbit(k, steps) for steps in (55, 65, 75)]
    return lambda x: [x + 1e-5 * run(x) for run in runs], (np.array([0.3, 0.41]),)


@problem(UNDECIDABLE)
def private_randomness(k):
    rng = np.random.default_rng(1)
    return lambda x: x + k.array(rng.random(4)), (normal(4),)


@problem(UNDECIDABLE)
def private_coin(k):
    rng = np.random.default_rng(2)
    return lambda x: x * (2.0 if rng.random() < 0.2 else 1.0), (normal(4),)


@problem(UNDECIDABLE)
def private_coin_that_starts_with_a_run(k):
    flips = iter([1.0] * 5 + np.random.default_rng(4).choice([1.0, 2.0], 9999).tolist())
    return lambda x: x * next(flips), (normal(4),)


@problem(UNDECIDABLE)
def random_gradient_estimator(k):
    rng = np.random.default_rng(3)
    return k.rule(k.xp.sin, lambda g, x: [g * k.xp.cos(x) * k.array(2 * rng.random(4))]), (normal(4),)


@problem(NOT_PASS)
def stopped_ripple_that_looks_like_a_solver(k):
    """Its gradient is zero and its slope up to a million, so a failure is true."""
    return lambda x: 100 + k.xp.sin(1e6 * k.stop(x)), (normal(4),)
