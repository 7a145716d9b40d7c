"""Probes of `expand`, on a model that the adapter's author supplies."""

from functools import partial
from typing import Any

import numpy as np

from gradconform.core.binding.tree import Tree, leaves_of
from gradconform.core.protocols.backend import Backend, Node, as_numpy
from gradconform.core.protocols.slots import EPSILON
from gradconform.kit.probe import Probe, require


def model_probe(model: Any) -> Probe:
    return Probe("expand", partial(_swapping, model))


def _swapping(model: Any, backend: Backend) -> None:
    def is_floating(value: Any) -> bool:
        return backend.owns(value) and backend.dtype(value) in EPSILON

    def values(holder: Any) -> list[Any]:
        return [np.array(as_numpy(backend, leaf.value)) for leaf in leaves_of(holder, "", backend, is_floating)]

    require(backend.expand(model) is not None, f"expand() must open a {type(model).__name__}")
    tree, before = Tree(Node([""], [model], list), backend, is_floating), values(model)
    require(not all(leaf.fixed for leaf in tree.leaves), "the model must have a floating array that is not fixed")
    require(len({leaf.path for leaf in tree.leaves}) == len(tree.leaves), "each child must have a label of its own")
    # Small whole numbers are exact in every type.
    marks = [np.full(np.shape(leaf.value), i % 100 + 2.0) for i, leaf in enumerate(tree.leaves)]
    pairs = zip(marks, tree.leaves, strict=True)
    try:
        (rebuilt,) = tree.build(backend.from_numpy(mark, backend.dtype(leaf.value), leaf.value) for mark, leaf in pairs)
        is_swapped = all(map(np.array_equal, values(rebuilt), marks))
    finally:
        tree.restore()
    require(is_swapped, "rebuild() must give a container that holds the new children, in the order of the labels")
    require(all(map(np.array_equal, values(model), before)), "a rebuild() that alters the model needs a restore()")
