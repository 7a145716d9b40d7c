"""A quick slice of the random programs that `benchmarks/mutants.py` scores."""

from dataclasses import replace

import mutants
import numpy as np
import pytest
from mutation.frameworks import FRAMEWORKS
from mutation.functions import build
from mutation.labels import label, problem

from gradconform import check

SEED = 0
# Those on torch take in every precision. jax compiles each operation, so it gets one short program.
SLICE = [*(("torch", index) for index in range(29, 37)), ("torch", 2), ("jax", 246)]


@pytest.mark.parametrize(("framework", "index"), SLICE)
def test_no_false_pass_and_no_false_alarm(framework, index):
    fw = FRAMEWORKS[framework]()
    with fw.float64():
        program, labelled = problem(fw, SEED, index)
        row = mutants.judge(mutants.our_status, fw, program, labelled)
    caught = ("fail",) if labelled.resolvable else ("fail", "inconclusive")
    replay = f"python benchmarks/mutants.py --backend {framework} --show {SEED}-{index}"
    assert row.clean == "pass", replay
    assert row.mutant in caught, replay


@pytest.mark.parametrize(
    "where",
    [(123006, 220), (7002, 285), (123006, 236), (9102, 45)],
    ids=["saturated tanh", "recurrence", "uniform softmax", "steep softmax"],
)
def test_rounding_that_stays_the_same_at_nearby_inputs_is_not_a_wrong_second_derivative(where):
    fw = FRAMEWORKS["torch"]()
    program = problem(fw, *where)[0]
    (sound, args), (faulty, same_args) = (build(fw, program, version) for version in ("clean", "mutant"))
    assert [check(sound, *args, seed=seed).status for seed in (0, 4, 5)] == ["pass"] * 3
    assert check(faulty, *same_args).status == "fail"


@pytest.mark.parametrize(
    "where",
    [(5150, 40), (5150, 277), (7001, 11), (7002, 123), (9102, 21)],
    ids=["many kinks", "kinks at two scales", "kinks beside a faint array", "in rounding", "in one direction"],
)
def test_a_wrong_second_derivative_does_not_hide(where):
    fw = FRAMEWORKS["torch"]()
    row = mutants.judge(mutants.our_status, fw, *problem(fw, *where))
    assert (row.clean, row.mutant) == ("pass", "fail")


def test_a_problem_depends_only_on_its_seed_and_index():
    fw = FRAMEWORKS["torch"]()
    first, again, other = (problem(fw, seed, 2)[0].data["x"] for seed in (SEED, SEED, SEED + 1))
    assert np.array_equal(first, again)
    assert not np.array_equal(first, other)


def test_a_mutant_whose_fault_changes_nothing_gets_no_label():
    fw = FRAMEWORKS["torch"]()
    program, labelled = problem(fw, SEED, 2)
    assert (program.fault, labelled.resolvable) == ("scaled 1.5", True)
    assert label(fw, replace(program, factor=np.ones_like(program.factor)), np.random.default_rng(0)) is None


@pytest.mark.parametrize(
    ("status", "missed", "met"),
    [
        ("pass", "--max-false-passes=0.5", "--min-confirmed=1"),
        ("fail", "--max-false-alarms=0.5", "--min-caught=1"),
        ("inconclusive", "--min-caught=0.5", "--max-false-passes=0"),
        ("inconclusive", "--min-confirmed=0.5", "--max-false-alarms=0"),
    ],
)
def test_a_checker_that_always_says_the_same_misses_a_score(monkeypatch, capsys, status, missed, met):
    monkeypatch.setattr(mutants, "our_status", lambda *_: status)
    assert [mutants.main(["--count=2", limit]) for limit in (missed, met)] == [1, 0]
    assert capsys.readouterr().out.count("MISSED") == 1


def test_a_wrong_tangent_does_not_hide_in_a_direction_whose_terms_cancel():
    fw = FRAMEWORKS["torch"]()
    program = problem(fw, 3802, 15)[0]
    sound, faulty = (check(fn, *args) for fn, args in (build(fw, program, one) for one in ("clean", "mutant")))
    assert (sound.status, "forward" in sound.checked) == ("pass", True)
    assert [finding.kind for finding in faulty.findings] == ["wrong-tangent"]
