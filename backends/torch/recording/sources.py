"""The parameters that a tape has met, and the values that they had when they were read."""

from collections.abc import Collection, Iterable
from dataclasses import dataclass, field
from typing import Any
from weakref import WeakKeyDictionary, WeakValueDictionary

import torch
from torch import Tensor

from gradconform.backends.torch.recording.layout import Layout, copy_of, local, on_storage, storage_of
from gradconform.backends.torch.recording.nodes import Leaf, Source, given


@dataclass(eq=False)
class Piece:
    """The part of a storage that holds a source."""

    source: Source
    layout: Layout
    leaves: WeakValueDictionary[bool, Leaf] = field(default_factory=WeakValueDictionary)  # by whether it is trained
    may_have_changed: bool = False


class Sources:
    """A parameter is copied only when it is about to be overwritten while some node still needs it."""

    def __init__(self) -> None:
        self.by_id: dict[int, Source] = {}
        self.writes = 0  # how often one has been written to
        self._pieces: WeakKeyDictionary[Any, list[Piece]] = WeakKeyDictionary()

    def __contains__(self, storage: Any) -> bool:
        return storage in self._pieces

    def add(self, tensor: Tensor) -> Source:
        if (source := self.by_id.get(id(tensor))) is None:
            source = self.by_id[id(tensor)] = Source(tensor, 1 << len(self.by_id))
        if (storage := storage_of(part := local(tensor))) is not None:
            pieces, layout = self._pieces.setdefault(storage, []), Layout.of(part)
            if not any(piece.source is source and piece.layout == layout for piece in pieces):
                pieces.append(Piece(source, layout))
        return source

    def among(self, bits: int) -> list[Source]:
        return [source for source in self.by_id.values() if source.bit & bits]

    def find(self, tensor: Tensor, storage: Any) -> tuple[Leaf, Layout] | None:
        """The source that the tensor is a part of, as it is now."""
        layout, base = Layout.of(tensor), tensor if tensor._base is None else tensor._base
        pieces = [piece for piece in self._pieces.get(storage, ()) if piece.layout.contains(layout)]
        if not pieces:
            return None
        piece = next((piece for piece in pieces if piece.source.tensor is base), pieces[-1])
        is_trained, values = piece.source.tensor.requires_grad, on_storage(storage, piece.layout)
        leaf = piece.leaves.get(is_trained)
        if leaf is None or (piece.may_have_changed and not torch.equal(leaf.args[0], values)):
            bit, is_copy = piece.source.bit * is_trained, _may_be_freed()
            leaf = Leaf(given, (copy_of(values) if is_copy else values,), live=bit, reach=bit)
            leaf.source, leaf.is_copy = piece.source, is_copy
            if piece.may_have_changed:
                piece.leaves.clear()
            piece.leaves[is_trained] = leaf
        piece.may_have_changed = False
        return leaf, piece.layout

    def before_write(self, tensor: Tensor, storage: Any) -> None:
        layout = Layout.of(tensor)
        self._release(piece for piece in self._pieces[storage] if piece.layout.overlaps(layout))

    def before_update(self, sources: Collection[Source]) -> None:
        """An optimiser may write with kernels that the tape cannot see."""
        self._release(piece for pieces in self._pieces.values() for piece in pieces if piece.source in sources)

    def _release(self, pieces: Iterable[Piece]) -> None:
        for piece in pieces:
            piece.may_have_changed = True
            self.writes += isinstance(piece.source.tensor, torch.nn.Parameter) and not _may_be_freed()
            for leaf in (leaf for leaf in piece.leaves.values() if not leaf.is_copy):
                leaf.args, leaf.is_copy = (copy_of(leaf.args[0]),), True


def _may_be_freed() -> bool:
    """FSDP frees a gathered parameter's memory without any operation that the tape could see."""
    return torch.distributed.is_available() and torch.distributed.is_initialized()
