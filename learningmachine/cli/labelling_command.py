"""`label`."""

import importlib.util
import logging
import re
import secrets
import uuid
from argparse import Namespace
from contextlib import suppress
from dataclasses import replace
from itertools import islice
from pathlib import Path

from learningmachine import limits
from learningmachine.config.config import Config
from learningmachine.config.loader import data_keys_from_overrides, load_config
from learningmachine.config.sections import DataSection
from learningmachine.data.tables.reader import STANDARD_STREAM, extension_of, files_of
from learningmachine.data.tables.table import fold, missing_column
from learningmachine.data.tables.writer import check_table_format
from learningmachine.data.text.tokenizers import ENGLISH_SHARE, stop_words_of
from learningmachine.errors import RefusedError, UserError, counted, import_extra, listed, quoted
from learningmachine.labelling.active_learning import Worker
from learningmachine.labelling.journal import Journal
from learningmachine.labelling.pool import Pool, input_of
from learningmachine.labelling.results import Results
from learningmachine.labelling.sample import group_columns_of
from learningmachine.labelling.session import Session, checked_label
from learningmachine.labelling.task import Kind, Task
from learningmachine.model.fitter_choice import choose_fitter
from learningmachine.permissions import as_private_as
from learningmachine.storage.outputs import check_output
from learningmachine.storage.row_sources import row_sources

log = logging.getLogger(__name__)

_MEGABYTES = {"few_shot": 90, "few_shot_multilingual": 470}
_FLAGS: dict[Kind, str] = {
    "classes": "one class",
    "labels": "--multi-label",
    "spans": "--problem spans",
}
_TEXTS_TO_JUDGE = 500
_HOST = "127.0.0.1"
_FORMATS_KEPT_IN_A_REVIEW = ("tsv", "csv", "jsonl", "json", "xlsx", "parquet")


def label(options: Namespace) -> None:
    """Serve the page until Ctrl-C. Then write the table, and print how to train on it."""
    import_extra("aiohttp", "serve", "`label`")
    from learningmachine.labelling.routes import application
    from learningmachine.web.http import listener_at, serve

    data: Path = options.data
    if str(data) == STANDARD_STREAM or not data.exists():
        raise UserError(f"{data}: there is no such file. Name a table of texts.")
    if not options.target.strip():
        raise UserError("--target is empty. Name the column for the labels.")
    reading = [keys for keys in options.overrides if keys.startswith("data.")]
    settings, reads = (
        DataSection(**data_keys_from_overrides(reading)),
        [*files_of(data), *filter(None, [options.review])],
    )
    path = options.log or _beside(data, options.target, "answers.jsonl")
    labels = _labels(options.labels)
    check_output(path, reads, flag="--log")
    private = as_private_as(row_sources([data, options.review, options.log]))
    with private, Journal.opened(path) as journal, listener_at(_HOST, options.port) as listener:
        task = _task(options, settings, journal)
        columns = group_columns_of(data, settings, task, journal)
        pool = Pool(data, replace(settings, group_by=columns), task)
        for column in settings.group_columns:
            if fold(column) not in map(fold, pool.columns):
                raise UserError(f"--set data.group_by: {missing_column(column, pool.columns)}")
        ending = "jsonl" if task.kind == "spans" else "tsv"
        is_review = options.review or journal.has_reviews
        if is_review and extension_of(data) in _FORMATS_KEPT_IN_A_REVIEW:
            ending = extension_of(data)
        out = options.out or _beside(data, task.target, ending)
        # A CSV file has its formulas already, and guarding them would change the user's cells.
        raw = options.raw or extension_of(data) == "csv"
        check_table_format(out, has_spans=task.kind == "spans" and not raw)
        results = Results(out, journal, reads, force=options.force, raw=raw)
        suspects = pool.suspects(options.review) if options.review else {}
        session = Session(pool, journal, suspects)
        if len({*session.answers.labels, *map(fold, labels)}) > limits.LABELS_ON_A_PAGE:
            raise UserError(
                f"{data}: there are over {limits.LABELS_ON_A_PAGE:,} labels, which is the limit. Is"
                f" {quoted(task.target)} the right column?"
            )
        changes = [keys for keys in options.overrides if keys not in reading]
        configs = _configs(pool, changes)
        template = configs[0].template if choose_fitter(configs[0]).few_shot else None
        journal.begin(task)
        session.name(labels)
        if columns != journal.group_columns:
            journal.append({"id": uuid.uuid4().hex, "do": "group", "columns": columns})

        def finish() -> str:
            results.write(session)
            # Keys under `data` would apply to the labelled table too, which needs none.
            # With groups, the unlabelled rows would teach the model the groups that test it.
            helps = template and task.kind == "classes" and not (reading or columns)
            is_left = pool.texts.keys() - pool.given.keys() - session.answers.by_key.keys()
            group_by = columns or (None if settings.group_by is None else [])
            return results.command(session, template, data if helps and is_left else None, group_by)

        with Worker.started(configs, task.kind) as worker:
            log.info(
                "%s in column %s, with %s so far. Each is saved at once, in %s.",
                *(counted(len(pool.texts), "text"), quoted(task.input)),
                *(counted(len(session.answers.by_key), "answer"), path),
            )
            log.info("%s", _start_of(pool, session, len(suspects)))
            if columns:
                log.info(
                    "Rows with the same %s are all learnt or all held out, so that the score holds"
                    " for new ones. To turn that off, pass `--set data.group_by=[]`.",
                    " or ".join(map(quoted, columns)),
                )
            if megabytes := _MEGABYTES.get(template or ""):
                log.info(
                    "The model is %s, which downloads %d MB at first use.", template, megabytes
                )
            token = secrets.token_urlsafe(24)
            app = application(session, worker, finish, token)
            with suppress(KeyboardInterrupt):  # the usual way to end
                serve(app, listener, _HOST, f"/?token={token}")
        if session.answers.by_key or pool.given:
            command = finish()
            _warn_of_unused_labels(session)
            log.info("The labelled rows are in %s. To train on them:", results.out)
            print(command)
        elif results.is_written:
            results.write(session)
            log.info("No answer is left, so %s now has no labels.", results.out)


