"""torch as most people use it: the gradient that `backward()` gives, and dual tensors for forward mode."""

import re
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext
from functools import cache
from typing import Any
from unittest import mock

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor
from torch.autograd import forward_ad
from torch.utils import _pytree

from gradconform.backends import keras
from gradconform.backends.torch import backward, by_design, devices, preconditions, reach, snapshots, sparse, storages
from gradconform.backends.torch.compiled import uncompiled
from gradconform.backends.torch.graph import custom_functions, is_once_differentiable, leaves_summed_by_rules
from gradconform.backends.torch.layouts import LAYOUTS
from gradconform.backends.torch.modules import module_node
from gradconform.backends.torch.namespace import TorchNamespace
from gradconform.backends.torch.vectors import copy_like, is_transformed, vectors_for
from gradconform.backends.torch.widening import TorchWidening
from gradconform.core.contract.errors import Unsupported
from gradconform.core.contract.evidence import Mode
from gradconform.core.protocols.arrays import Array, Arrays, Flat, Pullback
from gradconform.core.protocols.backend import Backend, Memory, Node, Snapshot, Widening
from gradconform.core.protocols.locator import Locator
from gradconform.core.protocols.meter import Meter
from gradconform.core.protocols.vectors import Vectors

GAPS = re.compile(
    r"derivative for .* is not implemented|does not support (automatic )?differentiation|is not differentiable with"
    r"|no autograd formula|must implement (either )?the (backward|jvp)|must override the setup_context"
    r"|not implemented for '\w+'",
    re.IGNORECASE,
)
CUSTOM_OP = "GeneratedBackwardFor_"  # how torch.library names the Function that it makes for an operator
WIDER = {torch.bfloat16: torch.float32, torch.complex32: torch.complex64}  # types that NumPy lacks


