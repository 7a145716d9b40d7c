"""What the search for a line promises, whatever the framework."""

import inspect
from dataclasses import replace

import autograd.numpy as anp
import numpy as np
import pytest
from autograd import tracer
from autograd.extend import defvjp, primitive
from autograd.tracer import getval
from location_marks import patient

import gradconform
from gradconform.backends.autograd.adapter import Autograd
from gradconform.cases.reference import lost_buffer
from gradconform.diagnose.location import budget
from gradconform.run.runner import run_case

X = np.array([0.3, -1.1, 0.8])


def lossy(x):
    return anp.sin(x) * getval(x)


def without_places(result, why=""):
    start = why and f"No source line: the search for it {why}.\n"
    nowhere = dict.fromkeys(["location", "code", "operation"])
    findings = tuple(replace(found, advice=(start + found.advice).rstrip(), **nowhere) for found in result.findings)
    return replace(result, findings=findings)


@pytest.mark.parametrize("case", lost_buffer.CASES, ids=lambda case: case.id)
def test_a_lost_buffer_is_put_down_to_the_call_of_its_wrapper(case):
    lines, start = inspect.getsourcelines(case.build)
    with patient():
        findings = run_case(case, case.backends[0]).findings
    assert findings
    for finding in findings:
        file, line = finding.location.split(":")
        assert file == "lost_buffer.py"
        assert lines[int(line) - start].strip().startswith(("Wrapper.apply(", "wrapper("))


def test_the_report_shows_the_line():
    text = str(gradconform.check(lossy, X))
    assert f"test_location.py:{lossy.__code__.co_firstlineno + 1}   return anp.sin(x) * getval(x)" in text
    assert "Operation: getval" in text


def test_each_argument_gets_its_own_line():
    def fn(a, b):
        first = getval(a)
        second = getval(b)
        return first * second + 0 * a

    found = {finding.argument: finding.code for finding in gradconform.check(fn, X, X + 2).findings}
    assert found == {"a": "first = getval(a)", "b": "second = getval(b)"}


def test_a_pass_never_asks_for_a_locator(monkeypatch):
    asked = []
    monkeypatch.setattr(Autograd, "locator", lambda self: asked.append(self))
    assert gradconform.check(anp.sin, X).status == "pass"
    assert not asked
    assert gradconform.check(lossy, X).status == "fail"
    assert asked


def test_innocent_stops_are_not_blamed_for_a_fault_that_cannot_be_seen():
    def fn(x):
        weights = anp.exp(x - getval(anp.max(x)))
        return weights / anp.sum(weights) + (1.0 if x[0] == X[0] else anp.exp(x[0] - X[0]))

    (finding,) = gradconform.check(fn, X).findings
    assert (finding.kind, finding.location, finding.operation) == ("wrong-gradient", None, None)


def test_a_wrong_rule_whose_result_is_unused_is_not_blamed():
    @primitive
    def wrong(x):
        return 2 * x

    defvjp(wrong, lambda ans, x: lambda g: g)

    def fn(x):
        wrong(x)
        return lossy(x)

    assert gradconform.check(fn, X).findings[0].operation == "getval"


def test_a_stop_that_the_surrogate_does_not_account_for_is_blamed():
    assert gradconform.check(lossy, X, surrogate=lambda x: np.sin(x) * x).findings[0].operation == "getval"


def test_no_stop_is_blamed_where_the_function_departs_from_its_surrogate():
    result = gradconform.check(lossy, X, surrogate=anp.cos)
    assert result.status == "fail"
    assert result == without_places(result)


@pytest.mark.parametrize("error", [ImportError, RuntimeError])
def test_a_broken_locator_is_named_and_changes_nothing_else(monkeypatch, error):
    def broken(self):
        raise error("a private name has gone")

    located = gradconform.check(lossy, X)
    monkeypatch.setattr(Autograd, "locator", broken)
    why = f"cannot run on this function with {located.version} ({error.__name__}: a private name has gone)"
    assert gradconform.check(lossy, X) == without_places(located, why)


@pytest.mark.parametrize("limit", ["SECONDS", "MOST_OPERATIONS", "MOST_ENTRIES"])
def test_past_a_limit_the_verdict_stands_and_nothing_stays_patched(monkeypatch, limit):
    def patched():
        return tracer.new_box, vars(tracer.Box)["_value"], tracer.trace_stack.top

    before, located = patched(), gradconform.check(lossy, X)
    monkeypatch.setattr(budget, limit, 0)
    assert gradconform.check(lossy, X) == without_places(located, "passed its limit of time or size")
    assert patched() == before


def test_a_function_with_no_source_file_still_gets_its_line():
    scope = {"getval": getval}
    exec("def fn(x):\n    y = getval(x)\n    return x * y", scope)
    (finding,) = gradconform.check(scope["fn"], X).findings
    assert (finding.location, finding.code) == ("<string>:2", None)


def test_a_tape_is_searched_through_the_function_that_it_recorded():
    @primitive
    def double(x):
        return 2 * x

    defvjp(double, lambda ans, x: lambda g: g)
    (finding,) = gradconform.check(lambda x: anp.sin(double(x)), X, backend="autograd-tape").findings
    assert finding.operation.startswith("double, whose rule is at test_location.py:")
