"""Refusing on the host what a kernel would refuse on the device.

A check calls the function at inputs of its own, and takes an exception to mean that one lies outside the domain. On a
GPU these operators do not raise. They assert inside the kernel, after which the process cannot use the device again.

The tests sit in the dispatcher, so they see every route to an operator, and cost the other operators nothing. A mode
would do neither, and would switch `torch.compile` off. Private API: dispatch keys.
"""

import sys
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from functools import partial
from typing import Any

import torch
from torch import Tensor
from torch._subclasses import FakeTensor
from torch._subclasses.functional_tensor import FunctionalTensor
from torch.utils._pytree import tree_leaves, tree_map_only

from gradconform.backends.torch import devices
from gradconform.backends.torch.snapshots import unobserved

Test = Callable[..., Any]  # takes the operator and its arguments, and raises if they are outside its domain


def _require(holds: Tensor, operator: Any, what: str) -> None:
    if not holds.all():
        raise RuntimeError(f"{operator.overloadpacket.__name__}: {what}")


def _probabilities(*positions: int) -> Test:
    def test(operator: Any, *args: Any, **_: Any) -> None:
        for values in (args[i] for i in positions):
            _require((values >= 0) & (values <= 1), operator, "all elements should be between 0 and 1")

    return test


def _rates(operator: Any, rates: Tensor, *_: Any, **__: Any) -> None:
    _require(rates >= 0, operator, "a rate should not be negative")


def _weights(operator: Any, weights: Tensor, *_: Any, **__: Any) -> None:
    _require((weights >= 0) & weights.isfinite(), operator, "a probability is negative, infinite or NaN")
    _require(weights.sum(-1) > 0, operator, "the probabilities sum to zero")


def _condition(operator: Any, condition: Tensor, *message: str) -> None:
    _require(condition != 0, operator, "".join(message) or "an assertion fails")


def _indices(operator: Any, *args: Any, **kwargs: Any) -> None:
    """The CPU's kernel raises for an index out of range. Only integers bear on that, so no other data is copied."""

    def on_cpu(tensor: Tensor) -> Tensor:
        is_data = tensor.is_floating_point() or tensor.is_complex()
        return torch.empty(tensor.shape, dtype=tensor.dtype, device="cpu") if is_data else tensor.to("cpu", copy=True)

    args, kwargs = tree_map_only(Tensor, on_cpu, (args, kwargs))
    try:
        operator(*args, **kwargs)
    except RuntimeError as error:
        if "not implemented for" not in str(error):  # The CPU may lack a type that the device has.
            raise


ON_VALUES: Mapping[str, Test] = {
    "binary_cross_entropy": _probabilities(0, 1),
    "bernoulli": _probabilities(0),
    "bernoulli_.Tensor": _probabilities(1),
    "poisson": _rates,
    "multinomial": _weights,
    "_assert_async": _condition,
    "_assert_async.msg": _condition,
}
# An index may be computed from the inputs, as in a table look-up. Other operators, such as `embedding`, call these.
ON_INDICES: dict[str, Test] = dict.fromkeys(
    (
        *("index.Tensor", "index_select", "gather", "take", "nll_loss_forward", "nll_loss2d_forward", "index_put_"),
        *("index_add", "index_add_", "index_copy", "index_copy_", "index_fill_.int_Scalar", "_embedding_bag"),
        *("scatter.src", "scatter.value", "scatter_.src", "scatter_.value", "scatter_add", "scatter_add_"),
        *("scatter_reduce.two", "scatter_reduce_.two"),
    ),
    _indices,
)
_installed: list[torch.library.Library] = []


@contextmanager
def enforced() -> Iterator[None]:
    """Test the values on any device, and the indices on an accelerator, where that is worth a second run."""
    if _installed or not hasattr(torch._ops.OpOverload, "redispatch"):  # Only a bisection meets a torch without that.
        yield
        return
    # A compiler that is loaded would try to compile the tests too.
    kernel = torch.compiler.disable(_kernel) if "torch._dynamo" in sys.modules else _kernel
    _installed.append(library := torch.library.Library("aten", "IMPL"))
    try:
        for name, test in ({**ON_VALUES, **(ON_INDICES if devices.accelerators() else {})}).items():
            packet, _, overload = name.partition(".")
            operator = getattr(getattr(torch.ops.aten, packet), overload or "default")
            # The first key below autograd that the operator has no kernel for.
            key = "BackendSelect" if operator._schema.is_mutable else "ADInplaceOrView"
            library.impl(operator, partial(kernel, operator, test, key), key, with_keyset=True)
        yield
    finally:
        _installed.pop()._destroy()


def _kernel(operator: Any, test: Test, key: str, keys: Any, /, *args: Any, **kwargs: Any) -> Any:
    tensors = [one for one in tree_leaves((args, kwargs)) if isinstance(one, Tensor)]
    is_rehearsal = test is _indices and all(tensor.is_cpu for tensor in tensors)
    if all(map(_has_values, tensors)) and not is_rehearsal:
        with unobserved():
            test(operator, *args, **kwargs)
    return operator.redispatch(keys.remove(getattr(torch._C.DispatchKey, key)), *args, **kwargs)


def _has_values(tensor: Tensor) -> bool:
    """Not while a compiler traces or a CUDA graph is captured, and not if other processes hold some of them."""
    is_stand_in = (
        isinstance(tensor, FakeTensor | FunctionalTensor) or tensor.is_meta or torch._is_functional_tensor(tensor)
    )
    if is_stand_in or hasattr(tensor, "__tensor_flatten__"):
        return False
    return tensor.layout == torch.strided and not (tensor.is_cuda and torch.cuda.is_current_stream_capturing())
