"""Listing a package's releases, with their dates."""

import ssl
from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from datetime import datetime
from typing import cast
from urllib.parse import urlsplit

from packaging.utils import canonicalize_name, parse_sdist_filename, parse_wheel_filename
from packaging.version import Version
from unearth import Link, collector
from unearth.auth import MultiDomainBasicAuth
from unearth.fetchers import Fetcher, PyPIClient

from gradconform.bisect.process import redact
from gradconform.bisect.sources import Sources
from gradconform.core.errors import UsageError, summarise

TIMEOUT_SECONDS = 60  # twice uv's own, since a mirror may have to fetch the page first


@dataclass(frozen=True)
class Release:
    """One version of a package on the index."""

    version: Version
    uploaded: datetime | None  # of its first file, since wheels for later Pythons may be added years afterwards
    yanked: bool
    files: tuple[str, ...]  # these change if a file is replaced


def list_releases(package: str, sources: Sources) -> list[Release]:
    """Every release that the sources offer, in order of version. A local build counts as its public version."""
    by_version = defaultdict(list)
    for link in _links(canonicalize_name(package), sources):
        if version := _version_of(link.filename, package):
            by_version[Version(version.public)].append(link)
    return [_release(version, links) for version, links in sorted(by_version.items())]


def _release(version: Version, links: list[Link]) -> Release:
    return Release(
        version=version,
        uploaded=min((link.upload_time for link in links if link.upload_time), default=None),
        yanked=all(link.yank_reason is not None for link in links),
        files=tuple(sorted(map(_identity, links))),
    )


def _identity(link: Link) -> str:
    written = link.file_path.stat().st_mtime_ns if link.is_file and link.file_path.exists() else ""
    return f"{link.redacted} {link.hash} {written}"


def _version_of(filename: str, package: str) -> Version | None:
    """The version in the name of a wheel or source archive, if it is one of this package's."""
    try:
        name, version = (parse_wheel_filename if filename.endswith(".whl") else parse_sdist_filename)(filename)[:2]
    except ValueError:
        return None
    return version if name == canonicalize_name(package) else None


def _links(package: str, sources: Sources) -> Iterator[Link]:
    with _client(sources) as session:
        client = cast(Fetcher, session)  # unearth's own client is typed more narrowly than its protocol
        for place in sources.flat:
            yield from _read(client, Link(place), flat=True)
        for index in sources.indexes:
            links = _read(client, Link(f"{index.rstrip('/')}/{package}/"), flat=False)
            yield from links
            if links and sources.first_index_only:
                return


def _client(sources: Sources) -> PyPIClient:
    try:
        verify = ssl.create_default_context(cafile=sources.certificates) if sources.certificates else True
    except OSError as error:
        raise UsageError(f"the certificates in {sources.certificates} cannot be read: {error}") from error
    hosts = [urlsplit(host).netloc if "://" in host else host for host in sources.trusted_hosts]
    auth = MultiDomainBasicAuth(prompting=False, index_urls=sources.indexes + sources.flat)
    return PyPIClient(trusted_hosts=hosts, verify=verify, auth=auth, timeout=TIMEOUT_SECONDS, follow_redirects=True)


def _read(client: Fetcher, page: Link, flat: bool) -> list[Link]:
    """The files on a page. An index that is down is an error, since its releases would be missed in silence."""
    try:
        return list(_local_links(client, page, flat) if page.is_file else _remote_links(client, page))
    except Exception as error:  # noqa: BLE001  # unearth and httpx have no common base; the cause may hold a password
        if isinstance(error, collector.LinkCollectError) and "(404)" in str(error):
            return []
        raise UsageError(redact(f"the package index at {page.url} cannot be read: {summarise(error)}")) from None


def _local_links(client: Fetcher, page: Link, flat: bool) -> Iterable[Link]:
    return collector.collect_links_from_location(client, page, expand=flat) if page.file_path.exists() else ()


def _remote_links(client: Fetcher, page: Link) -> Iterable[Link]:
    fetched = collector.fetch_page(client, page)
    return (collector.parse_json_response if "json" in fetched.content_type else collector.parse_html_page)(fetched)
