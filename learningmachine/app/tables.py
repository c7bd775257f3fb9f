"""The jobs that show a table, and find and edit its themes."""

import heapq
import re
from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from learningmachine.api.themes import NGRAMS, themes
from learningmachine.app.folder import Folder, free_path, stem_of
from learningmachine.app.jobs import tell
from learningmachine.config.sections import DataSection
from learningmachine.data.formats.excel import sheet_names
from learningmachine.data.formats.sheet import Request, Wanted
from learningmachine.data.tables.cells import as_text
from learningmachine.data.tables.reader import extension_of, read_tables
from learningmachine.data.tables.table import Table, fold
from learningmachine.data.tables.writer import write_file
from learningmachine.errors import Mistakes, UserError
from learningmachine.inspection.columns import Column
from learningmachine.inspection.layouts import detect_layout
from learningmachine.inspection.nesting import find_rows, keys_in
from learningmachine.inspection.text_column import find_text_column
from learningmachine.permissions import as_private_as
from learningmachine.themes.discovery import NO_TEXT

_ANY_COLUMNS = Wanted([], [], False)
_ROWS_SHOWN, _CHARACTERS_SHOWN, _ROWS_TO_GUESS_BY = 20, 300, 500
_TYPICAL_SHOWN, _UNTYPICAL_SHOWN = 3, 2
_NAMES_A_TARGET = re.compile(
    r"(labels?|target|class|category|intent|sentiment|theme|topic|tags?|rating|score|spans|entit.*)"
)


def shown(table: Table, rows: int = _ROWS_SHOWN) -> dict[str, Any]:
    """Return a table's `header` and its first `rows`, as texts that fit a page."""
    columns = [[cut(as_text(cell)) for cell in cells[:rows]] for cells in table.columns]
    return {"header": [n.strip() for n in table.header], "rows": list(zip(*columns, strict=True))}


def cut(text: str) -> str:
    """Return the start of a long text."""
    return text if len(text) <= _CHARACTERS_SHOWN else f"{text[:_CHARACTERS_SHOWN]}…"


def first_rows(path: Path, settings: DataSection) -> Table:
    """Return the first chunk of a table, with whatever columns it has."""
    wanted = Wanted([], list(settings.columns), True) if settings.columns else _ANY_COLUMNS
    return next(read_tables(path, settings, wanted))


def preview(folder: Folder, table: str, reading: Sequence[str] = ()) -> dict[str, Any]:
    """Return a table's first rows and its sheets, with a guess at its target and its text."""
    path, keys, sheets = folder.inside(table), folder.reading(reading), []
    if extension_of(path) == "xlsx":
        sheets = sheet_names(path, Request(table, "xlsx", DataSection(), _ANY_COLUMNS))
        keys = {"sheet": sheets[0]} | keys
    settings = DataSection(**detect_layout(path, DataSection(**keys), ["label"]) | keys)
    # Where the rows of nested JSON lie depends on which key is the target.
    inner = [key for key in keys_in(path, settings) if _NAMES_A_TARGET.fullmatch(fold(key))]
    nesting = find_rows(path, settings, inner[:1] or ["label"])
    first = first_rows(nesting.sets["train"], replace(settings, **nesting.keys))
    Mistakes(first.mistakes({}) if not len(first) else []).raise_any()
    cells = {
        name.strip(): [as_text(cell) for cell in column[:_ROWS_TO_GUESS_BY]]
        for name, column in zip(first.header, first.columns, strict=True)
    }
    text = max(cells, key=lambda name: sum(map(len, cells[name])), default=None)
    target = _likely_target(cells, text) or next((key for key in inner if key not in cells), None)
    return shown(first) | {"sheets": sheets, "text": text, "target": target}


def _likely_target(cells: dict[str, list[str]], text: str | None) -> str | None:
    """Return a column that is named like a target, or else the last whose values recur."""
    filled = {name: list(filter(None, column)) for name, column in cells.items()}
    named = [name for name in cells if _NAMES_A_TARGET.fullmatch(fold(name)) and filled[name]]
    recurring = [n for n, own in filled.items() if n != text and 0 < len(set(own)) <= len(own) / 2]
    recurring = [name for name in recurring if not Column(name, cells[name]).is_named_as_id]
    return next(iter(named or recurring[::-1]), None)


def find_themes(
    folder: Folder,
    table: str,
    reading: Sequence[str] = (),
    column: str | None = None,
    count: int | None = None,
    *,
    by_spelling: bool = False,
    asks_llm: bool = False,
) -> str:
    """Write a table with a theme for each row, and return its name."""
    path = folder.inside(table)
    folder.reading(reading)
    tell(table=table)
    out = free_path(path.with_name(f"{stem_of(path)}.themes.tsv"))
    model, llm = NGRAMS if by_spelling else None, folder.llm if asks_llm else None
    themes(path, out, count=count, input_column=column, model=model, ask_llm=llm, overrides=reading)
    return folder.name_of(out)


def read_themes(folder: Folder, table: str, column: str | None = None) -> dict[str, Any]:
    """Return the themes in a table that `themes` wrote, with their most and least typical texts."""
    path = folder.inside(table)
    column = column or find_text_column(path, DataSection(), "theme")
    members, sizes = defaultdict[str, dict[str, float]](dict), Counter[str]()
    for part in read_tables(
        path, DataSection(), Wanted([column, "theme", "typicality"], [], False)
    ):
        names, ranks = part.texts("theme"), part.numbers("typicality")[0].tolist()
        sizes.update(names)
        for name, text, rank in zip(names, part.inputs(column), ranks, strict=True):
            members[name][text] = rank
    found = []
    for name, rows in sizes.most_common():
        if name and name != NO_TEXT:
            texts = members[name]
            typical = heapq.nlargest(_TYPICAL_SHOWN, texts, key=texts.__getitem__)
            rest = (text for text in texts if text not in typical)
            least = heapq.nsmallest(_UNTYPICAL_SHOWN, rest, key=texts.__getitem__)
            examples = {"typical": list(map(cut, typical)), "untypical": list(map(cut, least))}
            found.append({"name": name, "rows": rows} | examples)
    return {"column": column, "themes": found}


def rename_themes(folder: Folder, table: str, names: dict[str, str]) -> str:
    """Write a copy of a table with its themes renamed, and return its name.

    Two themes with one new name are merged. The rows of a theme that is left out get none.
    """
    path = folder.inside(table)
    if len(set(filter(None, map(str.strip, names.values())))) < 2:
        raise UserError("Keep two themes or more, since a model chooses between them.")
    renamed = (
        part.with_cells("theme", [names.get(old, "").strip() for old in part.texts("theme")])
        for part in read_tables(path, DataSection(), Wanted(["theme"], [], False))
    )
    with as_private_as([path]):
        write_file(renamed, out := free_path(path))
    return folder.name_of(out)
