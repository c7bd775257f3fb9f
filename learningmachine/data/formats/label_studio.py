"""Label Studio's JSON export, as plain rows."""

import html
import logging
import re
from collections.abc import Iterator
from typing import Any

from learningmachine.data.formats.sheet import Request
from learningmachine.data.tables.gathering import Votes
from learningmachine.data.tables.table import Fault, fold
from learningmachine.data.tables.votes import Vote
from learningmachine.errors import UserError, counted, quoted

log = logging.getLogger(__name__)

Row = dict[str, Any]

_CHOICES = ("choices", "taxonomy")
_RATED = (*_CHOICES, "rating", "number")
_SEPARATES_LABELS = re.compile(r"[,;|#]")
# A tag, a character reference, or one character.
_PIECE_OF_HTML = re.compile(r"(</?[A-Za-z!][^<>]*>)|&#?\w{1,32};|.", re.DOTALL)


def is_label_studio(rows: list[Any], request: Request) -> bool:
    """Return whether the rows are Label Studio's tasks, which keep their texts under `data`."""
    if inputs := request.wanted.inputs:
        return _have_data(rows) and bool(request.missing_from(rows[0], inputs))
    return has_tasks(rows)


def has_tasks(rows: list[Any]) -> bool:
    """Return whether the rows are Label Studio's tasks, of which some are done."""
    return _have_data(rows) and any(map(_finished_annotations, rows))


def _have_data(rows: list[Any]) -> bool:
    return bool(rows) and all(isinstance(r, dict) and isinstance(r.get("data"), dict) for r in rows)


def from_label_studio(tasks: list[Row], request: Request) -> Iterator[Row | Fault]:
    """Yield each task's data with a column per control. A lone control's may be named `label`."""
    finished = list(map(_finished_annotations, tasks))
    voted = {fold(g.column) for g in request.gatherings if isinstance(g, Votes)}
    results = [list(map(_group_results, annotations)) for annotations in finished]
    examples = {n: values[0] for task in results for one in task for n, values in one.items()}
    columns = {name: name for name in examples}
    targets = set(map(fold, request.wanted.labels))
    is_taken = any("label" in map(fold, task["data"]) for task in tasks)
    if len(columns) == 1 and targets.isdisjoint(map(fold, columns)) and not is_taken:
        columns = dict.fromkeys(columns, "label")
    rated = [n for n in columns if fold(columns[n]) in voted and examples[n].get("type") in _RATED]
    if max(map(len, finished)) < 2:
        rated = []
    elif not request.wanted.inputs:  # `init` is looking, and several choices are no votes
        each = [one for task in results for one in task]
        rated = [
            n for n in rated if all(len(_values(r)) < 2 for one in each for r in one.get(n, []))
        ]
    if request.wanted.labels_required:
        _log_what_is_not_read(finished, request, reads_every_annotation=bool(rated))
    for task, annotations, by_annotation in zip(tasks, finished, results, strict=True):
        row = {"id": task.get("id")} | {
            key: _join_turns(cell) for key, cell in task["data"].items()
        }
        fault = None
        for name, column in columns.items():
            is_learnt = request.wanted.labels_required and fold(column) in targets
            row[column] = None
            try:
                read = by_annotation if name in rated else by_annotation[-1:]
                answers = [_answers_to(one.get(name, []), task["data"]) for one in read]
                if annotations and name in rated:
                    row[column] = list(map(_vote_of, annotations, answers))
                elif annotations:
                    row[column] = _cell_of(answers[0], examples[name], is_learnt)
            except UserError as error:
                fault = Fault(0, str(error)) if is_learnt else fault
        yield fault or row


def _answers_to(results: list[Row], data: Row) -> list[Any]:
    return [item for result in results for item in _answers(result, data)]


def _vote_of(annotation: Row, answers: list[Any]) -> Row:
    """Return an annotation as its annotator's vote. The export gives an id, or a whole account."""
    rater = annotation.get("completed_by")
    if isinstance(rater, dict):
        rater = rater.get("id")
    label = answers if len(answers) > 1 else next(iter(answers), None)
    return Vote("" if rater is None else f"annotator {rater}", label).as_cell()


def _finished_annotations(task: Row) -> list[Row]:
    """Return a task's unskipped annotations. The last is the ground truth, or else the latest."""
    annotations = task.get("annotations") or task.get("completions")
    finished = [
        annotation
        for annotation in (annotations if isinstance(annotations, list) else [])
        if isinstance(annotation, dict) and isinstance(annotation.get("result"), list)
        if not (annotation.get("was_cancelled") or annotation.get("skipped"))
    ]
    return sorted(
        finished, key=lambda item: (bool(item.get("ground_truth")), str(item.get("updated_at", "")))
    )


def _log_what_is_not_read(
    finished: list[list[Row]], request: Request, *, reads_every_annotation: bool
) -> None:
    further = 0 if reads_every_annotation else sum(len(each[1:]) for each in finished)
    relations = sum(
        isinstance(result, dict) and result.get("type") == "relation"
        for annotations in filter(None, finished)
        for result in annotations[-1]["result"]
    )
    unread = [counted(relations, "relation")] if relations else []
    if further:
        unread.append(
            f"{counted(further, 'further annotation')} (each task takes its ground truth, or else"
            " its latest. For one class a row, `raters: true` on the target learns from all)"
        )
    if unread:
        log.warning("%s: not read: %s.", request.source, " and ".join(unread))


