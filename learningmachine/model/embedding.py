"""Turn rows into vectors, with a model that has an embedding for a whole text."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from learningmachine.config.sections import DataSection, columns_of
from learningmachine.data.arrays import Array
from learningmachine.data.formats.sheet import Wanted
from learningmachine.data.rows import Rows
from learningmachine.data.tables.reader import Source
from learningmachine.data.tables.table import Table
from learningmachine.errors import UserError
from learningmachine.model.corpus import read_inputs
from learningmachine.model.model import Model
from learningmachine.model.retrieval_index import candidate_settings, retrieval_of


def _find_embedder(model: Model) -> tuple[Model, int] | None:
    """Return the first member that embeds whole texts, and the width of its vectors."""
    for member in model.members:
        inputs = member.processor.inputs
        columns = columns_of(inputs)
        blank = Rows.parse(Table("", columns, [[""] for _ in columns], [0]), inputs)[0]
        if (vectors := member.vectors(blank)) is not None:
            return member, vectors.shape[1]
    return None


def embed(
    model: Model, source: Source, cfg: DataSection, *, as_candidates: bool = False
) -> Iterator[tuple[Table, Array]]:
    """Yield the rows and their vectors, a chunk at a time."""
    if not (embedder := _find_embedder(model)):
        raise UserError(
            "this model has no vector for a whole text. A classifier, regressor or retriever has"
            " one, unless it is linear, as the default is, or `bm25`, or an export from before"
            " `embed`. Train with `template: ngram_bag` or `pretrained_frozen`, or export it again."
        )
    member, width = embedder
    wanted, inputs = member.processor.wanted(labels=False), member.processor.inputs
    problem = retrieval_of(member.processor) if as_candidates else None
    if as_candidates and not problem:
        raise UserError("only retrieval has candidates. Embed these rows as they are.")
    if problem:
        wanted, cfg = Wanted([problem.column], [], False), candidate_settings(cfg)
        inputs = {problem.input: replace(inputs[problem.input], column=problem.column)}
    for rows in read_inputs(source, cfg, wanted, inputs):
        parsed = problem.as_rows(rows.table.texts(problem.column)) if problem else rows
        vectors = member.vectors(parsed) if len(rows) else None
        yield rows.table, np.empty((0, width), np.float32) if vectors is None else vectors
