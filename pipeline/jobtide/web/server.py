"""The HTTP server for the pages."""

import asyncio
import logging
import signal
from collections.abc import Callable, Iterator
from functools import partial
from importlib.metadata import distribution
from pathlib import Path
from typing import Any, TypeVar
from urllib.parse import urlencode

import duckdb
from aiohttp import web
from aiohttp.typedefs import Handler

from jobtide.config.page import Page
from jobtide.config.settings import Config
from jobtide.lake.layout import Lake
from jobtide.web import json_api, openapi
from jobtide.web.access import Access
from jobtide.web.peers import may_be_proxy
from jobtide.web.rendering import download, problem, render
from jobtide.web.screens import SCREENS
from jobtide.web.snapshot import Snapshot, Snapshots
from jobtide.web.viewer import Refused, Viewer, identify
from jobtide.web.visit import NotFound, Visit
from jobtide_connectors.errors import JobtideError, UsageError

_HEADERS = {
    # Charts and bars are placed by inline styles, and a heat map is a data: image.
    "Content-Security-Policy": "default-src 'self'; style-src 'self' 'unsafe-inline'; img-src 'self' data:;"
    " base-uri 'none'; form-action 'self'; frame-ancestors 'none'",
    "X-Content-Type-Options": "nosniff",
    "Referrer-Policy": "no-referrer",
    "Cache-Control": "private, no-cache",
}
_TRIES = 3
_LOADING = 10  # seconds for which the link waits until the lake is loaded, so that it opens at once
T = TypeVar("T")

log = logging.getLogger("jobtide")


def run(config: Config, host: str, port: int, access: Access) -> None:
    """Serves the pages until SIGINT or SIGTERM."""
    Lake(config.lake).check_version()
    asyncio.run(_serve(Snapshots(config), config.page, host, port, access))


async def _serve(snapshots: Snapshots, settings: Page, host: str, port: int, access: Access) -> None:
    stop = asyncio.Event()
    for number in (signal.SIGINT, signal.SIGTERM):
        asyncio.get_running_loop().add_signal_handler(number, stop.set)
    runner = web.AppRunner(_application(snapshots, settings, access), access_log=None, shutdown_timeout=1)
    await runner.setup()
    try:
        try:
            await web.TCPSite(runner, host, port).start()
        except (OSError, UnicodeError) as error:
            raise JobtideError(f"cannot listen on {host}, port {port}: {error}") from error
        stopping = asyncio.create_task(stop.wait())
        either: list[asyncio.Future[Any]] = [snapshots.refresh(), stopping]
        await asyncio.wait(either, timeout=_LOADING, return_when=asyncio.FIRST_COMPLETED)
        log.info("serving %s until Ctrl-C", _link(host, runner.addresses[0][1], access))
        await stopping
    finally:
        await runner.cleanup()


def _link(host: str, port: int, access: Access) -> str:
    """A token that the site has chosen is never printed."""
    host = {"0.0.0.0": "127.0.0.1", "::": "::1"}.get(host, host)
    address = f"[{host}]" if ":" in host else host
    return f"http://{address}:{port}/" + (f"?token={access.made_token}" if access.made_token else "")


def _application(snapshots: Snapshots, settings: Page, access: Access) -> web.Application:
    @web.middleware
    async def guard(request: web.Request, handler: Handler) -> web.StreamResponse:
        if request.match_info.handler is not _health:
            _admit(request, settings, access)
            if "token" in request.query and "text/html" in request.headers.get("Accept", ""):
                return _logged_in(request, access)
        try:
            return await handler(request)
        except (JobtideError, OSError) as error:
            raise web.HTTPServiceUnavailable(text=f"{error}\n") from error

    async def worked_out(request: web.Request, work: Callable[[Snapshot, dict[str, str], Viewer], T]) -> T:
        query = {name: ",".join(filter(None, request.query.getall(name))) for name in request.query if name != "token"}
        viewer = _admit(request, settings, access)
        for tried in range(_TRIES):
            snapshot = await snapshots.current(wait=tried > 0)
            try:
                return await asyncio.to_thread(work, snapshot, query, viewer)
            except (duckdb.IOException, duckdb.SerializationException) as error:  # the files changed under a query
                failure = error
        raise JobtideError(f"cannot read the lake: {failure}")

    async def page(request: web.Request) -> web.StreamResponse:
        path = request.path.rpartition("/")[2]
        response, content = await worked_out(request, lambda snapshot, *rest: _respond(Visit(snapshot, path, *rest)))
        return await _stream(request, response, content) if content else response

    turns = asyncio.Semaphore(openapi.AT_ONCE)

    async def in_json(kind: str, request: web.Request) -> web.Response:
        name = request.match_info.get("name", "")
        async with turns:
            status, body = await worked_out(
                request, lambda snapshot, *rest: json_api.respond(snapshot, kind, name, *rest)
            )
        return web.json_response(body, status=status)

    async def version(_: web.Request) -> web.Response:
        return web.Response(text=(await snapshots.current()).version)

    async def into_folder(request: web.Request) -> web.Response:
        """The page's links are relative, so its address must end in a slash."""
        query = f"?{request.query_string}" if request.query else ""
        raise web.HTTPFound(f"./{request.path.rpartition('/')[2]}/{query}")

    async def add_headers(_: web.Request, response: web.StreamResponse) -> None:
        response.headers.update(_HEADERS)

    app = web.Application(middlewares=[guard])
    app.on_response_prepare.append(add_headers)
    others: dict[str, Handler] = {
        "healthz": _health,
        "version": version,
        "static/plotly.js": _plotly,
        "api/openapi.json": _openapi,
    }
    # aiohttp's own pattern for a name would not take braces.
    others |= {path.replace("}", ":(?s:.+)}"): partial(in_json, kind) for kind, path in openapi.PATHS.items()}
    for prefix in {settings.prefix, ""}:  # a proxy may or may not take the prefix off
        app.add_routes(
            web.get(f"{prefix}/{path}", each) for path, each in (dict.fromkeys(SCREENS, page) | others).items()
        )
        app.router.add_static(f"{prefix}/static", Path(__file__).parent / "static")
    if settings.prefix:
        app.router.add_get(settings.prefix, into_folder)
    return app


