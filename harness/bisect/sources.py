"""Where the user gets packages from: uv's settings if they name a source, else pip's, else PyPI."""

import configparser
import os
import re
import sys
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any
from urllib.parse import quote, urlsplit

import platformdirs
from packaging.markers import Marker
from packaging.utils import canonicalize_name

from gradconform.core.contract.errors import UsageError
from gradconform.planning import toml_files
from gradconform.profiles import PROFILES

PYPI = "https://pypi.org/simple"
TRUE = ("1", "true", "yes", "on")


@dataclass(frozen=True, repr=False)  # the URLs may hold passwords
class Sources:
    """The places in which uv will look, and what it must be told in order to look there."""

    indexes: tuple[str, ...]  # simple indexes, in order of priority
    flat: tuple[str, ...] = ()  # folders or pages of files
    first_index_only: bool = True  # uv's rule: a package comes from the first index that has it
    certificates: str | None = None
    trusted_hosts: tuple[str, ...] = ()
    uv_variables: Mapping[str, str] = field(default_factory=dict)  # not flags, which other users could read in `ps`
    pinned: Mapping[str, str] = field(default_factory=dict)  # by package, the one index that `[tool.uv.sources]` names
    ignored_codes: Mapping[str, tuple[int, ...]] = field(default_factory=dict)  # by index, its `ignore-error-codes`

    @property
    def every_url(self) -> tuple[str, ...]:
        """All the places that a package may come from."""
        return (*self.indexes, *self.flat, *self.pinned.values())

    def absent_codes(self, index: str) -> set[int]:
        """The HTTP statuses with which an index says that it lacks a package, as uv reads them."""
        hosts = [host for profile in PROFILES.values() for host in profile.forbidding_indexes]
        forbids = urlsplit(index).hostname in hosts or not self.first_index_only
        return {404, *[403] * forbids, *self.ignored_codes.get(index, ())}


def configured_sources() -> Sources:
    """The sources that the environment and the configuration files name."""
    return _from_uv() or _from_pip()


def read_toml(path: Path) -> dict[str, Any]:
    """The file's contents, or nothing if there is no such file."""
    return toml_files.parse(toml_files.read_text(path), path) if path.is_file() else {}


def _from_uv() -> Sources | None:
    """uv reads these settings itself. They are read here so that the releases listed are those that it can install."""
    layers = [(_uv_environment(), Path.cwd()), *_uv_files()]
    entries = [entry for settings, folder in layers for entry in _uv_entries(settings, folder)]

    def setting(name: str) -> Any:
        return next((settings[name] for settings, _ in layers if settings.get(name)), None)

    if not entries and not setting("no-index"):
        return None
    defaults = [entry for entry in entries if entry.get("default")] or [{"url": PYPI}]
    used = [entry for entry in entries if not entry.get("default") and not entry.get("explicit")] + defaults[:1]
    return Sources(
        indexes=() if setting("no-index") else tuple(entry["url"] for entry in used if entry.get("format") != "flat"),
        flat=tuple(entry["url"] for entry in used if entry.get("format") == "flat"),
        first_index_only=setting("index-strategy") in (None, "first-index"),
        certificates=os.environ.get("SSL_CERT_FILE"),
        trusted_hosts=tuple(setting("allow-insecure-host") or ()),
        pinned=_pinned(entries),
        ignored_codes={entry["url"]: tuple(entry.get("ignore-error-codes", ())) for entry in reversed(entries)},
    )


def uv_sources(pyproject: Path) -> dict[str, list[dict[str, Any]]]:
    """The entries of a project's `[tool.uv.sources]`, by package."""
    table = (_uv_table(pyproject) or {}).get("sources", {})
    return {canonicalize_name(name): value if isinstance(value, list) else [value] for name, value in table.items()}


def _pinned(entries: list[dict[str, Any]]) -> dict[str, str]:
    """The packages that the nearest project ties to an index on this platform, whichever extras are chosen."""
    urls = {entry.get("name"): entry["url"] for entry in reversed(entries)}
    files = (folder / "pyproject.toml" for folder in (Path.cwd(), *Path.cwd().parents))
    pinned = {}
    for package, options in next(filter(None, map(uv_sources, files)), {}).items():
        for option in options:
            if "index" in option and option["index"] in urls and "extra" not in option and _holds(option.get("marker")):
                pinned[package] = urls[option["index"]]
    return pinned


def _holds(marker: str | None) -> bool:
    try:
        return not marker or Marker(marker).evaluate()
    except ValueError as error:
        raise UsageError(f"[tool.uv.sources]: the marker {marker!r} cannot be read") from error


def _uv_environment() -> dict[str, Any]:
    """uv's variables, in the form of its files."""

    def words(name: str) -> list[str]:
        return os.environ.get(name, "").split()

    def entry(word: str, **flags: bool) -> dict[str, Any]:
        named = re.fullmatch(r"([\w.-]+)=(.+)", word)
        return {"name": named[1], "url": named[2], **flags} if named else {"url": word, **flags}

    return {
        "index": [*map(entry, words("UV_INDEX")), *(entry(word, default=True) for word in words("UV_DEFAULT_INDEX"))],
        "index-url": os.environ.get("UV_INDEX_URL"),
        "extra-index-url": words("UV_EXTRA_INDEX_URL"),
        "find-links": [place for place in os.environ.get("UV_FIND_LINKS", "").split(",") if place],
        "index-strategy": os.environ.get("UV_INDEX_STRATEGY"),
        "allow-insecure-host": words("UV_INSECURE_HOST"),
    }


