"""CoNLL and CoNLL-U: a token a line, and a blank line between sentences."""

import logging
import re
import zlib
from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import chain, islice
from pathlib import Path

from learningmachine.data.formats.sheet import Record, Request, Sheet, split_on_spaces
from learningmachine.data.tables.cells import as_text
from learningmachine.data.tables.table import Fault, Original, Table, find_column, fold
from learningmachine.data.text.tokenizers import split_on_whitespace
from learningmachine.errors import UserError, counted

log = logging.getLogger(__name__)

ONE_SENTENCE = "This file is one sentence: it has no blank lines. Put one after each sentence."
_IF_TEXTS = "If each line is a whole text, pass `--set data.format=text`."
_LONGEST_SENTENCE = 200
_CONLLU_COLUMNS = "id form lemma upos xpos feats head deprel deps misc".split()  # noqa: SIM905
_CONLLU_NOT_A_WORD = re.compile(r"#|\d+[-.]\d+\t")  # comments, multiword ranges and empty nodes
# In FEATS, DEPS and MISC, an underscore says that the word has none.
_UNKNOWN_IF_UNDERSCORE = ("lemma", "upos", "xpos", "head", "deprel")
_KEY_AND_VALUE = re.compile(r"# *\w[\w.:-]*( \w+)? *=( |$)")

DOCUMENT = "-DOCSTART-"
"""The line that starts a document. As a wanted column, it names each sentence's document."""
_STARTS_A_DOCUMENT = re.compile(rf"\s*({DOCUMENT}|# *newdoc\b)")

Sentence = tuple[list[tuple[int, list[str]]], Original]
"""The line and the fields of each token, and every line since the sentence before."""


def read_conll(lines: Iterator[str], request: Request) -> Sheet:
    """Read each sentence as a row, whose cells hold a column's fields with spaces between."""
    wanted = request.wanted
    document_column = [DOCUMENT] if DOCUMENT in (*wanted.labels, *wanted.optional) else []
    labels = [name for name in wanted.labels if name != DOCUMENT]  # it is no field of a line
    request = replace(request, wanted=replace(wanted, labels=labels))
    sentences = _split_sentences(refusing_webanno(lines, request), request)
    first = next(sentences, None)
    if first is None:
        columns = request.settings.columns or request.wanted.required
        return Sheet([*columns, *document_column], iter([]))
    tokens, original = first
    header = tokens[0][1]
    if _is_header(header, request):
        kept = [line for n, line in enumerate(original.lines) if n != original.tokens[0]]
        places = [place - 1 for place in original.tokens[1:]]
        first = tokens[1:], original._replace(lines=kept, tokens=places)
    else:
        header = _default_header(len(header), request)
        is_one_line = len(tokens) == 1 and original.lines[-1].count(" ") > 1
        if is_one_line and not wanted.labels_required:
            # One token with many fields, and nothing after it, is more likely one raw sentence.
            if (second := next(sentences, None)) is None:
                raise UserError(f"{request.source}: as CoNLL, this is a single token. {_IF_TEXTS}")
            sentences = chain(filter(None, [second]), sentences)
    originals: dict[int, Original] = {}
    targets = _conllu_targets(header, request)

    def rows() -> Iterator[Record]:
        lengths: list[int] = []
        document = ""
        for tokens, original in chain([first], sentences):
            if document_column and any(map(_STARTS_A_DOCUMENT.match, original.lines)):
                document = _document_name(tokens, request)
            if not tokens:  # the header stood alone
                continue
            lengths = [*lengths[:1], len(tokens)]
            if not request.wanted.labels_required:
                originals[tokens[0][0]] = original
            record = _sentence_to_record(tokens, len(header))
            if isinstance(record, Fault) and not request.wanted.labels_required:
                record = record._replace(reason=f"{record.reason} {_IF_TEXTS}")
            if not isinstance(record, Fault):
                for place in targets:
                    if any(_is_unannotated(fields, place) for _, fields in tokens):
                        record[1][place] = ""
                if document_column:
                    record[1].append(document)
            yield record
        if request.wanted.inputs and len(lengths) == 1 and lengths[0] > _LONGEST_SENTENCE:
            log.warning("%s: %s", request.source, ONE_SENTENCE)

    return Sheet([*header, *document_column], rows(), originals=originals)


def refusing_webanno(lines: Iterator[str], request: Request) -> Iterator[str]:
    """Yield the lines, unless they are WebAnno's, which look like a table or like CoNLL."""
    for first in islice(lines, 1):
        if first.lstrip('"').startswith("#FORMAT=WebAnno"):
            raise UserError(
                f"{request.source}: this is WebAnno TSV, which is not read. In INCEpTION or"
                " WebAnno, export entities as CoNLL 2002, or parts of speech as CoNLL-U, and name"
                " that file."
            )
        yield first
    yield from lines


def _conllu_targets(header: list[str], request: Request) -> list[int]:
    """Return the places of the labels in which CoNLL-U's underscore means "not annotated"."""
    is_conllu = request.format == "conllu" and len(header) == len(_CONLLU_COLUMNS)
    if not (is_conllu and request.wanted.labels_required):
        return []
    labels = set(map(fold, request.wanted.labels))
    places = map(_CONLLU_COLUMNS.index, _UNKNOWN_IF_UNDERSCORE)
    return [place for place in places if fold(header[place]) in labels]


def _is_unannotated(fields: list[str], place: int) -> bool:
    is_literal_underscore = _CONLLU_COLUMNS[place] == "lemma" and fields[1] == "_"
    return fields[place] == "_" and not is_literal_underscore