class Torch(Backend):
    name = "torch"
    xp = TorchNamespace(torch)
    tracks_identity = accumulates = True

    def owns(self, value: Any) -> bool:
        return isinstance(value, Tensor)

    def dtype(self, array: Array) -> str:
        return str(array.dtype)[len("torch.") :]

    def from_numpy(self, values: NDArray[Any], dtype: str, like: Array = None) -> Array:
        source, kind = _shared(values), getattr(torch, dtype)
        if like is None:
            return source.to(devices.holding(kind, devices.default_device()), kind, copy=True)
        if like.layout != torch.strided:
            raise Unsupported(f"tensors with layout {like.layout} cannot be checked")
        return copy_like(source, kind, devices.holding(kind, like.device), like)

    def vectors(self, array: Array) -> Vectors | None:
        return vectors_for(array)

    def adopt(self, values: NDArray[Any], dtype: str, like: Array = None) -> Array:
        device = devices.default_device() if like is None else like.device
        is_plain = device == devices.CPU and (like is None or (like.layout == torch.strided and like.is_contiguous()))
        return torch.from_numpy(values).to(getattr(torch, dtype)) if is_plain else self.from_numpy(values, dtype, like)

    def to_numpy(self, array: Array) -> NDArray[Any]:
        if array.layout != torch.strided:
            array = array.detach().to_dense()
        if array.dtype in WIDER:
            array = array.detach().to(WIDER[array.dtype])
        if array._is_zerotensor():  # a zero tangent can come without storage
            return np.zeros(array.shape, self.dtype(array))
        return array.numpy(force=True)

    def vjp(self, fn: Flat, xs: Arrays) -> tuple[Arrays, Pullback]:
        # Under an outer forward mode too: without a graph, some rules take shortcuts that carry no tangent.
        nested = any(x.requires_grad or forward_ad.unpack_dual(x).tangent is not None for x in xs)
        xs = tuple(map(_tracked, xs))
        ys = fn(*xs)

        def pullback(cotangents: Arrays) -> Arrays:
            live = [i for i, y in enumerate(ys) if y.requires_grad]
            if not live:
                return tuple(map(torch.zeros_like, xs))
            outputs, seeds = [ys[i] for i in live], [cotangents[i] for i in live]
            found = (
                torch.autograd.grad(outputs, xs, seeds, create_graph=True, allow_unused=True)
                if nested
                else backward.pull(outputs, xs, seeds)
            )
            return _or_zeros(found, xs)

        return ys, pullback

    def jvp(self, fn: Flat, xs: Arrays, tangents: Arrays) -> tuple[Arrays, Arrays]:
        with forward_ad.dual_level():
            duals = [forward_ad.unpack_dual(y) for y in fn(*map(forward_ad.make_dual, xs, tangents))]
        return tuple(y for y, _ in duals), tuple(torch.zeros_like(y) if t is None else t for y, t in duals)

    def is_gap(self, error: Exception) -> bool:
        return isinstance(error, RuntimeError) and GAPS.search(str(error)) is not None

    def assign(self, array: Array, values: NDArray[Any]) -> None:
        with torch.no_grad():
            array.copy_(values if isinstance(values, Tensor) else _shared(values))

    def vmap(self, fn: Flat) -> Flat:
        return torch.func.vmap(fn)

    def pull_many(self, fn: Flat, xs: Arrays, cotangents: Arrays) -> Arrays:
        """As `torch.autograd.functional.jacobian(vectorize=True)` does. `torch.func` has other batching rules."""
        xs = tuple(map(_tracked, xs))
        live = [(y, w) for y, w in zip(fn(*xs), cotangents, strict=True) if y.requires_grad]
        found: Arrays = (None,) * len(xs)
        if live:
            outputs, seeds = zip(*live, strict=True)
            with _batched_data_refused():
                found = torch.autograd.grad(outputs, xs, seeds, allow_unused=True, is_grads_batched=True)
        count = len(cotangents[0])
        return tuple(x.new_zeros(count, *x.shape) if g is None else g for x, g in zip(xs, found, strict=True))

    def own_gradient(self, fn: Flat, xs: Arrays, cotangents: Arrays) -> tuple[Arrays, Arrays]:
        leaves = tuple(x if backward.may_take_part(x) else _tracked(storages.dressed(x.detach(), x)) for x in xs)
        given = (
            leaf if x.is_leaf else storages.dressed(leaf.view_as(leaf), x) for leaf, x in zip(leaves, xs, strict=True)
        )
        outputs = fn(*given)
        live = [(y, w) for y, w in zip(outputs, cotangents, strict=True) if y.requires_grad]
        found = backward.pull([y for y, _ in live], leaves, [w for _, w in live]) if live else [None] * len(xs)
        return outputs, _or_zeros(found, leaves)

    def remembered(self, fn: Flat, xs: Arrays) -> tuple[Flat, Arrays]:
        xs = tuple(map(_tracked, xs))
        outputs = cache(lambda: fn(*xs))
        return lambda *_: outputs(), xs

    def accumulated(self, fn: Flat, xs: Arrays, cotangents: Sequence[Arrays]) -> Arrays | None:
        xs = tuple(map(_tracked, xs))
        found = backward.accumulated(lambda: fn(*xs), xs, cotangents)
        return None if found is None else _or_zeros(found, xs)

    def shared_memory(self, arrays: Arrays) -> Sequence[Memory]:
        return storages.shared_memory(arrays)

    def dressed(self, array: Array, like: Array) -> Array:
        return storages.dressed(array, like)

    def eagerly(self) -> AbstractContextManager[Any]:
        return uncompiled()

    def stops_by_design(self) -> Locator:
        return by_design.OwnStops()

    def under_vmap(self) -> Backend:
        return TorchFunc()

    def reverse_only(self, fn: Flat, xs: Arrays) -> str:
        names = (function.__name__ for function in custom_functions(fn(*map(_tracked, xs))))
        name = next((name for name in names if name.startswith(CUSTOM_OP)), "").removeprefix(CUSTOM_OP)
        return name and f"the custom_op {name} cannot have a forward rule, and torch drops its tangent"

    def first_order_only(self, fn: Flat, xs: Arrays) -> str:
        xs = tuple(map(_tracked, xs))
        needs_backward = backward.needs_backward([y for y in fn(*xs) if y.requires_grad], xs)
        return "only backward() gives this gradient: a rule is reentrant, or uses .grad" if needs_backward else ""

    def summed_by_rules(self, fn: Flat, xs: Arrays) -> Collection[int]:
        xs = tuple(map(_tracked, xs))
        summed = set(map(id, leaves_summed_by_rules(fn(*xs))))
        return [i for i, x in enumerate(xs) if id(x) in summed]

    def requires_gradient(self, array: Array) -> bool:
        return bool(array.requires_grad)

    def requiring_gradient(self, array: Array, like: Array) -> Array:
        if array.requires_grad or is_transformed():
            return array
        return _tracked(array) if like.is_leaf else _tracked(array).clone()  # A leaf may not be written to.

    def layouts(self) -> Mapping[str, Callable[[Array], Array]]:
        return LAYOUTS

    def nested(self, outer: Mode, inner: Mode, fn: Flat, xs: Arrays) -> Backend:
        functions = custom_functions(fn(*map(_tracked, xs)))
        if once := next(filter(is_once_differentiable, functions), None):
            raise Unsupported(f"{once.__name__} is declared once_differentiable")
        if (outer, inner) != ("forward", "forward"):
            return self
        if functions:
            raise Unsupported(f"torch does not nest forward mode through the Function {functions[0].__name__}")
        return self.under_vmap()  # dual tensors do not nest

    def locator(self) -> Locator:
        from gradconform.backends.torch import locator

        return locator.Locator()

    def widenings(self) -> Sequence[Widening]:
        return TorchWidening(constants=False), TorchWidening(constants=True)

    def meter(self) -> Meter:
        from gradconform.backends.torch import meter

        return meter.Meter(Torch().vjp)

    def expand(self, value: Any) -> Node | None:
        if keras_node := keras.node_of(value, "torch", Tensor.clone):
            return keras_node
        if isinstance(value, torch.nn.Module):
            return module_node(value)
        if isinstance(value, Tensor):
            return sparse.sparse_node(value) if self.is_sparse(value) else None
        return _registered_node(value)

    def expand_output(self, value: Any) -> Node | None:
        """Entries that share an index are added up, since only their sum has a gradient."""
        return self.expand(value.coalesce() if isinstance(value, Tensor) and value.is_sparse else value)

    def is_sparse(self, array: Array) -> bool:
        return array.layout in sparse.LAYOUTS

    def plain_path(self, path: str) -> str:
        return keras.plain_path(path.replace("_orig_mod.", ""))  # from torch.compile

    def other_trainables(self, fn: Flat, xs: Arrays) -> Arrays:
        return reach.other_trainables(fn, xs)

    def is_variable(self, value: Any) -> bool:
        return keras.is_trained_variable(value, "torch")

    def is_model(self, value: Any) -> bool:
        return keras.is_model(value, "torch") or snapshots.is_model(value)

    def snapshot(self, value: Any) -> Snapshot | None:
        return snapshots.snapshot(value)

    @property
    def has_float64(self) -> bool:
        return devices.has_float64(devices.default_device())

    def float64(self) -> AbstractContextManager[Any]:
        return nullcontext() if self.has_float64 else devices.CPU

    @contextmanager
    def session(self) -> Iterator[None]:
        dtype = torch.get_default_dtype()
        try:
            with devices.generators_kept(), preconditions.enforced(), torch.inference_mode(False), torch.enable_grad():
                yield
        finally:
            torch.set_default_dtype(dtype)

    def seed(self, seed: int) -> None:
        devices.seed_generators(seed)

    def random_state(self) -> bytes:
        states = (torch.get_rng_state(), *(state for *_, state in devices.generator_states()))
        return b"".join(state.numpy().tobytes() for state in states)


