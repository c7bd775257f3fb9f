"""The tokens of a column as integers, and the texts that they were cut from."""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from itertools import accumulate, compress, count

import numpy as np

from learningmachine.config.sections import InputSection
from learningmachine.data.arrays import Array, Ragged
from learningmachine.data.text.pieces import numbered_pieces
from learningmachine.data.text.tokenizers import (
    cuts_at_spaces,
    normalize,
    stop_words_of,
    token_offsets,
    tokenize,
)


@dataclass(frozen=True)
class SourceTexts:
    """The whole text of each row of `Tokens`. `resolve` does the work, which few models need.

    A row's tokens are those of its text, less the range `omitted`, from number `starts` on.
    With `spaced`, tokens that touch in the text are read with a space between them.
    """

    texts: Array
    cfg: InputSection
    starts: Array
    omitted: Array
    spaced: bool = False
    are_candidates: bool = False
    """Whether these are retrieval candidates, and not queries. Some encoders must be told."""

    @staticmethod
    def whole(texts: list[str], cfg: InputSection) -> "SourceTexts":
        """Return the source of rows that still have all of their tokens."""
        zeros = np.zeros((len(texts), 2), dtype=np.int64)
        return SourceTexts(np.array(texts, dtype=object), cfg, zeros[:, 0], zeros)

    def __getitem__(self, rows: Array) -> "SourceTexts":
        return replace(
            self, texts=self.texts[rows], starts=self.starts[rows], omitted=self.omitted[rows]
        )

    def resolve(self) -> tuple[list[str], Ragged, Array]:
        """Return the distinct texts as layers see them, their token offsets, and a row index."""
        numbers: dict[tuple[str, int, int], int] = {}
        rows = zip(self.texts.tolist(), *self.omitted.T.tolist(), strict=True)
        index = np.array([numbers.setdefault(row, len(numbers)) for row in rows], dtype=np.int64)
        stop_words = stop_words_of(self.cfg.stop_words)
        texts, counts = [], []
        edges: list[int] = []
        for text, start, stop in numbers:
            offsets = token_offsets(text, self.cfg.tokenizer)
            kept = [n for n, (a, b) in enumerate(offsets) if text[a:b] not in stop_words]
            del kept[start:stop]
            parts = self._parts(text, offsets, kept)
            texts.append("".join(parts))
            edges += accumulate(map(len, parts[:-1]))
            counts.append(len(kept))
        spans = np.array(edges, dtype=np.int64).reshape(-1, 2)
        return texts, Ragged.from_lengths(spans, counts), index

    def _parts(self, text: str, offsets: list[tuple[int, int]], kept: list[int]) -> list[str]:
        """Return the tokens that are kept, and the whitespace before, between and after them."""
        if not offsets:
            return [text]
        parts: list[str] = []
        previous = 0
        for number in kept:
            start, stop = offsets[number]
            token = text[start:stop]
            if not parts:
                gap = text[: offsets[0][0]]
            else:
                gap = text[offsets[previous][1] : offsets[previous + 1][0]]
                if not gap and number > previous + 1:
                    gap = text[offsets[number - 1][1] : start]
                    if not gap and not tokenize(parts[-1] + token, self.cfg.tokenizer)[1:]:
                        gap = " "  # "well-known" without its hyphen is still two words
                if self.spaced and not gap:
                    gap = " "
            parts += gap, token if token.isspace() else normalize(token, self.cfg.lowercase)
            previous = number
        return [*parts, text[offsets[-1][1] :]]


