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
from learningmachine.data.tables.cells import as_items, parse_cell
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
from learningmachine.problems.labels import faults_among, read_or_fault, rounded
from learningmachine.problems.metrics.texts import answer_f1
from learningmachine.problems.problem import Outcome, PredictOptions, Target
from learningmachine.registry import PROBLEMS

START_COLUMN = "answer_start"


class Answers(NamedTuple):
    """A row's right answers, and the first one's offsets. Empty `texts` mean "no answer"."""

    texts: list[str]
    start: int = 0
    stop: int = 0

    def tokens(self, offsets: Sequence[tuple[int, int]]) -> tuple[int, int]:
        """Return the first and the last token that the first answer touches."""
        first = bisect_right(offsets, self.start, key=lambda offset: offset[1])
        return first, bisect_left(offsets, self.stop, key=lambda offset: offset[0]) - 1


def read_answers(
    passage: str, answer: Any, start: Any, end: Any, separator: str | None
) -> Answers | None:
    """Parse a row's answer cells and locate the answer. Return None if the row is unlabelled."""
    answer, start = unpack_squad_cell(answer, start)
    texts, starts = as_items(answer, separator), _parse_offsets(start, separator)
    if not texts:
        return Answers([]) if texts == [] or starts == [-1] else None
    if len(starts) > len(texts):
        raise UserError(f"there are {len(starts)} starts for {len(texts)} answers. Give each one.")
    if starts and (ends := _parse_offsets(end, separator)):
        if not 0 <= starts[0] < ends[0] <= len(passage):
            raise UserError(
                f"the answer runs from {starts[0]} to {ends[0]}, and the passage has"
                f" {len(passage)} characters. Count from 0, and end after the last character."
            )
        return Answers(texts, starts[0], ends[0])
    places = [_check_start(passage, text, at) for text, at in zip(texts, starts, strict=False)]
    first, stop = places[0] if places else _find_answer(passage, texts[0].strip())
    if passage[first:stop].strip() not in map(str.strip, _spellings(texts[0])):
        texts[0] = passage[first:stop]  # it is spaced otherwise, and only this can be predicted
    return Answers(texts, first, stop)


def unpack_squad_cell(answer: Any, start: Any) -> tuple[Any, Any]:
    """Return the answers' texts and starts, unpacking a cell that holds both as SQuAD's do."""
    cell = parse_cell(answer)
    if isinstance(cell, dict) and ("text" in cell or not isinstance(answer, str)):
        return cell.get("text"), cell.get(START_COLUMN)
    if isinstance(cell, list) and cell and all(isinstance(a, dict) and "text" in a for a in cell):
        return [item["text"] for item in cell], [item.get(START_COLUMN) for item in cell]
    return answer, start


def _parse_offsets(cell: Any, separator: str | None) -> list[int]:
    try:
        numbers = [float(item) for item in as_items(parse_cell(cell), separator) or []]
        if all(number.is_integer() for number in numbers):
            return list(map(int, numbers))
    except ValueError:
        pass
    raise UserError(
        f"{quoted(cell)} is no offset. Write the number of characters before that place."
    )


def _spellings(text: str) -> list[str]:
    return [text, text.strip(), *(unicodedata.normalize(form, text) for form in ("NFC", "NFD"))]


def _check_start(passage: str, text: str, start: int) -> tuple[int, int]:
    """Return the answer's offsets, or raise if the passage does not have it at `start`."""
    for spelling in _spellings(text):
        if start >= 0 and passage.startswith(spelling, start):
            return start, start + len(spelling)
    if start >= 0 and (match := _pattern_ignoring_spaces(text).match(passage, start)):
        return match.span()
    actual = passage[start : start + len(text)] if start >= 0 else ""
    place = f"first occurs at {passage.find(text)}" if text in passage else "does not occur in it"
    raise UserError(
        f"at offset {start} the passage has {quoted(actual)}, not the answer {quoted(text)},"
        f" which {place}. Count characters from 0."
    )


def _find_answer(passage: str, text: str) -> tuple[int, int]:
    """Return the answer's first offsets in the passage, preferring a match of whole words."""
    for pattern in (r"(?<!\w){}(?!\w)", "{}"):
        for spelling in _spellings(text):
            if spelling not in passage:
                continue
            if match := re.search(pattern.format(re.escape(spelling)), passage):
                return match.span()
    if match := _pattern_ignoring_spaces(text).search(passage):
        return match.span()
    raise UserError(f"the answer {quoted(text)} does not occur in the passage. Copy it from there.")


def _pattern_ignoring_spaces(text: str) -> re.Pattern[str]:
    return re.compile(r"\s*".join(map(re.escape, "".join(text.split()))))


Gold = list[Answers | None]

_TIE_BONUS = 1e-5  # above the rounding of a log-probability


