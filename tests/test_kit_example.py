"""The MyGrad package under examples/ works once installed, through its entry point alone."""

import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

EXAMPLE = Path(__file__).parents[1] / "examples" / "gradconform-mygrad"
CASES = """
import numpy as np
import gradconform

@gradconform.case(examples=10)
def right(xp):
    return lambda x, w: xp.tanh(xp.matmul(w, x)), (np.array([0.3, 1.1]), np.array([[0.5, -0.2], [0.1, 0.4]]))

@gradconform.case(backends=["mygrad"])
def detached(xp):
    return lambda x, y: x * y.data, (np.array([0.3, 1.1]), np.array([0.5, -0.2]))

@gradconform.case()
def complex_valued(xp):
    return xp.exp, (np.array([0.3 + 1j]),)
"""


@pytest.fixture(scope="module")
def python(tmp_path_factory):
    """Runs Python with the package installed in a folder of its own."""
    pytest.importorskip("mygrad")
    folder = tmp_path_factory.mktemp("mygrad")
    source = shutil.copytree(EXAMPLE, folder / "source")  # a build leaves files in its source
    offline = ["--no-index", "--no-deps", "--no-build-isolation", "--disable-pip-version-check"]
    subprocess.run([sys.executable, "-m", "pip", "install", *offline, "--target", folder / "site", source], check=True)
    (folder / "mine.py").write_text(CASES)
    path = os.pathsep.join(filter(None, [str(folder / "site"), os.environ.get("PYTHONPATH")]))

    def run(*args):
        environment = {**os.environ, "PYTHONPATH": path}
        return subprocess.run([sys.executable, *args], cwd=folder, env=environment, capture_output=True, text=True)

    return run


def test_adapter_passes_the_self_test(python):
    done = python("-c", "import json, gradconform.kit; print(json.dumps(gradconform.kit.self_test('mygrad')))")
    assert done.returncode == 0, done.stderr
    assert "forward" in json.loads(done.stdout)
    assert "xp.buffer" not in json.loads(done.stdout)


def test_check_infers_the_backend_from_its_tensors(python):
    script = (
        "import gradconform, mygrad as m; r = gradconform.check(m.sin, m.tensor([0.3])); print(r.backend, r.status)"
    )
    assert python("-c", script).stdout.split() == ["mygrad", "pass"]


def test_command_line_gives_verdicts_on_it(python, tmp_path):
    done = python("-m", "gradconform", "run", "mine.py", "--backend", "mygrad", "--json", tmp_path / "run.json")
    assert done.returncode == 1, done.stdout + done.stderr
    results = {result["case"]: result for result in json.loads((tmp_path / "run.json").read_text())["results"]}
    statuses = {case: result["status"] for case, result in results.items()}
    assert statuses == {"mine/right": "pass", "mine/detached": "fail", "mine/complex_valued": "unsupported"}
    finding = results["mine/detached"]["findings"][0]
    assert (finding["kind"], finding["argument"]) == ("zeroed-gradient", "y")
