"""Listing a package's releases, with their dates."""

import re
import ssl
import time
from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator
from dataclasses import dataclass
from datetime import datetime, timezone
from typing import cast
from urllib.parse import urljoin, urlsplit

from packaging.utils import canonicalize_name, parse_sdist_filename, parse_wheel_filename
from packaging.version import Version
from unearth import Link, collector
from unearth.auth import MultiDomainBasicAuth
from unearth.fetchers import Fetcher, PyPIClient

from gradconform.bisect.process import redact
from gradconform.bisect.sources import Sources
from gradconform.core.contract.errors import UsageError, summarise

TIMEOUT_SECONDS = 60  # twice uv's own, since a mirror may have to fetch the page first
RETRY_PAUSES = (0.25, 1.0, 2.0)  # seconds; three more tries, as uv makes
PASSING_STATUSES = (408, 429)  # the client errors that may go away
STATUS = re.compile(r"Error\((\d{3})\)")  # in unearth's message
FORBIDDEN_ADVICE = "; if that means it lacks the package, give the index ignore-error-codes = [403] in uv's settings"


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
    pinned = sources.pinned.get(package)
    with _client(sources) as session:
        client = cast(Fetcher, session)  # unearth's own client is typed more narrowly than its protocol
        for place in () if pinned else sources.flat:
            yield from _read(client, Link(place), sources.absent_codes(place), flat=True)
        for index in [pinned] if pinned else sources.indexes:
            links = _read(client, Link(f"{index.rstrip('/')}/{package}/"), sources.absent_codes(index), flat=False)
            yield from links
            if links and sources.first_index_only:
                return


def _client(sources: Sources) -> PyPIClient:
    try:
        verify = ssl.create_default_context(cafile=sources.certificates) if sources.certificates else True
    except OSError as error:
        raise UsageError(f"the certificates in {sources.certificates} cannot be read: {error}") from error
    hosts = [urlsplit(host).netloc if "://" in host else host for host in sources.trusted_hosts]
    auth = MultiDomainBasicAuth(prompting=False, index_urls=sources.every_url)
    return PyPIClient(trusted_hosts=hosts, verify=verify, auth=auth, timeout=TIMEOUT_SECONDS, follow_redirects=True)


def _read(client: Fetcher, page: Link, absent: Collection[int], flat: bool) -> list[Link]:
    """The files on a page. An index that stays down is an error, since its releases would be missed in silence."""
    pauses = list(RETRY_PAUSES)
    while True:
        try:
            return list(_local_links(client, page, flat) if page.is_file else _links_on(client, page))
        except Exception as error:  # noqa: BLE001  # unearth and httpx have no common base; the cause may hold a password
            match = STATUS.search(str(error)) if isinstance(error, collector.LinkCollectError) else None
            status = int(match[1]) if match else None
            if status in absent:
                return []
            may_pass = not page.is_file and (status is None or status >= 500 or status in PASSING_STATUSES)
            if not (may_pass and pauses):
                message = f"the package index at {page.url} cannot be read: {summarise(error)}"
                raise UsageError(redact(message + (FORBIDDEN_ADVICE if status == 403 else ""))) from None
        time.sleep(pauses.pop(0))


def _local_links(client: Fetcher, page: Link, flat: bool) -> Iterable[Link]:
    path = page.file_path
    if flat and path.exists():
        return collector.collect_links_from_location(client, page, expand=True)
    file = path / "index.html" if path.is_dir() else path
    return _links_on(client, Link(file.as_uri())) if file.exists() else ()


def _links_on(client: Fetcher, page: Link) -> Iterable[Link]:
    fetched = collector.fetch_page(client, page)
    if "json" in fetched.content_type:
        return collector.parse_json_response(fetched)
    # unearth's own links leave out the date, and a `data-yanked` that has no value, which PEP 592 allows.
    parser = collector.IndexHTMLParser()
    parser.feed(fetched.content.decode(fetched.encoding or "utf-8"))
    base = urljoin(fetched.link.url_without_fragment, parser.base_url or "")
    return [
        Link(
            urljoin(base, anchor["href"]),
            yank_reason=(anchor["data-yanked"] or "") if "data-yanked" in anchor else None,
            upload_time=_date(anchor.get("data-upload-time") or ""),
        )
        for anchor in parser.anchors
        if anchor.get("href")
    ]


def _date(text: str) -> datetime | None:
    """An upload time to the second. Such times are in UTC, and Python 3.10 reads only some of their spellings."""
    match = re.match(r"\d{4}-\d\d-\d\dT\d\d:\d\d:\d\d", text)
    return datetime.fromisoformat(match[0]).replace(tzinfo=timezone.utc) if match else None
