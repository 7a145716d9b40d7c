"""A tiny GPT-2 of transformers, against a port of it to Equinox. Run it with `tox -e trainers`."""

import equinox as eqx
import jax
import jax.numpy as jnp
import pytest
import torch

import gradconform

transformers = pytest.importorskip("transformers")

WORDS, PLACES, WIDTH, HEADS, LAYERS = 40, 8, 16, 2, 2


class Dense(eqx.Module):
    weight: jax.Array
    bias: jax.Array

    def __init__(self, inputs, outputs):
        self.weight, self.bias = jnp.zeros((inputs, outputs)), jnp.zeros(outputs)

    def __call__(self, x):
        return x @ self.weight + self.bias


class Norm(eqx.Module):
    weight: jax.Array = eqx.field(default_factory=lambda: jnp.ones(WIDTH))
    bias: jax.Array = eqx.field(default_factory=lambda: jnp.zeros(WIDTH))

    def __call__(self, x):
        return jax.nn.standardize(x, epsilon=1e-5) * self.weight + self.bias


class Attention(eqx.Module):
    c_attn: Dense = eqx.field(default_factory=lambda: Dense(WIDTH, 3 * WIDTH))
    c_proj: Dense = eqx.field(default_factory=lambda: Dense(WIDTH, WIDTH))

    def __call__(self, x):
        q, k, v = (part.reshape(*x.shape[:2], HEADS, -1) for part in jnp.split(self.c_attn(x), 3, -1))
        scores = jnp.einsum("bqhd,bkhd->bhqk", q, k) / q.shape[-1] ** 0.5
        weights = jax.nn.softmax(jnp.where(jnp.tri(x.shape[1], dtype=bool), scores, -jnp.inf))
        return self.c_proj(jnp.einsum("bhqk,bkhd->bqhd", weights, v).reshape(x.shape))


class MLP(eqx.Module):
    approximate: bool = eqx.field(static=True)
    c_fc: Dense = eqx.field(default_factory=lambda: Dense(WIDTH, 4 * WIDTH))
    c_proj: Dense = eqx.field(default_factory=lambda: Dense(4 * WIDTH, WIDTH))

    def __call__(self, x):
        return self.c_proj(jax.nn.gelu(self.c_fc(x), approximate=self.approximate))


class Block(eqx.Module):
    mlp: MLP
    attn: Attention = eqx.field(default_factory=Attention)
    ln_1: Norm = eqx.field(default_factory=Norm)
    ln_2: Norm = eqx.field(default_factory=Norm)

    def __call__(self, x):
        x = x + self.attn(self.ln_1(x))
        return x + self.mlp(self.ln_2(x))


class Port(eqx.Module):
    h: list
    ln_f: Norm = eqx.field(default_factory=Norm)
    wte: jax.Array = eqx.field(default_factory=lambda: jnp.zeros((WORDS, WIDTH)))
    wpe: jax.Array = eqx.field(default_factory=lambda: jnp.zeros((PLACES, WIDTH)))

    def __call__(self, ids):
        x = self.wte[ids] + self.wpe[: ids.shape[1]]
        for block in self.h:
            x = block(x)
        return self.ln_f(x) @ self.wte.T


def convert(weights):
    renamed = {name.removeprefix("transformer."): weight for name, weight in weights.items()}
    return {name.removesuffix(".weight") if name[0] == "w" else name: weight for name, weight in renamed.items()}


def checked(dtype, *, approximate):
    torch.manual_seed(0)
    sizes = {"vocab_size": WORDS, "n_positions": PLACES, "n_embd": WIDTH, "n_head": HEADS, "n_layer": LAYERS}
    config = transformers.GPT2Config(
        **sizes, bos_token_id=0, eos_token_id=0, activation_function="gelu", initializer_range=0.2, use_cache=False
    )
    model, ids = transformers.GPT2LMHeadModel(config).to(dtype).eval(), torch.randint(WORDS, (2, 7))
    port = Port([Block(MLP(approximate)) for _ in range(LAYERS)])
    return gradconform.check(model, ids, twin=port, twin_backend="jax", twin_weights=convert)


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16], ids=str)
def test_the_port_passes(dtype):
    result = checked(dtype, approximate=False)
    assert result, str(result)
    assert len(result.resolution) == 4 + 12 * LAYERS


def test_the_approximate_gelu_on_one_side_fails_and_is_named():
    finding = checked(torch.float32, approximate=True).findings[0]
    assert finding.kind == "wrong-value"
    assert "The first submodule that differs from the twin's is transformer.h.0.mlp" in finding.message
