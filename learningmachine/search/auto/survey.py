"""What a search knows of the data and the machine before it chooses what to try."""

import math
import time
from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

import numpy as np

from learningmachine.config.config import Config
from learningmachine.config.sections import text_inputs
from learningmachine.config.templates import facts_of
from learningmachine.data.arrays import Array
from learningmachine.data.row_keys import copy_keys
from learningmachine.data.rows import Rows
from learningmachine.data.tables.table import Table
from learningmachine.data.text.tokenizers import ENGLISH_SHARE, stop_words_of
from learningmachine.dataset.builder import with_candidates_of
from learningmachine.dataset.distillation import unlabelled_rows
from learningmachine.dataset.few_shot_rows import MOST_UNLABELLED
from learningmachine.dataset.split import HELD_OUT_ONE_IN
from learningmachine.model.corpus import read_labelled
from learningmachine.model.fitter_choice import has_encoder
from learningmachine.model.model import Model
from learningmachine.model.processor import Processor
from learningmachine.model.retrieval_index import retrieval_of
from learningmachine.problems.capabilities import classes_of
from learningmachine.problems.problem import PredictOptions
from learningmachine.storage.model_folder import load_model

_LONG, _ROWS_A_LABEL, _LARGE_SECONDS = 150, 300, 8.0
_FEW_ROWS_A_LABEL, _LARGE_SHARE = 50, 0.25
_ROWS_TO_TIME, _SECONDS_TO_TIME = 4096, 0.15
_READINGS_TO_PREPARE = 2.5
FEWEST_TEST_ROWS = 500
_SHARE_FOR_THE_TEST = 0.2
_TEXTS_FOR_AN_ENCODER = 200


class KeyedTable(NamedTuple):
    """Some rows with their `copy_keys`, which tell whether a model has learnt them."""

    table: Table
    keys: Array


