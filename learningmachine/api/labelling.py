"""`label`: open a table to label its texts, and write the labelled rows."""

import logging
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

from learningmachine import limits
from learningmachine.config.config import Config
from learningmachine.config.loader import data_keys_from_overrides
from learningmachine.config.sections import DataSection
from learningmachine.data.tables.reader import CHECKED, STANDARD_STREAM, extension_of, files_of
from learningmachine.data.tables.table import fold, missing_column
from learningmachine.data.tables.writer import check_table_format
from learningmachine.data.task import Kind, Task
from learningmachine.errors import RefusedError, UserError, counted, listed, quoted
from learningmachine.inspection.text_column import find_text_column
from learningmachine.labelling.active_learning import learning_worker
from learningmachine.labelling.journal import Journal
from learningmachine.labelling.learner import MEGABYTES, few_shot_template, learner_config
from learningmachine.labelling.llm_check import CheckSession, LLMAnswers
from learningmachine.labelling.pool import Pool
from learningmachine.labelling.results import Results, TrainCommand
from learningmachine.labelling.sample import group_columns_of
from learningmachine.labelling.session import Session, checked_label
from learningmachine.model.fitter_choice import choose_fitter, has_encoder
from learningmachine.permissions import as_private_as
from learningmachine.storage.outputs import check_output
from learningmachine.storage.row_sources import row_sources
from learningmachine.worker import Worker

log = logging.getLogger(__name__)

_FLAGS = {"classes": "one class", "labels": "--multi-label", "spans": "--problem spans"}
_FORMATS_KEPT_IN_A_REVIEW = ("tsv", "csv", "jsonl", "json", "xlsx", "parquet")


class Labelling(NamedTuple):
    """A table that is open for labelling, and the worker in which a model learns its answers."""

    session: Session
    worker: Worker
    write: Callable[[], TrainCommand | str]
    """Writes the labelled table, and returns the command that trains on it."""
    end: Callable[[], TrainCommand | str | None]
    """Does so for the last time, unless no row has a label."""


@contextmanager
def labelling(
    data: Path,
    target: str,
    *,
    labels: Sequence[str] = (),
    problem: str | None = None,
    multi_label: bool = False,
    input_column: str | None = None,
    review: Path | None = None,
    check_llm: Path | None = None,
    out: Path | None = None,
    log_file: Path | None = None,
    force: bool = False,
    raw: bool = False,
    overrides: Sequence[str] = (),
) -> Iterator[Labelling]:
    """Hold a table and its log of answers open. The arguments are `label`'s flags."""
    if str(data) == STANDARD_STREAM or not data.exists():
        raise UserError(f"{data}: there is no such file. Name a table of texts.")
    if not target.strip():
        raise UserError("--target is empty. Name the column for the labels.")
    if multi_label and problem == "spans":
        raise UserError("--multi-label is for classes. Leave it out.")
    kind: Kind = "spans" if problem == "spans" else "labels" if multi_label else "classes"
    if checked := check_llm and LLMAnswers(check_llm):
        if review or labels:
            raise UserError(
                "--check-llm has its own texts and labels. Leave --review and --labels out."
            )
        kind, labels = checked.question.kind, list(checked.question.labels)
        input_column = input_column or checked.question.inputs[0]
        log_file = log_file or _path_beside(data, target, "checks.jsonl")
        out = out or _path_beside(data, target, CHECKED.removeprefix("."))
    data_overrides = [override for override in overrides if override.startswith("data.")]
    settings = DataSection(**data_keys_from_overrides(data_overrides))
    reads = [*files_of(data), review] if review else files_of(data)
    private = as_private_as(row_sources([data, review, log_file]))
    log_file = log_file or _path_beside(data, target, "answers.jsonl")
    try:
        labels = list(map(checked_label, labels))
    except RefusedError as error:
        raise UserError(f"--labels: {error}") from None
    check_output(log_file, reads, flag="--log")
    with private, Journal.opened(log_file) as journal:
        if not (task := journal.task):
            task = Task(kind, target, input_column or find_text_column(data, settings, target))
        _check_task(task, Task(kind, target, input_column or task.input), problem, log_file)
        columns = group_columns_of(data, settings, task, journal)
        pool = Pool(data, replace(settings, group_by=columns), task, reads_labels=not checked)
        for column in settings.group_columns:
            if fold(column) not in map(fold, pool.columns):
                raise UserError(f"--set data.group_by: {missing_column(column, pool.columns)}")
        extension = "jsonl" if task.kind == "spans" else "tsv"
        if (review or journal.has_reviews) and extension_of(data) in _FORMATS_KEPT_IN_A_REVIEW:
            extension = extension_of(data)
        out = out or _path_beside(data, task.target, extension)
        # A CSV file has its formulas already, and guarding them would change the user's cells.
        raw = raw or extension_of(data) == "csv"
        check_table_format(out, has_spans=task.kind == "spans" and not raw)
        results = Results(out, journal, reads, force=force, raw=raw)
        suspects = pool.suspects(review) if review else {}
        session = (
            CheckSession(pool, journal, checked) if checked else Session(pool, journal, suspects)
        )
        if review and not journal.events and fold(task.target) not in map(fold, pool.columns):
            raise UserError(
                f"{data}: there is no column {quoted(task.target)} to review. If other columns"
                " hold the labels, as the raters' do, correct those in the table of `audit`."
            )
        if len({*session.answers.labels, *map(fold, labels)}) > limits.LABELS_ON_A_PAGE:
            raise UserError(
                f"{data}: there are over {limits.LABELS_ON_A_PAGE:,} labels, which is the limit. Is"
                f" {quoted(task.target)} the right column?"
            )
        configs = _model_configs(pool, [o for o in overrides if o not in data_overrides])
        is_few_shot = choose_fitter(configs[0]).few_shot and not checked
        template = configs[0].template if is_few_shot else None
        journal.begin(task)
        session.add_starting_labels(labels)
        journal.record_group_columns(columns)

        def write() -> TrainCommand | str:
            results.write(session)
            if checked:
                return checked.train_command(results.out)
            # Keys under `data` would apply to the labelled table too, which needs none.
            # With groups, the unlabelled rows would teach the model the groups that test it.
            would_help = template and task.kind == "classes" and not (data_overrides or columns)
            open_keys = pool.texts.keys() - pool.given.keys() - session.answers.by_key.keys()
            unlabelled = data if would_help and open_keys else None
            group_by = columns or (None if settings.group_by is None else [])
            return results.train_command(session, template, unlabelled, group_by)

        def end() -> TrainCommand | str | None:
            if session.answers.by_key or pool.given:
                command = write()
                _log_end(session, results.out)
                return command
            if results.is_written:
                results.write(session)
                log.info("No answer is left, so %s now has no labels.", results.out)
            return None

        with learning_worker(configs, task.kind) as worker:
            _log_start(session, template)
            yield Labelling(session, worker, write, end)


