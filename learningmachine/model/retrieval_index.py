"""The index of a retrieval model: its candidates, their vectors, and hard negatives."""

import logging
import math
import time
from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import replace
from typing import Any

import numpy as np

from learningmachine import limits
from learningmachine.config.sections import DataSection
from learningmachine.console import progress_bar
from learningmachine.data.arrays import Array, Arrays, unit_rows
from learningmachine.data.formats.sheet import Wanted
from learningmachine.data.rows import Rows
from learningmachine.data.tables.reader import Source, name_of, read_tables
from learningmachine.data.tables.table import Table, distinct_names, find_column
from learningmachine.errors import Mistakes, UserError, counted, quoted
from learningmachine.model.model import Model
from learningmachine.model.processor import Processor
from learningmachine.problems.candidates import key_of
from learningmachine.problems.match_probability import NONSENSE, nonsense_level
from learningmachine.problems.problem import PredictOptions
from learningmachine.problems.retrieval import NEGATIVE, RIGHT_ANSWERS, Retrieval

log = logging.getLogger(__name__)

_VECTORS, _NONSENSE_LEVEL = "candidates.vectors", "candidates.nonsense_level"
_CANDIDATES_TIMED = 32


def retrieval_of(processor: Processor) -> Retrieval | None:
    """Return the processor's retrieval problem, or None if it has another kind."""
    return next((p for p in processor.problems.values() if isinstance(p, Retrieval)), None)


def with_candidates(processor: Processor, stored: dict[str, Any]) -> Processor:
    """Return the processor that searches the `stored` candidates."""
    problem = retrieval_of(processor)
    assert problem
    problem = problem.among(stored, blended=bool(processor.readers))
    return replace(processor, problems={problem.name: problem})


def candidate_settings(cfg: DataSection) -> DataSection:
    """Return the settings for reading candidates, without those that describe the pairs' file."""
    return replace(cfg, columns=None, skip_header=False, sentence_column=None)


def read_candidates(source: Source, cfg: DataSection, column: str) -> dict[str, Any]:
    """Read a table of candidates, and return it in the form that is stored."""
    cfg = candidate_settings(cfg)

    def tables() -> Iterator[Table]:
        for table in read_tables(source, cfg, Wanted([column], [], False)):
            Mistakes(table.mistakes({})).raise_any()
            yield table

    stored, rows = collect_candidates(tables(), column, name_of(source), with_others=True)
    if left_out := rows - len(stored["texts"]):
        log.warning(
            "%s: left out %s whose %s is empty, or is that of an earlier row.",
            *(name_of(source), counted(left_out, "row"), quoted(column)),
        )
    return stored


def collect_candidates(
    tables: Iterable[Table], column: str, where: str, *, with_others: bool
) -> tuple[dict[str, Any], int]:
    """Return the distinct texts of a column as candidates, and the number of rows read.

    `with_others` keeps the other cells of each text's first row.
    """
    texts: dict[str, str] = {}
    others: dict[str, list[str]] = defaultdict(list)
    rows = characters = 0
    for table in tables:
        before, new = len(texts), []
        for row, text in enumerate(table.texts(column)):
            if (key := key_of(text)) and key not in texts:
                texts[key] = text
                new.append(row)
                characters += len(text)
        if len(texts) > limits.CANDIDATES or characters > limits.CHARACTERS_IN_MEMORY:
            raise UserError(
                f"{where}: an exact search serves {limits.CANDIDATES:,} candidates and"
                f" {limits.CHARACTERS_IN_MEMORY:,} characters at most. For more, write their"
                " vectors with `embed --as-candidates`, and index those with a library such as"
                " FAISS."
            )
        rows, text_place = rows + len(table), find_column(table.header, column, where)
        named = replace(table.take(new), header=distinct_names(list(map(str.strip, table.header))))
        for place, name in enumerate(named.header if with_others else []):
            if place != text_place and name:
                cells = replace(named, header=[name], columns=[named.columns[place]]).texts(name)
                others[name] += [""] * (before - len(others[name])) + cells
    if not texts:
        raise UserError(f"{where}: column {quoted(column)} holds no candidate. Add some.")
    others = {name: cells + [""] * (len(texts) - len(cells)) for name, cells in others.items()}
    return {"texts": list(texts.values()), "others": others}, rows


