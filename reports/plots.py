"""What the pictures share: a figure of inline SVG, and axes with their ticks and names."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

from gradconform.reports.markup import Markup, tag

WIDTH, HEIGHT = 360, 190  # about a phone's width, at which the text is then not scaled down
MAX_TICKS = 7
TICK_LENGTH = 4
NAME_ROOM, DIGIT_WIDTH = 24, 7  # to the left of a plot: for the name of its axis, and for each character of a label

Ticks = list[tuple[float, str]]  # the position and the label of each


class Box(NamedTuple):
    """The edges of a plot."""

    left: int
    right: int
    top: int
    bottom: int

    @property
    def width(self) -> int:
        return self.right - self.left

    @property
    def height(self) -> int:
        return self.bottom - self.top

    def x(self, share: float) -> float:
        """The position at this share of the way from left to right."""
        return self.left + share * self.width

    def y(self, share: float) -> float:
        """The position at this share of the way from top to bottom."""
        return self.top + share * self.height

    def beside(self, labels: Sequence[str]) -> "Box":
        """The box with just enough room on its left for these labels."""
        return self._replace(left=NAME_ROOM + DIGIT_WIDTH * max(map(len, labels), default=0))

    def x_axis(self, ticks: Ticks, name: str, *, has_grid: bool = False) -> Markup:
        """Ticks along the lower edge, and the name under them."""
        start = self.top if has_grid else self.bottom
        lines = "".join(f"M{at:.0f} {start}V{self.bottom + TICK_LENGTH}" for at, _ in ticks)
        return tag(
            "g",
            tag("path", d=lines, class_="grid" if has_grid else "frame"),
            *(tag("text", label, x=at, y=self.bottom + 16) for at, label in ticks),
            tag("text", name, x=self.x(0.5), y=self.bottom + 33),
            text_anchor="middle",
            class_="x-axis",
        )

    def y_axis(self, ticks: Ticks, name: str, *, has_grid: bool = False) -> Markup:
        """Ticks along the left edge, and the name upright beside them."""
        end = self.right if has_grid else self.left
        lines = "".join(f"M{self.left - TICK_LENGTH} {at:.0f}H{end}" for at, _ in ticks)
        return tag(
            "g",
            tag("path", d=lines, class_="grid" if has_grid else "frame"),
            *(tag("text", label, x=self.left - 6, y=at + 4) for at, label in ticks),
            tag("text", name, transform=f"translate(11 {self.y(0.5):.0f}) rotate(-90)", text_anchor="middle"),
            text_anchor="end",
            class_="y-axis",
        )


PLOT = Box(left=56, right=340, top=12, bottom=152)


@dataclass(frozen=True)
class LogAxis:
    """Whole decades laid between two pixel positions."""

    low: int
    high: int
    start: float
    end: float

    @classmethod
    def over(cls, values: list[float], start: float, end: float) -> "LogAxis":
        return cls(math.ceil(math.log10(min(values))) - 1, math.floor(math.log10(max(values))) + 1, start, end)

    def __call__(self, value: float) -> float:
        return self._at(math.log10(value))

    def ticks(self) -> Ticks:
        decades = range(self.low, self.high + 1, math.ceil((self.high - self.low + 1) / MAX_TICKS))
        return [(self._at(decade), f"1e{decade}" if decade else "1") for decade in decades]

    def _at(self, decade: float) -> float:
        return self.start + (decade - self.low) / (self.high - self.low) * (self.end - self.start)


def index_ticks(sizes: Sequence[int]) -> Ticks:
    """Round indices of axes that are laid out as one, each with the share of the way at which its middle lies."""
    total = math.prod(sizes)
    strides = [math.prod(sizes[axis + 1 :]) for axis in range(len(sizes))]
    most = min(MAX_TICKS, PLOT.width // (DIGIT_WIDTH * (len(str(total)) + 1)))  # so that long labels do not touch
    counts = [digit * 10**power for power in range(len(str(total)) + 1) for digit in (1, 2, 5)]
    choices = [
        _multiples(count * stride, size * stride, total)
        for size, stride in zip(sizes, strides, strict=True)
        for count in counts
        if count <= size and 2 * most * count * stride >= total
    ]
    positions = max((one for one in choices if len(one) <= most), key=len, default=[0])
    return [
        ((at + 0.5) / total, ",".join(str(at // stride % size) for size, stride in zip(sizes, strides, strict=True)))
        for at in positions
    ]


def _multiples(step: int, turn: int, total: int) -> list[int]:
    """The steps start again with each turn of an inner axis, and keep clear of the next turn's first."""
    end = turn if turn == total else turn - 2 * step // 3
    return [start + offset for start in range(0, total, turn) for offset in range(0, end, step)]


def figure(shapes: list[Markup], height: int, caption: str) -> Markup:
    """The shapes as a picture that scales to the width that it is given."""
    svg = tag("svg", *shapes, viewBox=f"0 0 {WIDTH} {height}", role="img", aria_label=caption)
    return tag("figure", svg, tag("figcaption", caption))
