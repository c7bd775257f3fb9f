"""Suit a config to a rare class: its first metric, its positive label, and its validation."""

from typing import Any

from learningmachine.config.config import Config
from learningmachine.console import log_held_back
from learningmachine.data.rows import Rows
from learningmachine.data.tables.reader import read_tables
from learningmachine.errors import located, quoted
from learningmachine.model.processor import Processor
from learningmachine.problems.classes.rare import rare_class
from learningmachine.problems.classes.threshold import Threshold
from learningmachine.problems.classification import Classification

# With more rows of the rare class, a tenth of them is enough. With more in all, folds are slow.
_MOST_RARE_ROWS, _MOST_ROWS = 3000, 100_000


class Balance:
    """How many training rows each class of a target has."""

    def __init__(self, problem: Classification) -> None:
        self._problem, (self._labels, self._counts) = problem, problem.observed_classes()
        self.rare = rare_class(self._counts)

    def target_keys(self) -> dict[str, Any]:
        """Return the keys that the target lacks for its scores to be about a rare class."""
        problem, names = self._problem, self._labels.names
        if self.rare is None or problem.is_ordered:
            return {}
        keys: dict[str, Any] = {}
        usual, positive = problem.decision.default_metrics(names), problem.positive_among(names)
        if len(names) == 2 and positive is None:
            keys["positive_label"] = positive = names[self.rare]
        if problem.target.cfg.metrics or isinstance(problem.decision, Threshold):
            return keys
        if len(names) > 2:
            return {"metrics": list(dict.fromkeys(["macro_f1", *usual]))}
        of_rare = "" if self._labels.id_of(positive) == self.rare else f"@{names[self.rare]}"
        first = [name + of_rare for name in ("average_precision", "recall", "precision", "f1")]
        return keys | {"metrics": [*first, *usual]}

    def describe(self) -> str:
        """Return the rare class and its share, for the log."""
        assert self.rare is not None
        share = self._counts[self.rare] / sum(self._counts)
        return f"{quoted(self._labels.names[self.rare])} has only {100 * share:.2g}% of the rows"

    @property
    def needs_folds(self) -> bool:
        """Whether the held-out rows have too few of the class that matters, and folds are cheap."""
        problem, number = self._problem, self.rare
        if problem.min_recall and (label := problem.positive_among(self._labels.names)) is not None:
            number = self._labels.id_of(label)
        if number is None or not 0 <= number < len(self._counts):
            return False
        is_cheap = sum(self._counts) * max(2, len(self._counts)) <= 2 * _MOST_ROWS
        return is_cheap and self._counts[number] < _MOST_RARE_ROWS


def balances(config: Config) -> dict[str, Balance]:
    """Count the classes of each target in `data.train`. Training will say what is wrong with it."""
    assert config.data.train
    processor = Processor.for_reading(config)
    problems = {n: p for n, p in processor.problems.items() if isinstance(p, Classification)}
    with log_held_back():
        wanted = processor.wanted(labels=True)
        for table in read_tables(config.data.train, config.data, wanted) if problems else ():
            for problem in problems.values():
                if table.has(problem.column):
                    with located(table.source):
                        problem.observe(Rows(table, {}, {}))
        return {name: Balance(problem) for name, problem in problems.items()}
