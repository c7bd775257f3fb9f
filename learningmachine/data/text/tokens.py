"""The tokens of a column, as integers."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import chain

import numpy as np

from learningmachine.config.sections import InputSection
from learningmachine.data.arrays.ragged import Array, Ragged
from learningmachine.data.text.cleaning import stop_words_of
from learningmachine.data.text.tokenizers import normalize, tokenize


@dataclass(frozen=True)
class Tokens:
    """Each row's tokens, as indices into `words`, so that work is done once per distinct word."""

    words: list[str]
    ids: Ragged

    @staticmethod
    def from_texts(texts: Sequence[str], keys: InputSection) -> "Tokens":
        """Tokenise texts that are clean."""
        rows = [tokenize(text, keys.tokenizer) for text in texts]
        if unwanted := stop_words_of(keys.stop_words):
            rows = [[token for token in row if token not in unwanted] for row in rows]
        return Tokens.from_lists(rows, keys.lowercase)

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
