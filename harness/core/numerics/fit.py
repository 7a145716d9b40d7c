"""A slope fitted to many values, which averages their rounding away where a ladder's few differences cannot."""

from collections.abc import Iterator

import numpy as np

from gradconform.core.numerics.ladder import LARGEST_STEP, RATIO, SAFETY
from gradconform.core.numerics.line import Line

PAIRS = 16  # Of values on either side of the point: four for each coefficient of the larger fit.
POWERS = np.array([1, 3, 5, 7])  # The even ones cancel between the two sides.
NODES = np.cos(np.linspace(0.0, np.pi / 2, PAIRS, endpoint=False))  # Chebyshev's, under which such a fit is stable.
WIDTHS = LARGEST_STEP * RATIO ** np.array([0.0, 1.0, -1.0, -2.0])  # The steps of a ladder where rounding matters least.


def fitted_slopes(line: Line) -> Iterator[tuple[float, float]]:
    """The slope of the line's last row and its bound, over each of a few intervals.

    They assume that the function is smooth all through the interval, so they may confirm a slope and never refute one.
    """
    design = NODES[:, None] ** POWERS
    inverse, smaller_inverse = np.linalg.pinv(design), np.linalg.pinv(design[:, :-1])
    for width in WIDTHS:
        rises = np.array([line(width * node)[-1] - line(-width * node)[-1] for node in NODES]) / 2
        coefficients = inverse @ rises
        residual = np.linalg.norm(rises - design @ coefficients) / np.sqrt(PAIRS - len(POWERS))
        # Values that are all rounded to the same number leave no residual, and are still off by up to half an ulp.
        noise = max(float(residual), line.epsilon * line.magnitude[-1] / np.sqrt(12 * 2))
        bound = SAFETY * noise * np.linalg.norm(inverse[0]) + abs(coefficients[0] - smaller_inverse[0] @ rises)
        if np.isfinite(bound):
            yield float(coefficients[0] / width), float(bound / width)
