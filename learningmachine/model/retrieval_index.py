"""Give a retrieval model its candidates, their vectors, and its pairs their negatives."""

import logging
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
_TIMED = 32


def retrieval_of(processor: Processor) -> Retrieval | None:
    """Its problem, if that is retrieval."""
    return next((own for own in processor.problems.values() if isinstance(own, Retrieval)), None)


def with_candidates(processor: Processor, stored: dict[str, Any]) -> Processor:
    """The processor that searches these."""
    problem = retrieval_of(processor)
    assert problem
    problem = problem.among(stored, blended=bool(processor.readers))
    return replace(processor, problems={problem.name: problem})


def for_candidates(cfg: DataSection) -> DataSection:
    """`data.columns` is about the pairs. A table of candidates has its header."""
    return replace(cfg, columns=None, skip_header=False, sentence_column=None)


def read_candidates(source: Source, cfg: DataSection, column: str) -> dict[str, Any]:
    """A table of candidates."""
    cfg = for_candidates(cfg)

    def tables() -> Iterator[Table]:
        for table in read_tables(source, cfg, Wanted([column], [], False)):
            Mistakes(table.mistakes({})).raise_any()
            yield table

    stored, rows = candidates_in(tables(), column, name_of(source), with_others=True)
    if spare := rows - len(stored["texts"]):
        log.warning(
            "%s: left out %s whose %s is empty, or is that of an earlier row.",
            *(name_of(source), counted(spare, "row"), quoted(column)),
        )
    return stored


def candidates_in(
    tables: Iterable[Table], column: str, where: str, *, with_others: bool
) -> tuple[dict[str, Any], int]:
    """The distinct texts of a column, each with the other cells of its first row; and the rows."""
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
        rows, own = rows + len(table), find_column(table.header, column, where)
        named = replace(table.take(new), header=distinct_names(list(map(str.strip, table.header))))
        for place, name in enumerate(named.header if with_others else []):
            if place != own and name:
                cells = replace(named, header=[name], columns=[named.columns[place]]).texts(name)
                others[name] += [""] * (before - len(others[name])) + cells
    if not texts:
        raise UserError(f"{where}: column {quoted(column)} holds no candidate. Add some.")
    others = {name: cells + [""] * (len(texts) - len(cells)) for name, cells in others.items()}
    return {"texts": list(texts.values()), "others": others}, rows


def right_answers(problem: Retrieval, chunks: Iterable[Rows]) -> dict[str, list[str]]:
    """Those of each question."""
    answers: dict[str, dict[str, None]] = defaultdict(dict)
    for rows in chunks:
        for question, answer in zip(problem.questions(rows), problem.gold(rows).texts, strict=True):
            answers[question][answer] = None
    return {question: list(filter(None, own)) for question, own in answers.items()}


def with_negatives(
    problem: Retrieval, chunks: Iterable[Rows], answers: dict[str, list[str]]
) -> Iterator[Rows]:
    """The rows that have an answer, each with a hard negative and all its question's answers."""
    for rows in chunks:
        if len(rows := rows[np.flatnonzero(problem.labelled(rows))]):
            right = [answers[question] for question in problem.questions(rows)]
            table = rows.table.with_columns({NEGATIVE: problem.hard_negatives(rows, right)})
            yield replace(rows, table=table.with_columns({RIGHT_ANSWERS: right}))


def indexed(model: Model) -> Model:
    """The model with the vectors that its weights now give its candidates, if it has any."""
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
    """Roughly, from a few of the candidates. A model that has none takes no time."""
    if not (problem := retrieval_of(model.processor)):
        return 0
    texts = problem.candidates.texts
    some = texts[:: -(-len(texts) // (_TIMED if model.processor.readers else 100 * _TIMED))]
    few = with_candidates(model.processor, {"texts": some, "others": {}})
    model, began = replace(model, processor=few), time.perf_counter()
    if few.readers:  # without the nonsense, whose cost does not grow with the candidates
        model = _with_vectors(model, _unit_vectors(model, problem.as_rows(some)), None)
    model.answer(problem.as_rows(some[:1]), PredictOptions())
    return (time.perf_counter() - began) * len(texts) / len(some)


def searching(model: Model, source: Source | None, cfg: DataSection) -> Model:
    """The model with other candidates in place of its own, if any are given."""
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
    return indexed(replace(model, processor=with_candidates(model.processor, stored)))


def index_of(model: Model) -> Arrays:
    """What is stored of the candidates beside the weights."""
    problem = retrieval_of(model.processor)
    if not problem or problem.vectors is None:
        return {}
    stored = {_VECTORS: problem.vectors}
    if problem.nonsense_level is not None:
        stored[_NONSENSE_LEVEL] = np.array([problem.nonsense_level])
    return stored


def with_index(model: Model, stored: Arrays) -> Model:
    """The model with the candidates' vectors that are among some arrays, or else with none."""
    level = stored[_NONSENSE_LEVEL].item() if _NONSENSE_LEVEL in stored else None
    return _with_vectors(model, stored.get(_VECTORS), level)


def _with_vectors(model: Model, vectors: Array | None, level: float | None) -> Model:
    if not (problem := retrieval_of(model.processor)):
        return model
    if vectors is not None and len(vectors) != len(problem.candidates):
        raise ValueError("the candidates and their vectors differ in number")
    problems = {problem.name: problem.with_vectors(vectors, level)}
    return replace(model, processor=replace(model.processor, problems=problems))
