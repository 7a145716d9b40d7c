"""Widening on jax, which relies on more of a release's internals than anything else. It needs no other framework."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from problems.kit import normal

from gradconform import check


def gelu_with_rule(factor):
    def plain(x):
        return jax.nn.gelu(x.astype(jnp.float32)).astype(jnp.bfloat16)

    rule = jax.custom_vjp(plain)
    rule.defvjp(lambda x: (plain(x), x), lambda x, g: (factor * jax.vjp(plain, x)[1](g)[0],))
    return rule


@pytest.mark.parametrize(("factor", "status"), [(1, "pass"), (1.1, "fail")])
def test_a_bfloat16_rule_is_judged_with_its_operations_widened(factor, status):
    result = check(gelu_with_rule(factor), jnp.asarray(normal(8, 16), jnp.bfloat16))
    assert (result.status, "float64 reference" in result.not_checked) == (status, False), str(result)


def recurrence(factor):
    """With a loop, a branch, a scatter, random numbers and casts, each of which must be widened in its own way."""

    def loss(w, gain):
        def step(h, noise):
            h = jnp.tanh(h @ w + noise.astype(w.dtype)).at[0].add(1.0)
            return jax.lax.cond(h[0] > 0, lambda h: h.astype(jnp.float32).astype(h.dtype), jnp.negative, h), None

        h = jax.lax.scan(step, jnp.ones(6, w.dtype), jax.random.normal(jax.random.key(0), (3, 6)))[0]
        weak = jnp.sum((gain + (factor - 1) * (gain - jax.lax.stop_gradient(gain))) ** 2).astype(jnp.float32)
        return jax.nn.logsumexp(h.astype(jnp.float32)) + 1e-6 * weak

    return loss


@pytest.mark.parametrize(("dtype", "factor"), [("float32", 0.99), ("bfloat16", 0.8)])
@pytest.mark.slow
def test_a_jax_function_is_widened_through_its_control_flow(dtype, factor):
    args = jnp.asarray(normal(6, 6) / 3, dtype), jnp.asarray(normal(4), dtype)
    result = check(recurrence(1.0), *args, checks=[])
    assert result.status == "pass", str(result)
    assert [finding.argument for finding in check(recurrence(factor), *args, checks=[]).findings] == ["gain"]


@pytest.mark.parametrize("globally", [False, True])
@pytest.mark.parametrize("in_thread", [False, True])
def test_both_x64_switches_are_left_as_they_were(globally, in_thread):
    jax.config.update("jax_enable_x64", globally)
    try:
        with jax.enable_x64(in_thread):
            result = check(jnp.sin, jnp.asarray(normal(3), np.float32), checks=[])
            assert jax.config.jax_enable_x64 == in_thread
        assert jax.config.jax_enable_x64 == globally
    finally:
        jax.config.update("jax_enable_x64", False)
    assert "float64 reference" in result.checked
    assert result.resolution["x"] < 1e-4
