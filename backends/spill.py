"""Copies of arrays that are too large to keep in memory."""

import tempfile
import weakref
import zlib
from collections.abc import Callable
from functools import cached_property
from typing import IO, Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from gradconform.core.binding.door import guarded
from gradconform.core.contract.errors import UsageError
from gradconform.core.protocols.backend import Snapshot

NO_ROOM = (
    "the function reaches more arrays than fit in {folder}, where they are copied in case it changes them: {error}. "
    "Set TMPDIR to a larger folder, or keep data sets out of the function's closure and global names"
)


class Spill:
    """One temporary file, which has no name and is gone with this object."""

    def saved(self, read: Callable[[], NDArray[Any]], write: Callable[[Any], None]) -> Snapshot:
        """Raises UsageError if the disk is full, and Refusal if the array cannot be read."""
        values = _distinct(guarded(read))
        try:
            position = self.file.tell()
            np.save(self.file, values)
        except OSError as error:
            raise UsageError(NO_ROOM.format(folder=tempfile.gettempdir(), error=error)) from None
        return _Spilled(self, position, _checksum(values), read, write)

    @cached_property
    def file(self) -> IO[bytes]:
        file = tempfile.TemporaryFile(buffering=0)  # noqa: SIM115 (the finaliser closes it)
        weakref.finalize(self, file.close)
        return file


class _Spilled(NamedTuple):
    spill: Spill
    position: int
    checksum: int
    read: Callable[[], NDArray[Any]]
    write: Callable[[Any], None]

    def has_changed(self) -> bool:
        return _checksum(_distinct(self.read())) != self.checksum

    def restore(self) -> None:
        self.spill.file.seek(self.position)
        self.write(np.load(self.spill.file))


def _distinct(values: NDArray[Any]) -> NDArray[Any]:
    """Without the repeats of an expanded array, which may be far more than the memory holds."""
    return values[(*(slice(None if stride else 1) for stride in values.strides), ...)]


def _checksum(values: NDArray[Any]) -> int:
    return zlib.crc32(values.ravel("K").view(np.uint8).data)
