"""The target column, whose new cells are written in the form that it already has."""

import json
from collections.abc import Iterable
from contextlib import suppress
from typing import Any

from learningmachine.data.tables.cells import as_name, for_json, is_label_mapping, parse_cell
from learningmachine.data.tables.span_cells import SPAN_KEYS
from learningmachine.data.tables.table import fold
from learningmachine.data.task import Answer, Task
from learningmachine.errors import UserError

_CELLS_TO_JUDGE = 1000


class LabelColumn:
    """The target column of a table: how it spells each label, and how its cells are written.

    Args:
        task: What is labelled.
        labelled: Each cell that has an answer, with that answer.
        spellings: Each label's usual spelling, by its folded name.
    """

    def __init__(
        self, task: Task, labelled: Iterable[tuple[Any, Answer]], spellings: dict[str, str]
    ) -> None:
        self._task, self._spellings = task, spellings
        samples = [pair for pair in labelled if pair[1]][:_CELLS_TO_JUDGE]
        # The fullest cell shows the most, such as what stands between two labels.
        self._sample = max(samples, key=lambda pair: len(pair[1]))[0] if samples else None
        items = _items_in(parse_cell(self._sample)) if samples else []
        self._sample_item = items[0] if items else None

    def cell_for(self, answer: Answer, text: str, cell: Any = None, old: Any = None) -> Any:
        """Return the cell for an answer, changing as little as it can of the row's `cell`.

        `old` is the answer that the cell holds, if it holds one.
        """
        if old is not None and self._task.agree(self._respelt(old), answer):
            return cell
        if self._task.kind == "classes":
            return self._typed_label(answer[0])
        if old is None and self._sample is None:
            return answer
        form = self._sample if old is None else cell
        if self._task.kind == "spans":
            items = [] if old is None else _items_in(parse_cell(cell))
            written = _in_form_of(form, self._span_items(answer, text, items))
        else:
            written = self._labels_cell(answer, old, form)
        with suppress(UserError):
            read_back = self._task.answer_in(written, text)
            if read_back is not None and self._task.agree(
                self._respelt(read_back), self._respelt(answer)
            ):
                return written
        return answer  # the form cannot hold it, as `a,b` cannot hold a label with a comma

    def _respelt(self, answer: Answer) -> Answer:
        names = {fold(name): name for name in self._task.labels_in(answer)}
        usual = {key: self._spellings.get(key, name) for key, name in names.items()}
        return self._task.respelt(answer, usual)

    def _typed_label(self, name: str) -> Any:
        """Return a number or a boolean where the column's labels are such, and else the name."""
        if isinstance(self._sample_item, int | float):
            with suppress(ValueError):
                value = json.loads(name)
                if isinstance(value, int | float) and as_name(value) == name:
                    return float(value) if isinstance(self._sample_item, float) else value
        return name

    def _labels_cell(self, answer: Answer, old: Answer | None, form: Any) -> Any:
        """Return a cell of several labels. Those that stay keep their place and spelling."""
        kept = [name for name in old or [] if self._respelt([name])[0] in answer]
        names = kept + [name for name in answer if name not in self._respelt(kept)]
        value = parse_cell(form)
        if is_label_mapping(value):
            number = next((type(share) for share in value.values() if share is not None), int)
            dropped = value if old is None else [name for name in old if name not in kept]
            added = dict.fromkeys(names[len(kept) :], number(1))
            return _as_cell(form, value | dict.fromkeys(dropped, number(0)) | added)
        if isinstance(value, list | dict):
            return _in_form_of(form, list(map(self._typed_label, names)))
        example = str(form if "," in str(form) else self._sample)
        return (", " if ", " in example else ",").join(names)

    def _span_items(self, answer: Answer, text: str, items: list[Any]) -> list[Any]:
        """Return a cell's spans. One that stays, also under a new label, keeps all its fields."""
        missing, spans = list(answer), list[Any]()
        changed = {}
        for item in items:
            held = self._respelt(self._task.answer_in([item], text) or [])
            if all(span in answer for span in held):
                missing = [span for span in missing if span not in held]
            else:
                changed[len(spans)] = held[0][:2]
            spans.append(item)
        for place, edges in changed.items():
            if labels := [span[2] for span in missing if span[:2] == edges]:
                missing.remove([*edges, labels[0]])
                spans[place] = _relabelled(spans[place], labels[0])
            else:
                spans[place] = None
        kept = [item for item in spans if item is not None]
        return kept + [self._new_span(span, text) for span in missing]

    def _new_span(self, span: list[Any], text: str) -> Any:
        if not isinstance(sample := self._sample_item, dict):
            return span
        start, end, label = span
        start_key, end_key, label_key = _span_keys(sample)
        item = {start_key: start, end_key: end, label_key: sample[label_key]}
        if "text" in sample:
            item["text"] = text[start:end]
        return _relabelled(item, label)


def _span_keys(item: dict[str, Any]) -> list[str]:
    """Return the keys under which a span has its start, its end and its label."""
    return [next(key for key in keys if key in item) for keys in SPAN_KEYS]


def _relabelled(item: Any, label: str) -> Any:
    """Return a span with another label. Label Studio keeps a span's label in a list."""
    key: Any = _span_keys(item)[2] if isinstance(item, dict) else 2
    changed = item.copy()
    changed[key] = [label] if isinstance(item[key], list) else label
    return changed


def _is_mapping_of_lists(value: Any) -> bool:
    """Return whether this is like spaCy's `{"entities": [...]}`, or Arrow's list for each field."""
    return isinstance(value, dict) and all(isinstance(part, list) for part in value.values())


def _items_in(value: Any) -> list[Any]:
    """Return the labels or spans of a typed cell, each as it is written."""
    if not _is_mapping_of_lists(value):
        return value if isinstance(value, list) else [value]
    if len(value) == 1:
        return list(*value.values())
    return [dict(zip(value, fields, strict=True)) for fields in zip(*value.values(), strict=False)]


def _in_form_of(form: Any, items: list[Any]) -> Any:
    """Return a cell that holds the items, laid out like the cell `form`."""
    value = parse_cell(form)
    if not _is_mapping_of_lists(value):
        return _as_cell(form, items)
    if len(value) == 1:
        return _as_cell(form, dict.fromkeys(value, items))
    if not all(isinstance(item, dict) for item in items):
        return _as_cell(form, items)
    return _as_cell(form, {key: [item.get(key) for item in items] for key in value})


def _as_cell(form: Any, value: Any) -> Any:
    """Return a list or mapping as text if `form` is text, in JSON's or else Python's spelling."""
    if not isinstance(form, str):
        return value
    try:
        json.loads(form)
    except ValueError:
        return repr(value)
    return json.dumps(value, ensure_ascii=False, default=for_json)
