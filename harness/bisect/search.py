"""Binary search along a line of versions, some of which cannot be judged."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from enum import Enum
from itertools import pairwise
from typing import Protocol

# How many versions to try deep inside a stretch of skips, once its edges are known, before settling for a range.
# Twelve evenly spread tries find any working run longer than an eighth of the stretch.
PATIENCE = 12


class Side(Enum):
    """The end that a version resembles."""

    OLD = "old"
    NEW = "new"

    @property
    def opposite(self) -> "Side":
        """The other end."""
        return Side.NEW if self is Side.OLD else Side.OLD


class Judge(Protocol):
    """Tests a version when it is first asked about."""

    def side(self, version: str, /) -> Side | None:
        """The end that the version resembles, or None to skip it."""

    def is_lookalike(self, version: str, /) -> bool:
        """Whether the version might owe its side to a breakage of its own."""


@dataclass(frozen=True)
class Boundary:
    """Where the diagnosis changes. The change is in one of the candidates, of which `first_new` is the last."""

    last_old: str
    candidates: tuple[str, ...]

    @property
    def first_new(self) -> str:
        """The earliest version that was seen to resemble the new end."""
        return self.candidates[-1]

    @property
    def exact(self) -> bool:
        """Whether a single version is to blame."""
        return len(self.candidates) == 1


def find_boundary(line: Sequence[str], judge: Judge) -> Boundary:
    """A boundary on a line whose first version is old and whose last is new. Those two are not tested."""
    low, high = _bisect(line, judge.side)
    if low > 0 and judge.is_lookalike(line[low]):
        low, high = _behind_lookalike(line, range(low + 1), judge, Side.OLD) or (low, high)
    elif high < len(line) - 1 and judge.is_lookalike(line[high]):
        low, high = _behind_lookalike(line, range(high, len(line)), judge, Side.NEW) or (low, high)
    return Boundary(line[low], tuple(line[low + 1 : high + 1]))


def _behind_lookalike(line: Sequence[str], span: range, judge: Judge, side: Side) -> tuple[int, int] | None:
    """Look between a lookalike and the end that it resembles, for a boundary that does not rest on one."""

    def strict_side(version: str) -> Side | None:
        return side.opposite if judge.is_lookalike(version) else judge.side(version)

    low, high = (span[position] for position in _bisect(line[span.start : span.stop], strict_side))
    return None if judge.is_lookalike(line[high if side is Side.OLD else low]) else (low, high)


def _bisect(line: Sequence[str], side_of: Callable[[str], Side | None]) -> tuple[int, int]:
    """The positions of an old version and a later new one, with nothing between them that could be judged."""
    low, high = 0, len(line) - 1
    skips: list[int] = []
    patience = PATIENCE
    while True:
        known = [low, *sorted(skip for skip in skips if low < skip < high), high]
        gaps = [(start, stop) for start, stop in pairwise(known) if stop - start > 1]
        at_edges = [(start, stop) for start, stop in gaps if start == low or stop == high]
        if not at_edges:
            patience -= 1
            if not gaps or patience < 0:
                return low, high
        middle = sum(max(at_edges or gaps, key=lambda gap: gap[1] - gap[0])) // 2
        side = side_of(line[middle])
        if side is None:
            skips.append(middle)
        else:
            low, high = (middle, high) if side is Side.OLD else (low, middle)
            patience = PATIENCE
