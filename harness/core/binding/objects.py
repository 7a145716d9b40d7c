"""The state of the ordinary objects among the arguments, which cannot be copied as a container is."""

from collections.abc import Iterable
from typing import Any


class ObjectState:
    """What their attributes, and the plain containers in those, held when the check began."""

    def __init__(self, holders: Iterable[Any]) -> None:
        """Each holder is a dict or a list."""
        self._saved = [(holder, holder.copy()) for holder in holders]
        self.is_reset = False  # before each call

    @property
    def has_changed(self) -> bool:
        return any(_identities(holder) != _identities(saved) for holder, saved in self._saved)

    def reset(self) -> None:
        for holder, saved in self._saved if self.is_reset else ():
            holder.clear()
            (holder.extend if isinstance(holder, list) else holder.update)(saved)


def _identities(holder: Any) -> list[int]:
    return list(map(id, holder.values() if isinstance(holder, dict) else holder))
