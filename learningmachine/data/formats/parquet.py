"""Parquet files."""

import json
import re
from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any
from urllib.parse import unquote

from learningmachine.data.formats.sheet import Request, Sheet
from learningmachine.data.tables.cells import as_text, for_json
from learningmachine.data.tables.table import StoredCells, Table, distinct_names, fold
from learningmachine.errors import UserError, import_extra
from learningmachine.files import scratch_folder, visible_files

_ROWS_AT_ONCE = 8192
_MAGIC = b"PAR1"
_NO_PARTITION = "__HIVE_DEFAULT_PARTITION__"
# A date past the year 9999, text that is not UTF-8, a time zone that is not known.
_CONVERSION_ERRORS = (OverflowError, ValueError, KeyError, NotImplementedError)


def import_pyarrow() -> Any:
    """Import pyarrow with its Parquet module, or say how to install it."""
    import_extra("pyarrow.parquet", "tables", "A .parquet file")
    return import_extra("pyarrow", "tables", "A .parquet file")


def read_parquet(path: Path, request: Request) -> Sheet:
    """Read a Parquet file. Its rows are numbered from 1, in place of lines."""
    arrow = import_pyarrow()
    fault = UserError(f"{request.source}: this is no whole Parquet file. Write it again.")
    path.stat()  # so that a missing file is reported as one
    try:
        # In nanoseconds, Spark's timestamps would wrap around outside the years 1677 to 2262.
        file = arrow.parquet.ParquetFile(path, coerce_int96_timestamp_unit="us")
    except arrow.ArrowException:
        raise fault from None

    header = file.schema_arrow.names
    targets = request.wanted.folded_targets
    class_ids = targets & _class_labels(file.schema_arrow).keys()
    is_copied = not (request.wanted.labels_required or request.settings.sentence_column)
    batches: list[Any] = []

    def take_arrays(count: int) -> list[Any]:
        waiting = arrow.Table.from_batches(batches, file.schema_arrow)
        batches[:] = waiting[count:].to_batches() if count < len(waiting) else []
        return list(waiting[:count].columns)

    def rows() -> Iterator[tuple[Any, ...]]:
        try:
            for batch in file.iter_batches(_ROWS_AT_ONCE):
                if is_copied:
                    batches.append(batch)
                columns = [
                    list(map(_blank_negative_ids, cells)) if fold(name) in class_ids else cells
                    for name, cells in zip(header, map(cells_of, batch.columns), strict=True)
                ]
                yield from zip(*columns, strict=True)
        except (arrow.ArrowException, OSError):
            raise fault from None

    records = enumerate(map(list, rows()), 1)
    return Sheet(header, records, take_arrays=take_arrays if is_copied else None)


def parquet_parts(folder: Path) -> list[Path]:
    """Return in order the parts of a folder that Spark, Ray or Arrow wrote, or [] for any other."""
    paths = (path.relative_to(folder) for path in visible_files(folder))
    # Names such as _SUCCESS and _temporary hold no rows, but a partition may start with _ too.
    paths = (p for p in paths if not any(n[0] == "_" and "=" not in n for n in p.parts))
    parts = sorted(paths, key=_natural_order)
    others = [part for part in parts if part.suffix.lower() != ".parquet"]
    if 2 * len(others) > len(parts):
        return []
    others += [path for path in folder.rglob("*") if path.is_symlink() and path.is_dir()]
    if parts and others:
        raise UserError(
            f"{folder}: beside its Parquet parts it holds {others[0].name}, which is no part."
            f" Move that, or name the parts by a pattern, such as {folder / '*.parquet'}."
        )
    if parts and (folder / "_delta_log").is_dir():
        raise UserError(
            f"{folder}: this is a Delta table, whose files also hold deleted rows. Write it as"
            " plain Parquet, or predict with `learningmachine.spark`."
        )
    return [folder / part for part in parts]


def read_parquet_part(path: Path, folder: Path, request: Request) -> Sheet:
    """Read a part of a folder. Folders such as `lang=en` above it give it further columns."""
    sheet = read_parquet(path, request)
    pairs = (name.partition("=") for name in path.relative_to(folder).parts[:-1] if "=" in name)
    values = {
        unquote(key): None if text == _NO_PARTITION else unquote(text) for key, _, text in pairs
    }
    added = {key: value for key, value in values.items() if key not in sheet.header}
    records: Any = sheet.records
    longer = ((line, [*cells, *added.values()]) for line, cells in records)
    return replace(sheet, header=[*sheet.header, *added], records=longer)


def _natural_order(path: Path) -> list[Any]:
    """Return a key that puts part-2 before part-10."""
    pieces = re.split(r"([0-9]+)", path.as_posix())
    return [int(piece) if place % 2 else piece for place, piece in enumerate(pieces)]


def class_names(path: Path, column: str) -> list[str] | None:
    """Return the names that Hugging Face's `ClassLabel` gives to a column's ids.

    It is None for any other column or file, and for names that a target's `names` cannot be:
    numbers, blanks and repeats.
    """
    if not path.is_file():  # a look into a pipe would use its rows up
        return None
    names = None
    with suppress(OSError), path.open("rb") as file:  # reading the rows says what is wrong
        if file.read(len(_MAGIC)) == _MAGIC:
            arrow = import_pyarrow()
            with suppress(arrow.ArrowException):
                names = _class_labels(arrow.parquet.read_schema(path)).get(fold(column))
    return names if _can_be_names(names) else None


