"""Retrieval: the best of some candidate texts for each row."""

import copy
import logging
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from learningmachine import limits
from learningmachine.data.arrays import Array, Arrays, Columns, Ragged, unit_rows
from learningmachine.data.rows import Rows, Windows
from learningmachine.data.tables.cells import as_text, is_empty_list
from learningmachine.data.tables.gathering import AnswerLists, texts_in
from learningmachine.data.tables.table import Table, fold_text
from learningmachine.data.text.ngrams import keys_of
from learningmachine.errors import UserError
from learningmachine.options import Name
from learningmachine.problems.bm25 import Terms
from learningmachine.problems.candidates import Candidates, key_of
from learningmachine.problems.capabilities import (
    COUNTERPARTS,
    Precision,
    Reported,
    Searching,
    Selective,
    Stratified,
)
from learningmachine.problems.labels import rounded, softmax
from learningmachine.problems.match_probability import chance_of_a_match, closeness, shift_for_pairs
from learningmachine.problems.problem import Outcome, PredictOptions, Target
from learningmachine.registry import PROBLEMS

log = logging.getLogger(__name__)

NEGATIVE, RIGHT_ANSWERS = "\0negative", "\0answers"
"""The columns that training rows gain. No user's file has such names."""

_LEXICAL_ALONE, _BLENDED = [1.5, 0.0], [0.55, 22.0]  # default weights of BM25 and cosine
_LEAST_SPREAD = 0.05
_NO_ANSWER = -1
_MATCH_SHIFT = "match_shift"
_CELLS_AT_ONCE, _QUESTIONS_TO_CALIBRATE_ON = 2**22, 2000


class Questions(NamedTuple):
    """The rows' BM25 terms and vectors. Searching waits until the two have their weights."""

    terms: Terms
    vectors: Array | None
    size: int


class Answers(NamedTuple):
    """Each row's right answer, which is empty where it has none, and its question's key."""

    texts: Array
    questions: Array


