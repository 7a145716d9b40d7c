import re

import numpy as np
import pytest
from problems import CLEAN, INSTALLED, PROBLEMS, Kit, is_right

import gradconform

LEFT_OPEN = re.compile(r"^The (function|first derivative) |jvp|JVP|forward-mode|^Tracer\w+Error|forward (mode|rule)")
TAKE_LONG = {
    "autograd": re.compile("chaos"),
    "torch": re.compile("chaos_at_the_limit"),
    "tensorflow": re.compile("chaos"),
    "tinygrad": re.compile("chaos|solver_rule_off|median_of_many"),
}


def verdicts():
    """jax compiles every operation, so only one problem in eight runs on it outside the slow tests."""
    for i, problem in enumerate(PROBLEMS):
        for name in problem.frameworks:
            is_slow = (name == "jax" and i % 8) or (name in TAKE_LONG and TAKE_LONG[name].search(problem.name))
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


@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.parametrize("framework", INSTALLED)
def test_stops_are_held_fixed_and_all_the_rest_is_judged(framework, dtype):
    kit = Kit(framework)

    def loss(factor):
        square = kit.elementwise(lambda x: x * x, lambda x: 2 * factor * x)
        return lambda q, r: kit.xp.sum(square(q - kit.stop(kit.xp.sin(q) * r)) + q * r)

    args, options = (np.array([0.3, 1.1, -0.6], dtype), np.array([0.9, -0.4, 1.7], dtype)), {"backend": framework}
    sound = gradconform.check(loss(1), *args, allow_detach=True, **options)
    assert sound, str(sound)
    assert "kit.py:" in sound.notes[0]
    assert gradconform.check(loss(1.01), *args, allow_detach=True, **options).findings[0].kind == "wrong-gradient"
    assert "allow_detach=True" in gradconform.check(loss(1), *args, **options).findings[0].advice
