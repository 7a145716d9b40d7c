"""What GitHub Actions is given: annotations, and the summary of a step."""

import subprocess
from dataclasses import replace
from pathlib import Path

import pytest
from front_doors import command, hostile_result, result, run_of, save

from gradconform.reports.run import Record

WRONG = result(diagnosis="wrong-gradient")  # at model.py:41, which reads `y = float(x)`


@pytest.fixture(autouse=True)
def _in_a_workflow(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("GITHUB_ACTIONS", "true")
    monkeypatch.setenv("GITHUB_WORKSPACE", str(tmp_path))


def commands(capfd, *results):
    lines = command(capfd, "report", save("run.json", run_of(*results))).out.splitlines()
    return [line for line in lines if line.lstrip().startswith("::")]


def test_a_finding_is_put_on_its_line_and_not_on_a_namesake_s(capfd, monkeypatch):
    subprocess.run(["git", "init", "--quiet"], check=True)
    for folder, code in (("a", "other = 1"), ("b, c", "y = float(x)")):
        Path(folder).mkdir()
        Path(folder, "model.py").write_text("\n" * 40 + code)
    monkeypatch.chdir("a")
    (line,) = commands(capfd, WRONG, replace(WRONG, backend="torch-func"))
    assert line.startswith("::error file=b%2C c/model.py,line=41,title=wrong-gradient in model/f::")
    assert "%0A" in line


def test_nothing_is_annotated_for_a_known_failure_or_outside_a_workflow(capfd, monkeypatch):
    assert commands(capfd, result("model/g"), Record(result=WRONG, outcome="expected", unexpected=False)) == []
    monkeypatch.delenv("GITHUB_ACTIONS")
    assert commands(capfd, WRONG) == []


def test_a_user_s_text_stays_inside_its_command(capfd):
    (line,) = commands(capfd, replace(hostile_result(), case="m/a::b,file=c%0A"))
    assert line.startswith("::error title=wrong-gradient in m/a%3A%3Ab%2Cfile=c%250A::")
    assert "# &amp;" in line


@pytest.mark.parametrize(("summary", "kept"), [("r.md", True), ("another.md", False)])
def test_only_the_step_s_summary_is_added_to(capfd, monkeypatch, summary, kept):
    monkeypatch.setenv("GITHUB_STEP_SUMMARY", str(Path(summary).absolute()))
    Path("r.md").write_text("Built in 3 s.\n")
    command(capfd, "report", save("run.json", run_of(result())), "--markdown", "r.md")
    text = Path("r.md").read_text()
    assert (text.startswith("Built in 3 s.\n\n"), text.count("1 result, as expected")) == (kept, kept)
