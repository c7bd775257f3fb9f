"""The tokens of a column, as integers."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import chain

import numpy as np

from learningmachine.config.sections import InputSection
from learningmachine.data.arrays.ragged import Array, Ragged
from learningmachine.data.text.cleaning import stop_words_of
from learningmachine.data.text.sources import SourceTexts
from learningmachine.data.text.tokenizers import normalize, tokenize


@dataclass(frozen=True)
class Tokens:
    """Each row's tokens, as indices into `words`, so that work is done once per distinct word.

    Those of an input have a `source`.
    """

    words: list[str]
    ids: Ragged
    source: SourceTexts | None = None

    @staticmethod
    def from_texts(texts: Sequence[str], keys: InputSection) -> "Tokens":
        """Tokenise texts that are clean."""
        rows = [tokenize(text, keys.tokenizer) for text in texts]
        if unwanted := stop_words_of(keys.stop_words):
            rows = [[token for token in row if token not in unwanted] for row in rows]
        source = SourceTexts.whole(list(texts), keys)
        return replace(Tokens.from_lists(rows, keys.lowercase), source=source)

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
        return Tokens(self.words, self.ids[rows], self.source and self.source[rows])

    def slices(self, rows: Array, starts: Array, stops: Array) -> "Tokens":
        """`row[start:stop]` for each of `rows`."""
        source = self.source and replace(self.source[rows], starts=starts)
        return Tokens(self.words, self.ids.slices(rows, starts, stops), source)

    def without(self, starts: Array, stops: Array) -> "Tokens":
        """Each row less `row[start:stop]`."""
        places, owners = self.ids.positions, self.ids.owners
        kept = (places < starts[owners]) | (stops[owners] <= places)
        ids = Ragged.from_lengths(self.ids.values[kept], self.ids.lengths - (stops - starts))
        source = self.source and replace(self.source, omitted=np.stack([starts, stops], axis=1))
        return Tokens(self.words, ids, source)

    def spaced(self) -> "Tokens":
        """The same tokens, as if their text had whitespace between every two."""
        return replace(self, source=self.source and replace(self.source, spaced=True))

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