class Extracted(NamedTuple):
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
        self._max_length, self._separator = max_answer_length, separator
        self._unlabelled = Answers([]) if empty_means_none else None
        self._may_lack_answer, self._offset_columns = False, (start_column, end_column)
        self.optional_columns = [column for column in self._offset_columns if column]

    def default_metrics(self) -> list[str]:
        return ["f1", "em"]

    def faults(self, rows: Rows) -> dict[int, str]:
        return faults_among(self._parse_rows(rows))

    def labelled(self, rows: Rows) -> Array:
        return np.array([answers is not None for answers in self.gold(rows)], dtype=bool)

    def units(self, rows: Rows) -> list[str] | None:
        return rows.texts(self.passage)

    def observe(self, rows: Rows) -> None:
        self._may_lack_answer |= Answers([]) in self.gold(rows)

    def fit(self) -> dict[str, Any]:
        return {"threshold": 0.0 if self._may_lack_answer else None, "longest_of_ties": True}

    def gold(self, rows: Rows) -> Gold:
        return [None if isinstance(read, UserError) else read for read in self._parse_rows(rows)]

    def label_warnings(self, rows: Rows, windows: Windows) -> dict[int, str]:
        gold = self.gold(rows)
        first, last = self.encode(gold, rows, windows)["gold"].T
        reachable = np.bincount(windows.rows, (first > 0) & (last - first < self._max_length))
        return {
            row: "this answer is cut off by a window, or longer than the model may give."
            " Raise the passage's `max_length`, or the target's `max_answer_length`."
            for row, answers in enumerate(gold)
            if answers and answers.texts and not reachable[row]
        }

    def encode(self, gold: Gold, rows: Rows, windows: Windows) -> Columns:
        """Give each window the answer's first and last token, from 1, or 0s if it lacks them."""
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
        """Score a batch with token positions in the place of words, which a batch lacks."""
        best, known = self._best_spans(outputs), labels["weight"] > 0
        spans = (best["span"] + 1) * self._beats_no_answer(best["score"], best["none"])[:, None]

        def as_words(spans: Array) -> list[str]:
            return [" ".join(map(str, range(a, b + 1))) if a else "" for a, b in spans.tolist()]

        return Outcome([[text] for text in as_words(labels["gold"][known])], as_words(spans[known]))

    def collect(self, outputs: Arrays) -> Columns:
        return self._best_spans(outputs)

    def decode(self, collected: Columns, rows: Rows, windows: Windows) -> Extracted:
        firsts = np.flatnonzero(np.diff(windows.rows, prepend=-1))
        best = np.lexsort((-collected["score"], windows.rows))[firsts]
        spans = collected["span"][best] + windows.starts[self.passage][best, None]
        by_row = zip(spans.tolist(), rows.offsets(self.passage), strict=True)
        places = [
            (offsets[first][0], offsets[last][1]) if offsets else (0, 0)
            for (first, last), offsets in by_row
        ]
        texts = [text[a:b] for text, (a, b) in zip(rows.texts(self.passage), places, strict=True)]
        none_scores = np.minimum.reduceat(collected["none"], firsts)
        return Extracted(texts, places, collected["score"][best], none_scores)

    def calibrate(self, held_out: Sequence[tuple[Gold, Extracted]]) -> dict[str, Any]:
        """Choose by how much the best span must beat no answer, for the best F1."""
        cases = [
            (margin, answer_f1(answers.texts, text) - answer_f1(answers.texts, ""))
            for gold, best in held_out
            for answers, text, margin in zip(
                gold, best.texts, best.scores - best.none_scores, strict=True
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

    def outcome(self, gold: Gold, decoded: Extracted) -> Outcome:
        texts = self._answer_texts(decoded)
        predicted = [text for text, answers in zip(texts, gold, strict=True) if answers]
        return Outcome([answers.texts for answers in gold if answers], predicted)

    def render(
        self, decoded: Extracted, rows: Rows, options: PredictOptions
    ) -> dict[str, list[Any]]:
        texts = self._answer_texts(decoded)
        places = [decoded.places[row] if text else (None, None) for row, text in enumerate(texts)]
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
        (gold,) = self.gold(row)
        if not (answer and gold):
            return {self.passage: []}
        start = rendered.get("prediction_start", gold.start)
        return {self.passage: [(start, rendered.get("prediction_end", gold.stop), "")]}

    def _parse_rows(self, rows: Rows) -> Iterator[Answers | UserError | None]:
        table, read = rows.table, functools.partial(read_answers, separator=self._separator)
        places = (
            table.cells(column) if column and table.has(column) else [None] * len(rows)
            for column in self._offset_columns
        )
        answers = read_or_fault(read, rows.texts(self.passage), table.cells(self.column), *places)
        return (answer or self._unlabelled for answer in answers)

    def _best_spans(self, outputs: Arrays) -> Columns:
        """Return each window's best span, its score, and the score of there being no answer."""
        starts, ends = outputs["starts"][:, 1:], outputs["ends"][:, 1:]
        reach = min(self._max_length, ends.shape[1])
        ends = np.pad(ends, [(0, 0), (0, reach - 1)], constant_values=-np.inf)
        scores = starts[..., None] + np.lib.stride_tricks.sliding_window_view(ends, reach, axis=1)
        scores = scores.reshape(len(starts), -1)  # [batch, first token and further tokens]
        # Words that share a subword piece score alike, and an answer must take all of them.
        per_token = _TIE_BONUS if self.state["longest_of_ties"] else 0.0
        bonus = per_token * (np.arange(scores.shape[1]) % reach)
        first, further = np.divmod((scores + bonus).argmax(axis=1), reach)
        return {
            "span": np.stack([first, first + further], axis=1),
            "score": scores.max(axis=1),
            "none": outputs["starts"][:, 0] + outputs["ends"][:, 0],
        }

    def _beats_no_answer(self, scores: Array, none_scores: Array) -> Array:
        threshold = self.state["threshold"]
        return scores - none_scores > (-np.inf if threshold is None else threshold)

    def _answer_texts(self, decoded: Extracted) -> list[str]:
        answered = self._beats_no_answer(decoded.scores, decoded.none_scores)
        return [text if answered[row] else "" for row, text in enumerate(decoded.texts)]
