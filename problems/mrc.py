"""Reading comprehension (extractive question answering): the answer is a slice of a passage."""

import functools
import re
import unicodedata
from bisect import bisect_left, bisect_right
from collections import Counter
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from learningmachine.data.arrays import Array, Arrays, Columns
from learningmachine.data.rows import Rows, Windows
from learningmachine.data.tables.cells import as_items, typed
from learningmachine.data.tables.table import fold
from learningmachine.data.text.vocabulary import commonest
from learningmachine.errors import UserError, quoted
from learningmachine.options import Name, PositiveInt
from learningmachine.problems.capabilities import (
    Calibrated,
    Checked,
    Mark,
    Reported,
    Stratified,
    Windowed,
)
from learningmachine.problems.labels import faults_among, or_fault, rounded
from learningmachine.problems.metrics.texts import answer_f1
from learningmachine.problems.problem import Outcome, PredictOptions, Target
from learningmachine.registry import PROBLEMS

START_COLUMN = "answer_start"


class Answers(NamedTuple):
    """The right answers, and the characters of the first. With no `texts`, there is no answer."""

    texts: list[str]
    start: int = 0
    stop: int = 0

    def tokens(self, offsets: Sequence[tuple[int, int]]) -> tuple[int, int]:
        """The first and the last token that the first answer touches."""
        first = bisect_right(offsets, self.start, key=lambda offset: offset[1])
        return first, bisect_left(offsets, self.stop, key=lambda offset: offset[0]) - 1


def read_answers(
    passage: str, answer: Any, start: Any, end: Any, separator: str | None
) -> Answers | None:
    """Parse a row's cells. None means that the row is not labelled."""
    answer, start = unpacked(answer, start)
    texts, starts = as_items(answer, separator), _offsets(start, separator)
    if not texts:
        return Answers([]) if texts == [] or starts == [-1] else None
    if len(starts) > len(texts):
        raise UserError(f"there are {len(starts)} starts for {len(texts)} answers. Give each one.")
    if starts and (ends := _offsets(end, separator)):
        if not 0 <= starts[0] < ends[0] <= len(passage):
            raise UserError(
                f"the answer runs from {starts[0]} to {ends[0]}, and the passage has"
                f" {len(passage)} characters. Count from 0, and end after the last character."
            )
        return Answers(texts, starts[0], ends[0])
    places = [_checked(passage, text, at) for text, at in zip(texts, starts, strict=False)]
    first, stop = places[0] if places else search(passage, texts[0].strip())
    if passage[first:stop].strip() not in map(str.strip, _spellings(texts[0])):
        texts[0] = passage[first:stop]  # it is spaced otherwise, and only this can be predicted
    return Answers(texts, first, stop)


def unpacked(answer: Any, start: Any) -> tuple[Any, Any]:
    """The texts and the starts, where one cell holds both as SQuAD does."""
    given = typed(answer)
    if isinstance(given, dict) and ("text" in given or not isinstance(answer, str)):
        return given.get("text"), given.get(START_COLUMN)
    if (
        given
        and isinstance(given, list)
        and all(isinstance(a, dict) and "text" in a for a in given)
    ):
        return [own["text"] for own in given], [own.get(START_COLUMN) for own in given]
    return answer, start


def _offsets(cell: Any, separator: str | None) -> list[int]:
    try:
        numbers = [float(item) for item in as_items(typed(cell), separator) or []]
        if all(number.is_integer() for number in numbers):
            return list(map(int, numbers))
    except ValueError:
        pass
    raise UserError(
        f"{quoted(cell)} is no offset. Write the number of characters before that place."
    )


def _spellings(text: str) -> list[str]:
    return [text, text.strip(), *(unicodedata.normalize(form, text) for form in ("NFC", "NFD"))]


def _checked(passage: str, text: str, start: int) -> tuple[int, int]:
    for spelling in _spellings(text):
        if start >= 0 and passage.startswith(spelling, start):
            return start, start + len(spelling)
    if start >= 0 and (match := _however_spaced(text).match(passage, start)):
        return match.span()
    found = passage[start : start + len(text)] if start >= 0 else ""
    place = f"first occurs at {passage.find(text)}" if text in passage else "does not occur in it"
    raise UserError(
        f"at offset {start} the passage has {quoted(found)}, not the answer {quoted(text)},"
        f" which {place}. Count characters from 0."
    )


def search(passage: str, text: str) -> tuple[int, int]:
    """The first place where the answer stands as whole words, or else anywhere."""
    for pattern in (r"(?<!\w){}(?!\w)", "{}"):
        for spelling in _spellings(text):
            if spelling in passage and (
                match := re.search(pattern.format(re.escape(spelling)), passage)
            ):
                return match.span()
    if match := _however_spaced(text).search(passage):
        return match.span()
    raise UserError(f"the answer {quoted(text)} does not occur in the passage. Copy it from there.")


