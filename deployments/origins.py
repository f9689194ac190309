"""Keeping the pages of other sites from using the server through a visitor's browser."""

import ipaddress
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from urllib.parse import urlsplit

from starlette.datastructures import Headers
from starlette.types import Scope

_FIX = "If that is this server's own address, as behind a proxy, give it to `nightlap up --url`."


@dataclass(frozen=True)
class OriginGuard:
    urls: Sequence[str]
    """The addresses whose pages may call the server. As in Prefect's list, `*` stands for any."""
    has_password: bool

    def refusal(self, scope: Scope, *, is_dashboard: bool) -> str | None:
        """Why the request mustn't be served, if so.

        A browser names the page's origin whenever it writes or opens a socket. An agent names none, so it
        may reach Prefect's API under any name.
        """
        headers = Headers(scope=scope)
        host, origin = headers.get("host", ""), headers.get("origin")
        if not self.has_password and (is_dashboard or origin) and not self._is_own_name(host):
            return f'This server has no password, so it doesn\'t answer to the name "{host}". {_FIX}'
        if scope.get("method") in ("GET", "HEAD", "OPTIONS") or self._is_listed(origin):
            return None
        # Browsers send this header over HTTPS and to loopback only. It holds even if a proxy changes Host.
        if site := headers.get("sec-fetch-site"):
            is_foreign = site not in ("same-origin", "none")
        else:
            is_foreign = origin is not None and origin.partition("://")[2] != host
        return f"A page at {origin or 'another site'} may not use this server. {_FIX}" if is_foreign else None

    def _is_own_name(self, host: str) -> bool:
        """Any site can point its own name at 127.0.0.1, and its pages then pass for the server's."""
        with suppress(ValueError):
            name = urlsplit(f"//{host}").hostname or ""
            known = {"localhost", *(urlsplit(url).hostname for url in self.urls)}
            return "*" in self.urls or name in known or bool(ipaddress.ip_address(name))
        return False

    def _is_listed(self, origin: str | None) -> bool:
        return "*" in self.urls or origin in {"{}://{}".format(*urlsplit(url.lower())) for url in self.urls}
