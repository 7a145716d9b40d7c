"""Bisection against real releases and commits. These need the package index, and Python 3.11."""

import json
import os
import subprocess
from pathlib import Path

import pytest

from gradconform.cli import main

pytestmark = pytest.mark.releases

CASES = Path(__file__).with_name("changed.py")
WIDE_ENDS = {"jax": ("0.4.18", "0.10.2"), "autograd": ("1.5", "1.9.1")}
AUTOGRAD_URL = "https://github.com/HIPS/autograd.git"


@pytest.fixture(scope="module")
def autograd_repo(tmp_path_factory):
    """The clone that AUTOGRAD_REPO names, or a new one."""
    if given := os.environ.get("AUTOGRAD_REPO"):
        return given
    clone = tmp_path_factory.mktemp("autograd")
    subprocess.run(["git", "clone", "--quiet", AUTOGRAD_URL, clone], check=True)
    return clone


def one_case(name, backend):
    return [CASES, "-k", name, "--backend", backend]


def bisect_from_cold(folder, question, subject, old, new):
    saved = folder / "answer.json"
    arguments = [*question, *subject, "--old", old, "--new", new, "--python", "3.11"]
    assert main(["bisect", *map(str, arguments), "--cache-dir", str(folder), "--json", str(saved)]) == 0
    return json.loads(saved.read_text())


@pytest.mark.parametrize(
    ("case", "package", "boundary", "fault", "cause"),
    [
        ("arccosh", "jax", ("0.4.30", "0.4.31"), "wrong-gradient", ("dependency", ["jaxlib"])),
        ("singular_det", "jax", ("0.4.31", "0.4.33"), "zeroed-gradient", ("undetermined", ["jaxlib"])),
        ("complex_norm", "autograd", ("1.8.0", "1.9.0"), "wrong-gradient", ("package", [])),
        ("masked_sum", "autograd", ("1.9.0", "1.9.1"), "the exception", ("package", [])),
        ("complex_sign", "autograd", ("1.6.2", "1.7.0"), "zeroed-gradient", ("dependency", ["numpy"])),
    ],
    ids=["arccosh", "singular_det", "complex_norm", "masked_sum", "complex_sign"],
)
def test_release(tmp_path, case, package, boundary, fault, cause):
    answer = bisect_from_cold(tmp_path, one_case(case, package), ["--package", package], *WIDE_ENDS[package])
    assert (answer["last_old"], answer["first_new"]) == boundary
    assert answer["exact"]
    assert answer["fault"] == fault
    assert (answer["cause"]["kind"], answer["cause"]["dependencies"]) == cause


def test_a_plain_pytest_test_across_releases(tmp_path):
    answer = bisect_from_cold(tmp_path, [f"{CASES}::test_arccosh"], ["--package", "jax"], *WIDE_ENDS["jax"])
    assert (answer["last_old"], answer["first_new"], answer["fault"]) == ("0.4.30", "0.4.31", "wrong-gradient")


@pytest.mark.parametrize(("case", "commit"), [("complex_norm", "01fa794764"), ("masked_sum", "638740e19a")])
def test_commit(tmp_path, autograd_repo, case, commit):
    answer = bisect_from_cold(tmp_path, one_case(case, "autograd"), ["--repo", autograd_repo], "v1.7.0", "v1.9.1")
    assert answer["first_new"].startswith(commit)
    assert answer["exact"]
    assert answer["cause"]["kind"] == "package"
