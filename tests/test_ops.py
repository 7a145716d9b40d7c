"""The ops suite: its declarations, and a fixed sample of its results. `tox -e ops` runs all of it."""

import subprocess
import sys
from collections import Counter
from dataclasses import replace
from pathlib import Path
from types import ModuleType

import numpy as np
import pytest
from problems import INSTALLED

from gradconform.cases.ops import CHAPTERS
from gradconform.cases.ops.domains import POSITIVE, REAL, Domain, entrywise
from gradconform.cases.ops.operator import NUMPY_LIKE, TORCH, calls, op
from gradconform.cases.ops.points import arrays
from gradconform.cases.programs import define
from gradconform.core.contract.errors import Unsupported, UsageError
from gradconform.planning.environment import current_environment
from gradconform.planning.expectations.judge import Judge, shipped_entries
from gradconform.planning.plan import Listing, Origin
from gradconform.planning.selection import select
from gradconform.profiles import PROFILES, Spelling
from gradconform.run.loading import load_suite
from gradconform.run.runner import run_case


def planned(case):
    return Listing.of(case, Origin(suite="ops")).allowed


CASES = {case.id: case for case in load_suite("ops")}
STRIDES = {"autograd": 11, "torch": 29, "jax": 211}  # jax compiles for each new operator
SAMPLE = [
    (name, backend)
    for backend, stride in STRIDES.items()
    for name in [name for name, case in CASES.items() if backend in planned(case)][::stride]
]
RECORD = (Path(__file__).parent / "fixtures" / "ops-sample.txt").read_text().splitlines()[1:]
NOT_PASSING = {(name, backend): status for backend, status, name in map(str.split, RECORD)}
LEAST_PASSING = {"autograd": 0.7, "torch": 0.9, "jax": 0.9}  # as shares of the sample; autograd lacks many rules


@pytest.fixture(scope="module")
def judge():
    return Judge([], current_environment().packages)


def only_case(operator):
    (case,) = operator.cases()
    return case


def test_each_operator_is_declared_once_and_each_id_is_unique():
    names = Counter(operator.name for chapter in CHAPTERS for operator in chapter.OPERATORS)
    assert len(names) >= 200
    assert names.most_common(1)[0][1] == 1
    assert len(CASES) == len(load_suite("ops"))


def test_an_id_works_as_a_word_of_an_expression():
    assert not [name for name in CASES if name.count("/") != 2 or set(name) & set(" ()'\"")]
    assert [case.id for case in select(CASES.values(), "ops/sum/axis=-1 and not where")] == ["ops/sum/axis=-1"]


def test_listing_imports_no_framework_and_no_reference():
    code = (
        "import sys; from gradconform.run.loading import load_suite; load_suite('ops'); load_suite('wild');"
        "print({'torch', 'jax', 'autograd', 'scipy', 'mpmath'} & set(sys.modules))"
    )
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == "set()"


@pytest.mark.parametrize(("name", "backend"), SAMPLE)
def test_sample_is_as_expected(name, backend, judge):
    result = run_case(CASES[name], backend)
    assert not judge.record(result, Origin(suite="ops")).unexpected, str(result)
    assert result.status in ("pass", NOT_PASSING.get((name, backend))), str(result)


@pytest.mark.parametrize("backend", STRIDES)
def test_most_of_the_sample_must_pass(backend):
    """The test above holds each sample to its record, and this keeps the record from excusing too many."""
    assert NOT_PASSING.keys() <= set(SAMPLE)
    must_pass = [pair not in NOT_PASSING for pair in SAMPLE if pair[1] == backend]
    assert len(must_pass) >= 10
    assert np.mean(must_pass) >= LEAST_PASSING[backend]


def test_negligible_error_in_a_tail_is_found_and_labelled(judge):
    result = run_case(CASES["ops/expm1/tail"], "autograd")
    if judge.entry_for(result, Origin(suite="ops")) is None:
        pytest.skip(f"the fault is not on record for {result.version}")
    assert judge.record(result, Origin(suite="ops")).expectation.startswith("Negligible")


def test_every_expectation_names_cases_that_exist_and_a_version():
    for entry in shipped_entries("ops"):
        assert entry.versions, entry.place
        assert set(entry.cases.texts) <= CASES.keys(), entry.place


def test_points_stay_inside_the_domain():
    points = entrywise(x=Domain(-1.0, 1.0, without=(0.5,)))
    assert {"zero", "near-zero"} <= points.keys()
    assert not {"one", "large"} & points.keys()
    assert all((np.abs(point["x"]) < 1).all() and 0.5 not in point["x"] for point in points.values())


def test_arguments_are_tied_only_where_both_domains_allow():
    points = entrywise(x=REAL, y=POSITIVE)
    assert np.array_equal(points["equal"]["x"], points["equal"]["y"])
    assert "x-zero" in points
    assert not {"zero", "y-zero"} & points.keys()
    assert "equal" not in entrywise(x=REAL, y=REAL, ties=False)


def test_arguments_are_far_apart_only_where_both_domains_allow():
    far = entrywise(x=REAL, y=POSITIVE)["far-apart"]
    assert (np.abs(far["x"] - far["y"]) > 700).all()
    assert (far["y"] > 0).all()
    assert "far-apart" not in entrywise(x=Domain(-1.0, 1.0), y=Domain(-1.0, 1.0))


