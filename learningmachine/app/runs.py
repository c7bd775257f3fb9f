"""What a run's files say of it, and the jobs that show its report and its suspect labels."""

import logging
import threading
from collections.abc import Collection, Sequence
from contextlib import closing, suppress
from pathlib import Path
from typing import Any

from learningmachine import files
from learningmachine.api import preparation, reports
from learningmachine.app import configs
from learningmachine.app.folder import Folder, free_path
from learningmachine.app.jobs import Job, tell
from learningmachine.app.tables import cut, first_rows
from learningmachine.config.config import Config, paths_in
from learningmachine.config.document import as_overrides
from learningmachine.config.sections import DataSection
from learningmachine.console import log_file
from learningmachine.data.tables.cells import as_text
from learningmachine.data.tables.reader import files_of
from learningmachine.errors import UserError
from learningmachine.events import Event, FoldStarted
from learningmachine.problems.capabilities import SUSPECT
from learningmachine.reports import summary, tables
from learningmachine.reports.page import report_page
from learningmachine.storage.model_folder import is_model
from learningmachine.storage.run_folder import LEADERBOARD, LOG, RunFolder

_FAILED = " ERROR "
_PROBING = threading.Lock()  # or two requests could each take the other for a training
_LOG_BYTES_SHOWN, _SUSPECTS_SHOWN = 8000, 50


def describe(folder: Folder, name: str, training: Collection[str]) -> dict[str, Any]:
    """Return a run's state and score. `training` names the runs that the app itself is writing."""
    try:
        run = RunFolder(folder.inside(name))
        log = _end_of_log(run)
        config = _config_of(run)
        known = {
            "name": name,
            "time": run.path.stat().st_mtime,
            "has_model": is_model(run.model),
            "config": config and folder.name_of(config),
            "log": folder.shortened(log),
        }
        if name in training or _is_locked(run):
            return known | {"state": "running"}
        scores, is_finished = _scores(run, log)
        if is_finished:
            return known | scores | {"state": "finished"}
        _, has_failed, why = log.rpartition(_FAILED)
        state = "failed" if has_failed and " INFO " not in why else "interrupted"
        can_resume = (run.path / LEADERBOARD).exists() or any(run.path.glob("checkpoints/step-*"))
        ending = {"state": state, "why": why.strip() if state == "failed" else ""}
        return known | scores | ending | {"can_resume": bool(config) and can_resume}
    except (UserError, OSError) as error:
        return {"name": name, "state": "unreadable", "why": folder.shortened(str(error))}
    except (LookupError, TypeError, ValueError):  # one damaged run must not hide the others
        return {"name": name, "state": "unreadable", "why": "They are not as a run writes them."}


def _scores(run: RunFolder, log: str) -> tuple[dict[str, Any], bool]:
    """Return a run's first score with what it means, and whether the run came to its end."""
    if folds := run.cross_validation():
        metric = next(name for name in folds["mean"] if name != "loss")
        return {"metric": metric, "score": folds["mean"][metric], "rows": "cross-validated"}, True
    if not (is_model(run.model) and run.history_file.is_file()):
        return {}, False
    results = run.results()
    writes_a_report = results["config"]["training"].get("report", True)
    is_finished = bool(results["evidence"] if writes_a_report else results["metrics"])
    if (run.path / LEADERBOARD).exists():
        # A search stores metrics at each new best, and its winner's config never asks for a report.
        is_finished = bool(results["evidence"]) or " INFO The winner is " in log
    if not (results["metrics"] or any(line["best"] for line in results["history"])):
        return {}, False
    scores = [score for score in tables.scores_of(results) if not score.name.endswith("loss")]
    about = {"rows": tables.rows_of(results), "verdict": list(summary.verdict(results))}
    about["warnings"] = results["evidence"].get("warnings", [])
    if scores and about["rows"] != "training":
        return about | {"metric": scores[0].name, "score": scores[0].value}, is_finished
    return about, is_finished


def _is_locked(run: RunFolder) -> bool:
    """Return whether a command is writing the run. The lock of a killed command is freed."""
    if not (run.path / files.LOCK).exists():
        return False
    try:
        # The run may be another user's, and then its lock cannot be opened.
        with _PROBING, suppress(OSError), files.locked(run.path, "", seconds=0):
            pass
    except UserError:
        return True
    return False


