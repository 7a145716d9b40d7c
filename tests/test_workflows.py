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
# The first major version of each action that runs on Node 24. GitHub is removing Node 20 from its runners.
ON_NODE_24 = {"checkout": 5, "setup-python": 6, "upload-artifact": 6, "download-artifact": 7}


@pytest.mark.parametrize("name", WORKFLOWS)
def test_no_action_needs_node_20(name):
    used = re.findall(r"uses: actions/([\w-]+)@v(\d+)", WORKFLOWS[name])
    assert len(used) == WORKFLOWS[name].count("uses:")
    assert [(action, major) for action, major in used if int(major) < ON_NODE_24[action]] == []


@pytest.mark.skipif(shutil.which("actionlint") is None, reason="needs actionlint on PATH")
@pytest.mark.parametrize("name", WORKFLOWS)
def test_actionlint_accepts(name):
    lint = subprocess.run(["actionlint", "-"], input=WORKFLOWS[name], capture_output=True, text=True)
    assert (lint.returncode, lint.stdout) == (0, "")
