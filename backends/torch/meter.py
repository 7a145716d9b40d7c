"""torch's instruments. The private APIs that they need are all in this file."""

import importlib
import re
import sys
import weakref
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager
from typing import Any
from unittest import mock

import torch
from torch import Tensor

from gradconform.backends import rules
from gradconform.core.binding.instructions import calls, users_place
from gradconform.core.contract.errors import Unsupported
from gradconform.core.protocols import meter
from gradconform.core.protocols.arrays import Arrays, Flat, Pullback
from gradconform.core.protocols.meter import Read, Work

Listener = Callable[[Any, tuple[Any, ...], Any], None]  # an operator, its arguments and its result

SCALAR_READS = {"_local_scalar_dense": "item(), float() or a branch", "equal": "equal()", "allclose": "allclose()"}
ARRAY_READS = ("numpy", "tolist", "cpu", "to")  # on the CPU these reach no operator
PICKS = ("index", "index_select", "gather", "take", "embedding")  # they touch only what they return
SCATTERS = ("index_put_", "index_add_", "index_copy_", "scatter_", "scatter_add_", "_index_put_impl_")  # or are given
# A kernel for the CPU or for autograd, in the dispatcher's dump of an operator.
KERNEL = re.compile(
    r"^(Autograd(?:CPU|CUDA)?|CPU|CUDA|Composite\w+)(?:\[alias\])?: registered at (\S.*?:\d+)", re.MULTILINE
)


class Meter(meter.Meter):
    def __init__(self, vjp: Callable[[Flat, Arrays], tuple[Arrays, Pullback]]) -> None:
        self._vjp = vjp

    @contextmanager
    def kept_bytes(self) -> Iterator[Callable[[], int]]:
        # By storage, since a graph holds tensors that Python has let go of.
        live: weakref.WeakValueDictionary[int, Any] = weakref.WeakValueDictionary()

        def note(operator: Any, arguments: tuple[Any, ...], result: Any) -> None:
            if not operator.is_view:
                for tensor in _tensors(result):
                    if tensor.layout == torch.strided and type(tensor) is Tensor:
                        storage = tensor.untyped_storage()
                        live[id(storage)] = storage

        with _listening(note):
            yield lambda: sum(storage.nbytes() for storage in list(live.values()))

    def function_work(self, fn: Flat, xs: Arrays) -> Work:
        return _work(lambda: fn(*xs))

    def derivative_work(self, fn: Flat, xs: Arrays, cotangents: Arrays) -> Work:
        return _work(lambda: self._vjp(fn, xs)[1](cotangents))

    def reads(self, fn: Flat, xs: Arrays, cotangents: Arrays) -> list[Read]:
        found: list[Read] = []

        def record(operation: str, entry: int | None = None, among: int = 0) -> None:
            if place := _rules_place():
                found.append(Read(place, operation, entry, among))

        def note(operator: Any, arguments: tuple[Any, ...], result: Any) -> None:
            name = _name(operator)
            if name in SCALAR_READS:
                record(SCALAR_READS[name])
            elif name in ("select", "unbind", "slice") and arguments[0].numel() > 1:
                for part in _tensors(result):
                    if part.numel() == 1:
                        record("indexing", int(part.storage_offset()), arguments[0].numel())

        pullback = self._vjp(fn, xs)[1]
        with _listening(note), _array_reads(record):
            pullback(cotangents)
        return found

    def rules(self) -> dict[str, list[str]]:
        dump, operators = _private("_C", "_dispatch_dump"), _private("_C", "_dispatch_get_all_op_names")
        kernels = {
            f"kernel of {name}": [place for _, place in KERNEL.findall(dump(name))]
            for name in operators()
            if name.startswith("aten::")
        }
        for label, namespace in (("torch", torch), ("Tensor", Tensor), ("torch.nn.functional", torch.nn.functional)):
            kernels |= rules.functions(label, namespace)
        return kernels


def _work(run: Callable[[], Any]) -> Work:
    work = Work()

    def note(operator: Any, arguments: tuple[Any, ...], result: Any) -> None:
        name = _name(operator)
        if operator.is_view or name.startswith("empty"):
            return
        touched = result if name in PICKS else arguments[1:] if name in SCATTERS else (result, arguments)
        work.by_place[users_place(calls(sys._getframe()))] += max(map(_elements, _tensors(touched)), default=0)
        if operator.namespace not in ("aten", "prims") and not work.hidden:
            work.hidden = f"the operator {operator}"

    def leave(operation: str) -> None:
        if operation in ("numpy()", "tolist()"):
            work.hidden = f"code that takes tensors out of torch by {operation}"

    with _listening(note), _array_reads(leave):
        run()
    return work


@contextmanager
def _listening(listener: Listener) -> Iterator[None]:
    """Tell the listener of every operator that runs, in a backward pass too."""

    class Mode(_private("utils._python_dispatch", "TorchDispatchMode")):  # type: ignore[misc]
        supports_higher_order_operators = True

        @classmethod
        def _should_skip_dynamo(cls) -> bool:
            return False  # or the first operator would import the compiler, which takes seconds

        @classmethod
        def ignore_compile_internals(cls) -> bool:
            return True  # or compiled code would be compiled again, or run eagerly

        def __torch_dispatch__(self, operator: Any, types: Any, arguments: Any = (), keywords: Any = None) -> Any:
            result = operator(*arguments, **(keywords or {}))
            if hasattr(operator, "is_view"):
                listener(operator, arguments, result)
            return result

    with Mode():
        yield


def _array_reads(listener: Callable[[str], None]) -> AbstractContextManager[Any]:
    def watched(name: str) -> Any:
        method = getattr(Tensor, name)

        def call(tensor: Tensor, *arguments: Any, **keywords: Any) -> Any:
            if name != "to":
                listener(f"{name}()")
            elif any(isinstance(item, str) and item == "cpu" for item in (*arguments, *keywords.values())):
                listener('to("cpu")')
            return method(tensor, *arguments, **keywords)

        return call

    stack = ExitStack()
    for name in ARRAY_READS:
        stack.enter_context(mock.patch.object(Tensor, name, watched(name)))
    return stack


def _rules_place() -> meter.Instruction | None:
    """The user's code that is running, unless it has handed over to torch's own backward formulas."""
    stack = []
    for code, offset in calls(sys._getframe()):
        if code.co_name == "_engine_run_backward":
            break
        stack.append((code, offset))
    return users_place(stack)


def _private(module: str, name: str) -> Any:
    try:
        return getattr(importlib.import_module(f"torch.{module}"), name)
    except (ImportError, AttributeError) as error:
        raise Unsupported(f"torch {torch.__version__} has no torch.{module}.{name}") from error


def _name(operator: Any) -> str:
    return operator.overloadpacket.__name__


def _elements(tensor: Tensor) -> int:
    return tensor._values().numel() if tensor.is_sparse else tensor.numel()


def _tensors(value: Any) -> Iterator[Tensor]:
    """It runs for every operation, and `tree_leaves` takes nearly three times as long."""
    if isinstance(value, Tensor):
        yield value
    elif isinstance(value, list | tuple):
        for item in value:
            yield from _tensors(item)
