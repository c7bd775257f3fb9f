"""Find the column of texts in a table that has no config."""

from pathlib import Path

from learningmachine.config.sections import DataSection
from learningmachine.data.formats.sheet import Wanted
from learningmachine.data.tables.cells import as_text
from learningmachine.data.tables.reader import read_tables
from learningmachine.data.tables.table import fold
from learningmachine.errors import Mistakes, UserError
from learningmachine.inspection.columns import Column

_ROWS_TO_CHOOSE_BY = 200


def find_text_column(path: Path, settings: DataSection, target: str) -> str:
    """Return the column with the most words."""
    try:  # a target that is there shows which line is the header
        table = next(read_tables(path, settings, Wanted([], [target], True)))
    except UserError:
        table = next(read_tables(path, settings, Wanted([], [target], False)))
    Mistakes(table.mistakes({}) if not len(table) else []).raise_any()
    sizes = {}
    for name, cells in zip(table.header, table.columns, strict=False):
        if fold(name) != fold(target):
            texts = list(map(as_text, cells[:_ROWS_TO_CHOOSE_BY]))
            sizes[name.strip()] = (
                Column(name, texts).mean_words * sum(map(bool, texts)),
                sum(map(len, texts)),
            )
    if not sizes:
        raise UserError(f"{path}: it has no column but the target. Name another with --target.")
    return max(sizes, key=sizes.__getitem__)
