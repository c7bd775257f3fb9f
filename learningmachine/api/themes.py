"""`themes`: sort texts that have no labels into named groups."""

import importlib.util
import logging
from collections.abc import Iterator, Sequence
from contextlib import ExitStack
from pathlib import Path

import numpy as np

from learningmachine.api.encoders import open_encoder
from learningmachine.api.inference import embed
from learningmachine.api.reports import check_page
from learningmachine.config.loader import data_keys_from_overrides
from learningmachine.config.sections import DataSection
from learningmachine.data.arrays import Array, unit_rows
from learningmachine.data.formats.sheet import Wanted
from learningmachine.data.tables.reader import STANDARD_STREAM, check_fits_in_memory, read_tables
from learningmachine.data.tables.table import Table
from learningmachine.data.tables.writer import check_cells, check_table_format, write_file
from learningmachine.data.text.tokenizers import is_english
from learningmachine.errors import Mistakes, UserError, argument, located, quoted
from learningmachine.files import atomic
from learningmachine.inspection.text_column import find_text_column
from learningmachine.llm.settings import AskLLM
from learningmachine.permissions import as_private_as
from learningmachine.reports.page import themes_page
from learningmachine.storage.outputs import check_output
from learningmachine.storage.row_sources import row_sources
from learningmachine.themes.discovery import Theme, Themes, Vectorizer, find_themes
from learningmachine.themes.llm_names import Namer
from learningmachine.themes.ngram_vectors import NGramVectors

log = logging.getLogger(__name__)

NGRAMS = "ngrams"
_ENGLISH = "sentence-transformers/all-MiniLM-L6-v2", 90
_MULTILINGUAL = "sentence-transformers/paraphrase-multilingual-MiniLM-L12-v2", 470
_TEXTS_TO_JUDGE, _CHARACTERS_READ = 500, 2000
_WEIGHT_OF_SPELLING = 0.6  # n-grams know the terms of a trade that the encoder does not


def themes(
    data: Path,
    out: Path,
    *,
    count: int | None = None,
    input_column: str | None = None,
    page: Path | None = None,
    model: str | None = None,
    ask_llm: AskLLM | None = None,
    overrides: Sequence[str] = (),
    force: bool = False,
    raw: bool = False,
) -> list[Theme]:
    """Write a table's rows with a theme each, and return the themes from the largest on.

    Args:
        data: The table of texts.
        out: The table to write.
        count: The number of themes. By default, as many as a person can read through.
        input_column: The column of texts. By default, the one with the most words.
        page: A web page to write, with each theme's typical and borderline texts.
        model: An encoder's name or folder, or `ngrams` for none. By default it suits the language.
        ask_llm: An LLM to write the names, which gets some texts of each theme.
        overrides: Changes to the keys under `data`, spelt as for `--set`.
        force: Replace `out`, in which a person may have worked.
        raw: Leave the cells of a CSV file that a spreadsheet would run.
    """
    if str(data) == STANDARD_STREAM:
        raise UserError("`themes` reads its rows twice, which stdin cannot give. Name a file.")
    check_table_format(out, has_spans=False)
    check_output(out, [data], replace=force)
    if page:
        check_page(page, [data])
    with located(argument("ask_llm")):
        namer = ask_llm and Namer(ask_llm)
    settings = DataSection(**data_keys_from_overrides(overrides))
    column = input_column or find_text_column(data, settings, "theme")
    wanted = Wanted([column], [], False)
    check_fits_in_memory(data, settings, wanted, "themes", "Draw a sample.")
    tables = list(read_tables(data, settings, wanted))
    Mistakes([mistake for table in tables for mistake in table.mistakes({})]).raise_any()
    check_cells(tables, out)
    texts = [text.lstrip()[:_CHARACTERS_READ] for table in tables for text in table.inputs(column)]
    log.info("The texts are in column %s.", quoted(column))
    with as_private_as(row_sources([data])):
        vectors_of = _vectorizer(model, texts)
        with located(str(data)):
            found = find_themes(texts, vectors_of, count)
        found = namer.rename(found) if namer else found
        check_output(out, [data], replace=force)  # another command may have written it meanwhile
        with ExitStack() as stack:  # so that a full disk leaves neither file without the other
            if page:
                html = themes_page(data.name, found.themes)
                stack.enter_context(atomic(page)).write_text(html, encoding="utf-8", newline="")
            write_file(_with_themes(tables, found), out, raw=raw)
    return found.themes


def _vectorizer(model: str | None, texts: Sequence[str]) -> Vectorizer:
    if model is None and not importlib.util.find_spec("transformers"):
        log.info(
            "The texts are compared by their spelling. To compare their meaning, run"
            " `pip install 'learningmachine[transformers]'`."
        )
        model = NGRAMS
    if model == NGRAMS:
        return NGramVectors()
    if model is None:
        sample = sorted(set(texts))
        sample = sample[:: max(1, len(sample) // _TEXTS_TO_JUDGE)]
        model, megabytes = _ENGLISH if is_english(sample) else _MULTILINGUAL
        log.info("The encoder is %s, which downloads %d MB at first use.", model, megabytes)
    encoder, spelling_of = open_encoder(Path(model), None, input_column="text"), NGramVectors()

    def vectors_of(some: Sequence[str]) -> Array:
        rows = [{"text": text} for text in some]
        meanings = unit_rows(np.concatenate([vectors for _, vectors in embed(encoder, rows)]))
        return np.hstack([meanings, _WEIGHT_OF_SPELLING * spelling_of(some)])

    return vectors_of


def _with_themes(tables: list[Table], found: Themes) -> Iterator[Table]:
    start = 0
    for table in tables:
        rows = slice(start, start := start + len(table))
        yield table.with_columns(
            {"theme": found.of_rows[rows], "typicality": found.typicality[rows]}
        )
