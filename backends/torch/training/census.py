"""The names of a script's parameters and modules, found from the objects that exist. Private API: `FSDPParam`."""

import inspect
import re
import sys
from collections.abc import Collection, Iterator
from typing import Any

import torch
from torch import Tensor
from torch.nn.parallel import DataParallel, DistributedDataParallel

from gradconform.backends.torch.training.following import existing
from gradconform.core.binding import frames

WRAPPERS = re.compile(r"\b(_orig_mod|_checkpoint_wrapped_module)(\.|$)")  # what they add to a name
FSDP = "torch.distributed.fsdp._fully_shard._fsdp_param"


def sharded_owners() -> dict[int, Tensor]:
    """Under FSDP2, the parameter that an optimiser holds, by the id of the gathered one that the forward pass uses."""
    if FSDP not in sys.modules or not torch.distributed.is_initialized():
        return {}
    found = (vars(one) for one in existing(sys.modules[FSDP].FSDPParam))
    return {id(one["_unsharded_param"]): one["sharded_param"] for one in found if "_unsharded_param" in one}


class Census:
    def __init__(self, tensors: Collection[Tensor], owners: dict[int, Tensor], root: Any = None) -> None:
        """Each tensor gets a name of its own. With several models, it starts with that of the model's variable."""
        self.names: dict[int, str] = {}  # by the id of a tensor
        self.modules: dict[int, str] = {}
        self._taken: set[str] = set()
        left, variables, groups = {id(one): one for one in tensors}, dict(_variables()), []
        for model in _roots() if root is None else [root]:
            named = (
                (id(owners.get(id(one), one)), name) for name, one in _named(model, set()) if isinstance(one, Tensor)
            )
            if own := {key: name for key, name in named if left.pop(key, None) is not None}:
                groups.append((model, own))
        for model, own in groups:
            prefix = f"{variables.get(id(model), type(model).__name__)}." * (len(groups) > 1)
            self.modules |= {id(part): _plain(prefix + name) for name, part in _named(model, set())}
            for key, name in own.items():
                self._add(key, _plain(prefix + name))
        for key, tensor in left.items():
            self._add(key, variables.get(key, f"tensor of shape {tuple(tensor.shape)}"))

    def _add(self, key: int, name: str) -> None:
        unique, count = name, 1
        while unique in self._taken:
            unique, count = f"{name} ({count + 1})", count + 1
        self.names[key] = unique
        self._taken.add(unique)


def _roots() -> list[torch.nn.Module]:
    """The modules that are part of no other, the largest first."""
    modules = [one for one in existing(torch.nn.Module) if {"_modules", "_parameters"} <= vars(one).keys()]
    modules = [
        one for one in modules if not isinstance(one, DataParallel | DistributedDataParallel | torch.fx.GraphModule)
    ]
    parts = {id(part) for one in modules for part in vars(one)["_modules"].values()}
    roots = [one for one in modules if id(one) not in parts]
    kinds = {id(root): [isinstance(item, Tensor) for _, item in _named(root, set())] for root in roots}
    return sorted(roots, key=lambda root: (-sum(kinds[id(root)]), len(kinds[id(root)])))


def _named(item: Any, seen: set[int], name: str = "") -> Iterator[tuple[str, Any]]:
    """A module's submodules and parameters. Those in its plain lists and dicts count too, though torch misses them."""
    if id(item) in seen or not issubclass(type(item), torch.nn.Module | Tensor):
        return
    seen.add(id(item))
    yield name, item
    attributes, dot = vars(item) if isinstance(item, torch.nn.Module) else {}, "." * bool(name)
    for key, child in (*attributes.get("_parameters", {}).items(), *attributes.get("_modules", {}).items()):
        yield from _named(child, seen, f"{name}{dot}{key}")
    for attribute, holder in attributes.items():
        items = holder.items() if type(holder) is dict else enumerate(holder) if type(holder) in (list, tuple) else ()
        for key, child in () if attribute.startswith("_") else items:
            yield from _named(child, seen, f"{name}{dot}{attribute}[{key!r}]")


def _variables() -> Iterator[tuple[int, str]]:
    """What the user's running functions call their values. A later name for the same value is the better one."""
    frame = inspect.currentframe()
    while frame := frame and frame.f_back:
        if frames.owner(frame.f_code.co_filename) is frames.Owner.USER:
            named = [*frame.f_globals.items(), *frame.f_locals.items()]
            yield from ((id(value), name) for name, value in reversed(named) if not name.startswith("_"))


def _plain(name: str) -> str:
    return WRAPPERS.sub("", name).rstrip(".")