@dataclass(frozen=True)
class Survey:
    """The sizes of the data and the time to read it. Sizes are in words, plus one a row."""

    processor: Processor
    """A processor with the labels, and no featurizer."""
    rows: int
    train: float
    valid: float
    all_test: float
    """The size of the test rows and the monitored ones."""
    test_rows: int
    test_sets: dict[tuple[str, ...], list[KeyedTable]]
    """The test rows and the monitored ones, by their keys under `data`."""
    unlabelled: float
    """The size of the unlabelled rows that `few_shot` takes."""
    seconds: float
    """What it took to read train once."""
    seconds_a_word: float
    """What it took to read a word, over all files."""
    english: bool
    candidates: float
    """For retrieval, the size of the texts to search. `valid` includes it."""
    budget: float
    """The seconds of the whole search."""
    table: Table
    """Some rows of train to time a model on, from the most typical length on."""

    @staticmethod
    def of(config: Config) -> "Survey":
        """Read every labelled file once, which also finds what is wrong with it."""
        data, began = config.data, time.perf_counter()
        bare = Processor.for_reading(config)
        if retrieval_of(bare):
            bare = with_candidates_of(config, bare)
        counts: Counter[str] = Counter()
        first: list[Table] = []

        def counted(chunks: Iterable[Rows]) -> Iterator[Rows]:
            for rows in chunks:
                counts.update(rows=len(rows), words=_words(rows), common=_count_stop_words(rows))
                if not first:
                    first.append(_typical_first(rows))
                yield rows

        (_, train), *others = data.labelled_sets.items()
        taught = bool(config.training.teacher)
        processor = bare.fit(counted(read_labelled(train, data, bare, taught=taught)))
        seconds = time.perf_counter() - began
        test_sets: dict[tuple[str, ...], list[KeyedTable]] = {}
        for key, files in others:
            for rows in read_labelled(files, data, processor):
                if key == ("valid",):
                    counts.update(valid_words=_words(rows))
                else:
                    counts.update(test_words=_words(rows), test_rows=len(rows))
                    test_sets.setdefault(key, []).append(KeyedTable(rows.table, copy_keys(rows)))
        all_words = counts["words"] + counts["valid_words"] + counts["test_words"]
        seconds_a_word = (time.perf_counter() - began) / all_words
        unlabelled, rows_left = 0.0, MOST_UNLABELLED
        for rows in unlabelled_rows(processor, data):
            unlabelled += _sizes(rows)[:rows_left].sum()
            if (rows_left := rows_left - len(rows)) <= 0:
                break
        candidates = 0
        if retrieval := retrieval_of(processor):
            parts = map(retrieval.as_rows, retrieval.candidates.in_chunks())
            candidates = sum(int(rows.lengths(retrieval.input).sum()) + len(rows) for rows in parts)
        kept = 1.0 if data.valid else 1 - 1 / HELD_OUT_ONE_IN
        return Survey(
            processor=processor,
            rows=round(kept * counts["rows"]),
            train=kept * counts["words"],
            valid=(counts["valid_words"] or (1 - kept) * counts["words"]) + candidates,
            candidates=candidates,
            budget=config.auto.seconds if config.auto else math.inf,
            all_test=counts["test_words"],
            test_rows=counts["test_rows"],
            test_sets=test_sets,
            unlabelled=unlabelled,
            seconds=seconds,
            seconds_a_word=seconds_a_word,
            english=counts["common"] > ENGLISH_SHARE * (counts["words"] - counts["rows"]),
            table=first[0],
        )

    def facts(self, config: Config) -> set[str]:
        """Return which of portfolio.yaml's facts hold, but for `gpu`, which may take torch."""
        assert config.auto
        holds = {
            "english": self.english,
            "long": self.train > _LONG * self.rows,
            "many_labels": self.rows < _ROWS_A_LABEL * self._label_count,
            "few_rows": self.rows < _FEW_ROWS_A_LABEL * self._label_count,
            "large": self.seconds_to_solve > min(_LARGE_SECONDS, _LARGE_SHARE * self.budget),
            "own_model": bool(config.given.keys() & {"template", "architecture", "blend"}),
            "limited": config.auto.is_limited,
        }
        return facts_of(config.document.value) | {fact for fact, true in holds.items() if true}

    def words_to_test(self, seconds_a_word: float) -> float:
        """Return the test words to leave time for. A large test gets only a share of the time."""
        least = self.all_test * min(1, FEWEST_TEST_ROWS / max(1, self.test_rows))
        affordable = _SHARE_FOR_THE_TEST * self.budget / max(seconds_a_word, 1e-12)
        return min(self.all_test, max(least, affordable))

    @property
    def words_a_text(self) -> float:
        """The mean size of a text."""
        return self.train / self.rows / len(text_inputs(self.processor.inputs))

    def typical_texts(self) -> tuple[list[str], int]:
        """Return some texts of typical length, and their size."""
        inputs = self.processor.inputs
        table = self.table.take(list(range(min(len(self.table), _TEXTS_FOR_AN_ENCODER))))
        texts = [text for name in text_inputs(inputs) for text in table.texts(inputs[name].column)]
        return texts, _words(Rows.parse(table, inputs)[0])

    @property
    def seconds_to_prepare(self) -> float:
        """The seconds that any candidate spends on the rows, however few it learns from."""
        return _READINGS_TO_PREPARE * self.seconds

    @property
    def seconds_to_solve(self) -> float:
        """Roughly the seconds that a linear model takes on every row."""
        texts = len(text_inputs(self.processor.inputs))  # a pair also has its products and overlap
        return self.seconds * (5 * max(1, texts) + self._label_count / 4)

    def speed_of(self, model: Model) -> float:
        """Return a model's words a second, from cells to answers. A slow one is timed longer."""
        # An encoder reads the copies of a text only once, so it is not timed on any.
        most = min(_ROWS_TO_TIME, len(self.table)) if has_encoder(model.config) else _ROWS_TO_TIME
        order, count = np.arange(len(self.table)), min(16, most)
        inputs = model.processor.inputs
        model.answer(Rows.parse(self.table.take([0]), inputs)[0], PredictOptions())  # warm-up
        while True:
            table, began = self.table.take(np.resize(order, count).tolist()), time.perf_counter()
            rows = Rows.parse(table, inputs)[0]
            model.answer(rows, PredictOptions())
            words, seconds = _words(rows), time.perf_counter() - began
            speed = words / seconds
            testing = self.words_to_test(1 / speed) / speed
            if count >= most or seconds > max(_SECONDS_TO_TIME, testing / 50):
                return speed
            count = min(most, count * (4 if seconds < _SECONDS_TO_TIME else 2))

    def speed_of_stored(self, folder: Path, config: Config) -> float:
        """Return the words a second of the model in a folder."""
        return self.speed_of(load_model(folder, config))

    @property
    def _label_count(self) -> int:
        return max(1, sum(len(classes_of(problem)) for problem in self.processor.problems.values()))


def _sizes(rows: Rows) -> Array:
    return sum(map(rows.lengths, text_inputs(rows.inputs)), np.ones(len(rows), int))


def _words(rows: Rows) -> int:
    return int(_sizes(rows).sum())


def _typical_first(rows: Rows) -> Table:
    """Sort rows by how typical their length is, so that the first few need little padding."""
    sizes = _sizes(rows)
    distances = abs(sizes - np.average(sizes, weights=sizes))
    return rows.table.take(np.argsort(distances, kind="stable").tolist())


def _count_stop_words(rows: Rows) -> int:
    common, fields = stop_words_of("english"), map(rows.fields.get, text_inputs(rows.inputs))
    count = 0
    for field in filter(None, fields):
        is_common = np.array([word.lower() in common for word in field.words], int)
        count += int(is_common[field.ids.values].sum())
    return count