def _log_end(session: Session, out: Path) -> None:
    counts, is_a_check = session.answers.counts(session.pool), isinstance(session, CheckSession)
    if unused := [name for name, count in counts.items() if not (count or is_a_check)]:
        log.warning(
            "No text is labelled %s, so a model of this table will never answer that. To"
            " add examples, start again and search for them with /.",
            listed(unused, 8),
        )
    use = "again without them, and score that model on them" if is_a_check else "on them"
    log.info("The labelled rows are in %s. To train %s:", out, use)


def _log_start(session: Session, template: str | None) -> None:
    """Log what the table holds, so that a slip in --target or --labels shows."""
    pool, task = session.pool, session.pool.task
    log.info(
        "%s in column %s, with %s so far. Each is saved at once, in %s.",
        *(counted(len(pool.texts), "text"), quoted(task.input)),
        *(counted(len(session.answers.by_key), "answer"), session.journal.path),
    )
    state = f"is new, beside {listed(pool.columns, 8)}."
    if fold(task.target) in map(fold, pool.columns):
        state = f"has {counted(len(pool.given), 'text')} labelled already."
    if session.suspects:
        state += f" {len(session.suspects):,} are to review."
    if session.answers.labels:
        state += f" The labels: {listed(session.answers.labels.values(), 8)}."
    log.info("Column %s %s", quoted(task.target), state)
    if pool.group_columns:
        log.info(
            "Rows with the same %s are all learnt or all held out, so that the score holds for new"
            " ones. To turn that off, pass `--set data.group_by=[]`.",
            " or ".join(map(quoted, pool.group_columns)),
        )
    if megabytes := MEGABYTES.get(template or ""):
        log.info("The model is %s, which downloads %d MB at first use.", template, megabytes)


def _path_beside(data: Path, target: str, extension: str) -> Path:
    """Return a path such as `texts.queue.tsv`, in the folder of the data."""
    name = "".join(letter if letter.isalnum() else "_" for letter in fold(target))
    return data.absolute().with_name(f"{data.absolute().stem}.{name}.{extension}")


def _check_task(task: Task, asked: Task, problem: str | None, log_file: Path) -> None:
    """Refuse flags that contradict each other, or the task of the log."""
    if fold(task.input) == fold(task.target):
        raise UserError("--input and --target name one column. Name another for the labels.")
    # `--problem classification` alone suits a log of several labels a text too.
    is_kind_named = asked.kind != "classes" or (problem and task.kind == "spans")
    columns = [(asked.target, task.target), (asked.input, task.input)]
    if (is_kind_named and asked.kind != task.kind) or any(fold(a) != fold(b) for a, b in columns):
        raise UserError(
            f"{log_file}: these answers are for {quoted(task.target)} ({_FLAGS[task.kind]}), by"
            f" column {quoted(task.input)}. Go on with that, or name a new file with --log."
        )


def _model_configs(pool: Pool, overrides: list[str]) -> list[Config]:
    """Return the config of the model to suggest with, and any to fall back on."""
    kind = pool.task.kind
    config = learner_config(kind, few_shot_template(pool.texts.values()), overrides)
    if kind == "spans":
        return [config]
    if config.template not in ("linear", *MEGABYTES):
        raise UserError(
            "--set template: `label` suggests with linear, few_shot or few_shot_multilingual."
        )
    return [config, learner_config(kind, None)] if has_encoder(config) else [config]
