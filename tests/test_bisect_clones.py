"""Checking a commit out of the kinds of clone that CI jobs make."""

import shutil

import pytest
from bisect_world import Repo

from gradconform.bisect.git import GitError, Repository


@pytest.fixture
def upstream(tmp_path, monkeypatch):
    monkeypatch.setenv("GIT_CONFIG_GLOBAL", str(tmp_path / "gitconfig"))
    monkeypatch.delenv("GIT_NO_LAZY_FETCH", raising=False)
    (tmp_path / "gitconfig").write_text('[protocol "file"]\nallow = always\n[uploadpack]\nallowFilter = true\n')
    (tmp_path / "host").mkdir()
    return Repo(tmp_path / "host/main")


def clone(upstream, *options):
    folder = upstream.folder.parents[1] / "clone"
    upstream.git("clone", *options, upstream.folder.as_uri(), str(folder))
    return Repo(folder)


def test_a_partial_clone_fetches_what_it_lacks_and_is_left_as_it_was(upstream, tmp_path):
    old = upstream.commit({"toy.py": "old"})
    upstream.commit({"toy.py": "new"})
    own = clone(upstream, "--filter=blob:none")
    objects = sorted((own.folder / ".git/objects").rglob("*"))
    assert (Repository(own.folder).check_out(old, tmp_path / "a") / "toy.py").read_text() == "old"
    assert sorted((own.folder / ".git/objects").rglob("*")) == objects
    shutil.rmtree(upstream.folder)
    with pytest.raises(GitError):
        Repository(own.folder).check_out(old, tmp_path / "b")


def test_a_file_that_cannot_be_read_is_an_error_and_not_an_empty_checkout(upstream, tmp_path):
    commit = upstream.commit({"toy.py": "lost"})
    blob = upstream.git("rev-parse", "HEAD:toy.py")
    (upstream.folder / ".git/objects" / blob[:2] / blob[2:]).unlink()
    with pytest.raises(GitError, match=r"toy\.py"):
        Repository(upstream.folder).check_out(commit, tmp_path / "a")


def test_a_shallow_clone_gives_a_commit_of_a_remote_branch_with_its_tags(upstream, tmp_path):
    for _ in range(3):
        upstream.commit({"toy.py": "main"})
    upstream.git("tag", "v1")
    upstream.git("switch", "--create", "feature")
    commit = upstream.commit({"toy.py": "feature"})
    upstream.git("switch", "main")
    own = clone(upstream, "--depth=2", "--no-single-branch")
    checkout = Repo(Repository(own.folder).check_out(commit, tmp_path / "a"))
    assert (checkout.folder / "toy.py").read_text() == "feature"
    assert checkout.git("describe", "--tags").startswith("v1-1-")


@pytest.mark.parametrize("remote", ["origin", "upstream"])
def test_a_submodule_with_a_relative_url_comes_from_beside_the_remote(upstream, tmp_path, remote):
    Repo(tmp_path / "host/sub").commit({"toy.py": "inner"})
    upstream.git("submodule", "add", "../sub", "sub")
    commit = upstream.commit()
    own = clone(upstream, f"--origin={remote}")
    assert (Repository(own.folder).check_out(commit, tmp_path / "a") / "sub/toy.py").read_text() == "inner"
