"""Hashes that tell which rows are copies of each other, and which belong together."""

import hashlib
from collections.abc import Sequence

import numpy as np

from learningmachine.config.sections import text_inputs
from learningmachine.data.arrays import Array
from learningmachine.data.rows import Rows
from learningmachine.data.tables.cells import as_name
from learningmachine.data.tables.table import fold, fold_text

NO_KEY = 0
"""The key of an empty text or cell, which links a row to no other."""
NEARLY_ALL = 0.9
"""A group with more than this share of the rows leaves too few to hold out."""
_GROUPS_OF_A_STOCK_PHRASE = 5


def hashed(names: Sequence[str]) -> Array:
    """Return a 64-bit key for each name, so that no text need stay in memory."""
    digests = {
        name: hashlib.blake2b(name.encode(errors="surrogatepass"), digest_size=8).digest()
        for name in set(names)
    }
    digests[""] = bytes(8)
    return np.frombuffer(b"".join(map(digests.__getitem__, names)), "<i8")


def text_keys(rows: Rows) -> Array:
    """Return a key that rows with the same texts share, whatever their case, spacing or order."""
    columns = [list(map(fold_text, rows.texts(name))) for name in text_inputs(rows.inputs)]
    if len(columns) == 1:
        return hashed(columns[0])
    joined = ["\t".join(sorted(texts)).strip() for texts in zip(*columns, strict=True)]
    return hashed(joined or [""] * len(rows))


def input_keys(rows: Rows) -> Array:
    """Return a key that rows share if they agree in every input, but for case and spacing."""
    cells = zip(*(map(fold_text, rows.texts(name)) for name in rows.inputs), strict=True)
    return hashed(["\t".join(row).rstrip() for row in cells])


def copy_keys(rows: Rows) -> Array:
    """Return the `input_keys` of the rows that have a text.

    A row with no text is nobody's copy, since categories and numbers recur in new data too.
    """
    has_text = np.zeros(len(rows), bool)
    for name in text_inputs(rows.inputs):
        has_text |= np.array([bool(text.strip()) for text in rows.texts(name)], bool)
    return np.where(has_text, input_keys(rows), NO_KEY)


def column_keys(rows: Rows, column: str) -> Array:
    """Return a key that rows with the same value in a column share."""
    for name in text_inputs(rows.inputs):
        if fold(rows.inputs[name].column) == fold(column):
            return hashed(list(map(fold_text, rows.texts(name))))
    # The column's name keeps document 5 apart from customer 5.
    values = map(as_name, rows.table.cells(column))
    return hashed([f"{column}\t{value}" if value else "" for value in values])


def linked_groups(keys: Array) -> Array:
    """Number the groups of a `[rows, kinds]` array of keys, in the order of their first rows.

    Rows that share a key are in one group, and so are rows that are linked through others. The
    first kind of key is the text. If stock phrases such as "thanks" link nearly all rows, so that
    none could be held out, then each such phrase is a group by itself, and links no others.
    """
    groups = _connected_rows(keys)
    if keys.shape[1] == 1 or np.bincount(groups).max(initial=0) <= NEARLY_ALL * len(keys):
        return groups
    texts, counts = np.unique(np.unique(keys, axis=0)[:, 0], return_counts=True)
    stock_phrases = texts[(counts >= _GROUPS_OF_A_STOCK_PHRASE) & (texts != NO_KEY)]
    unlinked = keys.copy()
    unlinked[np.isin(keys[:, 0], stock_phrases), 1:] = NO_KEY
    return _connected_rows(unlinked)


def _connected_rows(keys: Array) -> Array:
    """Number the connected components of the rows that share keys."""
    rows, kinds = np.nonzero(keys != NO_KEY)
    _, first_places, key_numbers = np.unique(
        keys[rows, kinds], return_index=True, return_inverse=True
    )
    first_rows = rows[first_places][key_numbers]
    if keys.shape[1] == 1:  # with no chains to follow, SciPy's slow import can be spared
        leaders = np.arange(len(keys))
        leaders[rows] = first_rows
        return np.unique(leaders, return_inverse=True)[1]
    from scipy.sparse import coo_array
    from scipy.sparse.csgraph import connected_components

    is_link = rows != first_rows
    ends = rows[is_link].astype(np.int32), first_rows[is_link].astype(np.int32)
    links = coo_array((np.ones(len(ends[0]), bool), ends), shape=(len(keys), len(keys)))
    return connected_components(links, directed=False)[1].astype(np.int64)
