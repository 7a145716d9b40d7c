"""Pictures as inline SVG: a finding's error over the array or against step size, and a step's errors by layer."""

import math
from bisect import bisect_right
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from itertools import groupby

from gradconform.core.contract.results import Finding, Result
from gradconform.core.numerics.limits import REQUIRED_RESOLUTION
from gradconform.reports.markup import Markup, tag

WIDTH, HEIGHT = 420, 190
LEFT, RIGHT, TOP, BOTTOM = 52, 404, 12, 152  # the edges of the plot
MAX_TICKS = 6
NAME_LENGTH = 28  # characters: two such names fit under the plot
BAR_PITCH, BAR_HEIGHT = 38, 12
SHADES = (3, 10, 30, 100)  # the multiples of the expected rounding at which a block of the map turns darker
MAP_RIGHT, MAP_TOP, MAP_BOTTOM, MAP_HEIGHT = 330, 20, 212, 220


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
    """A figure with its caption, or None for a finding with nothing to draw."""
    if finding.shape and any(finding.error_map):
        return _figure(_map(finding.error_map, finding.shape), MAP_HEIGHT, _map_caption(finding.shape))
    points = sorted(point for point in finding.curve if all(0 < value < math.inf for value in point))
    if len(points) > 1:
        caption = f"Distance from {finding.observed_by} to the central difference at each step. "
        return _figure(_curve(points, finding.bound), HEIGHT, caption + "For a right derivative it dips towards zero.")
    values = numbers(finding)
    if any(0 < abs(value) < math.inf for value in values.values()):
        return _figure(_bars(values), BAR_PITCH * len(values), "The numbers, to one scale.")
    return None


def errors_by_layer(result: Result) -> Markup | None:
    """Each parameter's error in a watched step, from the first layer to the last."""
    shown = [error for error in result.errors.values() if 0 < error < math.inf]
    if not shown:
        return None
    least, most, names = min(shown), max(*shown, REQUIRED_RESOLUTION), list(result.errors)
    y, pitch = _LogAxis.over([least, most], BOTTOM, TOP), (RIGHT - LEFT) / len(names)
    blamed, upright = (
        {finding.argument for finding in result.findings},
        f"translate(10 {(TOP + BOTTOM) / 2}) rotate(-90)",
    )
    shapes = [
        tag("path", d="".join(f"M{LEFT} {at:.0f}H{RIGHT}" for at, _ in y.ticks()), class_="grid"),
        tag("g", *(tag("text", label, x=LEFT - 6, y=at + 4) for at, label in y.ticks()), text_anchor="end"),
        tag("text", "relative error", transform=upright, text_anchor="middle"),
        tag("text", _short(names[0]), x=LEFT, y=BOTTOM + 15),
        tag("text", _short(names[-1]) * (len(names) > 1), x=RIGHT, y=BOTTOM + 15, text_anchor="end"),
        tag("text", "parameters, in the order of the layers", x=(LEFT + RIGHT) / 2, y=HEIGHT - 5, text_anchor="middle"),
    ]
    for i, (name, error) in enumerate(result.errors.items()):
        x, height = LEFT + (i + 0.5) * pitch, y(max(error, least)) if error < math.inf else TOP
        kind = "blamed" if name in blamed else "confirmed" if name in result.resolution else "other"
        dot: dict[str, str | float] = {
            "cx": f"{x:.1f}",
            "cy": f"{height:.1f}",
            "r": min(max(pitch / 3, 1.5), 3) + (name in blamed),
        }
        shapes.append(tag("circle", tag("title", f"{name}: {error:.2g}"), **dot, class_=kind))
        if name in blamed:
            side = "end" if x > (LEFT + RIGHT) / 2 else "start"
            shapes.append(tag("text", _short(name), x=f"{x:.0f}", y=f"{height + 16:.0f}", text_anchor=side))
    caption = "The error in each parameter's gradient, as a share of the true gradient."
    return _figure(shapes, HEIGHT, caption + " A finding is red, and a confirmed parameter is green.")


def _short(name: str) -> str:
    return name if len(name) <= NAME_LENGTH else f"…{name[1 - NAME_LENGTH :]}"


def numbers(finding: Finding) -> dict[str, float]:
    """A finding's numbers by source, with the observed first and the expected last."""
    values = {finding.observed_by: finding.observed, **finding.evidence, finding.expected_by: finding.expected}
    return {source: value + 0.0 for source, value in values.items() if value is not None}


def _figure(shapes: list[Markup], height: int, caption: str) -> Markup:
    svg = tag("svg", *shapes, viewBox=f"0 0 {WIDTH} {height}", role="img", aria_label=caption)
    return tag("figure", svg, tag("figcaption", caption))


def _map_caption(shape: tuple[int, ...]) -> str:
    stacked = " The leading axes are stacked from top to bottom." * (len(shape) > 2)
    return f"The largest error in each block of the array, of shape {shape}, over the expected rounding.{stacked}"


def _map(blocks: tuple[tuple[float, ...], ...], shape: tuple[int, ...]) -> list[Markup]:
    columns = max(map(len, blocks))
    # One path for each shade, in units of a block, keeps a page of many findings small.
    paths = [""] * len(SHADES)
    for y, row in enumerate(blocks):
        x = 0
        for shade, run in groupby(bisect_right(SHADES, multiple) for multiple in row):
            length = len(list(run))
            if shade:
                paths[shade - 1] += f"M{x} {y}h{length}v1h-{length}z"
            x += length
    width, height = MAP_RIGHT - LEFT, MAP_BOTTOM - MAP_TOP
    place = f"translate({LEFT} {MAP_TOP}) scale({width / columns:.4f} {height / len(blocks):.4f})"
    shapes = [
        tag("g", *(tag("path", d=d, class_=f"shade shade-{i}") for i, d in enumerate(paths) if d), transform=place),
        tag("path", d=f"M{LEFT} {MAP_TOP}h{width}v{height}h-{width}z", class_="frame"),
        tag("text", "0", x=LEFT, y=MAP_TOP - 6),
        tag("text", str(shape[-1] - 1), x=MAP_RIGHT, y=MAP_TOP - 6, text_anchor="end"),
    ]
    for index, y in (([0] * len(shape[:-1]), MAP_TOP + 10), ([size - 1 for size in shape[:-1]], MAP_BOTTOM)):
        shapes.append(tag("text", ",".join(map(str, index[-2:])), x=LEFT - 6, y=y, text_anchor="end"))
    for i, multiple in enumerate(SHADES):
        top = MAP_TOP + 20 * i
        shapes.append(tag("path", d=f"M{MAP_RIGHT + 12} {top}h12v12h-12z", class_=f"shade shade-{i}"))
        shapes.append(tag("text", f"over {multiple}", x=MAP_RIGHT + 30, y=top + 10))
    return shapes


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
    scale = max(abs(value) for value in values.values() if math.isfinite(value))
    lengths = [value / scale if math.isfinite(value) else 0.0 for value in values.values()]
    low, high = min(0.0, *lengths), max(0.0, *lengths)
    unit = (WIDTH - 2) / (high - low)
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
