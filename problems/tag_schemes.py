"""Tag schemes. Whatever scheme the data has, spans are learnt and scored as BIO."""

from collections import Counter
from collections.abc import Iterable, Sequence
from itertools import pairwise
from typing import Literal, NamedTuple

import numpy as np

from learningmachine.data.arrays import Array, Ragged

Scheme = Literal["BIO", "IOB1", "BIOES", "BILOU", "IO", "plain"]

OUTSIDE = "O"


class Span(NamedTuple):
    """An entity: its type, and its tokens from `start` up to `stop`."""

    start: int
    stop: int
    type: str


def is_span_tag(tag: str) -> bool:
    """Return whether a tag is `O`, or a prefix such as `B` with or without a type."""
    return tag == OUTSIDE or (tag[0] in "BIESLU" and tag[1:2] in ("", "-"))


class SchemeDetector:
    """Detects the tag scheme from the sentences that it observes."""

    def __init__(self) -> None:
        self.tags: Counter[str] = Counter()
        self._opened_by = {"B": 0, "I": 0}

    def observe(self, tags: Sequence[str]) -> None:
        """Count one sentence's tags, and the prefixes that open its spans."""
        self.tags.update(tags)
        for before, tag in pairwise([OUTSIDE, *tags]):
            if tag[0] in self._opened_by and (before == OUTSIDE or before[2:] != tag[2:]):
                self._opened_by[tag[0]] += 1

    def scheme(self) -> Scheme:
        """Return the scheme that fits the observed tags."""
        marked = [tag for tag in self.tags if is_span_tag(tag)]
        typed = sum("-" in tag for tag in marked)
        # A few malformed tags among span tags are mistakes, and the data checks point at them.
        if len(marked) < len(self.tags) and typed <= len(self.tags) / 2:
            return "plain"
        prefixes = {tag[0] for tag in marked}
        if not typed and not prefixes & {"B", "I"}:
            return "plain"
        if prefixes & {"L", "U"}:
            return "BILOU"
        if prefixes & {"E", "S"}:
            return "BIOES"
        return "IOB1" if self._opened_by["I"] > self._opened_by["B"] else "BIO"


def are_bare_types(tags: Counter[str]) -> bool:
    """Return whether O is the commonest tag and all others lack a prefix, as PER does."""
    others = tags.keys() - {OUTSIDE}
    return tags.most_common(1)[0][0] == OUTSIDE and not any(map(is_span_tag, others))


def advice_on_plain_tags(tags: Counter[str]) -> str | None:
    """Return advice on scoring spans if plain tags seem to mark some, or else None."""
    scored = "so single tokens are scored, and no spans."
    if tags and all(tag.removeprefix("-").isdecimal() for tag in tags):
        return (
            f"its tags are numbers, {scored} To score spans, name them in their order, as in"
            " `names: [O, B-PER, I-PER]` on the target."
        )
    if tags and are_bare_types(tags):
        return (
            f"its tags have no B- or I-, {scored} Give the target `scheme: IO` to take each run of"
            " a tag for a span, or else `scheme: plain`."
        )
    return None


def spans_of(tags: Iterable[str]) -> list[Span]:
    """Return the spans that tags of any scheme mark. As in conlleval, a stray I opens a span."""
    spans: list[Span] = []
    is_open = False
    for position, tag in enumerate(tags):
        if tag == OUTSIDE:
            is_open = False
            continue
        if is_open and tag[0] in "IEL" and tag[2:] == spans[-1].type:
            spans[-1] = Span(spans[-1].start, position + 1, tag[2:])
        else:
            spans.append(Span(position, position + 1, tag[2:]))
        is_open = tag[0] in "BI"
    return spans


def tags_of(spans: Sequence[Span], length: int, scheme: Scheme) -> list[str]:
    """Return the tags that mark these spans in a scheme, for a sentence of `length` tokens."""
    tags = [OUTSIDE] * length
    last, single = {"BIOES": ("E", "S"), "BILOU": ("L", "U")}.get(scheme, ("I", "B"))
    for before, span in pairwise([Span(-1, -1, ""), *spans]):
        size = span.stop - span.start
        prefixes = single if size == 1 else "B" + "I" * (size - 2) + last
        adjoins = (before.stop, before.type) == (span.start, span.type)
        if scheme == "IO" or (scheme == "IOB1" and not adjoins):
            prefixes = "I" * size
        tags[span.start : span.stop] = [tag_for(prefix, span.type) for prefix in prefixes]
    return tags


def tag_for(prefix: str, entity_type: str) -> str:
    """Return a tag such as `B-PER`, or the bare prefix if spans have no type."""
    return f"{prefix}-{entity_type}" if entity_type else prefix


def bio_tags(entity_types: Iterable[str]) -> list[str]:
    """Return `O`, then `B` and `I` of each type. So a `B` has an odd id, and its `I` the next."""
    return [OUTSIDE, *(tag_for(prefix, name) for name in entity_types for prefix in "BI")]


def reopen_cut_spans(tags: Ragged) -> Ragged:
    """Turn an `I` id at the start of a window into its `B`, so that each window is valid BIO."""
    ids = tags.values
    return tags.with_values(ids - ((tags.positions == 0) & (ids > 0) & (ids % 2 == 0)))


def allowed_moves(size: int, scheme: Scheme) -> Array:
    """Return a `[from, to]` mask of legal moves over `size` tags and, last, the sentence edge."""
    allowed = np.ones((size + 1, size + 1), dtype=bool)
    if scheme != "plain":
        inside = np.arange(2, size, 2)
        allowed[:, inside] = False
        allowed[inside, inside] = allowed[inside - 1, inside] = True
    return allowed
