"""CoNLL and CoNLL-U: a token a line, and a blank line between sentences."""

import re
from collections.abc import Iterator
from itertools import chain, groupby

from learningmachine.data.formats.sheet import Record, Request, Sheet, split_on_spaces
from learningmachine.data.tables.table import Fault, as_text
from learningmachine.errors import counted

_CONLLU_COLUMNS = "id form lemma upos xpos feats head deprel deps misc".split()  # noqa: SIM905
_CONLLU_NOT_A_WORD = re.compile(r"#|\d+[-.]\d+\t")  # comments, multiword ranges and empty nodes

Sentence = list[tuple[int, list[str]]]


def read_conll(lines: Iterator[str], request: Request) -> Sheet:
    """Each sentence becomes a row, whose cells hold a column's fields with spaces between."""
    sentences = _sentences(lines, request)
    first = next(sentences, None)
    if first is None:
        return Sheet(request.settings.columns or request.wanted.required, iter([]))
    header = _header(len(first[0][1]), request)
    return Sheet(header, (_row(sentence, len(header)) for sentence in chain([first], sentences)))


def _sentences(lines: Iterator[str], request: Request) -> Iterator[Sentence]:
    numbered = (
        (number, line.strip(" \t\r\n"))
        for number, line in enumerate(lines, 1)
        if not (request.format == "conllu" and _CONLLU_NOT_A_WORD.match(line))
    )
    for is_break, group in groupby(numbered, key=lambda item: _is_break(item[1])):
        if not is_break:
            yield [(number, _fields(line, request.settings.separator)) for number, line in group]


def _is_break(line: str) -> bool:
    return not line.strip() or line.startswith("-DOCSTART-")


def _fields(line: str, separator: str | None) -> list[str]:
    if separator and separator != " ":
        return line.split(separator)
    return line.split("\t") if "\t" in line else split_on_spaces(line)


def _header(width: int, request: Request) -> list[str]:
    if request.settings.columns:
        layouts = request.layouts()
        return next((names for names in layouts if len(names) == width), layouts[0])
    if request.format == "conllu":
        return _CONLLU_COLUMNS
    # With no names given, the inputs are the first columns and the labels are the last.
    inputs, labels = request.wanted.inputs, request.wanted.labels
    if width < len(inputs + labels):
        return request.wanted.required
    unnamed = range(len(inputs) + 1, width - len(labels) + 1)
    return [*inputs, *(f"column{number}" for number in unnamed), *labels]


def _row(sentence: Sentence, width: int) -> Record:
    for number, fields in sentence:
        if len(fields) != width:
            return Fault(
                number,
                f"this line has {counted(len(fields), 'field')}, but {width} are expected."
                " data.columns names the fields of a line.",
            )
    columns = zip(*(fields for _, fields in sentence), strict=True)
    return sentence[0][0], [as_text(column) for column in columns]
