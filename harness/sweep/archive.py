"""The folder through which recorded calls go from the processes that run tests to those that check them."""

import os
import pickle
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from gradconform.sweep.call import Call

CALLS, CENSUS = ".calls", ".census"


@dataclass(frozen=True)
class Census:
    """What is known of a package's functions, by name, beside their saved calls."""

    public: set[str] = field(default_factory=set)
    called: set[str] = field(default_factory=set)
    refusals: dict[str, str] = field(default_factory=dict)  # why a call could not be saved
    never_imported: set[str] = field(default_factory=set)  # modules
    import_path: tuple[str, ...] = ()  # as the tests have left it
    error: str = ""  # why the package cannot be imported


@dataclass(frozen=True)
class Archive:
    """Each process has files of its own, and writes a call at once. So a crash of the tests loses none."""

    folder: Path

    def save(self, call: Call) -> None:
        self._append(call.target.name + CALLS, call)

    def save_census(self, census: Census) -> None:
        self._append(f"all{CENSUS}", census)

    def names(self) -> list[str]:
        """Of the functions that have saved calls."""
        return sorted({file.stem for file in self.folder.glob(f"*/*{CALLS}")})

    def calls(self, name: str) -> list[Call]:
        return list(self._items(name + CALLS))

    def census(self) -> Census:
        """That of all the processes together."""
        parts: list[Census] = list(self._items(f"all{CENSUS}"))
        return Census(
            {name for part in parts for name in part.public},
            {name for part in parts for name in part.called},
            {name: why for part in parts for name, why in part.refusals.items()},
            set.intersection(*[part.never_imported for part in parts] or [set()]),
            tuple(dict.fromkeys(folder for part in parts for folder in part.import_path)),
            max((part.error for part in parts), default=""),
        )

    def _append(self, name: str, item: Any) -> None:
        (folder := self.folder / str(os.getpid())).mkdir(exist_ok=True)
        with (folder / name).open("ab") as file:
            file.write(pickle.dumps(item))

    def _items(self, name: str) -> Iterator[Any]:
        for path in filter(Path.exists, (folder / name for folder in sorted(self.folder.iterdir()))):
            with path.open("rb") as file, suppress(EOFError, pickle.UnpicklingError):  # A crash may cut the last short.
                while True:
                    yield pickle.load(file)
