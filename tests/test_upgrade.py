"""`pytest --gradconform-upgrade` on a suite that knows nothing of gradconform."""

import json
import subprocess
import sys

import pytest

from gradconform.reports.runfile import read_run

SUITE = """
import autograd.numpy as anp
import numpy as np
import pytest
from autograd.test_util import check_grads, combo_check
from autograd.tracer import getval

def test_right():
    combo_check(anp.sin, [0], order=2)([0.3, np.ones(2)])

@pytest.mark.parametrize("size", [1e-9])
def test_faint(size):
    check_grads(lambda x, y: x + size * getval(y) + 0 * y, (0, 1), order=1)(0.3, 0.4)

def test_false_alarm():
    check_grads(anp.log, order=1)(1e-7)

def test_kink():
    check_grads(anp.abs, order=1)(0.0)

def test_expects_a_failure():
    with pytest.raises(AssertionError):
        check_grads(lambda x: x * getval(x))(0.3)

def test_unrelated():
    import sys
    assert not {"torch", "jax"} & set(sys.modules)
"""
IMPORTS = SUITE.partition("def ")[0]
SPELLINGS = """
import importlib, jax.test_util, torch
from conftest import early
from torch.autograd import gradcheck, gradgradcheck
from torch.autograd.gradcheck import gradcheck as inner

def test_spellings():
    x = torch.tensor([0.3], dtype=torch.float64, requires_grad=True)
    module = importlib.import_module("torch.autograd.gradcheck")
    for check in (early, gradcheck, inner, torch.autograd.gradcheck, module.gradcheck, gradgradcheck):
        assert check(torch.sin, x)
    jax.test_util.check_grads(jax.numpy.sin, (0.3,), 1)
"""
COUNTS = "6 checks: 3 confirmed, 2 refuted, 1 undecided"


@pytest.fixture
def run(tmp_path):
    (tmp_path / "test_suite.py").write_text(SUITE)

    def run(*arguments):
        command = [sys.executable, "-m", "pytest", "-rf", "-p", "no:jaxtyping", *arguments]
        output = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, check=False).stdout
        failed = [line.split()[1].partition("::")[2] for line in output.splitlines() if line.startswith("FAILED")]
        return output, failed

    return run


@pytest.mark.parametrize("workers", [[], ["-n", "2"]], ids=["alone", "xdist"])
def test_the_flag_decides_counts_and_saves(run, tmp_path, workers):
    output, failed = run("--gradconform-upgrade", "--gradconform-json=run.json", *workers)
    assert failed == ["test_faint[1e-09]"]
    assert COUNTS in output
    assert "checker passes:\n  test_suite.py::test_faint[1e-09]: zeroed-gradient y" in output
    assert "False alarms of the original checker:\n  test_suite.py::test_false_alarm: " in output
    results = json.loads((tmp_path / "run.json").read_text())["results"]
    assert {one["case"].partition("::")[2]: one["outcome"] for one in results} == {
        "test_right": "pass",
        "test_faint[1e-09]": "fail",
        "test_false_alarm": "pass",
        "test_kink": "inconclusive",
        "test_expects_a_failure": "expected",
    }
    subprocess.run(
        [sys.executable, "-m", "gradconform", "report", "run.json", "--html=r.html"], cwd=tmp_path, check=False
    )
    assert "test_faint[1e-09]" in (tmp_path / "r.html").read_text()


def test_without_the_flag_nothing_is_patched_or_imported(run, tmp_path):
    (tmp_path / "test_quiet.py").write_text(
        "import sys\ndef test_quiet():\n    assert not {'gradconform.compat', 'wrapt'} & set(sys.modules)"
    )
    output, failed = run()
    assert failed == ["test_false_alarm"]
    assert "confirmed" not in output


def test_report_only_changes_no_outcome(run):
    output, failed = run("--gradconform-upgrade-report-only")
    assert failed == ["test_false_alarm"]
    assert COUNTS in output


def test_known_failures_go_by_test_id(run, tmp_path):
    entry = '[[expect]]\ncase = "test_suite.py::{}"\nkind = "zeroed-gradient"\nreason = "known"\n'
    (tmp_path / "known.toml").write_text(entry.format("test_faint[1e-09]") + entry.format("test_right"))
    assert run("--gradconform-upgrade", "--gradconform-expect=known.toml")[1] == ["test_right"]


def test_every_import_spelling_is_replaced(run, tmp_path):
    (tmp_path / "conftest.py").write_text("from torch.autograd import gradcheck as early")
    (tmp_path / "test_spellings.py").write_text(SPELLINGS)
    output, failed = run("test_spellings.py", "--gradconform-upgrade", "-p", "torch", "--assert=plain")
    assert failed == []
    assert "7 checks: 7 confirmed" in output


@pytest.mark.parametrize(
    ("body", "options"),
    [("assert False", ["-x"]), ("check_grads(lambda x: os._exit(1))(0.3)", ["-n", "1"]), ("pass", [])],
    ids=["stopped", "crashed", "whole"],
)
def test_a_run_file_is_whole_only_if_every_test_ended(run, tmp_path, body, options):
    sound = "check_grads(anp.sin, order=1)(0.3)"
    tests = "".join(f"def test_{name}(): {text}\n" for name, text in zip("abc", (sound, body, sound), strict=True))
    (tmp_path / "test_suite.py").write_text(f"{IMPORTS}import os\n{tests}")
    run("--gradconform-upgrade", "--gradconform-json=run.json", *options)
    assert read_run(tmp_path / "run.json").falls_short == bool(options)


@pytest.mark.parametrize(("file", "workers"), [("test_suite.py", []), ("test_suite.py", ["-n2"]), ("conftest.py", [])])
def test_a_check_that_is_made_at_import_is_reported(run, tmp_path, file, workers):
    (tmp_path / "test_suite.py").write_text("def test_nothing(): pass\n")
    with (tmp_path / file).open("a") as text:
        text.write(f"{IMPORTS}check_grads(lambda x: 1e-9 * x * getval(x), modes=['rev'], order=1)(0.3)")
    output, _ = run("--gradconform-upgrade-report-only", "--gradconform-json=run.json", *workers)
    assert ("1 check: 0 confirmed, 1 refuted" in output, "1 passed" in output) == (True, True), output
    assert [record.kind for record in read_run(tmp_path / "run.json").records] == ["wrong-gradient"]


def test_a_lazy_module_is_not_loaded(run, tmp_path):
    (tmp_path / "optional.py").write_text("import no_such_module")
    (tmp_path / "conftest.py").write_text(
        "import importlib.util as util, sys\nspec = util.find_spec('optional')\n"
        "spec.loader = util.LazyLoader(spec.loader)\nsys.modules['optional'] = util.module_from_spec(spec)\n"
        "spec.loader.exec_module(sys.modules['optional'])"
    )
    assert "5 passed" in run("--gradconform-upgrade-report-only", "-k", "not false_alarm")[0]
