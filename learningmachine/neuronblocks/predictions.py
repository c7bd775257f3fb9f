"""Predictions as NeuronBlocks writes them: each line as it came, and then the fields."""

import logging
import sys
from collections.abc import Iterator
from dataclasses import replace
from itertools import islice
from pathlib import Path

import numpy as np

from learningmachine.config.sections import DataSection
from learningmachine.data.rows import Rows
from learningmachine.data.tables.cells import as_text
from learningmachine.data.tables.reader import Source, lines_of, read_tables
from learningmachine.errors import Mistakes, UserError, counted, quoted, suggest
from learningmachine.files import atomic
from learningmachine.model.model import Model
from learningmachine.model.processor import Processor
from learningmachine.neuronblocks.project import Outputs, Project
from learningmachine.permissions import as_private_as
from learningmachine.problems.capabilities import Labelled
from learningmachine.problems.problem import PredictOptions

log = logging.getLogger(__name__)

_LABEL_CONFIDENCE = "confidence@"
_LINES_SAMPLED = 50


def fields_of(project: Project, processor: Processor | None = None) -> list[str]:
    """Return the fields to write. With a processor, labels are checked and spelt as it has them."""
    classifies = project.problem == "classification"
    known = ["prediction", "confidence"] if classifies else ["prediction"]
    requested = project.outputs.predict_fields
    fields = list(known if requested is None else requested)
    for number, name in enumerate(fields):
        try:
            if not (classifies and name.startswith(_LABEL_CONFIDENCE)) and name not in known:
                raise UserError(f"{quoted(name)} is no field here. {suggest(name, known)}")
            if processor and name not in known:
                (problem,) = processor.problems.values()
                assert isinstance(problem, Labelled)
                label = problem.class_id(name.removeprefix(_LABEL_CONFIDENCE))
                fields[number] = _LABEL_CONFIDENCE + problem.labels.names[label]
        except UserError as error:
            raise project.fault(Outputs, "predict_fields", str(error)) from None
    return fields


def layout_of(project: Project, path: Path, settings: DataSection) -> DataSection:
    """Return the settings with the columns whose number fits the file: to predict, or to test."""
    lines = islice(lines_of(path, settings), _LINES_SAMPLED)
    widths = [line.rstrip().count("\t") + 1 for line in lines]
    layouts = (project.predict_columns, project.columns)
    return replace(settings, columns=max(layouts, key=lambda names: widths.count(len(names))))


def write_predictions(
    project: Project, model: Model, path: Path, settings: DataSection, out: Path
) -> None:
    """Write each line of a file with its predicted fields, which are empty for a malformed row."""
    fields, faults = fields_of(project, model.processor), Mistakes()
    answers, answered = _predict_rows(model, path, settings, fields, faults), 0
    with (
        as_private_as([path]),
        atomic(out) as draft,
        draft.open("w", encoding="utf-8", newline="") as file,
    ):
        upcoming = next(answers, None)
        for number, line in enumerate(lines_of(path, settings), 1):
            if upcoming and upcoming[0] == number:
                cells, upcoming, answered = upcoming[1], next(answers, None), answered + 1
            elif number == 1 and settings.skip_header:
                file.write(line.rstrip("\r\n") + "\n")
                continue
            elif line.strip():
                cells = [""] * len(fields)
            else:
                continue
            file.write("\t".join([*_cells_of(line, len(settings.columns or [])), *cells]) + "\n")
        if not answered:
            faults.raise_any("No row can be used. Check the config's header of columns.")
    if faults.count:
        log.warning(
            "No prediction for %s. The first: %s", counted(faults.count, "bad row"), faults.first
        )
    log.info("The predictions are in %s", out)


def predict_interactively(project: Project, model: Model) -> None:
    """Ask for each column, and print the fields, until the user types `exit`."""
    fields = fields_of(project, model.processor)
    targets = [*project.inputs.target, *(p.column for p in model.processor.problems.values())]
    columns = [name for name in project.predict_columns if name not in targets]
    while True:
        row = {}
        for column in columns:
            print(f"{column} (or exit): ", end="", file=sys.stderr, flush=True)
            line = sys.stdin.readline()
            if not line or line.strip().lower() == "exit":
                return
            row[column] = line.strip()
        faults = Mistakes()
        for _, cells in _predict_rows(model, [row], DataSection(), fields, faults):
            print(*cells, sep="\t", flush=True)
        if faults.count:
            log.warning("%s", faults.first)


def _predict_rows(
    model: Model, source: Source, settings: DataSection, fields: list[str], faults: Mistakes
) -> Iterator[tuple[int, list[str]]]:
    """Yield the line number and the predicted fields of each row that is well formed."""
    has_probabilities = any(name.startswith(_LABEL_CONFIDENCE) for name in fields)
    options = PredictOptions(probabilities=has_probabilities, pretokenized=True)
    for table in read_tables(source, settings, model.processor.wanted(labels=False)):
        rows, row_faults = Rows.parse(table, model.processor.inputs)
        faults.add(table.mistakes(row_faults))
        rows = rows.without(row_faults)
        columns = model.answer(rows, options)
        for row, line in enumerate(rows.table.lines):
            yield line, [_format_field(columns[name][row]) for name in fields]


def _cells_of(line: str, width: int) -> list[str]:
    """Split a line into cells, without trailing spaces, but with empty cells up to `width`."""
    cells = line.rstrip().split("\t")
    return cells + [""] * (min(width, line.count("\t") + 1) - len(cells))


def _format_field(value: str | float) -> str:
    return str(np.float32(value)) if isinstance(value, float) else as_text(value)