def _uv_files() -> Iterator[tuple[dict[str, Any], Path]]:
    """Each table of settings with the folder that it lies in, the one that wins first."""
    if chosen := os.environ.get("UV_CONFIG_FILE"):
        files = [Path(chosen).absolute()]
    elif os.environ.get("UV_NO_CONFIG", "").lower() in TRUE:
        files = []
    else:
        folders = (Path.cwd(), *Path.cwd().parents)
        nearby = (folder / name for folder in folders for name in ("uv.toml", "pyproject.toml"))
        project = next((path for path in nearby if _uv_table(path) is not None), None)
        files = [*([project] if project else []), *(folder / "uv" / "uv.toml" for folder in _configuration_folders())]
    for path in files:
        table = _uv_table(path) or {}
        yield table.get("pip", {}), path.parent
        yield table, path.parent


def _uv_table(path: Path) -> dict[str, Any] | None:
    if path.name == "pyproject.toml":
        return read_toml(path).get("tool", {}).get("uv")
    return read_toml(path) if path.is_file() else None


def _uv_entries(settings: Mapping[str, Any], folder: Path) -> Iterator[dict[str, Any]]:
    """Every source in a table, in the form of uv's `[[index]]` entries."""
    entries = [
        *settings.get("index", ()),
        *({"url": url} for url in settings.get("extra-index-url", ())),
        *([{"url": settings["index-url"], "default": True}] if settings.get("index-url") else []),
        *({"url": place, "format": "flat"} for place in settings.get("find-links", ())),
    ]
    for entry in entries:
        if "url" in entry:
            yield {**entry, "url": _with_login(_as_url(entry["url"], folder), entry.get("name", ""))}


def _with_login(url: str, name: str) -> str:
    """The URL with the credentials that the environment holds for an index of this name."""
    prefix = "UV_INDEX_" + re.sub(r"\W", "_", name).upper()
    user, password = (quote(os.environ.get(f"{prefix}_{part}", ""), safe="") for part in ("USERNAME", "PASSWORD"))
    if not (user or password):
        return url
    parts = urlsplit(url)
    return parts._replace(netloc=f"{user}:{password}@{parts.netloc.rpartition('@')[2]}").geturl()


def _from_pip() -> Sources:
    """uv ignores pip's settings, so they are translated."""
    settings = _pip_settings()

    def urls(name: str) -> list[str]:
        return [_as_url(place, Path.cwd()) for place in settings.get(name, "").split()]

    default, extra, flat = urls("index-url") or [PYPI], urls("extra-index-url"), urls("find-links")
    trusted = settings.get("trusted-host", "").split()
    certificates = settings.get("cert") or os.environ.get("SSL_CERT_FILE")
    variables = {
        "UV_DEFAULT_INDEX": default[0],
        "UV_INDEX": " ".join(extra),
        "UV_FIND_LINKS": ",".join(flat),
        "UV_INDEX_STRATEGY": "unsafe-best-match",  # pip's rule: all indexes are equal
        "UV_INSECURE_HOST": " ".join(trusted),
        "SSL_CERT_FILE": certificates,
    }
    return Sources(
        indexes=() if settings.get("no-index", "").lower() in TRUE else (*extra, default[0]),
        flat=tuple(flat),
        first_index_only=False,
        certificates=certificates,
        trusted_hosts=tuple(trusted),
        uv_variables={name: value for name, value in variables.items() if value},
    )


def _pip_settings() -> dict[str, str]:
    """What `pip install` would be told. pip itself need not be installed."""
    parser = configparser.RawConfigParser()
    for path in _pip_files():
        try:
            parser.read(path, encoding="utf-8-sig")
        except (configparser.Error, UnicodeError) as error:  # its text quotes the line, which may hold a password
            raise UsageError(f"{path} cannot be read as pip's configuration ({type(error).__name__})") from None
    pairs = [pair for section in ("global", "install") if section in parser for pair in parser.items(section)]
    pairs += [(name.removeprefix("PIP_"), value) for name, value in os.environ.items() if name.startswith("PIP_")]
    return {name.lower().replace("_", "-"): value for name, value in pairs if value}


def _pip_files() -> list[Path]:
    """pip's files, the one that wins last."""
    chosen = os.environ.get("PIP_CONFIG_FILE")
    if chosen == os.devnull:
        return []
    name = "pip.ini" if os.name == "nt" else "pip.conf"
    user, *system = (folder / "pip" / name for folder in _configuration_folders())
    own = [Path.home() / ".pip" / name, user, platformdirs.user_config_path("pip", False, roaming=True) / name]
    if chosen and Path(chosen).is_file():
        return [*system, Path("/etc", name), Path(sys.prefix, name), Path(chosen)]
    return [*system, Path("/etc", name), *own, Path(sys.prefix, name)]


def _configuration_folders() -> list[Path]:
    """The user's folder, then the system's."""
    if os.name == "nt":
        return [platformdirs.user_config_path(roaming=True), platformdirs.site_config_path()]
    user = os.environ.get("XDG_CONFIG_HOME") or Path.home() / ".config"
    system = (os.environ.get("XDG_CONFIG_DIRS") or "/etc/xdg").split(os.pathsep)
    return [Path(user), *map(Path, system), Path("/etc")]


def _as_url(place: str, folder: Path) -> str:
    return place if "://" in place else (folder / os.path.expanduser(place)).resolve().as_uri()
