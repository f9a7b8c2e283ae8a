"""The HTTP server for the pages."""

import asyncio
import logging
import signal
from importlib.metadata import distribution
from pathlib import Path

import duckdb
from aiohttp import web
from aiohttp.typedefs import Handler

from jobtide.lake.layout import Lake
from jobtide.web.access import Access
from jobtide.web.rendering import PAGES, render
from jobtide.web.snapshot import Snapshots
from jobtide.web.visit import Visit
from jobtide_connectors.errors import JobtideError

_HEADERS = {
    # Charts and bars are placed by inline styles, and a heat map is a data: image.
    "Content-Security-Policy": "default-src 'self'; style-src 'self' 'unsafe-inline'; img-src 'self' data:;"
    " base-uri 'none'; form-action 'self'; frame-ancestors 'none'",
    "X-Content-Type-Options": "nosniff",
    "Referrer-Policy": "no-referrer",
    "Cache-Control": "private, no-cache",
}
_TRIES = 3


def run(lake: Lake, host: str, port: int, access: Access) -> None:
    """Serves the pages until SIGINT or SIGTERM."""
    lake.check_version()
    asyncio.run(_serve(Snapshots(lake), host, port, access))


async def _serve(snapshots: Snapshots, host: str, port: int, access: Access) -> None:
    stop = asyncio.Event()
    for number in (signal.SIGINT, signal.SIGTERM):
        asyncio.get_running_loop().add_signal_handler(number, stop.set)
    runner = web.AppRunner(_application(snapshots, access), access_log=None, shutdown_timeout=1)
    await runner.setup()
    try:
        try:
            await web.TCPSite(runner, host, port).start()
        except (OSError, UnicodeError) as error:
            raise JobtideError(f"cannot listen on {host}, port {port}: {error}") from error
        address = f"[{host}]" if ":" in host else host
        logging.getLogger("jobtide").info("serving http://%s:%d/ until Ctrl-C", address, runner.addresses[0][1])
        snapshots.refresh()
        await stop.wait()
    finally:
        await runner.cleanup()


def _application(snapshots: Snapshots, access: Access) -> web.Application:
    @web.middleware
    async def guard(request: web.Request, handler: Handler) -> web.StreamResponse:
        if request.path != "/healthz":
            if not access.knows_host(request.headers.get("Host", "")):
                raise web.HTTPForbidden(text="This host name is not allowed: see --allow-host.\n")
            if not access.admits(request.headers.get("Authorization", "")):
                challenge = {"WWW-Authenticate": 'Basic realm="jobtide", charset="UTF-8"'}
                raise web.HTTPUnauthorized(text="Give the token as the password of any user.\n", headers=challenge)
        try:
            return await handler(request)
        except (JobtideError, OSError) as error:
            raise web.HTTPServiceUnavailable(text=f"{error}\n") from error

    async def page(request: web.Request) -> web.Response:
        for tried in range(_TRIES):
            snapshot = await snapshots.current(wait=tried > 0)
            try:
                status, html = await asyncio.to_thread(
                    lambda each: render(Visit(each, request.path[1:], request.query)), snapshot
                )
            except (duckdb.IOException, duckdb.SerializationException) as error:  # the files changed under a query
                problem = error
                continue
            body = html.encode(errors="replace")
            return web.Response(status=status, body=body, content_type="text/html", charset="utf-8")
        raise JobtideError(f"cannot read the lake: {problem}")

    async def version(_: web.Request) -> web.Response:
        return web.Response(text=(await snapshots.current()).version)

    async def health(_: web.Request) -> web.Response:
        return web.Response(text="ok\n")

    async def plotly(_: web.Request) -> web.FileResponse:
        return web.FileResponse(str(distribution("plotly").locate_file("plotly/package_data/plotly.min.js")))

    async def add_headers(_: web.Request, response: web.StreamResponse) -> None:
        response.headers.update(_HEADERS)

    app = web.Application(middlewares=[guard])
    app.on_response_prepare.append(add_headers)
    app.add_routes([web.get(f"/{path}", page) for path in PAGES])
    app.add_routes([web.get("/healthz", health), web.get("/version", version), web.get("/static/plotly.js", plotly)])
    app.router.add_static("/static", Path(__file__).parent / "static")
    return app
