"""The error of each parameter in a watched step, as a plot in the order of the layers and as a table."""

import math
from collections import Counter
from typing import NamedTuple

from gradconform.core.contract.results import Result
from gradconform.core.numerics.limits import REQUIRED_RESOLUTION
from gradconform.reports.markup import Markup, tag
from gradconform.reports.plots import HEIGHT, PLOT, LogAxis, figure, index_ticks
from gradconform.reports.run import plural


class Standing(NamedTuple):
    """What became of a parameter."""

    words: str
    colour: str


# In the order in which they are drawn, so that nothing covers a finding.
STANDINGS = CONFIRMED, UNCONFIRMED, BLAMED = (
    Standing("confirmed", "green"),
    Standing("wrong or undecided", "yellow"),
    Standing("named in a finding", "red"),
)


class Parameter(NamedTuple):
    position: int
    name: str
    error: float
    standing: Standing


def errors_by_layer(result: Result) -> Markup | None:
    """The plot, its key and the table, or None for a result that has no such errors."""
    blamed = {finding.argument for finding in result.findings}
    parameters = [
        Parameter(
            at, name, error, BLAMED if name in blamed else CONFIRMED if name in result.resolution else UNCONFIRMED
        )
        for at, (name, error) in enumerate(result.errors.items())
    ]
    return tag("section", _plot(parameters), _key(parameters), _table(parameters)) if parameters else None


def _plot(parameters: list[Parameter]) -> Markup:
    measured = [one.error for one in parameters if 0 < one.error < math.inf]
    y = LogAxis.over([*measured, REQUIRED_RESOLUTION], PLOT.bottom, PLOT.top)
    across = [(PLOT.x(share), label) for share, label in index_ticks([len(parameters)])]
    shapes = [
        PLOT.y_axis(y.ticks(), "relative error", has_grid=True),
        PLOT.x_axis(across, "parameter, in the order of the layers"),
    ]
    radius = min(max(PLOT.width / len(parameters) / 3, 1.5), 3)
    for position, name, error, standing in sorted(parameters, key=lambda one: STANDINGS.index(one.standing)):
        x = PLOT.x((position + 0.5) / len(parameters))
        height = PLOT.bottom if error == 0 else y(error) if error < math.inf else PLOT.top
        title, size = tag("title", f"{name}: {error:.2g}"), 4.5 if standing is BLAMED else radius
        shapes.append(tag("circle", title, cx=x, cy=height, r=size, class_=f"gc-{standing.colour}"))
    caption = "The error in each parameter's gradient, as a share of the true gradient."
    if len(measured) < len(parameters):
        caption += " An error of zero lies on the lower edge, and one that is not finite on the upper edge."
    return figure(shapes, HEIGHT, caption)


def _key(parameters: list[Parameter]) -> Markup:
    counts = Counter(one.standing for one in parameters)
    blamed = ", ".join(f"{one.name} (number {one.position})" for one in parameters if one.standing is BLAMED)
    lines = [
        tag("div", _dot(standing), f" {counts[standing]:,} {standing.words}", f": {blamed}" * (standing is BLAMED))
        for standing in reversed(STANDINGS)
        if counts[standing]
    ]
    return tag("div", *lines)


def _table(parameters: list[Parameter]) -> Markup:
    rows = [
        tag(
            "tr",
            tag("td", str(position), class_="gc-number"),
            tag("td", _dot(standing), f" {error:.1e}", class_="gc-number"),
            tag("td", name),
        )
        for position, name, error, standing in parameters
    ]
    return tag("details", tag("summary", f"List the {plural(len(rows), 'parameter')}"), tag("table", *rows))


def _dot(standing: Standing) -> Markup:
    return tag("span", "●", class_=f"gc-dot gc-{standing.colour}", title=standing.words)
