"""A picture of a finding, as inline SVG: its error against step size, or else its numbers side by side."""

import math
from collections.abc import Iterator, Mapping
from dataclasses import dataclass

from gradconform.core.results import Finding
from gradconform.reports.markup import Markup, tag

WIDTH, HEIGHT = 420, 190
LEFT, RIGHT, TOP, BOTTOM = 52, 404, 12, 152  # the edges of the plot
MAX_TICKS = 6
BAR_PITCH, BAR_HEIGHT = 38, 12


@dataclass(frozen=True)
class _LogAxis:
    """Whole decades laid between two pixel positions."""

    low: int
    high: int
    start: float
    end: float

    @classmethod
    def over(cls, values: list[float], start: float, end: float) -> "_LogAxis":
        return cls(math.ceil(math.log10(min(values))) - 1, math.floor(math.log10(max(values))) + 1, start, end)

    def __call__(self, value: float) -> float:
        return self._at(math.log10(value))

    def ticks(self) -> Iterator[tuple[float, str]]:
        for decade in range(self.low, self.high + 1, math.ceil((self.high - self.low + 1) / MAX_TICKS)):
            yield self._at(decade), f"1e{decade}" if decade else "1"

    def _at(self, decade: float) -> float:
        return self.start + (decade - self.low) / (self.high - self.low) * (self.end - self.start)


def picture(finding: Finding) -> Markup | None:
    """A figure with its caption, or None for a finding without numbers."""
    points = sorted(point for point in finding.curve if all(0 < value < math.inf for value in point))
    if len(points) > 1:
        caption = f"Distance from {finding.observed_by} to the central difference at each step. "
        return _figure(_curve(points, finding.bound), HEIGHT, caption + "For a right derivative it dips towards zero.")
    if values := numbers(finding):
        return _figure(_bars(values), BAR_PITCH * len(values), "The numbers, to one scale.")
    return None


def numbers(finding: Finding) -> dict[str, float]:
    """A finding's numbers by source, with the observed first and the expected last."""
    values = {finding.observed_by: finding.observed, **finding.evidence, finding.expected_by: finding.expected}
    return {source: value + 0.0 for source, value in values.items() if value is not None}


def _figure(shapes: list[Markup], height: int, caption: str) -> Markup:
    svg = tag("svg", *shapes, viewBox=f"0 0 {WIDTH} {height}", role="img", aria_label=caption)
    return tag("figure", svg, tag("figcaption", caption))


def _curve(points: list[tuple[float, float]], bound: float | None) -> list[Markup]:
    bounds = [bound] if bound and 0 < bound < math.inf else []
    x = _LogAxis.over([step for step, _ in points], LEFT, RIGHT)
    y = _LogAxis.over([distance for _, distance in points] + bounds, BOTTOM, TOP)
    grid = [f"M{at:.0f} {TOP}V{BOTTOM}" for at, _ in x.ticks()] + [f"M{LEFT} {at:.0f}H{RIGHT}" for at, _ in y.ticks()]
    line = " ".join(f"{x(step):.0f},{y(distance):.0f}" for step, distance in points)
    shapes = [
        tag("path", d="".join(grid), class_="grid"),
        tag("g", *(tag("text", label, x=at, y=BOTTOM + 15) for at, label in x.ticks()), text_anchor="middle"),
        tag("g", *(tag("text", label, x=LEFT - 6, y=at + 4) for at, label in y.ticks()), text_anchor="end"),
        tag("text", "step size", x=(LEFT + RIGHT) / 2, y=HEIGHT - 5, text_anchor="middle"),
        tag("polyline", points=line, class_="curve"),
    ]
    for level in map(y, bounds):
        shapes.append(tag("path", d=f"M{LEFT} {level:.0f}H{RIGHT}", class_="bound"))
        shapes.append(tag("text", "error bound of the reference", x=RIGHT - 4, y=level - 5, text_anchor="end"))
    return shapes


def _bars(values: Mapping[str, float]) -> list[Markup]:
    scale = max((abs(value) for value in values.values() if math.isfinite(value)), default=0.0) or 1.0
    lengths = [value / scale if math.isfinite(value) else 0.0 for value in values.values()]
    low, high = min(0.0, *lengths), max(0.0, *lengths)
    unit = (WIDTH - 2) / ((high - low) or 1.0)
    zero = 1 - low * unit
    shapes = []
    for row, ((source, value), length) in enumerate(zip(values.items(), lengths, strict=True)):
        top = row * BAR_PITCH + 18
        shapes += [
            tag("text", f"{source}: {value:.4g}", x=1, y=top - 5),
            tag("rect", x=zero + min(length, 0) * unit, y=top, width=abs(length) * unit, height=BAR_HEIGHT),
            tag("path", d=f"M{zero:.0f} {top - 2}v{BAR_HEIGHT + 4}", class_="zero"),
        ]
    return shapes
