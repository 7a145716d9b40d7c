"""The example that opens a page of the manual runs, and prints what the page shows."""

import re
import runpy
from pathlib import Path

import pytest

DOCS = Path(__file__).parents[1] / "docs"


@pytest.mark.parametrize("page", ["kernels.md", "training-steps.md"])
def test_the_opening_example_prints_what_is_shown(page, capsys, tmp_path, monkeypatch):
    code, shown = re.findall(r"```\w*\n(.*?)```", (DOCS / page).read_text("utf-8"), re.DOTALL)[:2]
    monkeypatch.chdir(tmp_path)
    (tmp_path / "gate.py").write_text(code, "utf-8")
    runpy.run_path(str(tmp_path / "gate.py"))

    def without_measurements(text):
        return re.sub(r"\(torch .*\)|-?\d+\.\d+(e-?\d+)?|\de-\d+|[\d,]+ times", "", text).split()

    assert without_measurements(capsys.readouterr().out) == without_measurements(shown)
