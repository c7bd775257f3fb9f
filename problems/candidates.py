"""The table of candidate answers that retrieval searches."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import cached_property
from typing import Any

import numpy as np

from learningmachine.config.sections import InputSection
from learningmachine.data.arrays import Array, split_into_blocks
from learningmachine.data.text.tokenizers import cleaned
from learningmachine.data.text.tokens import Tokens
from learningmachine.problems.bm25 import BM25

_CHARACTERS_AT_ONCE = 1_000_000


def key_of(text: str) -> str:
    """Return a text with its whitespace normalised, by which answers are compared."""
    return " ".join(text.split())


class Candidates:
    """The distinct candidate `texts`, and their `others` columns. `stored` has both as JSON."""

    def __init__(self, stored: dict[str, Any], cfg: InputSection) -> None:
        self.stored, self._cfg = stored, replace(cfg, lowercase=True)
        self.texts: list[str] = stored["texts"]
        self.others: dict[str, list[str]] = stored["others"]

    def __len__(self) -> int:
        return len(self.texts)

    def __deepcopy__(self, memo: Any) -> "Candidates":
        return self  # it never changes

    def places(self, answers: Sequence[str]) -> Array:
        """Return each answer's index among the candidates, or -1 if it is not there."""
        return np.array([self._places.get(key_of(text), -1) for text in answers], np.int64)

    def in_chunks(self) -> Iterator[list[str]]:
        """Yield the texts in chunks of a bounded number of characters."""
        blocks = split_into_blocks(
            np.array([len(text) + 20 for text in self.texts]), _CHARACTERS_AT_ONCE
        )
        return (self.texts[block[0] : block[-1] + 1] for block in blocks)

    def tokens(self, texts: list[str]) -> Tokens:
        """Tokenise texts for the lexical search."""
        return Tokens.from_texts(cleaned(texts, self._cfg.clean), self._cfg)

    @cached_property
    def lexical(self) -> BM25:
        """The BM25 index of the texts, which is built on first use and never stored."""
        return BM25(map(self.tokens, self.in_chunks()))

    @cached_property
    def _places(self) -> dict[str, int]:
        return {key_of(text): place for place, text in enumerate(self.texts)}
