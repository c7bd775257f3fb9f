"""The session of one `label` command: which text comes next, and what each action does."""

import unicodedata
from collections.abc import Iterable, Iterator
from contextlib import suppress
from itertools import chain, islice
from typing import Any

from learningmachine import limits
from learningmachine.data.tables.table import fold
from learningmachine.data.task import Answer
from learningmachine.errors import RefusedError, counted, quoted
from learningmachine.labelling.active_learning import Reply, Request
from learningmachine.labelling.answers import Answers, SavedAnswer
from learningmachine.labelling.journal import Event, Journal
from learningmachine.labelling.pool import Pool
from learningmachine.labelling.sample import ONE_IN, Sample

_MOST_UNLABELLED, _MOST_FROM_TABLE, _MOST_TABS = 10_000, 10_000, 16
_IN_THE_HISTORY, _SHOWN_CHARACTERS, _LONGEST_LABEL = 100, 200, 200
_CHARACTERS_IN_A_NOTICE, _MOST_VARIANTS, _LINES_SHOWN = 50, 20, 5


class Session:
    """The state behind the page. An action takes effect only once its event is in the log."""

    def __init__(self, pool: Pool, journal: Journal, suspects: dict[str, Answer]) -> None:
        self.pool, self.journal, self.suspects = pool, journal, suspects
        self.answers, self.reply = Answers(pool), Reply()
        self.answers.replay(journal.events)
        self.sample = Sample(pool, self.answers.by_key)
        self.is_fitting, self._is_changed = False, True
        self._event_ids = {event["id"] for event in journal.events}
        self._key_by_tab: dict[str, str] = {}
        self._search: tuple[str, list[str]] = "", []
        self._searchable = [(key, pool.texts[key].casefold()) for key in self.sample.others]
        self._table_keys = sorted(pool.given.keys() - self.sample.held_out)[:_MOST_FROM_TABLE]

    @property
    def is_review(self) -> bool:
        """Whether the table is being corrected, in this run or by an earlier one of this log."""
        return bool(self.suspects) or self.journal.has_reviews

    @property
    def needs_fit(self) -> bool:
        """Whether the model lags behind the answers, or has more texts to take in."""
        return self._is_changed or self.reply.is_partial

    @property
    def tests(self) -> dict[str, SavedAnswer]:
        """The answers that score the model, by their keys: those that were asked at random."""
        answers, held_out = self.answers.by_key.items(), self.sample.held_out
        return {key: saved for key, saved in answers if saved.is_random and key in held_out}

    def add_starting_labels(self, labels: list[str]) -> None:
        """Add the labels of --labels, each only once in a log, since it may have been renamed."""
        for label in labels:
            if (event_id := f"--labels {label}") not in self._event_ids:
                event = {"id": event_id, "do": "add", "label": label}
                self.journal.append(event)
                self._event_ids.add(event_id)
                self.answers.apply(event)

    def view(self, tab: str, query: str = "", key: str | None = None) -> dict[str, Any]:
        """Return the view of the text with this key, or of the tab's text, or of the next."""
        if key is not None and not self._text_of(key):
            raise RefusedError(404, "This text is no longer in the data.")
        matches = list(filter(self._is_open, self._matches(query))) if query.strip() else None
        if key is None:
            shown = self._key_by_tab.pop(tab, "")
            stays = shown and self._is_open(shown) and (matches is None or shown in matches)
            key = shown if stays else self._next_key(matches)
        if key:
            self._key_by_tab = dict(list(self._key_by_tab.items())[-_MOST_TABS:]) | {tab: key}
        return {
            "task": vars(self.pool.task),
            "row": self._row(key) if key else None,
            "labels": list(self.answers.counts(self.pool).items()),
            "matches": None if matches is None else len(matches),
            "skipped": len(self.answers.skipped - self.answers.by_key.keys()),
            "suspects": sum(map(self._is_open, self.suspects)) if self.suspects else None,
        }

    def act(self, action: dict[str, Any]) -> dict[str, Any]:
        """Check an action, log it and apply it. Return what the page shows next."""
        tab, query = action["tab"], str(action.get("search") or "")
        named = action.get("to", action.get("label"))
        if action["id"] in self._event_ids:  # it is sent again, since its answer was lost
            return self.view(tab, query) | {"named": self._spelling_of(named)}
        event = {"id": action["id"], "tab": tab, "do": action["do"]} | self._checked_details(action)
        if event.get("key") in self.suspects:
            event["reviewed"] = True
        try:
            self.journal.append(event)
        except OSError as error:
            raise RefusedError(
                507,
                f"Not saved. {self.journal.path}: {error.strerror}. Earlier answers are safe. Make"
                " room or fix the rights there, and try again.",
            ) from None
        self._event_ids.add(event["id"])
        self._is_changed = True
        if event["do"] == "undo":
            self.answers.replay(self.journal.events)
        else:
            self.answers.apply(event)
        if event["do"] in ("answer", "skip"):
            self._key_by_tab.pop(tab, None)
        back = event.get("back") if self._text_of(event.get("back") or "") else None
        view = self.view(tab, query, back) | {"named": self._spelling_of(named)}
        if event["do"] == "undo":
            undone = self._find_event(event["of"])
            view |= {"notice": f"Undid {self._describe(undone)}.", "undone": undone.get("answer")}
        if event["do"] == "answer":
            view |= {"saved": event["key"]}
        if "redoes" in event:
            view |= {"notice": f"Redid {self._describe(event)}."}
        return view

    def history(self, query: str) -> list[dict[str, Any]]:
        """Return the texts last answered or skipped that have every word of a search.

        The search also looks at their labels, and finds a skipped text by the word "skipped".
        It goes on to the texts that the table has labelled.
        """
        words, rows = query.casefold().split(), list[dict[str, Any]]()
        last_action = self.answers.last_action
        of_table = (key for key in self.pool.given if key not in last_action) if words else ()
        for key in chain(reversed(last_action), of_table):
            if not (text := self._text_of(key)):
                continue
            is_skipped = key in last_action and last_action[key]["do"] == "skip"
            labels = self.answers.labels_in(self._answer_of(key) or [])
            searched = " ".join([text, *labels, "skipped" if is_skipped else ""]).casefold()
            if all(word in searched for word in words):
                shown = text[:_SHOWN_CHARACTERS]
                rows.append({"key": key, "text": shown, "labels": labels, "skipped": is_skipped})
            if len(rows) == _IN_THE_HISTORY:
                break
        return rows

    def request(self) -> Request:
        """Return what the model is to learn from, and to be scored on."""
        pool, answers, sample, tests = self.pool, self.answers, self.sample, self.tests
        self._is_changed = False
        from_table = [key for key in self._table_keys if key not in answers.by_key]
        unlabelled = islice(filter(self._is_open, sample.others), _MOST_UNLABELLED)
        return Request(
            list(answers.labels.values()),
            [(pool.texts[key], answers.renamed(pool.given[key])) for key in from_table],
            [(r.text, r.answer) for key, r in answers.by_key.items() if key not in sample.held_out],
            [(row.text, row.answer) for row in tests.values()],
            {key: pool.texts[key] for key in unlabelled},
            [sample.groups[key] for key in tests],
        )

    def guess_for(self, key: str) -> tuple[Answer | None, list[str]]:
        """Return the answer to suggest for a text, and the labels to offer first."""
        if self._is_random(key):  # a suggestion would sway the answers that score the model
            return None, []
        if key in self.suspects:
            with suppress(KeyError):  # the audit suggests a label that is not in use
                guess = self.pool.task.respelt(self.suspects[key], self.answers.labels)
                return guess, self.answers.labels_in(guess)
        return self.reply.guesses.get(key, (None, []))

    def _spelling_of(self, label: object) -> str | None:
        """Return how the labels spell a name, if they have it."""
        return self.answers.labels.get(fold(" ".join(str(label).split())))

    def _answer_of(self, key: str) -> Answer | None:
        """Return a text's answer from the log, or else from the table."""
        if earlier := self.answers.by_key.get(key):
            return earlier.answer
        return self.answers.renamed(self.pool.given[key]) if key in self.pool.given else None

    def _is_open(self, key: str) -> bool:
        """Return whether a text is still to be asked."""
        if key in self.suspects:  # it may have been answered before it was audited
            return key not in self.answers.reviewed
        return key not in self.answers.by_key and key not in self.answers.skipped

    def _is_random(self, key: str) -> bool:
        """Return whether a text is asked, or was answered, as a part of the random sample."""
        if earlier := self.answers.by_key.get(key):
            return earlier.is_random
        is_new = key not in self.pool.given and key not in self.suspects
        return is_new and key in self.sample.held_out

    def _text_of(self, key: str) -> str | None:
        earlier = self.answers.by_key.get(key)
        return earlier.text if earlier else self.pool.texts.get(key)

    def _matches(self, query: str) -> list[str]:
        """Return the unlabelled texts that have every word, but none of the random sample."""
        if query != self._search[0]:
            matches = self._searchable
            for word in query.casefold().split():
                matches = [(key, text) for key, text in matches if word in text]
            self._search = query, [key for key, _ in matches]
        return self._search[1]

    def _next_key(self, matches: list[str] | None) -> str | None:
        """Return the next open text: a match of the search, or else a suspect, or else any.

        Within each, a text that another tab was shown comes last. It does come, since that tab
        may have been closed.
        """
        in_other_tabs = set(self._key_by_tab.values())
        for keys in [self.suspects, self._upcoming()] if matches is None else [matches]:
            fallback = None
            for key in filter(self._is_open, keys):
                if key not in in_other_tabs:
                    return key
                fallback = fallback or key
            if fallback:
                return fallback
        return None

    def _upcoming(self) -> Iterator[str]:
        """Return the unlabelled texts in the order of asking. Some come twice, or are answered."""
        is_due = len(self.tests) < (len(self.answers.by_key) + 1) // ONE_IN
        at_random: Iterable[str] = self.sample.random if is_due else ()
        return chain(at_random, self.reply.queue, self.sample.others, self.sample.random)

    def _row(self, key: str) -> dict[str, Any]:
        """Return all that the page shows of one text."""
        earlier = self.answers.by_key.get(key)
        guess, suggestions = self.guess_for(key)
        # The model may have been fitted before a label was renamed.
        if not self._are_labels_current(guess or [], suggestions):
            guess, suggestions = None, []
        variants = [] if earlier else self.pool.conflicts.get(key, [])
        renamed = self.answers.renamed
        return {
            "key": key,
            "text": self._text_of(key),
            "is_random": self._is_random(key),
            "answer": self._answer_of(key),
            "conflict": [
                {"answer": renamed(answer), "rows": len(lines), "lines": lines[:_LINES_SHOWN]}
                for answer, lines in variants[:_MOST_VARIANTS]
            ],
            "replaces": earlier and earlier.event,
            "is_open": self._is_open(key),
            "guess": guess,
            "suggestions": suggestions,
        }

    def _are_labels_current(self, answer: Answer, suggestions: list[str]) -> bool:
        names = [*self.answers.labels_in(answer), *suggestions]
        return all(self.answers.labels.get(fold(name)) == name for name in names)

    def _checked_details(self, action: dict[str, Any]) -> Event:
        """Return the fields to log for an action, or refuse the action."""
        match action:
            case {"do": "answer", "key": str(key), "answer": list(answer)}:
                return self._answer_details(key, answer, action.get("replaces"))
            case {"do": "skip", "key": str(key)} if self._text_of(key):
                return {"key": key}
            case {"do": "add", "label": str(label)}:
                if len(self.answers.labels) >= limits.LABELS_ON_A_PAGE:
                    raise RefusedError(422, f"There may be {limits.LABELS_ON_A_PAGE:,} labels.")
                return {"label": checked_label(label)}
            case {"do": "rename", "label": str(label), "to": str(name)}:
                self._require_labels([label])
                return {"label": label, "to": checked_label(name)}
            case {"do": "undo"}:
                return self._undo_details(action["tab"])
            case {"do": "redo"}:
                return self._redo_details(action["tab"])
        raise RefusedError(422, "This action is not known. Reload the page.")

    def _answer_details(self, key: str, answer: Answer, replaces: object) -> Event:
        if not (text := self._text_of(key)):
            raise RefusedError(409, "This text is no longer in the data.")
        earlier = self.answers.by_key.get(key)
        if replaces != (earlier and earlier.event):
            raise RefusedError(409, "This text has just been answered in another tab.")
        if not self.pool.task.fits(answer, text):
            raise RefusedError(422, "This answer does not fit the task. Reload the page.")
        self._require_labels(self.answers.labels_in(answer))
        return {"key": key, "text": text, "answer": answer, "random": self._is_random(key)}

    def _require_labels(self, labels: list[str]) -> None:
        for label in labels:
            if fold(label) not in self.answers.labels:
                raise RefusedError(409, f"There is no label {quoted(label)} now. Choose again.")

    def _undo_details(self, tab: str) -> Event:
        """Return the undo of the tab's last action, or in a new tab of the last of all."""
        actions = [e for e in self.journal.events if "tab" in e and e["do"] != "undo"]
        if any(event["tab"] == tab and "redoes" not in event for event in actions):
            actions = [event for event in actions if event["tab"] == tab]
        for event in reversed(actions):
            if event["id"] not in self.answers.undone:
                return {"of": event["id"], "back": event.get("key")}
        raise RefusedError(422, "There is nothing to undo.")

    def _redo_details(self, tab: str) -> Event:
        """Return the action that the tab last undid, to be logged once more."""
        undos: list[Event] = []
        for event in self.journal.events:
            if event.get("tab") == tab and event["do"] == "undo":
                undos.append(event)
            elif event.get("tab") == tab:  # any action but a redo ends what can be redone
                undos = undos[:-1] if "redoes" in event else []
        if not undos:
            raise RefusedError(422, "There is nothing to redo.")
        action, events = self._find_event(undos[-1]["of"]), self.journal.events
        earlier = self.answers.by_key.get(action.get("key", ""))
        if earlier:
            latest = self._find_event(earlier.event)
            if latest.get("tab") != tab and events.index(latest) > events.index(undos[-1]):
                raise RefusedError(409, "That text has since been answered in another tab.")
        details = self._checked_details(action | {"replaces": earlier and earlier.event})
        return details | {"do": action["do"], "redoes": action["id"]}

    def _find_event(self, event_id: str) -> Event:
        for event in reversed(self.journal.events):
            if event["id"] == event_id:
                return event
        raise RefusedError(422, "That action is no longer in the log.")

    def _describe(self, event: Event) -> str:
        """Return what an action did, as the object of a sentence."""
        if event["do"] == "add":
            return f"adding the label “{event['label']}”"
        if event["do"] == "rename":
            return f"renaming “{event['label']}” to “{event['to']}”"
        text = " ".join((event.get("text") or self._text_of(event.get("key", "")) or "").split())
        if len(text) > _CHARACTERS_IN_A_NOTICE:
            text = f"{text[:_CHARACTERS_IN_A_NOTICE]}…"
        if event["do"] != "answer":
            return f"skipping “{text}”"
        if self.pool.task.kind == "spans":
            return f"saving {counted(len(event['answer']), 'span')} for “{text}”"
        return f"the answer “{', '.join(event['answer']) or 'none'}” for “{text}”"


def checked_label(label: str) -> str:
    """Return a new label's name as a table will give it back, or refuse the name."""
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
