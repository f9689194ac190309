"""Pointing Prefect's client at a server, and saying plainly why it can't be reached."""

import logging
import os
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any

from ..engine.core.errors import UserError
from ..engine.core.text import redact
from .server import Server, embedded_server

if TYPE_CHECKING:
    from prefect.client.orchestration import SyncPrefectClient

_FLUSH_SECONDS = 10


def quieten_prefect() -> None:
    """Prefect's logs go to the server, and not to the terminal. Call this before importing it."""
    for name in ("PREFECT_LOGGING_HANDLERS_CONSOLE_LEVEL", "PREFECT_INTERNAL_LOGGING_LEVEL"):
        os.environ.setdefault(name, "CRITICAL")


@contextmanager
def connected(server: Server | None = None) -> Iterator["SyncPrefectClient"]:
    """A client for `server`, or else for the one that Prefect's settings name. Flows inside use it too."""
    quieten_prefect()
    if server:
        _bypass_proxy(server.host)
    import httpx
    from prefect import get_client, settings

    url = server.api_url if server else os.environ.get("PREFECT_API_URL") or settings.PREFECT_API_URL.value()
    if not url:
        raise UserError(
            "No Prefect server is named. Set PREFECT_API_URL (such as http://127.0.0.1:4200/api), "
            "or start a server with `nightlap up`."
        )
    updates: dict[Any, str] = {settings.PREFECT_API_URL: url}
    if auth_string := server.auth_string if server else os.environ.get("PREFECT_API_AUTH_STRING"):
        updates[settings.PREFECT_API_AUTH_STRING] = auth_string
    with settings.temporary_settings(updates):
        try:
            with get_client(sync_client=True) as client:
                _greet(client, url)
                yield client
        except (httpx.HTTPError, httpx.InvalidURL) as error:
            raise UserError(explain(error, url)) from error
        finally:
            _flush()


@contextmanager
def any_server(meanwhile: Callable[[], object]) -> Iterator[None]:
    """Connect to `PREFECT_API_URL`, or else to an embedded server. `meanwhile` runs while that starts."""
    quieten_prefect()
    with _root_logger_kept():
        if os.environ.get("PREFECT_API_URL"):
            with connected():
                yield
        else:
            with embedded_server(meanwhile) as server, connected(server):
                yield


@contextmanager
def _root_logger_kept() -> Iterator[None]:
    """Importing Prefect puts its handler on the root logger, which would swallow the caller's own logs."""
    root = logging.getLogger()
    handlers, level = list(root.handlers), root.level
    try:
        yield
    finally:
        for handler in [each for each in root.handlers if type(each).__module__.startswith("prefect.")]:
            if handler not in handlers:
                root.removeHandler(handler)
                logging.getLogger("prefect").addHandler(handler)
        for handler in handlers:
            root.addHandler(handler)
        root.setLevel(level)


def explain(error: Exception, url: object) -> str:
    """Why a request to the server failed, and what to check."""
    status = getattr(getattr(error, "response", None), "status_code", None)
    server = f"The Prefect server at {redact(str(url))}"
    if status in (401, 403):
        return f"{server} refused the credentials. Set PREFECT_API_AUTH_STRING to its user:password."
    cause = redact(str(error)).strip().rstrip(".") or type(error).__name__
    if status:
        return f"{server} answered with an error: {cause}"
    return f"{server} can't be reached: {cause}. Check PREFECT_API_URL, and that the server is running."


def _greet(client: "SyncPrefectClient", url: str) -> None:
    """Unlike the health check, this request needs the credentials."""
    from prefect.exceptions import PrefectHTTPStatusError

    try:
        client.api_version()
    except (ValueError, PrefectHTTPStatusError) as error:
        if isinstance(error, PrefectHTTPStatusError) and error.response.status_code != 404:
            raise
        raise UserError(
            f"There is no Prefect API at {redact(url)}. PREFECT_API_URL should end in /api."
        ) from error


def _bypass_proxy(host: str) -> None:
    listed = (os.environ.get("no_proxy") or os.environ.get("NO_PROXY") or "").split(",")
    if host not in listed and listed != ["*"]:
        os.environ["no_proxy"] = os.environ["NO_PROXY"] = ",".join(filter(None, [*listed, host]))


def _flush() -> None:
    """Task records and logs are sent in the background, and must arrive before the server stops."""
    from prefect.events.worker import EventsWorker

    # Prefect has no public way to give up. At exit it would offer each record to a dead server in turn.
    queues = [sender._queue for sender in EventsWorker._instances.values()]  # type: ignore[misc]
    # This drains every kind of sender, that of logs too. On a notebook's event loop it wouldn't wait.
    with ThreadPoolExecutor(1) as elsewhere:
        elsewhere.submit(lambda: EventsWorker.drain_all(timeout=_FLUSH_SECONDS)).result()
    for queue in queues:
        with queue.mutex:
            while queue.queue and queue.queue[0] is not None:
                queue.queue.popleft()
