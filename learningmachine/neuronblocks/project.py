"""A NeuronBlocks config, read into sections whose keys are checked."""

import functools
import logging
import operator
from collections import defaultdict
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Annotated, Any, Literal, TypeVar

from learningmachine.config.document import Document, KeyPath, parse_json, read_config_text
from learningmachine.config.validation import validate
from learningmachine.errors import UserError, located, quoted, suggest
from learningmachine.options import (
    Count,
    Name,
    Names,
    NonNegativeFloat,
    PositiveInt,
    Rule,
    options_of,
    schema_of,
)

log = logging.getLogger(__name__)

Keys = TypeVar("Keys")
PROBLEMS = {
    "classification": "classification",
    "regression": "regression",
    "sequence_tagging": "tagging",
    "mrc": "mrc",
}

Header = Annotated[dict[str, Count], Rule(minProperties=1)]
Entries = Annotated[list[dict[str, Any]], Rule(minItems=1)]


class Source:
    """A NeuronBlocks config file. As in NeuronBlocks, an unknown key is not an error."""

    def __init__(self, path: Path) -> None:
        self._warnings: list[str] = []
        self.document = parse_json(
            read_config_text(path),
            str(path),
            repeated=lambda fault: self._warnings.append(f"{fault} The last one counts."),
        )
        self._known: dict[KeyPath, set[str]] = defaultdict(set)

    def where(self, *path: str | int) -> str:
        """Return the file, line and key of a value, for a message."""
        return self.document.where(*path)

    def at(self, path: KeyPath) -> Any:
        """Return the value at a path."""
        return functools.reduce(operator.getitem, path, self.document.value)

    def section_path(self, parent: KeyPath, name: str) -> KeyPath:
        """Return a section's path, or if it is absent its parent's, where its keys may stand."""
        self._known[parent].add(name)
        return (*parent, name) if self.at(parent).get(name) is not None else parent

    def options(self, component: Callable[..., Any], path: KeyPath) -> dict[str, Any]:
        """Check and return the keys of the mapping at `path` that `component` takes."""
        value, known = self.at(path), options_of(component)
        if not isinstance(value, dict):
            raise UserError(f"{self.where(*path)}: expected a mapping of keys to values, in {{}}.")
        self._known[path] |= known.keys()
        part = Document({key: item for key, item in value.items() if key in known}, {})
        part.adopt((), self.document, path)
        validate(part, schema_of(component))
        return dict(part.value)

    def section(self, kind: Callable[..., Keys], path: KeyPath) -> Keys:
        """Read the mapping at `path` as a dataclass."""
        options = self.options(kind, path)
        with located(self.where(*path)):
            return kind(**options)

    def warn(self, path: KeyPath, text: str) -> None:
        """Record a warning, for `report` to log."""
        self._warnings.append(f"{self.where(*path)}: {text}")

    def report(self) -> None:
        """Log the recorded warnings, and a warning for each key that nothing has read."""
        for path, known in self._known.items():
            for key in (key for key in self.at(path) if key not in known):
                hint = suggest(key, known - self.at(path).keys())
                hint = f" {hint}" if hint.startswith("Did") else ""
                self.warn((*path, key), f"this key is ignored, as NeuronBlocks ignores it.{hint}")
        for warning in dict.fromkeys(self._warnings):
            log.warning("%s", warning)


@dataclass(frozen=True, kw_only=True)
class Root:
    """The top-level keys of a config. The classes below are its sections."""

    license: Any = None
    model_description: Any = None
    tool_version: str = "1.1.0"
    language: str = "english"
    architecture: Annotated[Entries, Rule(minItems=2)]
    loss: dict[str, Any] | None = None
    metrics: list[Name] | None = None


@dataclass(frozen=True, kw_only=True)
class Inputs:
    dataset_type: Name
    tagging_scheme: str | None = None
    use_cache: bool = True
    file_with_col_header: bool = False
    file_header: Header | None = None
    predict_file_header: Header | None = None
    model_inputs: Annotated[dict[str, Names], Rule(minProperties=1)]
    target: Names = field(default_factory=list)
    positive_label: str | float | None = None
    add_start_end_for_seq: bool | None = False
    pretrained_emb_type: str = "glove"
    pretrained_emb_binary_or_text: str = "text"
    involve_all_words_in_pretrained_emb: bool = False


@dataclass(frozen=True, kw_only=True)
class Paths:
    train_data_path: str | None = None
    valid_data_path: str | None = None
    test_data_path: str | None = None
    predict_data_path: str | None = None
    pre_trained_emb: str | None = None
    pretrained_model_path: str | None = None


