"""The resolved config that the rest of the engine reads."""

import dataclasses
import functools
import operator
import typing
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple, Self, TypeVar

from learningmachine.config.document import Document, KeyPath
from learningmachine.config.sections import (
    AutoSection,
    DataSection,
    Files,
    InputSection,
    LayerEntry,
    LLMSection,
    TargetSection,
    columns_of,
)
from learningmachine.config.training_section import TrainingSection
from learningmachine.errors import located
from learningmachine.options import as_list, options_of

Section = TypeVar("Section")


class Written(NamedTuple):
    """A valid config as written, before templates and defaults, and its base folder for paths."""

    document: Document
    folder: Path
    needs_network: bool = False
    """Whether the command asks for what only a network can do, such as several devices."""


class Partner(NamedTuple):
    """A further member of a blend. Its weight is relative to the first member's, which is 1."""

    config: "Config"
    weight: float


class LLMLabels(NamedTuple):
    """What an LLM has labelled for a run, and which rows validate the student.

    The rows are known by their `copy_keys`.
    """

    table: Path
    learnt: Sequence[int]
    held_out: Sequence[int]
    is_agreement: bool
    """Whether the held-out rows have the LLM's labels, so that their scores are only agreement."""
    answers: Mapping[str, list[Any] | None]
    """The LLM's answers for some of the rows that score the student, by their texts' keys."""
    usage: Mapping[str, Any]
    """The calls, answers and faults, for `metrics.json`."""


@dataclass(frozen=True)
class Config:
    """A config with its shorthand expanded and its template and defaults filled in."""

    data: DataSection
    inputs: dict[str, InputSection]
    targets: dict[str, TargetSection]
    architecture: list[LayerEntry]
    training: TrainingSection
    plugins: list[Path]
    output: Path
    template: str | None
    """The template that the architecture is from."""
    document: Document
    given: dict[str, Any] = dataclasses.field(default_factory=dict)
    """What the user wrote, before any template or default."""
    path: Path | None = None
    """The file that it was read from."""
    overrides: tuple[str, ...] = ()
    """What `--set` has changed in that file."""
    partners: tuple[Partner, ...] = ()
    auto: AutoSection | None = None
    llm: LLMSection | None = None
    llm_labels: LLMLabels | None = None
    """Once the LLM has been asked, its labels. Their table is then the last of `data.train`."""
    written: Written | None = None
    """The config as written, from which other models for the same task are derived."""
    earlier_model: Path | None = None
    """The `init_from` of the task. No model for the task is scored on that one's training rows."""
    unscored_sets: tuple[Files, ...] = ()
    """In a trial, the task's test and monitored sets, whose texts it must not learn."""
    has_findings: bool = False
    """Whether the keys that the training file settles have been added, or are to be left out."""

    @classmethod
    def from_document(cls, document: Document) -> Self:
        """Build the config from a document that is already valid and in full form."""
        value = document.value

        def section(kind: type[Section], *path: Any) -> Section:
            return _build_section(kind, document, path)

        return cls(
            data=section(DataSection, "data"),
            inputs={name: section(InputSection, "inputs", name) for name in value["inputs"]},
            targets={name: section(TargetSection, "targets", name) for name in value["targets"]},
            architecture=[
                section(LayerEntry, "architecture", number)
                for number in range(len(value["architecture"]))
            ],
            training=section(TrainingSection, "training"),
            plugins=value.get("plugins", []),
            output=value.get("output", Path()),
            template=value.get("template"),
            document=document,
            auto=section(AutoSection, "auto") if "auto" in value else None,
            llm=section(LLMSection, "llm") if "llm" in value else None,
        )

    def as_json(self) -> dict[str, Any]:
        """Return the full config as JSON values, for storing. A path keeps only its file name."""
        sections = ("data", "inputs", "targets", "architecture", "training", "plugins")
        keys = {name: as_plain(getattr(self, name)) for name in sections}
        if self.llm:  # only the user of a model may say where its texts go
            keys["llm"] = as_plain(dataclasses.replace(self.llm, url="", log=None))
        return keys

    def with_llm_labels(self, llm_labels: LLMLabels | None) -> Self:
        """Return the config that also trains on an LLM's labels, if there are any."""
        if not llm_labels:
            return self
        train = [*as_list(self.data.train or []), llm_labels.table]
        partners = tuple(
            p._replace(config=p.config.with_llm_labels(llm_labels)) for p in self.partners
        )
        data = dataclasses.replace(self.data, train=train)
        return dataclasses.replace(self, data=data, llm_labels=llm_labels, partners=partners)

    @property
    def has_teacher(self) -> bool:
        """Whether a model or an LLM labels further rows for it."""
        return bool(self.training.teacher or self.llm)

    @property
    def validates_by_agreement(self) -> bool:
        """Whether its validation rows have an LLM's labels, and not people's."""
        return bool(self.llm_labels and self.llm_labels.is_agreement)

    @property
    def files(self) -> list[Path]:
        """The config's file, and the files, patterns and folders that the model learns from."""
        data = dataclasses.replace(self.data, predict=None, cache=None)
        paths = paths_in(
            [self.path, data, self.architecture, self.training, self.plugins, self.llm]
        )
        return [*paths, *(file for partner in self.partners for file in partner.config.files)]

    @property
    def members(self) -> list["Config"]:
        """This config, and those of the other members if it is a blend."""
        return [self, *(partner.config for partner in self.partners)]

    @property
    def name(self) -> str:
        """The model's name in a table of several models."""
        return self.template or "as given"

    @property
    def input_columns(self) -> list[str]:
        """The distinct columns that the inputs read."""
        return columns_of(self.inputs)

    @property
    def target_columns(self) -> list[str]:
        """The distinct columns that the targets read."""
        return columns_of(self.targets)

    def where(self, *path: str | int) -> str:
        """Return the file, line and key at which a value was written."""
        return self.document.where(*path)


def paths_in(value: Any) -> Iterator[Path]:
    """Yield the paths in a value, which may be nested sections, mappings and lists."""
    if isinstance(value, Path):
        yield value
    elif dataclasses.is_dataclass(value):
        yield from paths_in(vars(value))
    elif isinstance(value, dict | list):
        for item in value.values() if isinstance(value, dict) else value:
            yield from paths_in(item)


def _build_section(kind: Callable[..., Section], document: Document, path: KeyPath) -> Section:
    """Build a section and its subsections. Keys that it has no field for become its options."""
    keys, known = functools.reduce(operator.getitem, path, document.value), options_of(kind)
    fields = {key: value for key, value in keys.items() if key in known}
    options = {key: value for key, value in keys.items() if key not in known}
    for key, value in fields.items():
        annotation = known[key].annotation
        for inner in (annotation, *typing.get_args(annotation)):
            if value is None or not (isinstance(inner, type) and dataclasses.is_dataclass(inner)):
                continue
            if isinstance(value, list):
                places = [(*path, key, number) for number in range(len(value))]
                fields[key] = [_build_section(inner, document, place) for place in places]
            else:
                fields[key] = _build_section(inner, document, (*path, key))
    with located(document.where(*path)):
        return kind(options, **fields) if options else kind(**fields)


def as_plain(value: Any) -> Any:
    """Return sections and options as JSON values."""
    if dataclasses.is_dataclass(value):
        keys = dict(vars(value))
        options = keys.pop("options", {})
        if isinstance(value, LayerEntry):
            keys = {key: item for key, item in keys.items() if item is not None}
        return as_plain(keys | options)
    if isinstance(value, dict):
        return {key: as_plain(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [as_plain(item) for item in value]
    return value.name if isinstance(value, Path) else value
