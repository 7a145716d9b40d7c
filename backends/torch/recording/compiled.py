"""Recording code under `torch.compile`, whose kernels no tape can see.

The compiled code runs as it always does. Just before it, the graph that the compiler was given runs eagerly on the
tape, from the same random state. If the two agree, the tape takes that for the compiled code's account of itself.
Private API: `OutputGraph.call_user_compiler` and `torch._inductor.inductor_prims`.
"""

import copy
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from functools import cache
from typing import Any, Protocol

import torch
from torch import Tensor
from torch.utils._python_dispatch import TorchDispatchMode

from gradconform.backends.patching import passed_on, patched
from gradconform.backends.torch import devices
from gradconform.backends.torch.recording.layout import is_inexact, local
from gradconform.backends.torch.recording.nodes import Site, here
from gradconform.backends.torch.recording.operators import named_arguments, results_of, traits
from gradconform.backends.torch.recording.tape import Tape
from gradconform.backends.torch.snapshots import unobserved
from gradconform.backends.torch.widening import tensors_in
from gradconform.core.binding.door import answer, guarded
from gradconform.core.contract.errors import Refusal

DIFFERS = "compiled code that does not give the values of its eager form"


class Recorder(Protocol):
    @property
    def recording_tape(self) -> Tape | None: ...

    def paused(self) -> AbstractContextManager[Any]: ...


recorders: list[Recorder] = []  # Compiled code outlives the recorder that was there when it was compiled.


@contextmanager
def followed(recorder: Recorder) -> Iterator[None]:
    """It covers the code that is compiled from now on."""
    from torch._dynamo.output_graph import OutputGraph

    recorders.append(recorder)
    try:
        with patched([(OutputGraph, "call_user_compiler", _compile)]):
            yield
    finally:
        recorders.remove(recorder)


def _compile(original: Callable[..., Any], output: Any, module: Any, *args: Any) -> Any:
    eager = torch.fx.GraphModule(module, copy.deepcopy(module.graph))  # The compiler may rewrite its own.
    compiled = passed_on(original, output, module, *args)
    is_inductor = "inductor" in str(getattr(output.compiler_fn, "_compiler_name", "")).lower()

    def run(*inputs: Any) -> Any:
        if not recorders or (tape := recorders[-1].recording_tape) is None:
            return passed_on(compiled, *inputs)
        tensors = tensors_in(inputs)
        with unobserved(keeps_grad_mode=True):
            sources = tape.depending_on(tensors)
        shadows: Any = answer(guarded, _run_eagerly, eager, inputs, is_inductor) if sources.reach else ([], [])
        versions = [tensor._version for tensor in tensors if not tensor.is_inference()]
        with recorders[-1].paused():
            result = passed_on(compiled, *inputs)
        tracked = [tensor for tensor in tensors if not tensor.is_inference()]
        changed = [tensor for tensor, version in zip(tracked, versions, strict=True) if tensor._version != version]
        with unobserved(keeps_grad_mode=True):
            outputs = results_of([], tuple(result))
            if isinstance(shadows, Refusal):
                tape.bind_unseen([*outputs, *changed], sources, Site(f"compiled code ({shadows})", here()))
            elif sources.reach:
                copies = dict(zip(map(id, tensors), shadows[0], strict=True))
                pairs = [*zip(outputs, shadows[1], strict=True), *((one, copies[id(one)]) for one in changed)]
                _join(tape, pairs, tensors)
        return result

    return run


def _run_eagerly(eager: Any, inputs: Any, is_inductor: bool) -> tuple[list[Tensor], list[Tensor]]:
    """The copies that stood in for its tensors, and its results. It leaves no trace but on the tape."""
    from torch._inductor import config

    copies = [item.clone() if _may_be_written(item) else item for item in inputs]
    draws = _InductorDraws() if is_inductor and not config.fallback_random else nullcontext()
    own_hooks = torch.autograd.graph.saved_tensors_hooks(Tensor.detach, lambda saved: saved)  # not a checkpoint's
    with devices.generators_kept(), torch.set_grad_enabled(torch.is_grad_enabled()), own_hooks, draws:
        return tensors_in(copies), results_of([], tuple(eager(*copies)))


def _may_be_written(item: Any) -> bool:
    return isinstance(item, Tensor) and not isinstance(item, torch.nn.Parameter)


def _join(tape: Tape, pairs: list[tuple[Tensor, Tensor]], inputs: list[Tensor]) -> None:
    pairs = [(local(own), local(shadow)) for own, shadow in pairs if is_inexact(own)]
    epsilon = max((torch.finfo(one.dtype).eps for one in (*inputs, *sum(pairs, ())) if is_inexact(one)), default=0.0)
    for own, shadow in pairs:
        if torch.is_autocast_enabled(own.device.type):
            epsilon = max(epsilon, torch.finfo(torch.get_autocast_dtype(own.device.type)).eps)
        read, (a, b) = tape.read(shadow), (one.detach().nan_to_num(0.0, 0.0, 0.0) for one in (own, shadow))
        if read.node and not (
            own.shape == shadow.shape and (a - b).norm() <= epsilon**0.5 * b.norm()
        ):  # half the digits
            tape.bind_unseen([own], read.node, Site(DIFFERS, here()))
        elif not tape.follows(own) or any(own is one for one in inputs):  # Any other is a view of an input.
            tape.bind(own, read.node)
        if read.stop:
            tape.stop(own, read.stop)


class _InductorDraws(TorchDispatchMode):
    """Inductor takes one seed from torch's generator for each random operation, and makes its own numbers from that."""

    supports_higher_order_operators = True

    @classmethod
    def ignore_compile_internals(cls) -> bool:
        return True

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        name = traits(func).name if isinstance(func, torch._ops.OpOverload) and traits(func).is_random else ""
        if name == "bernoulli_" and not isinstance(keep := named_arguments(func, args, kwargs)["p"], Tensor):
            return args[0].copy_(_drawn(args[0], "rand") > 1 - keep)  # as dropout calls it on a CPU
        if name == "native_dropout" and args[2] is not False and 0 < args[1] < 1:
            mask = _drawn(args[0], "rand") > args[1]
            return args[0] * mask * (1 / (1 - args[1])), mask
        if name in ("rand", "randn", "rand_like", "randn_like"):
            with devices.generators_kept():
                result = func(*args, **kwargs)
            return result.copy_(_drawn(result, name.removesuffix("_like")))
        return func(*args, **kwargs)


def _drawn(like: Tensor, kind: str) -> Tensor:
    limits = torch.iinfo(torch.int64)
    with unobserved(), torch.autocast(like.device.type, enabled=False):
        seed = torch.randint(limits.min, limits.max, (), device=like.device)
        with devices.generators_kept():
            return _generator(kind)(seed, torch.empty(like.numel(), device="meta")).view(like.shape)


@cache
def _generator(kind: str) -> Callable[..., Tensor]:
    from torch._inductor import inductor_prims

    return torch.compile(lambda seed, like: inductor_prims.random([len(like)], seed, kind), dynamic=True)
