"""The routes of `serve`. It logs nothing that a client sent."""

import hmac
from dataclasses import asdict, dataclass
from pathlib import Path

from aiohttp import web

from learningmachine.deployment.describing import openapi_of, summary_of
from learningmachine.deployment.http import bare_application, body_of, json_response, page_response
from learningmachine.deployment.requests import Batcher, question_of
from learningmachine.errors import RefusedError, UserError
from learningmachine.files import to_json
from learningmachine.pipeline.model import Model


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
        body = await body_of(request, limits.max_bytes)
        return json_response(await batcher.answer(question_of(body, model, limits.max_rows)))

    async def health(request: web.Request) -> web.Response:
        return json_response('{"status": "ok"}')

    async def describe(request: web.Request) -> web.Response:
        admit(request)
        return json_response(to_json(summary_of(model) | {"limits": asdict(limits)}))

    async def schema(request: web.Request) -> web.Response:
        admit(request)
        return json_response(openapi)

    async def try_it(request: web.Request) -> web.Response:
        return page_response(page)

    app = bare_application()
    app.router.add_post("/predict", predict)
    pages = {"/health": health, "/model": describe, "/openapi.json": schema, "/": try_it}
    app.add_routes(web.get(path, handler, allow_head=False) for path, handler in pages.items())
    return app