def _document_name(first_tokens: list[tuple[int, list[str]]], request: Request) -> str:
    """Return a name that differs between files, and stays the same when their folder moves."""
    line = first_tokens[0][0] if first_tokens else 1
    return f"{Path(request.source).name}:{line}:{zlib.crc32(ascii(first_tokens).encode()):08x}"


def _split_sentences(lines: Iterator[str], request: Request) -> Iterator[Sentence]:
    is_conllu, separator = request.format == "conllu", request.settings.separator
    block: list[str] = []
    width = start = 0  # the fields of a token, and where in the block this group of lines starts
    for number, line in enumerate(chain(lines, [""]), 1):
        if line.strip() and not line.lstrip().startswith(DOCUMENT):
            block.append(line.rstrip("\r\n"))
            continue
        group = {place: block[place].strip(" \t") for place in range(start, len(block))}
        if group and not _is_comment(group[len(block) - 1], 0, separator):
            width = len(_split_fields(group[len(block) - 1], separator))
        places: list[int] = []
        for place, text in group.items():
            if is_conllu and _CONLLU_NOT_A_WORD.match(text):
                continue
            if places or not _is_comment(text, width, separator):
                places.append(place)
        if places:
            tokens = [(number - len(block) + n, _split_fields(group[n], separator)) for n in places]
            yield tokens, Original(block, places, is_conllu)
            block = []
        if block or line.strip():
            block.append(line.rstrip("\r\n"))
        start = len(block)


def _is_comment(line: str, width: int, separator: str | None) -> bool:
    """Return whether a line above a sentence is a comment, and no token such as # or #travel."""
    if _KEY_AND_VALUE.match(line):
        return True
    return line.startswith(("# ", "#\t")) and len(_split_fields(line, separator)) != width


def _split_fields(line: str, separator: str | None) -> list[str]:
    if separator and separator != " ":
        return line.split(separator)
    return line.split("\t") if "\t" in line else split_on_spaces(line)


def _is_header(fields: list[str], request: Request) -> bool:
    names, wanted = list(map(fold, fields)), request.wanted
    needed = set(map(fold, request.settings.columns or wanted.required))
    # One name alone could be the first word of the text.
    return needed <= set(names) and bool(needed - {names[0]}) and request.format != "conllu"


def _default_header(width: int, request: Request) -> list[str]:
    """Return the column names for a file that has `width` fields a line and no header."""
    inputs, labels = request.wanted.inputs, request.wanted.labels
    if columns := request.settings.columns:
        layouts = request.layouts()
        if not request.wanted.labels_required:
            layouts += [[c for c in columns if c in names] for names in (inputs + labels, inputs)]
        return next((names for names in layouts if len(names) == width), layouts[0])
    if request.format == "conllu":
        return _CONLLU_COLUMNS
    # With no names given, the inputs are the first columns and the labels are the last.
    inputs = inputs or ["tokens"]
    if width < len(inputs + labels):
        return request.wanted.required
    unnamed = range(len(inputs) + 1, width - len(labels) + 1)
    return [*inputs, *(f"column{number}" for number in unnamed), *labels]


def _sentence_to_record(tokens: list[tuple[int, list[str]]], width: int) -> Record:
    for number, fields in tokens:
        if len(fields) != width:
            return Fault(
                number,
                f"this line has {counted(len(fields), 'field')}, but {width} are expected."
                " data.columns names the fields of a line.",
            )
    columns = zip(*(fields for _, fields in tokens), strict=True)
    return tokens[0][0], [as_text(column) for column in columns]


def conll_sentence(row: Sequence[str], original: Original | None) -> str:
    """Format a row as CoNLL, with per-token cells spread over the lines and others repeated."""
    columns = [split_on_whitespace(cell) for cell in row]
    length = max(map(len, columns))
    spread = [c if len(c) == length else [" ".join(c) or "_"] * length for c in columns]
    above = original.lines[: original.tokens[0]] if original else []
    lines = [line for line in above if not line[:1].isdigit()]  # a multiword range is no token
    lines += map("\t".join, zip(*spread, strict=True))
    return "".join(f"{line}\n" for line in lines) + "\n"


def conllu_sentences(table: Table) -> Iterator[str]:
    """Yield each row as CoNLL-U, with a predicted tag in its target's field or else in MISC."""
    texts = table.inputs(table.tagged[0].text)
    predictions = {tagged.target: table.texts(tagged.prediction) for tagged in table.tagged}
    for row, line in enumerate(table.lines):
        original, header = table.originals.get(line), table.header[: len(_CONLLU_COLUMNS)]
        if not (original and original.is_conllu):
            original, header = _blank_conllu(split_on_whitespace(texts[row])), _CONLLU_COLUMNS
        lines = list(original.lines)
        for target, predicted in predictions.items():
            column = find_column(header, target, table.source)
            tags = split_on_whitespace(predicted[row])
            for place, tag in zip(original.tokens, tags, strict=False):
                fields = lines[place].split("\t")
                if column is None or column >= len(fields):
                    fields[-1] = _set_in_misc(fields[-1], target, tag)
                else:
                    fields[column] = tag
                lines[place] = "\t".join(fields)
        yield "\n".join(lines) + "\n\n" if lines else ""


def _blank_conllu(tokens: list[str]) -> Original:
    blanks = "\t_" * (len(_CONLLU_COLUMNS) - 2)
    lines = [f"{number}\t{token}{blanks}" for number, token in enumerate(tokens, 1)]
    return Original(lines, list(range(len(lines))), is_conllu=True)


def _set_in_misc(misc: str, target: str, tag: str) -> str:
    key = re.sub(r"[\s|=]", "_", target)
    others = [item for item in misc.split("|") if item != "_" and item.partition("=")[0] != key]
    return "|".join([*others, key + "=" + tag.replace("|", r"\p")])
