"""A labelling task for a person or an LLM, and the form of an answer for each kind of task."""

import hashlib
from dataclasses import dataclass
from typing import Any, Literal

from learningmachine.data.tables.cells import as_labels, as_name, is_multi_hot
from learningmachine.data.tables.span_cells import as_spans, place_spans
from learningmachine.data.tables.table import fold, fold_text
from learningmachine.errors import UserError

Kind = Literal["classes", "labels", "spans"]
Answer = list[Any]
"""A row's labels, or its spans as start, end and label."""
Example = tuple[str, Answer]
"""A text and its answer."""


@dataclass(frozen=True)
class Task:
    """The kind of answer to give, the column that it goes to, and the column of the texts."""

    kind: Kind
    target: str
    input: str

    def key_of(self, text: str) -> str:
        """Return a text's hash. It ignores case and spacing, unless spans count characters."""
        kept = text if self.kind == "spans" else fold_text(text)
        return hashlib.blake2b(kept.encode(errors="surrogatepass"), digest_size=8).hexdigest()

    def answer_in(self, cell: Any, text: str) -> Answer | None:
        """Return the answer in a cell, or None if the cell is empty."""
        if self.kind == "spans":
            spans = as_spans(cell)
            if spans is None:
                return None
            return [list(span[:3]) for span in place_spans(spans, text, "characters")]
        if self.kind == "labels":
            labels = as_labels(cell, ",")
            if labels and is_multi_hot(labels):
                raise UserError("this cell has a 0 or a 1 for each label. Write their names.")
            return labels if labels is None else [name.strip() for name in labels]
        return [name] if (name := as_name(cell)) else None

    def fits(self, answer: Answer, text: str) -> bool:
        """Return whether a list from the page or the log is a valid answer for a text."""
        if self.kind == "spans":
            return all(_is_a_span(span, len(text)) for span in answer)
        are_names = all(isinstance(name, str) for name in answer)
        return are_names and (self.kind == "labels" or len(answer) == 1)

    def labels_in(self, answer: Answer) -> list[str]:
        """Return the names of the labels that an answer uses."""
        return [span[2] for span in answer] if self.kind == "spans" else answer

    def respelt(self, answer: Answer, spellings: dict[str, str]) -> Answer:
        """Return an answer with each label as `spellings` has it under its folded name."""
        if self.kind != "spans":
            return list(dict.fromkeys(spellings[fold(name)] for name in answer))
        spans = {(start, end, spellings[fold(name)]) for start, end, name in answer}
        return list(map(list, sorted(spans)))

    def agree(self, answer: Answer, other: Answer) -> bool:
        """Return whether two answers have the same labels or spans, in any order."""
        return sorted(answer) == sorted(other)


def f1_counts(right: Answer, given: Answer) -> tuple[int, int]:
    """Return a row's part of F1's numerator and denominator. For classes, F1 is the accuracy."""
    return 2 * sum(item in right for item in given), len(right) + len(given)


def _is_a_span(span: Any, length: int) -> bool:
    match span:
        case [int(start), int(end), str()]:
            return 0 <= start < end <= length
    return False
