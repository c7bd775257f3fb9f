"""The subword pieces of a pretrained model's tokenizer."""

from collections.abc import Iterator, Sequence
from itertools import chain
from typing import Any

import numpy as np

from learningmachine.data.arrays.ragged import Array, Ragged
from learningmachine.errors import import_extra

Description = dict[str, Any]
"""All of a pretrained model but its weights: `name`, `config`, `tokenizer`, the `limit` on its
pieces, and the ids of its `unknown` and `padding` pieces."""

_TEXTS_AT_ONCE = 1024  # an encoding takes some 100 bytes a piece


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
        self._marks = [number for number, token in added.items() if token.special]

    def with_offsets(self, texts: Sequence[str]) -> Ragged:
        """For each text's pieces: the id, and where the piece starts and stops in the text."""
        ids, offsets = [], []
        for encoding in self._encodings(texts):
            ids.append(encoding.ids)
            offsets.append(np.fromiter(chain.from_iterable(encoding.offsets), dtype=np.int64))
        pieces = self._without_marks(ids)
        spans = np.concatenate([np.zeros(0, dtype=np.int64), *offsets]).reshape(-1, 2)
        return pieces.with_values(np.column_stack([pieces.values, spans]))

    def of_words(self, words: Sequence[str]) -> Ragged:
        """Each word's pieces, as after a space. One that yields none counts as unknown."""
        encodings = self._encodings([f" {word}" for word in words])
        return self._without_marks([encoding.ids or [self._unknown] for encoding in encodings])

    def of_texts(self, texts: Sequence[str]) -> Ragged:
        """Each text's pieces, after the marks that a text starts with."""
        opening = self.frame(1)[0][0].tolist()
        pieces = self._without_marks([encoding.ids for encoding in self._encodings(texts)])
        pairs = zip(texts, pieces, strict=True)
        return Ragged.from_lists([opening + ids.tolist() if text else [] for text, ids in pairs])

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

    def _encodings(self, texts: Sequence[str]) -> Iterator[Any]:
        for start in range(0, len(texts), _TEXTS_AT_ONCE):
            batch = texts[start : start + _TEXTS_AT_ONCE]
            # JSON can hold half a surrogate pair. One "?" takes its place, so offsets hold.
            batch = [text.encode(errors="replace").decode() for text in batch]
            yield from self._tokenizer.encode_batch(batch, add_special_tokens=False)

    def _without_marks(self, ids: list[list[int]]) -> Ragged:
        """SentencePiece finds marks in a user's text, since they are in its vocabulary."""
        pieces = Ragged.from_lists(ids)
        pieces.values[np.isin(pieces.values, self._marks)] = self._unknown
        return pieces
