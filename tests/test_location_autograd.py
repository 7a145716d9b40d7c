"""The faulty line on autograd."""

import autograd
import autograd.numpy as anp
import numpy as np
from autograd.extend import defjvp, defvjp, notrace_primitive, primitive
from autograd.tracer import getval
from location_marks import Marked, assert_located

marked = Marked()


def normal(*shape, seed=0):
    return np.random.default_rng(seed).standard_normal(shape)


def log_sum_exp(x):
    """A decoy: the result does not depend on the shift."""
    shift = getval(anp.max(x))
    return shift + anp.log(anp.sum(anp.exp(x - shift)))


@marked("getval")
def getval_after_an_innocent_one():
    def fn(x):
        y = x - log_sum_exp(x)
        spread = np.std(getval(y))  # fault
        return y / spread

    return fn, normal(4)


@marked("_value")
def value_attribute_in_a_loop():
    def fn(params, h):
        for _ in range(4):
            rate = getattr(params["rate"], "_value", params["rate"])  # fault
            h = anp.tanh(anp.dot(params["w"], h) * rate) - log_sum_exp(h)
        return h

    return fn, {"w": normal(2, 2), "rate": np.array(0.4)}, normal(2)


@marked("size_of")
def untraced_helper():
    @notrace_primitive
    def size_of(x):
        return np.linalg.norm(x)

    def fn(x):
        size = size_of(x)  # fault
        return x / size + anp.floor(x)

    return fn, normal(3)


@marked("getval")
def buffer_filled_with_plain_values():
    def fn(u):
        du = anp.zeros_like(u)
        for i in range(len(u)):
            du[i] = getval(u[i] * u[i - 1])  # fault
        return u + 0.1 * du

    return fn, normal(3)


@marked("slope")
def primitive_that_writes_a_closure():
    du = np.zeros(3)

    @primitive
    def slope(u):
        du[:] = np.sin(u)
        return 0.0

    defvjp(slope, lambda ans, u: lambda g: 0 * u)

    def fn(u):
        for _ in range(3):
            slope(u)  # fault
            u = u + 0.1 * du
        return u

    return fn, normal(3)


@marked("energy")
def wrong_rule_between_right_ones():
    @primitive
    def energy(v):
        return v**2

    @primitive
    def wave(x):
        return np.sin(x)

    defvjp(energy, lambda ans, v: lambda g: g * v)
    defvjp(wave, lambda ans, x: lambda g: g * anp.cos(x))

    def fn(x):
        y = wave(x) - log_sum_exp(x)
        z = energy(y)  # fault
        return wave(z)

    return fn, normal(3)


@marked("wave")
def wrong_tangent():
    @primitive
    def wave(x):
        return np.sin(3 * x)

    defvjp(wave, lambda ans, x: lambda g: 3 * g * anp.cos(3 * x))
    defjvp(wave, lambda t, ans, x: t * anp.cos(3 * x))

    def fn(x):
        y = wave(x * x)  # fault
        return log_sum_exp(y)

    return fn, normal(3)


@marked("wave")
def wrong_tangent_checked_directly():
    @primitive
    def wave(x):
        return np.sin(3 * x)

    defvjp(wave, lambda ans, x: lambda g: 3 * g * anp.cos(3 * x))
    defjvp(wave, lambda t, ans, x: t * anp.cos(3 * x))  # fault
    return wave, normal(3)


@marked("repeat")
def builtin_with_a_negative_axis():
    def fn(x):
        y = anp.repeat(anp.sin(x), 2, axis=0)
        z = anp.repeat(y, 2, axis=-1)  # fault
        return z - log_sum_exp(z)

    return fn, normal(2, 2)


@marked("full_like")
def builtin_that_is_not_traced():
    def fn(x):
        ones = anp.ones_like(x)
        level = anp.full_like(x, x[0])  # fault
        return x * ones + level

    return fn, normal(3)


@marked("prod")
def nan_from_a_zero_factor():
    def fn(x):
        y = x * anp.exp(x)
        volume = anp.prod(y)  # fault
        return volume + log_sum_exp(x)

    return fn, np.array([2.0, 0.0, 3.0])


@marked("scale")
def gradient_of_the_wrong_shape():
    @primitive
    def scale(x, gain):
        return x * gain

    defvjp(scale, lambda ans, x, gain: lambda g: g * gain, lambda ans, x, gain: lambda g: g * x)

    def fn(x, gain):
        y = scale(anp.sin(x), gain)  # fault
        return anp.tanh(y)

    return fn, normal(3, 2), normal(2)


@marked("logdet")
def rule_with_no_curvature():
    @primitive
    def logdet(a):
        return np.linalg.slogdet(a)[1]

    defvjp(logdet, lambda ans, a: lambda g: g * np.linalg.inv(getval(a)).T)

    def fn(a):
        gram = anp.dot(a, a.T) + np.eye(2)
        volume = logdet(gram)  # fault
        return volume + log_sum_exp(a)

    return fn, normal(2, 2)


@marked("getval")
def beside_an_inner_gradient_and_a_decomposition():
    def fn(a):
        values, _ = anp.linalg.eigh(a + a.T)
        force = autograd.grad(log_sum_exp)(values)
        return force * getval(values)  # fault

    return fn, normal(2, 2)


@marked.each
def test_the_marked_line_is_found(build, operation, options):
    assert_located(build, operation, options)
