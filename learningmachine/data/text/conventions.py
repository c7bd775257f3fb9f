"""Cut raw text as a tagged corpus was cut, by what its tokens show."""

import re
from collections import Counter
from collections.abc import Iterable, Sequence
from itertools import pairwise
from typing import Any

from learningmachine.data.text.rare_words import PROTECTED, WordCounter, is_protected, text_marks
from learningmachine.data.text.tokenizers import normalize, prose_pattern, token_parts
from learningmachine.data.text.tokens import Tokens
from learningmachine.data.text.vocabulary import commonest

Conventions = dict[str, Any]
"""The marks that stay `inside` a word, between `digits`, `before` a word and `after` one; the
`clitics` that are cut off a word; and further tokens that stay `whole`, none of them rare."""

_MOST_WHOLE, _MOST_PAIRS = 300, 1_000_000
_LEAST_SHARE_INSIDE = 0.25  # the others include dashes and quotes, which had spaces anyway
_CLITIC = re.compile(r"n['’]t|['’][^\W\d]{1,3}", re.IGNORECASE)
_INITIALS = r"(?:[^\W\d]\.){2,}"
_ADDRESS = r"(?:https?://|www\.)\S*[\w/]"


class ConventionCounter:
    """Counts where punctuation stands in a corpus: within its tokens, or as tokens of its own."""

    def __init__(self) -> None:
        self._tokens: Counter[str] = Counter()
        self._alone: Counter[tuple[str, str]] = Counter()
        self._pairs: Counter[str] = Counter()
        self._words = WordCounter()

    def observe(self, sentences: Iterable[Sequence[str]]) -> None:
        """Count some sentences."""
        sentences = list(sentences)
        numbered = Tokens.from_lists(sentences)
        self._words.add_tokens(numbered, text_marks(numbered))
        for tokens in sentences:
            self._tokens.update(token for token in tokens if not token.isalnum())
            for place, token in enumerate(tokens):
                if len(token) == 1 and not token.isalnum():
                    left, right = "".join(tokens[place - 1 : place]), tokens[place + 1 : place + 2]
                    sides = _places(left[-1:], "".join(right)[:1], spaced=True)
                    self._alone.update((side, token) for side in sides)
            if len(self._pairs) < _MOST_PAIRS:
                self._pairs.update(a + b for a, b in pairwise(tokens) if not (a + b).isalnum())

    def conventions(self, earlier: Conventions | None = None) -> Conventions:
        """Return what the counts show, as plain JSON, or else those of an `earlier` model."""
        if earlier and is_protected(earlier):
            return earlier
        found, common = earlier or self._found(), self._words.common_words()
        whole = [token for token in found["whole"] if normalize(token, False) in common]
        return found | {"whole": whole[:_MOST_WHOLE]} | PROTECTED

    def _found(self) -> Conventions:
        joined: Counter[tuple[str, str]] = Counter()
        for token, count in self._tokens.items():
            if re.fullmatch(_INITIALS, token):
                token = token[:-1]  # its last dot says nothing of other words
            for left, mark, right in zip(["", *token], token, [*token[1:], ""], strict=False):
                if not mark.isalnum() and not re.match(_ADDRESS, token):
                    joined.update({(side, mark): count for side in _places(left, right)})
        found: Conventions = dict.fromkeys(["inside", "digits", "before", "after"], "")
        joined.update({("digits", mark): 2 for mark in ".,"})  # unless the corpus says otherwise
        for (side, mark), count in sorted(joined.items()):
            least = _LEAST_SHARE_INSIDE if side in ("inside", "digits") else 1
            found[side] += mark * (count > 1 and count > least * self._alone[side, mark])
        found["clitics"] = [
            token
            for token in filter(_CLITIC.fullmatch, commonest(self._tokens, min_count=2))
            if self._tokens[token]
            > sum(n for word, n in self._tokens.items() if word != token and word.endswith(token))
        ]
        cutter = pattern_of(found | {"whole": []})
        whole = (
            token
            for token in commonest(self._tokens, min_count=2)
            if self._tokens[token] > self._pairs[token] and cutter.findall(token) != [token]
        )
        return found | {"whole": list(whole)}


def pattern_of(conventions: Conventions | None) -> re.Pattern[str]:
    """Its matches are the tokens. With no conventions, those that most corpora have."""
    if conventions is None:
        return prose_pattern()

    def mark(side: str) -> str:
        marks = conventions[side].replace("'", "'’")
        return f"[{re.escape(marks)}]" if marks else "(?!)"

    def one_of(tokens: list[str]) -> str:
        ordered = sorted(tokens, key=len, reverse=True)
        # "2." must not open "2.5", while "l'" does open a longer run.
        ended = (re.escape(t) + r"(?!\w)" * bool(re.search(r"\w[.-]?$", t)) for t in ordered)
        return f"(?:{'|'.join(ended) or '(?!)'})".replace("'", "['’]")

    clitic = one_of(conventions["clitics"])
    letter, other = token_parts()
    word = rf"{letter}(?:(?!{clitic}){letter})*"
    joint = rf"(?!{clitic})(?:{mark('inside')}|(?<=\d){mark('digits')}(?=\d))"
    initials = rf"{_INITIALS}(?![\w-])" if "." in conventions["inside"] else "(?!)"
    return re.compile(
        rf"{_ADDRESS}|{clitic}|{one_of(conventions['whole'])}(?!(?<=\w){joint}\w)|{initials}"
        rf"|{mark('before')}*{word}(?:{joint}{word})*{mark('after')}*|{other}"
    )


def _places(left: str, right: str, *, spaced: bool = False) -> list[str]:
    """Where a mark stands, by the characters beside it. A token of its own could be at any."""
    if left.isalnum() and right.isalnum():
        between = "digits" if left.isdigit() and right.isdigit() else "inside"
        return [between, "after", "before"] if spaced else [between]
    if left.isalnum() and (spaced or not right):
        return ["after"]
    return ["before"] if right.isalnum() and (spaced or not left) else []
