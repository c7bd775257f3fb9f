"""fastText's lines: a text, in which the words that start with `__label__` are its labels."""

import re
from collections.abc import Iterator, Sequence

from learningmachine.data.formats.sheet import Record, Request, Sheet

_LABEL = re.compile(r"(?<!\S)__label__(\S+)\s*")


def is_fasttext(lines: Sequence[str]) -> bool:
    """Whether the first of these lines has a label."""
    return bool(_LABEL.search(next(filter(str.strip, lines), "")))


def read_fasttext(lines: Iterator[str], request: Request) -> Sheet:
    """A row with several labels has a list."""
    return Sheet(request.names_for("text", "label"), _rows(lines))


def _rows(lines: Iterator[str]) -> Iterator[Record]:
    for number, line in enumerate(map(str.strip, lines), 1):
        if line:
            labels = list(dict.fromkeys(_LABEL.findall(line)))
            yield number, [_LABEL.sub("", line).strip(), labels if labels[1:] else "".join(labels)]
