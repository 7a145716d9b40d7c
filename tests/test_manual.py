"""The example that opens a page of the manual runs, and prints what the page shows."""

import re
import runpy
import subprocess
import sys
from pathlib import Path

import pytest

DOCS = Path(__file__).parents[1] / "docs"


@pytest.mark.parametrize("page", ["kernels.md", "training-steps.md", "by-hand.md"])
def test_the_opening_example_prints_what_is_shown(page, capsys, tmp_path, monkeypatch):
    code, shown = re.findall(r"```\w*\n(.*?)```", (DOCS / page).read_text("utf-8"), re.DOTALL)[:2]
    monkeypatch.chdir(tmp_path)
    script = tmp_path / next(iter(re.findall(r"\w+\.py", shown)), "example.py")
    script.write_text(code, "utf-8")
    runpy.run_path(str(script))

    def without_measurements(text):
        return re.sub(r"\((torch|numpy) .*\)|-?\d+\.\d+(e-?\d+)?|\de-\d+|[\d,]+ times", "", text).split()

    assert without_measurements(capsys.readouterr().out) == without_measurements(shown)


def test_the_example_of_an_existing_test_prints_what_is_shown(tmp_path):
    code, shown = re.findall(r"```\w*\n(.*?)```", (DOCS / "existing-tests.md").read_text("utf-8"), re.DOTALL)[:2]
    (tmp_path / "test_faint.py").write_text(code, "utf-8")
    command, summary = shown.removeprefix("$ ").split("\n", 1)
    run = subprocess.run([sys.executable, "-m", *command.split()], cwd=tmp_path, capture_output=True, check=False)
    assert summary in run.stdout.decode()
