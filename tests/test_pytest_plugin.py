"""The plugin, in real pytest processes."""

import os
import re
from pathlib import Path

import pytest
from front_doors import run_pytest, saved, write_cases

from gradconform.reports.runfile import read_run
from gradconform.run.loading import load_suite

ROOT = Path(__file__).parent.parent

pytestmark = pytest.mark.usefixtures("_in_empty_folder")


def outcomes(run):
    return dict(re.findall(r"::(\S+) ([A-Z]+)", run.stdout))


def test_each_status_has_its_pytest_outcome():
    marked = """
        import pytest
        @pytest.mark.skip(reason="above")
        @gradconform.case(backends="autograd")
        def above(xp): 1 / 0
        @gradconform.case(backends="autograd")
        @pytest.mark.skip(reason="below")
        def below(xp): 1 / 0
        @gradconform.case(backends="absent")
        def elsewhere(xp): 1 / 0
        def test_ordinary(): pass
    """
    write_cases("test_m.py", marked, fine="good", test_lost="zeroed", corner="kink", known="wrong", fixed="good")
    Path("known.toml").write_text(
        "[[expect]]\ncase = ['*/known', '*/fixed', '*/gone']\nkind = 'wrong-gradient'\nreason = 'Known.'"
    )
    run = run_pytest("-v", "--gradconform-expect=known.toml", "--gradconform-json=run.json")
    assert outcomes(run) == {
        "above[autograd]": "SKIPPED",
        "below[autograd]": "SKIPPED",
        "elsewhere[absent]": "FAILED",
        "test_ordinary": "PASSED",
        "fine[autograd]": "PASSED",
        "test_lost[autograd]": "FAILED",
        "corner[autograd]": "SKIPPED",
        "known[autograd]": "XFAIL",
        "fixed[autograd]": "FAILED",
    }
    assert "Replay: pytest 'test_m.py::test_lost[autograd]' --gradconform-backend=autograd" in run.stdout
    assert "'*/gone' matches nothing" in run.stdout
    assert sorted(saved()) == ["corner", "elsewhere", "fine", "fixed", "known", "test_lost"]


def test_backend_and_strict_options():
    write_cases("test_m.py", corner="kink")
    run = run_pytest(
        "-v", "--gradconform-backend=autograd", "--gradconform-backend=autograd-tape", "--gradconform-strict"
    )
    assert outcomes(run) == {"corner[autograd]": "FAILED", "corner[autograd-tape]": "FAILED"}


def test_xdist_gives_one_run_file_even_if_a_worker_dies():
    write_cases("test_m.py", a="good", b="zeroed", dies="os._exit(1)", c="good", d="good")
    assert run_pytest("-n", "2", "--gradconform-json=run.json", before=["-p", "xdist.plugin"]).returncode == 1
    statuses = {name: result["status"] for name, result in saved().items()}
    assert statuses == {"a": "pass", "b": "fail", "c": "pass", "d": "pass", "dies": "error"}


@pytest.mark.parametrize("option", ["backend=nope", "suite=nope", "json=nope/run.json", "expect=nope"])
def test_wrong_option_is_a_usage_error(option):
    run = run_pytest(f"--gradconform-{option}")
    assert run.returncode == pytest.ExitCode.USAGE_ERROR
    assert "nope" in run.stderr
    assert "Traceback" not in run.stderr


def test_a_project_without_cases_imports_nothing_heavy():
    heavy = {"torch", "jax", "autograd", "pandas", "rich", "numpy"}
    Path("test_m.py").write_text(f"import sys\ndef test_imports(): assert not {heavy} & set(sys.modules)")
    assert run_pytest().returncode == 0


def test_this_repository_collects_the_reference_suite():
    run = run_pytest("--collect-only", "-q", "--backend", "autograd", "--ignore-glob", "tests/*", folder=ROOT)
    wanted = {f"reference::{case.id}[autograd]" for case in load_suite("reference") if case.allows("autograd")}
    assert wanted
    assert {line for line in run.stdout.splitlines() if "::" in line} == wanted


