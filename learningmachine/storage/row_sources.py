"""Find the files that a command takes rows from, whose permissions its outputs must not exceed."""

from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

from learningmachine.config.config import Config
from learningmachine.data.tables.reader import STANDARD_STREAM, files_of
from learningmachine.files import visible_files
from learningmachine.options import as_list

_FROM_ROWS = (".", "vocabularies.json", "model", "model/vocabularies.json", "report.json")


def sources_of_training(config: Config) -> list[Path]:
    """Return the tables that a run reads, and the models that it starts from or is taught by."""
    data, training = config.data, config.training
    tables = [
        *data.labelled_sets.values(),
        data.unlabelled,
        data.candidates,
        config.llm and config.llm.log,
    ]
    models = [training.init_from, training.teacher and training.teacher.model]
    of_partners = [path for other in config.partners for path in sources_of_training(other.config)]
    return [*row_sources(tables, models), *of_partners]


def row_sources(tables: Iterable[Any] = (), models: Iterable[Any] = ()) -> list[Path]:
    """Return the files of some tables and of some models or runs. An item may be None or a list."""
    model_files = [folder / name for folder in _paths_in(models) for name in _FROM_ROWS]
    return [*_table_files(tables), *model_files]


def _table_files(sources: Iterable[Any]) -> Iterator[Path]:
    for path in files_of(_paths_in(sources)):
        yield Path("/dev/stdin") if str(path) == STANDARD_STREAM else path
        if path.is_dir():
            yield from visible_files(path)


def _paths_in(values: Iterable[Any]) -> list[Path]:
    return [Path(path) for value in values if value for path in as_list(value)]
