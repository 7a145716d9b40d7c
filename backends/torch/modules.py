"""A `torch.nn.Module` as a container of its parameters and buffers.

Other tensors are put into the user's own module, and the originals are put back at the end. `functional_call` would
put them back before the backward pass, where checkpointing reads them again; and a copy of the module would miss
hooks and closures that refer to the original.
"""

import copy
from typing import Any

import torch
from torch import Tensor

from gradconform.core.protocols.backend import Node

PLAIN_CONTAINERS = (list, dict, set)  # by exact type: torch's own OrderedDicts of hooks stay as they are


def module_node(module: torch.nn.Module) -> Node:
    """Parameters that require a gradient are differentiated. Buffers and frozen parameters are held fixed."""
    tensors: dict[str, Tensor] = {**dict(module.named_parameters()), **dict(module.named_buffers())}
    trained = {name for name, parameter in module.named_parameters() if parameter.requires_grad}
    position = {id(tensor): i for i, tensor in enumerate(tensors.values())}
    originals = [(vars(part), dict(vars(part))) for part in module.modules()]
    slots: list[tuple[Any, Any, int]] = []

    def detach_from_user() -> None:
        """Give each submodule its own containers, so that whatever it caches in them is dropped at the end."""
        for attributes, _ in originals:
            owned = {
                name: copy.copy(value)
                for name, value in attributes.items()
                if type(value) in PLAIN_CONTAINERS or name in ("_parameters", "_buffers")
            }
            attributes.update(owned)
            for holder in (attributes, *owned.values()):
                items = (
                    enumerate(holder)
                    if isinstance(holder, list)
                    else holder.items()
                    if isinstance(holder, dict)
                    else ()
                )
                slots.extend((holder, key, position[id(item)]) for key, item in items if id(item) in position)

    def rebuild(children: list[Any]) -> torch.nn.Module:
        if not slots:
            detach_from_user()
        # Floating tensors arrive as copies. Counters such as num_batches_tracked need theirs made here.
        children = [child.clone() if id(child) in position else child for child in children]
        for holder, key, i in slots:
            holder[key] = children[i]
        return module

    def restore() -> None:
        for attributes, saved in originals:
            attributes.clear()
            attributes.update(saved)
        slots.clear()

    return Node(
        labels=[f".{name}" for name in tensors],
        children=list(tensors.values()),
        rebuild=rebuild,
        fixed=frozenset(f".{name}" for name in tensors.keys() - trained),
        restore=restore,
    )
