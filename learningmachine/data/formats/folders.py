"""Folders of texts: with a folder for each class, brat's `.ann` files, or Rasa's YAML."""

import logging
import re
from collections.abc import Callable, Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any

from learningmachine.data.formats import rasa
from learningmachine.data.formats.sheet import Record, Request, Sheet
from learningmachine.data.tables.span_cells import Span, place_spans
from learningmachine.data.tables.table import Fault
from learningmachine.errors import UserError, counted, quoted
from learningmachine.files import visible_files

log = logging.getLogger(__name__)

_TABLE = re.compile(r"\.(tsv|csv|jsonl?|jsonlines|conllu?|xlsx|parquet)(\.gz)?$", re.IGNORECASE)
_TEXT_BOUND = re.compile(r"T\S*\t(\S+) (\d{1,15} \d{1,15}(?:;\d{1,15} \d{1,15})*)\t(.*)")
_SPLITS = {"train", "test", "valid", "val", "dev"}

Read = Callable[[Path], str]


def read_folder(folder: Path, request: Request, read: Read) -> Sheet:
    """Make a row of each file, or of each of Rasa's examples, numbered from 1."""
    files = visible_files(folder)
    if annotations := [file for file in files if file.suffix == ".ann"]:
        header = request.names_for("text", "spans", "file")
        return Sheet(header, _brat_rows(annotations, folder, read), definite_lists=True)
    yaml_files = (file for file in files if file.suffix.lower() in (".yml", ".yaml"))
    if nlu_files := [file for file in yaml_files if rasa.has_nlu(read(file))]:
        examples = _rasa_examples(nlu_files, request, read)
        return Sheet(list(rasa.COLUMNS), examples, definite_lists=True)
    if not files:
        raise UserError(f"{folder}: this folder holds no file. Check the path.")
    tables = [file for file in files if _TABLE.search(file.name)]
    if len(tables) > len(files) / 2:
        raise UserError(
            f"{folder}: this folder holds tables, not texts. Name one, such as {tables[0]}, or"
            f" several by a pattern, such as {tables[0].with_name('*' + tables[0].suffix)}."
        )
    header = request.names_for("text", "label", "file")
    return Sheet(header, _class_rows(files, folder, request, read))


def _rasa_examples(files: list[Path], request: Request, read: Read) -> Iterator[Record]:
    number = 0
    for file in files:
        sheet = rasa.read_rasa(iter([read(file)]), replace(request, source=str(file)))
        for record in sheet.records:
            number += 1
            if isinstance(record, Fault):
                yield record._replace(file=str(file))
            else:
                yield number, record[1]


def _class_rows(files: list[Path], folder: Path, request: Request, read: Read) -> Iterator[Record]:
    """Yield a row for each file, whose label is the name of its folder."""
    paths = [file.relative_to(folder).parts for file in files]
    depth = 0
    while all(path[depth + 2 :] and path[depth] == paths[0][depth] for path in paths):
        depth += 1  # an archive often wraps the classes in one more folder
    loose = [path for path in paths if not path[depth + 1 :]]
    if request.wanted.labels_required:
        if not any(len(path) == depth + 2 for path in paths):
            raise UserError(
                f"{folder}: no folder in it holds texts. Name a folder that has a folder of texts"
                " for each class, or brat's .txt and .ann files."
            )
        if parts := _SPLITS & {path[depth].lower() for path in paths if path[depth + 2 :]}:
            example = folder.joinpath(*paths[0][:depth], max(parts, key="train".__eq__))
            raise UserError(
                f"{folder}: its folders are the parts of a data set, and the classes lie within"
                f" them. Name one, such as {example}."
            )
        if loose:
            log.warning(
                "%s: left out %s in no class's folder, such as %s.",
                *(folder, counted(len(loose), "file"), quoted(loose[0][-1])),
            )
    for number, (file, path) in enumerate(zip(files, paths, strict=True), 1):
        label = path[depth] if path[depth + 1 :] else None
        if label or not request.wanted.labels_required:
            yield number, [read(file).rstrip("\r\n"), label, "/".join(path)]


def _brat_rows(annotations: list[Path], folder: Path, read: Read) -> Iterator[Record]:
    for number, file in enumerate(annotations, 1):
        text, lines = read(file.with_suffix(".txt")), read(file).split("\n")
        spans = _brat_spans(lines, text, file)
        if isinstance(spans, Fault) and "\r\n" in text:
            # Git and editors change the line ends of a text after it was annotated.
            as_annotated = text.replace("\r\n", "\n")
            retried = _brat_spans(lines, as_annotated, file)
            if not isinstance(retried, Fault):
                text, spans = as_annotated, retried
        name = file.with_suffix(".txt").relative_to(folder).as_posix()
        yield spans if isinstance(spans, Fault) else (number, [text, spans, name])


def _brat_spans(lines: list[str], text: str, file: Path) -> list[dict[str, Any]] | Fault:
    """Parse an `.ann` file's entities, with a span for each fragment of a discontinuous one."""
    spans = []
    for number, line in enumerate(lines, 1):
        if not line.startswith("T"):
            continue
        if not (match := _TEXT_BOUND.fullmatch(line)):
            reason = "write an entity as its id, a tab, `LABEL START END`, a tab and its text."
            return Fault(number, reason, str(file))
        label, edges = match[1], [list(map(int, part.split())) for part in match[2].split(";")]
        recorded_text = match[3] if len(edges) == 1 else None
        fragments = [Span(start, end, label, recorded_text) for start, end in edges]
        try:
            checked = place_spans(fragments, text, "characters")
        except UserError as fault:
            return Fault(number, str(fault), str(file))
        spans += [span._replace(text=text[span.start : span.end])._asdict() for span in checked]
    return spans
