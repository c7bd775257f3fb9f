"""The featurizers that give an id to each token, or to each of its byte-pair pieces."""

import logging
import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from itertools import compress, islice
from pathlib import Path
from typing import Any, Literal

import numpy as np

from learningmachine.config.sections import InputSection
from learningmachine.data.arrays import Array, Arrays, Columns, Ragged
from learningmachine.data.featurizers.featurizer import Prunable
from learningmachine.data.formats.vectors import (
    byte_pair_pieces,
    read_merges,
    read_vectors,
    width_of_vectors,
)
from learningmachine.data.text.ngrams import is_hashed
from learningmachine.data.text.rare_words import PROTECTED, WordCounter, is_protected, text_marks
from learningmachine.data.text.tokenizers import normalize
from learningmachine.data.text.tokens import Tokens
from learningmachine.data.text.vocabulary import RESERVED, Vocabulary, commonest, vocabulary_limits
from learningmachine.errors import UserError, counted
from learningmachine.registry import FEATURIZER_OF, FEATURIZERS

log = logging.getLogger(__name__)

Form = Literal["word", "lowercase", "shape", "prefix", "suffix"]

_AFFIX_LENGTH = 3
_LONGEST_WORD = 100  # merging takes the square of a word's length


def shape_of(word: str) -> str:
    """Return a word's shape, such as `Xxx` for London and `dd.dd` for 1996.08."""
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


@FEATURIZERS.register("words")
@dataclass(eq=False)
class Words(Prunable):
    """Encodes tokens as a batch's distinct word `ids`, an `index` into them, and a `mask`.

    The reserved ids always come first, so that each is its own index. The words that the file of
    `vectors` has come last.
    """

    form: Form = "word"
    vectors: Path | None = None
    extra_words: int = 0
    binary: bool = False

    def __post_init__(self) -> None:
        self._inherited: dict[str, Array] = {}
        self._seen = WordCounter()
        self.restore({"words": [], "counts": []})

    @property
    def counts(self) -> list[int]:
        """How often each word of the vocabulary occurred in training."""
        return list(self.state["counts"])

    @property
    def width(self) -> int | None:
        """The length of the file's vectors."""
        if "width" in self.state or not isinstance(self.vectors, Path):  # a stored one is a name
            return self.state.get("width")
        return width_of_vectors(self.vectors, self.binary)

    def inherit(self, state: dict[str, Any]) -> None:
        counts = dict(zip(state["words"], state["counts"], strict=True))
        self._seen.inherit(counts, protected=is_protected(state))
        if self.vectors and state.get("found"):
            self.state["width"] = state["width"]
            blank = np.zeros(state["width"], np.float32)  # the earlier weights take its place
            self._inherited = dict.fromkeys(state["words"][-state["found"] :], blank)

    def observe(self, *fields: Tokens) -> None:
        self._seen.add_tokens(fields[0], text_marks(fields[0]), self._forms(fields[0]))

    def fit(self, inputs: Sequence[InputSection]) -> dict[str, Any]:
        names = self._seen.names()
        # An earlier model's `extra_words` came from the file, and from no row.
        names |= {word: word for word in self._inherited if not self._seen.counts[word]}
        counts = self._seen.stored_counts(names)
        kept = commonest(counts, *vocabulary_limits(inputs))
        pretrained = {names[word]: blank for word, blank in self._inherited.items()}
        if self.vectors and pretrained and not self.vectors.exists():
            log.info("There is no %s, so new words are learnt from the data.", self.vectors)
        elif self.vectors:
            spellings = {name: word for word, name in names.items() if not is_hashed(word)}
            words = [spellings[name] for name in kept if name in spellings]
            extra, vectors = self._look_up_vectors(self.vectors, words)
            # An extra word keeps its spelling. If it is rare, its count is 0, as if no row had it.
            hashes_of_extra = {names[word] for word in extra if word in names}
            kept = [name for name in kept if name not in hashes_of_extra]
            pretrained |= extra
            pretrained |= {names[w]: vector for w, vector in vectors.items() if w not in extra}
        kept = [name for name in kept if name not in pretrained] + list(pretrained)
        state: dict[str, Any] = {"words": kept, "counts": [counts[name] for name in kept]}
        state |= PROTECTED
        if pretrained:
            self.vectors_found = np.stack(list(pretrained.values()))
            state |= {"found": len(pretrained), "width": self.vectors_found.shape[1]}
        return state

    def restore(self, state: dict[str, Any]) -> None:
        super().restore(state)
        self.vocabulary = Vocabulary(state["words"])

    def encode(self, *fields: Tokens) -> Columns:
        return {"ids": fields[0].mapped(self.vocabulary.ids(self._forms(fields[0])))}

    def collate(self, columns: Columns) -> Arrays:
        padded = columns["ids"].padded()
        ids, index = np.unique(np.append(np.arange(RESERVED), padded), return_inverse=True)
        index = index[RESERVED:].reshape(padded.shape)
        return {"ids": ids, "index": index, "mask": columns["ids"].mask()}

    @property
    def entries(self) -> list[tuple[str, int]]:
        return list(zip(self.state["words"], self.state["counts"], strict=True))

    @property
    def items_of_ids(self) -> Array:
        return np.arange(-RESERVED, len(self.state["words"])).clip(min=-1)

    def state_with(self, kept: Array) -> dict[str, Any]:
        state: Any = {key: list(compress(self.state[key], kept)) for key in ("words", "counts")}
        if vector_count := self.state.get("found"):
            state["found"] = int(kept[-vector_count:].sum())
        return self.state | state

    def _forms(self, tokens: Tokens) -> list[str]:
        return list(map(_FORMS[self.form], tokens.words))

    def _look_up_vectors(self, path: Path, words: list[str]) -> tuple[Arrays, Arrays]:
        """Return the vectors of the file's first `extra_words`, and of the `words` that it has.

        A word that the file lacks takes the vector of a spelling in another case.
        """
        lowered = {word.lower() for word in words}
        entries: dict[str, Array] = {}
        caseless: dict[str, Array] = {}

        def wanted(word: str) -> bool:
            return len(entries) < self.extra_words or normalize(word, lowercase=True) in lowered

        for spelling, vector in read_vectors(path, wanted, self.binary):
            word = normalize(spelling, lowercase=False)
            entries.setdefault(word, vector)
            caseless.setdefault(word.lower(), vector)
        matched = {w: entries.get(w, caseless[w.lower()]) for w in words if w.lower() in caseless}
        if not matched:
            raise UserError(
                f"{path}: none of its words occurs in the training data. Check the file."
            )
        log.info(
            "%s has vectors for %s of %s (%.1f%%), which make up %.1f%% of the tokens.",
            path.name,
            f"{len(matched):,}",
            counted(len(words), "word"),
            100 * len(matched) / len(words),
            100 * sum(self._seen.counts[word] for word in matched) / self._seen.counts.total(),
        )
        return dict(islice(entries.items(), self.extra_words)), matched


