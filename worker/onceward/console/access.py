"""Who may reach the console, and what they may do there."""

import hmac
import secrets
import time
from collections.abc import Iterable
from dataclasses import dataclass
from ipaddress import IPv4Address, IPv6Address, ip_address
from urllib.parse import urlsplit

from aiohttp import web

from onceward_contracts.problem import quote

from ..errors import SetupError
from ..settings import flag

TOKEN_CHARS_MIN = 16
VISIT_SECONDS = 12 * 3600
_VISITS_MAX = 1000


@dataclass(frozen=True, slots=True)
class Visit:
    """A browser that has signed in. Its cookie is no use once this process ends, and is never the token."""

    cookie: str
    csrf: str
    ends_at: float


class Access:
    """Refuses to exist without a token, unless the console is read-only and only this machine can reach it."""

    def __init__(
        self, listen: str, token: str | None = None, *, may_resolve: bool = False, hosts: Iterable[str] = ()
    ) -> None:
        host, port = _split(listen)
        if host is None or port is None:
            raise SetupError(f"--listen takes HOST:PORT, such as 127.0.0.1:8460, not {quote(listen)}.")
        self.host, self.port = host, port
        self.may_resolve = may_resolve
        self._token = token
        self._names = {"localhost", host, *map(_allowed_host, hosts)}
        self._visits: dict[str, Visit] = {}
        self._is_local = all(map(_is_loopback, self._names))
        if token is not None and len(token.strip()) < TOKEN_CHARS_MIN:
            raise SetupError(f"The console's token needs {TOKEN_CHARS_MIN} characters or more.")
        if token is None and (may_resolve or not self._is_local):
            why = "Resolving from the page" if may_resolve else "A console that other machines can reach"
            raise SetupError(f"{why} needs a token. Give {flag('console_token')}; `openssl rand -hex 24` makes one.")

    @property
    def needs_token(self) -> bool:
        return self._token is not None

    def knows_host(self, header: str) -> bool:
        """Another site can point a name of its own at this address, and would then be the page's own origin."""
        host, _ = _split(header)
        if host is None:
            return False
        return host in self._names or _is_loopback(host) or (not self._is_local and _address(host) is not None)

    def sign_in(self, token: str) -> Visit | None:
        if self._token is None or not is_same(token.strip(), self._token.strip()):
            return None
        if len(self._visits) >= _VISITS_MAX:
            del self._visits[next(iter(self._visits))]
        visit = Visit(secrets.token_urlsafe(32), secrets.token_urlsafe(32), time.time() + VISIT_SECONDS)
        self._visits[visit.cookie] = visit
        return visit

    def sign_out(self, visit: Visit) -> None:
        self._visits.pop(visit.cookie, None)

    def visit(self, cookie: str) -> Visit | None:
        visit = self._visits.get(cookie)
        return visit if visit is not None and time.time() < visit.ends_at else None


def is_same(given: str, secret: str) -> bool:
    return hmac.compare_digest(given.encode(errors="replace"), secret.encode(errors="replace"))


def is_from_another_site(request: web.Request) -> bool:
    """By the headers that a browser sets and no page can. Another port of this host is another site."""
    if site := request.headers.get("Sec-Fetch-Site"):
        return site not in ("same-origin", "none")
    origin = request.headers.get("Origin")
    return origin is not None and origin.partition("://")[2] != request.host


def _split(address: str) -> tuple[str | None, int | None]:
    try:
        parts = urlsplit(f"//{address}")
        return (parts.hostname, parts.port) if parts.netloc == address and "@" not in address else (None, None)
    except ValueError:
        return None, None


def _allowed_host(given: str) -> str:
    host, _ = _split(given)
    if host is None or "*" in host:
        raise SetupError(f"--allow-host takes one name, such as ops.example.com, not {quote(given)}.")
    return host


def _address(host: str) -> IPv4Address | IPv6Address | None:
    try:
        return ip_address(host)
    except ValueError:
        return None


def _is_loopback(host: str) -> bool:
    address = _address(host)
    return host == "localhost" if address is None else address.is_loopback
