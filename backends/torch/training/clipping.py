"""Following gradients from a backward pass to the optimiser, and working out what they would be without clipping.

Clipping is recognised by what it does, so that it may be written in any way: it shrinks a gradient by a factor that
was computed from gradients, or clamps it to an interval around zero. A clipped storage gets a shadow, which every
later operation but clipping is applied to as well.
"""

import re
from collections.abc import Iterable
from enum import Enum, auto
from fractions import Fraction
from typing import Any
from weakref import WeakKeyDictionary

import torch
from torch import Tensor

from gradconform.backends.patching import mapped
from gradconform.backends.torch.recording import collectives
from gradconform.backends.torch.recording.layout import Layout, local, on_storage, storage_of
from gradconform.backends.torch.recording.nodes import Site, here
from gradconform.backends.torch.recording.operators import results_of, traits, written_by
from gradconform.backends.torch.widening import tensors_in

REDUCTIONS = re.compile(r"norm|sum|mean|dot|^a?(max|min)$|^(var|std|mm)$")
ENTRYWISE = re.compile(r"_foreach_|(_to_copy|copy_|clone|cat|stack|_unsafe_view)$")  # beside those that torch tags so
# A count of tokens or batches is below this. A clipping factor is such a fraction by chance once in 10,000 times.
LARGEST_COUNT = 10**6


class Role(Enum):
    GRADIENT = auto()
    STATISTIC = auto()  # of gradients, such as their norm


