"""Class labels and their ids, and arithmetic on their probabilities."""

import functools
import logging
import unicodedata
from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np

from learningmachine import limits
from learningmachine.data.arrays import Array
from learningmachine.data.tables.table import as_text
from learningmachine.data.text.vocabulary import commonest
from learningmachine.errors import UserError, listed, quoted, suggest

log = logging.getLogger(__name__)

NO_LABEL = -1
_NEGLIGIBLE = 1e-5
_DIGITS = 6


class Labels:
    """The labels of training. Any other has the id after theirs, which no model can predict."""

    def __init__(self, names: Sequence[str] = (), *, exact: bool = False) -> None:
        self.names, self._exact, self._open = list(names), exact, False
        self._ids = {self._key(name): number for number, name in enumerate(names)}

    @staticmethod
    def from_counts(spellings: Counter[str], column: str, *, exact: bool) -> "Labels":
        """Make one label of spellings that differ only in case or outer spaces."""
        groups: dict[str, list[str]] = defaultdict(list)
        key = Labels(exact=exact)._key
        for spelling in commonest(spellings):
            groups[key(spelling)].append(spelling)
        if merged := [listed(group) for group in groups.values() if len(group) > 1]:
            log.warning(
                "Column %s: labels that differ only in case or outer spaces count as one: %s."
                " To keep them apart, write `target: {column: %s, exact_labels: true}`.",
                quoted(column),
                "; ".join(merged[:5]),
                column,
            )
        names = (group[0] if exact else group[0].strip() for group in groups.values())
        return Labels(sorted(names), exact=exact)

    def open_to_new(self) -> "Labels":
        """A copy for one round of scoring, which gives each new label an id of its own."""
        opened = Labels(self.names, exact=self._exact)
        opened._open = True
        return opened

    @property
    def keys(self) -> list[str]:
        """What tells the labels of training apart, however each is spelt."""
        return list(map(self._key, self.names))

    def id_of(self, cell: Any) -> int:
        """A cell's id, or `NO_LABEL` if it is empty."""
        key = self._key_of(cell)
        find = self._ids.setdefault if self._open else self._ids.get
        return find(key, len(self._ids)) if key.strip() else NO_LABEL

    def name_of(self, number: int) -> str:
        """The label of an id."""
        return self.names[number] if number < len(self.names) else list(self._ids)[number]

    def named(self, probabilities: Array) -> list[dict[str, float]]:
        """Each row's probabilities by label, without the negligible ones."""
        kept = (np.flatnonzero(row > _NEGLIGIBLE).tolist() for row in probabilities)
        pairs = zip(probabilities, kept, strict=True)
        return [{self.names[n]: float(f"{row[n]:.4g}") for n in ids} for row, ids in pairs]

    def matrix(self, named: Sequence[dict[str, float]]) -> Array:
        """`[rows, labels]` from what `named` gave, perhaps for other labels."""
        ids = functools.cache(self._trained_id)
        matrix = np.zeros((len(named), len(self.names)), np.float32)
        for row, shares in zip(matrix, named, strict=True):
            for name, share in shares.items():
                if ids(name) != NO_LABEL:
                    row[ids(name)] += share
        return matrix

    def known_id(self, label: Any) -> int:
        """The id of a label that the config names."""
        if (number := self._trained_id(label)) == NO_LABEL:
            raise UserError(
                f"the training data has no label {quoted(label)}. {suggest(label, self.names)}"
            )
        return number

    def unseen(self, cells: Iterable[Any]) -> set[str]:
        """The labels among `cells` that training lacked."""
        strange = (cell for cell in cells if self._trained_id(cell) == NO_LABEL)
        return {as_text(cell).strip() for cell in strange} - {""}

    def _trained_id(self, cell: Any) -> int:
        """It gives out no new id, since tags must get theirs in pairs."""
        number = self._ids.get(self._key_of(cell), NO_LABEL)
        return number if number < len(self.names) else NO_LABEL

    def _key_of(self, cell: Any) -> str:
        key = self._key(as_text(cell))
        if isinstance(cell, float) and cell.is_integer() and key not in self._ids:
            return str(int(cell))  # pandas makes floats of whole numbers in a column with gaps
        return key

    def _key(self, name: str) -> str:
        name = unicodedata.normalize("NFC", name)
        return name if self._exact else name.strip().casefold()


def refuse_too_many(spellings: Counter[str], column: str) -> None:
    """Stop early where a column of ids or free text was chosen as the target."""
    if len(spellings) > limits.CLASSES:
        raise UserError(
            f"column {quoted(column)} holds more than {limits.CLASSES:,} different labels, which"
            " is the limit. Choose a column of classes, or `problem: regression` for numbers."
        )


def rounded(probabilities: Array) -> list[Any]:
    """Probabilities as Python numbers, without the digits that are only rounding noise."""
    return probabilities.astype(np.float64).round(_DIGITS).tolist()


def softmax(scores: Array) -> Array:
    """Probabilities along the last axis."""
    powers = np.exp(scores - scores.max(axis=-1, keepdims=True))
    return powers / powers.sum(axis=-1, keepdims=True)


def logarithm(probabilities: Array) -> Array:
    """It is finite also where a probability was rounded to 0."""
    return np.log(np.maximum(probabilities, 1e-37))


def tempered(probabilities: Array, temperature: float) -> Array:
    """Probabilities in the same order: flatter at a temperature above 1, and sharper below."""
    return softmax(logarithm(probabilities) / temperature)


def class_columns(
    probabilities: Array, classes: list[str], top_k: int | None, every: bool, first_rank: int
) -> dict[str, list[Any]]:
    """The likeliest classes from a rank on, and every class's probability, as they are asked."""
    columns = {}
    if top_k:
        ranked = np.argsort(-probabilities, axis=1, kind="stable")
        for rank, ids in enumerate(ranked[:, first_rank - 1 : top_k].T, first_rank):
            columns[f"prediction_{rank}"] = [classes[number] for number in ids.tolist()]
            columns[f"confidence_{rank}"] = rounded(probabilities[np.arange(len(ids)), ids])
    if every:
        for name, column in zip(classes, probabilities.T, strict=True):
            columns[f"confidence@{name}"] = rounded(column)
    return columns
