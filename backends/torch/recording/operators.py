"""What the tape must know about torch's operators, and how each is called again without side effects."""

import operator
from collections.abc import Callable
from functools import cache
from typing import Any, NamedTuple

import torch
from torch import Tensor

from gradconform.backends.patching import mapped
from gradconform.backends.torch.recording.layout import copy_of
from gradconform.backends.torch.recording.nodes import given
from gradconform.backends.torch.widening import FLOAT64_FORMS, tensors_in, written_arguments

ALIASES = ("set_", "wait_tensor", "_wrap_tensor_autograd")  # Their schemas do not say so.
OVERWRITERS = ("copy_", "fill_", "zero_")
SAMPLERS = (
    *("bernoulli", "binomial", "cauchy", "exponential", "geometric", "log_normal", "multinomial", "normal"),
    *("poisson", "rand", "uniform"),
)
REJECTION_SAMPLERS = ("_standard_gamma", "_sample_dirichlet")  # No replay has their gradient, that of a quantile.
UNINITIALISED = ("empty", "new_empty")


class Traits(NamedTuple):
    name: str  # without the overload
    is_view: bool
    ignores_first: bool  # It takes only the shape or the memory of its first argument.
    is_random: bool
    is_collective: bool


@cache
def traits(func: Any) -> Traits:
    name, is_random = func.overloadpacket.__name__, torch.Tag.nondeterministic_seeded in func.tags
    is_view = func.is_view or torch.Tag.inplace_view in func.tags or name in ALIASES
    is_filled = name.startswith(SAMPLERS) and name.endswith("_")
    ignores_first = name in OVERWRITERS or name.endswith("_like") or name.startswith("new_") or is_filled
    is_collective = func.namespace.startswith(("c10d", "_c10d", "_dtensor"))
    return Traits(name, is_view, ignores_first, is_random, is_collective)


def written_by(func: Any, args: Any, kwargs: Any) -> list[Tensor]:
    return tensors_in(args[i] if i < len(args) else kwargs.get(name) for i, name in written_arguments(func))


def results_of(written: list[Tensor], returned: Any) -> list[Tensor]:
    """What an operation has written to, and then the new tensors that it returned."""
    tensors = tensors_in(returned if isinstance(returned, tuple) else [returned])
    return [*written, *(tensor for tensor in tensors if not any(tensor is one for one in written))]


def named_arguments(func: Any, args: Any, kwargs: Any) -> dict[str, Any]:
    arguments = func._schema.arguments
    defaults = {one.name: one.default_value for one in arguments}
    return defaults | dict(zip((one.name for one in arguments), args, strict=False)) | kwargs


class Call(NamedTuple):
    """An operator by name, so that it can be sent to another rank."""

    name: str  # such as "aten.add.Tensor"
    has_one_result: bool

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        func, written = _operator(self.name), list[Tensor]()
        if outs := [one.name for one in func._schema.arguments if one.is_out]:  # These have no derivative.
            func, kwargs = func.overloadpacket, {name: item for name, item in kwargs.items() if name not in outs}
        elif written_arguments(func):
            targets = dict(written_arguments(func))
            args = tuple(mapped(_own, item) if i in targets else item for i, item in enumerate(args))
            kwargs = {name: mapped(_own, item) if name in targets.values() else item for name, item in kwargs.items()}
            written = written_by(func, args, kwargs)
        elif "batch_norm" in self.name:  # Its schema does not say that it writes to the running statistics.
            args = (args[0], *mapped(_own, args[1:]))
        if (form := _float64_form(self.name)) and args[0].dtype == torch.float64:
            results = results_of([], form(*args, **kwargs))
        else:
            results = results_of(written, func(*args, **kwargs))
        return results[0] if self.has_one_result else results


