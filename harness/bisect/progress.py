"""A search's progress on standard error: a line for each version, and a spinner while one is being tested."""

from collections.abc import Mapping
from contextlib import AbstractContextManager
from textwrap import shorten

from rich.console import Console
from rich.text import Text

from gradconform.bisect.bisection import Probe
from gradconform.bisect.history import History
from gradconform.reports.text import printable

ROLE_STYLES = {"old": "cyan", "new": "magenta", "skip": "yellow"}
VERDICT_WIDTH = 160  # two terminal lines; the JSON file has the whole reason
NAMED_PINS = 3  # beyond this, the packages that are held fixed are only counted


class TerminalProgress:
    """Prints what a bisection reports."""

    def __init__(self, history: History) -> None:
        self._history = history
        self._console = Console(stderr=True, soft_wrap=True)

    def stage(self, text: str) -> None:
        self._console.print(Text(text, "bold"))

    def testing(self, version: str, held: Mapping[str, str]) -> AbstractContextManager[object]:
        return self._console.status(Text(f"testing {self._subject(version, held)}"))

    def tested(self, probe: Probe, role: str) -> None:
        cost = "cached" if probe.seconds is None else f"{probe.seconds:.0f} s"
        line = printable(f"{self._subject(probe.version, probe.held)}: {shorten(str(probe.verdict), VERDICT_WIDTH)}")
        self._console.print(Text.assemble((f"  {role:<4}  ", ROLE_STYLES[role]), line, (f"  [{cost}]", "dim")))

    def _subject(self, version: str, held: Mapping[str, str]) -> str:
        pins = ", ".join(map(" ".join, held.items())) if len(held) <= NAMED_PINS else f"{len(held)} packages held"
        return self._history.label(version) + (f" with {pins}" if held else "")
