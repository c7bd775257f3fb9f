"""Class labels and their ids, and arithmetic on their probabilities."""

import functools
import json
import logging
import re
import unicodedata
from collections import Counter, defaultdict
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from typing import Annotated, Any, TypeVar

import numpy as np

from learningmachine import limits
from learningmachine.data.arrays import Array
from learningmachine.data.tables.cells import as_name, as_text, whole_if_integer
from learningmachine.data.text.vocabulary import commonest
from learningmachine.errors import UserError, listed, quoted, suggest
from learningmachine.options import Name, Rule

log = logging.getLogger(__name__)

NO_LABEL = -1
PROBABILITY_DIGITS = 6
_NEGLIGIBLE = 1e-5
_BOOLEAN_OR_NUMBER = re.compile(r"true|false|-?(0|[1-9][0-9]{0,99})(\.[0-9]+)?(e[-+][0-9]{1,2})?")

Read = TypeVar("Read")


class Labels:
    """The label set of training. Any other label gets the next id, which no model can predict."""

    def __init__(self, names: Sequence[str] = (), *, exact: bool = False) -> None:
        self.names, self._exact, self._open = list(names), exact, False
        self._ids = {self._key(name): number for number, name in enumerate(names)}

    @staticmethod
    def from_counts(spellings: Counter[str], column: str, *, exact: bool) -> "Labels":
        """Build the label set, merging spellings that differ only in case or outer spaces."""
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
        """Return a copy for one round of scoring, which gives each new label a distinct id."""
        opened = Labels(self.names, exact=self._exact)
        opened._open = True
        return opened

    @property
    def keys(self) -> list[str]:
        """The normalised form of each label, by which spellings are matched."""
        return list(map(self._key, self.names))

    def id_of(self, cell: Any) -> int:
        """Return the id of a cell's label, or `NO_LABEL` if the cell is empty."""
        key = self._key_of(cell)
        find = self._ids.setdefault if self._open else self._ids.get
        return find(key, len(self._ids)) if key.strip() else NO_LABEL

    def name_of(self, number: int) -> str:
        """Return the name of the label with this id."""
        return self.names[number] if number < len(self.names) else list(self._ids)[number]

    def to_dicts(self, probabilities: Array) -> list[dict[str, float]]:
        """Convert each row's probabilities to a dict by label name, without negligible ones."""
        kept = (np.flatnonzero(row > _NEGLIGIBLE).tolist() for row in probabilities)
        pairs = zip(probabilities, kept, strict=True)
        return [{self.names[n]: float(f"{row[n]:.4g}") for n in ids} for row, ids in pairs]

    def matrix(self, dicts: Sequence[dict[str, float]]) -> Array:
        """Convert the dicts of `to_dicts` to `[rows, labels]`, dropping unknown labels."""
        id_of = functools.cache(self._trained_id)
        matrix = np.zeros((len(dicts), len(self.names)), np.float32)
        for row, shares in zip(matrix, dicts, strict=True):
            for name, share in shares.items():
                if id_of(name) != NO_LABEL:
                    row[id_of(name)] += share
        return matrix

    def known_id(self, label: Any) -> int:
        """Return the id of a label that the config names, or raise if training lacked it."""
        if (number := self._trained_id(label)) == NO_LABEL:
            raise UserError(
                f"the training data has no label {quoted(label)}. {suggest(label, self.names)}"
            )
        return number

    def knows(self, cell: Any) -> bool:
        """Return whether training had this label."""
        return self._trained_id(cell) != NO_LABEL

    def unseen(self, cells: Iterable[Any]) -> set[str]:
        """Return the labels among `cells` that training lacked."""
        unknown = (cell for cell in cells if not self.knows(cell))
        return {as_text(cell).strip() for cell in unknown} - {""}

    def _trained_id(self, cell: Any) -> int:
        """Return a training label's id, or else `NO_LABEL`. Unlike `id_of`, it never adds an id."""
        number = self._ids.get(self._key_of(cell), NO_LABEL)
        return number if number < len(self.names) else NO_LABEL

    def _key_of(self, cell: Any) -> str:
        key = self._key(cell if isinstance(cell, str) else as_text(cell))
        if key in self._ids:
            return key
        # Pandas makes floats of whole numbers in a column with gaps.
        key = as_name(cell) if isinstance(cell, float) else key
        return next((k for k in (f"{key}.0", key.removesuffix(".0")) if k in self._ids), key)

    def _key(self, name: str) -> str:
        name = unicodedata.normalize("NFC", name)
        return name if self._exact else name.strip().casefold()


