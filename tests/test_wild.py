"""The wild suite: every fault is on record, and those that are quick to check still show on the pinned frameworks."""

import sys
from collections import Counter

import pytest

from gradconform.planning.environment import current_environment
from gradconform.planning.expectations.judge import Judge, shipped_entries
from gradconform.planning.plan import Origin
from gradconform.run.loading import load_suite
from gradconform.run.runner import run_case

CASES = {case.id: case for case in load_suite("wild")}  # the plugin would collect a list of cases as tests
SLOW = ("diffrax", "inductor", "rotvec", "eigh", "svd", "betaln", "odeint")  # each takes seconds
QUICK = [name for name in CASES if CASES[name].role != "library-bug" and not any(word in name for word in SLOW)]
LEAST_SHOWN = {"torch": 15, "jax": 5, "autograd": 10}


@pytest.fixture(scope="module")
def judge():
    return Judge([], current_environment().packages)


def test_each_case_has_a_role_a_summary_and_an_expectation():
    expected = {name for entry in shipped_entries("wild") for name in entry.cases.texts}
    assert expected == {case.id for case in CASES.values()}
    assert {case.role for case in CASES.values()} == {"framework-bug", "library-bug", "documented-trap"}
    assert all(case.summary and case.must_find is None for case in CASES.values())


def test_a_documented_trap_names_its_document():
    assert all(case.source.startswith("https://") for case in CASES.values() if case.role == "documented-trap")


@pytest.mark.parametrize("name", QUICK)
def test_fault_still_shows(name, judge):
    result = run_case(CASES[name], CASES[name].backends[0])
    assert result.status == "fail", str(result)
    assert judge.record(result, Origin(suite="wild")).outcome == "expected", str(result)


def test_each_framework_has_its_share_of_the_faults_that_are_run():
    counts = Counter(CASES[name].backends[0] for name in QUICK)
    assert all(counts[backend] >= least for backend, least in LEAST_SHOWN.items()), counts


def test_the_fault_of_a_library_that_is_not_installed_is_unsupported(monkeypatch):
    monkeypatch.setitem(sys.modules, "roma", None)
    assert run_case(CASES["wild/roma-rotvec-hessian"], "torch").status == "unsupported"
