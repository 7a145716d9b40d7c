"""What all the recorded values of an argument have in common. That is taken for a part of the function's domain."""

from collections import defaultdict
from collections.abc import Callable, Iterable
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

from gradconform.sweep.call import Call

Values = NDArray[Any]
TOLERANCE = 1e-4  # Tests write unit vectors and rotations to four decimals.
QUATERNION = 4


def is_square(values: Values) -> bool:
    return values.ndim > 1 and values.shape[-1] == values.shape[-2] > 1


def _is_close(a: Any, b: Any) -> bool:
    return bool(np.allclose(a, b, rtol=0, atol=TOLERANCE * np.abs(b).max()))


def _is_symmetric(values: Values) -> bool:
    return is_square(values) and _is_close(values, values.swapaxes(-1, -2))


def _is_hermitian(values: Values) -> bool:
    return is_square(values) and np.iscomplexobj(values) and _is_close(values, values.swapaxes(-1, -2).conj())


def _is_orthogonal(values: Values) -> bool:
    if values.ndim < 2 or values.shape[-1] > values.shape[-2]:
        return False
    return _is_close(values.swapaxes(-1, -2).conj() @ values, np.eye(values.shape[-1]))


def _is_unit(part: slice, values: Values) -> bool:
    return values.ndim > 0 and values.shape[-1] > 1 and _is_close(np.linalg.norm(values[..., part], axis=-1), 1.0)


def _is_distribution(values: Values) -> bool:
    return values.ndim > 0 and values.shape[-1] > 1 and values.real.min() >= 0 and _is_close(values.sum(-1), 1.0)


def _is_homogeneous(values: Values) -> bool:
    return is_square(values) and _is_close(values[..., -1, :], np.eye(values.shape[-1])[-1])


SYMMETRIC, HERMITIAN = "symmetric", "Hermitian"
UNITS = {  # A pose keeps a unit quaternion or complex number beside its translation.
    "unit": slice(None),
    **{f"has a unit quaternion at {start}": slice(start, start + QUATERNION) for start in (0, 3)},
    "starts with a unit complex number": slice(2),
}
TRAITS: dict[str, Callable[[Values], bool]] = {
    SYMMETRIC: _is_symmetric,
    HERMITIAN: _is_hermitian,
    "orthogonal": _is_orthogonal,
    "sums to one": _is_distribution,
    "homogeneous": _is_homogeneous,
    **{name: partial(_is_unit, part) for name, part in UNITS.items()},
}


class Traits:
    """Those of each argument of one function, by its path."""

    def __init__(self, calls: Iterable[Call]) -> None:
        self._values: dict[str, list[Values]] = defaultdict(list)
        self.tracked: set[str] = set()  # those that required a gradient in some call
        self._known: dict[str, set[str]] = {}
        for array in (call.arrays[i] for call in calls for i in call.floating):
            self._values[array.path].append(array.values)
            self.tracked |= {array.path} if array.form.is_tracked else set()

    def of(self, path: str) -> set[str]:
        """Zeros, ones and identities have many traits by chance, so some other value must have them too."""
        if path not in self._known:
            values = self._values[path]
            is_telling = any(not np.isin(one, (0, 1)).all() and (one != one.flat[0]).any() for one in values)
            self._known[path] = {name for name, holds in TRAITS.items() if is_telling and all(map(holds, values))}
        return self._known[path]

    def allow(self, call: Call, positions: Iterable[int]) -> bool:
        """Whether these arrays of a call that we have made still have their traits."""
        arrays = [call.arrays[i] for i in positions]
        return all(TRAITS[name](one.values) for one in arrays for name in self.of(one.path))
