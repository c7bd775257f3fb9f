"""The current labels and answers, replayed from the events of a log."""

from collections import Counter
from collections.abc import Iterable
from itertools import chain
from typing import NamedTuple

from learningmachine.data.tables.table import fold
from learningmachine.data.task import Answer
from learningmachine.labelling.journal import Event
from learningmachine.labelling.pool import Pool


class SavedAnswer(NamedTuple):
    """A text's answer, and the id of the event that gave it."""

    text: str
    answer: Answer
    is_random: bool
    event: str


class Answers:
    """The labels, and each text's answer. The table's labels are there from the start."""

    def __init__(self, pool: Pool) -> None:
        self.labels_in, self._respelt = pool.task.labels_in, pool.task.respelt
        self._table_labels = sorted(pool.labels.values())
        self._counts_in_table = Counter(chain(*map(self.labels_in, pool.given.values())))
        self.replay([])

    def replay(self, events: list[Event]) -> None:
        """Rebuild the state from these events, without those that were undone."""
        self.labels: dict[str, str] = {}
        """Each label's spelling, by its folded name."""
        self.by_key: dict[str, SavedAnswer] = {}
        """Each text's answer, in the order in which the texts were first answered."""
        self.skipped: set[str] = set()
        self.last_action: dict[str, Event] = {}
        """Each text's last answer or skip, with the latest one last."""
        self.reviewed: set[str] = set()
        self.undone = {event["of"] for event in events if event["do"] == "undo"}
        self._current_names: dict[str, str] = {}
        self._add_labels(self._table_labels)
        for event in events:
            if event["id"] not in self.undone:
                self.apply(event)

    def apply(self, event: Event) -> None:
        """Update the state by one more event, other than an undo."""
        if event.get("reviewed"):
            self.reviewed.add(event["key"])
        if event["do"] in ("answer", "skip"):
            self.last_action.pop(event["key"], None)
            self.last_action[event["key"]] = event
        match event["do"]:
            case "answer":
                self._add_labels(self.labels_in(event["answer"]))
                earlier = self.by_key.get(event["key"])
                is_random = earlier.is_random if earlier else event["random"]
                answer = self._respelt(event["answer"], self.labels)
                saved = SavedAnswer(event["text"], answer, is_random, event["id"])
                self.by_key[event["key"]] = saved
            case "skip":
                self.skipped.add(event["key"])
            case "add":
                self._add_labels([event["label"]])
            case "rename":
                self._rename(fold(event["label"]), event["to"])

    def renamed(self, answer: Answer) -> Answer:
        """Return an answer of the table with its labels under their current names."""
        return self._respelt(answer, self._current_names)

    def counts(self, pool: Pool) -> dict[str, int]:
        """Return how often each label is used, in the table and in the log."""
        counts: Counter[str] = Counter()
        for name, count in self._counts_in_table.items():
            counts[self._current_names[fold(name)]] += count
        for key, saved in self.by_key.items():
            counts.update(self.labels_in(saved.answer))
            if key in pool.given:
                counts.subtract(self.labels_in(self.renamed(pool.given[key])))
        return {name: counts[name] for name in self.labels.values()}

    def _add_labels(self, names: Iterable[str]) -> None:
        for name in names:
            self._current_names.setdefault(fold(name), self.labels.setdefault(fold(name), name))

    def _rename(self, old: str, name: str) -> None:
        """Rename a label. If the name is taken, this merges the two labels."""
        if old not in self.labels:
            return
        name = name if fold(name) == old else self.labels.get(fold(name), name)
        names = {key: name if key == old else label for key, label in self.labels.items()}
        self.labels = {fold(label): label for label in names.values()}
        self._current_names = {
            key: names[fold(label)] for key, label in self._current_names.items()
        }
        for key, saved in self.by_key.items():
            self.by_key[key] = saved._replace(answer=self._respelt(saved.answer, names))
