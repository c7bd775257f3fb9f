"""The `Processor`: vocabularies, labels and scales, by which rows become arrays."""

import copy
import logging
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

import numpy as np

from learningmachine.config.config import Config
from learningmachine.config.sections import InputSection, TargetSection, columns_of, text_inputs
from learningmachine.data.arrays import Array, Arrays, Columns
from learningmachine.data.examples import Collate, Examples, Part, padded
from learningmachine.data.featurizers.featurizer import Featurizer
from learningmachine.data.formats.sheet import Wanted
from learningmachine.data.rows import Rows, Windows
from learningmachine.data.text.subword_tokenizer import HasPretrainedTokenizer, short_name
from learningmachine.errors import UserError, counted, listed, located, quoted
from learningmachine.model.plan import Node, Plan, problems_of
from learningmachine.model.seen_rows import SeenRows
from learningmachine.problems.capabilities import (
    COUNTERPARTS,
    Distillable,
    Generative,
    Labelled,
    Searching,
    classes_of,
)
from learningmachine.problems.metrics.metric import MetricCollection, reported_metrics
from learningmachine.problems.problem import Problem
from learningmachine.problems.retrieval import NEGATIVE, RIGHT_ANSWERS

log = logging.getLogger(__name__)

States = dict[str, dict[str, Any]]

EMBEDDING = "its.embedding"
"""The key of the text's vector, beside the targets' outputs."""


class Reader(NamedTuple):
    """A layer that reads data: the layer whose featurizer it uses, and the inputs that it reads."""

    owner: str
    inputs: list[str]


class Chunk(NamedTuple):
    """Some rows and their examples. If the rows are in a cache, `reread` reads them again."""

    rows: Rows
    windows: Windows
    examples: Examples
    reread: Callable[[], Rows] | None = None


