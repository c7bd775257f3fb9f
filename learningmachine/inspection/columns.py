"""Statistics of a column's cells, from which its role is guessed."""

import re
from collections import Counter
from functools import cached_property
from typing import Any

import numpy as np

from learningmachine.data.arrays import Array
from learningmachine.data.tables.cells import (
    LISTS,
    as_input,
    as_tags,
    describe_structure,
    parse_cell,
)
from learningmachine.data.tables.gathering import TICKS
from learningmachine.data.tables.table import Table, fold
from learningmachine.data.text.tokenizers import split_on_whitespace, tokenize
from learningmachine.problems.tag_schemes import is_span_tag

_ID_NAME = re.compile(
    r"(?i:(^|[\W_])(id|uid|uuid|guid|idx|index|key|no|nr|url)$|^unnamed: \d+$)|[a-z]I[dD]$"
)

_LINK = re.compile(r"(\w{2,9}://|www\.)\S+|[^\s@]+@[^\s@]+\.\w+")
_LARGER_THAN_AMOUNTS = 5e7
_DATE = re.compile(r"(\d{4}-\d\d-\d\d|\d\d?[./]\d\d?[./]\d{4})([ T]\d\d?:\d\d\S{0,20})?")
_FORMATTED_NUMBER = re.compile(
    r"[-+]?[$€£¥]? ?\d{1,3}(([.,' \xa0]\d{3}){0,5}|\d{0,12})([.,]\d{1,9})?\s?[%$€£¥]?"
)


