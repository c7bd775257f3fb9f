"""Clean text, and cut it into tokens. Every token is a slice of the cleaned text."""

import functools
import re
import unicodedata
from collections.abc import Callable, Iterable, Sequence
from itertools import groupby

from learningmachine.config.sections import Cutter
from learningmachine.errors import import_extra

# A no-break space joins, as its name says: corpora use it inside tokens such as "2 1/2".
_BETWEEN_WHITESPACE = re.compile(r"(?:\S+|[\u00a0\u2007\u202f])+")
# Scripts written without spaces, in which a character is the safest token: Thai, Lao, Myanmar,
# Khmer, kana and Han.
_UNSPACED = (
    "\u0e00-\u0eff\u1000-\u109f\u1780-\u17ff\u3040-\u30ff\u3400-\u9fff\uf900-\ufaff"
    "\U00020000-\U0003ffff"
)
_HANGUL = "\u1100-\u115f\uac00-\ud7a3"
_HALF_WIDTH = {0x3000: 0x20} | {code: code - 0xFEE0 for code in range(0xFF01, 0xFF5F)}
_CLEANERS: dict[str, Callable[[str], str]] = {
    "trim": str.strip,
    "half_width": lambda text: text.translate(_HALF_WIDTH),
    "fix_unicode": lambda text: import_extra("ftfy", "ftfy", "`fix_unicode`").fix_text(text),
}
# A stored model names its list, so these must never change.
_STOP_WORDS = {
    "english": """
        a about above after again against ain all am an and any are aren aren't as at be because
        been before being below between both but by can couldn couldn't d did didn didn't do does
        doesn doesn't doing don don't down during each few for from further had hadn hadn't has
        hasn hasn't have haven haven't having he her here hers herself him himself his how i if in
        into is isn isn't it it's its itself just ll m ma me mightn mightn't more most mustn mustn't
        my myself needn needn't no nor not now o of off on once only or other our ours ourselves out
        over own re s same shan shan't she she's should should've shouldn shouldn't so some such t
        than that that'll the their theirs them themselves then there these they this those through
        to too under until up ve very was wasn wasn't we were weren weren't what when where which
        while who whom why will with won won't wouldn wouldn't y you you'd you'll you're you've your
        yours yourself yourselves
    """,
    "chinese": """
        的 地 得 了 着 过 是 在 有 和 与 及 或 而 并 且 但 也 都 就 还 又 才 把 被 让 给 对 从
        向 于 以 为 之 其 所 这 那 此 该 个 些 吗 呢 吧 啊 呀 哦 嘛 我 你 您 他 她 它 我们 你们
        他们 她们 它们 自己 这个 那个 这些 那些 这里 那里 这样 那样 一个 一些 因为 所以 但是
        而且 或者 如果 虽然 然后 以及
    """,
}
ENGLISH_SHARE = 0.12
"""Text is taken for English if this share of its words are English stop words."""


def split_on_whitespace(text: str) -> list[str]:
    """Split a text at whitespace, but not at no-break spaces."""
    return text.split() if text.isascii() else _BETWEEN_WHITESPACE.findall(text)


def tokenize(text: str, tokenizer: str | Cutter) -> list[str]:
    """Return the tokens of a text, in order."""
    if not isinstance(tokenizer, str):
        return tokenizer.findall(text)
    match tokenizer:
        case "whitespace":
            return split_on_whitespace(text)
        case "prose":
            return prose_pattern().findall(text)
        case "fine":
            return _fine_pattern(ascii_only=text.isascii()).findall(text)
        case "characters":
            return _character_pattern().findall(text.strip())
        case "jieba":
            jieba = import_extra("jieba", "chinese", "The jieba tokenizer")
            jieba.setLogLevel("WARNING")
            return [token for token in jieba.cut(text) if token.strip()]
        case _:
            return _word_pattern(ascii_only=text.isascii()).findall(text)


def cuts_at_spaces(tokenizer: str | Cutter) -> bool:
    """Return whether no token holds ASCII whitespace, or depends on what stands beyond it."""
    return tokenizer in ("words", "prose", "fine", "whitespace")


