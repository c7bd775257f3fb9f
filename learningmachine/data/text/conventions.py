"""Learn how a tagged corpus was tokenised, so that raw text can be tokenised alike."""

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
    """Counts where punctuation stands in a corpus: within its tokens, or as separate tokens."""

    def __init__(self) -> None:
        self._tokens: Counter[str] = Counter()
        self._alone: Counter[tuple[str, str]] = Counter()
        self._pairs: Counter[str] = Counter()
        self._words = WordCounter()

    def observe(self, sentences: Iterable[Sequence[str]]) -> None:
        """Count the tokens and punctuation of tokenised sentences."""
        sentences = list(sentences)
        numbered = Tokens.from_lists(sentences)
        self._words.add_tokens(numbered, text_marks(numbered))
        for tokens in sentences:
            self._tokens.update(token for token in tokens if not token.isalnum())
            for place, token in enumerate(tokens):
                if len(token) == 1 and not token.isalnum():
                    left, right = "".join(tokens[place - 1 : place]), tokens[place + 1 : place + 2]
                    sides = _mark_positions(left[-1:], "".join(right)[:1], spaced=True)
                    self._alone.update((side, token) for side in sides)
            if len(self._pairs) < _MOST_PAIRS:
                self._pairs.update(a + b for a, b in pairwise(tokens) if not (a + b).isalnum())

    def conventions(self, earlier: Conventions | None = None) -> Conventions:
        """Return the conventions that the counts show, or else those of an `earlier` model."""
        if earlier and is_protected(earlier):
            return earlier
        rules, common = earlier or self._infer_conventions(), self._words.common_words()
        whole = [token for token in rules["whole"] if normalize(token, False) in common]
        return rules | {"whole": whole[:_MOST_WHOLE]} | PROTECTED

    def _infer_conventions(self) -> Conventions:
        joined: Counter[tuple[str, str]] = Counter()
        for token, count in self._tokens.items():
            if re.fullmatch(_INITIALS, token):
                token = token[:-1]  # its last dot says nothing of other words
            for left, mark, right in zip(["", *token], token, [*token[1:], ""], strict=False):
                if not mark.isalnum() and not re.match(_ADDRESS, token):
                    joined.update({(side, mark): count for side in _mark_positions(left, right)})
        rules: Conventions = dict.fromkeys(["inside", "digits", "before", "after"], "")
        joined.update({("digits", mark): 2 for mark in ".,"})  # unless the corpus says otherwise
        for (side, mark), count in sorted(joined.items()):
            min_share = _LEAST_SHARE_INSIDE if side in ("inside", "digits") else 1
            if count > 1 and count > min_share * self._alone[side, mark]:
                rules[side] += mark
        rules["clitics"] = [
            token
            for token in filter(_CLITIC.fullmatch, commonest(self._tokens, min_count=2))
            if self._tokens[token]
            > sum(n for word, n in self._tokens.items() if word != token and word.endswith(token))
        ]
        cutter = token_pattern(rules | {"whole": []})
        whole = (
            token
            for token in commonest(self._tokens, min_count=2)
            if self._tokens[token] > self._pairs[token] and cutter.findall(token) != [token]
        )
        return rules | {"whole": list(whole)}


def token_pattern(conventions: Conventions | None) -> re.Pattern[str]:
    """Compile the pattern whose matches are the tokens. With None, by the usual conventions."""
    if conventions is None:
        return prose_pattern()

    def mark(side: str) -> str:
        marks = conventions[side].replace("'", "'’")
        return f"[{re.escape(marks)}]" if marks else "(?!)"

    def one_of(tokens: list[str]) -> str:
        ordered = sorted(tokens, key=len, reverse=True)
        # "2." must not open "2.5", while "l'" does open a longer run.
        ended = (re.escape(t) + (r"(?!\w)" if re.search(r"\w[.-]?$", t) else "") for t in ordered)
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


def _mark_positions(left: str, right: str, *, spaced: bool = False) -> list[str]:
    """Return where a mark stands, by its neighbours. A `spaced` mark could belong to either."""
    if left.isalnum() and right.isalnum():
        between = "digits" if left.isdigit() and right.isdigit() else "inside"
        return [between, "after", "before"] if spaced else [between]
    if left.isalnum() and (spaced or not right):
        return ["after"]
    return ["before"] if right.isalnum() and (spaced or not left) else []
