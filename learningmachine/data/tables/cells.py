"""What a cell holds: a text, a number, a list or a mapping, whichever file it comes from."""

import ast
import datetime
import json
import re
import warnings
from collections.abc import Mapping, Sequence
from contextlib import suppress
from typing import Any

import numpy as np

from learningmachine.errors import UserError, quoted

NO_BREAK_SPACE = "\N{NO-BREAK SPACE}"
LISTS = (list, tuple, set, np.ndarray)

_OPENS_A_STRUCTURE = re.compile(r"""\s*[\[({]\s*([-\d'"\[\]({}]|np\.|[Tt]rue|[Ff]alse)""")
# NumPy prints no commas, and Python would join ['a' 'b'] into one text.
_ITEM_AND_GAP = re.compile(
    r"""('(?:[^'\\]|\\.)*+'|"(?:[^"\\]|\\.)*+"|[\w.\]}])(\s+(?=[-\w'"\[{]))?"""
)
_BARE_LIST = re.compile(r"\s*\{([^{}:]*)\}\s*")  # as SQL prints one
_SWITCHES = {"0": 0, "0.0": 0, "false": 0, "1": 1, "1.0": 1, "true": 1}
_PARSE_ERRORS = (ValueError, SyntaxError, TypeError, RecursionError, MemoryError)


def parse_cell(cell: Any) -> Any:
    """Parse a cell into plain Python values. Text that spells a list or a mapping becomes one.

    The spelling may be JSON's, or that of Python or NumPy, which pandas writes into a CSV.
    """
    if isinstance(cell, str) and _OPENS_A_STRUCTURE.match(cell):
        with suppress(*_PARSE_ERRORS):
            return json.loads(cell)
        with suppress(*_PARSE_ERRORS), warnings.catch_warnings(action="ignore"):
            source = _ITEM_AND_GAP.sub(lambda m: f"{m[1]}," if m[2] else m[1], cell.strip())
            value = ast.literal_eval(_WithoutNumpy().visit(ast.parse(source, mode="eval")))
            if isinstance(value, (*LISTS, dict)) and cell.rstrip()[-1] in "])}":
                return to_builtin(value)
    return to_builtin(cell)


class _WithoutNumpy(ast.NodeTransformer):
    """Replaces calls such as `array([1], dtype=int32)` and `np.str_('a')` by their argument."""

    def visit_Call(self, node: ast.Call) -> ast.AST:
        wraps = re.fullmatch(r"array|np\.\w+", ast.unparse(node.func)) and node.args
        return self.visit(node.args[0]) if wraps else node


def to_builtin(cell: Any) -> Any:
    """Convert arrays, tuples and sets to lists, and NumPy's numbers to Python's."""
    if isinstance(cell, LISTS):
        return list(map(to_builtin, sorted(cell, key=str) if isinstance(cell, set) else cell))
    if isinstance(cell, Mapping):
        return {str(key): to_builtin(value) for key, value in cell.items()}
    return cell.item() if isinstance(cell, np.number | np.bool_) else cell


def for_json(cell: Any) -> Any:
    """Convert a value that JSON has no type for. This is the `default` of `json.dumps`."""
    return to_builtin(cell) if isinstance(cell, (*LISTS, np.number, np.bool_)) else as_text(cell)


def _looks_like_a_list(cell: Any) -> bool:
    """Return whether a text may spell a list. No program prints `[ 1 ]`, which is three tokens."""
    return isinstance(cell, str) and cell.lstrip().startswith("[") and not cell.endswith(" ]")


def _parse_string_list(cell: Any) -> Any:
    """Parse `['a', 'b']` into a list, but leave `[1]` or `(3, 4)`, which may well be text."""
    if _looks_like_a_list(cell):
        items = parse_cell(cell)
        if isinstance(items, list) and all(isinstance(item, str) for item in items):
            return items
    return cell


def as_text(cell: Any) -> str:
    """Return a cell as text. A list holds tokens, and each stays one token."""
    if isinstance(cell, LISTS):
        tokens = (item if type(item) is str else as_text(item) for item in cell)
        return " ".join(NO_BREAK_SPACE.join(token.split()) or NO_BREAK_SPACE for token in tokens)
    if isinstance(cell, bytes | bytearray):
        return cell.decode(errors="backslashreplace")
    if isinstance(cell, bool):
        return str(cell).lower()
    if isinstance(cell, datetime.datetime):  # a spreadsheet's dates are midnights
        return str(cell).removesuffix(" 00:00:00")
    return "" if cell is None else str(cell)


