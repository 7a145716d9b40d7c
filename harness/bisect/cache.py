"""Verdicts on disk, so that an interrupted or repeated search does not test a version twice."""

import hashlib
import json
import os
import time
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import asdict
from pathlib import Path

from gradconform.bisect.verdict import Verdict

LIFETIME_SECONDS = 14 * 24 * 3600  # outlasts any interruption, and keeps the folder to a few megabytes
OWN_FILES = "[0-9a-f]" * 64 + ".json"  # --cache-dir may name a folder that holds the user's own files too


class VerdictCache:
    """One file for each verdict, named by a digest of all that decides it."""

    def __init__(self, folder: Path, context: object) -> None:
        self._folder, self._context = folder, context
        folder.mkdir(exist_ok=True)
        for file in folder.glob(OWN_FILES):
            with suppress(OSError):
                if time.time() - file.stat().st_mtime > LIFETIME_SECONDS:
                    file.unlink()

    def get(self, key: object) -> Verdict | None:
        """The verdict, unless it is missing or damaged, or a file that the case read has changed since."""
        try:
            entry = json.loads(self._file(key).read_text(encoding="utf-8"))
            return Verdict(**entry["verdict"]) if digest_files(entry["inputs"]) == entry["digest"] else None
        except (OSError, ValueError, KeyError, TypeError):
            return None

    def put(self, key: object, verdict: Verdict, inputs: list[str]) -> None:
        """Keep a verdict that rests on these files of the user's."""
        entry = {"verdict": asdict(verdict), "inputs": inputs, "digest": digest_files(inputs)}
        with suppress(OSError):  # a full disk costs the resumption, not the search
            self._file(key).write_text(json.dumps(entry), encoding="utf-8")

    def _file(self, key: object) -> Path:
        text = json.dumps([self._context, key], sort_keys=True)
        return self._folder / f"{hashlib.sha256(text.encode()).hexdigest()}.json"


def digest_files(paths: Iterable[str | Path]) -> str:
    """A digest of the files' contents, in order."""
    digest = hashlib.sha256()
    for path in paths:
        with suppress(OSError), open(path, "rb") as file:
            while block := file.read(1 << 20):
                digest.update(block)
        digest.update(b"\0")
    return digest.hexdigest()


def digest_sources(path: Path) -> str:
    """A digest of a file, or of the Python files under a folder, leaving out hidden folders and build products."""
    files = [path] if os.path.isfile(path) else []
    for parent, folders, names in os.walk(path):
        folders[:] = [name for name in folders if not name.startswith(".") and name != "build"]
        files += [Path(parent, name) for name in names if name.endswith(".py")]
    return digest_files(sorted(files))
