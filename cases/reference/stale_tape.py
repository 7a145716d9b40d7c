"""Thread B's failure: a replay gives the recorded value, 16, where 8 is right.

With a side buffer the gradients stay right, as in the thread. jax refuses to let a traced value escape like that, so
its reproduction is the rebound closure alone, which also spoils the gradients.
"""

from collections.abc import Callable
from typing import Any

from gradconform.cases.reference import thread
from gradconform.cases.reference.tape_replay import PRODUCT, RECORDED, REPLAYED
from gradconform.core.contract.case import Built
from gradconform.core.contract.errors import Unsupported
from gradconform.core.protocols.arrays import Array

THREAD = thread.Thread(thread.B)
CASES = THREAD.cases

Recorder = Callable[[Callable[..., Array]], Callable[..., Array]]


def _torch_trace(fn: Callable[..., Array]) -> Callable[..., Array]:
    """`torch.jit.trace`, at the first call."""
    import torch

    if not hasattr(torch.jit, "trace"):
        raise Unsupported(f"torch {torch.__version__} has no torch.jit.trace")
    tapes: list[Any] = []

    def replay(*args: Array) -> Array:
        if not tapes:
            tapes.append(torch.jit.trace(fn, tuple(arg.detach() for arg in args), check_trace=False))
        return tapes[0](*args)

    return replay


def _side_buffer(record: Recorder, untraced: Callable[[Array], Array]) -> Built:
    buffer = {}

    def write(u: Array, p: Array) -> Array:
        product = p * u
        buffer["du"] = untraced(product)  # a side effect, which happens while recording and never in a replay
        return product

    tape = record(write)

    def slope(u: Array, p: Array) -> Array:
        replayed = tape(u, p)
        return buffer["du"] + (replayed - untraced(replayed))  # the buffer's value with the tape's derivative

    return slope, REPLAYED


def _rebound_closure(record: Recorder) -> Built:
    state: dict[str, Array] = {}
    tape = record(lambda p: p * state["u"])

    def slope(u: Array, p: Array) -> Array:
        state["u"] = u
        return tape(p)

    return slope, REPLAYED


def _stale(name: str, backend: str) -> Any:
    return THREAD.reproduction(name, backend, "stale-value", first_at=RECORDED, reference=PRODUCT)


@_stale("stale-side-buffer", "torch")
def side_buffer_on_torch() -> Built:
    """The value is read from a buffer that `torch.jit.trace` filled only while recording."""
    return _side_buffer(_torch_trace, lambda tensor: tensor.detach())


@_stale("stale-side-buffer", "autograd")
def side_buffer_on_autograd() -> Built:
    """The value is read from a buffer that `const_graph` filled only while recording."""
    from autograd.misc import const_graph
    from autograd.tracer import getval

    return _side_buffer(const_graph, getval)


@_stale("stale-closure", "torch")
def closure_on_torch() -> Built:
    """`torch.jit.trace` keeps the array that a closure held while recording."""
    return _rebound_closure(_torch_trace)


@_stale("stale-closure", "jax")
def closure_on_jax() -> Built:
    """`jax.jit` keeps the array that a closure held while tracing."""
    import jax

    return _rebound_closure(jax.jit)


@_stale("stale-closure", "autograd")
def closure_on_autograd() -> Built:
    """`const_graph` keeps the array that a closure held while recording."""
    from autograd.misc import const_graph

    return _rebound_closure(const_graph)
