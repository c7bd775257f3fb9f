"""Serve the app on this machine alone, to whoever has its token."""

import os
import secrets
import socket
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Any

from aiohttp import web

from learningmachine import pages, user_cache
from learningmachine.api.labelling import labelling
from learningmachine.app.folder import Folder
from learningmachine.app.jobs import Jobs
from learningmachine.app.labelling_routes import Desk
from learningmachine.app.routes import Routes
from learningmachine.app.runs import record_failure
from learningmachine.errors import RefusedError, UserError, explain_os_error
from learningmachine.labelling.results import TrainCommand
from learningmachine.llm.settings import AskLLM
from learningmachine.web import http
from learningmachine.web.access import has_token, is_from_another_site

_HOST = "127.0.0.1"
_CACHE = ".learningmachine-cache"


def serve_folder(path: Path, port: int, ask_llm: AskLLM | None) -> TrainCommand | str | None:
    """Serve the app until Ctrl-C. Return the command to train on a table that was left open."""
    if path.exists() and not path.is_dir():
        raise UserError(f"{path}: this is a file. Name the folder that holds it.")
    with http.listener_at(_HOST, port) as listener:
        path.mkdir(exist_ok=True)
        folder = Folder(path.resolve(), ask_llm)
        os.environ.setdefault(user_cache.FOLDER, str(folder.root / _CACHE))
        return _serve(folder, Desk(folder), listener, "app.html")


def serve_labelling(
    data: Path, target: str, port: int, flags: dict[str, Any]
) -> TrainCommand | str | None:
    """Serve the app for a table's folder, with that table open. Return the command to train."""
    with http.listener_at(_HOST, port) as listener:
        desk = Desk(folder := Folder(data.absolute().parent.resolve()))
        desk.open(labelling(data, target, **flags))
        return _serve(folder, desk, listener, "label.html")


def _serve(
    folder: Folder, desk: Desk, listener: socket.socket, first_page: str
) -> TrainCommand | str | None:
    token = secrets.token_urlsafe(24)
    files = {"/": first_page, "/app": "app.html", "/label": "label.html"}

    @web.middleware
    async def admit(request: web.Request, handler: http.Handler) -> web.StreamResponse:
        if is_from_another_site(request):
            raise RefusedError(403, "Open the address that was printed in the terminal.")
        if request.path not in files and not has_token(request, token):  # a page has no data
            raise RefusedError(
                401, "Open the whole address that was printed. Its token is new at each start."
            )
        try:
            response = await handler(request)
        except (UserError, OSError) as error:
            message = explain_os_error(error) if isinstance(error, OSError) else str(error)
            raise RefusedError(409, folder.shortened(message)) from None
        response.headers.update({"Cache-Control": "no-store", "X-Content-Type-Options": "nosniff"})
        return response

    async def show(request: web.Request) -> web.Response:
        return http.page_response(pages.page(files[request.path]), may_be_framed=False)

    app = http.bare_application(admit)
    app.add_routes(web.get(path, show) for path in files)
    desk.add_routes(app)
    try:
        with Jobs(folder, partial(record_failure, folder)) as jobs:
            Routes(folder, jobs, desk).add_to(app)
            if first_page == "app.html":
                for lane in ("tables", "proposals"):
                    jobs.warm_up(lane, _import_the_tasks)
            with suppress(KeyboardInterrupt):  # the usual way to end
                http.serve(app, listener, _HOST, f"/?token={token}")
    finally:
        command = desk.close()
    return command


def _import_the_tasks() -> None:
    """Do nothing. To find this function, a worker imports its module, and so every task."""