class TorchFunc(Torch):
    """`torch.func.vjp` and `torch.func.jvp`."""

    name = "torch-func"
    accumulates = False
    pull_many, own_gradient = Backend.pull_many, Backend.own_gradient

    def vjp(self, fn: Flat, xs: Arrays) -> tuple[Arrays, Pullback]:
        ys, pullback = torch.func.vjp(fn, *xs)[:2]
        return ys, pullback

    def jvp(self, fn: Flat, xs: Arrays, tangents: Arrays) -> tuple[Arrays, Arrays]:
        ys, pushed = torch.func.jvp(fn, xs, tangents)[:2]
        return ys, pushed

    def is_gap(self, error: Exception) -> bool:
        return super().is_gap(error) or any(sign in str(error) for sign in ("functorch", "torch.func", "have storage"))


def _or_zeros(gradients: Sequence[Tensor | None], xs: Arrays) -> Arrays:
    return tuple(torch.zeros_like(x) if g is None else g for x, g in zip(xs, gradients, strict=True))


def _shared(values: NDArray[Any]) -> Tensor:
    """torch crashes on complex data that is aligned only as its parts are, which NumPy allows."""
    misaligned = values.dtype.kind == "c" and values.ctypes.data % values.itemsize
    return torch.from_numpy(values.copy() if misaligned else values)


def _tracked(x: Tensor) -> Tensor:
    """The tensor, made to require a gradient. It shares its memory, so that a write to it stays visible."""
    if x.requires_grad:
        return x
    primal, tangent = forward_ad.unpack_dual(x)
    if tangent is not None:
        return forward_ad.make_dual(primal.detach().requires_grad_(), tangent)
    tracked = storages.dressed(x.detach().requires_grad_(), x)
    tracked.__dict__ = vars(x)  # What a rule keeps on it is then there for the next pass over the same array.
    return tracked


@contextmanager
def _batched_data_refused() -> Iterator[None]:
    """Reading `.data` of a tensor in a batched backward pass ends the process, so it raises instead."""
    plain: Any = torch._C.TensorBase.data

    def read(tensor: Tensor) -> Tensor:
        if torch._C._functorch.is_legacy_batchedtensor(tensor):
            raise Unsupported("a rule reads .data, which a batched cotangent does not have")
        return plain.__get__(tensor)

    with mock.patch.object(Tensor, "data", property(read, plain.__set__)):
        yield


def _registered_node(value: Any) -> Node | None:
    """One level of a class registered with torch's pytrees, whose module is private."""
    definition = _pytree.SUPPORTED_NODES.get(type(value))
    if definition is None or isinstance(value, dict | list | tuple):
        return None
    children, context = definition.flatten_fn(value)
    labels = [f"[{i}]" for i in range(len(children))]
    if with_keys := getattr(definition, "flatten_with_keys_fn", None):
        labels = [str(key) for key, _ in with_keys(value)[0]]
    return Node(labels, children, lambda new: definition.unflatten_fn(new, context))
