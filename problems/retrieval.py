"""The best of some candidate texts for each row."""

import copy
import logging
from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from learningmachine import limits
from learningmachine.data.arrays import Array, Arrays, Columns, Ragged, unit
from learningmachine.data.rows import Rows, Windows
from learningmachine.data.tables.table import Table, plain
from learningmachine.data.text.ngrams import keys_of
from learningmachine.errors import UserError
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
from learningmachine.problems.matching import chance_of_a_match, closeness, shift_for_pairs
from learningmachine.problems.problem import Outcome, PredictOptions, Target
from learningmachine.registry import PROBLEMS

log = logging.getLogger(__name__)

NEGATIVE, RIGHT_ANSWERS = "\0negative", "\0answers"
"""The columns that training rows gain. No user's file has such names."""

_LEXICAL_ALONE, _BLENDED = [1.5, 0.0], [0.55, 22.0]  # the weights where no pair tells better
_LEAST_SPREAD = 0.05
_NO_ANSWER = -1
_MATCH_SHIFT = "match_shift"
_CELLS_AT_ONCE, _QUESTIONS_TO_CALIBRATE_ON = 2**22, 2000


class Questions(NamedTuple):
    """What some rows are searched with. The search waits for the weights of the blend."""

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
        min_precision: Accept only first answers so sure that this share of them is right.
    """

    kind = "retrieval"
    default_head = "Retriever"
    calibrated_key = "weights"
    predict_options = ("top_k",)

    candidates: Candidates
    vectors: Array | None = None
    """Those of the candidates, with length 1. They belong to a network's weights."""
    nonsense_level: float | None = None
    """The cosine that nonsense reaches with those vectors."""

    def __init__(self, target: Target, /, *, min_precision: Precision | None = None) -> None:
        super().__init__(target)
        self.min_precision = min_precision
        if list(target.inputs) != [text := target.text(None)]:
            raise UserError("retrieval reads one text, the question. Remove the other inputs.")
        self.input, self._spread = text, 1.0
        self._inherited: list[float] | None = None

    def among(self, stored: dict[str, Any], *, blended: bool) -> "Retrieval":
        """The same problem, with other candidates that have no vectors yet."""
        usual = self._inherited or (_BLENDED if blended else _LEXICAL_ALONE)
        problem = copy.copy(self)
        problem.restore({"weights": usual} | self.state | {"candidates": stored})
        problem.vectors = problem.nonsense_level = None
        return problem

    @property
    def checks_match(self) -> bool:
        """Whether it asks if any candidate fits. A model of format 3 or before always answers."""
        return _MATCH_SHIFT in self.state

    @property
    def calibrated_keys(self) -> tuple[str, ...]:
        return *super().calibrated_keys, _MATCH_SHIFT

    def with_vectors(self, vectors: Array | None, nonsense_level: float | None) -> "Retrieval":
        """Encoders differ in how far cosines spread, so those count in units of that spread."""
        problem = copy.copy(self)
        problem.vectors, problem.nonsense_level = vectors, nonsense_level
        if vectors is not None and (count := len(vectors)) > 1:
            mean = vectors.mean(axis=0, dtype=float)
            problem._spread = max(_LEAST_SPREAD, float(1 - mean @ mean) * count / (count - 1))
        return problem

    def default_metrics(self) -> list[str]:
        return ["mrr", "recall_at_1", "recall_at_10", "ndcg"]

    def inherit(self, state: dict[str, Any]) -> None:
        self._inherited = state["weights"] if state["weights"][1] else None

    def observe(self, rows: Rows) -> None:
        pass

    def fit(self) -> dict[str, Any]:
        log.info("The model stores the candidates' texts, so whoever has it can read them.")
        return self.state | {_MATCH_SHIFT: 0.0}

    def restore(self, state: dict[str, Any]) -> None:
        if state["candidates"] is not self.state.get("candidates"):
            self.candidates = Candidates(state["candidates"], self.target.inputs[self.input])
        super().restore(state)

    def questions(self, rows: Rows) -> list[str]:
        return list(map(plain, rows.texts(self.input)))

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
        """Candidates in the place of questions, for the layers to read."""
        rows = self.as_questions(texts)
        return Rows(rows.table, {self.input: rows.fields[self.input].as_candidates()}, rows.inputs)

    def hard_negatives(self, rows: Rows, right_answers: list[list[str]]) -> list[str]:
        """For each row, the wrong candidate that BM25 likes best, or else a right one."""
        found = []
        for some, scores, _ in self._parts(self._asked(rows, None)):
            for row, own in zip(some.tolist(), scores, strict=True):
                places = self.candidates.places(right_answers[row])
                own[places[places >= 0]] = -1
                found.append(self.candidates.texts[own.argmax()])
        return found

    def counterparts(self, rows: Rows) -> dict[str, Rows]:
        if not rows.table.has(NEGATIVE):
            return {}
        sides = zip(COUNTERPARTS, (self.column, NEGATIVE), strict=True)
        return {role: self.as_rows(rows.table.texts(column)) for role, column in sides}

    def encode(self, gold: Answers, rows: Rows, windows: Windows) -> Columns:
        columns: Columns = {"weight": (gold.texts != "").astype(np.float32)}
        if rows.table.has(NEGATIVE):
            right = rows.table.cells(RIGHT_ANSWERS)
            columns |= {
                "positive": _ids(gold.texts),
                "negative": _ids(rows.table.texts(NEGATIVE)),
                "right": Ragged.from_lengths(
                    _ids([text for own in right for text in own]), list(map(len, right))
                ),
            }
        return {key: column[windows.rows] for key, column in columns.items()}

    def batch_outcome(self, outputs: Arrays, labels: Arrays) -> Outcome:
        return Outcome([], [])  # a rank within a batch says little of that among all candidates

    def decode(self, collected: Columns, rows: Rows, windows: Windows) -> Questions:
        vectors = unit(windows.mean_by_row(collected["vector"])) if collected else None
        return self._asked(rows, vectors)

    def calibrate(self, held_out: Sequence[tuple[Answers, Questions]]) -> dict[str, Any]:
        """Choose the weights under which the right answers are likeliest, and the match's shift."""
        from scipy.optimize import minimize  # slow to import
        from scipy.special import logsumexp

        if not (pools := list(self._pools(held_out))):
            return {}
        parts, matches = map(np.concatenate, zip(*pools, strict=True))
        usual = np.array(self.state["weights"])

        def cost(changes: Array) -> float:  # the prior keeps them near where questions are few
            scores = parts @ (usual * np.exp(changes))
            return float((logsumexp(scores, axis=1) - scores[:, 0]).sum() + changes @ changes)

        changes = minimize(cost, np.zeros(2), bounds=[(-6, 4)] * 2).x
        found: dict[str, Any] = {"weights": [float(f"{w:.3g}") for w in usual * np.exp(changes)]}
        if self.checks_match:
            found[_MATCH_SHIFT] = round(self.state[_MATCH_SHIFT] + shift_for_pairs(matches), 1)
        return found

    def outcome(self, gold: Answers, decoded: Questions) -> Outcome:
        known = np.flatnonzero(gold.texts != "")
        answers, places = gold.texts[known], self.candidates.places(gold.texts.tolist())
        ranks, firsts, sureness = np.zeros(decoded.size), np.zeros(decoded.size, int), []
        for rows, scores, matches in self._scores(decoded, known):
            own = scores[np.arange(len(rows)), places[rows], None]
            ahead = np.where(
                np.arange(scores.shape[1]) < places[rows, None], scores >= own, scores > own
            )
            is_given = (places[rows] >= 0) & (matches > 0)
            ranks[rows] = np.where(is_given, ahead.sum(axis=1) + 1, np.inf)
            best, confidences = _ranked(scores, matches)
            firsts[rows] = best[:, 0]
            sureness += confidences[:, 0].tolist()
        predicted = np.array(_cells_at(self.candidates.texts, firsts[known]), dtype=object)
        # A row is right if any answer of its question comes first.
        is_right = np.isin(gold.questions[known], gold.questions[ranks == 1])
        answers = np.where(is_right, predicted, answers)
        confidences = np.array(sureness)
        accepted = self._accepted(firsts[known], confidences) if self.abstains else None
        return Outcome(answers, predicted, confidences[:, None], None, ranks[known], accepted)

    def best_scores(self, decoded: Questions, rows: Array) -> Array:
        return np.concatenate([scores.max(axis=1) for _, scores, _ in self._scores(decoded, rows)])

    def render(
        self, decoded: Questions, rows: Rows, options: PredictOptions
    ) -> dict[str, list[Any]]:
        if (count := options.top_k or 1) > limits.RANKED:
            raise UserError(f"top_k may be {limits.RANKED} at most for retrieval. Lower it.")
        columns: dict[str, list[Any]] = defaultdict(list)
        for _, scores, matches in self._scores(decoded, np.arange(decoded.size)):
            best, confidences = _ranked(scores, matches)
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
        return self.sure_enough(confidences) & (places != _NO_ANSWER)

    def _asked(self, rows: Rows, vectors: Array | None) -> Questions:
        tokens = self.candidates.tokens(rows.table.inputs(self.target.inputs[self.input].column))
        return Questions(self.candidates.lexical.terms(tokens), vectors, len(rows))

    def _parts(
        self, questions: Questions, rows: Array | None = None
    ) -> Iterator[tuple[Array, Array, Array | None]]:
        """An exact search, in chunks: some rows, and their lexical and dense scores."""
        rows = np.arange(questions.size) if rows is None else rows
        size = max(1, _CELLS_AT_ONCE // len(self.candidates))
        for some in (rows[start : start + size] for start in range(0, len(rows), size)):
            dense = None
            if questions.vectors is not None and self.vectors is not None:
                dense = (questions.vectors[some] / self._spread) @ self.vectors.T
            yield some, self.candidates.lexical.scores(questions.terms, some), dense

    def _scores(self, questions: Questions, rows: Array) -> Iterator[tuple[Array, Array, Array]]:
        """Yield some rows, their scores, and for each the chance that any candidate fits it."""
        of_lexical, of_dense = self.state["weights"]
        for some, lexical, dense in self._parts(questions, rows):
            scores = of_lexical * lexical + (0 if dense is None else of_dense * dense)
            yield some, scores, self._matches(questions.terms.match_factors[some], lexical, dense)

    def _matches(self, factors: Array, lexical: Array, dense: Array | None) -> Array:
        if not self.checks_match:
            return np.ones(len(lexical))
        by_meaning = None
        if dense is not None and self.nonsense_level is not None:
            by_meaning = closeness(dense.max(axis=1) * self._spread, self.nonsense_level)
            by_meaning[factors == 0] = 0  # an encoder has a vector even for an empty question
        return chance_of_a_match(
            factors * lexical.max(axis=1), by_meaning, self.state[_MATCH_SHIFT]
        )

    def _pools(
        self, held_out: Sequence[tuple[Answers, Questions]]
    ) -> Iterator[tuple[Array, Array]]:
        """Yield `[questions, candidates, 2]` scores, and each question's chance of a match.

        The candidates are the right answer, and then the best of each part.
        """
        left = _QUESTIONS_TO_CALIBRATE_ON
        for gold, decoded in held_out:
            places = self.candidates.places(gold.texts.tolist())
            rows = np.flatnonzero(places >= 0)
            rows = rows[:: max(1, len(rows) // max(left, 1))][:left]
            left -= len(rows)
            for some, lexical, dense in self._parts(decoded, rows):
                parts = [lexical, np.zeros_like(lexical) if dense is None else dense]
                fused = (
                    np.maximum(*map(_as_shares_of_the_lead, parts))
                    if dense is not None
                    else lexical + 0
                )
                fused[np.arange(len(some)), places[some]] = np.inf
                pool = _best(fused)
                scores = np.stack([np.take_along_axis(own, pool, 1) for own in parts], 2).astype(
                    float
                )
                yield scores, self._matches(decoded.terms.match_factors[some], lexical, dense)


def _ids(answers: Any) -> Array:
    """Never negative, which padding is."""
    return (keys_of(list(map(key_of, answers))) >> np.uint64(1)).astype(np.int64)


def _as_shares_of_the_lead(scores: Array) -> Array:
    centred = scores - scores.mean(axis=1, keepdims=True)
    return centred / (centred.max(axis=1, keepdims=True) + 1e-9)


def _best(scores: Array) -> Array:
    """The places of each row's highest scores, in order. Of equals, the earlier comes first."""
    count = min(limits.RANKED, scores.shape[1])
    best = np.empty((len(scores), count), np.int64)
    for own, row in zip(best, scores, strict=True):
        least = np.partition(row, -count)[-count]
        places = np.append(np.flatnonzero(row > least), np.flatnonzero(row == least)[:count])
        own[:] = places[np.argsort(-row[places], kind="stable")[:count]]
    return best


def _ranked(scores: Array, matches: Array) -> tuple[Array, Array]:
    """Return the best candidates, and their probabilities, which add up to a row's match."""
    best = _best(scores)
    probabilities = matches[:, None] * softmax(np.take_along_axis(scores, best, 1))
    return np.where(matches[:, None] > 0, best, _NO_ANSWER), probabilities


def _cells_at(cells: list[str], places: Array) -> list[str]:
    return ["" if place == _NO_ANSWER else cells[place] for place in places.tolist()]