def _group_results(annotation: Row) -> dict[str, list[Row]]:
    """Return the results of each control that holds something. A relation has no control."""
    by_control: dict[str, list[Row]] = {}
    for result in annotation["result"]:
        if isinstance(result, dict) and isinstance(result.get("value"), dict) and _values(result):
            by_control.setdefault(str(result.get("from_name")), []).append(result)
    return by_control


def _values(result: Row) -> list[Any]:
    """Return the labels, choices, numbers or texts of a result."""
    kind, value = str(result.get("type")), result["value"]
    content = value.get("text" if kind == "textarea" else kind, value.get("htmllabels"))
    if content is None:
        return []
    items = content if isinstance(content, list) else [content]
    if kind == "taxonomy":
        return ["/".join(map(str, path)) for path in items if isinstance(path, list)]
    return items


def _answers(result: Row, data: Row) -> list[Any]:
    """Return a result's values, as spans if it marks a part of a text."""
    value = result["value"]
    if "start" not in value:
        return _values(result)
    place = {key: value.get(key) for key in ("start", "end", "text")}
    if "startOffset" in value:  # `start` and `end` then name paragraphs, or nodes of HTML
        cells = [data.get(str(result.get("to_name"))), *data.values()]
        place = _locate_in_paragraphs(value, cells) or _locate_in_html(value, cells)
    return [place | {"label": label} for label in _values(result)]


def _cell_of(items: list[Any], example: Row, is_learnt: bool) -> Any:
    """Return the cell of a finished task, which must not depend on the file's other tasks.

    The export does not say whether a control allows several choices.
    """
    if "start" in example["value"] or len(items) > 1:
        return items
    if is_learnt and example.get("type") in _CHOICES:
        # No choice says that none applies, and a list keeps `a, b` one label.
        return items[0] if items and not _SEPARATES_LABELS.search(str(items[0])) else items
    return items[0] if items else None


def _paragraphs_in(cell: Any) -> list[str]:
    """Return the texts of a dialogue's turns, or none if the cell holds something else."""
    turns = cell if isinstance(cell, list) else []
    is_dialogue = all(isinstance(t, dict) and isinstance(t.get("text"), str) for t in turns)
    return [turn["text"] for turn in turns] if is_dialogue else []


def _join_turns(cell: Any) -> Any:
    paragraphs = _paragraphs_in(cell)
    return "\n".join(paragraphs) if paragraphs else cell


def _locate_in_paragraphs(value: Row, cells: list[Any]) -> Row | None:
    """Return a span's place in a dialogue whose turns are joined, if it lies in one."""
    paragraphs = next(filter(None, map(_paragraphs_in, cells)), [])
    numbers = [str(value.get(key)) for key in ("start", "startOffset", "end", "endOffset")]
    if not paragraphs or not all(n.isdecimal() and len(n) < 20 for n in numbers):
        return None
    first, start, last, end = map(int, numbers)
    start += sum(len(paragraph) + 1 for paragraph in paragraphs[:first])
    end += sum(len(paragraph) + 1 for paragraph in paragraphs[:last])
    text = "\n".join(paragraphs)
    # The browser counts an emoji twice, so the marked words are a surer guide than the offsets.
    start, end = _nearest_match(text, value.get("text"), start) or (start, end)
    return {"start": start, "end": end, "text": text[start:end]}


def _locate_in_html(value: Row, cells: list[Any]) -> Row:
    """Return a span's place in the HTML as it is written. Its offsets count only what is shown."""
    offsets = value.get("globalOffsets")
    start = offsets.get("start") if isinstance(offsets, dict) else None
    for source in (cell for cell in cells if isinstance(cell, str)):
        pieces = [piece for piece in _PIECE_OF_HTML.finditer(source) if not piece[1]]
        shown = [(character, piece) for piece in pieces for character in html.unescape(piece[0])]
        text = "".join(character for character, _ in shown)
        span = _nearest_match(text, value.get("text"), start if isinstance(start, int) else None)
        if span:
            first, stop = shown[span[0]][1].start(), shown[span[1] - 1][1].end()
            return {"start": first, "end": stop, "text": source[first:stop]}
    raise UserError(
        f"the HyperText or Paragraphs span {quoted(value.get('text') or '')} cannot be placed in"
        " this task's data. That takes the text itself in the export, and each span's `text` and"
        " `globalOffsets`. Label the task with a <Text> tag."
    )


def _nearest_match(text: str, marked: Any, expected: int | None) -> tuple[int, int] | None:
    """Return the place of the marked words that is nearest to an offset, or else the only one."""
    words = marked.replace("\\n", " ").split() if isinstance(marked, str) else []
    pattern = r"\s*".join(map(re.escape, words))
    places = [match.span() for match in re.finditer(pattern, text)] if words else []
    if expected is None:
        return places[0] if len(places) == 1 else None
    return min(places, key=lambda place: abs(place[0] - expected), default=None)
