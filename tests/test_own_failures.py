"""When one of gradconform's own mechanisms does not work with a framework's release, the result says so."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from gradconform import check
from gradconform.backends.jax.adapter import Jax
from gradconform.backends.jax.widening import JaxWidening

VALUES = np.random.default_rng(0).normal(size=(8, 16))


def broken(*args):
    raise AttributeError("module 'jax' has no attribute 'private'")


@pytest.mark.parametrize("place", [(Jax, "widenings"), (JaxWidening, "_note_types"), (JaxWidening, "_apply")], ids=str)
def test_widening_that_breaks_is_named(monkeypatch, place):
    monkeypatch.setattr(*place, broken)
    result = check(jnp.sin, jnp.asarray(VALUES, jnp.float32), checks=[])
    assert "no attribute 'private'" in result.not_checked["float64 reference"]


def test_also_where_the_arguments_are_in_float64_already(monkeypatch):
    def branching(x):
        return jnp.sin(x) if x.sum() > 0 else jnp.cos(x)

    assert not check(branching, VALUES, backend="jax", checks=[]).not_checked
    monkeypatch.setattr("gradconform.backends.jax.widening.jax_internals", None)
    result = check(jnp.sin, VALUES, backend="jax", checks=[])
    assert "could not look for narrower types" in result.not_checked["float64 reference"]


def test_a_gradient_that_has_no_float64_form_is_named():
    rule = jax.custom_vjp(jnp.sin)
    rule.defvjp(lambda x: (jnp.sin(x), x), lambda x, g: (g * jax.pure_callback(np.cos, x, x),))
    result = check(rule, jnp.asarray(VALUES, jnp.float32), checks=[])
    assert "the gradient raised in float64" in result.not_checked["float64 reference"]


@pytest.mark.parametrize("twin", [None, jnp.add], ids=["alone", "twin"])
@pytest.mark.parametrize(
    ("method", "probe"), [("summed_by_rules", "long sums"), ("other_trainables", "other trainable")]
)
def test_a_look_into_the_graph_that_breaks_is_named(monkeypatch, method, probe, twin):
    args = jnp.ones((2048, 2), jnp.bfloat16), jnp.ones(2, jnp.bfloat16)
    assert probe not in str(check(jnp.add, *args, twin=twin, checks=[]).not_checked)
    monkeypatch.setattr(Jax, method, broken)
    assert f"Not checked: {probe}" in str(check(jnp.add, *args, twin=twin, checks=[]))
