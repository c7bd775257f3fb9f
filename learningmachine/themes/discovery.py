"""From texts to their themes: cluster a sample, name the clusters, and assign every text."""

from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

from learningmachine import limits
from learningmachine.console import progress_bar
from learningmachine.data.arrays import Array
from learningmachine.data.row_keys import NO_KEY, hashed
from learningmachine.data.tables.table import fold_text
from learningmachine.errors import UserError, argument, counted
from learningmachine.themes.clusters import Assignment, Clusters
from learningmachine.themes.names import distinct_names, name_clusters

Vectorizer = Callable[[Sequence[str]], Array]

NO_TEXT = "(no text)"
_SAMPLE, _TEXTS_AT_ONCE, _SHOWN, _PHRASES_SHOWN = 6000, 4096, 5, 8


@dataclass(frozen=True)
class Theme:
    """A theme's name, its number of rows, and what a person needs to see of it."""

    name: str
    rows: int
    phrases: list[str]
    typical: list[str]
    borderline: list[tuple[str, str]]
    """The texts that are nearly of another theme, each with that theme's name."""


@dataclass(frozen=True)
class Themes:
    """The themes from the largest on, and each row's theme and typicality."""

    themes: list[Theme]
    of_rows: list[str]
    typicality: list[float]


def find_themes(texts: Sequence[str], vectors_of: Vectorizer, count: int | None) -> Themes:
    """Give each text a theme. Neither the order of the rows nor their copies change any."""
    keys = hashed(list(map(fold_text, texts)))
    spellings: dict[int, str] = {}
    for key, text in zip(keys.tolist(), texts, strict=True):
        if key != NO_KEY:
            spellings[key] = min(text, spellings.get(key, text))
    # In the order of their hashes, the first texts are a random sample that no order of rows moves.
    places = {key: place for place, key in enumerate(sorted(spellings))}
    distinct = [spellings[key] for key in places]
    _check_count(count, len(distinct))
    found = _assign(distinct, vectors_of, count)
    place_of_row = np.array([places.get(key, -1) for key in keys.tolist()])
    sizes = np.bincount(found.cluster[place_of_row[place_of_row >= 0]])
    phrases = name_clusters(distinct[:_SAMPLE], found.cluster[:_SAMPLE].tolist())
    names = distinct_names(phrases, [NO_TEXT])
    themes = [
        _describe(number, int(sizes[number]), names, phrases[number], distinct, found)
        for number in np.argsort(-sizes, kind="stable")
    ]
    if empty := Counter(place_of_row.tolist())[-1]:
        themes.append(Theme(NO_TEXT, empty, [], [], []))
    labels = np.append(np.array(names, object)[found.cluster], NO_TEXT)
    typicality = np.append(_ranks_within(found.cluster, found.closeness), 0).round(3)
    return Themes(themes, labels[place_of_row].tolist(), typicality[place_of_row].tolist())


def _check_count(count: int | None, texts: int) -> None:
    if not texts:
        raise UserError(f"every text is empty. Name another column with {argument('input')}.")
    if count is not None and not 2 <= count <= limits.THEMES:
        raise UserError(f"{argument('count')} must be 2 to {limits.THEMES}, but is {count}.")
    if count and count > texts:
        raise UserError(
            f"{counted(texts, 'different text')} cannot make {count} themes. Lower"
            f" {argument('count')}."
        )


def _assign(texts: list[str], vectors_of: Vectorizer, count: int | None) -> Assignment:
    """Cluster the first texts and assign the others, so that only a sample's vectors are held."""
    with progress_bar(total=len(texts), unit="text") as bar:
        clusters = Clusters.of(vectors_of(texts[:_SAMPLE]), count)
        parts = [clusters.of_the_sample()]
        for start in range(_SAMPLE, len(texts), _TEXTS_AT_ONCE):
            bar.update(len(parts[-1].cluster))
            parts.append(clusters.assign(vectors_of(texts[start : start + _TEXTS_AT_ONCE])))
    return Assignment(*map(np.concatenate, zip(*parts, strict=True)))


def _describe(
    number: int,
    rows: int,
    names: list[str],
    phrases: list[str],
    texts: list[str],
    found: Assignment,
) -> Theme:
    members = np.flatnonzero(found.cluster == number)
    typical = members[np.argsort(-found.closeness[members], kind="stable")[:_SHOWN]]
    others = np.setdiff1d(members, typical) if len(names) > 1 else members[:0]
    leads = found.closeness[others] - found.rival_closeness[others]
    doubtful = others[np.argsort(leads, kind="stable")[:_SHOWN]]
    borderline = [(texts[place], names[found.rival[place]]) for place in doubtful]
    shown = [texts[place] for place in typical]
    return Theme(names[number], rows, phrases[:_PHRASES_SHOWN], shown, borderline)


def _ranks_within(clusters: Array, closeness: Array) -> Array:
    """Return for each text the share of its cluster's texts that are no nearer to the centre."""
    order, ranks = np.lexsort((closeness, clusters)), np.empty(len(clusters))
    ranks[order] = np.arange(len(order)) - np.searchsorted(clusters[order], clusters[order]) + 1
    return ranks / np.bincount(clusters)[clusters]
