"""What an input's `clean` and `stop_words` take out of its text."""

import functools
from collections.abc import Callable, Sequence

from learningmachine.errors import import_extra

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


def cleaned(texts: list[str], steps: Sequence[str] | None) -> list[str]:
    """Texts after each step."""
    for step in steps or ():
        texts = list(map(functools.cache(_CLEANERS[step]), texts))
    return texts


def stop_words_of(given: str | Sequence[str] | None) -> frozenset[str]:
    """The words of a list, which may be given by name."""
    return frozenset(_STOP_WORDS[given].split() if isinstance(given, str) else given or ())