class Names:
    """The target's `names`, for labels that are given as numbers or as positions."""

    def __init__(self, names: Sequence[str] | None) -> None:
        self._names = list(names or [])
        if any(map(str.isdecimal, self._names)) or len(set(self._names)) < len(self._names):
            raise UserError("`names` must differ, and be no numbers. Rename those that are.")

    def __bool__(self) -> bool:
        return bool(self._names)

    def of(self, label: str) -> str:
        """Return the name for a label that is a number. Any other label is returned unchanged."""
        if not self._names or not re.fullmatch(r"-?[0-9]{1,9}", label.strip()):
            return label
        if not 0 <= int(label) < len(self._names):
            raise UserError(
                f"{label.strip()} has no name: the target's `names` are for 0 to"
                f" {len(self._names) - 1}. Add its name, or correct it."
            )
        return self._names[int(label)]

    def resolve(self, label: object) -> object:
        """Return the name of a label that the config may give by its number."""
        return self.of(as_name(label)) if self._names and as_name(label).isdecimal() else label

    @property
    def positive(self) -> str | None:
        """The name of the label 1, if the only other is 0."""
        return self._names[1] if len(self._names) == 2 else None

    def at(self, position: int) -> str:
        """Return the label of a position in a multi-hot cell."""
        return self.of(str(position)) if self._names else f"label_{position}"


NO_NAMES = Names(None)

LabelsOption = (
    Annotated[list[Name | float | bool], Rule(minItems=1)]
    | Annotated[dict[str, str | None], Rule(minProperties=1)]
)
Declared = Sequence[str | float | bool] | Mapping[str, str | None] | None


class FixedLabels:
    """The target's `labels` option, with any descriptions. Falsy if the config lists none."""

    def __init__(
        self, declared: Declared = None, names: Names = NO_NAMES, *, exact: bool = False
    ) -> None:
        undescribed = ((label, None) for label in declared or [])
        pairs = declared.items() if isinstance(declared, Mapping) else undescribed
        spell = as_text if exact else as_name
        self.descriptions = {spell(names.resolve(label)): text for label, text in pairs}
        self.labels = Labels(sorted(self.descriptions), exact=exact)
        if len(set(self.labels.keys) - {""}) < len(declared or []):
            raise UserError(
                "`labels` must not be blank, and must differ in more than case or outer spaces."
                " Rename those that do not."
            )
        if len(self.descriptions) > limits.CLASSES:
            raise UserError(f"`labels` may have {limits.CLASSES:,} items. Merge some.")

    def __bool__(self) -> bool:
        return bool(self.descriptions)

    def or_from_counts(self, spellings: Counter[str], column: str, *, exact: bool) -> Labels:
        """Return the declared labels, or if there are none, those counted in the data."""
        return self.labels if self else Labels.from_counts(spellings, column, exact=exact)

    def checked(self, label: Read) -> Read:
        """Return a row's label unchanged, or raise if it is neither empty nor a declared label."""
        if self and as_text(label).strip() and not self.labels.knows(label):
            raise UserError(
                f"{quoted(label)} is not among the target's `labels`."
                f" {suggest(label, self.labels.names)}"
            )
        return label

    def text_of(self, name: str) -> str:
        """Return a label's name as words, with its description: `lost_card` gives "lost card"."""
        words = re.sub(r"(?<=[a-z])(?=[A-Z])|_+", " ", name).strip()
        if not any(map(str.isalpha, words)):
            words = ""  # a number says nothing of the class
        return ": ".join(filter(None, [words, (self.descriptions.get(name) or "").strip()]))