def test_call_declared_to_first_order_has_no_second():
    results = [run_case(only_case(op("sin", calls(arrays(x=(4,)), order=order))), "autograd") for order in (1, 2)]
    assert ["forward-over-forward" in result.checked for result in results] == [False, True]


def test_finding_names_the_operation_and_no_line_of_generated_code():
    result = run_case(CASES["ops/transpose/[0,-1,1]"], "autograd")
    if result.status == "pass":
        pytest.skip(f"{result.version} does not have this fault")
    assert (result.findings[0].operation, result.findings[0].location) == ("transpose", None)


def test_value_is_held_to_numpy():
    assert run_case(only_case(op("sin", calls(arrays(x=(4,))))), "autograd").status == "pass"
    result = run_case(only_case(op("sin", calls(arrays(x=(4,))), autograd="xp.cos")), "autograd")
    assert result.findings[0].kind == "wrong-value"


def test_tiny_derivative_is_compared_only_in_a_tail_variant():
    point = {"x": np.full(4, -40.0)}
    usual, tail = op("expm1", calls({"far": point, "tail": point}, exact="expm1(x)")).cases()
    assert np.isnan(usual.options.reference.jacobian(point["x"])[0, 0])
    assert tail.options.reference.jacobian(point["x"])[0, 0] == pytest.approx(np.exp(-40), rel=1e-14, abs=0)


@pytest.mark.parametrize("backend", STRIDES)
@pytest.mark.parametrize(
    ("name", "form", "status"),
    [
        ("no_such_function", "x", "unsupported"),
        ("Rotation.no_such_function", "x", "unsupported"),  # only jax has the module
        ("sum", "x, bogus=1", "unsupported"),
        ("sin", "xx", "error"),
        ("sin", "xp.coss(x)", "error"),
        ("sin", "x.sumn()", "error"),
        ("sin", "x + None", "error"),
    ],
)
def test_only_a_missing_operator_or_a_refused_keyword_is_unsupported(backend, name, form, status):
    assert run_case(only_case(op(name, calls(arrays(x=(4,)), form))), backend).status == status


def test_misspelt_module_is_an_error():
    result = run_case(only_case(op("erf", calls(arrays(x=(4,))), path="specal.erf")), "autograd")
    assert (result.status, "specal" in result.reason) == ("error", True)


def test_library_with_no_profile_may_refuse_in_its_own_words_but_a_misspelling_still_shows():
    xp = ModuleType("other")
    xp.asarray, xp.sin = np.asarray, lambda x: np.sin(x)
    fn, args = only_case(op("sin", calls(arrays(x=(4,)))))(xp)
    assert np.array_equal(fn(*args), np.sin(*args))
    for name, form in (("cos", "x"), ("special.erf", "x"), ("sin", "x, 1"), ("sin", "special.erf(x)")):
        with pytest.raises(Unsupported):
            only_case(op(name, calls(arrays(x=(4,)), form)))(xp)
    with pytest.raises(NameError):
        only_case(op("sin", calls(arrays(x=(4,)), "xx")))(xp)


def test_each_operator_is_found_in_some_framework():
    """A misspelt path would be unsupported everywhere, which no run reports as a failure."""
    operators = [operator for chapter in CHAPTERS for operator in chapter.OPERATORS]

    def is_found(operator, framework):
        try:
            define(operator.path(framework), framework)
        except (AttributeError, ImportError, NameError):
            return False
        return True

    spoken = {"*", *(dialect for name in INSTALLED for dialect in PROFILES[name].spelling.dialects)}
    here = [one for one in operators if spoken & one.paths.keys()]
    assert [one.name for one in here if not any(is_found(one, name) for name in INSTALLED)] == []
    for profile in PROFILES.values():
        spelling = profile.spelling
        assert {*spelling.operators, *spelling.omits, *spelling.float32_only} <= {one.name for one in operators}


def test_a_new_profile_gets_the_cases_of_its_dialect(monkeypatch):
    spelling = Spelling(array_module="nx", dialects=("numpy",), operators={"sin": "xp.sine"}, omits=frozenset({"tan"}))
    monkeypatch.setitem(PROFILES, "new", replace(PROFILES["autograd"], name="new", spelling=spelling))
    plain = calls(arrays(x=(4,)))
    operators = [op("sin", plain), op("cos", plain, on=NUMPY_LIKE), op("cos", plain, on=TORCH), op("tan", plain)]
    assert [only_case(operator).allows("new-mode") for operator in operators] == [True, True, False, False]
    assert "xp.sine(x)" in only_case(operators[0]).build.code("new")


def test_the_plan_spares_a_compiling_framework_the_secondary_calls():
    case = only_case(op("sin", calls(arrays(x=(4,)), secondary=True)))
    assert case.allows("jax")
    listing = Listing.of(case, Origin(suite="ops"))
    assert [task.backend for task in listing.tasks()] == ["torch", "autograd"]
    assert [task.backend for task in listing.tasks(["jax", "jax-jit", "torch-func"])] == ["torch-func"]


def test_missing_reference_package_is_named(monkeypatch):
    monkeypatch.setitem(sys.modules, "mpmath", None)
    with pytest.raises(UsageError, match=r"needs mpmath: pip install mpmath"):
        run_case(CASES["ops/sin/zero"], "autograd")
