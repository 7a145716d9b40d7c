"""This repository's GitHub Actions workflow, and the one that the manual offers for copying."""

import re
import shutil
import subprocess
from pathlib import Path

import pytest

ROOT = Path(__file__).parent.parent
WORKFLOWS = {
    "repository": (ROOT / ".github/workflows/ci.yml").read_text(),
    "manual": re.findall(r"```yaml\n(name:.*?)```", (ROOT / "docs/ci.md").read_text(encoding="utf-8"), re.DOTALL)[0],
}


@pytest.mark.skipif(shutil.which("actionlint") is None, reason="needs actionlint on PATH")
@pytest.mark.parametrize("name", WORKFLOWS)
def test_actionlint_accepts(name):
    lint = subprocess.run(["actionlint", "-"], input=WORKFLOWS[name], capture_output=True, text=True)
    assert (lint.returncode, lint.stdout) == (0, "")
