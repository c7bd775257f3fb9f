"""The texts of a run with an LLM: those that people have labelled, and those that it may label."""

import heapq
from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator
from dataclasses import dataclass
from itertools import chain, zip_longest
from typing import Any, NamedTuple

import numpy as np

from learningmachine.config.config import Config
from learningmachine.config.sections import Files
from learningmachine.data.row_keys import NO_KEY, copy_keys, linked_groups
from learningmachine.data.rows import Rows
from learningmachine.data.tables.reader import name_of
from learningmachine.data.task import Answer, Example
from learningmachine.dataset.distillation import unlabelled_rows
from learningmachine.dataset.split import hold_out, strata_of
from learningmachine.errors import UserError, quoted
from learningmachine.llm.question import Question
from learningmachine.model.corpus import link_keys, read_labelled, read_train
from learningmachine.model.processor import Processor
from learningmachine.problems.capabilities import Labelled
from learningmachine.problems.spans import Spans

FEWEST_TO_HOLD_OUT = 200
"""With fewer rows in `data.train`, a tenth of them is too little to calibrate a model on."""
_LONGEST_EXAMPLE = 1000


class Text(NamedTuple):
    """A row as the LLM reads it, with its `copy_keys` and `link_keys`."""

    key: str
    text: str
    copy_key: int
    links: tuple[int, ...]
    answer: Answer | None = None
    stratum: int = 0
    cells: dict[str, Any] | None = None
    """Of an unlabelled row, what the student reads."""


@dataclass(frozen=True)
class Texts:
    """A run's rows by their role. Each list is in the order of its keys, which is a random one."""

    learnt: list[Text]
    held_out: list[Text]
    """People's rows that are taken out of `data.train` to validate."""
    scored: list[Text]
    """People's rows that give the run's final score, on which the LLM is scored too."""
    pool: list[Text]
    """The distinct unlabelled rows. None shares its text or group with a row that is scored."""

    @staticmethod
    def read(
        config: Config, processor: Processor, question: Question, size: int, asked: Collection[str]
    ) -> "Texts":
        """Read a config's files. The pool has up to `size` texts, beside those already `asked`."""
        data, reader = config.data, _Reader(processor, question)

        def labelled(files: Files) -> list[Text]:
            return reader.labelled(read_labelled(files, data, processor))

        sets = {
            key: labelled(files) for key, files in data.labelled_sets.items() if key != ("train",)
        }
        learnt, held_out = reader.labelled(read_train(data, processor)) if data.train else [], []
        if len(learnt) >= FEWEST_TO_HOLD_OUT and not data.valid:
            strata = np.array([text.stratum for text in learnt])
            is_held = hold_out(strata, groups_of(learnt), config.training.seed)
            held_out = [text for text, held in zip(learnt, is_held, strict=True) if held]
            learnt = [text for text, held in zip(learnt, is_held, strict=True) if not held]
        known = {text.copy_key for text in learnt}
        scored = sets.get(("test",)) or sets.get(("valid",)) or held_out
        unseen = [text for text in scored if text.copy_key not in known and text.answer is not None]
        barred = {link for text in chain(held_out, *sets.values()) for link in text.links} - {
            NO_KEY
        }
        pool: dict[str, Text] = {}
        for rows in unlabelled_rows(processor, data):
            for text in reader.unlabelled(rows):
                if text.copy_key not in known and barred.isdisjoint(text.links):
                    pool[text.key] = min(text, pool.get(text.key, text), key=lambda t: t.text)
            kept = {*heapq.nsmallest(size, pool), *(pool.keys() & asked)}
            pool = {key: pool[key] for key in sorted(kept)}
        if not pool:
            raise UserError(
                f"{name_of(data.unlabelled or [])}: no text is left for the LLM. Each is empty, or"
                " shares its text or group with a labelled row. Name other rows."
            )
        # A training row that a scored file has too may be learnt, but is never an example.
        learnt = [t._replace(answer=None) if t.links[0] in barred else t for t in learnt]
        return Texts(_by_key(learnt), held_out, _distinct(unseen), list(pool.values()))

    def examples(self, count: int) -> list[Example]:
        """Return short training rows for a prompt, taken from each label in turn."""
        by_label: dict[str, list[Example]] = defaultdict(list)
        for text in _distinct(self.learnt):
            if text.answer is not None and len(text.text) <= _LONGEST_EXAMPLE:
                names = [item[2] if isinstance(item, list) else item for item in text.answer]
                by_label[min(names, default="")].append((text.text, text.answer))
        return list(filter(None, chain.from_iterable(zip_longest(*by_label.values()))))[:count]


