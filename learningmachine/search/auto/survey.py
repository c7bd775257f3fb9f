"""What a search knows of the data and the machine before it chooses what to try."""

import time
from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import dataclass

import numpy as np

from learningmachine.config.config import Config
from learningmachine.config.sections import texts_among
from learningmachine.config.templates import facts_of
from learningmachine.data.arrays import Array
from learningmachine.data.rows import Rows
from learningmachine.data.tables.table import Table
from learningmachine.data.text.tokenizers import ENGLISH_SHARE, stop_words_of
from learningmachine.pipeline.corpus import read_labelled
from learningmachine.pipeline.distillation import unlabelled_rows
from learningmachine.pipeline.few_shot_rows import MOST_UNLABELLED
from learningmachine.pipeline.model import Model
from learningmachine.pipeline.plan import problems_of
from learningmachine.pipeline.processor import Processor
from learningmachine.pipeline.split import HELD_OUT_ONE_IN
from learningmachine.problems.capabilities import classes_of
from learningmachine.problems.problem import PredictOptions

_LONG, _ROWS_A_LABEL, _LARGE_SECONDS = 150, 300, 8.0
_FEW_ROWS_A_LABEL = 50
_ROWS_TO_TIME, _SECONDS_TO_TIME = 4096, 0.15
_READINGS_TO_PREPARE = 2.5


@dataclass(frozen=True)
class Survey:
    """Sizes are in words, with one more for each row."""

    processor: Processor
    """It has the labels, and no featurizer."""
    rows: int
    train: float
    valid: float
    test: float
    """Of all that is scored at the end."""
    unlabelled: float
    """Of as many such rows as `few_shot` takes."""
    seconds: float
    """What it took to read train once."""
    english: bool
    table: Table
    """Some rows of train to time a model on, from the most typical length on."""

    @staticmethod
    def of(config: Config) -> "Survey":
        """Read every labelled file once, which also finds what is wrong with it."""
        data, began = config.data, time.perf_counter()
        bare = Processor(config.inputs, {}, {}, problems_of(config))
        counts: Counter[str] = Counter()
        first: list[Table] = []

        def counted(chunks: Iterable[Rows]) -> Iterator[Rows]:
            for rows in chunks:
                counts.update(rows=len(rows), words=_words(rows), common=_common_words(rows))
                first[:] = first or [_typical_first(rows)]
                yield rows

        (_, train), *others = data.labelled_sets.items()
        taught = bool(config.training.teacher)
        processor = bare.fit(counted(read_labelled(train, data, bare, taught=taught)))
        seconds, sizes = time.perf_counter() - began, Counter[bool]()
        for key, files in others:
            sizes[key == ("valid",)] += sum(map(_words, read_labelled(files, data, processor)))
        unlabelled, rows_left = 0.0, MOST_UNLABELLED
        for rows in unlabelled_rows(processor, data):
            unlabelled += _sizes(rows)[:rows_left].sum()
            if (rows_left := rows_left - len(rows)) <= 0:
                break
        kept = 1.0 if data.valid else 1 - 1 / HELD_OUT_ONE_IN
        return Survey(
            *(processor, round(kept * counts["rows"]), kept * counts["words"]),
            *(sizes[True] or (1 - kept) * counts["words"], sizes[False], unlabelled, seconds),
            english=counts["common"] > ENGLISH_SHARE * (counts["words"] - counts["rows"]),
            table=first[0],
        )

    def facts(self, config: Config) -> set[str]:
        """Those that portfolio.yaml lists, but for `gpu`, which takes torch to tell."""
        assert config.auto
        holds = {
            "english": self.english,
            "long": self.train > _LONG * self.rows,
            "many_labels": self.rows < _ROWS_A_LABEL * self._labels,
            "few_rows": self.rows < _FEW_ROWS_A_LABEL * self._labels,
            "large": self.seconds_to_solve > _LARGE_SECONDS,
            "limited": config.auto.is_limited,
        }
        return facts_of(config.document.value) | {fact for fact, true in holds.items() if true}

    @property
    def seconds_to_prepare(self) -> float:
        """What any candidate spends on the rows, however few it learns from."""
        return _READINGS_TO_PREPARE * self.seconds

    @property
    def seconds_to_solve(self) -> float:
        """Roughly, for a linear model on every row."""
        return self.seconds * (5 + self._labels / 4)

    def speed_of(self, model: Model) -> float:
        """Its words a second, from cells to answers. A slow model is timed for longer."""
        order, count = np.arange(len(self.table)), 16
        inputs = model.processor.inputs
        model.answer(Rows.parse(self.table.take([0]), inputs)[0], PredictOptions())  # it is slow
        while True:
            table, began = self.table.take(np.resize(order, count).tolist()), time.perf_counter()
            model.answer(rows := Rows.parse(table, inputs)[0], PredictOptions())
            speed = _words(rows) / (seconds := time.perf_counter() - began)
            if count >= _ROWS_TO_TIME or seconds > max(_SECONDS_TO_TIME, self.test / speed / 50):
                return speed
            count *= 4 if seconds < _SECONDS_TO_TIME else 2

    @property
    def _labels(self) -> int:
        return max(1, sum(len(classes_of(own)) for own in self.processor.problems.values()))


def _sizes(rows: Rows) -> Array:
    return sum(map(rows.lengths, texts_among(rows.inputs)), np.ones(len(rows), int))


def _words(rows: Rows) -> int:
    return int(_sizes(rows).sum())


def _typical_first(rows: Rows) -> Table:
    """A few rows of like length are padded as little as the batches of a whole file."""
    sizes = _sizes(rows)
    distances = abs(sizes - np.average(sizes, weights=sizes))
    return rows.table.take(np.argsort(distances, kind="stable").tolist())


def _common_words(rows: Rows) -> int:
    common, fields = stop_words_of("english"), map(rows.fields.get, texts_among(rows.inputs))
    flags = (
        np.array([w.lower() in common for w in f.words], int)[f.ids.values] for f in fields if f
    )
    return int(sum(own.sum() for own in flags))