class Column:
    """One column of a sample of rows. `is_lacking` says that some JSON rows lack its key."""

    def __init__(
        self, name: str, cells: list[Any], decimal_comma: bool = False, *, is_lacking: bool = False
    ) -> None:
        self.name, self.cells, self.is_lacking = name, cells, is_lacking
        values = [value for value in map(parse_cell, cells) if value is not None and value != ""]
        nested = [value for value in values if isinstance(value, list | dict)]
        # A few texts may look like lists, but a list that is given as one always counts.
        has_containers = any(isinstance(cell, (*LISTS, dict)) for cell in cells)
        self.structures = nested if has_containers or len(nested) > len(values) / 2 else []
        self.texts = [(as_tags if self.structures else as_input)(cell).strip() for cell in cells]
        self.filled = [text for text in self.texts if text]
        self.counts = Counter(self.filled)
        table = Table("", [name], [cells], list(range(len(cells))), decimal_comma=decimal_comma)
        self.numbers, faults = table.numbers(name)
        self.is_numeric = not faults and not np.isnan(self.numbers).all()
        self.first_non_number = self.texts[min(faults)] if faults else None
        self.mostly_numeric = len(faults) < np.count_nonzero(~np.isnan(self.numbers)) / 9

    @property
    def is_amount(self) -> bool:
        """Whether the column holds numbers, and no codes such as 01234."""
        return self.is_numeric and not self.has_leading_zeros

    @property
    def has_leading_zeros(self) -> bool:
        """Whether any cell starts with a zero before another digit, as 01234 does."""
        return any(re.match(r"0[0-9]", text) for text in self.counts)

    @property
    def structure(self) -> str | None:
        """The kind of structure in most cells, if it is more than a text, tokens or a number."""
        kinds = Counter(map(describe_structure, filter(None, self.structures)))
        return next((kind for kind, _ in kinds.most_common(1) if kind != "a list"), None)

    @property
    def formatted_number(self) -> str | None:
        """An example cell, if the column holds numbers with units or thousands separators."""
        example = self.first_non_number
        if example and all(map(_FORMATTED_NUMBER.fullmatch, self.counts)):
            return example if re.search(r"[%$€£¥]|[.,' \xa0]\d{3}", example) else None
        return None

    @property
    def variety(self) -> float:
        """The number of distinct values, as a share of the filled cells."""
        return len(self.counts) / max(1, len(self.filled))

    @cached_property
    def lengths(self) -> Array:
        """The number of whitespace-separated tokens in each cell."""
        return np.array([len(split_on_whitespace(text)) for text in self.texts])

    @property
    def mean_length(self) -> float:
        """The mean number of whitespace-separated tokens in the filled cells."""
        return float(self.lengths.sum() / max(1, len(self.filled)))

    @cached_property
    def mean_words(self) -> float:
        """The mean number of words in the filled cells, also in scripts that have no spaces."""
        sample = self.filled[:: max(1, len(self.filled) // 500)]
        counts = [sum(t[0].isalpha() for t in tokenize(text, "words")) for text in sample]
        return float(np.mean(counts or [0]))

    @cached_property
    def tokens(self) -> Counter[str]:
        """How often each whitespace-separated token occurs."""
        return Counter(token for text in self.filled for token in split_on_whitespace(text))

    @property
    def is_named_as_id(self) -> bool:
        """Whether the column has the name of an id, and cells of about one token."""
        return self.mean_length < 1.5 and bool(_ID_NAME.search(self.name) or not self.name)

    @cached_property
    def is_coded(self) -> bool:
        """Whether the cells are codes such as faq-17, and not words."""
        with_digits = np.mean([any(map(str.isdigit, text)) for text in self.filled] or [False])
        is_ascii = all(map(str.isascii, self.counts))
        return bool(self.mean_length <= 2 and with_digits > 0.9 and is_ascii)

    @cached_property
    def is_id(self) -> bool:
        """Whether the column holds ids, dates or hashes, which the model will not meet again."""
        if self.is_named_as_id or all(map(_DATE.fullmatch, self.counts)) or self.is_link:
            return True
        if not self.is_numeric:
            return self.variety > 0.9 and self.is_coded
        numbers = self.numbers[~np.isnan(self.numbers)]
        counts_up = len(numbers) > 1 and (np.diff(numbers) > 0).all()
        is_hash = self.variety > 0.5 and np.mean(abs(numbers) > _LARGER_THAN_AMOUNTS) > 0.9
        return bool((counts_up or is_hash) and not (numbers % 1).any())

    @property
    def is_link(self) -> bool:
        """Whether nearly every cell is a web or e-mail address."""
        return sum(bool(_LINK.fullmatch(text)) for text in self.filled) > 0.9 * len(self.filled)

    @cached_property
    def is_name(self) -> bool:
        """Whether the cells are a few capitalised words, as names and street addresses are."""
        words = [word for text in self.filled[:500] for word in re.findall(r"[^\W\d_]+", text)]
        return self.mean_words < 7 and sum(word[0].isupper() for word in words) > 0.7 * len(words)

    @property
    def is_tick(self) -> bool:
        """Whether its cells only say yes, as with a 1 or an x, or are empty."""
        marks = set(map(fold, self.counts))
        return (
            bool(marks)
            and marks <= TICKS | {fold(self.name)}
            and len(self.filled) < len(self.cells)
        )

    @property
    def is_text(self) -> bool:
        """Whether the column holds prose, as opposed to names or codes."""
        varies = self.variety > 0.1 or self.mean_length > 4
        return self.mean_words >= 2 and varies and not self.is_id and not self.structure

    def names_each_value_of(self, codes: "Column") -> bool:
        """Return whether this column has one name for each of another's values, which recur."""
        pairs = {pair for pair in zip(codes.texts, self.texts, strict=True) if pair[0]}
        is_one_to_one = len(pairs) == len(codes.counts) == len(self.counts)
        return is_one_to_one and codes.variety < 0.5 and not self.mostly_numeric

    def unstripped(self, row: int) -> str:
        """Return a cell's text with its outer spaces, since offsets count them."""
        return as_input(self.cells[row])

    def by_token(self, rows: Array) -> "Column":
        """Return a column with a cell for each token of the given rows."""
        return Column(self.name, [t for row in rows for t in split_on_whitespace(self.texts[row])])

    def is_aligned_with(self, text: "Column") -> bool:
        """Return whether this column has a tag or a feature for each token of `text`."""
        both = (self.lengths > 0) & (text.lengths > 0)
        alike = both.any() and np.mean(self.lengths[both] == text.lengths[both]) > 0.9
        varies = len(set(self.lengths[both])) > 1 or all(map(is_span_tag, self.tokens))
        has_fewer_types = len(self.tokens) < len(text.tokens)
        return bool(alike and varies and self.mean_length > 1.5 and has_fewer_types)