@dataclass(frozen=True)
class Processor:
    """Each reading layer's featurizer, and each target's problem.

    No method changes it or its parts. `fit` returns a new one, which many models can share.
    """

    inputs: Mapping[str, InputSection]
    readers: Mapping[str, Reader]
    featurizers: Mapping[str, Featurizer]
    problems: Mapping[str, Problem]
    group_by: Sequence[str] = ()
    """The columns of `data.group_by`."""
    seen: SeenRows = field(default_factory=SeenRows)

    @staticmethod
    def for_reading(config: Config) -> "Processor":
        """Return one that reads and checks a config's rows, but has no featurizers."""
        return Processor(config.inputs, {}, {}, problems_of(config), config.data.group_columns)

    @staticmethod
    def unfitted(
        plan: Plan, earlier: "Processor | None" = None, tokenizers: States | None = None
    ) -> "Processor":
        """One that has seen no row. It has the words and labels of an `earlier` one.

        `tokenizers` are those of the checkpoint that is resumed.
        """
        featurizers, problems = copy.deepcopy((dict(plan.featurizers), dict(plan.problems)))
        for parts, theirs in (
            (featurizers, earlier.featurizers if earlier else {}),
            (problems, earlier.problems if earlier else {}),
        ):
            for name, part in parts.items():
                if type(theirs.get(name)) is type(part):
                    part.inherit(theirs[name].state)
        kept = tokenizers or (earlier.tokenizers if earlier else {})
        for node in plan.nodes:
            user = problems[node.target] if node.target else featurizers.get(node.id)
            if isinstance(user, HasPretrainedTokenizer) and (model := node.options.get("model")):
                own = kept.get(context_of(node.target) if node.target else node.id)
                had, revision = own["description"] if own else {}, node.options.get("revision")
                same = (had.get("name"), had.get("revision")) == (short_name(model), revision)
                with located(node.where()), located(node.layer):
                    user.fetch_tokenizer(model, own if same else None, revision)
        readers = {n.id: Reader(n.owner, n.inputs) for n in plan.nodes if n.signature.reads_data}
        group_by = plan.config.data.group_columns
        return Processor(plan.config.inputs, readers, featurizers, problems, group_by)

    def fit(
        self,
        chunks: Iterable[Rows],
        earlier: "Processor | None" = None,
        settled: States | None = None,
    ) -> "Processor":
        """The processor that has learnt these rows. It must keep the labels of an `earlier` one.

        The `settled` states, which are the `vocabularies` of a resumed run, stay as they are.
        """
        featurizers, problems = copy.deepcopy((dict(self.featurizers), dict(self.problems)))
        source, empty = "", set(text_inputs(self.inputs))
        met: dict[str, set[Any]] = {name: set() for name in problems}
        for rows in chunks:
            source = rows.table.source
            empty = {name for name in empty if not rows.lengths(name).any()}
            for name, problem in problems.items():
                if column := problem.target.cfg.row_weights:
                    rows.table.cells(column)  # training must have it
                with located(source):
                    problem.observe(rows)
                if earlier and isinstance(problem, Labelled):
                    met[name].update(*problem.labels_in(rows))
            for reader in self.readers.values():
                featurizers[reader.owner].observe_rows(rows, reader.inputs)
        if source:  # a lexical search may have no row at all
            self._refuse_empty_texts(source, empty)
        with located(source):
            states: States = {"targets": {name: own.fit() for name, own in problems.items()}}
        for name, before in earlier.problems.items() if earlier else ():
            if isinstance(before, Labelled) and met.get(name):
                _refuse_forgetting(source, before, met[name])
        states["featurizers"] = {
            owner: own.fit([self.inputs[name] for name in self._read_by(owner)])
            for owner, own in featurizers.items()
        }
        settled = settled or {}
        for owner in featurizers.keys() & settled.keys():
            states["featurizers"][owner], featurizers[owner].vectors_found = settled[owner], None
        for name, state in states["targets"].items():
            states["targets"][name] = settled.get(context_of(name), state)
        fitted = self.restored(states, replace(self, featurizers=featurizers).vectors)
        for problem in fitted.problems.values():
            MetricCollection(problem, reported_metrics(problem))  # a metric may name a label
        return fitted

    @property
    def states(self) -> States:
        """What was learnt from the rows, as plain JSON."""
        return {
            "targets": {name: problem.state for name, problem in self.problems.items()},
            "featurizers": {name: own.state for name, own in self.featurizers.items()},
        }

    @property
    def vocabularies(self) -> States:
        """The states that number words: those of the featurizers, and of generated targets."""
        writing = {n: p for n, p in self.problems.items() if isinstance(p, Generative)}
        return self.states["featurizers"] | {context_of(n): p.state for n, p in writing.items()}

    @property
    def vectors(self) -> Arrays:
        """Those that fitting found for layers to start from. A stored model has none."""
        return {
            n: own.vectors_found
            for n, own in self.featurizers.items()
            if own.vectors_found is not None
        }

    @property
    def tokenizers(self) -> States:
        """Those of pretrained models. Weights keep the tokenizer that they were trained with."""
        parts = {**self.featurizers, **{context_of(n): own for n, own in self.problems.items()}}
        return {
            name: kept
            for name, part in parts.items()
            if isinstance(part, HasPretrainedTokenizer) and (kept := part.tokenizer_to_keep())
        }

    def restored(self, states: States, vectors: Arrays | None = None) -> "Processor":
        """The processor that has these `states`."""
        featurizers = {name: copy.copy(own) for name, own in self.featurizers.items()}
        problems = {name: copy.copy(own) for name, own in self.problems.items()}
        for name, featurizer in featurizers.items():
            featurizer.restore(states["featurizers"][name])
            featurizer.vectors_found = (vectors or {}).get(name)
        for name, problem in problems.items():
            problem.restore(states["targets"][name])
        return replace(self, featurizers=featurizers, problems=problems)

    def open_to_new_labels(self) -> "Processor":
        """A copy for one round of scoring, which tells apart the labels that training lacked."""
        problems = {name: copy.copy(problem) for name, problem in self.problems.items()}
        for problem in problems.values():
            if isinstance(problem, Labelled):
                problem.labels = problem.labels.open_to_new()
        return replace(self, problems=problems)

    @property
    def targets(self) -> dict[str, TargetSection]:
        """The config's, with their metrics spelt out. The default ones follow from the labels."""
        return {
            name: replace(own.target.cfg, metrics=own.target.cfg.metrics or own.default_metrics())
            for name, own in self.problems.items()
        }

    @property
    def collators(self) -> dict[Part, Collate]:
        """How each part of the examples is made into a batch."""
        collators: dict[Part, Collate] = {
            Part("inputs", name): self.featurizers[reader.owner].collate
            for name, reader in self.readers.items()
        }
        for part, collate in list(collators.items()):
            collators |= {
                Part("inputs", counterpart_of(part.name, r)): collate for r in COUNTERPARTS
            }
        for name in self.problems:
            collators |= {Part("inputs", context_of(name)): padded, Part("labels", name): padded}
        return collators

    @property
    def tokenised_columns(self) -> list[str]:
        """Those in which a list stands for a text's tokens."""
        labels = [problem.column for problem in self.problems.values() if problem.tokenised]
        return [*(cfg.column for cfg in self.inputs.values()), *labels]

    @property
    def group_columns(self) -> list[str]:
        """The columns whose equal rows stay together: the data's, and those of the targets."""
        of_targets = (problem.target.cfg.group_by for problem in self.problems.values())
        return list(dict.fromkeys([*self.group_by, *filter(None, of_targets)]))

    def wanted(self, *, labels: bool) -> Wanted:
        """The columns to read."""
        inputs = columns_of(self.inputs)
        targets = [problem.target.cfg for problem in self.problems.values()]
        answers = dict.fromkeys(c for cfg in targets for c in (cfg.column, cfg.group_by) if c)
        optional = [c for problem in self.problems.values() for c in problem.optional_columns]
        optional += [cfg.row_weights for cfg in targets if cfg.row_weights]
        optional += [*map(soft_column, self.problems), NEGATIVE, RIGHT_ANSWERS]
        if labels:
            optional += [c for c in self.group_by if c not in inputs and c not in answers]
        return Wanted(inputs, [c for c in answers if c not in inputs], labels, optional)

    def encode(self, rows: Rows, *, labels: bool) -> Chunk:
        """Cut rows into examples, and encode them for every layer and head."""
        windows = Windows.over(rows)
        parts, sizes = {}, windows.sizes
        fields = {name: windows.field(rows, name) for name in rows.fields}
        for name, cfg in self.inputs.items():
            if cfg.tokenizer == "whitespace" != rows.inputs[name].tokenizer:
                fields[name] = fields[name].spaced()  # raw text, for a model trained on tokens
        for name, reader in self.readers.items():
            featurizer = self.featurizers[reader.owner]
            own = parts[Part("inputs", name)] = featurizer.encode(*map(fields.get, reader.inputs))
            sizes = np.maximum(sizes, featurizer.sizes(own))
        for name, problem in self.problems.items():
            if isinstance(problem, Generative):
                parts[Part("inputs", context_of(name))] = problem.context(rows)
            if not labels:
                continue
            own = parts[Part("labels", name)] = problem.encode(problem.gold(rows), rows, windows)
            own["weight"] *= row_weights(problem, rows)[0][windows.rows]
            if isinstance(problem, Distillable) and rows.table.has(column := soft_column(name)):
                own["soft"] = problem.encode_soft(rows.table.cells(column), rows, windows)
            if isinstance(problem, Generative):
                sizes = sizes + own["gold"].lengths
            if isinstance(problem, Searching):
                parts |= self._of_counterparts(problem.counterparts(rows), windows)
        columns = {(part, key): c for part, own in parts.items() for key, c in own.items()}
        return Chunk(rows, windows, Examples(columns, self.collators, sizes))

    def _of_counterparts(self, texts: dict[str, Rows], windows: Windows) -> dict[Part, Columns]:
        """Each example gets the first window of its row's counterpart."""
        parts: dict[Part, Columns] = {}
        for role, rows in texts.items():
            chunk = self.encode(rows, labels=False)
            firsts = chunk.examples[np.searchsorted(chunk.windows.rows, windows.rows)]
            for (part, key), column in firsts.columns.items():
                parts.setdefault(Part("inputs", counterpart_of(part.name, role)), {})[key] = column
        return parts

    def key(self, target: str, name: str) -> str:
        """The name of a target's metric or column. Several targets are told apart by a prefix."""
        return f"{target}.{name}" if len(self.problems) > 1 else name

    def outline_of(self, node: Node, shape: str, parameters: int) -> dict[str, Any]:
        """A layer, as `check` and the report show it. A head shows its target, and no `shape`."""
        if node.target and node.signature.is_head:
            classes = len(classes_of(self.problems[node.target]))
            shape = f"{node.target} ({classes:,} labels)" if classes else node.target
        layer = {"id": node.id, "layer": node.layer, "inputs": node.inputs}
        return layer | {"shape": shape, "parameters": parameters, "owner": node.owner}

    def _read_by(self, owner: str) -> list[str]:
        return [name for own in self.readers.values() if own.owner == owner for name in own.inputs]

    def _refuse_empty_texts(self, source: str, empty: set[str]) -> None:
        columns = listed(cfg.column for name, cfg in self.inputs.items() if name in empty)
        fault = f"{source}: every text of {columns} is empty"
        if all(name in empty or cfg.aligned_with for name, cfg in self.inputs.items()):
            raise UserError(f"{fault}, so there is nothing to learn from. Is it the right column?")
        if empty:
            log.warning("%s. Fill it in, or take it out of the inputs.", fault)


