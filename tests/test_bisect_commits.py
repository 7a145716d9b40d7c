"""`gradconform bisect --repo`, on repositories that the tests build."""

import inspect
import sys

import pytest
from bisect_world import CASE, RIGHT, UNIMPORTABLE, WRONG, Repo, World, library, write_wheel

from gradconform.bisect.commits import Commits
from gradconform.bisect.search import Side
from gradconform.core.contract.errors import UsageError

# A build backend inside the project, since the test's index has no setuptools.
PACKAGING = {
    "pyproject.toml": '[build-system]\nrequires = []\nbuild-backend = "backend"\nbackend-path = ["tools"]\n',
    "tools/backend.py": f"""
import zipfile
from pathlib import Path
{inspect.getsource(write_wheel)}
def build_wheel(folder, *_, **__):
    return write_wheel(folder, "toy", "0.1", {{"toy.py": Path("lib/toy.py").read_text()}}, ["helper"])
""",
}


@pytest.fixture
def world(tmp_path, monkeypatch, capsys):
    with World(tmp_path, monkeypatch, capsys) as world:
        yield world


@pytest.fixture
def repo(tmp_path):
    return Repo(tmp_path / "repo")


def bisect(world, repo, old, *options, new="HEAD", **keywords):
    return world.bisect("--repo", repo.folder, "--old", old, "--new", new, *options, **keywords)


def snapshot(folder):
    return {path: (path.read_bytes(), path.stat().st_mtime_ns) for path in folder.rglob("*") if path.is_file()}


def test_a_hand_written_gradient_is_bisected(world, repo, tmp_path):
    source = "def loss(x): return x @ x\ndef gradient(x): return {} * x\n"
    case = tmp_path / "by_hand.py"
    case.write_text(
        "import gradconform, toy\n"
        "@gradconform.case(gradient=toy.gradient)\n"
        "def square(): return toy.loss, ([0.5, 2.0],)\n"
    )
    old = repo.commit({"toy/__init__.py": source.format(2)})
    repo.commit()
    culprit = repo.commit({"toy/__init__.py": source.format(3)})
    repo.commit()
    assert bisect(world, repo, old, path=str(case), backend="numpy").saved["first_new"] == culprit


@pytest.mark.parametrize(
    ("options", "fault"),
    [
        ("vjp=lambda x, w: w * toy.slope(x), jvp=lambda x, v: 2 * x @ v", "3 * x"),
        ("gradient=toy.slope, shapes=4", "2 * x * (len(x) > 1)"),
        ("gradient=lambda x: toy.slope(x) + np.random.normal(0, 0.1, 2), in_expectation=True", "3 * x"),
    ],
)
def test_adjoints_shapes_and_estimators_are_bisected(world, repo, tmp_path, options, fault):
    case = tmp_path / "options.py"
    case.write_text(
        f"import gradconform, numpy as np, toy\n@gradconform.case({options})\n"
        "def square(): return lambda x: x @ x, ([0.5, 2.0],)\n"
    )
    old = repo.commit({"toy/__init__.py": "def slope(x): return 2 * x"})
    culprit = repo.commit({"toy/__init__.py": f"def slope(x): return {fault}"})
    assert bisect(world, repo, old, path=str(case), backend="numpy").saved["first_new"] == culprit


def test_a_commit_on_a_merged_branch_is_found_and_the_checkout_is_left_alone(world, repo, monkeypatch):
    old = repo.commit({"toy/__init__.py": RIGHT})
    repo.git("switch", "-c", "feature")
    repo.commit({"toy/__init__.py": UNIMPORTABLE})
    before = repo.commit({"toy/__init__.py": RIGHT})
    culprit = repo.commit({"toy/__init__.py": WRONG}, subject="Speed up \x1b[2J[bold]cube")
    repo.commit()
    repo.git("switch", "main")
    repo.commit()
    new = repo.merge("feature")
    repo.git("bisect", "start", new, old)
    (repo.folder / "toy/__init__.py").write_text(RIGHT + "# uncommitted work\n")
    (repo.folder / "case.py").write_text(CASE)
    untouched = snapshot(repo.folder)
    monkeypatch.setenv("GIT_DIR", str(repo.folder / ".git"))  # as inside a hook
    outcome = bisect(world, repo, old, new=new, path=str(repo.folder / "case.py"))
    assert outcome.boundary == (before, culprit)
    assert f"{culprit[:10]} Speed up \\x1b[2J[bold]cube" in outcome.out
    assert snapshot(repo.folder) == untouched


