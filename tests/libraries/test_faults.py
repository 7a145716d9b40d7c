"""Each library fault of the wild suite, confirmed with only the framework and differences of plain values.

`tox -e libraries` installs the releases that have them.
"""

import jax
import numpy as np
import pytest
import torch

from gradconform.cases.programs import define
from gradconform.cases.wild import libraries
from gradconform.planning.expectations.judge import shipped_entries

CASES = {case.id: case for case in libraries.CASES}
ORDERS = {name: 1 + ("wrong-second-order" in one.kinds) for one in shipped_entries("wild") for name in one.cases.texts}
STEP = 1e-3


def derivatives(case):
    """A weighted sum of the outputs along a random line, and its first two derivatives at 0 by reverse mode."""
    (backend,), (x,), rng = case.backends, case.build.arguments.values(), np.random.default_rng(0)
    fn, direction = define(case.build.code(backend), backend)["fn"], rng.uniform(0.5, 1, x.shape)
    direction *= rng.choice([-1, 1], x.shape)
    array = torch.as_tensor if backend == "torch" else jax.numpy.asarray
    weights = array(rng.uniform(0.5, 1.5, fn(array(x)).shape))

    def along(t):
        return (weights * fn(array(x) + t * array(direction))).sum()

    if backend == "jax":
        return along, jax.grad(along)(0.0), jax.grad(jax.grad(along))(0.0)
    zero, functional = torch.zeros((), dtype=torch.float64), torch.autograd.functional
    return along, functional.jacobian(along, zero), functional.hessian(along, zero)


@pytest.mark.parametrize("name", CASES)
def test_the_function_is_smooth_and_its_derivative_is_wrong(name):
    with jax.enable_x64():
        along, slope, curvature = derivatives(CASES[name])
        y = {k: along(k * STEP).item() for k in range(-3, 4)}
    slopes = [side * (4 * y[side] - y[2 * side] - 3 * y[0]) / (2 * STEP) for side in (1, -1)]
    curvatures = [(2 * y[0] - 5 * y[side] + 4 * y[2 * side] - y[3 * side]) / STEP**2 for side in (1, -1)]
    observed, (right, from_the_left) = (slope, slopes) if ORDERS[name] == 1 else (curvature, curvatures)
    assert right == pytest.approx(from_the_left, rel=1e-3, abs=1e-4)
    assert float(observed) != pytest.approx(right, rel=0.05, abs=1e-3)
    if ORDERS[name] == 2:
        assert float(slope) == pytest.approx(slopes[0], rel=1e-3, abs=1e-4)