CITIZENS = """
    import pytest
    STATE = {"factor": 3}

    def square(factor):
        return (lambda x: factor / 2 * x * x + (1 - factor / 2) * getval(x) ** 2), X

    @pytest.fixture(autouse=True)
    def mended(monkeypatch): monkeypatch.setitem(STATE, "factor", 2)
    @pytest.fixture(params=[2, 3])
    def given(request): return request.param
    @pytest.fixture
    def broken(): 1 / 0

    @gradconform.case()
    def automatic(xp): return square(STATE["factor"])
    @gradconform.case()
    def from_fixture(given, xp): return square(given)
    @gradconform.case()
    def not_set_up(xp, broken): return square(2)
    @pytest.mark.parametrize("factor", [2, pytest.param(3, marks=pytest.mark.xfail(reason="Known."))])
    @gradconform.case()
    def listed(xp, factor): return square(factor)
    @gradconform.case()
    @pytest.mark.xfail(strict=True)
    def mended_since(xp): return square(2)

    class TestLayer:
        def setup_method(self): self.factor = 2
        @gradconform.case()
        def method(self, xp): return square(self.factor)

    for factor in (3, 2):
        @gradconform.case()
        def looped(xp, factor=factor): return square(factor)
"""


def test_cases_take_fixtures_and_marks_and_the_run_file_agrees_with_pytest():
    write_cases("test_m.py", CITIZENS)
    run = run_pytest("-v", "--gradconform-backend=autograd", "--gradconform-json=run.json")
    wanted = {
        "automatic[autograd]": ("PASSED", "automatic", "pass"),
        "from_fixture[2-autograd]": ("PASSED", "from_fixture/2", "pass"),
        "from_fixture[3-autograd]": ("FAILED", "from_fixture/3", "fail"),
        "not_set_up[autograd]": ("ERROR", "not_set_up", "error"),
        "listed[2-autograd]": ("PASSED", "listed/2", "pass"),
        "listed[3-autograd]": ("XFAIL", "listed/3", "expected"),
        "mended_since[autograd]": ("FAILED", "mended_since", "unexpected-pass"),
        "TestLayer::method[autograd]": ("PASSED", "TestLayer/method", "pass"),
        "looped/0[autograd]": ("FAILED", "looped/0", "fail"),
        "looped[autograd]": ("PASSED", "looped", "pass"),
    }
    assert outcomes(run) == {test: shown for test, (shown, _, _) in wanted.items()}
    records = {record.result.case: record.outcome for record in read_run("run.json").records}
    assert records == {f"test_m/{case}": outcome for _, case, outcome in wanted.values()}
    assert "Replay: pytest 'test_m.py::from_fixture[3-autograd]'" in run.stdout
    assert "::error" not in run.stdout


def test_a_session_that_stops_early_is_part_of_a_run_and_a_dry_one_leaves_the_file():
    write_cases("test_m.py", a="good", b="zeroed", c="good")
    run_pytest("-x", "--gradconform-json=run.json")
    assert (list(saved()), read_run("run.json").unfinished) == (["a", "b"], 1)
    assert run_pytest("--collect-only", "--gradconform-json=run.json").returncode == 0
    assert list(saved()) == ["a", "b"]


def test_a_killed_session_keeps_its_results_and_a_file_that_is_not_collected():
    write_cases("test_m.py", a="good", b="os._exit(0)")
    write_cases("test_broken.py", "import no_such_module")
    run_pytest("--continue-on-collection-errors", "--gradconform-json=run.json")
    assert {name: one["status"] for name, one in saved().items()} == {"test_broken.py": "error", "a": "pass"}
    assert read_run("run.json").falls_short


def test_a_case_and_a_plain_test_are_annotated_in_a_workflow():
    plain = "def test_plain():\n    gradconform.assert_gradients(lambda x: x + getval(x), *X)"
    write_cases("test_m.py", plain, lost="zeroed")
    run = run_pytest(GITHUB_ACTIONS="true", GITHUB_WORKSPACE=os.getcwd())
    lines = Path("test_m.py").read_text().splitlines()
    marked = [lines[int(line) - 1] for line in re.findall(r"^::error file=test_m\.py,line=(\d+),", run.stdout, re.M)]
    assert [("x + getval(x)" in line, "sin(getval(x))" in line) for line in marked] == [(True, False), (False, True)]


