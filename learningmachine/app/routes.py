"""The routes that the app's page calls: the folder's contents, its files, and the jobs."""

import asyncio
import glob
import inspect
import json
import os
import re
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Any

from aiohttp import web

from learningmachine import limits
from learningmachine.api.labelling import labelling
from learningmachine.app import configs, models, runs, tables, training
from learningmachine.app.folder import Folder, can_be_read, free_path
from learningmachine.app.jobs import Job, Jobs
from learningmachine.app.labelling_routes import Desk
from learningmachine.errors import RefusedError, UserError, quoted
from learningmachine.files import scratch_folder, to_json
from learningmachine.web import http

# Each task with its lane. A lane does one job at a time, so a slow task shares none with a quick.
TASKS: dict[str, tuple[str, Callable[..., Any]]] = {
    "preview": ("tables", tables.preview),
    "read_themes": ("tables", tables.read_themes),
    "read_config": ("tables", configs.read),
    "draft": ("tables", configs.draft),
    "save": ("tables", configs.save),
    "report": ("tables", runs.report),
    "describe": ("model", models.describe),
    "answer": ("model", models.answer),
    "propose": ("proposals", configs.propose),
    "rename_themes": ("proposals", tables.rename_themes),
    "check": ("checks", configs.check),
    "find_themes": ("themes", tables.find_themes),
    "train": ("training", training.train),
    "audit": ("audits", runs.audit),
    "compare": ("files", runs.compare),
    "predict": ("files", models.predict),
    "export": ("files", models.export),
}
_SECONDS_TO_WAIT, _SECONDS_TO_UPLOAD = 0.5, 3600
_MOST_BYTES, _LONGEST_NAME = 2 * limits.CONFIG_BYTES, 150
_UNFIT_FOR_A_NAME = re.compile(r"""[\\/:*?"<>|#\[\]\x00-\x1f]|^[.\-~]""")