@FEATURIZERS.register("byte_pairs")
@dataclass(eq=False)
class BytePairs(Words):
    """Encodes byte-pair pieces as `Words` does words. The merges are stored in its state."""

    merges: Path = Path()
    max_pieces: int | None = None

    def __post_init__(self) -> None:
        self._ranks: dict[str, int] = {}
        super().__post_init__()

    def inherit(self, state: dict[str, Any]) -> None:
        super().inherit(state)
        self._set_merges(state["merges"])

    def observe(self, *fields: Tokens) -> None:
        if not self._ranks:
            self._set_merges(read_merges(self.merges))
        super().observe(self._split_into_pieces(fields[0]))

    def fit(self, inputs: Sequence[InputSection]) -> dict[str, Any]:
        return super().fit(inputs) | {"merges": list(self._ranks)}

    def restore(self, state: dict[str, Any]) -> None:
        super().restore(state)
        self._set_merges(state.get("merges", []))

    def encode(self, *fields: Tokens) -> Columns:
        return super().encode(self._split_into_pieces(fields[0]))

    def _set_merges(self, merges: list[str]) -> None:
        self._ranks = {pair: rank for rank, pair in enumerate(dict.fromkeys(merges))}

    def _split_into_pieces(self, text: Tokens) -> Tokens:
        by_word = [byte_pair_pieces(word[:_LONGEST_WORD], self._ranks) for word in text.words]
        words = Tokens.from_lists(by_word)
        by_token = words.ids[text.ids.values]
        pieces = Ragged(by_token.values, by_token.offsets[text.ids.offsets])
        if self.max_pieces:
            rows, stops = np.arange(len(pieces)), np.minimum(pieces.lengths, self.max_pieces)
            pieces = pieces.slices(rows, np.zeros_like(stops), stops)
        return Tokens(words.words, pieces)


@FEATURIZER_OF.register("Embedding")
def _for_embedding(inputs: int, options: dict[str, Any]) -> Words:
    shared = {name: options[name] for name in ("form", "vectors", "extra_words", "binary")}
    if options["merges"]:
        return BytePairs(**shared, merges=options["merges"], max_pieces=options["max_pieces"])
    return Words(**shared)
