"""What the events of a log come to: the labels, and each text's answer."""

from collections import Counter
from collections.abc import Iterable
from typing import NamedTuple

from learningmachine.data.tables.table import fold
from learningmachine.labelling.journal import Event
from learningmachine.labelling.pool import Pool
from learningmachine.labelling.task import Answer


class Given(NamedTuple):
    """A text's answer, and the id of the event that gave it."""

    text: str
    answer: Answer
    is_random: bool
    event: str


class Answers:
    """The labels of the table are a start. Events that were undone are passed over."""

    def __init__(self, pool: Pool) -> None:
        self.labels_in, self._respelt = pool.task.labels_in, pool.task.respelt
        self._first_labels = sorted(pool.labels.values())
        self._of_the_table = Counter(
            name for answer in pool.given.values() for name in self.labels_in(answer)
        )
        self.replay([])

    def replay(self, events: list[Event]) -> None:
        """Start afresh."""
        self.labels: dict[str, str] = {}
        """Each one's spelling, by its folded name."""
        self.by_key: dict[str, Given] = {}
        """In the order in which they were first answered."""
        self.skipped: set[str] = set()
        self.last_action: dict[str, Event] = {}
        """Each text's last answer or skip, with the latest one last."""
        self.reviewed: set[str] = set()
        self.undone = {event["of"] for event in events if event["do"] == "undo"}
        self._now_called: dict[str, str] = {}
        self._add(self._first_labels)
        for event in events:
            if event["id"] not in self.undone:
                self.apply(event)

    def apply(self, event: Event) -> None:
        """Take one more event, other than an undo."""
        if event.get("reviewed"):
            self.reviewed.add(event["key"])
        if event["do"] in ("answer", "skip"):
            self.last_action.pop(event["key"], None)
            self.last_action[event["key"]] = event
        match event["do"]:
            case "answer":
                self._add(self.labels_in(event["answer"]))
                earlier = self.by_key.get(event["key"])
                is_random = earlier.is_random if earlier else event["random"]
                answer = self._respelt(event["answer"], self.labels)
                self.by_key[event["key"]] = Given(event["text"], answer, is_random, event["id"])
            case "skip":
                self.skipped.add(event["key"])
            case "add":
                self._add([event["label"]])
            case "rename":
                self._rename(fold(event["label"]), event["to"])

    def renamed(self, answer: Answer) -> Answer:
        """Return an answer of the table under today's names for its labels."""
        return self._respelt(answer, self._now_called)

    def counts(self, pool: Pool) -> dict[str, int]:
        """How often each label is used."""
        counts: Counter[str] = Counter()
        for name, count in self._of_the_table.items():
            counts[self._now_called[fold(name)]] += count
        for key, given in self.by_key.items():
            counts.update(self.labels_in(given.answer))
            if key in pool.given:
                counts.subtract(self.labels_in(self.renamed(pool.given[key])))
        return {name: counts[name] for name in self.labels.values()}

    def _add(self, names: Iterable[str]) -> None:
        for name in names:
            self._now_called.setdefault(fold(name), self.labels.setdefault(fold(name), name))

    def _rename(self, old: str, name: str) -> None:
        """To a name that is taken, this merges the two."""
        if old not in self.labels:
            return
        name = name if fold(name) == old else self.labels.get(fold(name), name)
        names = {key: name if key == old else label for key, label in self.labels.items()}
        self.labels = {fold(label): label for label in names.values()}
        self._now_called = {key: names[fold(label)] for key, label in self._now_called.items()}
        for key, given in self.by_key.items():
            self.by_key[key] = given._replace(answer=self._respelt(given.answer, names))
