"""The base of every server: limits on clients, errors as JSON, and a clean stop."""

import asyncio
import errno
import functools
import logging
import signal
import socket
import time
from collections.abc import Awaitable, Callable
from contextlib import suppress
from typing import Any

from aiohttp import StreamReader, web
from aiohttp.http import HttpProcessingError

from learningmachine.errors import RefusedError, UserError, argument
from learningmachine.files import to_json

log = logging.getLogger(__name__)

_HEADERS = {401: {"WWW-Authenticate": "Bearer"}, 503: {"Retry-After": "1"}}
_PAGE_POLICY = (
    "default-src 'none'; script-src 'unsafe-inline'; style-src 'unsafe-inline'; img-src data:;"
    " connect-src 'self'"
)
_CLIENT_SECONDS = 20.0  # to send a header, to send a body, and to read an answer
_GRACE_SECONDS = 3.0  # for the rest of a body, once it is refused or the server is told to stop
_SHUTDOWN_SECONDS = 60
_BACKLOG, _HIGHEST_PORT = 2048, 65535
_STOP_SIGNALS = {signal.SIGTERM, getattr(signal, "SIGBREAK", signal.SIGTERM)}  # Windows has both

_UPLOADS = web.AppKey("uploads", set[StreamReader])  # the bodies that are still coming in


def bare_application(*middlewares: Any) -> web.Application:
    """Return an application with no routes. A handler refuses by raising `RefusedError`."""
    without_slash = web.normalize_path_middleware(
        append_slash=False, remove_slash=True, redirect_class=web.HTTPTemporaryRedirect
    )
    app = web.Application(middlewares=[_send_in_time, _errors_as_json, *middlewares, without_slash])
    app[_UPLOADS] = set()
    app.on_shutdown.append(_refuse_uploads)
    return app


def page_response(page: str, *, may_be_framed: bool = True) -> web.Response:
    """Return a page that may load nothing, and may call only its own server."""
    policy = _PAGE_POLICY if may_be_framed else f"{_PAGE_POLICY}; frame-ancestors 'none'"
    return web.Response(
        text=page, content_type="text/html", headers={"Content-Security-Policy": policy}
    )


def listener_at(host: str, port: int) -> socket.socket:
    """Return a listening socket, which holds the port from now on."""
    if not 0 <= port <= _HIGHEST_PORT:  # `create_server` would leave its socket open
        raise UserError(
            f"there is no port {port}. Choose a {argument('port')} from 0 to {_HIGHEST_PORT}."
        )
    try:
        family = socket.AF_INET6 if ":" in host else socket.AF_INET
        return socket.create_server((host, port), family=family, backlog=_BACKLOG)
    except OSError as error:
        is_foreign = error.errno == errno.EADDRNOTAVAIL
        is_unknown = isinstance(error.__context__, socket.gaierror)
        flag = argument("host" if is_foreign or is_unknown else "port")
        raise UserError(
            f"cannot listen on {host}:{port}: {str(error).rstrip('.')}. Choose another {flag}."
        ) from None


def serve(
    app: web.Application,
    listener: socket.socket,
    host: str,
    path: str = "",
    then: Callable[[], None] | None = None,
) -> None:
    """Log the address, ending in `path`, call `then`, and answer until SIGTERM or Ctrl-C.

    The requests in flight are then finished.
    """
    logging.getLogger("aiohttp.server").disabled = True  # it quotes malformed requests
    name = f"[{host}]" if ":" in host else host
    asyncio.run(_run(app, listener, f"http://{name}:{listener.getsockname()[1]}{path}", then))


async def _run(
    app: web.Application, listener: socket.socket, address: str, then: Callable[[], None] | None
) -> None:
    asyncio.get_running_loop().set_exception_handler(_on_loop_error)
    received: list[int] = []
    for number in _STOP_SIGNALS:  # the loop's own signal handlers do not exist on Windows
        signal.signal(number, lambda which, _: received.append(which))
    runner = web.AppRunner(
        app,
        access_log=None,
        auto_decompress=False,
        keepalive_timeout=_CLIENT_SECONDS,  # it runs until a header is whole
        lingering_time=_GRACE_SECONDS,
        max_field_size=16_384,  # a proxy's cookies can pass the default
        shutdown_timeout=_SHUTDOWN_SECONDS / 2,  # aiohttp waits twice
    )
    await runner.setup()
    # With no file left to open, asyncio fails and plans a retry once for each place in its backlog.
    site = web.SockSite(runner, listener, backlog=1)
    await site.start()
    listener.listen(_BACKLOG)
    log.info("Serving on %s", address)
    if then:
        then()
    try:
        while not received:
            await asyncio.sleep(0.1)
    finally:
        await site.stop()
        if app[_UPLOADS]:  # aiohttp reads nothing more once it cleans up
            await asyncio.sleep(_GRACE_SECONDS)
        await runner.cleanup()


