"""fastText's lines: a text, in which the words that start with `__label__` are its labels."""

import logging
import re
from collections.abc import Iterable, Iterator, Sequence
from itertools import chain, islice

from learningmachine.data.formats.sheet import Record, Request, Sheet

log = logging.getLogger(__name__)

# A comma may part a label from the next one, or from the text.
_LABEL = re.compile(r"(?<![^\s,])__label__(\S+?)(?:\s*,(?:\s+|$|(?=__label__))|\s+|$)")
_LABEL_UP_TO_A_COMMA = re.compile(r"(?<![^\s,])__label__([^\s,]+)\s*,?\s*")
_ROWS_SAMPLED = 50
# doccano writes the labels, a space, the text and its comments as the only cell of a CSV.
_COMMENTS = re.compile(r"(?<!\S)__comment__.*", re.DOTALL)
_OPENS_A_CELL = ('"__label__', '" ')
_REST_OF_A_CELL = re.compile(r'(?:[^"]|"")*+("\s*)?')
_MOST_LINES_IN_A_CELL = 10_000


def is_fasttext(lines: Sequence[str]) -> bool:
    """Return whether the first row has a `__label__`, past doccano's unlabelled rows."""
    for _, row in _unquoted_rows(lines):
        if _LABEL.search(row) or not row.startswith(" "):
            return bool(_LABEL.search(row))
    return False


def read_fasttext(lines: Iterator[str], request: Request) -> Sheet:
    """Read a text and a label from each line. A row with several labels has a list."""
    rows = _unquoted_rows(lines)
    head = list(islice(rows, 1 if request.is_a_pipe else _ROWS_SAMPLED))
    last_labels = [labels[-1] for _, row in head if (labels := _LABEL.findall(row))]
    # Where every row's label would hold a comma, the comma stands in place of the space.
    is_glued = last_labels[1:] and all(re.search(r",\D", label) for label in last_labels)
    if is_glued:
        log.warning("%s: each label is taken to end at its first comma.", request.source)
    label = _LABEL_UP_TO_A_COMMA if is_glued else _LABEL
    return Sheet(request.names_for("text", "label"), _records(chain(head, rows), label))


def _records(rows: Iterable[tuple[int, str]], label: re.Pattern[str]) -> Iterator[Record]:
    for number, row in rows:
        labels = list(dict.fromkeys(label.findall(row)))
        text = _COMMENTS.sub("", label.sub("", row)).strip()
        yield number, [text, labels if len(labels) > 1 else "".join(labels)]


def _unquoted_rows(lines: Iterable[str]) -> Iterator[tuple[int, str]]:
    """Yield each row with its line. A quote that does not close before the next label is text."""
    cell: list[tuple[int, str]] = []  # the lines since a quote opened

    def as_plain_lines() -> Iterator[tuple[int, str]]:
        yield from (numbered for numbered in cell if numbered[1].strip())
        cell.clear()

    for number, line in enumerate(lines, 1):
        if cell and ("__label__" in line or len(cell) == _MOST_LINES_IN_A_CELL):
            yield from as_plain_lines()
        if not cell and not line.startswith(_OPENS_A_CELL):
            if line.strip():
                yield number, line
            continue
        rest = _REST_OF_A_CELL.fullmatch(line if cell else line[1:])
        cell.append((number, line))
        if not rest:
            yield from as_plain_lines()
        elif rest[1]:
            yield cell[0][0], "".join(part for _, part in cell).rstrip()[1:-1].replace('""', '"')
            cell.clear()
    yield from as_plain_lines()