class Routes:
    """The handlers under `/api`."""

    def __init__(self, folder: Folder, jobs: Jobs, desk: Desk) -> None:
        self._folder, self._jobs, self._desk = folder, jobs, desk

    def add_to(self, app: web.Application) -> None:
        """Add the routes to an application."""
        app.router.add_get("/api/folder", self._contents)
        app.router.add_get("/api/runs", self._runs)
        app.router.add_get("/api/file", self._download)
        app.router.add_post("/api/file", self._upload)
        app.router.add_post("/api/label", self._open_for_labelling)
        app.router.add_post("/api/tasks/{task}", self._start)
        app.router.add_get("/api/jobs/{id}", self._watch)
        app.router.add_post("/api/jobs/{id}/stop", self._stop)

    async def _contents(self, request: web.Request) -> web.Response:
        folder = self._folder
        about = {
            "folder": str(folder.root),
            "upload_bytes": limits.UPLOAD_BYTES,
            "llm": folder.llm and folder.llm.model and folder.llm.url,
            "labelling": self._desk.summary(),
            "jobs": [job.state() for job in self._jobs.under_way()],
        }
        return http.json_response(to_json(await asyncio.to_thread(folder.contents) | about))

    async def _runs(self, request: web.Request) -> web.Response:
        own = {job.values["run"] for job in self._jobs.under_way() if "run" in job.values}

        def described() -> list[dict[str, Any]]:
            names = dict.fromkeys([*own, *self._folder.contents()["runs"]])
            return [runs.describe(self._folder, name, own) for name in names]

        return http.json_response(to_json(await asyncio.to_thread(described)))

    async def _download(self, request: web.Request) -> web.StreamResponse:
        path = self._folder.inside(name := request.query.get("name", ""))
        if not (path.is_file() and (can_be_read(path) or path.suffix == ".zip")):
            raise RefusedError(404, f"There is no table or export {quoted(name)}.")
        return web.FileResponse(path, headers={"Content-Type": "application/octet-stream"})

    async def _upload(self, request: web.Request) -> web.Response:
        """Store a body as a new file, which appears only once it is whole."""
        name = _UNFIT_FOR_A_NAME.sub("_", request.query.get("name", ""))
        if not can_be_read(Path(name)) or len(name.encode(errors="replace")) > _LONGEST_NAME:
            raise UserError(
                f"{quoted(name)}: this is no short name of a table. Save it as .csv, .tsv, .xlsx,"
                " .json, .jsonl, .parquet or .txt."
            )
        too_long = (
            f"A dropped file may hold {limits.UPLOAD_BYTES / 1e9:g} GB. Copy it into the app's"
            " folder, and pick it from the list."
        )
        with scratch_folder(self._folder.root) as scratch:
            draft = scratch / "upload"
            draft.touch(0o600)  # the browser does not tell who could read the original
            with draft.open("wb") as file:
                limit = limits.UPLOAD_BYTES, too_long, _SECONDS_TO_UPLOAD
                await http.stream_body(request, file.write, *limit)
            os.replace(draft, path := free_path(self._folder.root / name))
        return http.json_response(to_json({"name": path.name}))

    async def _open_for_labelling(self, request: web.Request) -> web.Response:
        await self._desk.change_to(_bound(_labelling_of, self._folder, await _keys_in(request))())
        return http.json_response("{}")

    async def _start(self, request: web.Request) -> web.Response:
        if (task := request.match_info["task"]) not in TASKS:
            raise RefusedError(404, f"There is no task {quoted(task)}.")
        lane, function = TASKS[task]
        call = _bound(function, self._folder, await _keys_in(request))
        for job in self._jobs.under_way():
            if job.task == task == "train":  # each would get half of the time that it was given
                raise RefusedError(409, "A model is training. Wait for it, or stop it.")
            if job.task == "check" and task in ("check", "train"):  # nobody waits for it any more
                job.stop()
        return await _state_soon(self._jobs.start(task, lane, call))

    async def _watch(self, request: web.Request) -> web.Response:
        return await _state_soon(self._jobs.find(request.match_info["id"]))

    async def _stop(self, request: web.Request) -> web.Response:
        self._jobs.find(request.match_info["id"]).stop()
        return http.json_response("{}")


def _labelling_of(
    folder: Folder,
    table: str,
    target: str,
    kind: str = "classification",
    labels: tuple[str, ...] = (),
    column: str | None = None,
    reading: tuple[str, ...] = (),
    review: str | None = None,
    *,
    by_spelling: bool = False,
) -> Any:
    """Return the context that opens a table for labelling, as the page asks."""
    path = folder.inside(table)
    folder.reading(reading)
    for beside in path.parent.glob(f"*{glob.escape(path.stem)}.*"):  # its log and its results
        folder.inside(beside)
    return labelling(
        path,
        target,
        labels=labels,
        problem="spans" if kind == "spans" else None,
        multi_label=kind == "labels",
        input_column=column,
        review=folder.inside(review) if review else None,
        overrides=[*reading, *(["template=linear"] if by_spelling and kind != "spans" else [])],
    )


async def _keys_in(request: web.Request) -> dict[str, Any]:
    with suppress(ValueError, RecursionError):
        if isinstance(keys := json.loads(await http.body_of(request, _MOST_BYTES)), dict):
            return keys
    raise RefusedError(400, "The body must be a JSON object.")


def _bound(function: Callable[..., Any], folder: Folder, keys: dict[str, Any]) -> partial[Any]:
    """Return a task with its arguments, or refuse those that it does not take."""
    try:
        inspect.signature(function).bind(folder, **keys)
    except TypeError as error:
        raise RefusedError(400, f"The task cannot be started: {error}.") from None
    return partial(function, folder, **keys)


async def _state_soon(job: Job) -> web.Response:
    """Answer as soon as a job is done, or else after a moment with how far it has come."""
    await asyncio.wait([asyncio.wrap_future(job.outcome)], timeout=_SECONDS_TO_WAIT)
    return http.json_response(to_json(job.state()))