NO_FIXED_LABELS = FixedLabels()


def label_counts(labels: Labels, spellings: Counter[str]) -> list[int]:
    """Return how often each label occurs, summed over its spellings."""
    ids, size = np.fromiter(map(labels.id_of, spellings), int), len(labels.names)
    return np.bincount(ids, list(spellings.values()), size)[:size].astype(int).tolist()


def typed_labels(names: Sequence[str]) -> list[bool] | list[int] | list[float] | None:
    """Return the booleans or the numbers that the names spell, or None if they are not all such.

    Whole numbers become integers, since pandas makes floats of those in a column with gaps.
    """
    values = [json.loads(name) for name in names if _BOOLEAN_OR_NUMBER.fullmatch(name)]
    booleans = sum(isinstance(value, bool) for value in values)
    if len(set(values)) < len(names) or 0 < booleans < len(values):
        return None
    values = list(map(whole_if_integer, values))
    return list(map(float, values)) if float in map(type, values) else values


def read_or_fault(read: Callable[..., Read], *columns: Iterable[Any]) -> Iterator[Read | UserError]:
    """Yield `read(*cells)` for each row, or the `UserError` that it raises."""
    for cells in zip(*columns, strict=True):
        try:
            yield read(*cells)
        except UserError as fault:
            yield fault


def faults_among(results: Iterable[Any]) -> dict[int, str]:
    """Return the message of each `UserError` among the rows' results, by row number."""
    return {row: str(item) for row, item in enumerate(results) if isinstance(item, UserError)}


def check_label_count(spellings: Collection[str], column: str) -> None:
    """Raise if there are too many labels, as when a column of ids or free text is the target."""
    if len(spellings) > limits.CLASSES:
        raise UserError(
            f"column {quoted(column)} holds more than {limits.CLASSES:,} different labels, which"
            " is the limit. Choose a column of classes, or `problem: regression` for numbers."
        )


def rounded(probabilities: Array) -> list[Any]:
    """Return probabilities as Python numbers, rounded to the digits that predictions show."""
    return probabilities.astype(np.float64).round(PROBABILITY_DIGITS).tolist()


def softmax(scores: Array) -> Array:
    """Return the softmax along the last axis."""
    powers = np.exp(scores - scores.max(axis=-1, keepdims=True))
    return powers / powers.sum(axis=-1, keepdims=True)


def sigmoid(log_odds: Array) -> Array:
    """Return the probabilities for these log-odds, without overflow."""
    return np.exp(-np.logaddexp(0, -log_odds))


def logarithm(probabilities: Array) -> Array:
    """Return the log of probabilities, clipped so that it is finite at 0."""
    return np.log(np.maximum(probabilities, 1e-37))


def class_columns(
    probabilities: Array,
    classes: list[str],
    top_k: int | None,
    all_classes: bool,
    first_rank: int,
    values: Sequence[Any] | None = None,
    chosen: Array | None = None,
) -> dict[str, list[Any]]:
    """Return the `top_k` columns from `first_rank` on, and if asked each class's probability.

    `values` stand for the classes in the cells. The columns are always named by `classes`.
    Each row's `chosen` class ranks first, whatever its probability.
    """
    values = values or classes
    columns = {}
    if top_k:
        is_chosen = 0 if chosen is None else np.arange(len(classes)) == chosen[:, None]
        ranked = np.argsort(np.where(is_chosen, -2, -probabilities), axis=1, kind="stable")
        for rank, ids in enumerate(ranked[:, first_rank - 1 : top_k].T, first_rank):
            columns[f"prediction_{rank}"] = [values[number] for number in ids.tolist()]
            columns[f"confidence_{rank}"] = rounded(probabilities[np.arange(len(ids)), ids])
    if all_classes:
        for name, column in zip(classes, probabilities.T, strict=True):
            columns[f"confidence@{name}"] = rounded(column)
    return columns