@dataclass(frozen=True)
class Tokens:
    """Each row's tokens, as indices into `words`, so that work is done once per distinct word.

    The tokens of an input also have the `source` texts that they were cut from.
    """

    words: list[str]
    ids: Ragged
    source: SourceTexts | None = None

    @staticmethod
    def from_texts(texts: Sequence[str], cfg: InputSection) -> "Tokens":
        """Tokenise texts that have already been cleaned."""
        if cuts_at_spaces(cfg.tokenizer):  # then each distinct piece need be tokenised only once
            pieces, ids = numbered_pieces(texts)
        else:
            pieces, ids = _numbered([text] for text in texts)
        words, by_piece = _tokenize_pieces(pieces, cfg)
        tokens = by_piece[ids.values]
        ids = Ragged(tokens.values, tokens.offsets[ids.offsets])
        return Tokens(words, ids, SourceTexts.whole(list(texts), cfg))

    @staticmethod
    def from_lists(rows: Iterable[Sequence[str]], lowercase: bool = False) -> "Tokens":
        """Build `Tokens` from rows that are already tokenised."""
        spellings, ids = _numbered(rows)
        normal = [normalize(token, lowercase) for token in spellings]
        if normal == spellings:
            return Tokens(spellings, ids)
        words, numbers = _numbered([normal])
        return Tokens(words, ids.with_values(numbers.values[ids.values]))

    def __len__(self) -> int:
        return len(self.ids)

    def __getitem__(self, rows: Array) -> "Tokens":
        return Tokens(self.words, self.ids[rows], self.source and self.source[rows])

    def slices(self, rows: Array, starts: Array, stops: Array) -> "Tokens":
        """Return `row[start:stop]` for each of `rows`."""
        source = self.source and replace(self.source[rows], starts=starts)
        return Tokens(self.words, self.ids.slices(rows, starts, stops), source)

    def without(self, starts: Array, stops: Array) -> "Tokens":
        """Return each row with `row[start:stop]` removed."""
        places, owners = self.ids.positions, self.ids.owners
        kept = (places < starts[owners]) | (stops[owners] <= places)
        ids = Ragged.from_lengths(self.ids.values[kept], self.ids.lengths - (stops - starts))
        source = self.source and replace(self.source, omitted=np.stack([starts, stops], axis=1))
        return Tokens(self.words, ids, source)

    def spaced(self) -> "Tokens":
        """Return the same tokens, as if their text had whitespace between every two."""
        return replace(self, source=self.source and replace(self.source, spaced=True))

    def as_candidates(self) -> "Tokens":
        """Return the same tokens, flagged as retrieval candidates."""
        return replace(self, source=self.source and replace(self.source, are_candidates=True))

    def counts(self, names: Sequence[str] | None = None) -> Counter[str]:
        """Count how often each word occurs, optionally under another name for each."""
        counts: Counter[str] = Counter()
        occurrences = np.bincount(self.ids.values, minlength=len(self.words)).tolist()
        for name, times in zip(names or self.words, occurrences, strict=True):
            if times:
                counts[name] += times
        return counts

    def mapped(self, per_word: Array) -> Ragged:
        """Replace each token by its word's item of `per_word`."""
        return self.ids.with_values(per_word[self.ids.values])


def _tokenize_pieces(pieces: list[str], cfg: InputSection) -> tuple[list[str], Ragged]:
    """Return the distinct tokens of some pieces of text, and each piece's indices into them."""

    def where(test: Callable[[str], bool]) -> Array:
        return np.fromiter(map(test, pieces), bool, len(pieces))

    # Most pieces are one lower-case word, which needs no work in Python.
    stop_words = stop_words_of(cfg.stop_words)
    needs_work = ~(where(str.isascii) & where(str.isalpha) & where(str.islower))
    needs_work |= bool(stop_words) or not cuts_at_spaces(cfg.tokenizer)
    rows = (tokenize(piece, cfg.tokenizer) for piece in compress(pieces, needs_work.tolist()))
    if stop_words:
        rows = ([token for token in row if token not in stop_words] for row in rows)
    worked = Tokens.from_lists(rows, cfg.lowercase)
    if needs_work.all():
        return worked.words, worked.ids

    lengths = np.ones(len(pieces), np.int64)
    lengths[needs_work] = worked.ids.lengths
    tokens = np.array(pieces, dtype=object).repeat(lengths)
    tokens[needs_work.repeat(lengths)] = np.array(worked.words, dtype=object)[worked.ids.values]
    words, ids = _numbered([tokens.tolist()])
    return words, Ragged.from_lengths(ids.values, lengths)


def _numbered(rows: Iterable[Iterable[str]]) -> tuple[list[str], Ragged]:
    """Return the distinct items in order of first occurrence, and each row's indices into them."""
    numbers: dict[str, int] = defaultdict(count().__next__)
    number_of, offsets = numbers.__getitem__, [0]
    ids: list[int] = []
    for row in rows:  # a row at a time, while its strings are in the processor's cache
        ids += map(number_of, row)
        offsets.append(len(ids))
    return list(numbers), Ragged(np.fromiter(ids, np.int32, len(ids)), np.array(offsets, np.int64))