def test_broken_commits_at_the_boundary_give_a_range(world, repo):
    old = repo.commit({"toy.py": RIGHT, "case.py": CASE})
    broken = [repo.commit({"toy.py": "def ("}), repo.commit({"toy.py": None})]
    new = repo.commit({"toy.py": WRONG})
    outcome = bisect(world, repo, old, path=str(repo.folder / "case.py"))
    assert outcome.boundary == (old, new)
    assert outcome.saved["candidates"] == [*broken, new]
    assert sorted(outcome.saved["skipped"]) == sorted(broken)


@pytest.mark.parametrize("dated", [True, False])
def test_a_packaged_project_is_installed_with_its_dependencies(world, repo, dated):
    world.index.dated = dated
    world.index.publish("helper", "1.0", {"helper.py": ""})
    old = repo.commit({**PACKAGING, "lib/toy.py": library(slope=4, on_import="import helper")})
    unbuildable = repo.commit({"lib/toy.py": None})
    before = repo.commit({"lib/toy.py": WRONG})
    fix = repo.commit({"lib/toy.py": RIGHT})
    outcome = world.bisect("--repo", repo.folder, "--good", "main", "--bad", old[:8])
    assert outcome.boundary == (before, fix)
    assert outcome.saved["skipped"] == [unbuildable]


def test_a_dependency_that_moved_between_two_commits_is_named(world, repo, monkeypatch):
    commits, year = [], 2013 + sys.version_info.minor  # No dependency is taken from before this Python had wheels.
    for version, slope, date in (("1.0", 3, f"{year}-01-01"), ("2.0", 4, f"{year}-06-01")):
        world.index.publish("helper", version, {"helper.py": f"SLOPE = {slope}"}, date=date)
        monkeypatch.setenv("GIT_COMMITTER_DATE", f"{date}T12:00:00Z")
        commits.append(repo.commit({**PACKAGING, "lib/toy.py": library("helper.SLOPE", on_import="import helper")}))
    outcome = bisect(world, repo, commits[0])
    assert outcome.code == 0, outcome.err
    assert outcome.saved["cause"]["dependencies"] == ["helper"]


def test_the_build_command_runs_in_a_clean_checkout_with_the_environment_s_python(world, repo):
    world.index.publish_toy(RIGHT)
    old = repo.commit({"toy.in": RIGHT, "src/toy/__init__.py": "from .generated import *"})
    unbuildable = repo.commit({"toy.in": None})
    before = repo.commit({"toy.in": RIGHT})
    culprit = repo.commit({"toy.in": WRONG})
    build = "! python -c 'import pytest' && test ! -e src/toy/generated.py && cp toy.in src/toy/generated.py"
    outcome = bisect(world, repo, old, "--build", build, "--with", "toy")
    assert outcome.boundary == (before, culprit)
    assert outcome.saved["skipped"] == [unbuildable]
    assert bisect(world, repo, old, "--build", build, "--with", "toy").newly_tested == []
    refused = bisect(world, repo, old, "--build", "echo no compiler; exit 7")
    assert "the build command exits with 7\n  no compiler" in refused.err


def test_a_project_in_a_subfolder_gets_its_submodules(world, repo, tmp_path):
    inner = Repo(tmp_path / "inner")
    inner.commit({"__init__.py": RIGHT})
    repo.git("-c", "protocol.file.allow=always", "submodule", "add", str(inner.folder), "python/toy")
    old = repo.commit()
    Repo(repo.folder / "python/toy").commit({"__init__.py": WRONG})
    new = repo.commit()
    assert world.bisect("--repo", repo.folder / "python", "--old", old, "--new", new).boundary == (old, new)


