"""The HTTP server. It logs nothing that a client sent."""

import hmac
import logging
import signal
import socket
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

import uvicorn
from fastapi import FastAPI, Request, Response
from fastapi.responses import HTMLResponse
from starlette.requests import ClientDisconnect

from learningmachine import __version__
from learningmachine.deployment.batching import Batcher
from learningmachine.deployment.describing import operation_of, summary_of
from learningmachine.deployment.requests import RefusedError, question_of
from learningmachine.errors import UserError
from learningmachine.files import to_json
from learningmachine.pipeline.model import Model

log = logging.getLogger(__name__)

_HEADERS = {
    401: {"WWW-Authenticate": "Bearer"},
    413: {"Connection": "close"},
    503: {"Retry-After": "1"},
}
_PAGE_POLICY = (
    "default-src 'none'; script-src 'unsafe-inline'; style-src 'unsafe-inline'; img-src data:;"
    " connect-src 'self'"
)
_SECONDS_TO_FINISH = 60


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


def application(model: Model, limits: Limits, token: str | None) -> FastAPI:
    """The routes. With a token, only the page and `/health` are open."""
    # FastAPI's own pages load their scripts from the network.
    app = FastAPI(title="LearningMachine", version=__version__, openapi_url=None)
    batcher = Batcher(model, limits.batch_rows, limits.max_queue)
    page = Path(__file__).with_name("page.html").read_text(encoding="utf-8")
    operation: dict[str, Any] = operation_of(model, limits.max_rows) | (
        {"security": [{"token": []}]} if token else {}
    )

    def admit(request: Request) -> None:
        scheme, _, given = request.headers.get("authorization", "").partition(" ")
        if token and not (
            scheme.lower() == "bearer"
            and hmac.compare_digest(given.encode("latin-1"), token.encode())
        ):
            raise RefusedError(401, "Send the token in the header `Authorization: Bearer TOKEN`.")

    @app.exception_handler(RefusedError)
    async def refuse(request: Request, error: RefusedError) -> Response:
        return _json(to_json({"detail": str(error)}), error.status)

    @app.post("/predict", openapi_extra=operation)
    async def predict(request: Request) -> Response:
        admit(request)
        batcher.refuse_if_full()
        body = await _body_of(request, limits.max_bytes)
        return _json(await batcher.answer(question_of(body, model, limits.max_rows)))

    @app.get("/health")
    async def health() -> Response:
        return _json('{"status": "ok"}')

    @app.get("/model")
    async def describe(request: Request) -> Response:
        admit(request)
        return _json(to_json(summary_of(model) | {"limits": asdict(limits)}))

    @app.get("/openapi.json", include_in_schema=False)
    async def schema(request: Request) -> Response:
        admit(request)
        schemes: dict[str, Any] = {
            "securitySchemes": {"token": {"type": "http", "scheme": "bearer"}}
        }
        return _json(to_json(app.openapi() | ({"components": schemes} if token else {})))

    @app.get("/", include_in_schema=False)
    async def try_it() -> Response:
        return HTMLResponse(page, headers={"Content-Security-Policy": _PAGE_POLICY})

    return app


def serve(app: FastAPI, host: str, port: int) -> None:
    """Answer until SIGTERM or Ctrl-C, and then finish the requests in flight."""
    try:
        family = socket.AF_INET6 if ":" in host else socket.AF_INET
        listener = socket.create_server((host, port), family=family, backlog=2048)
    except (OSError, OverflowError) as error:
        raise UserError(
            f"cannot listen on {host}:{port}: {error}. Choose another --host or --port."
        ) from None
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)  # which connections inherit
    settings = uvicorn.Config(
        app, log_level="warning", access_log=False, timeout_graceful_shutdown=_SECONDS_TO_FINISH
    )
    server = uvicorn.Server(settings)
    # Uvicorn passes the signal on once it has stopped. Asked to stop, that is a clean end.
    signal.signal(signal.SIGTERM, lambda *_: setattr(server, "should_exit", True))
    log.info(
        "Serving on http://%s:%d", f"[{host}]" if ":" in host else host, listener.getsockname()[1]
    )
    server.run([listener])


async def _body_of(request: Request, max_bytes: int) -> bytes:
    too_long = RefusedError(413, f"A body may hold {max_bytes:,} bytes. Send the rows in parts.")
    if int(request.headers.get("content-length", 0)) > max_bytes:
        raise too_long
    body = bytearray()
    try:
        async for part in request.stream():
            if len(body) + len(part) > max_bytes:
                raise too_long
            body += part
    except ClientDisconnect:
        raise RefusedError(400, "The body broke off.") from None
    return bytes(body)


def _json(body: str, status: int = 200) -> Response:
    return Response(body, status, _HEADERS.get(status), "application/json")
