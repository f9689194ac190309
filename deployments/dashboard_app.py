"""The home's dashboard on the server, with triage. This process only reads files, and starts jobs."""

import hmac
import time
from base64 import b64decode
from collections.abc import Sequence
from contextlib import suppress
from html import escape
from http import HTTPStatus
from pathlib import Path

import anyio
from pydantic import ValidationError
from starlette.applications import Starlette
from starlette.datastructures import Headers
from starlette.middleware import Middleware
from starlette.middleware.gzip import GZipMiddleware
from starlette.requests import Request
from starlette.responses import HTMLResponse, PlainTextResponse, Response
from starlette.routing import Route
from starlette.types import Receive, Scope, Send

from ..dashboards.served import LONGEST_NOTE, PATH, as_served
from ..engine.core.home import Home
from .dashboard_jobs import JobReply, TriageRequest

# Room for a group of some 30,000 findings.
_LONGEST_REQUEST_BYTES = 1_000_000
# A job takes seconds, or minutes if it has to rebuild years of history.
_JOB_SECONDS = 900
_HEADERS = {
    "Cache-Control": "no-store",
    # In another site's frame, a reader could be led to press a button unawares.
    "Content-Security-Policy": "frame-ancestors 'none'",
    "Cross-Origin-Resource-Policy": "same-origin",
    "X-Content-Type-Options": "nosniff",
}
_NOTICE = """<!doctype html>
<html lang="en">
<meta charset="utf-8">
<meta name="viewport" content="width=device-width, initial-scale=1">
<meta name="color-scheme" content="light dark">
<link rel="icon" href="data:,">
<title>{title} · nightlap</title>
<body style="font: 1rem/1.5 system-ui, sans-serif; max-width: 40rem; margin: 4rem auto; padding: 0 1rem">
<h1>{title}</h1>
<p style="white-space: pre-wrap; overflow-wrap: anywhere">{text}</p>
"""


class DashboardApp:
    def __init__(self, home: Home, auth_string: str | None, job_command: Sequence[str]) -> None:
        """`job_command`, followed by the home's path, starts a process for one of `dashboard_jobs`."""
        self._home, self._auth_string, self._job_command = home, auth_string, job_command
        self._started_ns = time.time_ns()
        self._one_job = anyio.Lock()
        self._routes = Starlette(
            routes=[
                Route(PATH, self._page),
                Route(f"{PATH}edition", self._edition),
                Route(f"{PATH}triage", self._triage, methods=["POST"]),
            ],
            middleware=[Middleware(GZipMiddleware, compresslevel=1)],
            max_body_size=_LONGEST_REQUEST_BYTES,
        )

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["path"] == PATH.rstrip("/"):
            # Before any challenge: a browser would offer the password to every path beside this one.
            app = Response(status_code=HTTPStatus.TEMPORARY_REDIRECT, headers={"Location": PATH.lstrip("/")})
        elif not self._is_signed_in(Headers(scope=scope)):
            app = _text("Sign in with the server's user name and password.", HTTPStatus.UNAUTHORIZED)
            app.headers["WWW-Authenticate"] = 'Basic realm="nightlap", charset="UTF-8"'
        else:
            return await self._routes(scope, receive, send)
        return await app(scope, receive, send)

    def _is_signed_in(self, headers: Headers) -> bool:
        """Prefect's own check covers only its API, and makes no browser ask for a password."""
        if not self._auth_string:
            return True
        scheme, _, token = headers.get("authorization", "").partition(" ")
        with suppress(ValueError):
            given = b64decode(token)
            # Prefect takes a bare password too, which a browser can send only after a user name.
            given = given if ":" in self._auth_string else given.split(b":", 1)[-1]
            return scheme.lower() == "basic" and hmac.compare_digest(given, self._auth_string.encode())
        return False

    async def _page(self, _: Request) -> Response:
        if not self._edition_ns():
            response = _notice(
                "No results yet",
                f"Nothing has been published in {self._home.root}. The dashboard appears here when the first "
                "night has ended. If another machine keeps the warehouse, the results go there instead.",
                HTTPStatus.SERVICE_UNAVAILABLE,
            )
        elif (reply := await self._renewed()).status != HTTPStatus.OK:
            # The old report might be green.
            response = _notice("The dashboard can't be brought up to date", reply.message, reply.status)
        else:
            return await anyio.to_thread.run_sync(self._report)
        response.headers["Refresh"] = "60"
        return response

    def _report(self) -> Response:
        edition = self._edition_ns()
        return HTMLResponse(as_served(self._home.report.read_bytes(), edition), headers=_HEADERS)

    async def _edition(self, _: Request) -> Response:
        return _text(str(self._edition_ns()), HTTPStatus.OK)

    async def _triage(self, request: Request) -> Response:
        # Another site's page can't send this type without asking first, and nothing here would say yes.
        if request.headers.get("content-type", "").partition(";")[0] != "application/json":
            return _text("Send the decision as application/json.", HTTPStatus.UNSUPPORTED_MEDIA_TYPE)
        try:
            asked = TriageRequest.model_validate_json(await request.body())
        except ValidationError as error:
            first = error.errors()[0]
            where = ".".join(map(str, first["loc"])) or "its body"
            return _text(f"The request can't be read: {where}: {first['msg']}.", HTTPStatus.BAD_REQUEST)
        if len(asked.note) > LONGEST_NOTE:
            sizes = f"The note has {len(asked.note):,} characters, and may have {LONGEST_NOTE:,}."
            return _text(f"{sizes} Shorten it. Nothing was recorded.", HTTPStatus.BAD_REQUEST)
        async with self._one_job:
            reply = await self._job(asked.model_dump_json())
        return _text(reply.message, reply.status)

    async def _renewed(self) -> JobReply:
        if self._is_behind():
            async with self._one_job:
                if self._is_behind():
                    return await self._job("")
        return JobReply()

    def _is_behind(self) -> bool:
        """`check` and `import` write no report, and one from before this start may be an older release's."""
        return _changed_ns(self._home.report) < max(_changed_ns(self._home.warehouse), self._started_ns)

    def _edition_ns(self) -> int:
        return max(_changed_ns(self._home.report), _changed_ns(self._home.warehouse))

    async def _job(self, request: str) -> JobReply:
        command = [*self._job_command, str(self._home.root)]
        with anyio.move_on_after(_JOB_SECONDS), suppress(ValidationError):
            done = await anyio.run_process(command, input=f"{request}\n".encode(), stderr=None, check=False)
            return JobReply.model_validate_json(done.stdout)
        return JobReply(
            status=HTTPStatus.INTERNAL_SERVER_ERROR,
            message="The work on the warehouse was killed, or didn't end. See prefect/server.log in the "
            "home, and reload this page to see what was recorded.",
        )


def _changed_ns(path: Path) -> int:
    """Of a link, when it was last turned."""
    try:
        return path.lstat().st_mtime_ns
    except FileNotFoundError:
        return 0


def _text(message: str, status: int) -> Response:
    return PlainTextResponse(message, status, _HEADERS)


def _notice(title: str, text: str, status: int) -> Response:
    return HTMLResponse(_NOTICE.format(title=escape(title), text=escape(text)), status, _HEADERS)
