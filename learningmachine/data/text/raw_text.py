"""Tell raw text from text that is already tokenised, so that a tagger can take either."""

import re
from collections.abc import Collection
from dataclasses import dataclass

from learningmachine.data.text.tokenizers import split_on_whitespace

# Nobody types a space before these. French has one before ! ? : and ;, so those prove nothing.
_SET_APART = re.compile(r"(?:^| )(?:[,.()]|n't|'s)(?: |$)")
_MARK_AT_AN_EDGE = re.compile(r"""[\w%][,;:!?)"”»…。，、]+\.?$|^[("“«¿¡]+\w|\w['’]\w""")
_SHORTEST_WORD_BEFORE_A_STOP = 3  # a shorter one is an initial, an abbreviation or a number
_SHORTEST_UNSPACED_SENTENCE = 5


@dataclass(frozen=True)
class RawTextCutter:
    """A tokenizer that cuts the `raw` texts by a pattern, and any other at its spaces."""

    pattern: re.Pattern[str]
    raw: Collection[str]

    def findall(self, text: str) -> list[str]:
        """Return the tokens of a text."""
        return self.pattern.findall(text) if text in self.raw else split_on_whitespace(text)


def looks_raw(text: str, pattern: re.Pattern[str]) -> bool:
    """Return whether a text has punctuation on its words that the pattern would set apart."""
    if _SET_APART.search(text):
        return False
    tokens = split_on_whitespace(text)
    if len(tokens) == 1 and not text.isascii() and len(text) >= _SHORTEST_UNSPACED_SENTENCE:
        return len(pattern.findall(text)) > 1  # as in Chinese
    return any(
        _has_punctuation(token, is_last=place == len(tokens)) and len(pattern.findall(token)) > 1
        for place, token in enumerate(tokens, 1)
        if not token.isalnum() and "://" not in token  # an address may end in any mark
    )


def _has_punctuation(token: str, *, is_last: bool) -> bool:
    if _MARK_AT_AN_EDGE.search(token):
        return True
    return token.endswith(".") and (is_last or len(token) > _SHORTEST_WORD_BEFORE_A_STOP + 1)
