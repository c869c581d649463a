"""The console's routes, and the checks that every request passes first."""

import asyncio
import logging
import time
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress
from http import HTTPStatus
from pathlib import Path
from typing import Any

from aiohttp import web
from aiohttp.typedefs import Handler

from onceward_contracts import jsontext
from onceward_contracts.errors import MalformedRecordError
from onceward_contracts.problem import OncewardError, quote
from onceward_journal import JournalError, JournalUnavailableError

from ..errors import SetupError
from ..inspect import resolving
from ..kafka.group.lag import Lag
from ..settings import Settings, check_app_name
from . import text
from .access import VISIT_SECONDS, Access, Visit, is_from_another_site, is_same
from .pages import LIMITS, PAGES, Question
from .sources import JournalSource, LagWatch

log = logging.getLogger("onceward")

RESOLVE_SECONDS = 5
_HEADERS = {
    "Content-Security-Policy": (
        "default-src 'none'; style-src 'self'; script-src 'self'; img-src 'self'; connect-src 'self'; "
        "form-action 'self'; base-uri 'none'; frame-ancestors 'none'"
    ),
    "Cache-Control": "no-store",
    "Cross-Origin-Opener-Policy": "same-origin",
    "Cross-Origin-Resource-Policy": "same-origin",
    "Referrer-Policy": "same-origin",
    "X-Content-Type-Options": "nosniff",
}
_ASSETS = {"console.css": "text/css", "live.js": "text/javascript", "icon.svg": "image/svg+xml"}
_OPEN_TO_ALL = {"/sign-in", *(f"/{name}" for name in _ASSETS)}


@asynccontextmanager
async def serving(app: str, settings: Settings, access: Access) -> AsyncIterator[str]:
    """Serve until the block ends, and yield the address. A journal that is only down does not prevent it."""
    journal = JournalSource(settings.required("journal"), check_app_name(app))
    lag = LagWatch(Lag(app, settings) if settings.bootstrap else None)
    runner = web.AppRunner(Console(app, access, journal, lag).routes(), access_log=None, shutdown_timeout=0.5)
    await runner.setup()
    sampling = asyncio.create_task(lag.run())
    try:
        with suppress(JournalUnavailableError):
            async with journal.use():
                pass
        host = f"[{access.host}]" if ":" in access.host else access.host
        try:
            await web.TCPSite(runner, access.host, access.port).start()
        except OSError as error:
            raise SetupError(f"Cannot listen on {host}:{access.port} for --listen: {error.strerror}.") from None
        yield f"http://{host}:{runner.addresses[0][1]}/"
    finally:
        await runner.cleanup()
        sampling.cancel()
        with suppress(asyncio.CancelledError):
            await sampling
        await journal.close()