def _warn_of_unused_labels(session: Session) -> None:
    if unused := [
        name for name, count in session.answers.counts(session.pool).items() if not count
    ]:
        log.warning(
            "No text is labelled %s, so a model of this table will never answer that. To add"
            " examples, start again and search for them with /.",
            listed(unused, 8),
        )


def _start_of(pool: Pool, session: Session, suspects: int) -> str:
    """Return what the table gave, so that a slip in --target or --labels shows."""
    target, labels = quoted(pool.task.target), list(session.answers.labels.values())
    text = f"Column {target} is new, beside {listed(pool.columns, 8)}."
    if fold(pool.task.target) in map(fold, pool.columns):
        text = f"Column {target} has {counted(len(pool.given), 'text')} labelled already."
    if suspects:
        text += f" {suspects:,} are to review."
    return f"{text} The labels: {listed(labels, 8)}." if labels else text


def _beside(data: Path, target: str, ending: str) -> Path:
    name = "".join(letter if letter.isalnum() else "_" for letter in fold(target))
    return data.absolute().with_name(f"{data.absolute().stem}.{name}.{ending}")


def _task(options: Namespace, settings: DataSection, journal: Journal) -> Task:
    """Return the task that the flags ask for, or the log's, which they must not contradict."""
    if options.multi_label and options.problem == "spans":
        raise UserError("--multi-label is for classes. Leave it out.")
    kind: Kind = (
        "spans" if options.problem == "spans" else "labels" if options.multi_label else "classes"
    )
    if not (task := journal.task):
        column = options.input or input_of(options.data, settings, options.target)
        if fold(column) == fold(options.target):
            raise UserError("--input and --target name one column. Name another for the labels.")
        return Task(kind, options.target, column)
    is_asked = (
        options.multi_label
        or options.problem == "spans"
        or (options.problem and task.kind == "spans")
    )
    columns = [(options.target, task.target), (options.input or task.input, task.input)]
    if (is_asked and kind != task.kind) or any(fold(a) != fold(b) for a, b in columns):
        raise UserError(
            f"{journal.path}: these answers are for {quoted(task.target)} ({_FLAGS[task.kind]}), by"
            f" column {quoted(task.input)}. Go on with that, or name a new file with --log."
        )
    return task


def _labels(given: str | None) -> list[str]:
    try:
        return [
            checked_label(name)
            for name in re.split("[,\N{FULLWIDTH COMMA}]", given or "")
            if name.strip()
        ]
    except RefusedError as error:
        raise UserError(f"--labels: {error}") from None


def _configs(pool: Pool, changes: list[str]) -> list[Config]:
    """Return the config of the model to suggest with, and any to fall back on."""
    keys = {"data": {}, "inputs": ["text"], "problem": "spans", "target": "label"}
    if pool.task.kind == "spans":
        return [load_config(keys, changes)]
    keys |= {"problem": "classification", "target": {"column": "label", "labels": ["a", "b"]}}
    plain = load_config(keys | {"template": "linear"})
    words = [
        w for text in islice(pool.texts.values(), _TEXTS_TO_JUDGE) for w in text.lower().split()
    ]
    is_english = sum(map(stop_words_of("english").__contains__, words)) > ENGLISH_SHARE * len(words)
    template = "few_shot" if is_english else "few_shot_multilingual"
    config = load_config(
        keys | {"template": template if importlib.util.find_spec("transformers") else "linear"},
        changes,
    )
    if config.template not in ("linear", *_MEGABYTES):
        raise UserError(
            "--set template: `label` suggests with linear, few_shot or few_shot_multilingual."
        )
    return [config, plain] if choose_fitter(config).needs_torch else [config]
