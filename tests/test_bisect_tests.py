"""`gradconform bisect FILE::TEST`, on a plain pytest test."""

import pytest
from bisect_world import RAISES, RIGHT, UNIMPORTABLE, WRONG, WRONG_SECOND_ORDER, Repo, World, library

TESTS = """
import autograd, numpy as np, pytest
import gradconform, toy

def test_cube(x):
    gradconform.assert_gradients(toy.cube, x)

def test_by_hand(x):
    assert autograd.elementwise_grad(toy.cube)(x) == pytest.approx(3 * x**2)

@pytest.mark.xfail
@pytest.mark.parametrize("name", ["square", "cube"])
def test_each(name, x):
    if name in getattr(toy, "HIDDEN", ()):
        pytest.skip()
    assert gradconform.check(getattr(toy, name), x)

@gradconform.case()
def a_case(xp, x):
    return toy.cube, (x,)
"""
CONFTEST = "import numpy as np, pytest\n@pytest.fixture\ndef x(): return np.array([0.5, 2.0])\n"


@pytest.fixture
def world(tmp_path, monkeypatch, capsys):
    with World(tmp_path, monkeypatch, capsys) as world:
        (world.folder / "test_toy.py").write_text(TESTS)
        (world.folder / "conftest.py").write_text(CONFTEST)
        (world.folder / "pytest.ini").write_text("[pytest]\naddopts = --cov=toy -n auto\n")
        yield world


def releases(world, test, *sources, backend=None):
    world.index.publish_toy(*sources)
    ends = ("--old", "1.0", "--new", f"1.{len(sources) - 1}")
    return world.bisect("--package", "toy", *ends, path=f"test_toy.py::{test}", backend=backend)


@pytest.mark.slow
def test_a_planted_commit_is_found_among_40_of_which_some_do_not_import(world):
    repo = Repo(world.folder)
    broken = {9, 19, 20, 29}
    sources = [UNIMPORTABLE if at in broken else RIGHT if at < 24 else WRONG for at in range(40)]
    (world.folder / "test_toy.py").unlink()
    commits = [repo.commit({"toy/__init__.py": source, "toy/tests/__init__.py": ""}) for source in sources]
    (world.folder / "toy/tests/test_new.py").write_text(TESTS)  # in the package, and in none of its commits
    found = world.bisect(
        "--repo", ".", "--old", commits[0], "--new", "HEAD", path="toy/tests/test_new.py::test_cube", backend=None
    )
    assert found.boundary == (commits[23], commits[24])
    assert (found.saved["fault"], found.saved["backend"]) == ("wrong-gradient", None)
    assert commits[19] in found.saved["skipped"]
    assert "the test cannot be imported: RuntimeError: broken release" in found.err
    assert "toy/tests/test_new.py::test_cube: wrong-gradient appears" in found.out


def test_the_kind_of_the_finding_is_followed_and_not_any_failure(world):
    found = releases(world, "test_cube", RIGHT, WRONG_SECOND_ORDER, WRONG)
    assert (found.boundary, found.saved["fault"]) == (("1.1", "1.2"), "wrong-gradient")


def test_an_assertion_with_no_finding_is_followed_past_an_exception(world):
    found = releases(world, "test_by_hand", WRONG, RAISES, RIGHT, backend="autograd")
    assert (found.boundary, found.saved["skipped"]) == (("1.0", "1.2"), ["1.1"])
    assert (found.saved["fault"], found.saved["change"]) == ("the failed assertion", "fix")


def test_a_version_that_skips_the_telling_parameter_is_skipped(world):
    hidden = library(slope=4, on_import="HIDDEN = ['cube']")
    found = releases(world, "test_each", RIGHT, hidden, WRONG, backend="autograd")
    assert (found.saved["fault"], found.saved["skipped"]) == ("wrong-gradient", ["1.1"])


def test_a_case_that_takes_a_fixture_is_bisected_as_a_test(world):
    assert releases(world, "a_case", RIGHT, WRONG, backend="autograd").saved["fault"] == "wrong-gradient"


def test_a_test_that_is_not_there_is_named(world):
    refused = releases(world, "test_typo", RIGHT, WRONG, backend="autograd")
    assert refused.code == 2
    assert "no such test" in refused.err
    assert "test_typo" in refused.err


@pytest.mark.parametrize(("path", "message"), [("absent.py::test_a", "FILE::TEST"), ("case.py", "needs --backend")])
def test_bad_arguments_are_refused(world, path, message):
    refused = world.bisect("--package", "toy", "--old", "1", "--new", "2", path=path, backend=None)
    assert (refused.code, message in refused.err) == (2, True)
