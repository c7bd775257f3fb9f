"""The routes of the labelling page. They answer only that page, on this machine."""

import asyncio
import json
from collections.abc import AsyncIterator, Callable
from contextlib import suppress
from pathlib import Path
from typing import Any

from aiohttp import web

from learningmachine.deployment.http import (
    Handler,
    bare_application,
    body_of,
    json_response,
    page_response,
)
from learningmachine.errors import RefusedError, UserError
from learningmachine.files import to_json
from learningmachine.labelling.learning import Worker
from learningmachine.labelling.progress import progress_of
from learningmachine.labelling.session import Session

_LOOPBACK = ("127.0.0.1", "localhost")
_MOST_BYTES, _LONGEST_ID, _PAUSE_SECONDS = 1_000_000, 64, 0.1


def application(session: Session, worker: Worker, finish: Callable[[], str]) -> web.Application:
    """`finish` writes the results, and gives the command that trains on them."""
    page = Path(__file__).with_name("page.html").read_text(encoding="utf-8")

    async def show(request: web.Request) -> web.Response:
        return page_response(page, may_be_framed=False)

    async def view(request: web.Request) -> web.Response:
        tab, query, key = map(request.query.get, ("tab", "search", "key"))
        return _json(session.view(tab or "", query or "", key))

    async def act(request: web.Request) -> web.Response:
        action = _action_in(await body_of(request, _MOST_BYTES))
        back = session.act(action)
        view = session.view(action["tab"], str(action.get("search") or ""), back)
        return _json(view | {"named": session.spelling_of(action.get("to", action.get("label")))})

    async def history(request: web.Request) -> web.Response:
        return _json(session.history(request.query.get("search", "")))

    async def progress(request: web.Request) -> web.Response:
        is_learning = worker.is_busy or session.is_changed or session.reply.is_partial
        return _json(progress_of(session) | {"is_learning": is_learning})

    async def end(request: web.Request) -> web.Response:
        try:
            return _json({"command": finish()})
        except (UserError, OSError) as error:
            raise RefusedError(409, str(error)) from None

    async def learning(_: web.Application) -> AsyncIterator[None]:
        task = asyncio.create_task(_keep_learning(session, worker))
        yield
        task.cancel()

    app = bare_application(_only_from_its_page)
    app.cleanup_ctx.append(learning)
    pages = {"/": show, "/view": view, "/history": history, "/progress": progress}
    app.add_routes(web.get(path, handler) for path, handler in pages.items())
    app.add_routes([web.post("/act", act), web.post("/finish", end)])
    return app


async def _keep_learning(session: Session, worker: Worker) -> None:
    while True:
        with suppress(OSError):  # on a full disk, the page says so at the next answer
            session.reply = worker.reply() or session.reply
            if not worker.is_busy and (session.is_changed or session.reply.is_partial):
                worker.ask(session.request())
        await asyncio.sleep(_PAUSE_SECONDS)


@web.middleware
async def _only_from_its_page(request: web.Request, handler: Handler) -> web.StreamResponse:
    """Another site can send requests here, or have its own name lead here (DNS rebinding)."""
    host, headers = request.headers.get("Host", ""), request.headers
    is_foreign = headers.get("Sec-Fetch-Site", "none") not in ("none", "same-origin")
    if (
        host.partition(":")[0] not in _LOOPBACK
        or headers.get("Origin", f"http://{host}") != f"http://{host}"
        or (is_foreign and request.path != "/")  # a link may lead to the page, which has no data
    ):
        raise RefusedError(403, "Only the labelling page may ask. Open the address that was shown.")
    if request.method == "POST" and request.content_type != "application/json":
        raise RefusedError(415, "Send JSON, as application/json.")
    response = await handler(request)
    response.headers.update({"Cache-Control": "no-store", "X-Content-Type-Options": "nosniff"})
    return response


def _action_in(body: bytes) -> dict[str, Any]:
    with suppress(ValueError, RecursionError):
        match action := json.loads(body):
            case {"id": str(own), "tab": str(tab), "do": str()} if (
                len(own + tab) <= 2 * _LONGEST_ID
            ):
                return dict(action)
    raise RefusedError(400, "An action is a JSON object with an `id`, a `tab` and what to `do`.")


def _json(value: Any) -> web.Response:
    return json_response(to_json(value))