class Console:
    def __init__(self, app: str, access: Access, journal: JournalSource, lag: LagWatch) -> None:
        self._app = app
        self._access = access
        self._journal = journal
        self._lag = lag
        self._templates = text.environment()
        self._assets = {name: (Path(__file__).with_name("static") / name).read_bytes() for name in _ASSETS}
        # Cookies know no ports, and one host may have a console for each app.
        self._cookie = f"onceward-{app}"

    def routes(self) -> web.Application:
        routes = web.Application(middlewares=[self._guard])
        routes.add_routes(web.get(path, self._page) for path in PAGES)
        routes.add_routes(web.get(f"/{name}", self._asset) for name in _ASSETS)
        routes.add_routes([web.post("/sign-in", self._sign_in), web.post("/sign-out", self._sign_out)])
        routes.router.add_post("/resolve", self._resolve)
        return routes

    @web.middleware
    async def _guard(self, request: web.Request, handler: Handler) -> web.StreamResponse:
        if self._access.knows_host(request.headers.get("Host", "")):
            response = await self._answer(request, handler)
        else:
            # Plain, and without the app's name: the site that asks can read it.
            response = web.Response(status=421, text="This host name is not the console's. See --allow-host.\n")
        response.headers.update(_HEADERS)
        return response

    async def _answer(self, request: web.Request, handler: Handler) -> web.StreamResponse:
        try:
            if request.method == "POST" and is_from_another_site(request):
                raise web.HTTPForbidden(text="This form was sent from another site, so nothing was done.")
            if self._is_locked(request) and request.path not in _OPEN_TO_ALL:
                return self._render(request, "sign_in", 401, is_wrong=False, back=request.raw_path)
            return await handler(request)
        except web.HTTPError as error:
            return self._error(request, error.status, HTTPStatus(error.status).phrase, error.text or "")
        except JournalError as error:
            return self._error(request, 503, "The journal cannot be read", error.prose(), error.code)
        except OncewardError as error:
            return self._error(request, 400, "Bad Request", error.prose(), error.code)
        except Exception:
            log.exception("The console failed on %s.", quote(request.path))
            return self._error(request, 500, "The console failed", "Its log has the traceback.")

    def _visit(self, request: web.Request) -> Visit | None:
        return self._access.visit(request.cookies.get(self._cookie, ""))

    def _is_locked(self, request: web.Request) -> bool:
        return self._access.needs_token and self._visit(request) is None

    def _render(self, request: web.Request, template: str, status: int = 200, **values: Any) -> web.Response:
        page = self._templates.get_template(f"{template}.html").render(
            app=self._app,
            view=template,
            path=request.path.lstrip("/") if request.path in PAGES else "",
            query=dict(request.query),
            reveal=request.query.get("reveal") == "1",
            visit=self._visit(request),
            is_locked=self._is_locked(request),
            may_resolve=self._access.may_resolve,
            now_ms=int(time.time() * 1000),
            limits=LIMITS,
            **values,
        )
        return web.Response(status=status, text=page, content_type="text/html")

    def _error(self, request: web.Request, status: int, title: str, message: str, code: str = "") -> web.Response:
        # A page of the journal asks again by itself. The answer to a form must not.
        retries = status == 503 and request.method == "GET"
        return self._render(request, "error", status, title=title, message=message, code=code, retries=retries)

    async def _asset(self, request: web.Request) -> web.Response:
        name = request.path.lstrip("/")
        return web.Response(body=self._assets[name], content_type=_ASSETS[name], charset="utf-8")

    async def _page(self, request: web.Request) -> web.Response:
        page = PAGES[request.path]
        async with self._journal.use() as journal:
            asked = Question(journal, self._lag, request.query)
            values = await page(asked)
        return self._render(request, page.__name__, limit=asked.limit, **values)

    async def _sign_in(self, request: web.Request) -> web.Response:
        form = await _form(request)
        path, _, query = form.get("back", "").partition("?")
        visit = self._access.sign_in(form.get("token", ""))
        if visit is None:
            return self._render(request, "sign_in", 401, is_wrong=True, back=form.get("back", ""))
        is_own_page = path in PAGES and query.isascii() and query.isprintable()
        response = _redirect(f".{path}?{query}".rstrip("?") if is_own_page else "./")
        is_https = request.headers.get("Origin", "").startswith("https:")
        response.set_cookie(
            self._cookie, visit.cookie, max_age=VISIT_SECONDS, httponly=True, samesite="Lax", secure=is_https
        )
        return response

    async def _signed_form(self, request: web.Request) -> tuple[Visit, dict[str, str]]:
        visit, form = self._visit(request), await _form(request)
        if visit is None or not is_same(form.get("csrf", ""), visit.csrf):
            raise web.HTTPForbidden(
                text="This form is not from your present visit, so nothing was done. Load it again."
            )
        return visit, form

    async def _sign_out(self, request: web.Request) -> web.Response:
        visit, _ = await self._signed_form(request)
        self._access.sign_out(visit)
        response = _redirect("./")
        response.del_cookie(self._cookie)
        return response

    async def _resolve(self, request: web.Request) -> web.Response:
        if not self._access.may_resolve:
            raise web.HTTPForbidden(text="This console is read-only. Start it with --allow-resolve and a token.")
        _, form = await self._signed_form(request)
        action: Any = form.get("action")
        who, why, result = (form.get(name, "").strip() for name in ("who", "why", "result"))
        if action not in ("applied", "not_applied", "release") or not (who and why):
            raise web.HTTPBadRequest(text="Nothing was filed. Go back, and say what happened, who you are and why.")
        try:
            value = jsontext.parse_digits(result.encode(errors="replace")) if result else None
        except MalformedRecordError as error:
            raise web.HTTPBadRequest(text=f"Nothing was filed. The result cannot be read: {error.reason}.") from None
        # The ids come in the query, since a form would alter a NUL or a line end in them.
        ids = (request.query.get("session", ""), request.query.get("command", ""))
        decision = resolving.request(action, *ids, result=value, who=who, why=why)
        async with self._journal.use() as journal:
            [resolution] = await resolving.resolve(journal, [decision], wait_seconds=RESOLVE_SECONDS)
        status = {"refused": 409, "pending": 202}.get(resolution.verdict, 200)
        return self._render(request, "resolution", status, resolution=resolution)


async def _form(request: web.Request) -> dict[str, str]:
    if request.content_type != "application/x-www-form-urlencoded":
        raise web.HTTPUnsupportedMediaType(text="The console takes only its own forms.")
    try:
        return {name: str(value) for name, value in (await request.post()).items()}
    except (ValueError, LookupError):
        raise web.HTTPBadRequest(text="The form is not UTF-8 text.") from None


def _redirect(location: str) -> web.Response:
    return web.Response(status=303, headers={"Location": location})
