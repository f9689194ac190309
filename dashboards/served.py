"""The dashboard as `nightlap up` serves it: where readers find it, and how it differs from the file."""

import socket
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from urllib.parse import urlsplit

from filelock import FileLock, Timeout

from ..engine.core.errors import UserError
from ..engine.core.files import write_atomically
from ..engine.core.home import Home

# Prefect's own interface has a page /dashboard.
PATH = "/nightlap/"
LONGEST_NOTE = 2000
_URL_FILE = "dashboard.url"
_POLICY = '<meta http-equiv="Content-Security-Policy" content="'


def as_served(report: bytes, edition: int) -> bytes:
    """The file with leave to call its own server, and the mark on which parts/triage.js shows its buttons."""
    mark = f'<meta name="served" data-edition="{edition}" data-longest-note="{LONGEST_NOTE}">'
    return report.replace(_POLICY.encode(), f"{mark}\n{_POLICY}connect-src 'self'; ".encode(), 1)


def reader_url(url: str) -> str:
    """A server's address as a link can hold it. No reader can open 0.0.0.0, so this host's name stands in."""
    try:
        parts = urlsplit(url)
        port = "" if parts.port is None else f":{parts.port}"
        is_plain = parts.hostname and url.isprintable() and not set(url) & set(" @?#")
    except ValueError:
        is_plain = False
    if not is_plain or parts.scheme not in ("http", "https"):
        raise UserError(
            "--url, or NIGHTLAP_URL, must be the server's http:// or https:// address, with no password or "
            "query, such as https://bench.example.com."
        )
    if parts.hostname in ("0.0.0.0", "::"):
        parts = parts._replace(netloc=socket.gethostname() + port)
    return parts.geturl().rstrip("/")


def is_local(url: str) -> bool:
    """Whether the link opens only on the server's own machine."""
    host = urlsplit(url).hostname or ""
    return host in ("localhost", "::1") or (host.startswith("127.") and host.replace(".", "").isdecimal())


def server_lock(home: Home) -> FileLock:
    """`up` holds it for as long as it serves the home."""
    return FileLock(home.root / "server.lock", blocking=False)


@contextmanager
def advertised(home: Home, url: str) -> Iterator[None]:
    """Tell whichever process sends this home's alerts where its dashboard is."""
    write_atomically(home.root / _URL_FILE, url)
    try:
        yield
    finally:
        (home.root / _URL_FILE).unlink(missing_ok=True)


def served_url(home: Home) -> str | None:
    """The dashboard's address, while `up` serves this home. One that was killed has left its file behind."""
    with suppress(OSError, ValueError):
        url = (home.root / _URL_FILE).read_text(encoding="utf-8")
        try:
            server_lock(home).acquire().lock.release()
        except Timeout:
            return url
    return None
