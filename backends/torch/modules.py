"""A `torch.nn.Module` as a container of its parameters and buffers.

Other tensors are put into the user's own module, and the originals are put back at the end. `functional_call` would
put them back before the backward pass, where checkpointing reads them again; and a copy of the module would miss
hooks and closures that refer to the original.
"""

import copy
from typing import Any

import torch
from torch import Tensor
from torch.nn.parameter import is_lazy

from gradconform.backends import keras
from gradconform.backends.torch.backward import copy_hooks
from gradconform.core.contract.errors import UsageError
from gradconform.core.protocols.backend import Node

PLAIN_CONTAINERS = (list, dict, set)  # by exact type: torch's own OrderedDicts of hooks stay as they are


def module_node(module: torch.nn.Module) -> Node:
    """Parameters that require a gradient are differentiated. Buffers and frozen parameters are held fixed."""
    if any(is_lazy(tensor) for tensor in (*module.parameters(), *module.buffers())):
        raise UsageError("the model has a lazy layer, which has no weights to check yet; call it once first")
    tensors: dict[str, Tensor] = {**dict(module.named_parameters()), **dict(module.named_buffers())}
    trained = {name for name, parameter in module.named_parameters() if parameter.requires_grad}
    position = {id(tensor): i for i, tensor in enumerate(tensors.values())}
    hooked = [(i, t) for i, t in enumerate(tensors.values()) if t._backward_hooks or t._post_accumulate_grad_hooks]
    originals = [(vars(part), dict(vars(part))) for part in module.modules()]
    # By name, and not by container: a twin that shares a submodule gives it other containers in turn.
    places = [
        (attributes, name, key, position[id(item)])
        for attributes, _ in originals
        for name, holder in ((None, attributes), *_containers(attributes).items())
        for key, item in _items(holder)
        if id(item) in position
    ]
    # A Keras layer inside the module reads its weights from variables of its own.
    variables = [
        one for part in module.modules() for one in keras.places_in(part, "torch") if id(one.array) in position
    ]
    is_detached = False

    def rebuild(children: list[Any]) -> torch.nn.Module:
        nonlocal is_detached
        if not is_detached:  # Each submodule gets its own containers, so that what it caches is dropped at the end.
            for attributes, _ in originals:
                attributes.update({name: copy.copy(value) for name, value in _containers(attributes).items()})
            is_detached = True
        # Floating tensors arrive as copies. Counters such as num_batches_tracked need theirs made here.
        children = [child.clone() if id(child) in position and not child.requires_grad else child for child in children]
        for i, original in hooked:
            copy_hooks(original, children[i])
        for attributes, name, key, i in places:
            (attributes if name is None else attributes[name])[key] = children[i]
        for variable in variables:
            variable.put(children[position[id(variable.array)]])
        return module

    def restore() -> None:
        nonlocal is_detached
        for attributes, saved in originals:
            attributes.clear()
            attributes.update(saved)
        for variable in variables:
            variable.put(variable.array)
        is_detached = False

    return Node(
        labels=[f".{name}" for name in tensors],
        children=list(tensors.values()),
        rebuild=rebuild,
        fixed=frozenset(f".{name}" for name in tensors.keys() - trained),
        restore=restore,
    )


def _containers(attributes: dict[str, Any]) -> dict[str, Any]:
    return {
        name: value
        for name, value in attributes.items()
        if type(value) in PLAIN_CONTAINERS or name in ("_parameters", "_buffers")
    }


def _items(holder: Any) -> list[tuple[Any, Any]]:
    return list(enumerate(holder) if isinstance(holder, list) else holder.items() if isinstance(holder, dict) else ())
