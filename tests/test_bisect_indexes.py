"""Package indexes as they really answer, on mocks on this machine."""

from datetime import datetime, timezone

import pytest
from bisect_world import RIGHT, WRONG, Index, Repo, World

from gradconform.bisect import index as listing
from gradconform.bisect.sources import Sources, configured_sources
from gradconform.core.contract.errors import UsageError


@pytest.fixture
def world(tmp_path, monkeypatch, capsys):
    monkeypatch.setattr(listing, "RETRY_PAUSES", (0, 0))
    with World(tmp_path, monkeypatch, capsys) as world:
        for name in ("HOME", "XDG_CONFIG_HOME", "XDG_CONFIG_DIRS"):
            monkeypatch.setenv(name, str(tmp_path / name))
        monkeypatch.delenv("UV_NO_CONFIG")
        yield world


@pytest.fixture
def other(tmp_path):
    (tmp_path / "other").mkdir()
    with Index(tmp_path / "other") as index:
        yield index
        index.shutdown()


def versions():
    return [str(release.version) for release in listing.list_releases("toy", configured_sources())]


def test_a_403_means_absent_only_where_it_does_to_uv(world, other, monkeypatch):
    world.index.publish_toy(RIGHT)
    other.absent = 403
    settings = world.folder / "uv.toml"
    settings.write_text(f'[[index]]\nurl = "{other.url}"\n')
    with pytest.raises(UsageError, match=r"403.*ignore-error-codes"):
        versions()
    settings.write_text(f'[[index]]\nurl = "{other.url}"\nignore-error-codes = [403]\n')
    assert versions() == ["1.0"]
    torch = "https://download.pytorch.org/whl/cpu"
    assert Sources((torch,)).absent_codes(torch) == {403, 404}


def test_pip_s_extra_index_may_answer_403(world, other, monkeypatch):
    world.index.publish_toy(RIGHT, WRONG)
    other.absent = 403
    monkeypatch.delenv("UV_DEFAULT_INDEX")
    monkeypatch.setenv("PIP_INDEX_URL", world.index.url)
    monkeypatch.setenv("PIP_EXTRA_INDEX_URL", other.url)
    assert world.bisect("--package", "toy", "--old", "1.0", "--new", "1.1").boundary == ("1.0", "1.1")


def test_an_index_is_tried_again_but_not_for_ever(world):
    world.index.publish_toy(RIGHT)
    world.index.outages = 2
    assert versions() == ["1.0"]
    world.index.outages = 3
    with pytest.raises(UsageError, match="503"):
        versions()


def test_an_html_page_gives_its_yanks_and_dates(world, monkeypatch):
    extras = ["data-yanked", 'data-yanked=""', 'data-upload-time="2024-03-01T10:00:00.5Z"']
    page = "".join(f'<a href="toy-1.{at}.tar.gz" {extra}>file</a>' for at, extra in enumerate(extras))
    world.index.publish_toy(RIGHT)
    monkeypatch.setattr(world.index, "page", lambda name: (page, "text/html"))
    releases = listing.list_releases("toy", configured_sources())
    assert [release.yanked for release in releases] == [True, True, False]
    assert [release.uploaded for release in releases] == [None, None, datetime(2024, 3, 1, 10, tzinfo=timezone.utc)]


def pin(package, index):
    return (
        f'[tool.uv.sources]\n{package} = [{{index = "own", marker = "python_version >= \'3\'"}}]\n'
        f'elsewhere = {{path = "../absent"}}\n'
        f'[[tool.uv.index]]\nname = "own"\nurl = "{index.url}"\nexplicit = true\n'
    )


def test_a_package_that_is_pinned_to_an_index_comes_from_there_alone(world, other):
    world.index.publish_toy(RIGHT, RIGHT, RIGHT)
    other.publish_toy(RIGHT, WRONG)
    other.publish("numpy", "3.0", {"numpy.py": "raise ImportError('from the explicit index')"}, date="2020-01-01")
    (world.folder / "pyproject.toml").write_text(pin("toy", other))
    assert versions() == ["1.0", "1.1"]
    assert world.bisect("--package", "toy", "--old", "1.0", "--new", "1.1").boundary == ("1.0", "1.1")


def test_a_commit_s_dependency_comes_from_its_pinned_index(world, other):
    world.index.publish("helper", "2.0", {"helper.py": "raise ImportError('from the default index')"})
    world.index.publish("elsewhere", "1.0", {})
    other.publish("helper", "1.0", {"helper.py": ""})
    other.dated = False
    project = '[project]\nname = "toy"\nversion = "0"\ndependencies = ["helper", "elsewhere"]\n' + pin("helper", other)
    repo = Repo(world.folder)
    old, new = (repo.commit({"toy.py": f"import helper\n{text}", "pyproject.toml": project}) for text in (RIGHT, WRONG))
    found = world.bisect("--repo", ".", "--old", old, "--new", new, "--build", "true")
    assert found.boundary == (old, new)
    assert found.saved["probes"][0]["packages"]["helper"] == "1.0"
