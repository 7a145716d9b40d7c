"""A slope fitted to many values, which averages their rounding away where a ladder's few differences cannot."""

from collections.abc import Iterator

import numpy as np

from gradconform.core.numerics.ladder import LARGEST_STEP, RATIO, SAFETY
from gradconform.core.numerics.limits import HANDFUL
from gradconform.core.numerics.line import Line

POWERS = np.array([1, 3, 5, 7])  # The even ones cancel between the two sides.


def fitted_slopes(line: Line) -> Iterator[tuple[float, float]]:
    """The slope of the line's last row and its bound, over each of a few intervals.

    They assume that the function is smooth all through the interval, so they may confirm a slope and never refute one.
    """
    nodes = np.cos(np.linspace(0.0, np.pi / 2, HANDFUL, endpoint=False))  # Chebyshev's, under which a fit is stable
    design = nodes[:, None] ** POWERS
    inverse, smaller_inverse = np.linalg.pinv(design), np.linalg.pinv(design[:, :-1])
    for width in LARGEST_STEP * RATIO ** np.array([0.0, 1.0, -1.0, -2.0]):  # where rounding matters least
        rises = np.array([line(width * node)[-1] - line(-width * node)[-1] for node in nodes]) / 2
        coefficients = inverse @ rises
        residual = np.linalg.norm(rises - design @ coefficients) / np.sqrt(len(nodes) - len(POWERS))
        # Values that are all rounded to the same number leave no residual, and are still off by up to half an ulp.
        noise = max(float(residual), line.epsilon * line.magnitude[-1] / np.sqrt(12 * 2))
        bound = SAFETY * noise * np.linalg.norm(inverse[0]) + abs(coefficients[0] - smaller_inverse[0] @ rises)
        if np.isfinite(bound):
            yield float(coefficients[0] / width), float(bound / width)
