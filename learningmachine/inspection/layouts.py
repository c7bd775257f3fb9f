"""Detect a file's layout where its name does not tell it, to propose the keys under `data`."""

import re
from collections import Counter
from itertools import groupby, islice
from pathlib import Path
from typing import Any

import numpy as np

from learningmachine.config.sections import DataSection
from learningmachine.data.formats.delimited import SEPARATORS, cells_in, has_single_quotes
from learningmachine.data.formats.fasttext import is_fasttext
from learningmachine.data.formats.json_rows import parse_json_value
from learningmachine.data.formats.sheet import split_on_spaces
from learningmachine.data.tables.reader import format_of, lines_of
from learningmachine.data.tables.table import Fault, Table, fold
from learningmachine.inspection.columns import Column
from learningmachine.inspection.votes import is_named_as_rater
from learningmachine.problems.tag_schemes import is_span_tag

_LINES_SAMPLED = 500
_SENTENCE_LENGTHS = (3, 200)


def detect_layout(path: Path, settings: DataSection, targets: list[str]) -> dict[str, Any]:
    """Return the keys under `data` that a file needs, because its name does not tell its layout."""
    if settings.format or not path.is_file():
        return {}
    named = format_of(path, settings)
    if named not in ("tsv", "csv", "json", "jsonl"):
        return {}
    head = list(islice(lines_of(path, settings), _LINES_SAMPLED))
    found = _json_format(head, named) or (_line_format(head) if named == "tsv" else None)
    if found or named in ("json", "jsonl"):
        return {"format": found} if found and found != named else {}
    if settings.quoting == "auto" and any(_needs_single_quotes(head, mark) for mark in SEPARATORS):
        return {"quoting": "single"}
    if not (settings.columns or settings.separator) and _start_with_labels(head, targets):
        return {"columns": [targets[0], "text"], "separator": " "}
    return {}


def _json_format(head: list[str], named: str) -> str | None:
    """Return `jsonl` if each line is an object, or `json` if they are one value together."""
    lines = list(filter(str.strip, head))
    if not lines or lines[0].lstrip()[0] not in "[{":
        return None
    first = parse_json_value(lines[0])
    if not isinstance(first, Fault):
        is_a_row = isinstance(first, dict) or named == "jsonl"
        return (
            "jsonl"
            if lines[1:] and is_a_row
            else "json"
            if isinstance(first, list) and not lines[1:]
            else None
        )
    return "json" if lines[0].strip() in ("[", "{") else None


def _needs_single_quotes(head: list[str], separator: str) -> bool:
    """Return whether the lines have one width only if single quotes enclose cells."""
    lines = list(filter(str.strip, head))
    widths = [{len(cells_in(line, separator, quote)) for line in lines} for quote in "'\""]
    return has_single_quotes(lines, separator) and len(widths[0]) == 1 < len(widths[1])


def _start_with_labels(head: list[str], targets: list[str]) -> bool:
    """Return whether there is no header, and each line is one of a few words and then a text."""
    rows = [line.split(None, 1) for line in head if line.strip()]
    if len(targets) > 1 or len(rows) < 10 or any(len(row) < 2 for row in rows) or "\t" in head[0]:
        return False
    firsts = Counter(row[0] for row in rows)
    is_header = any(fold(targets[0]) in map(fold, re.split(r"[\t,;\"]", line)) for line in head)
    in_a_table = any(mark in word for word in firsts for mark in SEPARATORS)
    is_marked = all(not word.isalpha() or word.isupper() for word in firsts)
    recurs = len(firsts) < len(rows) / 4 and (is_marked or min(firsts.values()) > 2)
    return recurs and not (is_header or in_a_table)


def _line_format(head: list[str]) -> str | None:
    """Return the true format of a file that would be read as TSV, or None if it is TSV."""
    if is_fasttext(head):
        return "fasttext"
    lines = list(map(str.strip, head))
    sentences = sum(filled for filled, _ in groupby(lines, bool))
    tokens = [split_on_spaces(line) for line in lines if line and not line.startswith("#")]
    if sentences < 3 or len(tokens) < _SENTENCE_LENGTHS[0] * sentences:
        return None
    width = int(np.median(list(map(len, tokens))))
    if width < 2 or np.mean([len(fields) == width for fields in tokens]) < 0.95:
        return None
    return "conllu" if width == 10 and tokens[0][0] in ("1", "1-2") else "conll"


def sentence_column(table: Table, targets: list[str]) -> str | None:
    """Return the column that tells sentences apart, if the table has a word in each row."""
    columns = [Column(name, cells) for name, cells in zip(table.header, table.columns, strict=True)]
    tags = [column for column in columns if fold(column.name) in map(fold, targets)]
    others = [column for column in columns if column not in tags]
    words = [c for c in others if c.mean_length < 1.2 and c.mean_words < 1.5 and not c.is_numeric]
    words = [column for column in words if not (column.is_named_as_id or is_named_as_rater(column))]
    if not tags or not words or tags[0].mean_length > 1.2 or tags[0].variety > 0.25:
        return None
    # Unlike a list of names, running text repeats its words.
    is_running = max(c.variety for c in words) < 0.7 or all(map(is_span_tag, tags[0].counts))
    runs = {column.name: starts for column in others if (starts := _run_starts(column))}
    if not runs or not is_running or any(c.is_text and c.name not in runs for c in others):
        return None
    for text in (column for column in others if column.is_text):  # it must be the words' sentence
        if not any(np.mean(list(map(str.__contains__, text.texts, c.texts))) > 0.5 for c in words):
            return None
    name = max(runs, key=lambda name: len(runs[name]))
    mixed = [len(set(run)) > 1 for run in np.split(np.array(tags[0].texts), runs[name][1:])]
    return name if np.mean(mixed) > 0.2 else None


def _run_starts(column: Column) -> list[int] | None:
    """Return the row at which each value starts, if the values form runs as long as sentences."""
    starts, current = [], None
    for row, text in enumerate(column.texts):
        if text and text != current:
            starts.append(row)
            current = text
    shortest, longest = _SENTENCE_LENGTHS
    in_one_run = len(column.counts) >= 3 and len(starts) == len(column.counts) and starts[0] == 0
    return starts if in_one_run and shortest <= len(column.texts) / len(starts) <= longest else None
