"""A model at an http or https address."""

import netrc
import os
import ssl
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from datetime import UTC, datetime, timedelta
from email.utils import parsedate_to_datetime
from pathlib import Path, PurePosixPath
from urllib.parse import quote, unquote, urljoin, urlsplit

import httpx2

from ...core.records.base import fingerprint, utc_now
from ...suite.folders import is_archive
from ..prepared import Progress
from .archives import MAX_UNPACKED_BYTES
from .remote import Refused, Unreachable

TIMEOUT = httpx2.Timeout(60, connect=10)
_PASSING_STATUSES = {408, 425, 429, 500, 502, 503, 504}


class Url:
    fixed = False
    revision: str | None = None

    def __init__(self, url: str) -> None:
        try:
            is_valid = bool(httpx2.URL(url).host) and urlsplit(url).port != 0
        except (httpx2.InvalidURL, ValueError):
            is_valid = False
        if not is_valid:
            raise ValueError(f"{url} is not a valid URL. Check its host and port.")
        self._url = url
        last = Path(PurePosixPath(unquote(urlsplit(url).path)).name)
        named = last.suffix.lower() == ".onnx" or is_archive(last)
        self.name = last.name.lstrip(".") if named and last.name.isprintable() else "download"

    def fetch(self, name: str, to: Path, known_version: str | None, progress: Progress) -> str | None:
        with (
            network_errors("REQUESTS_CA_BUNDLE"),
            httpx2.stream(
                "GET",
                self._address(name),
                # With no encoding, the length that the server states is the file's.
                headers={"Accept-Encoding": "identity"},
                auth=None if urlsplit(self._url).username else _netrc(),
                verify=_authorities(),
                timeout=TIMEOUT,
                follow_redirects=True,
            ) as response,
        ):
            if response.status_code != 200:
                raise status_error(response, "Check the address and its credentials")
            version = _version(response.headers)
            if version is None or version != known_version:
                _save(response, to, progress)
            return version

    def _address(self, name: str) -> str:
        if name == self.name:
            return self._url
        # A token in the query often opens the whole folder.
        beside = urlsplit(urljoin(self._url, quote(name)))
        return beside._replace(query=urlsplit(self._url).query).geturl()


def status_error(response: httpx2.Response, fix: str, wait_seconds: float = 0) -> Unreachable | Refused:
    answer = f"the server answered HTTP {response.status_code}"
    if response.status_code not in _PASSING_STATUSES:
        return Refused(f"{answer}. {fix}")
    # Seconds or a date (RFC 9110, 10.2.3). The date is by the server's clock.
    after = response.headers.get("Retry-After", "").strip()
    if after.isdecimal():
        wait_seconds = float(after)
    elif until := _date(after):
        wait_seconds = (until - (_date(response.headers.get("Date")) or utc_now())).total_seconds()
    return Unreachable(answer, max(wait_seconds, 0))


@contextmanager
def network_errors(certificate_variable: str) -> Iterator[None]:
    try:
        yield
    except httpx2.RemoteProtocolError:
        raise Unreachable("the connection broke before the end of the file") from None
    except httpx2.HTTPError as error:
        causes: list[BaseException] = [error]
        while inner := causes[-1].__cause__ or causes[-1].__context__:
            causes.append(inner)
        # The outer errors quote the address, with its secrets.
        cause = getattr(causes[-1], "strerror", None) or type(error).__name__
        if any(isinstance(inner, ssl.SSLCertVerificationError) for inner in causes):
            raise Refused(
                f"{cause}. For a private authority, set {certificate_variable} to its certificate"
            ) from None
        if isinstance(error, httpx2.TimeoutException):
            raise Unreachable("the connection timed out") from None
        raise (Unreachable if isinstance(error, httpx2.TransportError) else Refused)(cause) from None


def _netrc() -> httpx2.Auth | None:
    with suppress(OSError, netrc.NetrcParseError):
        return httpx2.NetRCAuth(os.environ.get("NETRC") or str(Path.home() / ".netrc"))
    return None


def _authorities() -> ssl.SSLContext | bool:
    if not (bundle := os.environ.get("REQUESTS_CA_BUNDLE") or os.environ.get("CURL_CA_BUNDLE")):
        return True
    try:
        if Path(bundle).is_dir():
            return ssl.create_default_context(capath=bundle)
        return ssl.create_default_context(cafile=bundle)
    except OSError:
        raise Refused(f"{bundle} holds no certificate. Correct REQUESTS_CA_BUNDLE") from None


def _version(headers: Mapping[str, str]) -> str | None:
    """Compared here, not by the server: `If-Modified-Since` misses a file rolled back to an older one."""
    etag, modified, length = (headers.get(key) for key in ("ETag", "Last-Modified", "Content-Length"))
    then, now = _date(modified), _date(headers.get("Date"))
    # A file under a second old may change again and keep its time (RFC 9110, 8.8.2.2).
    is_settled = then and now and now - then > timedelta(seconds=1) if modified else etag
    return fingerprint([etag, modified, length]) if is_settled else None


def _date(header: str | None) -> datetime | None:
    with suppress(ValueError):
        moment = parsedate_to_datetime(header or "")
        return moment.replace(tzinfo=moment.tzinfo or UTC)
    return None


def _save(response: httpx2.Response, to: Path, progress: Progress) -> None:
    length = response.headers.get("Content-Length", "")
    total, done = int(length) if length.isdecimal() else None, 0
    with to.open("wb") as file:
        for piece in response.iter_bytes():
            done += len(piece)
            if max(done, total or 0) > MAX_UNPACKED_BYTES:
                raise Refused(f"it is over the limit of {MAX_UNPACKED_BYTES >> 30} GiB. Download it yourself")
            file.write(piece)
            progress(to.name, done, total)
