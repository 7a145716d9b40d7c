"""A quick slice of the random programs that `benchmarks/mutants.py` scores."""

from dataclasses import replace

import mutants
import numpy as np
import pytest
from mutation.frameworks import FRAMEWORKS
from mutation.labels import label, problem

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


@pytest.mark.parametrize("index", [220, 236], ids=["saturated tanh", "nearly uniform softmax"])
def test_rounding_that_stays_the_same_at_nearby_inputs_is_not_a_wrong_second_derivative(index):
    fw = FRAMEWORKS["torch"]()
    program, labelled = problem(fw, 123006, index)
    row = mutants.judge(mutants.our_status, fw, program, labelled)
    assert (row.clean, row.mutant) == ("pass", "fail")


@pytest.mark.parametrize("index", [40, 277])
def test_the_kinks_of_a_loss_do_not_excuse_a_wrong_second_derivative_as_a_solvers_jumps(index):
    fw = FRAMEWORKS["torch"]()
    row = mutants.judge(mutants.our_status, fw, *problem(fw, 5150, index))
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