class Clipping:
    def __init__(self) -> None:
        self._roles: WeakKeyDictionary[Any, Role] = WeakKeyDictionary()  # by storage, like the next three
        self._shadows: WeakKeyDictionary[Any, Any] = WeakKeyDictionary()
        self._clips: WeakKeyDictionary[Any, Site] = WeakKeyDictionary()
        self._changes: WeakKeyDictionary[Any, Site] = WeakKeyDictionary()
        self._has_read_statistic = False

    def start(self, gradients: Iterable[Tensor]) -> None:
        """A backward pass has just left these."""
        self._has_read_statistic = False
        for storage in self._storages(gradients):
            self._roles[storage] = Role.GRADIENT
            for table in (self._shadows, self._clips, self._changes):
                table.pop(storage, None)

    def involves(self, tensors: Iterable[Tensor]) -> bool:
        return bool(self._roles) and any(storage in self._roles for storage in self._storages(tensors))

    def unclipped(self, gradient: Tensor) -> Tensor:
        """This rank's part of it, as it would be without clipping."""
        part = local(gradient)
        shadow = None if (storage := storage_of(part)) is None else self._shadows.get(storage)
        return part if shadow is None else on_storage(shadow, Layout.of(part))

    def restore(self, gradient: Tensor, removed: Tensor, clip: Site) -> None:
        """So much of it has been clipped away already."""
        self._shade(local(gradient), clip)
        self.unclipped(gradient).add_(removed)

    def clip_of(self, gradient: Tensor) -> Site | None:
        return next(filter(None, map(self._clips.get, self._storages([gradient]))), None)

    def change_of(self, gradient: Tensor) -> Site | None:
        """The last operation other than clipping that has made it or written to it."""
        return next(filter(None, map(self._changes.get, self._storages([gradient]))), None)

    def run(self, func: Any, args: Any, kwargs: Any, call: Any) -> Any:
        """Make the call, which runs the operator on some gradient or statistic."""
        kind, tensors = traits(func), tensors_in([*args, *kwargs.values()])
        written = written_by(func, args, kwargs) or collectives.filled_by(func, args)
        if kind.is_view:
            return call()
        used = tensors[kind.ignores_first :]
        roles, is_reduction = set(map(self._role, used)) - {None}, REDUCTIONS.search(kind.name.rstrip("_"))
        if Role.GRADIENT in roles and not is_reduction:
            return self._on_gradients(func, args, kwargs, call, used, written)
        self._unshade(written)
        result = call()
        self._roles.update(dict.fromkeys(self._storages(results_of(written, result)) if roles else (), Role.STATISTIC))
        self._has_read_statistic |= type(result) is float
        return result

    def _on_gradients(
        self, func: Any, args: Any, kwargs: Any, call: Any, used: list[Tensor], written: list[Tensor]
    ) -> Any:
        name = traits(func).name
        clipped, clip = self._clipped(name, args, kwargs), next(filter(None, map(self.clip_of, used)), None)
        if clipped and _has_effect(name, args, kwargs, clipped):
            clip = Site("by norm" if re.search("mul|div", name) else "by value", here())
        is_entrywise = torch.Tag.pointwise in func.tags or ENTRYWISE.match(name)  # Only these are safe to run twice.
        shadows: list[Tensor] = []
        if clip and is_entrywise:
            for tensor in written:
                self._shade(tensor, clip)
            shadows = list(map(self.unclipped, clipped)) if clipped else self._mirrored(func, args, kwargs)
        else:
            self._unshade(written)
        change = next(filter(None, map(self.change_of, used)), None) if clipped else Site(name, here())
        results = results_of(written, result := call())
        for tensor, shadow in zip(results, () if written else shadows, strict=False):
            self._shade(tensor, clip)
            self.unclipped(tensor).copy_(shadow)
        storages = self._storages(results)
        self._roles.update(dict.fromkeys(storages if is_entrywise or traits(func).is_collective else (), Role.GRADIENT))
        self._changes.update(dict.fromkeys(storages, change) if change else {})
        return result

    def _mirrored(self, func: Any, args: Any, kwargs: Any) -> list[Tensor]:
        args, kwargs = mapped(lambda item: self.unclipped(item) if isinstance(item, Tensor) else item, (args, kwargs))
        return results_of([], func(*args, **kwargs))

    def _clipped(self, name: str, args: Any, kwargs: Any) -> list[Tensor]:
        """The gradients that the operation clips, if it is one of clipping."""
        name, first = name.removeprefix("_foreach_").rstrip("_"), tensors_in(args[:1])
        if name in ("clamp", "clamp_min", "clamp_max", "hardtanh"):
            low, high = _interval(name, args, kwargs)
            return first if isinstance(low, int | float) and isinstance(high, int | float) and low < 0 < high else []
        if name not in ("mul", "div") or "out" in kwargs:
            return []
        factor = args[1]
        if name == "mul" and all(self._role(one) is Role.STATISTIC for one in first):
            first, factor = tensors_in([factor]), args[0]
        if type(factor) is float:
            is_measured = (
                self._has_read_statistic and float(Fraction(factor).limit_denominator(LARGEST_COUNT)) != factor
            )
            return first if 0 < factor < torch.inf and is_measured and (factor < 1) == (name == "mul") else []
        factors = tensors_in([factor])
        if not factors or any(self._role(one) is not Role.STATISTIC for one in factors):
            return []
        shrinks = (((one > 0) & (one <= 1)) if name == "mul" else one >= 1 for one in factors)
        return first if all(bool(one.all()) for one in shrinks) else []

    def _role(self, tensor: Tensor) -> Role | None:
        return next(map(self._roles.get, self._storages([tensor])), None)

    def _shade(self, tensor: Tensor, clip: Site | None) -> None:
        for storage in self._storages([tensor]):
            if storage not in self._shadows:
                self._shadows[storage] = storage.clone()
            self._clips.update({storage: clip} if clip else {})

    def _unshade(self, written: list[Tensor]) -> None:
        for storage in self._storages(written):
            self._shadows.pop(storage, None)
            self._clips.pop(storage, None)

    @staticmethod
    def _storages(tensors: Iterable[Tensor]) -> list[Any]:
        return [storage for storage in map(storage_of, map(local, tensors)) if storage is not None]


def _interval(name: str, args: Any, kwargs: Any) -> tuple[Any, Any]:
    ends = [*args[1:], None, None]
    low, high = (None, ends[0]) if name == "clamp_max" else ends[:2]
    low, high = kwargs.get("min", low), kwargs.get("max", high)
    return -torch.inf if low is None else low, torch.inf if high is None else high


def _has_effect(name: str, args: Any, kwargs: Any, gradients: list[Tensor]) -> bool:
    name = name.removeprefix("_foreach_").rstrip("_")
    if name in ("mul", "div"):
        factors = [one for one in tensors_in(args[:2]) if not any(one is gradient for gradient in gradients)]
        return not factors or any(bool((one != 1).any()) for one in factors)
    low, high = _interval(name, args, kwargs)
    return any(bool(((one < low) | (one > high)).any()) for one in gradients)
