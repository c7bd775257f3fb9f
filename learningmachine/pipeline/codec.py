"""Everything of a model but its network: how rows become arrays, and arrays answers."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

from learningmachine.config.config import Config
from learningmachine.data.examples import Collate, Examples, Part
from learningmachine.data.formats.sheet import Wanted
from learningmachine.data.rows import Rows, Windows
from learningmachine.data.views.view import View
from learningmachine.errors import UserError, located, quoted
from learningmachine.problems.metrics.metric import Scoreboard, find_metric
from learningmachine.problems.problem import Problem, Target
from learningmachine.registry import PROBLEMS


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

    def __init__(self, config: Config) -> None:
        self.config = config
        self.views: dict[str, View] = {}
        self.readers: dict[str, Reader] = {}
        self.problems = {name: self._problem(name) for name in config.targets}

    def supply(self, reader: str, owner: str, inputs: list[str], requested: View) -> View:
        """Give a layer its view: the one that it asks for, unless there is one already."""
        self.readers[reader] = Reader(owner, inputs)
        return self.views.setdefault(owner, requested)

    @property
    def padded(self) -> bool:
        """Whether a batch costs as much as its longest example."""
        return any(view.padded for view in self.views.values())

    def wanted(self, *, labels: bool) -> Wanted:
        """The columns to read."""
        inputs = dict.fromkeys(keys.column for keys in self.config.inputs.values())
        answers = dict.fromkeys(c for problem in self.problems.values() for c in problem.columns)
        return Wanted(list(inputs), list(answers), labels)

    def fit(self, chunks: Iterable[Rows]) -> None:
        """Learn vocabularies and labels from the training rows."""
        source = ""
        for rows in chunks:
            source = rows.table.source
            with located(source):
                for problem in self.problems.values():
                    problem.observe(rows)
            for reader in self.readers.values():
                self.views[reader.view].observe(*(rows.fields[name] for name in reader.inputs))
        for problem in self.problems.values():
            with located(source):
                problem.restore(problem.fit())
        for owner, view in self.views.items():
            names = (name for r in self.readers.values() if r.view == owner for name in r.inputs)
            view.restore(view.fit([self.config.inputs[name] for name in names]))
        self.scoreboards()

    def encode(self, rows: Rows, *, labels: bool) -> Chunk:
        """Cut rows into examples, and encode them for every layer and head."""
        windows = Windows.over(rows)
        parts, gold = {}, {}
        collators: dict[Part, Collate] = {}
        fields = {name: windows.field(rows, name) for name in rows.fields}
        for name, reader in self.readers.items():
            part, view = Part("inputs", name), self.views[reader.view]
            parts[part] = view.encode(*(fields[source] for source in reader.inputs))
            collators[part] = view.collate
        for name, problem in self.problems.items() if labels else ():
            part, gold[name] = Part("labels", name), problem.gold(rows)
            parts[part] = problem.encode(gold[name], rows, windows)
            collators[part] = problem.collate
        columns = {(part, key): c for part, own in parts.items() for key, c in own.items()}
        return Chunk(rows, windows, Examples(columns, collators, windows.sizes), gold)

    def metric_names(self, target: str) -> Sequence[str]:
        """The metrics that a target reports."""
        return self.config.targets[target].metrics or self.problems[target].default_metrics()

    def scoreboards(self, *, bounded: bool = False) -> dict[str, Scoreboard]:
        """An empty scoreboard for each target."""
        boards = {}
        for name, problem in self.problems.items():
            with located(self.config.where("targets", name, "metrics")):
                boards[name] = Scoreboard(problem, self.metric_names(name), bounded=bounded)
        return boards

    def key(self, target: str, name: str) -> str:
        """The name of a target's metric or column. Several targets are told apart by a prefix."""
        return f"{target}.{name}" if len(self.problems) > 1 else name

    def _problem(self, name: str) -> Problem:
        keys = self.config.targets[name]
        with located(self.config.where("targets", name)):
            if any(keys.column == other.column for other in self.config.inputs.values()):
                raise UserError(
                    f"the column {quoted(keys.column)} is both an input and a target, so the model"
                    " would be given the answer. Remove it from the inputs."
                )
            target = Target(name, keys.column, list(self.config.inputs))
            problem: Problem = PROBLEMS[keys.problem](target, **keys.options)
        with located(self.config.where("targets", name, "metrics")):
            for metric in keys.metrics or []:
                find_metric(metric, problem.kind)
        return problem
