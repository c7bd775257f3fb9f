"""The routes of the labelling page, for the one table that is open in it."""

import asyncio
import json
import tempfile
from collections.abc import AsyncIterator
from contextlib import AbstractContextManager, ExitStack, suppress
from dataclasses import replace
from functools import partial
from typing import Any
from urllib.parse import urlencode

from aiohttp import web

from learningmachine.api.labelling import Labelling
from learningmachine.app.folder import Folder
from learningmachine.config.document import as_overrides
from learningmachine.errors import RefusedError
from learningmachine.files import to_json
from learningmachine.labelling.active_learning import reply_in_worker
from learningmachine.labelling.progress import progress_of
from learningmachine.labelling.results import TrainCommand
from learningmachine.labelling.session import Session
from learningmachine.web import http
from learningmachine.worker import Worker

_MOST_BYTES, _LONGEST_ID, _PAUSE_SECONDS = 1_000_000, 64, 0.1


class Desk:
    """Holds the table that is being labelled, and keeps its model learning while the app runs."""

    def __init__(self, folder: Folder) -> None:
        self._folder, self._stack = folder, ExitStack()
        self._open: Labelling | None = None
        self._learning: asyncio.Task[None] | None = None
        self._changing = asyncio.Lock()

    def open(self, labelling: AbstractContextManager[Labelling]) -> None:
        """Open a table, once no other is open."""
        self._open = self._stack.enter_context(labelling)

    def close(self) -> TrainCommand | str | None:
        """Write the labelled rows, if a table is open. Return the command that trains on them."""
        labelling, self._open = self._open, None
        with self._stack:
            return labelling.end() if labelling else None

    async def change_to(self, labelling: AbstractContextManager[Labelling]) -> None:
        """Close the table that is open, and open another."""
        async with self._changing:
            self._stop_learning()
            await asyncio.to_thread(self.close)
            await asyncio.to_thread(self.open, labelling)
            self._start_learning()

    def summary(self) -> dict[str, Any] | None:
        """Return which column is being labelled, and in which log."""
        if not self._open:
            return None
        session = self._open.session
        return {"target": session.pool.task.target, "log": self._log_name(session)}

    def add_routes(self, app: web.Application) -> None:
        """Add the routes, and learn for as long as the application runs."""

        async def learning(_: web.Application) -> AsyncIterator[None]:
            self._start_learning()
            yield
            self._stop_learning()

        app.cleanup_ctx.append(learning)
        getters = {"/view": self._view, "/history": self._history, "/progress": self._progress}
        app.add_routes(web.get(path, handler) for path, handler in getters.items())
        app.add_routes([web.post("/act", self._act), web.post("/finish", self._finish)])

    def _start_learning(self) -> None:
        if self._open:
            self._learning = asyncio.create_task(_keep_learning(*self._open[:2]))

    def _stop_learning(self) -> None:
        if self._learning:
            self._learning.cancel()

    @property
    def _labelling(self) -> Labelling:
        if not self._open:
            raise RefusedError(410, "No table is open. Choose one under Label.")
        return self._open

    def _log_name(self, session: Session) -> str:
        return self._folder.name_of(session.journal.path)

    async def _view(self, request: web.Request) -> web.Response:
        tab, query, key = map(request.query.get, ("tab", "search", "key"))
        session = self._labelling.session
        return _json(session.view(tab or "", query or "", key) | {"log": self._log_name(session)})

    async def _act(self, request: web.Request) -> web.Response:
        action = _parse_action(await http.body_of(request, _MOST_BYTES))
        log = self._log_name(session := self._labelling.session)
        if action.pop("log", log) != log:  # the same text may be asked about for another column
            raise RefusedError(410, "Not saved. Another table is open now. Load this page anew.")
        return _json(session.act(action) | {"log": log})

    async def _history(self, request: web.Request) -> web.Response:
        return _json(self._labelling.session.history(request.query.get("search", "")))

    async def _progress(self, request: web.Request) -> web.Response:
        session = self._labelling.session
        is_learning = session.is_fitting or session.needs_fit
        return _json(progress_of(session) | {"is_learning": is_learning})

    async def _finish(self, request: web.Request) -> web.Response:
        command, link = self._labelling.write(), None
        if isinstance(command, TrainCommand):
            table = self._folder.name_of(command.table)
            files = {key: path.absolute() for key, path in command.files.items()}
            changes = [*command.changes, *as_overrides(files)]
            task = {"table": table, "target": command.target, "problem": command.problem}
            arguments = to_json(task | {"changes": changes})
            link = f"/app#train?{urlencode({'labelled': arguments})}"
        return _json({"command": str(command), "link": link})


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
