"""The columns of `data.paths`, whose cells lie inside those of another column."""

from collections.abc import Mapping

from learningmachine.data.tables.cells import parse_cell
from learningmachine.data.tables.paths import cell_at, parse_path
from learningmachine.data.tables.table import Table, fold


def outer_column(path: str) -> str:
    """Return the column that a path starts from."""
    return parse_path(path)[0].key


def with_nested_cells(table: Table, paths: Mapping[str, str]) -> Table:
    """Add a column for each path. A table that has such a column already keeps it as it is."""
    added = {}
    for name, path in paths.items():
        outer, steps = outer_column(path), parse_path(path)
        is_inside_itself = fold(outer) == fold(name)
        if table.has(outer) and (is_inside_itself or not table.has(name)):
            added[name] = [
                cell_at({outer: value}, steps)
                if isinstance(value, list | dict) or not is_inside_itself
                else value
                for value in map(parse_cell, table.cells(outer))
            ]
    for name, cells in added.items():
        table = table.with_cells(name, cells)
    return table