def right_answers(problem: Retrieval, chunks: Iterable[Rows]) -> dict[str, list[str]]:
    """Return the distinct right answers to each question."""
    answers: dict[str, dict[str, None]] = defaultdict(dict)
    for rows in chunks:
        for question, answer in zip(problem.questions(rows), problem.gold(rows).texts, strict=True):
            answers[question][answer] = None
    return {question: list(filter(None, texts)) for question, texts in answers.items()}


def with_negatives(
    problem: Retrieval, chunks: Iterable[Rows], answers: dict[str, list[str]]
) -> Iterator[Rows]:
    """Yield the labelled rows, each with a hard negative and all answers to its question."""
    for rows in chunks:
        rows = rows[np.flatnonzero(problem.labelled(rows))]
        if len(rows):
            right = [answers[question] for question in problem.questions(rows)]
            table = rows.table.with_columns({NEGATIVE: problem.hard_negatives(rows, right)})
            yield replace(rows, table=table.with_columns({RIGHT_ANSWERS: right}))


def build_index(model: Model) -> Model:
    """Return the model with its candidates embedded by its current weights, if it has any."""
    if not ((problem := retrieval_of(model.processor)) and model.processor.readers):
        return model
    vectors, level = _candidate_vectors(model, problem), None
    if problem.checks_match:
        level = nonsense_level(_unit_vectors(model, problem.as_questions(NONSENSE)), vectors)
    return _with_vectors(model, vectors, level)


def _candidate_vectors(model: Model, problem: Retrieval) -> Array:
    parts, candidates = [], problem.candidates
    with progress_bar(total=len(candidates), unit="candidate") as bar:
        for texts in candidates.in_chunks():
            parts.append(_unit_vectors(model, problem.as_rows(texts)))
            bar.update(len(texts))
    return np.concatenate(parts)


def _unit_vectors(model: Model, rows: Rows) -> Array:
    vectors = model.vectors(rows)
    assert vectors is not None
    return unit_rows(vectors)


def seconds_to_index(model: Model) -> float:
    """Estimate how long indexing takes, by timing a sample of the candidates."""
    if not (problem := retrieval_of(model.processor)):
        return 0
    texts = problem.candidates.texts
    count = _CANDIDATES_TIMED if model.processor.readers else 100 * _CANDIDATES_TIMED
    sample = texts[:: math.ceil(len(texts) / count)]
    processor = with_candidates(model.processor, {"texts": sample, "others": {}})
    model, began = replace(model, processor=processor), time.perf_counter()
    if processor.readers:  # without the nonsense, whose cost does not grow with the candidates
        model = _with_vectors(model, _unit_vectors(model, problem.as_rows(sample)), None)
    model.answer(problem.as_rows(sample[:1]), PredictOptions())
    return (time.perf_counter() - began) * len(texts) / len(sample)


def with_candidates_from(model: Model, source: Source | None, cfg: DataSection) -> Model:
    """Return the model that searches the candidates in `source`. With none, it is unchanged."""
    if source is None:
        return model
    if not (problem := retrieval_of(model.processor)):
        raise UserError(
            "candidates are for retrieval, which this model does not do. Leave them out."
        )
    stored = read_candidates(source, cfg, problem.column)
    if problem.min_precision and stored["texts"] != problem.candidates.texts:
        log.warning(
            "%s: `min_precision` was measured among other candidates, and may not hold among these."
            " Check it with `test --candidates`.",
            name_of(source),
        )
    return build_index(replace(model, processor=with_candidates(model.processor, stored)))


def index_arrays(model: Model) -> Arrays:
    """Return the arrays of the index, which are stored beside the weights."""
    problem = retrieval_of(model.processor)
    if not problem or problem.vectors is None:
        return {}
    stored = {_VECTORS: problem.vectors}
    if problem.nonsense_level is not None:
        stored[_NONSENSE_LEVEL] = np.array([problem.nonsense_level])
    return stored


def with_index(model: Model, stored: Arrays) -> Model:
    """Return the model with the index in the `stored` arrays, or with none if they lack it."""
    level = stored[_NONSENSE_LEVEL].item() if _NONSENSE_LEVEL in stored else None
    return _with_vectors(model, stored.get(_VECTORS), level)


def _with_vectors(model: Model, vectors: Array | None, level: float | None) -> Model:
    if not (problem := retrieval_of(model.processor)):
        return model
    if vectors is not None and len(vectors) != len(problem.candidates):
        raise ValueError("the candidates and their vectors differ in number")
    problems = {problem.name: problem.with_vectors(vectors, level)}
    return replace(model, processor=replace(model.processor, problems=problems))
