"""Everything of a model but its network: how rows become arrays, and arrays answers."""

import logging
from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np

from learningmachine.config.config import Config
from learningmachine.config.sections import TargetSection, texts_among
from learningmachine.data.arrays.examples import Collate, Examples, Part
from learningmachine.data.arrays.ragged import Array
from learningmachine.data.formats.sheet import Wanted
from learningmachine.data.rows import Rows, Windows
from learningmachine.data.views.view import View
from learningmachine.errors import UserError, counted, listed, located, quoted
from learningmachine.problems.metrics.metric import Metric, Scoreboard, find_metric
from learningmachine.problems.problem import Problem, Target
from learningmachine.registry import PROBLEMS

log = logging.getLogger(__name__)


class Reader(NamedTuple):
    """A layer that reads data: the layer whose view it uses, and the inputs that it reads."""

    view: str
    inputs: list[str]


@dataclass(frozen=True)
class Chunk:
    """Some rows, their examples, and each target's right answers if the labels were read."""

    rows: Rows
    windows: Windows
    examples: Examples
    gold: dict[str, Any]


class Codec:
    """The problem of each target, and the view of each layer that reads data."""

    def __init__(self, config: Config, ancestor: "Codec | None" = None) -> None:
        """The words and labels of an `ancestor` are kept, beside those of the new data."""
        self.config, self.ancestor = config, ancestor
        self.views: dict[str, View] = {}
        self.earlier_views = dict(ancestor.views) if ancestor else {}
        """Those of the model that training starts or resumes from."""
        self.readers: dict[str, Reader] = {}
        self.problems = {name: self._problem(name) for name in config.targets}
        for name, problem in self.problems.items():
            earlier = ancestor.problems.get(name) if ancestor else None
            if earlier and type(earlier) is type(problem):
                problem.inherit(earlier.state)

    def supply(self, reader: str, owner: str, inputs: list[str], requested: View) -> View:
        """Give a layer its view: the one that it asks for, unless there is one already."""
        self.readers[reader] = Reader(owner, inputs)
        earlier = self.ancestor.views.get(owner) if self.ancestor else None
        if owner not in self.views and earlier and type(earlier) is type(requested):
            requested.inherit(earlier.state)
        if owner not in self.views and owner in self.earlier_views:
            requested.keep_tokenizer(self.earlier_views[owner])
        return self.views.setdefault(owner, requested)

    @property
    def collators(self) -> dict[Part, Collate]:
        """How each part of the examples is made into a batch."""
        collators: dict[Part, Collate] = {
            Part("inputs", name): self.views[reader.view].collate
            for name, reader in self.readers.items()
        }
        for name, problem in self.problems.items():
            parts = (Part("inputs", context_of(name)), Part("labels", name))
            collators |= dict.fromkeys(parts, problem.collate)
        return collators

    @property
    def states(self) -> dict[str, dict[str, Any]]:
        """What was learnt from the data."""
        return {
            "targets": {name: problem.state for name, problem in self.problems.items()},
            "views": {owner: view.state for owner, view in self.views.items()},
        }

    @property
    def targets(self) -> dict[str, TargetSection]:
        """The config's, with their metrics spelt out. The default ones follow from the labels."""
        return {
            name: replace(keys, metrics=keys.metrics or self.problems[name].default_metrics())
            for name, keys in self.config.targets.items()
        }

    @property
    def padded(self) -> bool:
        """Whether a batch costs as much as its longest example."""
        return any(view.padded for view in self.views.values())

    def wanted(self, *, labels: bool) -> Wanted:
        """The columns to read."""
        inputs = dict.fromkeys(keys.column for keys in self.config.inputs.values())
        targets = self.config.targets.values()
        answers = dict.fromkeys(c for keys in targets for c in (keys.column, keys.group_by) if c)
        optional = [
            column for problem in self.problems.values() for column in problem.optional_columns
        ]
        optional += [keys.row_weights for keys in targets if keys.row_weights]
        optional += map(soft_column, self.problems if self.config.training.teacher else [])
        return Wanted(list(inputs), [c for c in answers if c not in inputs], labels, optional)

    def fit(self, chunks: Iterable[Rows]) -> None:
        """Learn vocabularies and labels from the training rows."""
        source, empty = "", set(texts_among(self.config.inputs))
        earlier = self.ancestor.problems if self.ancestor else {}
        met: dict[str, set[str]] = {name: set() for name in earlier if name in self.problems}
        for rows in chunks:
            source = rows.table.source
            empty = {name for name in empty if not rows.lengths(name).any()}
            for name, labels in met.items():
                labels.update(*self.problems[name].labels_in(rows))
            for keys in self.config.targets.values():
                if keys.row_weights:
                    rows.table.cells(keys.row_weights)  # training must have the column
            with located(source):
                for problem in self.problems.values():
                    problem.observe(rows)
            for reader in self.readers.values():
                self.views[reader.view].observe(*(rows.fields[name] for name in reader.inputs))
        self._refuse_empty_texts(source, empty)
        for problem in self.problems.values():
            with located(source):
                problem.restore(problem.fit())
        for name, labels in met.items():
            _warn_of_forgetting(source, earlier[name], labels)
        for owner, view in self.views.items():
            names = (name for r in self.readers.values() if r.view == owner for name in r.inputs)
            view.restore(view.fit([self.config.inputs[name] for name in names]))
        self.scoreboards()

    def encode(self, rows: Rows, *, labels: bool) -> Chunk:
        """Cut rows into examples, and encode them for every layer and head."""
        windows = Windows.over(rows)
        parts, gold, sizes = {}, {}, windows.sizes
        fields = {name: windows.field(rows, name) for name in rows.fields}
        for name, keys in self.config.inputs.items():
            if keys.tokenizer == "whitespace" != rows.inputs[name].tokenizer:
                fields[name] = fields[name].spaced()  # raw text, for a model trained on tokens
        for name, reader in self.readers.items():
            view = self.views[reader.view]
            own = parts[Part("inputs", name)] = view.encode(*map(fields.get, reader.inputs))
            sizes = np.maximum(sizes, view.sizes(own))
        for name, problem in self.problems.items():
            parts[Part("inputs", context_of(name))] = problem.context(rows, windows)
            if labels:
                gold[name] = problem.gold(rows)
                own = parts[Part("labels", name)] = problem.encode(gold[name], rows, windows)
                own["weight"] *= self.row_weights(name, rows)[0][windows.rows]
                if self.config.training.teacher and rows.table.has(soft_column(name)):
                    own["soft"] = problem.encode_soft(
                        rows.table.cells(soft_column(name)), rows, windows
                    )
                sizes = sizes + problem.sizes(own)
        columns = {(part, key): c for part, own in parts.items() for key, c in own.items()}
        return Chunk(rows, windows, Examples(columns, self.collators, sizes), gold)

    def row_weights(self, target: str, rows: Rows) -> tuple[Array, dict[int, str]]:
        """How much each row counts in a target's loss, and the reason for each malformed row."""
        column = self.config.targets[target].row_weights
        if not column or not rows.table.has(column):
            return np.ones(len(rows)), {}
        weights, faults = rows.table.numbers(column)
        for row in np.flatnonzero(weights < 0).tolist():
            faults[row] = f"column {quoted(column)} holds {weights[row]:g}. Write 0 or more."
        return np.nan_to_num(weights, nan=1), faults

    def metrics(self, target: str) -> dict[str, Metric]:
        """The metrics that a target reports."""
        keys, kind = self.targets[target], self.problems[target].kind
        with located(self.config.where("targets", target, "metrics")):
            metrics = {name: find_metric(name, kind) for name in keys.metrics or []}
            for name, metric in metrics.items():
                if metric.by_group and not keys.group_by:
                    raise UserError(
                        f"{name} ranks the rows of each group. Name the column that groups them,"
                        f" as in `target: {{column: {keys.column}, group_by: question}}`."
                    )
        return metrics

    def scoreboards(
        self, wanted: Callable[[Metric], bool] = lambda _: True
    ) -> dict[str, Scoreboard]:
        """An empty scoreboard for each target."""
        boards = {}
        for name, problem in self.problems.items():
            metrics = {key: metric for key, metric in self.metrics(name).items() if wanted(metric)}
            with located(self.config.where("targets", name, "metrics")):
                boards[name] = Scoreboard(problem, metrics)
        return boards

    def key(self, target: str, name: str) -> str:
        """The name of a target's metric or column. Several targets are told apart by a prefix."""
        return f"{target}.{name}" if len(self.problems) > 1 else name

    def _refuse_empty_texts(self, source: str, empty: set[str]) -> None:
        inputs = self.config.inputs
        columns = listed(keys.column for name, keys in inputs.items() if name in empty)
        fault = f"{source}: every text of {columns} is empty"
        if all(name in empty or keys.aligned_with for name, keys in inputs.items()):
            raise UserError(f"{fault}, so there is nothing to learn from. Is it the right column?")
        if empty:
            log.warning("%s. Fill it in, or take it out of the inputs.", fault)

    def _problem(self, name: str) -> Problem:
        keys = self.config.targets[name]
        with located(self.config.where("targets", name)):
            if any(keys.column == other.column for other in self.config.inputs.values()):
                raise UserError(
                    f"the column {quoted(keys.column)} is both an input and a target, so the model"
                    " would be given the answer. Remove it from the inputs."
                )
            return PROBLEMS[keys.problem](Target(name, keys, self.config.inputs), **keys.options)


def _warn_of_forgetting(source: str, earlier: Problem, met: set[str]) -> None:
    kept = set(map(earlier.labels.id_of, met))
    lacking = [name for number, name in enumerate(earlier.classes) if number not in kept]
    # A tagger keeps a type for as long as its spans open.
    if lacking := [name for name in lacking if not (earlier.tokenised and name.startswith("I-"))]:
        log.warning(
            "%s: these rows lack %s of the earlier model, which it will unlearn: %s. Add some of"
            " the earlier rows.",
            *(source, counted(len(lacking), "label"), listed(lacking, 5)),
        )


def context_of(target: str) -> str:
    """The key of a target's context among a batch's inputs. No layer's id holds a dot."""
    return f"{target}.context"


def soft_column(target: str) -> str:
    """The column that a teacher adds to the training rows. No user's file has such a name."""
    return f"{target}\0soft"