def _on_loop_error(loop: asyncio.AbstractEventLoop, context: dict[str, Any]) -> None:
    error = context.get("exception")
    if isinstance(error, OSError) and "socket" in context:
        message = f"New connections must wait: {error.strerror}. Raise `ulimit -n`."
    elif isinstance(error, ConnectionError):  # Windows tells of each client that hangs up
        return
    else:
        message = f"The server met {type(error).__name__}."
    _warn_once_a_minute(message, minute=time.monotonic() // 60)


@functools.lru_cache(maxsize=16)
def _warn_once_a_minute(message: str, minute: float) -> None:
    """Log a warning. The cache drops its repeats within the same minute."""
    log.warning(message)


Handler = Callable[[web.Request], Awaitable[web.StreamResponse]]


@web.middleware
async def _send_in_time(request: web.Request, handler: Handler) -> web.StreamResponse:
    """Send the response, and drop a client that does not read it. aiohttp has no such timeout."""
    response = await handler(request)
    is_a_download = isinstance(response, web.FileResponse)  # a large one may take minutes
    if (transport := request.transport) and not is_a_download:
        transport.set_write_buffer_limits(0)  # so that `write_eof` waits for the last byte
        try:
            async with asyncio.timeout(_CLIENT_SECONDS):
                with suppress(ConnectionError):
                    await response.prepare(request)
                    await response.write_eof()
        except TimeoutError:
            transport.abort()
    return response


@web.middleware
async def _errors_as_json(request: web.Request, handler: Handler) -> web.StreamResponse:
    try:
        return await handler(request)
    except RefusedError as error:
        return _refusal(error.status, str(error))
    except web.HTTPException as error:  # no such route or method, or a redirect
        response = _refusal(error.status, error.reason)
        response.headers.update(
            {name: error.headers[name] for name in ("Allow", "Location") if name in error.headers}
        )
        return response
    except Exception as error:
        log.warning("A request failed with %s.", type(error).__name__)  # its text may quote a row
        return _refusal(500, f"The request failed with {type(error).__name__}.")


async def body_of(request: web.Request, max_bytes: int) -> bytes:
    """Read a request's body, and refuse it as soon as it is too long or too slow."""
    body = bytearray()
    too_long = f"A body may hold {max_bytes:,} bytes. Send the rows in parts."
    await stream_body(request, body.extend, max_bytes, too_long, _CLIENT_SECONDS)
    return bytes(body)


async def stream_body(
    request: web.Request,
    take: Callable[[bytes], object],
    max_bytes: int,
    too_long: str,
    seconds: float,
) -> None:
    """Pass a body to `take` as it comes in. `too_long` is the refusal of one over `max_bytes`."""
    if (request.content_length or 0) > max_bytes:
        raise RefusedError(413, too_long)
    size, uploads = 0, request.app[_UPLOADS]
    uploads.add(request.content)
    try:
        async with asyncio.timeout(seconds):
            async for part in request.content.iter_any():
                if (size := size + len(part)) > max_bytes:
                    raise RefusedError(413, too_long)
                take(part)
    except TimeoutError:
        raise RefusedError(408, f"Send the whole body within {seconds:g} s.") from None
    except (ConnectionError, HttpProcessingError, web.RequestPayloadError):
        raise RefusedError(400, "The body broke off.") from None
    finally:
        uploads.remove(request.content)


async def _refuse_uploads(app: web.Application) -> None:
    for upload in app[_UPLOADS]:
        upload.set_exception(RefusedError(503, "The server is stopping. Try again in a moment."))


def _refusal(status: int, detail: str) -> web.Response:
    response = json_response(to_json({"detail": detail}), status)
    if status in (408, 413):
        response.force_close()
    return response


def json_response(body: str, status: int = 200) -> web.Response:
    """Return a response whose body is JSON text already."""
    return web.Response(
        body=body.encode(),
        status=status,
        headers=_HEADERS.get(status),
        content_type="application/json",
    )