def as_input(cell: Any) -> str:
    """Return the text of an input's cell, which may spell the list of its tokens."""
    return as_text(_parse_string_list(cell))


def as_answer(cell: Any) -> str:
    """Return the text that a model is to write. Of a list of whole answers, that is the first."""
    items = list(cell) if isinstance(cell, LISTS) else []
    are_texts = bool(items) and all(isinstance(item, str) and " " in item.strip() for item in items)
    return items[0] if are_texts else as_text(cell)


def is_empty_list(cell: Any) -> bool:
    """Return whether a cell is `[]`, as a list or spelt out."""
    return cell.strip() == "[]" if type(cell) is str else isinstance(cell, LISTS) and not len(cell)


def as_tags(cell: Any) -> str:
    """Return a cell of per-token tags as text. Here numbers in brackets are a list too."""
    items = parse_cell(cell) if _looks_like_a_list(cell) else cell
    if isinstance(items, LISTS):
        return as_text([item if type(item) is str else as_name(item) for item in items])
    return as_text(cell)


def as_name(cell: Any) -> str:
    """Return a cell as the name of a category, with no outer spaces and with 3.0 as 3."""
    return as_text(whole_if_integer(cell)).strip()


def whole_if_integer(cell: Any) -> Any:
    """Turn 3.0 into 3, since pandas makes floats of whole numbers in a column with gaps."""
    return int(cell) if isinstance(cell, float) and cell.is_integer() else cell


def as_items(cell: Any, separator: str | None) -> list[str] | None:
    """Return a list's items or a text's separated parts, or None if the cell is empty."""
    cell = _parse_string_list(cell)
    if isinstance(cell, LISTS):
        texts = (item if type(item) is str else as_name(item) for item in cell)
        return [text for text in texts if text.strip()]
    text = cell if isinstance(cell, str) else as_name(cell)
    items = text.split(separator) if separator else [text]
    return [item for item in items if item.strip()] or None


def as_labels(cell: Any, separator: str | None) -> list[str] | None:
    """Return the labels that a cell lists or maps to true, or None if the cell is empty."""
    value = parse_cell(cell)
    if isinstance(value, dict) and len(value) == 1 and isinstance(next(iter(value.values())), list):
        (value,) = value.values()  # as in Label Studio's {"choices": [...]}
    if is_label_mapping(value):
        return [label for label, share in value.items() if share and share >= 0.5]
    if isinstance(value, dict) or (isinstance(value, list) and not _is_list_of_names(value)):
        raise UserError(
            f"this cell is {describe_structure(value)}, which holds no labels: {quoted(value)}."
        )
    if isinstance(value, str) and (bare := _BARE_LIST.fullmatch(value)):
        value = [item.strip(' "') for item in bare[1].split(",")]
    return as_items(value, separator)


def _is_list_of_names(items: list[Any]) -> bool:
    return is_flat(items) and not any(type(n) is float and not n.is_integer() for n in items)


def is_flat(items: Sequence[Any]) -> bool:
    """Return whether a parsed list holds no further list or mapping."""
    return not any(isinstance(item, list | dict) for item in items)


def is_multi_hot(labels: Sequence[str]) -> bool:
    """Return whether the labels of a cell could be a 0 or a 1 for each label."""
    return len(labels) > 1 and all(label.strip().lower() in _SWITCHES for label in labels)


def multi_hot_indices(switches: Sequence[str]) -> list[int]:
    """Return the positions of the ones in a multi-hot cell."""
    return [place for place, item in enumerate(switches) if _SWITCHES[item.strip().lower()]]


def is_label_mapping(cell: Any) -> bool:
    """Return whether a parsed cell maps labels to scores from 0 to 1, as spaCy's `cats` does."""
    return isinstance(cell, dict) and all(
        value is None or (isinstance(value, int | float) and 0 <= value <= 1)
        for value in cell.values()
    )


def describe_structure(cell: Any) -> str:
    """Describe a parsed list or mapping for a message, as in "a list of numbers"."""
    if isinstance(cell, dict):
        return "a mapping"
    if any(isinstance(item, dict) for item in cell):
        return "a list of mappings"
    if not is_flat(cell):
        return "a list of lists"
    return "a list of numbers" if all(isinstance(n, int | float) for n in cell) else "a list"
