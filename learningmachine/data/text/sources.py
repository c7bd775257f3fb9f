"""The texts that tokens were cut from, for a reader with a tokenizer of its own."""

from dataclasses import dataclass, replace
from itertools import accumulate

import numpy as np

from learningmachine.config.sections import InputSection
from learningmachine.data.arrays.ragged import Array, Ragged
from learningmachine.data.text.cleaning import stop_words_of
from learningmachine.data.text.tokenizers import normalize, token_offsets, tokenize


@dataclass(frozen=True)
class SourceTexts:
    """Each row's whole text. Nothing is worked out until `resolve`, which few models need.

    A row's tokens are those of its text, less the range `omitted`, from number `starts` on.
    With `spaced`, tokens that touch in the text are read with a space between them.
    """

    texts: Array
    cfg: InputSection
    starts: Array
    omitted: Array
    spaced: bool = False

    @staticmethod
    def whole(texts: list[str], cfg: InputSection) -> "SourceTexts":
        """For rows that have all of their tokens."""
        zeros = np.zeros((len(texts), 2), dtype=np.int64)
        return SourceTexts(np.array(texts, dtype=object), cfg, zeros[:, 0], zeros)

    def __getitem__(self, rows: Array) -> "SourceTexts":
        return replace(
            self, texts=self.texts[rows], starts=self.starts[rows], omitted=self.omitted[rows]
        )

    def resolve(self) -> tuple[list[str], Ragged, Array]:
        """The distinct texts as layers see them, their tokens' offsets, and each row's text."""
        numbers: dict[tuple[str, int, int], int] = {}
        rows = zip(self.texts.tolist(), *self.omitted.T.tolist(), strict=True)
        index = np.array([numbers.setdefault(row, len(numbers)) for row in rows], dtype=np.int64)
        unwanted = stop_words_of(self.cfg.stop_words)
        texts, counts = [], []
        edges: list[int] = []
        for text, start, stop in numbers:
            offsets = token_offsets(text, self.cfg.tokenizer)
            kept = [n for n, (a, b) in enumerate(offsets) if text[a:b] not in unwanted]
            del kept[start:stop]
            parts = self._parts(text, offsets, kept)
            texts.append("".join(parts))
            edges += accumulate(map(len, parts[:-1]))
            counts.append(len(kept))
        spans = np.array(edges, dtype=np.int64).reshape(-1, 2)
        return texts, Ragged.from_lengths(spans, counts), index

    def _parts(self, text: str, offsets: list[tuple[int, int]], kept: list[int]) -> list[str]:
        """The tokens that are kept, and the whitespace before, between and after them."""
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
            gap = gap or " " * (self.spaced and bool(parts))
            parts += gap, token if token.isspace() else normalize(token, self.cfg.lowercase)
            previous = number
        return [*parts, text[offsets[-1][1] :]]
