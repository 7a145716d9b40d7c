"""A model that keeps its arrays in attributes, lists and dicts, as a container that is altered in place."""

import inspect
from collections.abc import Callable, Iterator, Mapping
from functools import partial
from typing import Any, NamedTuple

from gradconform.core.protocols.arrays import Array
from gradconform.core.protocols.backend import Node

MOST_LEVELS = 24  # of attributes and containers. A transformer's weights lie about eight deep.

Put = Callable[[Any], None]


class Held(NamedTuple):
    """One place at which a model keeps an array."""

    label: str
    array: Array
    put: Put


Finder = Callable[[Any, str, Put], list[Held] | None]  # the arrays of a value that needs no further opening, or None


def held_by(model: Any, find: Finder) -> list[Held]:
    """Every place that `find` recognises, in the model or in whatever that holds."""
    seen: set[int] = set()

    def walk(value: Any, label: str, put: Put, level: int) -> Iterator[Held]:
        if (found := find(value, label, put)) is not None:
            yield from found
        elif id(value) not in seen and level < MOST_LEVELS:
            seen.add(id(value))
            for suffix, child, put_child in _parts(value, put):
                yield from walk(child, label + suffix, put_child, level + 1)

    return list(walk(model, "", lambda new: None, 0))


def _parts(value: Any, put: Put) -> list[tuple[str, Any, Put]]:
    if isinstance(value, tuple):
        items = list(value)

        def put_item(i: int, new: Any) -> None:
            items[i] = new
            is_original = all(item is old for item, old in zip(items, value, strict=True))
            put(value if is_original else getattr(value, "_make", tuple)(items))

        return [(f"[{i}]", item, partial(put_item, i)) for i, item in enumerate(value)]
    if isinstance(value, list):
        return [(f"[{i}]", item, partial(list.__setitem__, value, i)) for i, item in enumerate(value)]
    if isinstance(value, dict):
        return [(f"[{key!r}]".replace("'", '"'), item, partial(value.__setitem__, key)) for key, item in value.items()]
    if inspect.isroutine(value) or inspect.isclass(value) or inspect.ismodule(value):
        return []
    attributes: Mapping[str, Any] = getattr(value, "__dict__", {})
    return [(f".{name}", item, partial(vars(value).__setitem__, name)) for name, item in attributes.items()]


def model_node(
    model: Any, places: list[Held], is_trained: Callable[[Array], bool], copy: Callable[[Array], Array]
) -> Node:
    """An array that the model keeps in several places is one child, under its first label.

    Args:
        model: It gets the new arrays, and at the end its own back.
        places: Where it keeps its arrays.
        is_trained: Whether an array is differentiated.
        copy: Copies a counter or other array that is not floating, which a call might otherwise advance. It also
            gets the model's own floating arrays, when those are judged, and must then keep their gradients.
    """
    first: dict[int, Held] = {}
    for place in places:
        first.setdefault(id(place.array), place)

    def rebuild(children: list[Any]) -> Any:
        new = {key: copy(child) if id(child) == key else child for key, child in zip(first, children, strict=True)}
        for place in places:
            place.put(new[id(place.array)])
        return model

    def restore() -> None:
        for place in places:
            place.put(place.array)

    return Node(
        labels=[place.label for place in first.values()],
        children=[place.array for place in first.values()],
        rebuild=rebuild,
        fixed=frozenset(place.label for place in first.values() if not is_trained(place.array)),
        restore=restore,
    )
