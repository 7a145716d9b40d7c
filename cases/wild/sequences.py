"""Silent faults that show only in a sequence of calls, after a change of outside state, or under a compiler."""

import inspect
from collections.abc import Callable
from types import SimpleNamespace
from typing import Any

import numpy as np

from gradconform.core.contract.case import Builder, Built, Case, Changing
from gradconform.core.contract.options import Options, Reference
from gradconform.core.contract.results import Role
from gradconform.core.protocols.arrays import Array

TORCH_ISSUES = "https://github.com/pytorch/pytorch/issues/"
# Where no report is known, the source is the page that describes the mechanism.
TORCH_DOCS = "https://docs.pytorch.org/docs/stable/"
JAX_PURITY = "https://docs.jax.dev/en/latest/notebooks/Common_Gotchas_in_JAX.html#pure-functions"
AUTOGRAD = "https://github.com/HIPS/autograd/"

_CASES: list[Case] = []


def cases() -> list[Case]:
    """Every case here. Listing them imports no framework."""
    return list(_CASES)


def _fault(backend: str, role: Role, source: str, **options: Any) -> Callable[[Builder], Builder]:
    def record(build: Builder) -> Builder:
        name, summary = build.__name__.replace("_", "-"), inspect.getdoc(build) or ""
        fields: dict[str, Any] = {"backends": (backend,), "role": role, "source": source, "summary": summary}
        _CASES.append(Case(id=f"wild/{name}", build=build, options=Options(**options), **fields))
        return build

    return record


def _rate() -> tuple[SimpleNamespace, Callable[[], None]]:
    """A setting, and a change to it."""
    config = SimpleNamespace(rate=2.0)
    return config, lambda: setattr(config, "rate", 3.0)


# The amp page names the weight cache but not that it goes stale, so the source is a downstream report.
@_fault("torch", "documented-trap", "https://github.com/X-GenGroup/Flow-Factory/pull/186", reference=lambda x: 3 * x)
def autocast_cache_stale_weight() -> Built:
    """A weight updated inside one autocast block keeps its old cast."""
    import torch

    def after_step(x: Array) -> Array:
        weight = torch.full((1, 1), 2.0, requires_grad=True)
        with torch.autocast("cpu", dtype=torch.bfloat16):
            torch.nn.functional.linear(x, weight)
            with torch.no_grad():
                weight.add_(1.0)
            return torch.nn.functional.linear(x, weight).float()

    return after_step, (torch.ones(1, 1),)


@_fault("torch", "framework-bug", f"{TORCH_ISSUES}59822", reference=Reference(gradient=0.75))
def transform_cache_changes_score() -> Built:
    """A cached inverse hides the parameter from `log_prob`, whose slope is the sample's distance from the mean."""
    import torch
    from torch import distributions

    def score(shift: Array) -> Array:
        transform = distributions.AffineTransform(shift, 1.0, cache_size=1)
        with torch.no_grad():  # as `sample` does, but with the noise fixed
            sample = transform(torch.full_like(shift, 0.75))
        return distributions.TransformedDistribution(distributions.Normal(0.0, 1.0), transform).log_prob(sample)

    return score, (np.array(0.5),)


@_fault("torch", "documented-trap", "https://github.com/pyro-ppl/pyro/issues/2564")
def transform_cache_stale_after_step() -> Changing:
    """A cached transform ignores an update of its parameter."""
    import torch

    scale, data = torch.tensor(2.0), torch.tensor(3.0)
    transform = torch.distributions.AffineTransform(0.0, scale, cache_size=1)
    return lambda gain: gain * transform(data), (np.array(1.0),), lambda: scale.add_(1.0)


@_fault("torch", "documented-trap", f"{TORCH_DOCS}generated/torch.nn.utils.parametrize.cached.html")
def parametrize_cache_drops_gradient() -> Built:
    """`parametrize.cached` keeps a weight that was first computed under `no_grad`."""
    import torch
    from torch.nn.utils import parametrize

    layer = parametrize.register_parametrization(torch.nn.Linear(1, 1).double(), "weight", torch.nn.Tanh())

    def second_use(layer: torch.nn.Module, x: Array) -> Array:
        with parametrize.cached():
            with torch.no_grad():
                layer(x)
            return layer(x)

    return second_use, (layer, np.array([2.0]))


@_fault("torch", "documented-trap", f"{TORCH_ISSUES}197054")
def data_write_between_passes() -> Changing:
    """A write through `.data` skips the version check that would make the pullback raise."""
    import torch

    x = torch.tensor(3.0, dtype=torch.float64)
    return lambda x: x * x, (x,), lambda: x.data.add_(1.0)


@_fault("torch", "documented-trap", f"{TORCH_DOCS}checkpoint.html")
def checkpoint_sees_later_state() -> Changing:
    """Recomputation reads state that has changed since the forward pass."""
    from torch.utils.checkpoint import checkpoint

    config, change = _rate()
    return lambda y: checkpoint(lambda u: (config.rate * u).sin(), y, use_reentrant=False), (np.array(1.0),), change


@_fault("torch-compile", "framework-bug", f"{TORCH_ISSUES}198119")
def inductor_avg_pool_ceil_mode() -> Built:
    """The compiled backward pass misweights the last window."""
    import torch

    return lambda x: torch.nn.functional.avg_pool1d(x, 3, ceil_mode=True), (np.arange(1.0, 6.0).reshape(1, 1, 5),)


@_fault("jax", "documented-trap", "https://github.com/jax-ml/jax/issues/9024")
def jit_static_object_stale() -> Changing:
    """A static argument that is mutated still finds the old trace."""
    import jax

    class Spring:
        stiffness = 2.0

    spring, energy = Spring(), jax.jit(lambda x, spring: spring.stiffness * x * x / 2, static_argnums=1)
    return energy, (np.array(1.0), spring), lambda: setattr(spring, "stiffness", 5.0)


@_fault("jax", "documented-trap", JAX_PURITY)
def scan_body_stale_without_jit() -> Changing:
    """`lax.scan` reuses the trace of its body, with no `jit` in sight."""
    import jax

    config, change = _rate()

    def body(carry: Array, _: None) -> tuple[Array, None]:
        return carry * config.rate, None

    return lambda x: jax.lax.scan(body, x, length=2)[0], (np.array(1.0),), change


@_fault("jax", "documented-trap", JAX_PURITY)
def remat_stale_without_jit() -> Changing:
    """`jax.checkpoint` reuses its trace, with no `jit` in sight."""
    import jax

    config, change = _rate()
    return jax.checkpoint(lambda x: config.rate * x), (np.array(1.0),), change


# `const_graph` has no docstring. The thread says that it freezes the trace, and reports no stale constant.
@_fault("autograd", "documented-trap", f"{AUTOGRAD}issues/471")
def const_graph_stale_constant() -> Changing:
    """`const_graph` replays the constants of its first call."""
    from autograd.misc import const_graph

    config, change = _rate()
    return const_graph(lambda x: config.rate * x), (np.array(1.0),), change


@_fault("autograd", "documented-trap", f"{AUTOGRAD}blob/master/docs/tutorial.md")
def buffer_reused_before_backward() -> Changing:
    """A NumPy constant is held by reference until the backward pass."""
    weights = np.array([1.0, 2.0])
    return lambda x: (x * weights).sum(), (np.ones(2),), lambda: weights.fill(7.0)
