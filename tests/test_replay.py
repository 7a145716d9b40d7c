"""A command that is printed gives the same result again."""

import os
import shutil
import subprocess
import sys

import pytest
from front_doors import command, result, run_of, run_pytest, save, saved, write_cases

from gradconform.reports import shell

pytestmark = pytest.mark.skipif(not shutil.which("bash"), reason="needs bash")

NEEDS_PYTEST = """
    import pytest
    STATE = {"wrong": False}

    @pytest.fixture(autouse=True)
    def spoilt(): STATE["wrong"] = True
    @pytest.fixture
    def given(request): return request.param

    @pytest.mark.parametrize("mode", [b"fast"])
    @pytest.mark.parametrize("given", [3], indirect=True)
    @gradconform.case(backends="autograd")
    def rule(xp, mode, given): return (lambda x: x * (getval(x) if STATE["wrong"] else x)), X
"""
UPGRADED = """
    from autograd.test_util import check_grads
    def test_faint(): check_grads(lambda x: 1e-9 * x * {}, modes=["rev"], order=1)(0.3)
"""


@pytest.fixture(autouse=True)
def _in_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def in_shell(line):
    path = os.pathsep.join([os.path.dirname(sys.executable), os.environ["PATH"]])
    return subprocess.run(["bash", "-c", line], env=os.environ | {"PATH": path}, capture_output=True, text=True)


def printed_replay(output):
    return next(line.partition("Replay: ")[2] for line in output.splitlines() if "Replay: " in line)


def test_under_pytest_it_has_the_fixtures_and_so_does_the_bisection(capfd):
    write_cases("test_m.py", NEEDS_PYTEST)
    again = in_shell(printed_replay(run_pytest("--gradconform-json=new.json").stdout))
    assert (again.returncode, "wrong-gradient" in again.stdout) == (1, True)
    save("old.json", run_of(result("test_m/rule/3-fast", backend="autograd")))
    assert "bisect 'test_m.py::rule[3-fast-autograd]' " in command(capfd, "diff", "old.json", "new.json").out


def test_an_upgraded_test_is_bisected_as_an_upgraded_test(capfd):
    for name, factor in (("old", "x"), ("new", "getval(x)")):
        write_cases("test_m.py", UPGRADED.format(factor))
        run_pytest("--gradconform-upgrade", f"--gradconform-json={name}.json")
    assert "bisect test_m.py::test_faint --upgrade " in command(capfd, "diff", "old.json", "new.json").out
    ask = "Question(path='test_m.py::test_faint', expression=None, backend='', backend_target='', seed=0, upgrade={})"
    probe = "from gradconform.bisect.pytest_probe import *; run_test({}, lambda verdict: print('#', verdict.status))"
    statuses = [
        subprocess.check_output([sys.executable, "-c", probe.format(ask.format(upgrade))], text=True).split()[-1]
        for upgrade in (False, True)
    ]
    assert statuses == ["pass", "fail"]


def test_a_tab_or_a_newline_in_an_id_is_spelled_out_and_starts_no_line(capfd):
    cases = """
        def make():
            return gradconform.case(backends="autograd", source="here\\n::error::source")(
                lambda xp: (lambda x: print("::warning::printed ##[error]") or x * getval(x), X)
            )
        held = {"a\\tb\\n::error::id": make(), "other": make()}
    """
    output = command(capfd, "run", write_cases("model.py", cases)).out
    assert not [line for line in output.splitlines() if line.lstrip().startswith("::") or "##[" in line]
    assert in_shell(f"{printed_replay(output)} --json run.json").returncode == 1
    assert list(saved()) == ["a\tb\n::error::id"]


def test_any_word_survives_the_shell():
    words = ["a\tb", "it's\n", "back\\slash\t", "$HOME `x`", "é"]
    line = shell.command(["printf", "%s|", *words])
    assert (line.isprintable(), in_shell(line).stdout) == (True, "|".join([*words, ""]))
