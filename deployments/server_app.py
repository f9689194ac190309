"""Prefect's server application, with the dashboard beside it and one change to how it locks SQLite."""

from collections.abc import AsyncIterator, Sequence
from contextlib import asynccontextmanager
from contextvars import ContextVar
from http import HTTPStatus
from pathlib import Path
from typing import Any

from prefect.server.api.server import create_app
from prefect.server.database.configurations import AioSqliteConfiguration
from prefect.server.database.dependencies import set_database_config
from prefect.settings import (
    PREFECT_API_DATABASE_CONNECTION_URL,
    PREFECT_SERVER_API_AUTH_STRING,
    PREFECT_SERVER_CORS_ALLOWED_ORIGINS,
)
from starlette.responses import PlainTextResponse

from ..dashboards.served import PATH
from ..engine.core.home import Home
from .dashboard_app import DashboardApp
from .origins import OriginGuard

_in_request = ContextVar("in_request", default=False)


class _Sqlite(AioSqliteConfiguration):
    """Many of Prefect's requests read and then write, which SQLite refuses if anyone wrote in between.

    Each poll of a worker is a write, so a busy server would answer 503 to a deploy at every try. A
    transaction that takes the write lock at its start waits its turn instead.
    """

    @asynccontextmanager
    async def begin_transaction(self, session: Any, with_for_update: bool = False) -> AsyncIterator[Any]:
        async with super().begin_transaction(session, with_for_update or _in_request.get()) as begun:
            yield begun


class Application:
    def __init__(self, job_command: Sequence[str], home: str = "", url: str = "") -> None:
        """With a home, it serves that home's dashboard. `url` is where readers reach the server."""
        database = PREFECT_API_DATABASE_CONNECTION_URL.value()
        if database.startswith("sqlite"):
            set_database_config(_Sqlite(connection_url=database))
        self._prefect = create_app()
        auth_string = PREFECT_SERVER_API_AUTH_STRING.value()
        origins = PREFECT_SERVER_CORS_ALLOWED_ORIGINS.value().split(",")
        self._guard = OriginGuard([url, *origins], has_password=bool(auth_string))
        self._dashboard = DashboardApp(Home(Path(home)), auth_string, job_command) if home else None

    async def __call__(self, scope: Any, receive: Any, send: Any) -> None:
        _in_request.set(scope["type"] == "http")
        is_dashboard = scope["type"] == "http" and f"{scope['path']}/".startswith(PATH)
        if scope["type"] != "lifespan" and (refusal := self._guard.refusal(scope, is_dashboard=is_dashboard)):
            await PlainTextResponse(refusal, HTTPStatus.FORBIDDEN)(scope, receive, send)
        elif is_dashboard and self._dashboard:
            await self._dashboard(scope, receive, send)
        else:
            await self._prefect(scope, receive, send)
