"""fastText's lines: a text, in which the words that start with `__label__` are its labels."""

import re
from collections.abc import Iterable, Iterator, Sequence

from learningmachine.data.formats.sheet import Record, Request, Sheet

_LABEL = re.compile(r"(?<!\S)__label__(\S+)\s*")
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
    return Sheet(request.names_for("text", "label"), _records(lines))


def _records(lines: Iterator[str]) -> Iterator[Record]:
    for number, row in _unquoted_rows(lines):
        labels = list(dict.fromkeys(_LABEL.findall(row)))
        text = _COMMENTS.sub("", _LABEL.sub("", row)).strip()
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
