"""The gold answers of a row, and where they stand in its passage."""

import json
import re
import unicodedata
from bisect import bisect_left, bisect_right
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from learningmachine.data.tables.table import as_items
from learningmachine.errors import UserError, quoted

START_COLUMN = "answer_start"


class Answers(NamedTuple):
    """The right answers, and the characters of the first. With no `texts`, there is no answer."""

    texts: list[str]
    start: int = 0
    stop: int = 0

    def tokens(self, offsets: Sequence[tuple[int, int]]) -> tuple[int, int]:
        """The first and the last token that the first answer touches."""
        first = bisect_right(offsets, self.start, key=lambda offset: offset[1])
        return first, bisect_left(offsets, self.stop, key=lambda offset: offset[0]) - 1


def read_answers(
    passage: str, answer: Any, start: Any, end: Any, separator: str | None
) -> Answers | None:
    """Parse a row's cells. None means that the row is not labelled."""
    if isinstance(answer, Mapping):
        answer, start = answer.get("text"), answer.get(START_COLUMN)
    texts, starts = as_items(answer, separator), _offsets(start, separator)
    if not texts:
        return Answers([]) if texts == [] or starts == [-1] else None
    if len(starts) > len(texts):
        raise UserError(f"there are {len(starts)} starts for {len(texts)} answers. Give each one.")
    if starts and (ends := _offsets(end, separator)):
        if not 0 <= starts[0] < ends[0] <= len(passage):
            raise UserError(
                f"the answer runs from {starts[0]} to {ends[0]}, and the passage has"
                f" {len(passage)} characters. Count from 0, and end after the last character."
            )
        return Answers(texts, starts[0], ends[0])
    places = [_checked(passage, text, at) for text, at in zip(texts, starts, strict=False)]
    return Answers(texts, *(places[0] if places else _search(passage, texts[0].strip())))


def _offsets(cell: Any, separator: str | None) -> list[int]:
    try:
        listed = json.loads(cell) if isinstance(cell, str) and cell.startswith("[") else cell
        numbers = [float(item) for item in as_items(listed, separator) or []]
        if all(number.is_integer() for number in numbers):
            return list(map(int, numbers))
    except (ValueError, RecursionError):
        pass
    raise UserError(
        f"{quoted(cell)} is no offset. Write the number of characters before that place."
    )


def _spellings(text: str) -> list[str]:
    return [text, text.strip(), *(unicodedata.normalize(form, text) for form in ("NFC", "NFD"))]


def _checked(passage: str, text: str, start: int) -> tuple[int, int]:
    for spelling in _spellings(text):
        if start >= 0 and passage.startswith(spelling, start):
            return start, start + len(spelling)
    found = passage[start : start + len(text)] if start >= 0 else ""
    place = f"first occurs at {passage.find(text)}" if text in passage else "does not occur in it"
    raise UserError(
        f"at offset {start} the passage has {quoted(found)}, not the answer {quoted(text)},"
        f" which {place}. Count characters from 0."
    )


def _search(passage: str, text: str) -> tuple[int, int]:
    """The first place where the answer stands as whole words, or else anywhere."""
    for pattern in (r"(?<!\w){}(?!\w)", "{}"):
        for spelling in _spellings(text):
            if spelling in passage and (
                match := re.search(pattern.format(re.escape(spelling)), passage)
            ):
                return match.span()
    raise UserError(f"the answer {quoted(text)} does not occur in the passage. Copy it from there.")
