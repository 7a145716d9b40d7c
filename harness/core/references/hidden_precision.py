"""Telling when float32 code rounds to fewer bits inside, as TF32 matrix units and 16-bit kernels do.

Types do not show that, so it is measured. Rounding comes out afresh at each nearby input, whereas a mistake in the
code changes smoothly, and a second difference of the error leaves only the first.
"""

from collections.abc import Callable

import numpy as np

from gradconform.core.binding.space import Space
from gradconform.core.contract.errors import Refusal
from gradconform.core.numerics.limits import BFLOAT16, FLOAT32
from gradconform.core.protocols.vectors import Vector, finite, random_weights

TF32 = 2.0**-9  # It keeps ten bits. Some hardware cuts off the rest, which doubles the error of rounding to them.
ROUGH = 0.5  # Of the error. The second difference of pure noise is 2.4 times it, and that of a mistake next to none.


def hidden_epsilon(
    error_at: Callable[[Vector], Vector],
    inputs: Space,
    outputs: Space,
    point: Vector,
    results: tuple[Vector, Vector],
    rng: np.random.Generator,
) -> float:
    """The epsilon of the coarser arithmetic whose noise this error is, or 0 if it is no such noise.

    `results` are the two results at the point, and `error_at` gives their difference elsewhere.
    """
    if max(inputs.epsilon, outputs.epsilon) != FLOAT32:
        return 0.0
    error, move = finite(results[0] - results[1]), BFLOAT16 * finite(point) * random_weights(rng, len(point))
    try:
        above, below = (finite(error_at(inputs.rounded(point + sign * move))) for sign in (1, -1))
    except Refusal:
        return 0.0
    second, shares = above + below - 2 * error, [0.0]
    for span in outputs.spans:
        expected = np.abs(finite(results[1][span]))
        # Medians, since a mistake that is confined to a region may jump at the edge of it.
        if (live := expected > 0).any():
            typical, noise, size = (np.median(np.abs(part[live])) for part in (error[span], second[span], expected))
            if noise > ROUGH * typical:
                shares.append(float(noise / size))
    share = max(shares)
    # Each type takes the shares that are nearer to its own epsilon than to the next one's, on a logarithmic scale.
    return 0.0 if share < np.sqrt(FLOAT32 * TF32) else TF32 if share < np.sqrt(TF32 * BFLOAT16) else BFLOAT16
