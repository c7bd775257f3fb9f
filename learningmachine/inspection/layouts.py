"""Detect a file's layout where its name does not tell it, to propose the keys under `data`."""

from itertools import groupby, islice
from pathlib import Path

import numpy as np

from learningmachine.config.sections import DataSection
from learningmachine.data.formats.fasttext import is_fasttext
from learningmachine.data.formats.sheet import split_on_spaces
from learningmachine.data.tables.reader import format_of, lines_of
from learningmachine.data.tables.table import Table, fold
from learningmachine.inspection.columns import Column
from learningmachine.problems.tag_schemes import is_span_tag

_LINES_SAMPLED = 500
_SENTENCE_LENGTHS = (3, 200)


def detect_format(path: Path, settings: DataSection) -> str | None:
    """Return the true format of a file that would be read as TSV, or None if it is TSV."""
    if settings.format or not path.is_file() or format_of(path, settings) != "tsv":
        return None
    head = list(islice(lines_of(path, settings), _LINES_SAMPLED))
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
    if not tags or not words or tags[0].mean_length > 1.2 or tags[0].variety > 0.25:
        return None
    # Unlike a list of names, running text repeats its words.
    is_running = max(c.variety for c in words) < 0.7 or all(map(is_span_tag, tags[0].counts))
    runs = {column.name: starts for column in others if (starts := _run_starts(column))}
    if not runs or not is_running or any(c.is_text and c.name not in runs for c in others):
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
