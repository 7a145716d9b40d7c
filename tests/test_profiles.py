"""Knowledge of particular frameworks stays in their profiles."""

import ast
import re
import subprocess
import sys
from pathlib import Path

from gradconform.core.binding.frames import Owner, owner
from gradconform.profiles import PROFILES
from gradconform.run.registry import backend_targets, framework_of

ROOT = Path(__file__).parents[1]
NAMED = re.compile("|".join(PROFILES), re.IGNORECASE)
EXAMPLE = re.compile(r"such as|example:")


def words_of_code(file):
    """The names and strings in a file, without its comments, docstrings and examples."""
    nodes = list(ast.walk(ast.parse(file.read_text(encoding="utf-8"))))
    docstrings = {node.value for node in nodes if isinstance(node, ast.Expr)}
    values = (value for node in nodes if node not in docstrings for _, value in ast.iter_fields(node))
    return [value for value in values if isinstance(value, str) and not EXAMPLE.search(value)]


def test_the_harness_and_the_reports_name_no_framework():
    files = [file for folder in ("harness", "reports") for file in (ROOT / folder).rglob("*.py")]
    files = [file for file in files if file.parent.name != "compat"]  # It stands in for each framework's own checker.
    assert files
    assert [(file.name, word) for file in files for word in words_of_code(file) if NAMED.search(word)] == []


def test_profiles_are_read_without_importing_a_framework():
    code = "import sys; from gradconform.profiles import PROFILES; print(*PROFILES, PROFILES.keys() & sys.modules)"
    assert (
        subprocess.check_output([sys.executable, "-c", code], text=True).strip()
        == "torch jax autograd tensorflow mlx tinygrad set()"
    )


def test_a_profile_names_only_its_own_registered_backends():
    for name, profile in PROFILES.items():
        own = {backend for backend in backend_targets() if framework_of(backend) == name}
        assert {name, *profile.recording_modes, *profile.opt_in_modes} <= own


def test_the_core_is_told_which_packages_are_machinery():
    import jaxlib.version

    assert owner(jaxlib.version.__file__) is Owner.MACHINERY
