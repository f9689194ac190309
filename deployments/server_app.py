"""Prefect's server application, with one change to how it locks SQLite."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from contextvars import ContextVar
from typing import Any

from prefect.server.api.server import create_app
from prefect.server.database.configurations import AioSqliteConfiguration
from prefect.server.database.dependencies import set_database_config
from prefect.settings import PREFECT_API_DATABASE_CONNECTION_URL

_about_deployments = ContextVar("about_deployments", default=False)


class _Sqlite(AioSqliteConfiguration):
    """Prefect changes a deployment by reading and then writing, which SQLite refuses if anyone wrote between.

    Each poll of a worker is a write, so on a busy server deploying would fail at every try. A transaction
    that takes the write lock at its start waits its turn instead.
    """

    @asynccontextmanager
    async def begin_transaction(self, session: Any, with_for_update: bool = False) -> AsyncIterator[Any]:
        async with super().begin_transaction(session, with_for_update or _about_deployments.get()) as begun:
            yield begun


class Application:
    def __init__(self) -> None:
        url = PREFECT_API_DATABASE_CONNECTION_URL.value()
        if url.startswith("sqlite"):
            set_database_config(_Sqlite(connection_url=url))
        self._prefect = create_app()

    async def __call__(self, scope: Any, receive: Any, send: Any) -> None:
        _about_deployments.set(scope.get("path", "").startswith("/api/deployments/"))
        await self._prefect(scope, receive, send)
