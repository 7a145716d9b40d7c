"""A finding's picture: its error over the array or against step size, or else its numbers as bars."""

import math
from bisect import bisect_right
from collections.abc import Mapping
from itertools import groupby

from gradconform.core.contract.results import Finding
from gradconform.reports.markup import Markup, tag
from gradconform.reports.plots import HEIGHT, PLOT, WIDTH, Box, LogAxis, figure, index_ticks

BAR_PITCH, BAR_HEIGHT = 38, 12
SHADES = (3, 10, 30, 100)  # the multiples of the expected rounding at which a block of the map turns darker
MAP_HEIGHT, STRIP_HEIGHT = 190, 36  # of the frame, for a matrix and for a single row
KEY_HEIGHT, KEY_PITCH = 84, 84  # the room under the frame for its axis and the key, and the width of one shade's entry


def picture(finding: Finding) -> Markup | None:
    """A figure with its caption, or None for a finding with nothing to draw."""
    if finding.shape and any(finding.error_map):
        return _map(finding.error_map, finding.shape)
    points = sorted(point for point in finding.curve if all(0 < value < math.inf for value in point))
    if len(points) > 1:
        caption = f"Distance from {finding.observed_by} to the central difference at each step. "
        return figure(_curve(points, finding.bound), HEIGHT, caption + "For a right derivative it dips towards zero.")
    values = numbers(finding)
    if any(0 < abs(value) < math.inf for value in values.values()):
        return figure(_bars(values), BAR_PITCH * len(values), "The numbers, to one scale.")
    return None


def numbers(finding: Finding) -> dict[str, float]:
    """A finding's numbers by source, with the observed first and the expected last."""
    values = {finding.observed_by: finding.observed, **finding.evidence, finding.expected_by: finding.expected}
    return {source: value + 0.0 for source, value in values.items() if value is not None}


def _map(blocks: tuple[tuple[float, ...], ...], shape: tuple[int, ...]) -> Markup:
    leading, rows, columns = shape[:-1], math.prod(shape[:-1]), shape[-1]
    down = index_ticks(leading) if leading else []
    box = PLOT.beside([label for _, label in down])._replace(
        bottom=PLOT.top + (MAP_HEIGHT if leading else STRIP_HEIGHT)
    )
    stretch = f"translate({box.left} {box.top}) scale({box.width / columns:.6g} {box.height / rows:.6g})"
    row_name = f"index on axes 0 to {len(leading) - 1}" if len(leading) > 1 else "row (axis 0)" * len(leading)
    column_name = f"column (axis {len(leading)})" if leading else "entry"
    shapes = [
        tag("g", *_shaded(blocks, rows, columns), transform=stretch),
        tag("path", d=f"M{box.left} {box.top}H{box.right}V{box.bottom}H{box.left}z", class_="frame"),
        box.x_axis([(box.x(share), label) for share, label in index_ticks([columns])], column_name),
        box.y_axis([(box.y(share), label) for share, label in down], row_name),
        _shade_key(box),
    ]
    return figure(shapes, box.bottom + KEY_HEIGHT, f"The largest error in each block of the array, of shape {shape}.")


def _shaded(blocks: tuple[tuple[float, ...], ...], rows: int, columns: int) -> list[Markup]:
    """The blocks, in units of an entry. One path for each shade keeps a page of many findings small."""
    paths = [""] * len(SHADES)
    for y, row in enumerate(blocks):
        top, bottom, x = y * rows // len(blocks), (y + 1) * rows // len(blocks), 0
        for shade, run in groupby(bisect_right(SHADES, multiple) for multiple in row):
            start, x = x, x + len(list(run))
            left, right = start * columns // len(row), x * columns // len(row)
            if shade:
                paths[shade - 1] += f"M{left} {top}H{right}V{bottom}H{left}z"
    return [tag("path", d=d, class_=f"shade shade-{shade}") for shade, d in enumerate(paths) if d]


def _shade_key(box: Box) -> Markup:
    top = box.bottom + KEY_HEIGHT - 16
    parts = [tag("text", "error, in multiples of the expected rounding", x=1, y=top - 7)]
    for shade, multiple in enumerate(SHADES):
        left = 1 + shade * KEY_PITCH
        parts.append(tag("path", d=f"M{left} {top}h12v12h-12z", class_=f"shade shade-{shade}"))
        parts.append(tag("text", f"over {multiple}\N{MULTIPLICATION SIGN}", x=left + 16, y=top + 10))
    return tag("g", *parts, class_="key")


def _curve(points: list[tuple[float, float]], bound: float | None) -> list[Markup]:
    bounds = [bound] if bound and 0 < bound < math.inf else []
    x = LogAxis.over([step for step, _ in points], PLOT.left, PLOT.right)
    y = LogAxis.over([distance for _, distance in points] + bounds, PLOT.bottom, PLOT.top)
    line = " ".join(f"{x(step):.0f},{y(distance):.0f}" for step, distance in points)
    shapes = [
        PLOT.x_axis(x.ticks(), "step size", has_grid=True),
        PLOT.y_axis(y.ticks(), "distance", has_grid=True),
        tag("polyline", points=line, class_="curve"),
    ]
    for level in map(y, bounds):
        shapes.append(tag("path", d=f"M{PLOT.left} {level:.0f}H{PLOT.right}", class_="bound"))
        shapes.append(tag("text", "error bound of the reference", x=PLOT.right - 4, y=level - 5, text_anchor="end"))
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
