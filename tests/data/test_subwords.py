"""A pretrained encoder is given its tokenizer's own ids. The sample texts are model-written."""

import functools
import random

import numpy as np
import pytest
import transformers

from learningmachine.config.sections import InputSection
from learningmachine.data.featurizers.subwords import Subwords
from learningmachine.data.rows import Rows, Windows
from learningmachine.data.tables.table import Table
from learningmachine.data.text.subword_tokenizer import describe
from learningmachine.data.text.tokenizers import token_offsets
from learningmachine.data.text.tokens import Tokens
from tests.tiny_models import PIPELINES, SENTENCES, tiny_tokenizer

pytestmark = pytest.mark.slow

REAL = [
    "google-bert/bert-base-cased",
    "FacebookAI/roberta-base",
    "FacebookAI/xlm-roberta-base",
    "answerdotai/ModernBERT-base",
    "google-t5/t5-small",
]
JOINTS = ["", "", " ", " ", "  ", "\n", "\u200b", " \u200b ", "🦊", "ﬁ…", "\u00a0", "\x07"]


@functools.lru_cache(maxsize=1)
def loaded(name):
    """A model's description, and its tokenizer as transformers has it."""
    if name in REAL:
        try:
            transformers.AutoConfig.from_pretrained(name)
        except OSError:
            pytest.skip(f"{name} cannot be downloaded")
    model = name if name in REAL else tiny_tokenizer(name)
    return describe(model), transformers.AutoTokenizer.from_pretrained(model)


def subwords_of(name, output="tokens", window=512):
    subwords = Subwords(name, output, window)
    subwords.restore(loaded(name)[0])
    return subwords


def random_texts(seed, count=40):
    draw = random.Random(seed)

    def part():
        sentence = draw.choice(SENTENCES)
        return draw.choice(JOINTS) + sentence[draw.randrange(9) :][: draw.randrange(25)]

    mixed = ["".join(part() for _ in range(draw.randrange(1, 4))) for _ in range(count)]
    texts = [*SENTENCES, *JOINTS, *mixed]
    return draw.sample(texts, len(texts))


def tokens_of(texts, **cfg):
    """Each example's tokens."""
    table = Table("", ["text"], [texts], list(range(len(texts))))
    rows, _ = Rows.parse(table, {"text": InputSection(column="text", **cfg)})
    return Windows.over(rows).field(rows, "text")


def read(subwords, *fields):
    """Each window's ids, and for each example's words the positions of the pieces they take."""
    batch = subwords.collate(subwords.encode(*fields))
    mask, width = batch["mask"], batch["ids"].shape[1]
    totals = np.bincount(batch["slots"], batch["shares"], minlength=mask.size)[: mask.size]
    np.testing.assert_allclose(totals, mask.ravel(), atol=1e-5)  # every word has a whole vector
    taken = [
        [(batch["sources"][batch["slots"] == slot] % width).tolist() for slot in slots[real]]
        for slots, real in zip(np.arange(mask.size).reshape(mask.shape), mask, strict=True)
    ]
    windows = zip(batch["ids"], batch["attended"], strict=True)
    return [ids[attended].tolist() for ids, attended in windows], taken


@pytest.mark.parametrize("name", [*PIPELINES, *REAL])
def test_ids_are_the_tokenizers_own_and_words_take_the_pieces_that_they_overlap(name):
    subwords, own = subwords_of(name), loaded(name)[1]
    questions, texts = random_texts(1), random_texts(2)
    for tokenizer in ("words", "whitespace", "prose", "characters"):
        for columns in ([texts], [questions, texts]):
            fields = [Tokens.from_texts(c, InputSection(tokenizer=tokenizer)) for c in columns]
            ids, taken = read(subwords, *fields)
            expected = own(*columns, return_offsets_mapping=True)
            assert ids == expected.input_ids
            subwords.output = "first_pieces"
            firsts, subwords.output = read(subwords, *fields)[1], "tokens"
            assert firsts == [[pieces[:1] for pieces in words] for words in taken]
            for row, text in enumerate(texts):
                owners, spans = expected.sequence_ids(row), expected.offset_mapping[row]
                for word, (start, stop) in enumerate(token_offsets(text, tokenizer)):
                    overlapping = [
                        n
                        for n, (a, b) in enumerate(spans)
                        if owners[n] == len(columns) - 1 and a < stop and start < b
                    ]
                    found = taken[row][word]
                    assert found == overlapping if overlapping else len(found) == 1


@pytest.mark.parametrize("name", PIPELINES)
def test_windows_hold_their_part_of_the_whole_texts_pieces(name):
    subwords = subwords_of(name)
    texts = [text for text in random_texts(3) if text.strip()]
    table = Table("", ["text"], [texts], list(range(len(texts))))
    rows, _ = Rows.parse(table, {"text": InputSection(column="text", max_length=5)})
    windows = Windows.over(rows)
    whole_ids, whole_taken = read(subwords, rows.fields["text"])
    ids, taken = read(subwords, windows.field(rows, "text"))
    for example, (row, start) in enumerate(zip(windows.rows, windows.starts["text"], strict=True)):
        words = whole_taken[row][start : start + 5]
        assert [[ids[example][n] for n in word] for word in taken[example]] == [
            [whole_ids[row][n] for n in word] for word in words
        ]
        needed = words[-1][-1] + 1 - words[0][0]
        assert 0 <= len(ids[example]) - needed <= 6  # the marks, and whitespace at either end
    read(subwords_of(name, window=8), rows.fields["text"], rows.fields["text"])


@pytest.mark.parametrize(
    ("text", "cfg", "seen"),
    [
        ("İyi, Well-known!", {"lowercase": True}, "i̇yi, well-known!"),
        ("cafe\u0301, ok", {}, "café, ok"),
        (" Ｈi, you ", {"clean": ["trim", "half_width"]}, "Hi, you"),
        ("the cat, on the mat.", {"stop_words": "english"}, "cat, mat."),
        ("well-known (fox) ok", {"stop_words": ["-", "("]}, "well known fox) ok"),
        ("北京的书", {"stop_words": "chinese"}, "北京书"),
        ("the", {"stop_words": "english"}, ""),
        ("Hello, world! Bye", {"max_length": 3, "truncate": True}, "Hello, world"),
        ("a\ud83d, b", {}, "a?, b"),
    ],
)
def test_the_tokenizer_sees_the_text_as_the_input_has_it(text, cfg, seen):
    ids, taken = read(subwords_of("roberta"), tokens := tokens_of([text], **cfg))
    own = loaded("roberta")[1]
    assert ids == [own(seen).input_ids]
    spelt = [own.decode([ids[0][n] for n in word]).strip() for word in taken[0]]
    assert spelt == [tokens.words[n].replace("\ud83d", "?") for n in tokens.ids.values]


def test_a_word_that_is_left_out_leaves_the_piece_that_it_shared():
    own = loaded("xlm-roberta")[1]
    tokens = tokens_of(["我们在北京", "我们在北京", "the red, red fox"], stop_words=["the"])
    ids, _ = read(
        subwords_of("xlm-roberta"), tokens.without(np.array([0, 3, 1]), np.array([0, 4, 2]))
    )
    assert ids == own(["我们在北京", "我们在京", "red red fox"]).input_ids


@pytest.mark.parametrize("name", PIPELINES)
def test_marks_in_a_users_text_are_text(name):
    (ids,), _ = read(subwords_of(name), tokens_of(["a</s>b <s> <pad>"]))
    marks = loaded(name)[1]("").input_ids
    assert [n for n in ids if n in (0, 1, 3)] == marks
