"""The subword pieces of a pretrained model's tokenizer."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from learningmachine.data.arrays.ragged import Array, Ragged
from learningmachine.errors import import_extra

Description = dict[str, Any]
"""All of a pretrained model but its weights: `name`, `config`, `tokenizer`, the `limit` on its
pieces, and the ids of its `unknown` and `padding` pieces."""


class Pieces:
    """Cuts text into pieces, and knows the marks that go around them."""

    def __init__(self, description: Description) -> None:
        tokenizers = import_extra("tokenizers", "transformers", "A pretrained model")
        self._tokenizer = tokenizers.Tokenizer.from_str(description["tokenizer"])
        self._tokenizer.no_padding()
        self._tokenizer.no_truncation()
        self._tokenizer.encode_special_tokens = True  # "[SEP]" in a user's text is text
        self._unknown = description["unknown"]
        added = self._tokenizer.get_added_tokens_decoder()
        self._marks = {number for number, token in added.items() if token.special}

    def of_words(self, words: Sequence[str]) -> Ragged:
        """Each word's pieces, as after a space. One that yields none counts as unknown."""
        return Ragged.from_lists([self._ids(f" {word}") or [self._unknown] for word in words])

    def of_texts(self, texts: Sequence[str]) -> Ragged:
        """Each text's pieces, after the marks that a text starts with."""
        opening = self.frame(1)[0][0].tolist()
        return Ragged.from_lists([opening + self._ids(text) if text else [] for text in texts])

    def text_of(self, ids: list[int]) -> str:
        """The text of some pieces, without marks."""
        return str(self._tokenizer.decode(ids))

    def frame(self, texts: int) -> tuple[list[Array], list[Array], list[int]]:
        """For one text or a pair: the marks before, between and after them, the type of each
        mark, and the type of each text.
        """
        probe = self._tokenizer.encode(*["a"] * texts)
        ids, types = (np.array(part, dtype=np.int32) for part in (probe.ids, probe.type_ids))
        places = [[n for n, own in enumerate(probe.sequence_ids) if own == t] for t in range(texts)]
        cuts = [cut for own in places for cut in (own[0], own[-1] + 1)]
        return np.split(ids, cuts)[::2], np.split(types, cuts)[::2], types[cuts[::2]].tolist()

    def _ids(self, text: str) -> list[int]:
        text = text.encode(errors="replace").decode()  # JSON can hold half a surrogate pair
        ids = self._tokenizer.encode(text, add_special_tokens=False).ids
        return [self._unknown if n in self._marks else n for n in ids]  # SentencePiece finds them