def _admit(request: web.Request, settings: Page, access: Access) -> Viewer:
    if not access.knows_host(request.headers.get("Host", "")):
        raise web.HTTPForbidden(text="This host name is not allowed: see --allow-host.\n")
    try:
        viewer = identify(settings, request.remote, request.headers.getall(settings.user_header or "", []))
    except Refused as error:
        raise web.HTTPForbidden(text=f"{error}\n") from None
    if settings.proxy:
        if not _is_from_proxy(request, access):
            raise web.HTTPForbidden(text="The proxy must send the token, as Authorization: Bearer TOKEN.\n")
    elif not _has_token(request, access):
        if access.made_token:
            text, challenge = "Open the link that `jobtide serve` has printed.\n", 'Bearer realm="jobtide"'
        else:
            text, challenge = "Give the token as the password of any user.\n", 'Basic realm="jobtide", charset="UTF-8"'
        raise web.HTTPUnauthorized(text=text, headers={"WWW-Authenticate": challenge})
    return viewer


def _is_from_proxy(request: web.Request, access: Access) -> bool:
    if access.has_token:
        return access.admits(request.headers.get("Authorization", ""))
    peer, own = request.get_extra_info("peername"), request.get_extra_info("sockname")
    return bool(peer and own) and may_be_proxy(peer[:2], own[:2])


def _has_token(request: web.Request, access: Access) -> bool:
    return (
        access.admits(request.headers.get("Authorization", ""))
        or access.is_token(request.query.get("token", ""))
        or access.is_cookie(request.cookies.get(_cookie_name(request), ""))
    )


def _logged_in(request: web.Request, access: Access) -> web.Response:
    """Takes the token out of the browser's address bar, from where people copy links to share."""
    query = urlencode([(name, value) for name, value in request.query.items() if name != "token"])
    link = f"./{request.rel_url.raw_name}" + (f"?{query}" if query else "")
    response = web.Response(status=302, headers={"Location": link})
    if access.is_token(request.query["token"]):
        response.set_cookie(_cookie_name(request), access.cookie, httponly=True, samesite="Lax")
    return response


def _cookie_name(request: web.Request) -> str:
    """A browser keeps one set of cookies for all the ports of a host."""
    port = request.host.rpartition(":")[2]
    return f"jobtide-{port}" if port.isdecimal() else "jobtide"


def _respond(visit: Visit) -> tuple[web.StreamResponse, Iterator[bytes] | None]:
    """Returns the response, and its content if that is to be streamed."""
    try:
        if "csv" in visit.filters:
            name, content = download(visit)
            headers = {
                "Content-Type": "text/csv; charset=utf-8",
                "Content-Disposition": f'attachment; filename="{name}.csv"',
            }
            return web.StreamResponse(headers=headers), content
        if link := visit.with_fixed_times():
            return web.Response(status=302, headers={"Location": link}), None
        status, html = render(visit)
    except (UsageError, NotFound) as error:
        status, html = problem(visit, error)
    body = html.encode(errors="replace")
    return web.Response(status=status, body=body, content_type="text/html", charset="utf-8"), None


async def _stream(request: web.Request, response: web.StreamResponse, content: Iterator[bytes]) -> web.StreamResponse:
    await response.prepare(request)
    try:
        while request.method != "HEAD" and (part := await asyncio.to_thread(next, content, b"")):
            await response.write(part)
    except (duckdb.Error, OSError):
        if request.transport:
            request.transport.close()  # so that a part of the list cannot pass for all of it
    return response


async def _health(_: web.Request) -> web.Response:
    return web.Response(text="ok\n")


async def _openapi(_: web.Request) -> web.Response:
    return web.json_response(openapi.document())


async def _plotly(_: web.Request) -> web.FileResponse:
    return web.FileResponse(str(distribution("plotly").locate_file("plotly/package_data/plotly.min.js")))
