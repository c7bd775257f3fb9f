"""The exports of Prodigy, Argilla and SQuAD, as plain rows. doccano's are plain as they come."""

import logging
from collections.abc import Collection, Iterable, Iterator
from typing import Any

from learningmachine.data.formats.sheet import Request
from learningmachine.data.tables.cells import parse_cell
from learningmachine.data.tables.paths import parse_path, rows_at
from learningmachine.data.tables.table import Table, fold
from learningmachine.errors import UserError, counted

log = logging.getLogger(__name__)

_PRODIGY_HASHES = {"_input_hash", "_task_hash"}
_PRODIGY_LABELS = ("spans", "accept", "label")
_SQUAD = parse_path("data.paragraphs.qas")
_LAYOUT = "SQuAD has `data`, a list of articles with `paragraphs`, each with `context` and `qas`."
_SQUAD_ALIASES = {"context": "passage", "paragraph": "passage", "answers": "answer"}


def is_doccano(columns: Collection[str]) -> bool:
    """Return whether these are the columns of doccano's export."""
    return "Comments" in columns


def is_prodigy(columns: Collection[str]) -> bool:
    """Return whether these are the keys of Prodigy's tasks."""
    return not _PRODIGY_HASHES.isdisjoint(columns)


def from_prodigy(rows: Iterable[tuple[int, Any]], request: Request) -> Iterator[tuple[int, Any]]:
    """Yield the numbered rows, with only those labels that a task's answer makes complete."""
    targets, binary_rows = set(map(fold, request.wanted.labels)), 0
    for number, row in rows:
        if request.wanted.labels_required and isinstance(row, dict) and is_prodigy(row):
            binary_rows += bool(row.get("_is_binary")) and "spans" in targets
            yield number, _with_complete_labels(row, targets)
        else:
            yield number, row
    if binary_rows:
        log.warning(
            "%s: the spans of %s are not read: a yes or no to one span says nothing of the rest of"
            " the text.",
            *(request.source, counted(binary_rows, "binary task")),
        )


def _with_complete_labels(task: dict[str, Any], targets: set[str]) -> dict[str, Any]:
    """Blank the labels of a task that was rejected or ignored, or that judged only one span."""
    answer = task.get("answer")
    if answer == "ignore" and "answer" in targets:
        task = task | {"answer": None}
    if answer in ("reject", "ignore") and "answer" not in targets:
        task = task | {key: None for key in _PRODIGY_LABELS if key in task}
    if "spans" in targets and task.get("_is_binary"):
        return task | {"spans": None}
    if "spans" in targets and answer == "accept":
        return task | {"spans": task.get("spans") or []}
    return task


def without_withdrawn_responses(table: Table, labels: Iterable[str]) -> Table:
    """Keep only the submitted answers in Argilla's flat export, which lists statuses apart."""
    for name in (name for name in labels if table.has(name) and table.has(f"{name}.status")):
        answers, statuses = (map(parse_cell, table.cells(n)) for n in (name, f"{name}.status"))
        cells = [
            [item for item, state in zip(cell, states, strict=False) if state == "submitted"]
            or None
            if isinstance(cell, list) and isinstance(states, list)
            else cell
            for cell, states in zip(answers, statuses, strict=True)
        ]
        table = table.with_cells(name, cells)
    return table


def is_squad(value: Any) -> bool:
    """Return whether a JSON file has SQuAD's articles, with their paragraphs and questions."""
    return isinstance(value, dict) and (value.get("data") == [] or any(rows_at(value, _SQUAD[:2])))


def from_squad(value: Any, request: Request) -> Iterator[tuple[int, Any]]:
    """Yield each question as a numbered row. Its answers and their starts are lists."""
    wanted = map(fold, request.wanted.inputs + request.wanted.labels)
    renamed = {_SQUAD_ALIASES[name]: name for name in wanted if name in _SQUAD_ALIASES}
    for number, paragraph in enumerate(rows_at(value, _SQUAD[:2]), 1):
        if not isinstance(paragraph, dict) or "qas" not in paragraph:
            raise UserError(f"{request.source}: paragraph {number} lacks the key 'qas'. {_LAYOUT}")
    for number, given in enumerate(rows_at(value, _SQUAD), 1):
        try:
            gold = [] if given.get("is_impossible") else given.get("answers")
            row = {"id": given.get("id"), "title": given.get("title")}
            row |= {"question": given["question"], "passage": given["context"]}
            for column, key in (("answer", "text"), ("answer_start", "answer_start")):
                row[column] = gold and [answer[key] for answer in gold]
        except (KeyError, TypeError, AttributeError) as error:
            fault = (
                f"lacks the key {error}" if isinstance(error, KeyError) else "is laid out otherwise"
            )
            raise UserError(f"{request.source}: question {number} {fault}. {_LAYOUT}") from None
        yield number, {renamed.get(name, name): cell for name, cell in row.items()}
