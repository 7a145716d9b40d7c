"""The wild suite: every fault is on record, and those that are quick to check still show."""

import pytest

from gradconform.planning.discovery import load_suite
from gradconform.planning.environment import current_environment
from gradconform.planning.expectations.judge import Judge, shipped_entries
from gradconform.planning.plan import Origin
from gradconform.run.runner import run_case

CASES = {case.id: case for case in load_suite("wild")}  # the plugin would collect a list of cases as tests
SLOW = ("diffrax", "inductor", "rotvec", "eigh", "svd", "betaln", "odeint")  # each takes seconds


def test_each_case_has_a_role_a_summary_and_an_expectation():
    expected = {name for entry in shipped_entries("wild") for name in entry.cases.texts}
    assert expected == {case.id for case in CASES.values()}
    assert {case.role for case in CASES.values()} == {"framework-bug", "documented-trap"}
    assert all(case.summary and case.must_find is None for case in CASES.values())


def test_a_documented_trap_names_its_document():
    assert all(case.source.startswith("https://") for case in CASES.values() if case.role == "documented-trap")


@pytest.mark.parametrize(
    "case", [case for case in CASES.values() if not any(word in case.id for word in SLOW)], ids=lambda case: case.id
)
def test_fault_still_shows(case):
    judge, result = Judge([], current_environment().packages), run_case(case, case.backends[0])
    if result.status == "unsupported" or judge.entry_for(result, Origin(suite="wild")) is None:
        pytest.skip(result.reason or f"the fault is not on record for {result.version}")
    assert judge.record(result, Origin(suite="wild")).outcome == "expected", str(result)
