"""One run of `label`: which text comes next, and what each action does."""

import unicodedata
from collections.abc import Iterable, Iterator
from itertools import chain, islice
from typing import Any

from learningmachine import limits
from learningmachine.data.tables.table import fold
from learningmachine.errors import RefusedError, quoted
from learningmachine.labelling.answers import Answers
from learningmachine.labelling.journal import Event, Journal
from learningmachine.labelling.learning import Reply, Request
from learningmachine.labelling.pool import ONE_IN, Answer, Pool, is_random

_MOST_UNLABELLED, _MOST_GIVEN, _MOST_TABS = 10_000, 10_000, 16
_IN_THE_HISTORY, _SHOWN_CHARACTERS, _LONGEST_LABEL = 100, 200, 200


class Session:
    """Nothing changes before its event is in the log. Each tab is shown a text of its own."""

    def __init__(self, pool: Pool, journal: Journal, suspects: dict[str, Answer]) -> None:
        self.pool, self.journal, self._suspects = pool, journal, suspects
        self.answers, self.reply = Answers(pool), Reply()
        self.answers.replay(journal.events)
        self.is_changed = True
        """Whether the model has yet to be told of something."""
        self._ids = {event["id"] for event in journal.events}
        self._shown: dict[str, str] = {}
        self._search: tuple[str, list[str]] = "", []
        self._given = sorted(pool.given)[:_MOST_GIVEN]

    def name(self, labels: list[str]) -> None:
        """Log the command's labels, but none that an earlier one had: it may have been renamed."""
        for label in labels:
            if (event_id := f"--labels {label}") not in self._ids:
                self.journal.append(event := {"id": event_id, "do": "add", "label": label})
                self._ids.add(event_id)
                self.answers.apply(event)

    def view(self, tab: str, query: str = "", key: str | None = None) -> dict[str, Any]:
        """The text with this key, or the one that the tab has, or the next."""
        if key is not None and not self._text_of(key):
            raise RefusedError(404, "This text is no longer in the data.")
        matches = list(filter(self._is_open, self._matches(query))) if query.strip() else None
        if key is None:
            kept = self._shown.pop(tab, "")
            stays = kept and self._is_open(kept) and (matches is None or kept in matches)
            taken = set(self._shown.values())
            free = (
                own for own in self._upcoming(matches) if self._is_open(own) and own not in taken
            )
            key = kept if stays else next(free, None)
        if key:
            self._shown = dict(list(self._shown.items())[-_MOST_TABS:]) | {tab: key}
        return {
            "task": vars(self.pool.task),
            "row": self._row(key) if key else None,
            "labels": list(self.answers.counts(self.pool).items()),
            "matches": None if matches is None else len(matches),
            "suspects": sum(map(self._is_open, self._suspects)) if self._suspects else None,
        }

    def act(self, action: dict[str, Any]) -> str | None:
        """Check an action, log it and apply it. Give the key of a text to go back to."""
        if action["id"] in self._ids:  # it is sent again, since its answer was lost
            return None
        event = {"id": action["id"], "tab": action["tab"], "do": action["do"]}
        event |= self._details(action)
        event |= {"reviewed": True} if event.get("key") in self._suspects else {}
        try:
            self.journal.append(event)
        except OSError as error:
            raise RefusedError(
                507, f"Not saved. {self.journal.path}: {error.strerror}. Fix that, and try again."
            ) from None
        self._ids.add(event["id"])
        self.is_changed = True
        if event["do"] == "undo":
            self.answers.replay(self.journal.events)
        else:
            self.answers.apply(event)
        if event["do"] in ("answer", "skip"):
            self._shown.pop(action["tab"], None)
        return event.get("back") if self._text_of(event.get("back") or "") else None

    def spelling_of(self, label: object) -> str | None:
        """How the labels spell a name, if they have it."""
        return self.answers.labels.get(fold(" ".join(str(label).split())))

    def history(self, query: str) -> list[dict[str, Any]]:
        """The latest answers whose text or labels have every word of a search."""
        words, answers = query.casefold().split(), self.answers
        rows = (
            {"key": key, "text": own.text, "labels": answers.labels_in(own.answer)}
            for key, own in reversed(answers.by_key.items())
        )
        found = (
            row | {"text": row["text"][:_SHOWN_CHARACTERS]}
            for row in rows
            if all(
                word in " ".join([str(row["text"]), *row["labels"]]).casefold() for word in words
            )
        )
        return list(islice(found, _IN_THE_HISTORY))

    def request(self) -> Request:
        """What the model is to learn from now."""
        pool, answers = self.pool, self.answers
        self.is_changed = False
        given = [key for key in self._given if key not in answers.by_key]
        unlabelled = islice(filter(self._is_open, pool.others), _MOST_UNLABELLED)
        return Request(
            list(answers.labels.values()),
            [(pool.texts[key], answers.renamed(pool.given[key])) for key in given],
            [(own.text, own.answer) for own in answers.by_key.values() if not own.is_random],
            [(own.text, own.answer) for own in answers.by_key.values() if own.is_random],
            {key: pool.texts[key] for key in unlabelled},
        )

    def _is_open(self, key: str) -> bool:
        if key in self._suspects:  # it may have been answered before it was audited
            return key not in self.answers.reviewed
        return key not in self.answers.by_key and key not in self.answers.skipped

    def _is_random(self, key: str) -> bool:
        if earlier := self.answers.by_key.get(key):
            return earlier.is_random
        return is_random(key) and key not in self.pool.given and key not in self._suspects

    def _text_of(self, key: str) -> str | None:
        earlier = self.answers.by_key.get(key)
        return earlier.text if earlier else self.pool.texts.get(key)

    def _matches(self, query: str) -> list[str]:
        if query != self._search[0]:
            self._search = query, self.pool.matches(query)
        return self._search[1]

    def _upcoming(self, matches: list[str] | None) -> Iterator[str]:
        """Texts may come twice here, and may have been answered."""
        if matches is not None:
            return iter(matches)
        answered = self.answers.by_key.values()
        is_due = sum(own.is_random for own in answered) < (len(answered) + 1) // ONE_IN
        at_random: Iterable[str] = self.pool.random if is_due else ()
        chosen = (self.reply.queue, self.pool.others, self.pool.random)
        return chain(self._suspects, at_random, *chosen)

    def _row(self, key: str) -> dict[str, Any]:
        earlier, given = self.answers.by_key.get(key), self.pool.given.get(key)
        guess, suggestions = self.reply.guesses.get(key, (None, []))
        if key in self._suspects and self._knows(self._suspects[key], []):
            guess, suggestions = self._suspects[key], self.answers.labels_in(self._suspects[key])
        # The model may have been fitted before a label was renamed.
        if self._is_random(key) or not self._knows(guess or [], suggestions):
            guess, suggestions = None, []
        answer = (
            earlier.answer if earlier else given if given is None else self.answers.renamed(given)
        )
        return {
            "key": key,
            "text": self._text_of(key),
            "is_random": self._is_random(key),
            "answer": answer,
            "replaces": earlier and earlier.event,
            "is_open": self._is_open(key),
            "guess": guess,
            "suggestions": suggestions,
        }

    def _knows(self, answer: Answer, suggestions: list[str]) -> bool:
        names = [*self.answers.labels_in(answer), *suggestions]
        return all(self.answers.labels.get(fold(name)) == name for name in names)

    def _details(self, action: dict[str, Any]) -> Event:
        match action:
            case {"do": "answer", "key": str(key), "answer": list(answer)}:
                return self._answering(key, answer, action.get("replaces"))
            case {"do": "skip", "key": str(key)} if self._text_of(key):
                return {"key": key}
            case {"do": "add", "label": str(label)}:
                if len(self.answers.labels) >= limits.LABELS_ON_A_PAGE:
                    raise RefusedError(422, f"There may be {limits.LABELS_ON_A_PAGE:,} labels.")
                return {"label": checked_label(label)}
            case {"do": "rename", "label": str(label), "to": str(name)}:
                self._require([label])
                return {"label": label, "to": checked_label(name)}
            case {"do": "undo"}:
                return self._undoing(action["tab"])
        raise RefusedError(422, "This action is not known. Reload the page.")

    def _answering(self, key: str, answer: Answer, replaces: object) -> Event:
        if not (text := self._text_of(key)):
            raise RefusedError(409, "This text is no longer in the data.")
        earlier = self.answers.by_key.get(key)
        if replaces != (earlier and earlier.event):
            raise RefusedError(409, "This text has just been answered in another tab.")
        if not self.pool.task.fits(answer, text):
            raise RefusedError(422, "This answer does not fit the task. Reload the page.")
        self._require(self.answers.labels_in(answer))
        return {"key": key, "text": text, "answer": answer, "random": self._is_random(key)}

    def _require(self, labels: list[str]) -> None:
        for label in labels:
            if fold(label) not in self.answers.labels:
                raise RefusedError(409, f"There is no label {quoted(label)} now. Choose again.")

    def _undoing(self, tab: str) -> Event:
        """The tab's last action, or in a new tab the last of all."""
        events = [own for own in self.journal.events if "tab" in own and own["do"] != "undo"]
        for event in reversed([own for own in events if own["tab"] == tab] or events):
            if event["id"] not in self.answers.undone:
                return {"of": event["id"], "back": event.get("key")}
        raise RefusedError(422, "There is nothing to undo.")


def checked_label(label: str) -> str:
    """A new label's name, as a table will give it back."""
    name = " ".join(label.split())
    if (
        not name
        or len(name) > _LONGEST_LABEL
        or name[0] in "[{"
        or any(unicodedata.category(c) in ("Cc", "Cs") for c in name)
    ):
        raise RefusedError(
            422,
            f"A label has 1 to {_LONGEST_LABEL} printable characters, and starts with no bracket.",
        )
    return name
