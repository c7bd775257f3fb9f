"""The tokens of a column, as integers."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import chain

import numpy as np

from learningmachine.data.ragged import Array, Ragged
from learningmachine.data.tokenizers import normalize, tokenize


@dataclass(frozen=True)
class Tokens:
    """Each row's tokens, as indices into `words`, so that work is done once per distinct word."""

    words: list[str]
    ids: Ragged

    @staticmethod
    def from_texts(texts: Sequence[str], tokenizer: str, lowercase: bool = False) -> "Tokens":
        """Tokenise texts."""
        return Tokens.from_lists([tokenize(text, tokenizer) for text in texts], lowercase)

    @staticmethod
    def from_lists(rows: Sequence[Sequence[str]], lowercase: bool = False) -> "Tokens":
        """Number tokens that are already cut."""
        words: dict[str, int] = {}
        ids = {
            token: words.setdefault(normalize(token, lowercase), len(words))
            for token in dict.fromkeys(chain.from_iterable(rows))
        }
        values = np.fromiter(map(ids.__getitem__, chain.from_iterable(rows)), dtype=np.int32)
        return Tokens(list(words), Ragged.from_lengths(values, [len(row) for row in rows]))

    def __len__(self) -> int:
        return len(self.ids)

    def __getitem__(self, rows: Array) -> "Tokens":
        return Tokens(self.words, self.ids[rows])

    def counts(self, names: Sequence[str] | None = None) -> Counter[str]:
        """How often each word occurs, optionally under another name for each."""
        counts: Counter[str] = Counter()
        occurrences = np.bincount(self.ids.values, minlength=len(self.words)).tolist()
        for name, count in zip(names or self.words, occurrences, strict=True):
            if count:
                counts[name] += count
        return counts

    def mapped(self, per_word: Array) -> Ragged:
        """Replace each token by its word's item of `per_word`."""
        return self.ids.with_values(per_word[self.ids.values])
