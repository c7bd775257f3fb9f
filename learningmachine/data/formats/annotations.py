"""The exports of annotation tools, as plain rows. doccano's are plain as they come."""

from collections.abc import Iterator
from typing import Any

from learningmachine.data.formats.sheet import Request
from learningmachine.data.tables.table import fold

Row = dict[str, Any]

_PRODIGY_HASHES = {"_input_hash", "_task_hash"}
_PRODIGY_LABELS = ("spans", "accept", "label")


def from_prodigy(row: Any, request: Request) -> Any:
    """What the annotator rejected or ignored has no label, and what was accepted is complete."""
    is_task = isinstance(row, dict) and not _PRODIGY_HASHES.isdisjoint(row)
    if not (is_task and request.wanted.labels_required):
        return row
    answer, is_target = row.get("answer"), "answer" in map(fold, request.wanted.labels)
    if answer == "ignore" and is_target:
        return row | {"answer": None}
    if answer in ("reject", "ignore") and not is_target:
        return row | {key: None for key in _PRODIGY_LABELS if key in row}
    if answer == "accept" and "spans" in map(fold, request.wanted.labels):
        return {**row, "spans": row.get("spans") or []}
    return row


def from_spacy(row: Any) -> Any:
    """Its training examples are pairs of a text and its annotations."""
    match row:
        case [str(text), dict(annotations)]:
            return {"text": text} | annotations
    return row


def is_label_studio(rows: list[Any], request: Request) -> bool:
    """Whether the rows are its tasks, which keep their texts under `data`."""
    if not rows or not all(isinstance(r, dict) and isinstance(r.get("data"), dict) for r in rows):
        return False
    if inputs := set(map(fold, request.wanted.inputs)):
        return not inputs <= set(map(fold, rows[0]))
    return any(map(_annotation_of, rows))


def from_label_studio(tasks: list[Row], request: Request) -> Iterator[Row]:
    """A task's data, and a column for each control. The only control's may be `label`."""
    annotations = list(map(_annotation_of, tasks))
    answers = [_answers(annotation or {}) for annotation in annotations]
    controls: dict[str, list[Any]] = {}
    for own in answers:
        for name, items in own.items():
            controls.setdefault(name, []).append(items)
    columns = {name: name for name in controls}
    is_named = not set(map(fold, controls)).isdisjoint(map(fold, request.wanted.labels))
    is_taken = any("label" in map(fold, task["data"]) for task in tasks)
    if len(controls) == 1 and not (is_named or is_taken):
        columns = dict.fromkeys(controls, "label")
    spans = {name for name, cells in controls.items() if isinstance(cells[0][0], dict)}
    lists = spans | {name for name, cells in controls.items() if max(map(len, cells)) > 1}
    for task, annotation, own in zip(tasks, annotations, answers, strict=True):
        row = {"id": task.get("id")} | task["data"]
        for name, column in columns.items():
            if name in lists:  # a finished task with no span or choice says that it has none
                row[column] = own.get(name, []) if annotation else None
            else:
                row[column] = own.get(name, [None])[0]
        yield row


def _annotation_of(task: Row) -> Row | None:
    """The one that is marked as the ground truth, or else the latest that was not skipped."""
    given = task.get("annotations") or task.get("completions")
    finished = [
        annotation
        for annotation in (given if isinstance(given, list) else [])
        if isinstance(annotation, dict) and isinstance(annotation.get("result"), list)
        if not (annotation.get("was_cancelled") or annotation.get("skipped"))
    ]
    finished.sort(key=lambda own: (bool(own.get("ground_truth")), str(own.get("updated_at", ""))))
    return finished[-1] if finished else None


def _answers(annotation: Row) -> dict[str, list[Any]]:
    """The spans, choices, numbers or texts that each control holds. A relation has no control."""
    answers: dict[str, list[Any]] = {}
    for result in annotation.get("result", []):
        if not (isinstance(result, dict) and isinstance(value := result.get("value"), dict)):
            continue
        kind = str(result.get("type"))
        given = value.get("text" if kind == "textarea" else kind)
        items = given if isinstance(given, list) else [] if given is None else [given]
        if kind == "taxonomy":
            items = ["/".join(map(str, path)) for path in items if isinstance(path, list)]
        if "start" in value:
            place = {key: value.get(key) for key in ("start", "end", "text")}
            items = [place | {"label": label} for label in items]
        if items:
            answers.setdefault(str(result.get("from_name")), []).extend(items)
    return answers