class Table:
    """A judge that is told which commits are new and which are broken."""

    def __init__(self, new, broken=()):
        self.new, self.broken, self.asked = new, broken, set()

    def side(self, commit):
        self.asked.add(commit)
        return None if commit in self.broken else Side.NEW if commit in self.new else Side.OLD

    def is_lookalike(self, commit):
        return False


def search(repo, old, judge, new="main"):
    boundary = Commits(repo.folder, (old, new), None).search(judge)
    return boundary.last_old, *boundary.candidates


def descendants(repo, commit):
    return {commit, *repo.git("rev-list", "--ancestry-path", "--all", f"^{commit}").split()}


def branch(repo, name, length, start="main"):
    repo.git("switch", "-c", name, start)
    commits = [repo.commit() for _ in range(length)]
    repo.git("switch", "main")
    return commits


def test_every_commit_of_a_tangled_history_can_be_found(repo):
    root = repo.commit()
    branch(repo, "early", 2)
    old = repo.commit()
    branch(repo, "outer", 2)
    branch(repo, "inner", 2, start="outer")
    repo.commit()
    repo.git("switch", "outer")
    repo.merge("main")
    repo.commit()
    repo.merge("inner")
    repo.git("switch", "main")
    repo.merge("early")
    repo.merge("outer")
    branch(repo, "left", 1)
    branch(repo, "right", 2, start=root)
    repo.commit()
    repo.merge("left", "right")
    repo.commit()
    for culprit in repo.git("rev-list", f"{old}..main").split():
        last_old, *candidates = search(repo, old, Table(descendants(repo, culprit)))
        assert candidates == [culprit]
        assert last_old in repo.git("rev-parse", f"{culprit}^@").split()


def test_a_branch_from_before_the_bug_is_not_taken_for_its_fix(repo):
    root = repo.commit()
    never_had_it = branch(repo, "stale", 6)
    old = repo.commit()
    before = repo.merge("stale")
    fix = repo.commit()
    assert search(repo, old, Table({root, *never_had_it, fix})) == (before, fix)


def test_a_merge_is_blamed_if_its_branch_was_like_the_new_end_all_along(repo):
    root = repo.commit()
    never_had_it = branch(repo, "stale", 2)
    old = repo.commit()
    merge = repo.merge("stale")
    assert search(repo, old, Table({root, *never_had_it, merge})) == (old, merge)


def test_skips_in_and_around_a_merge(repo):
    old = repo.commit()
    first, second, tip = branch(repo, "feature", 3)
    before = repo.commit()
    merge = repo.merge("feature")
    new = repo.commit()
    assert search(repo, old, Table(descendants(repo, second), broken={merge})) == (first, second)
    assert search(repo, old, Table(descendants(repo, second), broken={second})) == (first, second, tip)
    assert search(repo, old, Table(descendants(repo, tip), broken={tip})) == (before, tip, merge)
    assert search(repo, old, Table({new}, broken={merge})) == (before, merge, new)


def test_ends_on_different_branches(repo):
    fork = repo.commit()
    [old] = branch(repo, "release", 1)
    first, second = repo.commit(), repo.commit()
    assert search(repo, old, Table({first, second})) == (fork, first)
    with pytest.raises(UsageError, match=f"--old {fork[:10]} --new {old[:10]}"):
        search(repo, old, Table({fork, first, second}))


def test_probes_are_logarithmic(repo):
    commits = [repo.commit() for _ in range(33)]
    judge = Table(commits[21:])
    assert search(repo, commits[0], judge) == (commits[20], commits[21])
    assert len(judge.asked) == 5


def test_ends_that_span_no_history_are_refused(repo):
    repo.commit()
    repo.git("switch", "--orphan", "unrelated")
    repo.commit()
    for end, message in (("nowhere", "names no commit"), ("main", "nothing to search"), ("unrelated", "no history")):
        with pytest.raises(UsageError, match=message):
            Commits(repo.folder, ("main", end), None)
