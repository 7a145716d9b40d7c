"""The faulty line on jax."""

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from location_marks import Marked, assert_located, patient

import gradconform

marked = Marked()


def normal(*shape, seed=0):
    return jnp.asarray(np.random.default_rng(seed).standard_normal(shape))


def log_sum_exp(x):
    """A decoy: the result does not depend on the shift."""
    shift = lax.stop_gradient(x.max())
    return shift + jnp.log(jnp.exp(x - shift).sum())


@marked("stop_gradient")
def stop_in_a_jitted_helper():
    @jax.jit
    def normalise(x):
        size = lax.stop_gradient(jnp.linalg.norm(x))  # fault
        return x / size

    def fn(x):
        y = jax.nn.softmax(x) + log_sum_exp(x)
        return normalise(y)

    return fn, normal(3)


@marked("stop_gradient", backend="jax-jit")
def stop_in_a_scan():
    def step(h, x):
        kept = lax.stop_gradient(h)  # fault
        return jnp.tanh(kept + x - log_sum_exp(x)), None

    return lambda h, xs: lax.scan(step, h, xs)[0], normal(3), normal(4, 3)


@marked("stop_gradient")
def stop_before_numpy_and_a_python_branch():
    def fn(x):
        if x[0] > 0:
            x = 2 * x
        host = np.asarray(lax.stop_gradient(x))  # fault
        return x * np.sin(host)

    return fn, normal(3)


@marked("stop_gradient")
def stop_in_a_checkpoint():
    @jax.checkpoint
    def block(x):
        y = x - log_sum_exp(x)
        return y * lax.stop_gradient(y)  # fault

    return jax.jit(lambda x: block(2 * x)), normal(3)


@marked("cube")
def rule_under_vmap_in_a_loop():
    @jax.custom_vjp
    def cube(x):
        return x**3

    cube.defvjp(lambda x: (x**3, x), lambda x, g: (2 * g * x**2,))

    def entry(x):
        y = jax.nn.softplus(x)
        return cube(y)  # fault

    return jax.jit(lambda x: lax.fori_loop(0, 2, lambda _, x: jax.vmap(entry)(x) - log_sum_exp(x), x)), normal(3)


@marked("power")
def rule_that_drops_one_argument():
    @jax.custom_jvp
    def power(x, p):
        return x**p

    power.defjvp(lambda xs, ts: (power(*xs), ts[0] * xs[1] * xs[0] ** (xs[1] - 1)))

    def fn(x, p):
        base = jax.nn.softmax(x)
        y = power(base, p)  # fault
        return y + p

    return fn, normal(3), normal(3, seed=1)


@marked("tanh")
def rule_with_no_curvature():
    @jax.custom_jvp
    def tanh(x):
        return jnp.tanh(x)

    tanh.defjvp(lambda p, t: (tanh(*p), t[0] * lax.stop_gradient(1 - tanh(*p) ** 2)))

    def fn(x):
        y = x - log_sum_exp(x)
        z = tanh(y)  # fault
        return z * x

    return fn, normal(3)


@marked("sqrt")
def nan_from_a_zero_distance():
    def fn(points):
        squares = ((points[:, None] - points) ** 2).sum(-1)
        distances = jnp.sqrt(squares)  # fault
        return jnp.exp(-distances).sum()

    return fn, normal(3, 2)


@marked("sign")
def builtin_with_a_zero_rule():
    def fn(x):
        z = x + 1j * log_sum_exp(x)
        phase = jnp.sign(z)  # fault
        return phase.real + x

    return fn, normal(3)


@marked("select_n")
def branch_for_a_special_value():
    def fn(x):
        safe = x + 1e-300
        y = jnp.where(x == 0, 1.0, jnp.exp(safe))  # fault
        return y * 2

    return fn, jnp.array([0.0, 0.5, 1.0])


@marked.each
def test_the_marked_line_is_found(build, operation, options):
    assert_located(build, operation, options)


def test_jax_is_left_as_it_was():
    fn, x = stop_in_a_jitted_helper()
    before = dict(jax.config.values), fn(x)
    with patient():
        assert gradconform.check(fn, x).findings[0].location
    assert dict(jax.config.values) == before[0]
    assert np.array_equal(fn(x), before[1])
    assert len(jax.make_jaxpr(jax.jit(jnp.sin))(x).eqns) == 1