def groups_of(texts: list[Text]) -> Any:
    """Number the groups of rows that must stay on one side of a split."""
    return linked_groups(np.array([text.links for text in texts], np.int64))


def processor_with_labels(config: Config) -> Processor:
    """Return a processor that knows the labels: those of the config, or else those in train."""
    processor = Processor.for_reading(config)
    ((name, problem),) = processor.problems.items()
    fixed = getattr(problem, "fixed", None)
    if fixed:
        assert isinstance(problem, Labelled)
        problem.labels = fixed.labels
        return processor
    if not config.data.train:
        raise UserError(
            f"{config.where('targets', name)}: the LLM needs the labels to choose from. Write them"
            f' as `target: {{column: {quoted(problem.column)}, labels: {{billing: "invoices and'
            ' refunds", bug: "something is broken"}}`.'
        )
    return processor.fit(read_train(config.data, processor))


def _by_key(texts: list[Text]) -> list[Text]:
    return sorted(texts, key=lambda text: (text.key, text.text))


def _distinct(texts: list[Text]) -> list[Text]:
    return list({text.key: text for text in _by_key(texts)}.values())


class _Reader:
    """Turns rows into `Text`s."""

    def __init__(self, processor: Processor, question: Question) -> None:
        self._processor, self._question = processor, question
        (self._problem,) = processor.problems.values()

    def labelled(self, chunks: Iterable[Rows]) -> list[Text]:
        """Return every row, with its answer if it has one that the LLM could give."""
        texts = []
        for rows in chunks:
            strata = strata_of(rows, self._processor).tolist()
            parts = zip(self._texts(rows), self._answers(rows), strata, strict=True)
            texts += [text._replace(answer=answer, stratum=s) for text, answer, s in parts]
        return texts

    def unlabelled(self, rows: Rows) -> Iterator[Text]:
        """Yield the rows that have a text, with the cells that a student reads."""
        columns = [*self._question.inputs, *filter(rows.table.has, self._processor.group_columns)]
        cells = zip(*map(rows.table.cells, columns), strict=True)
        for text, row in zip(self._texts(rows), cells, strict=True):
            if text.copy_key != NO_KEY:
                yield text._replace(cells=dict(zip(columns, row, strict=True)))

    def _texts(self, rows: Rows) -> Iterator[Text]:
        texts, links = self._question.texts_in(rows.table), link_keys(rows, self._processor)
        keys = map(self._question.task.key_of, texts)
        return map(Text, keys, texts, copy_keys(rows).tolist(), map(tuple, links.tolist()))

    def _answers(self, rows: Rows) -> list[Answer | None]:
        problem = self._problem
        assert isinstance(problem, Labelled)
        names, answers = problem.labels.names, list[Answer]()
        if isinstance(problem, Spans):
            spans = (row.tolist() for row in problem.gold(rows).spans)
            answers = [[[a, b, names[n]] for a, b, n in row if n < len(names)] for row in spans]
        else:
            ids = (map(problem.labels.id_of, labels) for labels in problem.labels_in(rows))
            answers = [[names[n] for n in row if n < len(names)] for row in ids]
        is_known = problem.labelled(rows)
        fits = map(self._question.task.fits, answers, self._question.texts_in(rows.table))
        return [
            a if known and ok else None
            for a, known, ok in zip(answers, is_known, fits, strict=True)
        ]
