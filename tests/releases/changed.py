"""Derivatives that changed in real releases of jax and autograd."""

import numpy as np

import gradconform


@gradconform.case()
def arccosh(xp):
    return lambda x: xp.real(xp.acosh(x + 0.5j)), (np.array([-2.0]),)


@gradconform.case()
def singular_det(xp):
    return xp.linalg.det, (np.array([[0.0, 1.0], [0.0, 2.0]]),)


@gradconform.case(backends=["autograd"])
def complex_norm():
    import autograd.numpy as anp

    return lambda x: anp.linalg.norm(x * (3 + 4j)), (np.array([3.0, 4.0]),)


@gradconform.case(backends=["autograd"])
def masked_sum():
    import autograd.numpy as anp

    return lambda x: anp.sum(x**2, where=np.array([True, False, True])), (np.array([1.0, 2.0, 4.0]),)


@gradconform.case(backends=["autograd"])
def complex_sign():
    import autograd.numpy as anp

    return lambda x: anp.real(anp.sign(x + 4j)), (np.array([3.0]),)


def test_arccosh():
    import jax.numpy as jnp

    gradconform.assert_gradients(lambda x: jnp.real(jnp.arccosh(x + 0.5j)), jnp.array([-2.0]))