def _end_of_log(run: RunFolder) -> str:
    if not (path := run.path / LOG).is_file():
        return ""
    with path.open("rb") as file:
        file.seek(start := max(0, path.stat().st_size - _LOG_BYTES_SHOWN))
        text = file.read().decode(errors="replace")
    return text.partition("\n")[2] if start else text


def _config_of(run: RunFolder) -> Path | None:
    """Return the file that a run was most likely trained from."""
    beside = (run.path.parent.with_name(f"{run.path.name}.{e}") for e in ("yaml", "yml", "json"))
    usual = beside if run.path.parent.name == "runs" else ()
    return next(filter(Path.is_file, [run.path / "config.yaml", *usual]), None)


def record_failure(folder: Folder, job: Job, message: str) -> None:
    """Add the reason why a training failed to its log, where it outlasts the app."""
    if job.task != "train" or "run" not in job.values:
        return
    with suppress(UserError, OSError):  # the page has the message all the same
        run = RunFolder(folder.inside(job.values["run"]))
        if _is_locked(run):  # it was refused, since a command is writing this run
            return
        run.path.mkdir(mode=0o700, parents=True, exist_ok=True)  # the message may quote rows
        with closing(log_file(run.manifest.claim(LOG.name), append=True)) as log:
            log.handle(logging.makeLogRecord({"levelname": _FAILED.strip(), "msg": message}))


def report(folder: Folder, runs: Sequence[str]) -> str:
    """Return the page of one run, or of several side by side."""
    return report_page([folder.inside(run) for run in runs])


def compare(folder: Folder, runs: Sequence[str], table: str, reading: Sequence[str] = ()) -> str:
    """Return the page that tells whether the second of two models beats the first on a table."""
    folder.reading(reading)
    models = [Path(folder.name_of(folder.inside(run))) for run in runs]
    with files.scratch_folder() as scratch:
        page = scratch / "comparison.html"
        reports.compare(models, [folder.inside(table)], overrides=reading, out=page)
        return page.read_text(encoding="utf-8")


def audit(folder: Folder, run: str, config: str) -> dict[str, Any]:
    """Find a run's suspect labels. Return the first, and how to open them for a review."""

    def hear(event: Event) -> None:
        if isinstance(event, FoldStarted):
            tell(doing=f"Part {event.number} of {event.count}")

    tell(audits=run)
    with configs.opened(folder, config) as loaded:
        out = free_path(folder.root / f"{folder.inside(run).name}.suspects.tsv")
        found = preparation.audit(loaded, out, events=hear)
    first, (target, *other_targets) = first_rows(out, DataSection()), loaded.targets.values()
    result: dict[str, Any] = {"summary": found, "table": folder.name_of(out), "rows": []}
    if other_targets or not first.has(str(target.column)):
        return result
    header = [*loaded.input_columns, str(target.column), "suggested"]
    count = int((first.numbers("suspicion")[0][:_SUSPECTS_SHOWN] > SUSPECT).sum())
    columns = [[cut(as_text(cell)) for cell in first.cells(name)[:count]] for name in header]
    result |= {"header": header, "rows": list(zip(*columns, strict=True))}
    return result | {"review": _review_of(folder, loaded, out) if count else None}


def _review_of(folder: Folder, config: Config, suspects: Path) -> dict[str, Any] | None:
    """Return the arguments that open an audit for labelling, if the page can show such rows."""
    (target,), train = config.targets.values(), files_of(config.data.train or [])
    if target.problem not in ("classification", "spans") or len(train) != 1:
        return None
    given = config.document.value["data"]
    reading = {f"data.{k}": v for k, v in given.items() if not any(paths_in(v)) and k != "fold"}
    return {
        "table": folder.name_of(train[0]),
        "target": target.column,
        "column": config.input_columns[0] if len(config.input_columns) == 1 else None,
        "kind": "labels" if target.options.get("multi_label") else target.problem,
        "reading": as_overrides(reading),
        "review": folder.name_of(suspects),
    }
