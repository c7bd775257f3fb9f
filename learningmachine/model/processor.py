"""The `Processor`: the vocabularies, labels and scales that turn rows into arrays."""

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
        """Return a processor that reads and checks a config's rows, but has no featurizers."""
        return Processor(config.inputs, {}, {}, problems_of(config), config.data.group_columns)

    @staticmethod
    def unfitted(
        plan: Plan, earlier: "Processor | None" = None, tokenizers: States | None = None
    ) -> "Processor":
        """Return a plan's processor before fitting, with any `earlier` one's words and labels.

        `tokenizers` are those of a checkpoint that is resumed.
        """
        featurizers, problems = copy.deepcopy((dict(plan.featurizers), dict(plan.problems)))
        if earlier:
            for parts, old in ((featurizers, earlier.featurizers), (problems, earlier.problems)):
                for name, part in parts.items():
                    if type(old.get(name)) is type(part):
                        part.inherit(old[name].state)
        tokenizers = tokenizers or (earlier.tokenizers if earlier else {})
        for node in plan.nodes:
            user = problems[node.target] if node.target else featurizers.get(node.id)
            if isinstance(user, HasPretrainedTokenizer) and (model := node.options.get("model")):
                kept = tokenizers.get(context_of(node.target) if node.target else node.id)
                had, revision = kept["description"] if kept else {}, node.options.get("revision")
                same = (had.get("name"), had.get("revision")) == (short_name(model), revision)
                with located(node.where()), located(node.layer):
                    user.fetch_tokenizer(model, kept if same else None, revision)
        readers = {n.id: Reader(n.owner, n.inputs) for n in plan.nodes if n.signature.reads_data}
        group_by = plan.config.data.group_columns
        return Processor(plan.config.inputs, readers, featurizers, problems, group_by)

    def fit(
        self,
        chunks: Iterable[Rows],
        earlier: "Processor | None" = None,
        settled: States | None = None,
    ) -> "Processor":
        """Return a processor fitted to the rows. They must have the labels of an `earlier` one.

        The `settled` states, which are the `vocabularies` of a resumed run, stay as they are.
        """
        featurizers, problems = copy.deepcopy((dict(self.featurizers), dict(self.problems)))
        source, empty = "", set(text_inputs(self.inputs))
        labels_seen: dict[str, set[Any]] = {name: set() for name in problems}
        for rows in chunks:
            source = rows.table.source
            empty = {name for name in empty if not rows.lengths(name).any()}
            for name, problem in problems.items():
                for column in filter(
                    None, [problem.target.cfg.row_weights, *problem.training_columns]
                ):
                    rows.table.cells(column)  # raises if the training rows lack this column
                with located(source):
                    problem.observe(rows)
                if earlier and isinstance(problem, Labelled):
                    labels_seen[name].update(*problem.labels_in(rows))
            for reader in self.readers.values():
                featurizers[reader.owner].observe_rows(rows, reader.inputs)
        if source:  # a lexical search may have no row at all
            self._refuse_empty_texts(source, empty)
        with located(source):
            states: States = {"targets": {name: p.fit() for name, p in problems.items()}}
        for name, earlier_problem in earlier.problems.items() if earlier else ():
            if isinstance(earlier_problem, Labelled) and labels_seen.get(name):
                _refuse_forgetting(source, earlier_problem, labels_seen[name])
        states["featurizers"] = {
            owner: featurizer.fit([self.inputs[name] for name in self._inputs_read_by(owner)])
            for owner, featurizer in featurizers.items()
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
            "featurizers": {name: f.state for name, f in self.featurizers.items()},
        }

    @property
    def vocabularies(self) -> States:
        """The states that map words to ids: those of the featurizers and of generated targets."""
        generative = {n: p for n, p in self.problems.items() if isinstance(p, Generative)}
        return self.states["featurizers"] | {context_of(n): p.state for n, p in generative.items()}

    @property
    def vectors(self) -> Arrays:
        """The pretrained word vectors that fitting found. A stored processor has none."""
        by_layer = {name: featurizer.vectors_found for name, featurizer in self.featurizers.items()}
        return {name: vectors for name, vectors in by_layer.items() if vectors is not None}

    @property
    def tokenizers(self) -> States:
        """The tokenizers of pretrained models, which are kept with the weights that use them."""
        parts = {**self.featurizers, **{context_of(n): p for n, p in self.problems.items()}}
        return {
            name: kept
            for name, part in parts.items()
            if isinstance(part, HasPretrainedTokenizer) and (kept := part.tokenizer_to_keep())
        }

    def restored(self, states: States, vectors: Arrays | None = None) -> "Processor":
        """Return a copy of the processor with these `states`."""
        featurizers = {name: copy.copy(featurizer) for name, featurizer in self.featurizers.items()}
        problems = {name: copy.copy(problem) for name, problem in self.problems.items()}
        for name, featurizer in featurizers.items():
            featurizer.restore(states["featurizers"][name])
            featurizer.vectors_found = (vectors or {}).get(name)
        for name, problem in problems.items():
            problem.restore(states["targets"][name])
        return replace(self, featurizers=featurizers, problems=problems)

    def open_to_new_labels(self) -> "Processor":
        """Return a copy for one round of scoring, which also numbers labels that are new."""
        problems = {name: copy.copy(problem) for name, problem in self.problems.items()}
        for problem in problems.values():
            if isinstance(problem, Labelled):
                problem.labels = problem.labels.open_to_new()
        return replace(self, problems=problems)

    @property
    def targets(self) -> dict[str, TargetSection]:
        """The config's targets, with their default metrics spelt out."""
        return {
            name: replace(p.target.cfg, metrics=p.target.cfg.metrics or p.default_metrics())
            for name, p in self.problems.items()
        }

    @property
    def collators(self) -> dict[Part, Collate]:
        """The function that makes a batch of each part of the examples."""
        collators: dict[Part, Collate] = {
            Part("inputs", name): self.featurizers[reader.owner].collate
            for name, reader in self.readers.items()
        }
        for part, collate in list(collators.items()):
            for role in COUNTERPARTS:
                collators[Part("inputs", counterpart_of(part.name, role))] = collate
        for name in self.problems:
            collators |= {Part("inputs", context_of(name)): padded, Part("labels", name): padded}
        return collators

    @property
    def tokenised_columns(self) -> list[str]:
        """The columns in which a list stands for a text's tokens."""
        labels = [problem.column for problem in self.problems.values() if problem.tokenised]
        return [*(cfg.column for cfg in self.inputs.values()), *labels]

    @property
    def group_columns(self) -> list[str]:
        """The columns whose equal rows stay together: the data's, and those of the targets."""
        of_targets = (problem.target.cfg.group_by for problem in self.problems.values())
        return list(dict.fromkeys([*self.group_by, *filter(None, of_targets)]))

    def wanted(self, *, labels: bool) -> Wanted:
        """Return the columns to read, with or without the labels."""
        inputs = columns_of(self.inputs)
        targets = [problem.target.cfg for problem in self.problems.values()]
        answers = dict.fromkeys(c for cfg in targets for c in (cfg.column, cfg.group_by) if c)
        optional = [c for problem in self.problems.values() for c in problem.optional_columns]
        optional += [cfg.row_weights for cfg in targets if cfg.row_weights]
        optional += [*map(soft_column, self.problems), NEGATIVE, RIGHT_ANSWERS]
        if labels:
            optional += [c for c in self.group_by if c not in inputs and c not in answers]
        gatherings = [problem.gathering for problem in self.problems.values() if problem.gathering]
        optional += [source for gathering in gatherings for source in gathering.sources]
        return Wanted(inputs, [c for c in answers if c not in inputs], labels, optional, gatherings)

    def encode(self, rows: Rows, *, labels: bool) -> Chunk:
        """Cut rows into examples, and encode them for every layer and head."""
        windows = Windows.over(rows)
        parts, sizes = {}, windows.sizes
        fields = {name: windows.field(rows, name) for name in rows.fields}
        for name, cfg in self.inputs.items():
            if cfg.tokenizer == "whitespace" and rows.inputs[name].tokenizer != "whitespace":
                fields[name] = fields[name].spaced()  # raw text, for a model trained on tokens
        for name, reader in self.readers.items():
            featurizer = self.featurizers[reader.owner]
            encoded = featurizer.encode(*map(fields.get, reader.inputs))
            parts[Part("inputs", name)] = encoded
            sizes = np.maximum(sizes, featurizer.sizes(encoded))
        for name, problem in self.problems.items():
            if isinstance(problem, Generative):
                parts[Part("inputs", context_of(name))] = problem.context(rows)
            if not labels:
                continue
            gold = parts[Part("labels", name)] = problem.encode(problem.gold(rows), rows, windows)
            gold["weight"] *= row_weights(problem, rows)[0][windows.rows]
            if isinstance(problem, Distillable) and rows.table.has(soft_column(name)):
                soft_labels = rows.table.cells(soft_column(name))
                gold["soft"] = problem.encode_soft(soft_labels, rows, windows)
            if isinstance(problem, Generative):
                sizes = sizes + gold["gold"].lengths
            if isinstance(problem, Searching):
                parts |= self._encode_counterparts(problem.counterparts(rows), windows)
        columns = {(part, key): c for part in parts for key, c in parts[part].items()}
        return Chunk(rows, windows, Examples(columns, self.collators, sizes))

    def _encode_counterparts(self, texts: dict[str, Rows], windows: Windows) -> dict[Part, Columns]:
        """Encode the texts that each row is compared with. Only their first windows are used."""
        parts: dict[Part, Columns] = {}
        for role, rows in texts.items():
            chunk = self.encode(rows, labels=False)
            firsts = chunk.examples[np.searchsorted(chunk.windows.rows, windows.rows)]
            for (part, key), column in firsts.columns.items():
                parts.setdefault(Part("inputs", counterpart_of(part.name, role)), {})[key] = column
        return parts

    def key(self, target: str, name: str) -> str:
        """Return the name of a target's metric or column, prefixed if there are several targets."""
        return f"{target}.{name}" if len(self.problems) > 1 else name

    def describe_layer(self, node: Node, shape: str, parameters: int) -> dict[str, Any]:
        """Describe a layer for `check` and the report. A head shows its target, not its shape."""
        if node.target and node.signature.is_head:
            classes = len(classes_of(self.problems[node.target]))
            shape = f"{node.target} ({classes:,} labels)" if classes else node.target
        layer = {"id": node.id, "layer": node.layer, "inputs": node.inputs}
        return layer | {"shape": shape, "parameters": parameters, "owner": node.owner}

    def _inputs_read_by(self, owner: str) -> list[str]:
        return [name for r in self.readers.values() if r.owner == owner for name in r.inputs]

    def _refuse_empty_texts(self, source: str, empty: set[str]) -> None:
        columns = listed(cfg.column for name, cfg in self.inputs.items() if name in empty)
        fault = f"{source}: every text of {columns} is empty"
        if all(name in empty or cfg.aligned_with for name, cfg in self.inputs.items()):
            raise UserError(f"{fault}, so there is nothing to learn from. Is it the right column?")
        if empty:
            log.warning("%s. Fill it in, or take it out of the inputs.", fault)


