"""A model at an http or https address."""

from datetime import timedelta
from email.utils import parsedate_to_datetime
from pathlib import Path, PurePosixPath
from urllib.parse import quote, unquote, urljoin, urlsplit

import requests

from ...core.errors import NotMeasured
from ...core.records.base import fingerprint
from ...core.text import redact
from ...suite.folders import is_archive
from ..prepared import Progress
from .archives import MAX_UNPACKED_BYTES
from .remote import Refused, Unreachable, root_cause, status_error

TIMEOUTS_SECONDS = (10, 60)
"""To connect, and between two pieces of the file."""


class Url:
    fixed = False
    revision: str | None = None

    def __init__(self, url: str) -> None:
        try:
            requests.Request("GET", url).prepare()
            last = Path(PurePosixPath(unquote(urlsplit(url).path)).name)
        except ValueError:
            raise NotMeasured(
                "invalid", f"{redact(url)} is not a valid URL. Check its host and port."
            ) from None
        self._url = url
        named = last.suffix.lower() == ".onnx" or is_archive(last)
        self.name = last.name.lstrip(".") if named and last.name.isprintable() else "download"

    def fetch(self, name: str, to: Path, known_version: str | None, progress: Progress | None) -> str | None:
        # With no encoding, the length that the server states is the file's.
        headers = {"Accept-Encoding": "identity"}
        try:
            with requests.get(
                self._address(name), headers=headers, stream=True, timeout=TIMEOUTS_SECONDS
            ) as got:
                if got.status_code != 200:
                    raise status_error(got.status_code, "Check the address and its credentials")
                version = _version(got)
                if version is None or version != known_version:
                    _save(got, to, progress)
                return version
        except requests.exceptions.SSLError as error:
            raise Refused(
                f"{root_cause(error)}. For a private authority, set REQUESTS_CA_BUNDLE to its certificate"
            ) from None
        except requests.exceptions.ChunkedEncodingError:
            raise Unreachable("the connection broke before the end of the file") from None
        except (requests.ConnectionError, requests.Timeout) as error:
            raise Unreachable(root_cause(error)) from None
        except requests.RequestException as error:
            raise Refused(root_cause(error)) from None

    def _address(self, name: str) -> str:
        if name == self.name:
            return self._url
        # A token in the query often opens the whole folder.
        beside = urlsplit(urljoin(self._url, quote(name)))
        return beside._replace(query=urlsplit(self._url).query).geturl()


def _version(response: requests.Response) -> str | None:
    """Compared here, not by the server: `If-Modified-Since` misses a file rolled back to an older one."""
    etag, modified, length = (
        response.headers.get(key) for key in ("ETag", "Last-Modified", "Content-Length")
    )
    settled = _is_settled(modified, response.headers.get("Date")) if modified else bool(etag)
    return fingerprint([etag, modified, length]) if settled else None


def _is_settled(modified: str, now: str | None) -> bool:
    """A file under a second old may change again and keep its time (RFC 9110, 8.8.2.2)."""
    try:
        return parsedate_to_datetime(now or "") - parsedate_to_datetime(modified) > timedelta(seconds=1)
    except (ValueError, TypeError):
        return False


def _save(response: requests.Response, to: Path, progress: Progress | None) -> None:
    length = response.headers.get("Content-Length", "")
    total, done = int(length) if length.isdecimal() else None, 0
    with to.open("wb") as file:
        for piece in response.iter_content(2**18):
            done += len(piece)
            if max(done, total or 0) > MAX_UNPACKED_BYTES:
                raise Refused(f"it is over the limit of {MAX_UNPACKED_BYTES >> 30} GiB. Download it yourself")
            file.write(piece)
            if progress:
                progress(to.name, done, total)
