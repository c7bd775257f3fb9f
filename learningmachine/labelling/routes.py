"""The routes of the labelling page. They answer only whoever has the token, on this machine."""

import asyncio
import json
import tempfile
from collections.abc import AsyncIterator, Callable
from contextlib import suppress
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

from aiohttp import web

from learningmachine.errors import RefusedError, UserError
from learningmachine.files import to_json
from learningmachine.labelling.active_learning import reply_in_worker
from learningmachine.labelling.progress import progress_of
from learningmachine.labelling.session import Session
from learningmachine.web import http
from learningmachine.web.access import has_token, is_from_another_site
from learningmachine.worker import Worker

_MOST_BYTES, _LONGEST_ID, _PAUSE_SECONDS = 1_000_000, 64, 0.1


def application(
    session: Session, worker: Worker, finish: Callable[[], str], token: str
) -> web.Application:
    """Return the routes. `finish` writes the results, and returns the command to train on them."""
    page = Path(__file__).with_name("page.html").read_text(encoding="utf-8")

    @web.middleware
    async def admit(request: web.Request, handler: http.Handler) -> web.StreamResponse:
        if is_from_another_site(request):
            raise RefusedError(403, "Open the address that `label` printed in the terminal.")
        if request.path != "/" and not has_token(request, token):  # the page itself has no data
            raise RefusedError(
                401, "Open the whole address that `label` printed. Its token is new at each start."
            )
        response = await handler(request)
        response.headers.update({"Cache-Control": "no-store", "X-Content-Type-Options": "nosniff"})
        return response

    async def show(request: web.Request) -> web.Response:
        return http.page_response(page, may_be_framed=False)

    async def view(request: web.Request) -> web.Response:
        tab, query, key = map(request.query.get, ("tab", "search", "key"))
        return _json(session.view(tab or "", query or "", key))

    async def act(request: web.Request) -> web.Response:
        return _json(session.act(_parse_action(await http.body_of(request, _MOST_BYTES))))

    async def history(request: web.Request) -> web.Response:
        return _json(session.history(request.query.get("search", "")))

    async def progress(request: web.Request) -> web.Response:
        is_learning = session.is_fitting or session.needs_fit
        return _json(progress_of(session) | {"is_learning": is_learning})

    async def end(request: web.Request) -> web.Response:
        try:
            return _json({"command": finish()})
        except UserError as error:
            raise RefusedError(409, str(error)) from None

    async def learning(_: web.Application) -> AsyncIterator[None]:
        task = asyncio.create_task(_keep_learning(session, worker))
        yield
        task.cancel()

    app = http.bare_application(admit)
    app.cleanup_ctx.append(learning)
    pages = {"/": show, "/view": view, "/history": history, "/progress": progress}
    app.add_routes(web.get(path, handler) for path, handler in pages.items())
    app.add_routes([web.post("/act", act), web.post("/finish", end)])
    return app


async def _keep_learning(session: Session, worker: Worker) -> None:
    """Have the worker fit the model whenever it is out of date, until cancelled."""
    while True:
        await asyncio.sleep(_PAUSE_SECONDS)
        if not session.needs_fit:
            continue
        session.is_fitting = True
        # A large request fills the pipe, and the page must not wait until the worker reads it.
        await asyncio.to_thread(worker.submit, partial(reply_in_worker, session.request()))
        while (outcome := worker.poll()) is None:
            await asyncio.sleep(_PAUSE_SECONDS)
        reply, error = outcome
        session.reply = reply or replace(session.reply, note=_note_on(error), is_partial=False)
        session.is_fitting = False


def _note_on(error: Exception | None) -> str:
    """Return what the page says when the worker gave no reply."""
    if isinstance(error, OSError):
        advice = f"Make room in {tempfile.gettempdir()}, and it goes on at the next answer."
        return f"The model cannot learn: {error.strerror}. {advice}"
    return "The model has stopped. Answers are still saved, and it starts again at the next."


def _parse_action(body: bytes) -> dict[str, Any]:
    """Parse the action in a request's body, or refuse it."""
    with suppress(ValueError, RecursionError):
        match action := json.loads(body):
            case {"id": str(action_id), "tab": str(tab), "do": str()} if (
                len(action_id + tab) <= 2 * _LONGEST_ID
            ):
                return dict(action)
    raise RefusedError(400, "An action is a JSON object with an `id`, a `tab` and what to `do`.")


def _json(value: Any) -> web.Response:
    return http.json_response(to_json(value))
