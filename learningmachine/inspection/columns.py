"""What the cells of a column look like."""

import re
from collections import Counter
from functools import cached_property
from typing import Any

import numpy as np

from learningmachine.data.arrays import Array
from learningmachine.data.tables.table import Table, as_items, as_text
from learningmachine.data.text.tokenizers import split_on_whitespace, tokenize
from learningmachine.problems.schemes import is_span_tag

_ID_NAME = re.compile(
    r"(?i:(^|[\W_])(id|uid|uuid|guid|idx|index|key|no|nr|url)$|^unnamed: \d+$)|[a-z]I[dD]$"
)

_DATE = re.compile(r"(\d{4}-\d\d-\d\d|\d\d?[./]\d\d?[./]\d{4})([ T]\d\d?:\d\d\S{0,20})?")
_DRESSED_NUMBER = re.compile(
    r"[-+]?[$€£¥]? ?\d{1,3}(([.,' \xa0]\d{3}){0,5}|\d{0,12})([.,]\d{1,9})?\s?[%$€£¥]?"
)


class Column:
    """A column of some of a table's rows."""

    def __init__(self, name: str, cells: list[Any], decimal_comma: bool) -> None:
        self.name, self.cells = name, cells
        self.texts = [as_text(cell).strip() for cell in cells]
        self.filled = [text for text in self.texts if text]
        self.counts = Counter(self.filled)
        table = Table("", [name], [cells], list(range(len(cells))), decimal_comma=decimal_comma)
        self.numbers, faults = table.numbers(name)
        self.is_numeric = bool(self.filled) and not faults
        self.first_stray = self.texts[min(faults)] if faults else None
        self.mostly_numeric = len(faults) < len(self.filled) / 10

    @property
    def is_amount(self) -> bool:
        """Whether it holds numbers, and no codes such as 01234."""
        return self.is_numeric and not any(re.match(r"0[0-9]", text) for text in self.counts)

    @property
    def dressed_number(self) -> str | None:
        """An example, if it holds numbers with a unit or with marks for thousands."""
        stray = self.first_stray
        if stray and all(map(_DRESSED_NUMBER.fullmatch, self.counts)):
            return stray if re.search(r"[%$€£¥]|[.,' \xa0]\d{3}", stray) else None
        return None

    @property
    def variety(self) -> float:
        """Different values for each filled cell."""
        return len(self.counts) / max(1, len(self.filled))

    @cached_property
    def lengths(self) -> Array:
        """What each cell has between spaces."""
        return np.array([len(split_on_whitespace(text)) for text in self.texts])

    @property
    def spaced(self) -> float:
        """The mean of those, in the filled cells."""
        return float(self.lengths.sum() / max(1, len(self.filled)))

    @cached_property
    def words(self) -> float:
        """As `spaced`, but also for scripts that have no spaces."""
        sample = self.filled[:: max(1, len(self.filled) // 500)]
        counts = [sum(t[0].isalpha() for t in tokenize(text, "words")) for text in sample]
        return float(np.mean(counts or [0]))

    @cached_property
    def tokens(self) -> Counter[str]:
        """How often each thing between spaces occurs."""
        return Counter(token for text in self.filled for token in split_on_whitespace(text))

    @property
    def is_id(self) -> bool:
        """Whether it only names its row, or another thing that the model will not meet again."""
        if _ID_NAME.search(self.name.strip()) or not self.name.strip():
            return self.spaced < 1.5
        if all(map(_DATE.fullmatch, self.counts)):
            return True
        if self.is_numeric:
            steps = np.diff(self.numbers)
            return self.variety == 1 and bool((steps > 0).all() and (steps % 1 == 0).all())
        with_digits = np.mean([any(map(str.isdigit, text)) for text in self.filled])
        return bool(self.variety > 0.9 and self.spaced <= 2 and with_digits > 0.9)

    def follows(self, text: "Column") -> bool:
        """Whether it has a tag or a feature for each token of a text."""
        both = (self.lengths > 0) & (text.lengths > 0)
        alike = both.any() and np.mean(self.lengths[both] == text.lengths[both]) > 0.9
        varies = len(set(self.lengths[both])) > 1 or all(map(is_span_tag, self.tokens))
        return bool(alike and varies and self.spaced > 1.5 and len(self.tokens) < len(text.tokens))

    def items(self, separator: str | None) -> list[list[str]]:
        """The items of each cell that has a list, or separators."""
        return [[item.strip() for item in as_items(cell, separator) or []] for cell in self.cells]
