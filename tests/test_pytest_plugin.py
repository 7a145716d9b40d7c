"""The plugin, in real pytest processes."""

import os
import re
import subprocess
import sys
from pathlib import Path

import pytest
from front_doors import saved, write_cases

from gradconform.planning.discovery import load_suite

ROOT = Path(__file__).parent.parent


@pytest.fixture(autouse=True)
def _in_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def run_pytest(*arguments, folder=None):
    plugins = ["-p", "gradconform.pytest_plugin", "-p", "xdist.plugin", "-p", "no:cacheprovider"]
    return subprocess.run(
        [sys.executable, "-m", "pytest", *plugins, *arguments],
        cwd=folder,
        env=os.environ | {"PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1", "COLUMNS": "200"},
        capture_output=True,
        text=True,
    )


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
        "elsewhere": "SKIPPED",
        "test_ordinary": "PASSED",
        "fine[autograd]": "PASSED",
        "test_lost[autograd]": "FAILED",
        "corner[autograd]": "SKIPPED",
        "known[autograd]": "XFAIL",
        "fixed[autograd]": "FAILED",
    }
    assert "Replay: gradconform run test_m.py -k test_m/test_lost --backend autograd" in run.stdout
    assert "'*/gone' matches nothing" in run.stdout
    assert sorted(saved()) == ["corner", "fine", "fixed", "known", "test_lost"]


def test_backend_and_strict_options():
    write_cases("test_m.py", corner="kink")
    run = run_pytest(
        "-v", "--gradconform-backend=autograd", "--gradconform-backend=autograd-tape", "--gradconform-strict"
    )
    assert outcomes(run) == {"corner[autograd]": "FAILED", "corner[autograd-tape]": "FAILED"}


def test_xdist_gives_one_run_file_even_if_a_worker_dies():
    write_cases("test_m.py", a="good", b="zeroed", dies="os._exit(1)", c="good", d="good")
    assert run_pytest("-n", "2", "--gradconform-json=run.json").returncode == 1
    statuses = {name: result["status"] for name, result in saved().items()}
    assert statuses == {"a": "pass", "b": "fail", "c": "pass", "d": "pass", "dies": "error"}


@pytest.mark.parametrize("option", ["backend=nope", "suite=nope", "json=nope/run.json", "expect=nope"])
def test_wrong_option_is_a_usage_error(option):
    run = run_pytest(f"--gradconform-{option}")
    assert run.returncode == pytest.ExitCode.USAGE_ERROR
    assert "nope" in run.stderr
    assert "Traceback" not in run.stderr


def test_a_project_without_cases_imports_nothing_heavy():
    heavy = {"torch", "jax", "autograd", "pandas", "rich"}
    Path("test_m.py").write_text(f"import sys\ndef test_imports(): assert not {heavy} & set(sys.modules)")
    assert run_pytest().returncode == 0


def test_this_repository_collects_the_reference_suite():
    run = run_pytest("--collect-only", "-q", "--backend", "autograd", "--ignore-glob", "tests/*", folder=ROOT)
    wanted = {f"reference::{case.id}[autograd]" for case in load_suite("reference") if case.allows("autograd")}
    assert wanted
    assert {line for line in run.stdout.splitlines() if "::" in line} == wanted
