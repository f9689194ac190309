"""A Prefect server as a child process: the full one of `up`, or the embedded one of `run`.

A start takes seconds. Nothing here imports Prefect, so that the caller can do that `meanwhile`.
"""

import errno
import ipaddress
import os
import secrets
import socket
import sqlite3
import subprocess
import tempfile
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, ExitStack, closing, contextmanager
from dataclasses import dataclass, field
from importlib import metadata
from pathlib import Path

import httpx
from filelock import FileLock, Timeout

from ..dashboards.served import PATH, advertised, reader_url, server_lock
from ..engine.core.errors import UserError
from ..engine.core.files import replacing, write_atomically
from ..engine.core.home import Home, cache_folder
from ..engine.core.text import redact
from . import child

LOOPBACK = "127.0.0.1"
_START_SECONDS = 600
_DATABASE = "prefect.db"
_LOG = "server.log"

_EMBEDDED_SETTINGS = {
    "PREFECT__SERVER_EPHEMERAL": "1",
    # A run uses none of these, and they would take the processor from its measurements.
    "PREFECT_SERVER_REGISTER_BLOCKS_ON_START": "false",
    "PREFECT_SERVER_SERVICES_EVENT_PERSISTER_ENABLED": "false",
    "PREFECT_SERVER_SERVICES_TRIGGERS_ENABLED": "false",
}


@dataclass(frozen=True)
class Server:
    host: str
    port: int
    folder: Path
    process: subprocess.Popen[bytes]
    auth_string: str | None = field(repr=False)

    @property
    def address(self) -> str:
        return _address(self.host, self.port)

    @property
    def api_url(self) -> str:
        return f"{self.address}/api"

    def wait_until_ready(self) -> None:
        # The socket already listens, so this one request waits until the server takes it up, or dies.
        try:
            httpx.get(f"{self.api_url}/health", timeout=_START_SECONDS, trust_env=False)
        except httpx.HTTPError as error:
            raise self.failure("didn't start") from error

    def failure(self, what: str) -> UserError:
        lines = (self.folder / _LOG).read_text(errors="replace").strip().splitlines()
        last_words = "\n".join(lines[-6:]) or "(nothing)"
        return UserError(redact(f"The Prefect server in {self.folder} {what}. Its log ends:\n{last_words}"))


@contextmanager
def full_server(
    home: Home, host: str, port: int, meanwhile: Callable[[], object], url: str | None = None
) -> Iterator[Server]:
    """Start a server with its scheduler, its web interface and the home's dashboard.

    Its state is in the home. `url` is where readers reach it, if not at the address that it listens on.
    """
    auth_string = os.environ.get("PREFECT_SERVER_API_AUTH_STRING") or os.environ.get(
        "PREFECT_API_AUTH_STRING"
    )
    with _listen(host, port, authenticated=bool(auth_string)) as listener:
        url = reader_url(url or _address(host, listener.getsockname()[1]))
        settings = {
            "PREFECT_SERVER_UI_API_URL": "/api",
            # By default the pages are unpacked into site-packages, which may be read-only.
            "PREFECT_SERVER_UI_STATIC_DIRECTORY": str(cache_folder("prefect-ui")),
            # By default any web page open on this machine could call the server, and so run code.
            "PREFECT_SERVER_API_CORS_ALLOWED_ORIGINS": _address(*_reached_at(listener)),
            # Nights are history in the warehouse; Prefect need only keep its own 90 days.
            "PREFECT_SERVER_SERVICES_DB_VACUUM_ENABLED": "true",
        }
        folder = home.create().root / "prefect"
        with (
            _alone(home),
            advertised(home, url + PATH),
            _started(listener, folder, auth_string or None, settings, meanwhile, [home.root, url]) as server,
        ):
            yield server


def _alone(home: Home) -> AbstractContextManager[object]:
    """A second server would share the first one's database, and put its own suite in the deployments."""
    try:
        return server_lock(home).acquire()
    except Timeout:
        raise UserError(
            f"`nightlap up` is already running on the home {home.root}. "
            "Stop it, or give this one another --home."
        ) from None


@contextmanager
def embedded_server(meanwhile: Callable[[], object]) -> Iterator[Server]:
    """Start a server for one run. Its records are kept only if `PREFECT_HOME` says where."""
    # The random password keeps other users of this machine out.
    auth_string = f"nightlap:{secrets.token_hex(16)}"
    with _listen(LOOPBACK, 0) as listener, tempfile.TemporaryDirectory(prefix="nightlap-") as scratch:
        folder = Path(os.environ.get("PREFECT_HOME") or scratch).expanduser().absolute()
        with _started(listener, folder, auth_string, _EMBEDDED_SETTINGS, meanwhile) as server:
            yield server


