"""The featurizer that spells each token out as character ids."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from learningmachine.config.sections import InputSection
from learningmachine.data.arrays import Arrays, Columns, Ragged
from learningmachine.data.featurizers.featurizer import Featurizer
from learningmachine.data.text.tokens import Tokens
from learningmachine.data.text.vocabulary import Vocabulary, commonest
from learningmachine.registry import FEATURIZER_OF, FEATURIZERS

# Characters seen once stay unknown, which trains the vector that unseen ones get.
_MIN_COUNT = 2


@FEATURIZERS.register("characters")
@dataclass(eq=False)
class Characters(Featurizer):
    """Encodes each token as the ids of its characters.

    A batch holds its distinct `spellings`, each token's `index` into them, and a `mask`.
    A word of more than `max_characters` loses its middle.
    """

    max_characters: int = 20

    def __post_init__(self) -> None:
        self._seen: Counter[str] = Counter()
        self.restore({"characters": []})

    def inherit(self, state: dict[str, Any]) -> None:
        self._seen.update(dict.fromkeys(state["characters"], _MIN_COUNT))

    def observe(self, *fields: Tokens) -> None:
        for word, count in fields[0].counts().items():
            for character in word:
                self._seen[character] += count

    def fit(self, inputs: Sequence[InputSection]) -> dict[str, Any]:
        return {"characters": commonest(self._seen, _MIN_COUNT)}

    def restore(self, state: dict[str, Any]) -> None:
        super().restore(state)
        self.vocabulary = Vocabulary(state["characters"])

    def encode(self, *fields: Tokens) -> Columns:
        tokens = fields[0]
        words = list(map(self._drop_middle, tokens.words))
        lengths = np.array([len(word) for word in words], dtype=np.int32)
        by_word = Ragged.from_lengths(self.vocabulary.ids("".join(words)), lengths)
        by_token = by_word[tokens.ids.values]
        by_example = Ragged(by_token.values, by_token.offsets[tokens.ids.offsets])
        return {"characters": by_example, "lengths": tokens.mapped(lengths)}

    def collate(self, columns: Columns) -> Arrays:
        characters, lengths = columns["characters"], columns["lengths"]
        by_slot = Ragged.from_lengths(characters.values, lengths.padded().ravel()).padded()
        as_bytes = by_slot.view(f"V{by_slot.strides[0]}").ravel()  # so that a row sorts as one item
        _, first, index = np.unique(as_bytes, return_index=True, return_inverse=True)
        mask = lengths.mask()
        spellings = by_slot[first].astype(np.int64)
        return {"spellings": spellings, "index": index.reshape(mask.shape), "mask": mask}

    def _drop_middle(self, word: str) -> str:
        if len(word) <= self.max_characters:
            return word
        head = self.max_characters // 2
        return word[:head] + word[head - self.max_characters :]


@FEATURIZER_OF.register("CharCNN")
@FEATURIZER_OF.register("CharLSTM")
def _for_spelling(inputs: int, options: dict[str, Any]) -> Characters:
    return Characters(options["max_characters"])
