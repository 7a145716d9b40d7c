"""Other ways of running torch: the compiler and the tracer."""

from collections.abc import Iterator
from contextlib import contextmanager

import torch

from gradconform.backends.torch.eager import Torch
from gradconform.core.contract.errors import Unsupported, summarise
from gradconform.core.contract.evidence import Mode
from gradconform.core.protocols.arrays import Arrays, Flat
from gradconform.core.protocols.backend import Backend


class TorchTrace(Torch):
    """`torch.jit.trace`: the operations of one call, replayed."""

    name = "torch-trace"

    def prepare(self, fn: Flat, xs: Arrays) -> Flat:
        if not hasattr(torch.jit, "trace"):  # It is gone in 2.16.
            raise Unsupported(f"{self.version} has no torch.jit.trace")
        return torch.jit.trace(fn, xs, check_trace=False)

    @contextmanager
    def session(self) -> Iterator[None]:
        # The optimising executor swaps in fused graphs after a few calls, and those carry no tangents.
        with super().session(), torch.jit.optimized_execution(False):  # type: ignore[attr-defined]
            yield


class TorchCompile(Torch):
    """`torch.compile` with its default compiler, which needs a C++ toolchain."""

    name = "torch-compile"
    pull_many = Backend.pull_many

    def prepare(self, fn: Flat, xs: Arrays) -> Flat:
        torch.compiler.reset()  # past its limit of recompilations, torch runs eagerly without a word
        graphs = torch._dynamo.utils.counters["stats"]
        before = graphs["unique_graphs"]
        compiled = torch.compile(fn, dynamic=False)
        try:
            compiled(*xs)
        except torch._dynamo.exc.BackendCompilerFailed as error:
            if "compiler found" in str(error):
                raise Unsupported(f"torch.compile needs a C++ compiler ({summarise(error)})") from error
            raise
        if graphs["unique_graphs"] == before:
            raise Unsupported("torch.compile captured no graph, and would run this function eagerly")
        return compiled

    def jvp(self, fn: Flat, xs: Arrays, tangents: Arrays) -> tuple[Arrays, Arrays]:
        raise Unsupported("compiled graphs have no forward mode")

    def nested(self, outer: Mode, inner: Mode, fn: Flat, xs: Arrays) -> Backend:
        raise Unsupported("compiled graphs have no second derivatives")

    def vmap(self, fn: Flat) -> Flat:
        raise Unsupported("vmap cannot be applied to a compiled function")

    @contextmanager
    def session(self) -> Iterator[None]:
        from torch._functorch import config

        # A backward pass that may overwrite its saved tensors cannot be run twice.
        with super().session(), config.patch({"donated_buffer": False} if hasattr(config, "donated_buffer") else {}):
            yield
