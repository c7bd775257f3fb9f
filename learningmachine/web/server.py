"""The routes of `serve`. It logs nothing that a client sent."""

import asyncio
from dataclasses import asdict

from aiohttp import web

from learningmachine import pages
from learningmachine.errors import RefusedError
from learningmachine.files import to_json
from learningmachine.llm.cascade import ANSWERED_BY, Cascade
from learningmachine.model.model import Model
from learningmachine.web import http
from learningmachine.web.access import has_token, is_from_another_site
from learningmachine.web.metrics import Metrics
from learningmachine.web.openapi import openapi_of, summary_of
from learningmachine.web.requests import Batcher, Limits, parse_request, response_body


def application(
    model: Model,
    limits: Limits,
    token: str | None,
    loopback_name: str | None = "localhost",
    cascade: Cascade | None = None,
) -> web.Application:
    """Return the routes. With a token, only the page and `/health` are open.

    With no token, a server on the loopback address `loopback_name` refuses other sites. A token
    takes the place of that check, so that a reverse proxy can pass on its own Host and Origin.
    """
    metrics = Metrics(model)
    batcher = Batcher(model, limits.batch_rows, limits.max_bytes, limits.max_queue, metrics.add)
    page = pages.page("serve.html")
    openapi = to_json(
        openapi_of(model, limits.max_rows, secured=bool(token), asks_llm=bool(cascade))
    )

    @web.middleware
    async def refuse_other_sites(request: web.Request, handler: http.Handler) -> web.StreamResponse:
        if not token and loopback_name and is_from_another_site(request, loopback_name):
            raise RefusedError(
                403,
                "The Host or Origin header names another site. To answer through a proxy, start"
                " the server with LEARNINGMACHINE_TOKEN set, and send that token.",
            )
        return await handler(request)

    def require_token(request: web.Request) -> None:
        if token and not has_token(request, token):
            raise RefusedError(401, "Send the token in the header `Authorization: Bearer TOKEN`.")

    async def predict(request: web.Request) -> web.Response:
        require_token(request)
        batcher.refuse_if_full()
        body = await http.body_of(request, limits.max_bytes)
        table = await batcher.answer(parse_request(body, model, limits.max_rows))
        if cascade:  # this waits outside the batches, so that no other request waits for the LLM
            calls = cascade.send(table)
            await asyncio.gather(*map(asyncio.wrap_future, set(calls.values())))
            table = cascade.merge(table, calls)
            answered = table.cells(ANSWERED_BY).count("llm")
            metrics.add_llm_rows(answered, len(calls) - answered)
        return http.json_response(response_body(table))

    async def health(request: web.Request) -> web.Response:
        return http.json_response('{"status": "ok"}')

    async def describe(request: web.Request) -> web.Response:
        require_token(request)
        return http.json_response(to_json(summary_of(model) | {"limits": asdict(limits)}))

    async def schema(request: web.Request) -> web.Response:
        require_token(request)
        return http.json_response(openapi)

    async def measure(request: web.Request) -> web.Response:
        require_token(request)
        return metrics.response()

    async def try_it(request: web.Request) -> web.Response:
        return http.page_response(page)

    app = http.bare_application(refuse_other_sites)
    app.router.add_post("/predict", metrics.timed(predict))
    getters = {"/health": health, "/model": describe, "/openapi.json": schema, "/": try_it}
    getters["/metrics"] = measure
    app.add_routes(web.get(path, handler, allow_head=False) for path, handler in getters.items())
    return app