def _however_spaced(text: str) -> re.Pattern[str]:
    return re.compile(r"\s*".join(map(re.escape, "".join(text.split()))))


Gold = list[Answers | None]

_TIE = 1e-5  # above the rounding of a log-probability


class Found(NamedTuple):
    """Each row's best span, and the log-probabilities of it and of there being no answer."""

    texts: list[str]
    places: list[tuple[int, int]]
    scores: Array
    none_scores: Array


@PROBLEMS.register("mrc")
class Mrc(Checked, Stratified, Windowed, Calibrated, Reported):
    """Find the answer to a question in a passage. The inputs are the question, then the passage.

    Args:
        max_answer_length: The most tokens that a predicted answer may have.
        separator: What stands between several right answers in one cell.
        empty_means_none: An empty cell says that the passage holds no answer.
        start_column: The column that says where the answer starts, if a file has it.
        end_column: A column that says where it ends. Training then learns that part of the
            passage, whatever the answer's text is.
    """

    kind = "mrc"
    default_head = "Span"
    calibrated_key = "threshold"
    advice_on_empty = " If they have no answer, give the target `empty_means_none: true`."

    def __init__(
        self,
        target: Target,
        /,
        *,
        max_answer_length: PositiveInt = 30,
        separator: Name | None = None,
        empty_means_none: bool = False,
        start_column: Name = START_COLUMN,
        end_column: Name | None = None,
    ) -> None:
        super().__init__(target)
        if len(target.texts) < 2:
            raise UserError("mrc needs two text inputs: the question, then the passage.")
        if fold(target.inputs[target.texts[1]].column) == "question":
            raise UserError("mrc takes the question first, then the passage. Swap the inputs.")
        self.passage = target.texts[1]
        self._longest, self._separator = max_answer_length, separator
        self._unlabelled = Answers([]) if empty_means_none else None
        self._may_lack_answer, self._places = False, (start_column, end_column)
        self.optional_columns = [column for column in self._places if column]

    def default_metrics(self) -> list[str]:
        return ["f1", "em"]

    def faults(self, rows: Rows) -> dict[int, str]:
        return faults_among(self._read(rows))

    def labelled(self, rows: Rows) -> Array:
        return np.array([answers is not None for answers in self.gold(rows)], dtype=bool)

    def units(self, rows: Rows) -> list[str] | None:
        return rows.texts(self.passage)

    def observe(self, rows: Rows) -> None:
        self._may_lack_answer |= Answers([]) in self.gold(rows)

    def fit(self) -> dict[str, Any]:
        return {"threshold": 0.0 if self._may_lack_answer else None, "longest_of_ties": True}

    def gold(self, rows: Rows) -> Gold:
        return [None if isinstance(read, UserError) else read for read in self._read(rows)]

    def label_warnings(self, rows: Rows, windows: Windows) -> dict[int, str]:
        gold = self.gold(rows)
        first, last = self.encode(gold, rows, windows)["gold"].T
        reachable = np.bincount(windows.rows, (first > 0) & (last - first < self._longest))
        return {
            row: "this answer is cut off by a window, or longer than the model may give."
            " Raise the passage's `max_length`, or the target's `max_answer_length`."
            for row, answers in enumerate(gold)
            if answers and answers.texts and not reachable[row]
        }

    def encode(self, gold: Gold, rows: Rows, windows: Windows) -> Columns:
        """Positions count from 1, and 0 stands for a window that does not hold the whole answer."""
        spans = [
            answers.tokens(offsets) if answers and answers.texts else (-1, -1)
            for answers, offsets in zip(gold, rows.offsets(self.passage), strict=True)
        ]
        first, last = np.array(spans, dtype=np.int64)[windows.rows].T
        start, stop = windows.starts[self.passage], windows.stops[self.passage]
        inside = (start <= first) & (first <= last) & (last < stop)
        known = np.array([answers is not None for answers in gold])[windows.rows]
        return {
            "gold": (np.stack([first, last], axis=1) - start[:, None] + 1) * inside[:, None],
            "weight": known.astype(np.float32),
        }

    def batch_outcome(self, outputs: Arrays, labels: Arrays) -> Outcome:
        """A batch has no words, so each token's position stands in for it."""
        best, known = self._best_spans(outputs), labels["weight"] > 0
        spans = (best["span"] + 1) * self._answered(best["score"], best["none"])[:, None]
        gold, predicted = (
            [
                " ".join(map(str, range(first, last + 1))) if first else ""
                for first, last in part.tolist()
            ]
            for part in (labels["gold"][known], spans[known])
        )
        return Outcome([[text] for text in gold], predicted)

    def collect(self, outputs: Arrays) -> Columns:
        return self._best_spans(outputs)

    def decode(self, collected: Columns, rows: Rows, windows: Windows) -> Found:
        firsts = np.flatnonzero(np.diff(windows.rows, prepend=-1))
        best = np.lexsort((-collected["score"], windows.rows))[firsts]
        spans = collected["span"][best] + windows.starts[self.passage][best, None]
        places = [
            (offsets[first][0], offsets[last][1]) if offsets else (0, 0)
            for (first, last), offsets in zip(
                spans.tolist(), rows.offsets(self.passage), strict=True
            )
        ]
        texts = [text[a:b] for text, (a, b) in zip(rows.texts(self.passage), places, strict=True)]
        none_scores = np.minimum.reduceat(collected["none"], firsts)
        return Found(texts, places, collected["score"][best], none_scores)

    def calibrate(self, held_out: Sequence[tuple[Gold, Found]]) -> dict[str, Any]:
        """Choose by how much the best span must beat no answer, for the best F1."""
        cases = [
            (margin, answer_f1(answers.texts, text) - answer_f1(answers.texts, ""))
            for gold, found in held_out
            for answers, text, margin in zip(
                gold, found.texts, found.scores - found.none_scores, strict=True
            )
            if answers is not None and text
        ]
        if self.state["threshold"] is None or not cases:
            return {}
        margins, gains = np.array(sorted(cases, key=lambda case: -case[0])).T
        bounds = np.concatenate([[margins[0] + 1], margins, [margins[-1] - 1]])
        totals = np.where(np.diff(bounds) < 0, np.concatenate([[0], np.cumsum(gains)]), -np.inf)
        answered = totals.argmax()
        return {"threshold": float(bounds[answered : answered + 2].mean())}

    def outcome(self, gold: Gold, decoded: Found) -> Outcome:
        pairs = [(a.texts, text) for a, text in zip(gold, self._texts(decoded), strict=True) if a]
        return Outcome([texts for texts, _ in pairs], [text for _, text in pairs])

    def render(self, decoded: Found, rows: Rows, options: PredictOptions) -> dict[str, list[Any]]:
        texts = self._texts(decoded)
        places = [
            p if text else (None, None) for p, text in zip(decoded.places, texts, strict=True)
        ]
        scores = np.where(list(map(bool, texts)), decoded.scores, decoded.none_scores)
        return {
            "prediction": texts,
            "confidence": rounded(np.exp(scores)),
            "prediction_start": [start for start, _ in places],
            "prediction_end": [end for _, end in places],
        }

    def baselines(self, outcome: Outcome, rows: Rows) -> dict[str, Outcome]:
        starts = [" ".join(text.split()[:3]) for text in rows.texts(self.passage)]
        rules = {"the passage's first three words": starts}
        if self.state["threshold"] is not None:
            rules["no answer"] = [""] * len(rows)
        if common := commonest(Counter(texts[0] for texts in outcome.gold if texts), min_count=2):
            rules["the commonest answer"] = common[:1] * len(rows)
        return {rule: Outcome(outcome.gold, answers) for rule, answers in rules.items()}

    def is_right(self, gold: list[str], predicted: str) -> bool:
        return answer_f1(gold, predicted) == 1

    def marks(self, answer: Any, row: Rows, rendered: dict[str, Any]) -> dict[str, list[Mark]]:
        (given,) = self.gold(row)
        if not (answer and given):
            return {self.passage: []}
        start = rendered.get("prediction_start", given.start)
        return {self.passage: [(start, rendered.get("prediction_end", given.stop), "")]}

    def _read(self, rows: Rows) -> Iterator[Answers | UserError | None]:
        table, read = rows.table, functools.partial(read_answers, separator=self._separator)
        places = (
            table.cells(column) if column and table.has(column) else [None] * len(rows)
            for column in self._places
        )
        answers = or_fault(read, rows.texts(self.passage), table.cells(self.column), *places)
        return (own or self._unlabelled for own in answers)

    def _best_spans(self, outputs: Arrays) -> Columns:
        starts, ends = outputs["starts"][:, 1:], outputs["ends"][:, 1:]
        reach = min(self._longest, ends.shape[1])
        ends = np.pad(ends, [(0, 0), (0, reach - 1)], constant_values=-np.inf)
        scores = starts[..., None] + np.lib.stride_tricks.sliding_window_view(ends, reach, axis=1)
        scores = scores.reshape(len(starts), -1)  # [batch, first token and further tokens]
        # Words that share a subword piece score alike, and an answer must take all of them.
        bonus = _TIE * self.state["longest_of_ties"] * (np.arange(scores.shape[1]) % reach)
        first, further = np.divmod((scores + bonus).argmax(axis=1), reach)
        return {
            "span": np.stack([first, first + further], axis=1),
            "score": scores.max(axis=1),
            "none": outputs["starts"][:, 0] + outputs["ends"][:, 0],
        }

    def _answered(self, scores: Array, none_scores: Array) -> Array:
        threshold = self.state["threshold"]
        return scores - none_scores > (-np.inf if threshold is None else threshold)

    def _texts(self, found: Found) -> list[str]:
        answered = self._answered(found.scores, found.none_scores)
        return [text if given else "" for text, given in zip(found.texts, answered, strict=True)]