def _listen(host: str, port: int, authenticated: bool = False) -> socket.socket:
    if not 0 <= port <= 65535:
        raise UserError(f"There is no port {port}. Give --port a number from 1 to 65535.")
    try:
        family, _, _, _, address = socket.getaddrinfo(
            LOOPBACK if host == "localhost" else host, port, type=socket.SOCK_STREAM
        )[0]
        if not authenticated and not ipaddress.ip_address(address[0]).is_loopback:
            raise UserError(
                f"Refusing to listen on {host} without authentication: whoever reaches the server can run "
                "code on its agents. Set PREFECT_SERVER_API_AUTH_STRING to user:password, or drop --host."
            )
        return socket.create_server(address, family=family)
    except UnicodeError as error:
        raise UserError(f"{host!r} isn't a host name. Give --host an address of this machine.") from error
    except OSError as error:
        if error.errno == errno.EADDRINUSE:
            raise UserError(f"Port {port} is in use. Stop what holds it, or give another --port.") from error
        raise UserError(
            f"Can't listen on {host}:{port}: {error.strerror}. Check --host and --port."
        ) from error


def _reached_at(listener: socket.socket) -> tuple[str, int]:
    host, port = listener.getsockname()[:2]
    return {"0.0.0.0": LOOPBACK, "::": "::1"}.get(host, host), port


def _address(host: str, port: int) -> str:
    return f"http://[{host}]:{port}" if ":" in host else f"http://{host}:{port}"


@contextmanager
def _started(
    listener: socket.socket,
    folder: Path,
    auth_string: str | None,
    settings: dict[str, str],
    meanwhile: Callable[[], object],
    dashboard: Sequence[object] = (),
) -> Iterator[Server]:
    folder.mkdir(mode=0o700, parents=True, exist_ok=True)
    with ExitStack() as stack:
        with _database_made_once(folder / _DATABASE):
            process = _spawn(listener, folder, auth_string, settings, dashboard)
            stack.callback(_stop, process)
            server = Server(*_reached_at(listener), folder, process, auth_string)
            # Only the child may hold the socket, or a request to a dead server would wait for ever.
            listener.close()
            meanwhile()
            server.wait_until_ready()
        yield server


def _spawn(
    listener: socket.socket,
    folder: Path,
    auth_string: str | None,
    settings: dict[str, str],
    dashboard: Sequence[object],
) -> subprocess.Popen[bytes]:
    environment = {**settings, **os.environ, "PREFECT_HOME": str(folder), "PREFECT__SERVER_FINAL": "1"}
    environment |= child.absolute_paths()
    for name in ("PREFECT_API_URL", "PREFECT_API_AUTH_STRING", "PREFECT_SERVER_API_AUTH_STRING"):
        environment.pop(name, None)
    if auth_string:
        # The server's automations are clients of it too.
        environment["PREFECT_SERVER_API_AUTH_STRING"] = environment["PREFECT_API_AUTH_STRING"] = auth_string
    with (folder / _LOG).open("wb") as log:
        return subprocess.Popen(
            child.command("server", listener.fileno(), *dashboard),
            env=environment,
            cwd=folder,
            stdin=subprocess.DEVNULL,
            stdout=log,
            stderr=log,
            pass_fds=[listener.fileno()],
        )


def _stop(process: subprocess.Popen[bytes]) -> None:
    process.terminate()
    try:
        process.wait(child.GRACE_SECONDS)
    except subprocess.TimeoutExpired:
        process.kill()
        process.wait()


@contextmanager
def _database_made_once(database: Path) -> Iterator[None]:
    """Making Prefect's tables is a third of a first start, so an empty database is kept in the cache."""
    empty = cache_folder("prefect") / f"empty-{metadata.version('prefect')}.db"
    # Two servers that make or upgrade the same tables at once would both fail.
    with FileLock(database.with_name("start.lock")):
        is_new = not database.exists()
        if is_new and empty.exists():
            write_atomically(database, empty.read_bytes())
        yield
        if is_new and database.exists() and not empty.exists():
            with replacing(empty) as draft, closing(sqlite3.connect(database)) as connection:
                connection.execute("VACUUM INTO ?", [str(draft)])
