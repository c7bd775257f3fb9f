"""Find the places in a text of the passages that an LLM has quoted from it."""

import unicodedata
from collections import defaultdict
from collections.abc import Sequence

from learningmachine.data.task import Answer
from learningmachine.data.text.tokenizers import token_offsets

Place = tuple[int, int]

_PLAIN_QUOTES = str.maketrans("‘’“”", "''\"\"")


def place_quotes(text: str, quotes: Sequence[tuple[str, str]]) -> Answer | None:
    """Return the spans for some quotes and their labels, or None if one is not in the text.

    A quote with one label marks every place that has it, unless that lies within a longer quote.
    One with several labels gives them to its places in turn.
    """
    labels_of: dict[str, list[str]] = defaultdict(list)
    for quote, label in quotes:
        labels_of[quote.strip()].append(label)
    finder = _Finder(text)
    places_of = {quote: finder.places(quote) for quote in labels_of}
    if not all(places_of.values()):
        return None
    inner = _within_others({place for places in places_of.values() for place in places})
    spans = set()
    for quote, labels in labels_of.items():
        places = places_of[quote]
        alone = [place for place in places if place not in inner]
        # With more mentions than free places, the LLM means those within other spans too.
        places = alone if len(alone) >= len(labels) else places
        if len(set(labels)) == 1:
            spans |= {(*place, labels[0]) for place in places}
        else:
            spans |= {(*places[n % len(places)], label) for n, label in enumerate(labels)}
    return list(map(list, sorted(spans)))


def _within_others(places: set[Place]) -> set[Place]:
    """Return the places that lie within another."""
    inner, reached = set(), 0
    for start, end in sorted(places, key=lambda place: (place[0], -place[1])):
        if end <= reached:
            inner.add((start, end))
        reached = max(reached, end)
    return inner


class _Finder:
    """Searches a text as it is, and then whatever the case, the spaces and the letters' width."""

    def __init__(self, text: str) -> None:
        self._text, tokens = text, token_offsets(text, "fine")
        self._starts, self._ends = {start for start, _ in tokens}, {end for _, end in tokens}
        parts = list(map(_simplified, text))
        self._simple = "".join(parts)
        self._origins = [place for place, part in enumerate(parts) for _ in part]

    def places(self, quote: str) -> list[Place]:
        """Return where a quote stands. It cuts through no word, unless the script has no spaces."""
        if exact := self._of_whole_tokens(_occurrences(quote, self._text)):
            return exact
        loose = _occurrences("".join(map(_simplified, quote)), self._simple)
        origins = self._origins
        return self._of_whole_tokens([(origins[a], origins[b - 1] + 1) for a, b in loose])

    def _of_whole_tokens(self, places: list[Place]) -> list[Place]:
        return [(a, b) for a, b in places if a in self._starts and b in self._ends]


def _simplified(character: str) -> str:
    folded = unicodedata.normalize("NFKD", character).casefold().translate(_PLAIN_QUOTES)
    return "".join(folded.split())


def _occurrences(part: str, text: str) -> list[Place]:
    places, start = [], 0
    while part and (start := text.find(part, start)) >= 0:
        places.append((start, start := start + len(part)))
    return places
