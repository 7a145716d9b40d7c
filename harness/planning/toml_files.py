"""Reading the TOML files that users write: expectations and project settings."""

import sys
from pathlib import Path
from typing import Any

from gradconform.core.contract.errors import UsageError
from gradconform.reports.files import MEBIBYTE, read_limited

if sys.version_info >= (3, 11):
    import tomllib
else:
    import tomli as tomllib

MAX_BYTES = 4 * MEBIBYTE  # some 20,000 expectations


def read_text(path: Path) -> str:
    """The file's text, without any byte-order mark."""
    data = read_limited(path, MAX_BYTES)
    try:
        return data.decode("utf-8-sig")
    except UnicodeDecodeError as error:
        line = data.count(b"\n", 0, error.start) + 1
        raise UsageError(f"{path}: line {line} is not UTF-8, which TOML requires: save the file as UTF-8") from error


def parse(text: str, path: Path) -> dict[str, Any]:
    """The document in the text of this file."""
    try:
        return tomllib.loads(text)
    except (ValueError, RecursionError) as error:
        place = f"the end of line {len(text.splitlines())}"
        raise UsageError(f"{path}: not valid TOML: {str(error).replace('end of document', place)}") from error


def strings(value: Any, key: str, place: str, *, trims: bool = True) -> tuple[str, ...]:
    """The value of a key that takes a string or a list of them."""
    items = value if isinstance(value, list) else [value]
    if not items or not all(isinstance(item, str) and item.strip() for item in items):
        raise UsageError(f"{place}: {key} must be a string or a list of strings, and not empty")
    return tuple(item.strip() if trims else item for item in items)


def refuse_unknown_keys(table: dict[str, Any], known: tuple[str, ...], place: str) -> None:
    """Raise UsageError for a key that would otherwise be ignored."""
    if unknown := [key for key in table if key not in known]:
        raise UsageError(f"{place}: unknown key {unknown[0]!r}; the keys are {', '.join(known)}")
