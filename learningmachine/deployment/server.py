"""The HTTP server. It logs nothing that a client sent."""

import asyncio
import functools
import hmac
import logging
import signal
import socket
import time
from collections.abc import Awaitable, Callable
from contextlib import suppress
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

from aiohttp import StreamReader, web
from aiohttp.http import HttpProcessingError

from learningmachine.deployment.describing import openapi_of, summary_of
from learningmachine.deployment.requests import Batcher, RefusedError, question_of
from learningmachine.errors import UserError
from learningmachine.files import to_json
from learningmachine.pipeline.model import Model

log = logging.getLogger(__name__)

_HEADERS = {
    401: {"WWW-Authenticate": "Bearer"},
    503: {"Retry-After": "1"},
}
_PAGE_POLICY = (
    "default-src 'none'; script-src 'unsafe-inline'; style-src 'unsafe-inline'; img-src data:;"
    " connect-src 'self'"
)
_CLIENT_SECONDS = 20.0  # to send a header, to send a body, and to read an answer
_GRACE_SECONDS = 3.0  # for the rest of a body, once it is refused or the server is told to stop
_SHUTDOWN_SECONDS = 60
_BACKLOG = 2048
_STOP_SIGNALS = {signal.SIGTERM, getattr(signal, "SIGBREAK", signal.SIGTERM)}  # Windows has both

_UPLOADS = web.AppKey("uploads", set[StreamReader])  # the bodies that are still coming in


@dataclass(frozen=True)
class Limits:
    """Bytes and rows of a request, requests that may wait, and rows that are predicted at once."""

    max_bytes: int
    max_rows: int
    max_queue: int
    batch_rows: int

    def __post_init__(self) -> None:
        for name, value in vars(self).items():
            if value < 1:
                raise UserError(f"--{name.replace('_', '-')} must be 1 or more, but is {value}.")


def application(model: Model, limits: Limits, token: str | None) -> web.Application:
    """The routes. With a token, only the page and `/health` are open."""
    batcher = Batcher(model, limits.batch_rows, limits.max_bytes, limits.max_queue)
    page = Path(__file__).with_name("page.html").read_text(encoding="utf-8")
    openapi = to_json(openapi_of(model, limits.max_rows, secured=bool(token)))

    def admit(request: web.Request) -> None:
        scheme, _, given = request.headers.get("authorization", "").partition(" ")
        if token and not (
            scheme.lower() == "bearer"
            and hmac.compare_digest(given.strip().encode(errors="surrogateescape"), token.encode())
        ):
            raise RefusedError(401, "Send the token in the header `Authorization: Bearer TOKEN`.")

    async def predict(request: web.Request) -> web.Response:
        admit(request)
        batcher.refuse_if_full()
        body = await _body_of(request, limits.max_bytes)
        return _json(await batcher.answer(question_of(body, model, limits.max_rows)))

    async def health(request: web.Request) -> web.Response:
        return _json('{"status": "ok"}')

    async def describe(request: web.Request) -> web.Response:
        admit(request)
        return _json(to_json(summary_of(model) | {"limits": asdict(limits)}))

    async def schema(request: web.Request) -> web.Response:
        admit(request)
        return _json(openapi)

    async def try_it(request: web.Request) -> web.Response:
        policy = {"Content-Security-Policy": _PAGE_POLICY}
        return web.Response(text=page, content_type="text/html", headers=policy)

    without_slash = web.normalize_path_middleware(
        append_slash=False, remove_slash=True, redirect_class=web.HTTPTemporaryRedirect
    )
    app = web.Application(middlewares=[_send_in_time, _errors_as_json, without_slash])
    app[_UPLOADS] = set()
    app.on_shutdown.append(_refuse_uploads)
    app.router.add_post("/predict", predict)
    pages = {"/health": health, "/model": describe, "/openapi.json": schema, "/": try_it}
    app.add_routes(web.get(path, handler, allow_head=False) for path, handler in pages.items())
    return app


def serve(app: web.Application, host: str, port: int) -> None:
    """Answer until SIGTERM or Ctrl-C, and then finish the requests in flight."""
    try:
        family = socket.AF_INET6 if ":" in host else socket.AF_INET
        listener = socket.create_server((host, port), family=family, backlog=_BACKLOG)
    except (OSError, OverflowError) as error:
        raise UserError(
            f"cannot listen on {host}:{port}: {error}. Choose another --host or --port."
        ) from None
    logging.getLogger("aiohttp.server").disabled = True  # it quotes malformed requests
    asyncio.run(_run(app, listener, f"[{host}]" if ":" in host else host))


async def _run(app: web.Application, listener: socket.socket, host: str) -> None:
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
    log.info("Serving on http://%s:%d", host, listener.getsockname()[1])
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
    _warn_once(message, minute=time.monotonic() // 60)


@functools.lru_cache(maxsize=16)
def _warn_once(message: str, minute: float) -> None:
    log.warning(message)


_Handler = Callable[[web.Request], Awaitable[web.StreamResponse]]


@web.middleware
async def _send_in_time(request: web.Request, handler: _Handler) -> web.StreamResponse:
    """aiohttp has no timeout for a client that does not read."""
    response = await handler(request)
    if transport := request.transport:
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
async def _errors_as_json(request: web.Request, handler: _Handler) -> web.StreamResponse:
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


async def _body_of(request: web.Request, max_bytes: int) -> bytes:
    too_long = RefusedError(413, f"A body may hold {max_bytes:,} bytes. Send the rows in parts.")
    if (request.content_length or 0) > max_bytes:
        raise too_long
    body, uploads = bytearray(), request.app[_UPLOADS]
    uploads.add(request.content)
    try:
        async with asyncio.timeout(_CLIENT_SECONDS):
            async for part in request.content.iter_any():
                if len(body) + len(part) > max_bytes:
                    raise too_long
                body += part
    except TimeoutError:
        raise RefusedError(408, f"Send the whole body within {_CLIENT_SECONDS:g} s.") from None
    except (OSError, HttpProcessingError, web.RequestPayloadError):
        raise RefusedError(400, "The body broke off.") from None
    finally:
        uploads.remove(request.content)
    return bytes(body)


async def _refuse_uploads(app: web.Application) -> None:
    for upload in app[_UPLOADS]:
        upload.set_exception(RefusedError(503, "The server is stopping. Try again in a moment."))


def _refusal(status: int, detail: str) -> web.Response:
    response = _json(to_json({"detail": detail}), status)
    if status in (408, 413):
        response.force_close()
    return response


def _json(body: str, status: int = 200) -> web.Response:
    return web.Response(
        body=body.encode(),
        status=status,
        headers=_HEADERS.get(status),
        content_type="application/json",
    )
