"""Reading the user's uv and pip settings, and keeping what is secret or abandoned out of the way."""

import os

import pytest
from bisect_world import forget_configured_sources, write_wheel

from gradconform.bisect.cache import VerdictCache
from gradconform.bisect.index import list_releases
from gradconform.bisect.process import redact
from gradconform.bisect.sources import PYPI, Sources, configured_sources
from gradconform.bisect.workspace import PREFIX, scratch_folder
from gradconform.core.contract.errors import UsageError

MIRROR, PRIVATE = "https://mirror.example/simple", "https://private.example/simple"


@pytest.fixture(autouse=True)
def unconfigured(tmp_path, monkeypatch):
    forget_configured_sources(monkeypatch, tmp_path)
    monkeypatch.delenv("UV_NO_CONFIG")
    for name in ("HOME", "XDG_CONFIG_HOME", "XDG_CONFIG_DIRS"):
        monkeypatch.setenv(name, str(tmp_path / name))


def write(path, text):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(text, encoding="utf-8")
    return path


def test_the_default_is_pypi():
    assert configured_sources().indexes == (PYPI,)


@pytest.mark.parametrize(
    ("variables", "indexes"),
    [
        ({"UV_INDEX_URL": MIRROR}, (MIRROR,)),
        ({"UV_INDEX": f"corp={PRIVATE}"}, (PRIVATE, PYPI)),
        ({"UV_DEFAULT_INDEX": MIRROR, "UV_EXTRA_INDEX_URL": PRIVATE}, (PRIVATE, MIRROR)),
        ({"UV_DEFAULT_INDEX": MIRROR, "PIP_INDEX_URL": PRIVATE}, (MIRROR,)),
        ({"PIP_INDEX_URL": MIRROR, "PIP_EXTRA_INDEX_URL": PRIVATE}, (PRIVATE, MIRROR)),
        ({"PIP_NO_INDEX": "true"}, ()),
        (
            {"UV_DEFAULT_INDEX": f"my-co={PRIVATE}", "UV_INDEX_MY_CO_USERNAME": "a", "UV_INDEX_MY_CO_PASSWORD": "b/c"},
            ("https://a:b%2Fc@private.example/simple",),
        ),
    ],
)
def test_variables(monkeypatch, variables, indexes):
    for name, value in variables.items():
        monkeypatch.setenv(name, value)
    assert configured_sources().indexes == indexes


def test_uv_s_project_and_user_files_are_combined(tmp_path, monkeypatch):
    write(tmp_path / "XDG_CONFIG_HOME/uv/uv.toml", f'[[index]]\nurl = "{MIRROR}"\ndefault = true\n')
    write(
        tmp_path / "pyproject.toml",
        f'[tool.uv]\nfind-links = ["wheels"]\nindex = [{{url = "{PRIVATE}"}}, {{url = "{PYPI}", explicit = true}}]\n',
    )
    monkeypatch.chdir(write(tmp_path / "member/pyproject.toml", "[tool.ruff]\n").parent)
    sources = configured_sources()
    assert (sources.indexes, sources.flat) == ((PRIVATE, MIRROR), ((tmp_path / "wheels").as_uri(),))
    assert not sources.uv_variables


def test_pip_s_file_is_translated_for_uv(tmp_path, monkeypatch):
    text = (
        f"\ufeff[global]\r\nindex_url = {PYPI}\r\nextra-index-url =\r\n {PRIVATE}\r\n[install]\r\nindex-url = {MIRROR}"
    )
    monkeypatch.setenv("PIP_CONFIG_FILE", str(write(tmp_path / "pip.conf", text)))
    variables = configured_sources().uv_variables
    assert (variables["UV_DEFAULT_INDEX"], variables["UV_INDEX"]) == (MIRROR, PRIVATE)


def test_a_broken_file_is_named_without_quoting_it(tmp_path, monkeypatch):
    monkeypatch.setenv("PIP_CONFIG_FILE", str(write(tmp_path / "pip.conf", "index-url = https://a:s3cret@b")))
    with pytest.raises(UsageError, match=r"pip\.conf cannot be read") as caught:
        configured_sources()
    assert "s3cret" not in str(caught.value)


@pytest.mark.parametrize(("first_index_only", "versions"), [(True, ["2.0"]), (False, ["1.0", "2.0"])])
def test_several_indexes_follow_the_installer_s_rule(tmp_path, first_index_only, versions):
    for index, version in (("second", "2.0+cpu"), ("third", "1.0")):
        page = write(tmp_path / index / "my-toy/index.html", "")
        page.write_text(f'<a href="{write_wheel(page.parent, "my_toy", version, {})}">wheel</a>')
    sources = Sources(tuple((tmp_path / name).as_uri() for name in ("first", "second", "third")), (), first_index_only)
    assert [str(release.version) for release in list_releases("My.Toy", sources)] == versions


@pytest.mark.parametrize(
    ("text", "shown"),
    [
        ("at https://me:p@ss@host/simple/", "at https://****@host/simple/"),
        ("`https://token@host/a.whl?signature=x` failed", "`https://****@host/a.whl?****` failed"),
        ("toy @ file:///home/me@work/toy", "toy @ file:///home/me@work/toy"),
    ],
)
def test_redaction(text, shown):
    assert redact(text) == shown


def test_a_killed_search_s_folder_is_removed_and_a_live_one_s_is_not(tmp_path):
    with scratch_folder(tmp_path) as live:
        abandoned = write(tmp_path / f"scratch/{PREFIX}killed/trial/file", "").parents[1]
        with scratch_folder(tmp_path):
            assert live.exists()
            assert not abandoned.exists()
    assert not live.exists()


def test_the_users_own_files_in_the_cache_folder_stay(tmp_path):
    names = ["scratch/experiment/notes.txt", "verdicts/march.json", f"verdicts/{'0' * 64}.json"]
    for name in names:
        os.utime(write(tmp_path / name, ""), (0, 0))
    with scratch_folder(tmp_path):
        VerdictCache(tmp_path / "verdicts", None)
    assert [(tmp_path / name).exists() for name in names] == [True, True, False]