def replay_of(func: Any, args: Any, kwargs: Any, results: list[Tensor]) -> tuple[Any, Any, Any] | None:
    """The operation and the arguments that give these results again, or None if there are none.

    Random numbers are kept as they were drawn, and a gradient that torch documents to leave out is left out.
    """
    name, is_random = traits(func).name, traits(func).is_random
    if name in OVERWRITERS:
        return _copied, (args[1], tuple(results[0].shape), results[0].dtype, results[0].device.type), {}
    if name == "embedding" and any(map(operator.ne, args[2:4], (-1, False))):
        return _embedded, (*args[:2], copy_of(results[0]), _shares(**named_arguments(func, args, kwargs))), {}
    if name == "embedding":
        return Call(str(func), True), args[:2], {}
    if name == "native_dropout":
        return _dropped, (args[0], copy_of(results[1]), 1.0 if args[2] is False else 1 / ((1 - args[1]) or 1)), {}
    if is_random and name.startswith(SAMPLERS):
        return given, (copy_of(results[0]),), {}
    named = named_arguments(func, args, kwargs) if is_random else {}
    if (
        name in REJECTION_SAMPLERS
        or named.get("training")
        or named.get("dropout_p")
        or (named.get("dropout") and named.get("train"))
    ):
        return None
    return Call(str(func), len(results) == 1), args, kwargs


@cache
def _operator(name: str) -> Any:
    return operator.attrgetter(name)(torch.ops)


def _own(item: Any) -> Any:
    return item.clone() if isinstance(item, Tensor) else item


def _copied(value: Tensor, shape: tuple[int, ...], dtype: torch.dtype, device: str) -> Tensor:
    return value.to(value.device if value.device.type == device else device, dtype).expand(shape)


def _shares(indices: Tensor, padding_idx: int, scale_grad_by_freq: bool, **_: Any) -> Tensor:
    """By how much an embedding divides each row's gradient, with 0 for a row that gets none."""
    counts = torch.bincount(indices.flatten())[indices] if scale_grad_by_freq else torch.ones_like(indices)
    return (counts * (indices != padding_idx))[..., None]


def _embedded(weight: Tensor, indices: Tensor, recorded: Tensor, counts: Tensor) -> Tensor:
    rows = torch.embedding(weight, indices)
    return torch.where(counts == 1, rows, recorded + (rows - recorded) * (counts > 0) / counts.clamp(min=1))


def _dropped(x: Tensor, mask: Tensor, scale: float) -> list[Tensor]:
    return [x * mask * scale, mask]


def _lstm_layer(x: Tensor, *rest: Any) -> tuple[Tensor, ...]:
    """One layer in one direction, with time as the first axis, as oneDNN runs it."""
    *weights, hidden, cell, is_reversed = rest[:7]
    has_biases, state = rest[11], [part.reshape(1, *part.shape[-2:]) for part in (hidden, cell)]
    x, weights = x.flip(0) if is_reversed else x, weights[: 4 if has_biases else 2]
    y, last_hidden, last_cell = torch.lstm(x, state, weights, has_biases, 1, 0.0, True, False, False)
    return y.flip(0) if is_reversed else y, last_hidden.view_as(hidden), last_cell.view_as(cell)


def _attention(name: str) -> Callable[..., Any]:
    """For the fused kernels of accelerators. Their other results only serve their own backward pass."""

    def attend(*args: Any, **kwargs: Any) -> Tensor:
        named = named_arguments(_operator(name), args, kwargs)
        q, k, v, bias = named["query"], named["key"], named["value"], named.get("attn_bias")
        k, v = (part.repeat_interleave(q.shape[-3] // part.shape[-3], -3) for part in (k, v))
        scores = q @ k.mT * (named["scale"] or q.shape[-1] ** -0.5) + (0.0 if bias is None else bias)
        if named["is_causal"]:
            scores = scores.masked_fill(torch.ones_like(scores, dtype=torch.bool).triu(1), -torch.inf)
        return scores.softmax(-1) @ v

    return attend


@cache
def _float64_form(name: str) -> Callable[..., Any] | None:
    """For the operators that torch chooses only for narrower types."""
    short = name.partition(".")[2]
    if short.startswith("_scaled_dot_product_") and short.endswith("_attention.default"):
        return _attention(name)
    forms: dict[str, Callable[..., Any]] = {"mkldnn_rnn_layer.default": _lstm_layer, **FLOAT64_FORMS}
    if short in ("_softmax.default", "_log_softmax.default"):  # Under autocast they are asked to convert from float16.
        return lambda x, axis, _: _operator(name)(x, axis, False)
    return forms.get(short)
