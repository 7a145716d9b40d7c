"""The memory check: what it calls a leak, and what it must not."""

import functools
import gc
import tracemalloc
from collections import deque

import numpy as np
import pytest

import gradconform
from gradconform.cases.reference.native import FRAMEWORKS, with_rule
from gradconform.run.runner import run_case

pytestmark = pytest.mark.slow

X = np.linspace(0.5, 1.5, 100)
HISTORY = {}


def run(fn, backend="autograd", **options):
    return run_case(gradconform.case(**{"checks": "memory-leak", **options})(lambda: (fn, (X,))), backend)


def squaring(keep, framework="autograd"):
    """x * x, whose forward pass hands a new array of 800 bytes to `keep`."""

    def forward(x):
        keep(x + 1)
        return x * x

    return with_rule(framework, forward, lambda g, x: (2 * x * g,))


@pytest.mark.parametrize("framework", FRAMEWORKS)
def test_a_leak_is_reported_in_bytes_per_call_with_its_holder(framework):
    seen = []
    [finding] = run(squaring(lambda array: seen.append(array), framework), framework).findings
    assert (finding.kind, finding.observed) == ("memory-leak", X.nbytes)
    assert "list `seen`" in finding.message


@pytest.mark.parametrize("framework", FRAMEWORKS)
def test_a_cache_that_stops_growing_is_no_leak(framework):
    result = run(squaring(deque(maxlen=100).append, framework), framework)
    assert result.status == "pass"
    assert "memory-leak" in result.checked


def test_a_large_bounded_cache_is_no_leak():
    cache = functools.lru_cache(maxsize=1024)(lambda key: np.ones(10))
    assert run(squaring(lambda _: cache(object()))).status == "pass"


def test_a_global_dict_of_arrays_is_named():
    [finding] = run(squaring(lambda array: HISTORY.update({len(HISTORY): array}))).findings
    HISTORY.clear()
    assert "dict `HISTORY`" in finding.message


def test_one_array_that_grows_is_a_leak():
    log = {"values": np.zeros(0)}
    [finding] = run(squaring(lambda array: log.update(values=np.append(log["values"], array[0])))).findings
    assert finding.observed == 8


def test_a_torch_graph_that_no_python_object_holds_is_a_leak():
    state = {"total": 0}

    def logged(x):
        state["total"] = state["total"] + x.exp().sum()  # the graph saves the result of exp
        return x * x

    [finding] = run(logged, "torch").findings
    assert finding.kind == "memory-leak"
    assert finding.observed >= X.nbytes


def test_garbage_and_plain_numbers_are_no_leak():
    numbers = []

    def keep(array):
        cycle = [array]
        cycle.append(cycle)
        numbers.append(float(array[0]))

    assert run(squaring(keep)).status == "pass"


def test_it_is_on_for_cases_and_off_for_check():
    leaking = squaring([].append)
    assert gradconform.check(leaking, X).status == "pass"
    assert gradconform.check(leaking, X, checks=["default", "memory-leak"]).findings[0].kind == "memory-leak"
    assert "memory-leak" in run(lambda x: x * x, checks=None).checked


def test_a_wrong_gradient_does_not_hide_a_leak():
    kept = []
    wrong = with_rule("autograd", lambda x: kept.append(x + 1) or x * x, lambda g, x: (3 * x * g,))
    kinds = [finding.kind for finding in run(wrong).findings]
    assert (kinds[0], kinds[-1]) == ("wrong-gradient", "memory-leak")


def test_a_cache_that_spoils_results_is_reported_once():
    kept = []
    drifting = with_rule("autograd", lambda x: kept.append(x + 1) or x * x, lambda g, x: (len(kept) * x * g,))
    assert [finding.kind for finding in run(drifting).findings] == ["cache-leak"]


def test_the_process_is_left_as_it_was():
    run(lambda x: x * x)
    assert gc.isenabled()
    assert not tracemalloc.is_tracing()
    tracemalloc.start()
    run(lambda x: x * x)
    assert tracemalloc.is_tracing()
    tracemalloc.stop()
