"""Reproducers run alone, and print an observed answer that differs from the right one."""

import subprocess
import sys
from dataclasses import replace

import numpy as np
import pytest

from gradconform.core.contract.errors import UsageError
from gradconform.reproducers import write_reproducers
from gradconform.run.loading import load_suite
from gradconform.run.runner import run_case

CASES = {case.id: case for suite in ("ops", "wild") for case in load_suite(suite)}
ALONE = "import runpy, sys; sys.modules['gradconform'] = None; runpy.run_path(sys.argv[1])"


def failure(name, backend="autograd"):
    result = run_case(CASES[name], backend)
    if result.status == "pass":
        pytest.skip(f"{result.version} does not have this fault")
    return result


def answers(name, backend, folder):
    (path,), left_out = write_reproducers([failure(name, backend)], folder)
    assert not left_out
    lines = subprocess.check_output([sys.executable, "-c", ALONE, path], text=True).splitlines()
    assert [line.partition(":")[0] for line in lines] == ["observed", "right"]
    return [line.partition(":")[2].strip() for line in lines]


@pytest.mark.parametrize(
    ("name", "backend", "observed", "right"),
    [
        ("wild/autograd-prod-zero-factor", "autograd", np.nan, 6.0),
        ("wild/autograd-sum-initial-tangent", "autograd", 6.0, 1.0),
        ("ops/expm1/tail", "autograd", 0.0, np.exp(-40)),
        ("wild/torch-binomial-even-odds", "torch", 0.0, -1.25),
        ("wild/jax-ldexp-at-zero", "jax", 1.0, 8.0),
        ("ops/diff/1,-1,2.5", "autograd", -2.5, 0.0),
    ],
)
def test_script_prints_both_numbers(name, backend, observed, right, tmp_path):
    numbers = [float(text) for text in answers(name, backend, tmp_path)]
    assert numbers == pytest.approx([observed, right], rel=1e-6, abs=0, nan_ok=True)


def test_wrong_shape_is_printed(tmp_path):
    assert answers("wild/autograd-norm-keepdims-shape", "autograd", tmp_path) == ["float64 (2, 2, 2)", "float64 (2, 2)"]


def test_wrong_shape_of_a_tangent_is_printed(tmp_path):
    assert answers("ops/sort/shape=3x3", "autograd", tmp_path) == ["float64 (3, 3, 3)", "float64 (3, 3)"]


def test_slope_beside_a_pole_is_shown_on_its_own_scale(tmp_path):
    observed, right = map(float, answers("ops/binary_cross_entropy/1-BITS,shape=4,near-zero", "torch", tmp_path))
    assert abs(observed) < 1e-3
    assert right == pytest.approx(-0.25)


def test_history_is_replayed(tmp_path):
    observed, right = answers("wild/const-graph-stale-constant", "autograd", tmp_path)
    assert (observed, right) == ("{'value': 2.0, 'gradients': [2.0]}", "{'value': 3.0, 'gradients': [3.0]}")


def test_finding_that_does_not_reproduce_gets_no_script(tmp_path):
    invented = replace(failure("ops/sum/where=CUBE_MASK"), case="ops/sum/ordinary")
    written, (line,) = write_reproducers([invented], tmp_path)
    assert not written
    assert "no short script shows it" in line


def test_only_failures_of_built_in_cases_get_scripts(tmp_path):
    users = replace(failure("ops/sum/where=CUBE_MASK"), role="user")
    written, left_out = write_reproducers([users, run_case(CASES["ops/sin/zero"], "autograd")], tmp_path)
    assert (written, left_out) == ([], ["ops/sum/where=CUBE_MASK on autograd: it is not a built-in case"])


def test_names_that_collide_keep_both_scripts(tmp_path):
    written, _ = write_reproducers([failure("ops/sum/where=CUBE_MASK")] * 2, tmp_path)
    assert len(set(written)) == len(list(tmp_path.iterdir())) == 2


def test_folder_that_cannot_be_made_is_named(tmp_path):
    (tmp_path / "file").touch()
    with pytest.raises(UsageError, match="file cannot be written"):
        write_reproducers([], tmp_path / "file")
