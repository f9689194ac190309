"""Prefect's server application, with one change to how it locks SQLite."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from contextvars import ContextVar
from typing import Any

from prefect.server.api.server import create_app
from prefect.server.database.configurations import AioSqliteConfiguration
from prefect.server.database.dependencies import set_database_config
from prefect.settings import PREFECT_API_DATABASE_CONNECTION_URL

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
    def __init__(self) -> None:
        url = PREFECT_API_DATABASE_CONNECTION_URL.value()
        if url.startswith("sqlite"):
            set_database_config(_Sqlite(connection_url=url))
        self._prefect = create_app()

    async def __call__(self, scope: Any, receive: Any, send: Any) -> None:
        _in_request.set(scope["type"] == "http")
        await self._prefect(scope, receive, send)