def token_offsets(text: str, tokenizer: str | Cutter) -> list[tuple[int, int]]:
    """Return where each token starts and stops in the text."""
    offsets, stop = [], len(text) - len(text.lstrip()) if tokenizer == "characters" else 0
    for token in tokenize(text, tokenizer):
        start = text.index(token, stop)
        stop = start + len(token)
        offsets.append((start, stop))
    return offsets


def normalize(token: str, lowercase: bool) -> str:
    """Return a token's canonical spelling: NFC, and one space for any run of whitespace."""
    if token.isspace():
        return " "
    token = token if token.isascii() else unicodedata.normalize("NFC", token)
    return token.lower() if lowercase else token


@functools.cache
def _marks() -> str:
    r"""Return a pattern of combining marks. `\w` leaves these out, and would split Hindi."""
    combining = ""
    for block in (range(0x300, 0x3100), range(0xA600, 0x12000)):
        for is_mark, run in groupby(map(chr, block), lambda c: unicodedata.category(c)[0] == "M"):
            if is_mark:  # as ranges, since a pattern may try a class's items one by one
                characters = list(run)
                combining += f"{characters[0]}-{characters[-1]}"
    hangul_vowels_and_finals, skin_tones = "\u1160-\u11ff", "\U0001f3fb-\U0001f3ff"
    return rf"(?:(?=[^\0-\xff])[{combining}{hangul_vowels_and_finals}{skin_tones}])*"


def token_parts() -> tuple[str, str]:
    """Return patterns of a letter of a spaced script, and of any character, each with its marks."""
    return rf"(?:[^\W{_UNSPACED}]{_marks()})", rf"\S{_marks()}"


@functools.cache
def _word_pattern(*, ascii_only: bool) -> re.Pattern[str]:
    number = r"\d+(?:[.,]\d+)+"
    if ascii_only:  # the same tokens from a pattern that is several times quicker
        return re.compile(rf"{number}|\w+|\S")
    return re.compile(rf"{number}|(?:[^\W{_UNSPACED}]{_marks()})+|\S{_marks()}")


@functools.cache
def _fine_pattern(*, ascii_only: bool) -> re.Pattern[str]:
    """Compile a pattern that also cuts within words: in 25mg, in inParis, before a particle."""
    hump = "(?<=[a-z]{2})[A-Z]"
    if ascii_only:
        return re.compile(rf"\d+|[A-Za-z](?:(?!{hump})[A-Za-z])*|\S")
    letter = rf"(?:[^\W\d_{_UNSPACED}{_HANGUL}]{_marks()})"
    return re.compile(rf"(?:\d{_marks()})+|{letter}(?:(?!{hump}){letter})*|\S{_marks()}")


@functools.cache
def prose_pattern() -> re.Pattern[str]:
    """Compile the pattern of tokens as in tagged corpora: U.S., well-known and @name stay whole."""
    word = rf"(?:[^\W{_UNSPACED}]{_marks()})+"
    address = r"https?://\S*[\w/]"
    clitic = r"(?<=\w)['’](?:s|re|ve|ll|d|m)\b"
    joint = r"(?:[-.@&/]|(?<=\d)[,:](?=\d)|['’](?!(?:s|re|ve|ll|d|m)\b))"
    return re.compile(
        rf"{address}|(?:[^\W\d]\.){{2,}}|{clitic}|[@#]?{word}(?:{joint}{word})*|\S{_marks()}"
    )


@functools.cache
def _character_pattern() -> re.Pattern[str]:
    return re.compile(rf"\s+|\S{_marks()}")


def cleaned(texts: list[str], steps: Sequence[str] | None) -> list[str]:
    """Apply the named cleaning steps to each text, in order."""
    for step in steps or ():
        texts = list(map(functools.cache(_CLEANERS[step]), texts))
    return texts


def is_unspaced(token: str) -> bool:
    """Return whether a token is of a script that is written without spaces."""
    return bool(re.match(f"[{_UNSPACED}]", token))


def is_english(texts: Iterable[str]) -> bool:
    """Return whether English stop words make up a fair part of some texts."""
    words = " ".join(texts).lower().split()
    return sum(map(stop_words_of("english").__contains__, words)) > ENGLISH_SHARE * len(words)


def stop_words_of(words: str | Sequence[str] | None) -> frozenset[str]:
    """Return the stop words of a built-in list that is named, or of a list of words."""
    return frozenset(_STOP_WORDS[words].split() if isinstance(words, str) else words or ())