def row_weights(problem: Problem, rows: Rows) -> tuple[Array, dict[int, str]]:
    """How much each row counts in a target's loss, and the reason for each malformed row."""
    column = problem.target.cfg.row_weights
    if not column or not rows.table.has(column):
        return np.ones(len(rows)), {}
    weights, faults = rows.table.numbers(column)
    for row in np.flatnonzero(weights < 0).tolist():
        faults[row] = f"column {quoted(column)} holds {weights[row]:g}. Write 0 or more."
    return np.nan_to_num(weights, nan=1), faults


def context_of(target: str) -> str:
    """The key of a target's context among a batch's inputs. No layer's id holds a dot."""
    return f"{target}.context"


def counterpart_of(reader: str, role: str) -> str:
    """The key among a batch's inputs of what a layer reads of each example's counterpart."""
    return f"{reader}.{role}"


def soft_column(target: str) -> str:
    """The column that a teacher adds to the training rows. No user's file has such a name."""
    return f"{target}\0soft"


def _refuse_forgetting(source: str, earlier: Labelled, met: set[Any]) -> None:
    kept = set(map(earlier.labels.id_of, met))
    lacking = [name for number, name in enumerate(earlier.labels.names) if number not in kept]
    # A tagger keeps a type for as long as its spans open.
    if lacking := [name for name in lacking if not (earlier.tokenised and name.startswith("I-"))]:
        raise UserError(
            f"{source}: these rows lack {counted(len(lacking), 'label')} of the earlier model,"
            f" which it would unlearn: {listed(lacking, 5)}. To keep them, train on the earlier"
            " rows too, as in `train: [earlier.tsv, new.tsv]`. If they are no longer needed, set"
            " `training.forget_labels: true`."
        )