@dataclass(frozen=True, kw_only=True)
class Outputs:
    save_base_dir: str | None = None
    model_name: Name = "model.nb"
    train_log_name: Name = "train.log"
    test_log_name: Name = "test.log"
    predict_log_name: Name = "predict.log"
    predict_output_name: Name = "predict.tsv"
    predict_fields: list[Name] | None = None
    cache_dir: str | None = None


@dataclass(frozen=True, kw_only=True)
class Training:
    batch_size: PositiveInt = 1
    max_epoch: PositiveInt | None = None
    batch_num_to_show_results: PositiveInt = 10
    steps_per_validation: PositiveInt | None = None
    lr_decay: float = 1
    minimum_lr: NonNegativeFloat = 0
    epoch_start_lr_decay: Count = 1
    clip_grad_norm_max_norm: float = -1
    use_gpu: bool = False
    cpu_num_workers: int = -1
    chunk_size: int = 0
    tokenizer: str | None = None
    text_preprocessing: list[Literal["unicode_fix", "DBC2SBC", "remove_stopwords"]] | None = None
    max_lengths: dict[str, PositiveInt] | None = None
    fixed_lengths: dict[str, PositiveInt] | None = None


@dataclass(frozen=True, kw_only=True)
class Optimizer:
    name: Name
    params: dict[str, Any] = field(default_factory=dict)


@dataclass(frozen=True, kw_only=True)
class Vocabulary:
    min_word_frequency: Count = 3
    max_vocabulary: PositiveInt | None = None
    max_building_lines: int = 0


class Project:
    """The sections of a config. `changes` holds the keys that flags override, by section."""

    def __init__(self, source: Source, changes: dict[type, dict[str, Any]]) -> None:
        self.source, self._changes = source, changes
        self.places: dict[type, KeyPath] = {Root: ()}
        self.top = source.section(Root, ())
        self.inputs = self._read_section(Inputs, Root, "inputs")
        self.paths = self._read_section(Paths, Inputs, "data_paths")
        self.outputs = self._read_section(Outputs, Root, "outputs")
        self.training = self._read_section(Training, Root, "training_params")
        if not {"optimizer", "name"} & source.at(self.places[Training]).keys():
            raise self.fault(Training, "optimizer", 'add it, as in {"name": "Adam", "params": {}}.')
        self.optimizer = self._read_section(Optimizer, Training, "optimizer")
        self.vocabulary = self._read_section(Vocabulary, Training, "vocabulary")
        self.problem = self.look_up(Inputs, "dataset_type", self.inputs.dataset_type, PROBLEMS)
        self.columns = self._columns_in("file_header") or self._columns_in("predict_file_header")
        self.predict_columns = self._columns_in("predict_file_header") or self.columns
        if not self.columns:
            raise self.fault(Inputs, "file_header", "add it, with the number of each column.")
        if not self.outputs.save_base_dir:
            fault = "name the folder for the model here, or with --model_save_dir."
            raise self.fault(Outputs, "save_base_dir", fault)
        if not self.top.tool_version.startswith("1.1."):
            source.warn(("tool_version",), "this is read as a config of version 1.1.")

    def place(self, section: type, *keys: str | int) -> KeyPath:
        """Return the path of a section's key."""
        return (*self.places[section], *keys)

    def fault(self, section: type, key: str, text: str) -> UserError:
        """Build a UserError that points at a section's key."""
        return UserError(f"{self.source.where(*self.place(section, key))}: {text}")

    def look_up(self, section: type, key: str, name: str, choices: dict[str, str]) -> str:
        """Look a name up in `choices`, ignoring case, and refuse an unknown name."""
        if name.lower() not in choices:
            raise self.fault(section, key, f"{quoted(name)} is not known. {suggest(name, choices)}")
        return choices[name.lower()]

    def require_column(self, key: str, column: str) -> None:
        """Refuse a column, named under a key of `inputs`, that the files do not have."""
        if column not in self.columns:
            hint = suggest(column, self.columns)
            raise self.fault(Inputs, key, f"file_header has no column {quoted(column)}. {hint}")

    def _read_section(self, kind: type[Keys], parent: type, name: str) -> Keys:
        self.places[kind] = self.source.section_path(self.places[parent], name)
        return kind(**self.source.options(kind, self.places[kind]) | self._changes.get(kind, {}))

    def _columns_in(self, key: str) -> list[str]:
        """Return the column names of the header under `key`, in the order of their numbers."""
        header = getattr(self.inputs, key) or {}
        if sorted(header.values()) != list(range(len(header))):
            raise self.fault(Inputs, key, "list every column once, and number them from 0.")
        return sorted(header, key=header.__getitem__)
