"""The reproductions give their threads' own wrong numbers. Plain `pytest` runs the suite itself."""

import numpy as np
import pytest

from gradconform.cases import reference
from gradconform.cases.reference.native import FRAMEWORKS
from gradconform.run.registry import load_backend

CASES = {case.id: case for case in reference.cases()}


def pull(name, framework, cotangents):
    """The value, and the gradients from one pullback, without any of the checks."""
    case, backend = CASES[f"reference/{name}/{framework}"], load_backend(framework)

    def native(arrays):
        return tuple(backend.from_numpy(np.array(array, float), "float64") for array in arrays)

    with backend.float64():
        fn, args = case(backend.xp)
        if case.first_at:
            fn(*native(case.first_at))
        (y,), pullback = backend.vjp(lambda *xs: (fn(*xs),), native(args))
        rows = [[backend.to_numpy(g).tolist() for g in pullback(native([cotangent]))] for cotangent in cotangents]
        return backend.to_numpy(y).tolist(), rows


@pytest.mark.parametrize("framework", FRAMEWORKS)
def test_thread_a_has_the_right_value_and_a_zero_pullback(framework):
    assert pull("lost-buffer", framework, [[2, 3]]) == ([0.5, -2], [[[0, 0], [0, 0, 0, 0]]])


@pytest.mark.parametrize("framework", ["torch", "autograd"])
def test_thread_b_has_the_recorded_value_and_the_right_gradients(framework):
    assert pull("stale-side-buffer", framework, [[-4]]) == ([16], [[[-8], -16]])


@pytest.mark.parametrize("framework", FRAMEWORKS)
def test_thread_c_loses_every_row_after_the_first(framework):
    assert pull("consumed-cache", framework, np.eye(3))[1] == [[[6, 0, 0], 2], [[0, 0, 0], 0], [[0, 0, 0], 0]]


def test_every_case_is_linked_and_described():
    assert len({case.source for case in CASES.values()}) == 5
    assert all(case.source.startswith("https://github.com/") and case.summary for case in CASES.values())
    assert all((case.role == "reproduction") == bool(case.must_find) for case in CASES.values())