@PROBLEMS.register("retrieval")
class Retrieval(Searching, Stratified, Selective, Reported):
    """Find the candidate text that answers each row.

    Args:
        min_precision: Accept only the most confident first answers, so that this share is right.
        negatives: A column with a wrong answer for each row, or a list of them, to learn from. By
            default it is the wrong candidate that shares most words with the question.
    """

    kind = "retrieval"
    default_head = "Retriever"
    calibrated_key = "weights"
    predict_options = ("top_k",)

    candidates: Candidates
    vectors: Array | None = None
    """The candidates' unit vectors, which hold for one set of the network's weights."""
    nonsense_level: float | None = None
    """The cosine that a nonsense question reaches with the candidates' vectors."""

    def __init__(
        self,
        target: Target,
        /,
        *,
        min_precision: Precision | None = None,
        negatives: Name | None = None,
    ) -> None:
        super().__init__(target)
        self.gathering, self._negatives = AnswerLists(self.column), negatives
        if negatives:
            self.optional_columns, self.training_columns = [negatives], [negatives]
        self.min_precision = min_precision
        self.input, self._spread = target.text(None), 1.0
        if list(target.inputs) != [self.input]:
            raise UserError("retrieval reads one text, the question. Remove the other inputs.")
        self._inherited: list[float] | None = None

    def among(self, stored: dict[str, Any], *, blended: bool) -> "Retrieval":
        """Return a copy of the problem that searches these candidates, with no vectors yet."""
        weights = self._inherited or (_BLENDED if blended else _LEXICAL_ALONE)
        problem = copy.copy(self)
        problem.restore({"weights": weights} | self.state | {"candidates": stored})
        problem.vectors = problem.nonsense_level = None
        return problem

    @property
    def checks_match(self) -> bool:
        """Whether the model checks that any candidate fits. Formats up to 3 always answer."""
        return _MATCH_SHIFT in self.state

    @property
    def calibrated_keys(self) -> tuple[str, ...]:
        return *super().calibrated_keys, _MATCH_SHIFT

    def with_vectors(self, vectors: Array | None, nonsense_level: float | None) -> "Retrieval":
        """Return a copy of the problem with these vectors for its candidates."""
        problem = copy.copy(self)
        problem.vectors, problem.nonsense_level = vectors, nonsense_level
        if vectors is not None and len(vectors) > 1:
            # Encoders differ in how far their cosines spread, so scores are divided by that spread.
            count, mean = len(vectors), vectors.mean(axis=0, dtype=float)
            problem._spread = max(_LEAST_SPREAD, float(1 - mean @ mean) * count / (count - 1))
        return problem

    def default_metrics(self) -> list[str]:
        return ["mrr", "recall_at_1", "recall_at_10", "ndcg"]

    def inherit(self, state: dict[str, Any]) -> None:
        self._inherited = state["weights"] if state["weights"][1] else None

    def observe(self, rows: Rows) -> None:
        pass

    def fit(self) -> dict[str, Any]:
        return self.state | {_MATCH_SHIFT: 0.0}

    def restore(self, state: dict[str, Any]) -> None:
        if state["candidates"] is not self.state.get("candidates"):
            self.candidates = Candidates(state["candidates"], self.target.inputs[self.input])
        super().restore(state)

    def questions(self, rows: Rows) -> list[str]:
        return list(map(fold_text, rows.texts(self.input)))

    def units(self, rows: Rows) -> list[str]:
        return self.questions(rows)

    def unseen(self, rows: Rows) -> set[str]:
        answers = self.gold(rows).texts
        return set(answers[self.candidates.places(answers.tolist()) < 0]) - {""}

    def gold(self, rows: Rows) -> Answers:
        texts = [text if text.strip() else "" for text in rows.table.texts(self.column)]
        return Answers(np.array(texts, dtype=object), keys_of(self.questions(rows)))

    def as_questions(self, texts: list[str]) -> Rows:
        """Return rows that ask these texts, and have no answer."""
        inputs = self.target.inputs
        header, cells = [inputs[self.input].column, self.column], [texts, [""] * len(texts)]
        table = Table("the candidates", header, cells, list(range(1, len(texts) + 1)))
        return Rows.parse(table, inputs)[0]

    def as_rows(self, texts: list[str]) -> Rows:
        """Return rows that hold these candidate texts as their input, for the layers to encode."""
        rows = self.as_questions(texts)
        return Rows(rows.table, {self.input: rows.fields[self.input].as_candidates()}, rows.inputs)

    def hard_negatives(self, rows: Rows, right_answers: list[list[str]]) -> list[str]:
        """Return a wrong answer for each row: a given one, or the candidate that BM25 likes best.

        Where every candidate is right, it is one of those.
        """
        negatives = []
        for chunk, scores, _ in self._raw_scores(self._prepare_questions(rows, None)):
            for row, row_scores in zip(chunk.tolist(), scores, strict=True):
                places = self.candidates.places(right_answers[row])
                row_scores[places[places >= 0]] = -1
                negatives.append(self.candidates.texts[row_scores.argmax()])
        turns: Counter[str] = Counter()  # the rows of one question take its negatives in turn
        cells = rows.table.cells(self._negatives) if self._negatives else []
        for row, (question, cell) in enumerate(zip(self.questions(rows), cells, strict=False)):
            given = texts_in(cell) or ([] if is_empty_list(cell) else [as_text(cell)])
            if wrong := [text for text in given if text.strip() and text not in right_answers[row]]:
                negatives[row] = wrong[turns[question] % len(wrong)]
                turns[question] += 1
        return negatives

    def counterparts(self, rows: Rows) -> dict[str, Rows]:
        if not rows.table.has(NEGATIVE):
            return {}
        sides = zip(COUNTERPARTS, (self.column, NEGATIVE), strict=True)
        return {role: self.as_rows(rows.table.texts(column)) for role, column in sides}

    def encode(self, gold: Answers, rows: Rows, windows: Windows) -> Columns:
        columns: Columns = {"weight": (gold.texts != "").astype(np.float32)}
        if rows.table.has(NEGATIVE):
            right = rows.table.cells(RIGHT_ANSWERS)
            right_ids = _answer_ids([text for answers in right for text in answers])
            columns["positive"] = _answer_ids(gold.texts)
            columns["negative"] = _answer_ids(rows.table.texts(NEGATIVE))
            columns["right"] = Ragged.from_lengths(right_ids, list(map(len, right)))
        return {key: column[windows.rows] for key, column in columns.items()}

    def batch_outcome(self, outputs: Arrays, labels: Arrays) -> Outcome:
        return Outcome([], [])  # a rank within a batch says little of that among all candidates

    def decode(self, collected: Columns, rows: Rows, windows: Windows) -> Questions:
        vectors = unit_rows(windows.mean_by_row(collected["vector"])) if collected else None
        return self._prepare_questions(rows, vectors)

    def calibrate(self, held_out: Sequence[tuple[Answers, Questions]]) -> dict[str, Any]:
        """Choose the weights under which the right answers are likeliest, and the match's shift."""
        from scipy.optimize import minimize  # slow to import
        from scipy.special import logsumexp

        if not (pools := list(self._calibration_pools(held_out))):
            return {}
        pool_scores, matches = map(np.concatenate, zip(*pools, strict=True))
        current = np.array(self.state["weights"])

        def cost(changes: Array) -> float:  # the prior keeps them near where questions are few
            scores = pool_scores @ (current * np.exp(changes))
            return float((logsumexp(scores, axis=1) - scores[:, 0]).sum() + changes @ changes)

        changes = minimize(cost, np.zeros(2), bounds=[(-6, 4)] * 2).x
        tuned: dict[str, Any] = {"weights": [float(f"{w:.3g}") for w in current * np.exp(changes)]}
        if self.checks_match:
            tuned[_MATCH_SHIFT] = round(self.state[_MATCH_SHIFT] + shift_for_pairs(matches), 1)
        return tuned

    def outcome(self, gold: Answers, decoded: Questions) -> Outcome:
        known = np.flatnonzero(gold.texts != "")
        answers, places = gold.texts[known], self.candidates.places(gold.texts.tolist())
        ranks, firsts, top_confidences = np.zeros(decoded.size), np.zeros(decoded.size, int), []
        for rows, scores, matches in self._blended_scores(decoded, known):
            gold_scores = scores[np.arange(len(rows)), places[rows], None]
            is_earlier = np.arange(scores.shape[1]) < places[rows, None]  # which wins a tie
            ahead = np.where(is_earlier, scores >= gold_scores, scores > gold_scores)
            is_ranked = (places[rows] >= 0) & (matches > 0)
            ranks[rows] = np.where(is_ranked, ahead.sum(axis=1) + 1, np.inf)
            best, confidences = _rank_candidates(scores, matches)
            firsts[rows] = best[:, 0]
            top_confidences += confidences[:, 0].tolist()
        predicted = np.array(_cells_at(self.candidates.texts, firsts[known]), dtype=object)
        # A row is right if any answer of its question comes first.
        is_right = np.isin(gold.questions[known], gold.questions[ranks == 1])
        answers = np.where(is_right, predicted, answers)
        confidences = np.array(top_confidences)
        accepted = self._accepted(firsts[known], confidences) if self.abstains else None
        return Outcome(answers, predicted, None, None, ranks[known], accepted, confidences)

    def best_scores(self, decoded: Questions, rows: Array) -> Array:
        chunks = self._blended_scores(decoded, rows)
        return np.concatenate([scores.max(axis=1) for _, scores, _ in chunks])

    def render(
        self, decoded: Questions, rows: Rows, options: PredictOptions
    ) -> dict[str, list[Any]]:
        if (count := options.top_k or 1) > limits.RANKED:
            raise UserError(f"top_k may be {limits.RANKED} at most for retrieval. Lower it.")
        columns: dict[str, list[Any]] = defaultdict(list)
        for _, scores, matches in self._blended_scores(decoded, np.arange(decoded.size)):
            best, confidences = _rank_candidates(scores, matches)
            for rank, places in enumerate(best.T[:count]):
                suffix = f"_{rank + 1}" if rank else ""
                columns[f"prediction{suffix}"] += _cells_at(self.candidates.texts, places)
                columns[f"confidence{suffix}"] += rounded(confidences[:, rank])
                if self.abstains and not rank:
                    columns["accepted"] += self._accepted(places, confidences[:, 0]).tolist()
                for name, cells in self.candidates.others.items():
                    columns[f"prediction{suffix}.{name}"] += _cells_at(cells, places)
        return dict(columns)

    def baselines(self, outcome: Outcome, rows: Rows) -> dict[str, Outcome]:
        ranks = np.random.default_rng(0).integers(len(self.candidates), size=len(rows)) + 1.0
        return {"a random order": Outcome(outcome.gold, outcome.gold, ranks=ranks)}

    def _accepted(self, places: Array, confidences: Array) -> Array:
        return self.reaches_min_confidence(confidences) & (places != _NO_ANSWER)

    def _prepare_questions(self, rows: Rows, vectors: Array | None) -> Questions:
        tokens = self.candidates.tokens(rows.table.inputs(self.target.inputs[self.input].column))
        return Questions(self.candidates.lexical.terms(tokens), vectors, len(rows))

    def _raw_scores(
        self, questions: Questions, rows: Array | None = None
    ) -> Iterator[tuple[Array, Array, Array | None]]:
        """Yield chunks of row numbers, with their BM25 and dense scores for all candidates."""
        rows = np.arange(questions.size) if rows is None else rows
        size = max(1, _CELLS_AT_ONCE // len(self.candidates))
        for start in range(0, len(rows), size):
            chunk, dense = rows[start : start + size], None
            if questions.vectors is not None and self.vectors is not None:
                dense = (questions.vectors[chunk] / self._spread) @ self.vectors.T
            yield chunk, self.candidates.lexical.scores(questions.terms, chunk), dense

    def _blended_scores(
        self, questions: Questions, rows: Array
    ) -> Iterator[tuple[Array, Array, Array]]:
        """Yield chunks of row numbers, their blended scores, and each row's chance of a match."""
        lexical_weight, dense_weight = self.state["weights"]
        for chunk, lexical, dense in self._raw_scores(questions, rows):
            scores = lexical_weight * lexical + (0 if dense is None else dense_weight * dense)
            factors = questions.terms.match_factors[chunk]
            yield chunk, scores, self._match_chances(factors, lexical, dense)

    def _match_chances(self, factors: Array, lexical: Array, dense: Array | None) -> Array:
        if not self.checks_match:
            return np.ones(len(lexical))
        by_meaning = None
        if dense is not None and self.nonsense_level is not None:
            by_meaning = closeness(dense.max(axis=1) * self._spread, self.nonsense_level)
            by_meaning[factors == 0] = 0  # an encoder has a vector even for an empty question
        by_words = factors * lexical.max(axis=1)
        return chance_of_a_match(by_words, by_meaning, self.state[_MATCH_SHIFT])

    def _calibration_pools(
        self, held_out: Sequence[tuple[Answers, Questions]]
    ) -> Iterator[tuple[Array, Array]]:
        """Yield `[questions, candidates, 2]` BM25 and dense scores, and the chances of a match.

        A question's candidates are its right answer, and then the best by either score.
        """
        left = _QUESTIONS_TO_CALIBRATE_ON
        for gold, decoded in held_out:
            places = self.candidates.places(gold.texts.tolist())
            rows = np.flatnonzero(places >= 0)
            rows = rows[:: max(1, len(rows) // max(left, 1))][:left]
            left -= len(rows)
            for chunk, lexical, dense in self._raw_scores(decoded, rows):
                if dense is None:
                    parts, fused = [lexical, np.zeros_like(lexical)], lexical.copy()
                else:
                    parts = [lexical, dense]
                    fused = np.maximum(*map(_normalize_scores, parts))
                fused[np.arange(len(chunk)), places[chunk]] = np.inf
                pool = _top_indices(fused)
                scores = np.stack([np.take_along_axis(part, pool, 1) for part in parts], 2)
                matches = self._match_chances(decoded.terms.match_factors[chunk], lexical, dense)
                yield scores.astype(float), matches


def _answer_ids(answers: Any) -> Array:
    """Hash answers to ids that are never negative, since padding is."""
    return (keys_of(list(map(key_of, answers))) >> np.uint64(1)).astype(np.int64)


def _normalize_scores(scores: Array) -> Array:
    """Scale each row's scores so that their mean is 0 and their highest is 1."""
    centred = scores - scores.mean(axis=1, keepdims=True)
    return centred / (centred.max(axis=1, keepdims=True) + 1e-9)


def _top_indices(scores: Array) -> Array:
    """Return the indices of each row's highest scores, best first. The earlier wins a tie."""
    count = min(limits.RANKED, scores.shape[1])
    best = np.empty((len(scores), count), np.int64)
    for row_best, row in zip(best, scores, strict=True):
        least = np.partition(row, -count)[-count]
        places = np.append(np.flatnonzero(row > least), np.flatnonzero(row == least)[:count])
        row_best[:] = places[np.argsort(-row[places], kind="stable")[:count]]
    return best


def _rank_candidates(scores: Array, matches: Array) -> tuple[Array, Array]:
    """Return each row's best candidates, and probabilities that sum to its chance of a match."""
    best = _top_indices(scores)
    probabilities = matches[:, None] * softmax(np.take_along_axis(scores, best, 1))
    return np.where(matches[:, None] > 0, best, _NO_ANSWER), probabilities


def _cells_at(cells: list[str], places: Array) -> list[str]:
    return ["" if place == _NO_ANSWER else cells[place] for place in places.tolist()]