def _can_be_names(names: Any) -> bool:
    if not names or not isinstance(names, list):
        return False
    are_words = all(isinstance(n, str) and n.strip() and not n.isdecimal() for n in names)
    return are_words and len(set(names)) == len(names)


def _class_labels(schema: Any) -> dict[str, Any]:
    """Return the `names` of each column of `ClassLabel`s or lists of them, by its folded name."""
    try:
        features = dict(json.loads(schema.metadata[b"huggingface"])["info"]["features"])
    except (KeyError, TypeError, ValueError, RecursionError):
        return {}
    names_by_column = {}
    for column, feature in features.items():
        match feature:
            case {"feature": item} | [item]:  # Sequence, List, LargeList, or a plain list
                feature = item
        if isinstance(feature, dict) and feature.get("_type") == "ClassLabel":
            names_by_column[fold(str(column))] = feature.get("names")
    return names_by_column


def _blank_negative_ids(cell: Any) -> Any:
    """Return a cell of class ids, or None if it has the negative id that stands for no label."""
    ids = cell if isinstance(cell, list) else [cell]
    return None if any(type(number) is int and number < 0 for number in ids) else cell


def cells_of(column: Any) -> list[Any]:
    """Return an Arrow array's values. Any that Python cannot hold is given as it is stored."""
    try:
        cells = column.to_pylist()
    except _CONVERSION_ERRORS:
        cells = list(map(_scalar_value, column))
    if column.type in ("string", "large_string"):
        return cells
    # pandas writes a missing number as NaN, which is unequal to itself.
    return [cell if cell == cell else None for cell in cells]


def _scalar_value(scalar: Any) -> Any:
    with suppress(*_CONVERSION_ERRORS):
        return scalar.as_py()
    arrow = import_pyarrow()
    if isinstance(scalar, arrow.StringScalar):  # which is not UTF-8
        return scalar.as_buffer().to_pybytes()
    if isinstance(scalar, arrow.ListScalar):
        return cells_of(scalar.values)
    if isinstance(scalar, arrow.StructScalar):
        names = distinct_names([field.name for field in scalar.type])
        return {name: _scalar_value(scalar[place]) for place, name in enumerate(names)}
    return _scalar_value(scalar.value) if isinstance(scalar.value, arrow.Scalar) else scalar.value


def write_parquet(tables: Iterable[Table], path: Path) -> None:
    """Write tables as one file. Column types are known only at the end, so chunks wait on disk."""
    arrow = import_pyarrow()
    with scratch_folder(path.parent) as folder:
        parts, schemas, exact_columns = [], [], set()
        for number, table in enumerate(tables):
            named = dict(zip(distinct_names(table.header), table.columns, strict=True))
            chunk = arrow.table({name: _to_arrow(arrow, cells) for name, cells in named.items()})
            integers = (f.name for f in chunk.schema if arrow.types.is_integer(f.type))
            exact_columns |= {name for name in integers if any(map(_exceeds_float, named[name]))}
            parts.append(Path(folder, str(number)))
            schemas.append(chunk.schema)
            arrow.parquet.write_table(chunk, parts[-1])
        schema = arrow.schema(
            _common_field(arrow, fields, exact=fields[0].name in exact_columns)
            for fields in zip(*schemas, strict=True)
        )
        with arrow.parquet.ParquetWriter(path, schema) as writer:
            for part in parts:
                # `read_table` may close its file late, and Windows removes no open file.
                with arrow.parquet.ParquetFile(part) as file:
                    chunk = file.read()
                pairs = zip(chunk.columns, schema.types, strict=True)
                columns = [
                    column if column.type == kind else _to_arrow(arrow, cells_of(column), kind)
                    for column, kind in pairs
                ]
                writer.write_table(arrow.table(columns, schema=schema))


def _to_arrow(arrow: Any, cells: list[Any], kind: Any = None) -> Any:
    """Build an Arrow array of the cells. Cells of mixed types become text."""
    if isinstance(cells, StoredCells):
        return cells.array
    kinds = {float if each is int else each for each in set(map(type, cells))} - {type(None)}
    with suppress(arrow.ArrowException, TypeError, OverflowError, UnicodeError):
        if len(kinds) < 2:
            array = arrow.array(cells, kind)
            if "struct<>" not in str(array.type):  # Parquet cannot store an empty mapping
                return array
    texts = (c if c is None else _text_of(c).encode(errors="backslashreplace") for c in cells)
    return arrow.array(texts, arrow.string())


def _text_of(cell: Any) -> str:
    nested = isinstance(cell, list | dict)
    return json.dumps(cell, ensure_ascii=False, default=for_json) if nested else as_text(cell)


def _exceeds_float(cell: Any) -> bool:
    return type(cell) is int and abs(cell) > 2**53


def _common_field(arrow: Any, fields: Iterable[Any], *, exact: bool) -> Any:
    """Return a field that fits every chunk. Unless `exact`, integers may be widened to floats."""
    schemas = [arrow.schema([field]) for field in fields]
    # In a finer unit, a time may be out of range.
    exact = exact or any(arrow.types.is_timestamp(schema[0].type) for schema in schemas)
    try:
        return arrow.unify_schemas(schemas, promote_options="default" if exact else "permissive")[0]
    except arrow.ArrowException:
        return schemas[0][0].with_type(arrow.string())
