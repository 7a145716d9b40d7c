"""Holding a training step, as its caller runs it, to the form without `jit` whose gradient was judged."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from gradconform.core.contract.results import Finding
from gradconform.core.numerics.limits import BFLOAT16, ROUNDING_ULPS, WIDE_SAFETY

PROBE = "compiled step"
DIFFERS = "As you call it, the step changes {} in another way than it does with jit turned off."
ADVICE = "Look for something that jit keeps from its first trace, such as a global variable or a NumPy random number."


class Change(NamedTuple):
    """What a step does to one array of its state."""

    added: NDArray[np.float64]
    rounding: float  # the sum over the entries of one unit in the last place of the new array

    @classmethod
    def of(cls, before: Any, after: Any, epsilon: float) -> "Change":
        new = np.asarray(after).astype(np.float64)
        return cls(new - np.asarray(before).astype(np.float64), epsilon * _total(new))


Changes = Mapping[str, Change]


def differences(compiled: Changes, eager: Changes, jittered: Sequence[Changes]) -> Iterator[Finding]:
    """A compiler rounds in another way, which Adam turns into a whole update where a gradient is almost zero.

    So an array may differ as it does in `jittered`, the steps from parameters that were moved as 16 bits round them.
    """
    for path, (expected, rounding) in eager.items():
        observed = compiled[path].added
        noise = max(BFLOAT16 * _total(expected), *(_total(one[path].added - expected) for one in jittered))
        if _total(observed - expected) > WIDE_SAFETY * noise + ROUNDING_ULPS * rounding:
            index = tuple(map(int, np.unravel_index(np.nanargmax(np.abs(observed - expected)), observed.shape)))
            yield Finding(
                kind="wrong-value",
                message=DIFFERS.format(path),
                argument=path,
                index=index,
                observed=float(observed[index]),
                expected=float(expected[index]),
                observed_by="change with jit",
                expected_by="change without jit",
                advice=ADVICE,
            )


def _total(values: NDArray[np.float64]) -> float:
    return float(np.nansum(np.abs(values)))