def row_weights(problem: Problem, rows: Rows) -> tuple[Array, dict[int, str]]:
    """Return each row's weight in a target's loss, and the fault of each malformed weight."""
    column = problem.target.cfg.row_weights
    if not column or not rows.table.has(column):
        return np.ones(len(rows)), {}
    weights, faults = rows.table.numbers(column)
    for row in np.flatnonzero(weights < 0).tolist():
        faults[row] = f"column {quoted(column)} holds {weights[row]:g}. Write 0 or more."
    return np.nan_to_num(weights, nan=1), faults


def context_of(target: str) -> str:
    """Return the key of a target's context in a batch. The dot keeps it apart from layer ids."""
    return f"{target}.context"


def counterpart_of(reader: str, role: str) -> str:
    """Return the key in a batch of what a layer reads of each example's counterpart."""
    return f"{reader}.{role}"


def soft_column(target: str) -> str:
    """Return the name of the column for a teacher's soft labels, which no user's file has."""
    return f"{target}\0soft"


def _refuse_forgetting(source: str, earlier: Labelled, labels_seen: set[Any]) -> None:
    """Raise an error if the training rows lack labels that the earlier model has."""
    kept = set(map(earlier.labels.id_of, labels_seen))
    lacking = [name for number, name in enumerate(earlier.labels.names) if number not in kept]
    # A tagger keeps a type for as long as its spans open.
    if lacking := [name for name in lacking if not (earlier.tokenised and name.startswith("I-"))]:
        raise UserError(
            f"{source}: these rows lack {counted(len(lacking), 'label')} of the earlier model,"
            f" which it would unlearn: {listed(lacking, 5)}. To keep them, train on the earlier"
            " rows too, as in `train: [earlier.tsv, new.tsv]`. If they are no longer needed, set"
            " `training.forget_labels: true`."
        )
