import re

import pytest
from problems import CLEAN, PROBLEMS, Kit, is_right

import gradconform

LEFT_OPEN = re.compile(r"^The (function|first derivative) |jvp|JVP|forward-mode|^Tracer\w+Error|forward (mode|rule)")
TAKE_MINUTES = {
    "tensorflow": re.compile("chaos"),
    "tinygrad": re.compile("chaos|solver_rule_off|median_of_many"),
}


def verdicts():
    """jax compiles every operation, so only one problem in eight runs on it outside the slow tests."""
    for i, problem in enumerate(PROBLEMS):
        for name in problem.frameworks:
            is_slow = (name == "jax" and i % 8) or (name in TAKE_MINUTES and TAKE_MINUTES[name].search(problem.name))
            marks = [pytest.mark.slow] if is_slow else []
            yield pytest.param(problem, name, id=f"{problem.name}-{name}", marks=marks)


@pytest.mark.parametrize(("problem", "framework"), list(verdicts()))
def test_verdict(problem, framework):
    kit = Kit(framework)
    with kit.backend.float64():
        fn, args = problem.build(kit)
        result = gradconform.check(fn, *args, backend=framework)
    if result.reason == f"{framework} has no complex128" or result.reason == f"{framework} has no complex64":
        pytest.skip(result.reason)
    label = problem.labels.get(framework, problem.label)
    assert is_right(label, result), str(result)
    if label == CLEAN:
        assert {"repeat", "value", "history: pullback reuse", "reverse"} <= set(result.checked), str(result)
        assert max(result.resolution.values()) <= 0.1
        # A later derivative may be left open only for a cause that lies with the problem or the framework.
        for probe in {"forward", "reverse-over-reverse"} - set(result.checked):
            assert LEFT_OPEN.search(result.not_checked[probe]), str(result)