def test_under_an_old_pytest_other_tests_run_and_a_case_is_named():
    Path("old.py").write_text("import pytest\npytest.version_tuple = (7, 2, 1)\ndel pytest.hookimpl, pytest.StashKey")
    write_cases("test_m.py", "def test_ordinary(): pass", lost="zeroed")
    run = run_pytest("-v", before=["-p", "old"])
    assert (run.returncode, outcomes(run)) == (0, {"test_ordinary": "PASSED"})
    assert "test_m/lost is not run: cases need pytest 8" in run.stdout


def test_a_suite_without_cases_is_left_alone():
    Path("conftest.py").write_text("import sys\nassert 'numpy' not in sys.modules")
    Path("test_m.py").write_text(
        "class Rows(list):\n    __iter__ = None\nROWS = Rows()\n"
        "import gradconform.run.declared.finding as finding\nfinding._walk = None\ndef test_nothing(): pass"
    )
    assert run_pytest("--gradconform-json=run.json").returncode == 0


def test_nor_is_the_code_of_a_container_run_beside_a_case():
    write_cases("test_m.py", "class Rows(list):\n    __iter__ = None\nROWS = Rows([1])", a="good")
    assert run_pytest().returncode == 0


@pytest.mark.parametrize("place", ["pyproject.toml", "package/pyproject.toml"])
def test_the_nearest_settings_apply(place):
    write_cases("package/test_m.py", corner="kink")
    Path("pytest.ini").write_text("[pytest]")
    Path("package/pyproject.toml").touch()
    assert run_pytest(folder="package").returncode == 0
    Path(place).write_text("[tool.gradconform]\nstrict = true")
    assert run_pytest(folder="package").returncode == 1


def test_the_values_that_pytest_shows_stay_out_of_the_run_file():
    secretive = """
        import pytest
        def require(): assert os.environ["TOKEN"] == "another"
        @pytest.fixture
        def database(): require()
        @gradconform.case(backends="autograd")
        def set_up(xp, database): return xp.sin, X
    """
    write_cases("test_m.py", secretive, called="require()")
    Path("test_other.py").write_text("import os\nassert 'DB' in {'a': os.environ['TOKEN']}")
    run = run_pytest("--continue-on-collection-errors", "--gradconform-json=run.json", TOKEN="hunter2")
    assert ("hunter2" in run.stdout, "hunter2" in Path("run.json").read_text()) == (True, False)
    assert [one["status"] for one in saved().values()] == ["error"] * 3
    assert saved()["test_other.py"]["reason"].endswith("AssertionError, at line 2")


def test_a_conftest_that_does_not_import_leaves_no_green_file():
    write_cases("test_m.py", a="good")
    run_pytest("--gradconform-json=run.json")
    Path("conftest.py").write_text("import no_such_module")
    run_pytest("--gradconform-json=run.json")
    assert (list(saved()), read_run("run.json").falls_short) == (["a"], True)


def test_a_session_that_leaves_cases_out_does_not_end_green():
    write_cases("test_m.py", "import pytest\ndef test_leaves(): pytest.exit('enough', returncode=0)", a="wrong")
    run = run_pytest()
    assert (run.returncode, "Incomplete run" in run.stdout) == (1, True)


@pytest.mark.parametrize(("changed", "outcome"), [("", "PASSED"), ("rule", "FAILED"), ("value", "SKIPPED")])
def test_after_import_is_judged_with_the_fixtures(changed, outcome):
    case = f"""
        import pytest
        STATE = []
        @pytest.fixture(autouse=True)
        def prepared(): STATE.append({changed!r})
        @gradconform.case(backends="autograd", after_import="my_rules")
        def a(xp): return (lambda x: x * (getval(x) if "rule" in STATE else x) * (1 + ("value" in STATE))), X
    """
    write_cases("test_m.py", case)
    Path("my_rules.py").touch()
    assert outcomes(run_pytest("-v")) == {"a[autograd]": outcome}
