import pytest
from problems import PROBLEMS, Kit, is_right

import gradconform


@pytest.mark.parametrize(
    ("problem", "framework"),
    [pytest.param(p, name, id=f"{p.name}-{name}") for p in PROBLEMS for name in p.frameworks],
)
def test_verdict(problem, framework):
    kit = Kit(framework)
    with kit.backend.float64():
        fn, args = problem.build(kit)
        result = gradconform.check(fn, *args, backend=framework)
    assert is_right(problem.label, result), str(result)
