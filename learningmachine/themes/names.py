"""Name each cluster of texts by the phrases that are common in it, and rare in the others."""

import math
import re
import unicodedata
from collections import Counter
from collections.abc import Iterator, Sequence

from learningmachine.data.text.tokenizers import is_unspaced, normalize, stop_words_of, tokenize

Phrase = tuple[str, ...]

_MOST_WORDS, _MOST_CHARACTERS_WITHOUT_SPACES = 3, 6
_LONGEST_PHRASE, _CANDIDATES = 30, 60
_GAIN_OF_A_WORD = 0.25  # a longer phrase reads better, so it may be rarer
_LEAST_OF_THE_BEST = 0.4  # a second phrase must score this share of the first
_COMMON_SHARE, _LEAST_DIVERGENCE = 0.02, 0.3
_NO_WORD = re.compile(r"https?://\S+|\S*@\S+|&\w+;|\w+['’]\w{1,2}\b")
_JOINT = " & "


def name_clusters(texts: Sequence[str], labels: Sequence[int]) -> list[list[str]]:
    """Return for each cluster its phrases, from the most telling on. Labels count from 0."""
    by_cluster = [Counter[Phrase]() for _ in range(max(labels) + 1)]
    for text, label in zip(texts, labels, strict=True):
        by_cluster[label].update(set(_phrases_in(text)))
    sizes, totals = Counter(labels), Counter[Phrase]()
    for counts in by_cluster:
        totals.update(counts)
    fillers = _function_words(by_cluster, sizes, totals)
    first_texts = dict(zip(reversed(labels), reversed(texts), strict=True))
    return [
        _best_phrases(counts, sizes[n], totals, fillers) or _opening_words(first_texts[n])
        for n, counts in enumerate(by_cluster)
    ]


def _opening_words(text: str) -> list[str]:
    """Return the start of a text as a name, for a cluster whose texts share no phrase."""
    # In scripts such as Devanagari the vowels are marks, which are no part of a word to `re`.
    letters = (c if unicodedata.category(c)[0] in "LM" else " " for c in _NO_WORD.sub(" ", text))
    words = " ".join(word for word in "".join(letters).lower().split() if word[0].isalpha())
    if len(words) > _LONGEST_PHRASE:
        words = words[: _LONGEST_PHRASE + 1].rsplit(" ", 1)[0]
    return [words] if words else []


def distinct_names(phrases: Sequence[Sequence[str]], taken: Sequence[str] = ()) -> list[str]:
    """Return a name for each cluster: its first two phrases, or more where another has those."""
    names: list[str] = []
    for number, each in enumerate(phrases, 1):
        options = [_JOINT.join(each[:count]) for count in (2, 3) if each]
        options.append(f"{options[0] if options else 'theme'} {number}")
        used = {frozenset(name.split(_JOINT)) for name in (*taken, *names)}
        names.append(
            next((o for o in options if frozenset(o.split(_JOINT)) not in used), options[-1])
        )
    return names


def _phrases_in(text: str) -> Iterator[Phrase]:
    """Yield the runs of a few words, or of a few characters in a script that has no spaces."""
    tokens = [normalize(t, True) for t in tokenize(_NO_WORD.sub(".", text), "words")]
    for start, first in enumerate(tokens):
        by_character = is_unspaced(first)
        for stop in range(
            start + 1,
            start + 1 + (_MOST_CHARACTERS_WITHOUT_SPACES if by_character else _MOST_WORDS),
        ):
            last = tokens[stop - 1] if stop <= len(tokens) else "."
            if not last[0].isalpha() or is_unspaced(last) != by_character:
                break
            if len(first) > 1 or stop > start + 1:
                yield tuple(tokens[start:stop])


def _function_words(
    by_cluster: list[Counter[Phrase]], sizes: Counter[int], totals: Counter[Phrase]
) -> set[str]:
    """Return the words that start or end no phrase: in any language, those spread over all."""
    words = {*stop_words_of("english"), *stop_words_of("chinese")} - {"up", "out", "off", "down"}
    rows = sizes.total()
    for phrase, total in totals.items():
        if len(phrase) == 1 and total > _COMMON_SHARE * rows:
            shares = [(c[phrase] / total, sizes[n] / rows) for n, c in enumerate(by_cluster)]
            divergence = sum(share * math.log(share / usual) for share, usual in shares if share)
            by_chance = (len(sizes) - 1) / (2 * total)
            if divergence - by_chance < _LEAST_DIVERGENCE * (1 - 1 / len(sizes)):
                words.add(phrase[0])
    return words


def _best_phrases(
    counts: Counter[Phrase], size: int, totals: Counter[Phrase], fillers: set[str]
) -> list[str]:
    def merit(phrase: Phrase) -> float:
        words = len(phrase) / 2 if is_unspaced(phrase[0]) else len(phrase)
        # This is the F1 of taking every text with the phrase for one of the cluster.
        return 2 * counts[phrase] / (size + totals[phrase]) * (1 + _GAIN_OF_A_WORD * (words - 1))

    usable = (
        phrase
        for phrase, count in counts.items()
        if count >= min(2, size / 2) and fillers.isdisjoint((phrase[0], phrase[-1]))
        if len(_spelt(phrase)) <= _LONGEST_PHRASE
    )
    ranked = sorted(usable, key=lambda phrase: (-merit(phrase), phrase))[:_CANDIDATES]
    chosen, stems = list[str](), set[str]()
    for phrase in ranked:
        new = {word.removesuffix("s")[:4] for word in phrase if word not in fillers}
        if new.isdisjoint(stems) and merit(phrase) >= _LEAST_OF_THE_BEST * merit(ranked[0]):
            chosen.append(_spelt(phrase))
            stems |= new
    return chosen


def _spelt(phrase: Phrase) -> str:
    return ("" if is_unspaced(phrase[0]) else " ").join(phrase)
