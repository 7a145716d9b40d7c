"""The arrays that a call gets: copies that keep what the caller's own have beside their values."""

from collections.abc import Sequence

from gradconform.core.binding import footprint
from gradconform.core.binding.arguments import Arguments
from gradconform.core.binding.door import guarded
from gradconform.core.binding.space import Space
from gradconform.core.binding.vector import arithmetic
from gradconform.core.protocols.arrays import Array, Arrays
from gradconform.core.protocols.backend import Memory
from gradconform.core.protocols.slots import Slot

Storages = list[tuple[Memory, list[int]]]  # each with the positions of its leaves


class Copies:
    """Some leaves are inputs, which a check varies. The others are held, or are further mentions of an input."""

    def __init__(self, arguments: Arguments, chosen: Sequence[int], *, joins: bool) -> None:
        """Unless it `joins` them, mentions of one array and views that overlap are inputs of their own."""
        self._arguments, self._backend, slots = arguments, arguments.backend, arguments.slots
        others = sorted(set(range(len(slots))) - set(chosen))
        self._first = self._first_mentions(chosen) | self._first_mentions(others) if joins else {}
        distinct = ([slots[i] for i in some if i not in self._first] for some in (chosen, others))
        footprint.require(footprint.bytes_needed(*distinct))
        varied = self._storages([i for i in chosen if i not in self._first])
        self._apart = [pair for pair in varied if not pair[0].overlaps]
        self._joined = [pair for pair in varied if pair[0].overlaps and joins]
        self.repeats = {places[list(one.positions).index(i)] for one, places in self._joined for i in one.repeats}
        self.varied = [i for i in chosen if i not in self._first and i not in self.repeats]
        held = sorted(set(range(len(slots))) - {*self.varied, *self._first})
        self.inputs = Space([slots[i] for i in self.varied], self._backend, self._arrange)
        self.held = {i: self.inputs.keep(slots[i], arguments.leaves[i].value, slots[i].exact_type) for i in held}
        self._held_storages = self._storages([i for i in held if i not in self.repeats])
        self.symmetric = {self._first.get(i, i) for i in arguments.symmetric()}
        self.needs_flags = False  # The function runs only if its arrays require gradients, as the caller's do.

    @property
    def overlap(self) -> bool:
        """Whether some inputs reach the function only through a storage that is made from them."""
        return bool(self._joined)

    def mentions(self, position: int) -> list[int]:
        """The positions of the leaves that are one array with this one."""
        return [position, *(later for later, first in self._first.items() if first == position)]

    def leaves(self, inputs: Arrays, slots: Sequence[Slot]) -> list[Array]:
        """An array for each leaf. One that is held still requires a gradient if the caller's does."""
        backend, is_trainable = self._backend, self._arguments.is_trainable
        arrays = {i: arithmetic(slots[i]).give(backend, part, slots[i]) for i, part in self.held.items()}
        _place(self._held_storages, arrays)
        arrays.update(zip(self.varied, inputs, strict=True))
        arrays.update({i: backend.symmetrised(arrays[i]) for i in self.symmetric})
        _place(self._joined, arrays)
        for i, array in arrays.items():
            if (like := slots[i].like) is not None:
                is_flagged = (self.needs_flags or i in self.held) and is_trainable(like)
                arrays[i] = backend.dressed(backend.requiring_gradient(array, like) if is_flagged else array, like)
        return [arrays[self._first.get(i, i)] for i in range(len(slots))]

    def _arrange(self, given: Arrays) -> Arrays:
        arrays, slots = dict(zip(self.varied, given, strict=False)), self._arguments.slots
        _place(self._apart, arrays)
        dressed = (
            one if slots[i].like is None else self._backend.dressed(one, slots[i].like) for i, one in arrays.items()
        )
        return (*dressed, *given[len(arrays) :])

    def _first_mentions(self, positions: Sequence[int]) -> dict[int, int]:
        """For each later mention of an array, the position of the first."""
        likes, first = {i: self._arguments.slots[i].like for i in positions}, dict[int, int]()
        pairs = ((i, first.setdefault(id(like), i)) for i, like in likes.items() if like is not None)
        return {i: earliest for i, earliest in pairs if i != earliest}

    def _storages(self, positions: Sequence[int]) -> Storages:
        own = [i for i in positions if self._arguments.slots[i].like is not None]
        found = guarded(self._backend.shared_memory, tuple(self._arguments.slots[i].like for i in own))
        return [(memory, [own[i] for i in memory.positions]) for memory in found]


def _place(storages: Storages, arrays: dict[int, Array]) -> None:
    for memory, positions in storages:
        arrays.update(zip(positions, memory.place(tuple(arrays[i] for i in positions)), strict=True))
