"""Guess whether classes have a structure: an order, as ratings have, or levels."""

import re
from itertools import combinations
from typing import Any

import numpy as np

from learningmachine.data.tables.table import fold
from learningmachine.data.text.ngrams import count_matrix, keys_of
from learningmachine.inspection.columns import Column
from learningmachine.problems.classes.decision import number_of

_RATING_NAME = re.compile(
    r"rating|stars?\b|score|grade|severity|priority|satisf|likert|urgency|overall|\bnps\b|\bcsat\b"
)
_CLASS_NAME = re.compile(r"class|categor|topic|intent|code|cluster|type|\bid\b")
_SCALES = [
    "none|lowest|very low|trivial|minor|low|normal|medium|moderate|major|high|very high|highest"
    "|urgent|severe|critical|blocker",
    "very negative|negative|somewhat negative|neutral|somewhat positive|positive|very positive",
    "strongly disagree|disagree|somewhat disagree|neutral|neither agree nor disagree"
    "|somewhat agree|agree|strongly agree",
    "very dissatisfied|dissatisfied|somewhat dissatisfied|neutral|somewhat satisfied|satisfied"
    "|very satisfied",
    "terrible|very poor|very bad|poor|bad|fair|neutral|ok|okay|average|good"
    "|very good|great|excellent",
    "never|rarely|sometimes|often|usually|always",
    "a1|a2|b1|b2|c1|c2",
]
_SENTIMENTS = {"negative", "neutral", "positive"}  # these three are scored as classes by custom
_SEPARATORS = (" > ", "::", "/", ">", ":", "\\", ".")
_MOST_STEPS, _BUCKETS, _ROWS_SAMPLED = 11, 2**15, 10_000
_FEWEST_ROWS_A_STEP, _LEAST_CORRELATION = 20, 0.8


def structure_of(labels: Column, others: list[Column]) -> tuple[dict[str, Any], str]:
    """Return the options that say how the classes relate, if they do, and the reason."""
    names = list(labels.counts)
    if order := _order_in_words(names):
        return {
            "ordered": True,
            "labels": order,
        }, " They read as a scale, so near misses cost less."
    if labels.is_numeric and _are_ratings(labels, others):
        return {
            "ordered": True
        }, " They look like ratings. If they have no order, remove `ordered`."
    if separator := _separator_of_levels(names):
        return {"levels": separator}, " They read as paths through a hierarchy."
    return {}, ""


def _order_in_words(names: list[str]) -> list[str] | None:
    """Return labels such as low and high, or "2 stars", from the lowest up."""
    spelt = {" ".join(fold(name).replace("_", " ").split()): name for name in reversed(names)}
    if not 3 <= len(spelt) <= _MOST_STEPS or spelt.keys() == _SENTIMENTS:
        return None
    for scale in (words.split("|") for words in _SCALES):
        if spelt.keys() <= set(scale):
            return [spelt[word] for word in scale if word in spelt]
    stars = [re.fullmatch(r"([0-9.]+) ?(stars?|★|/ ?\d+|out of \d+.*)", key) for key in spelt]
    if all(stars):
        return sorted(spelt.values(), key=lambda name: number_of(re.split(r"[^0-9.]", name)[0]))
    return None


def _are_ratings(labels: Column, others: list[Column]) -> bool:
    """Return whether a few numbers are ratings: by their column's name, or by the texts."""
    values = np.unique(labels.numbers[~np.isnan(labels.numbers)])
    name = " ".join(re.findall(r"[^\W_]+", fold(labels.name)))
    if not 3 <= len(values) <= _MOST_STEPS or labels.has_leading_zeros:
        return False
    if _RATING_NAME.search(name):
        return True
    texts = [column for column in others if column.is_text]
    if len(values) < 4 or _CLASS_NAME.search(name) or not texts:
        return False
    return _neighbours_are_alike(labels.numbers, values, max(texts, key=lambda c: c.mean_words))


def _neighbours_are_alike(numbers: Any, values: Any, text: Column) -> bool:
    """Return whether the words of two classes differ the more, the farther apart they lie."""
    rows = np.random.default_rng(0).permutation(np.flatnonzero(~np.isnan(numbers)))[:_ROWS_SAMPLED]
    classes = np.searchsorted(values, numbers[rows])
    if np.bincount(classes, minlength=len(values)).min() < _FEWEST_ROWS_A_STEP:
        return False
    words = [list(set(re.findall(r"\w+", text.texts[row].casefold()[:2000]))) for row in rows]
    # Each class is halved, since noise inflates a distance that is measured on the same rows twice.
    owners = np.repeat(2 * classes + np.arange(len(rows)) % 2, list(map(len, words)))
    buckets = keys_of([word for row in words for word in row]).astype(np.uint64) % _BUCKETS
    counts = count_matrix(owners, buckets, (2 * len(values), _BUCKETS)).toarray()
    shares = counts / counts.sum(axis=1, keepdims=True).clip(min=1)
    shares /= np.sqrt(shares.mean(axis=0) + 5 / counts.sum())
    first, second = shares[::2], shares[1::2]
    pairs = list(combinations(range(len(values)), 2))
    distances = [(first[a] - first[b]) @ (second[a] - second[b]) for a, b in pairs]
    if np.ptp(distances) == 0:
        return False
    return bool(np.corrcoef(distances, [b - a for a, b in pairs])[0, 1] > _LEAST_CORRELATION)


def _separator_of_levels(names: list[str]) -> str | None:
    """Return what parts most labels into a parent, which several of them share, and a child."""
    for separator in _SEPARATORS:
        paths = [name.split(separator) for name in names if separator in name]
        parents = {fold(separator.join(path[:-1])) for path in paths}
        is_whole = all(part.strip() for path in paths for part in path)
        has_words = all(any(map(str.isalpha, path[0])) for path in paths)
        if 2 * len(paths) > len(names) and 1 < len(parents) < len(paths) and is_whole and has_words:
            return separator
    return None
