"""An id for each token."""

import re
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np

from learningmachine.config.sections import InputSection
from learningmachine.data.ragged import Arrays, Columns
from learningmachine.data.tokens import Tokens
from learningmachine.data.views.view import View
from learningmachine.data.vocabulary import RESERVED, Vocabulary, commonest
from learningmachine.registry import VIEWS

Form = Literal["word", "lowercase", "shape", "prefix", "suffix"]

_AFFIX_LENGTH = 3


def shape_of(word: str) -> str:
    """`Xxx` for London, `dd.dd` for 1996.08: kinds of character, two of a run at most."""
    kinds = (
        "X" if c.isupper() else "x" if c.isalpha() else "d" if c.isdigit() else c for c in word
    )
    return re.sub(r"(.)\1\1+", r"\1\1", "".join(kinds))


_FORMS: dict[str, Callable[[str], str]] = {
    "word": str,
    "lowercase": str.lower,
    "shape": shape_of,
    "prefix": lambda word: word[:_AFFIX_LENGTH].lower(),
    "suffix": lambda word: word[-_AFFIX_LENGTH:].lower(),
}


@VIEWS.register("words")
@dataclass(eq=False)
class Words(View):
    """A batch holds its distinct word `ids`, each token's `index` into them, and a `mask`.

    The reserved ids always come first, so that each is its own index.
    """

    form: Form = "word"

    def __post_init__(self) -> None:
        self._seen: Counter[str] = Counter()
        self.restore({"words": [], "counts": []})

    @property
    def counts(self) -> list[int]:
        """How often each word of the vocabulary occurred in training."""
        return list(self.state["counts"])

    def observe(self, *fields: Tokens) -> None:
        self._seen.update(fields[0].counts(self._forms(fields[0])))

    def fit(self, inputs: Sequence[InputSection]) -> dict[str, Any]:
        # Inputs that share a vocabulary get the most generous of their limits.
        limits = [keys.max_vocab or len(self._seen) for keys in inputs]
        words = commonest(self._seen, min(keys.min_count for keys in inputs), max(limits))
        return {"words": words, "counts": [self._seen[word] for word in words]}

    def restore(self, state: dict[str, Any]) -> None:
        super().restore(state)
        self.vocabulary = Vocabulary(state["words"])

    def encode(self, *fields: Tokens) -> Columns:
        return {"ids": fields[0].mapped(self.vocabulary.ids(self._forms(fields[0])))}

    def collate(self, columns: Columns) -> Arrays:
        padded = columns["ids"].padded()
        ids = np.union1d(np.arange(RESERVED), padded)
        return {"ids": ids, "index": np.searchsorted(ids, padded), "mask": columns["ids"].mask()}

    def _forms(self, tokens: Tokens) -> list[str]:
        return list(map(_FORMS[self.form], tokens.words))
