import random
import unicodedata

import numpy as np
import pytest
from sklearn.feature_extraction.text import TfidfVectorizer

from learningmachine.config.sections import InputSection
from learningmachine.data.examples import training_order
from learningmachine.data.featurizers.ngrams import NGrams
from learningmachine.data.text import rare_words
from learningmachine.data.text.ngrams import Tally
from learningmachine.data.text.tokenizers import normalize, token_offsets, tokenize
from learningmachine.data.text.tokens import Tokens
from learningmachine.dataset.split import hold_out
from tests.support import sample, trained, write

TOKENIZERS = ["words", "whitespace", "prose", "characters"]


@pytest.mark.parametrize(
    ("tokenizer", "text", "tokens"),
    [
        ("words", "Don't pay 3.50!", ["Don", "'", "t", "pay", "3.50", "!"]),
        ("words", "हिन्दी 很好ok", ["हिन्दी", "很", "好", "ok"]),
        ("prose", "U.S. well-known (@al's).", ["U.S.", "well-known", "(", "@al", "'s", ")", "."]),
        ("whitespace", " a,\u3000b\u00a0c ", ["a,", "b\u00a0c"]),
        ("characters", " e\u0301 b ", ["e\u0301", " ", "b"]),
    ],
)
def test_tokens(tokenizer, text, tokens):
    assert tokenize(text, tokenizer) == tokens


@pytest.mark.parametrize("tokenizer", TOKENIZERS)
def test_composed_and_decomposed_accents_give_the_same_tokens(tokenizer):
    forms = [unicodedata.normalize(form, "Crème brûlée, 한국 が") for form in ("NFC", "NFD")]
    composed, decomposed = Tokens.from_texts(forms, InputSection(tokenizer=tokenizer)).ids
    assert composed.tolist() == decomposed.tolist()


@pytest.mark.parametrize("tokenizer", [*TOKENIZERS, "jieba"])
def test_offsets_cover_all_but_whitespace_in_order(tokenizer):
    chance = random.Random(0)
    for _ in range(200):
        text = "".join(chance.choices("ab1.'- \r\n\u0301\u200b好🦊", k=12))
        pieces = [text[start:stop] for start, stop in token_offsets(text, tokenizer)]
        assert "".join("".join(pieces).split()) == "".join(text.split())


@pytest.mark.parametrize(
    ("unit", "sizes", "theirs"),
    [
        ("words", [1, 2, 3], {"token_pattern": r"\S+"}),
        ("characters", [2, 3], {"analyzer": "char_wb"}),
    ],
)
def test_ngrams_are_weighted_as_scikit_learn_does(unit, sizes, theirs, monkeypatch):
    monkeypatch.setattr(rare_words, "FEWEST_TEXTS", 1)
    monkeypatch.setattr(rare_words, "FEWEST_TEXTS_OF_A_RUN", 1)
    texts = [*sample("classification")["text"], "crème 好 🦊🦊", ""]
    theirs = TfidfVectorizer(ngram_range=(sizes[0], sizes[-1]), sublinear_tf=True, **theirs)
    expected = theirs.fit_transform(texts).toarray()
    ours, cfg = NGrams([(unit, sizes)]), InputSection(tokenizer="whitespace")
    for part in (texts[:100], texts[100:]):
        ours.observe(Tokens.from_texts(part, cfg))
    ours.restore(ours.fit([cfg]))
    columns, found = ours.encode(Tokens.from_texts(texts, cfg)), np.zeros_like(expected)
    places = np.array([theirs.vocabulary_[name] for *_, name in ours.names])
    found[columns["ids"].owners, places[columns["ids"].values]] = columns["weights"].values
    np.testing.assert_allclose(found, expected, atol=1e-6)


def test_a_tally_forgets_only_the_rarest():
    tally = Tally(limit=2)
    for number in range(20):
        tally.update({"common": 3, "less": 2, f"once {number}": 1})
    counts = dict(zip(tally.spellings, tally.counts, strict=True))
    assert (counts["common"], counts["less"]) == (60, 40)
    assert len(counts) <= 10


def test_a_tenth_of_each_class_is_held_out_and_none_loses_its_only_row():
    strata = np.repeat([0, 1, 2], [200, 50, 1])
    held = hold_out(strata, np.arange(251), seed=0)
    assert np.bincount(strata[held], minlength=3).tolist() == [20, 5, 0]
    assert (held != hold_out(strata, np.arange(251), seed=1)).any()


def test_an_epoch_has_each_example_once_among_its_like():
    sizes = np.random.default_rng(0).integers(1, 100, size=5000)
    first, again, second = (training_order(sizes, 32, 0, epoch) for epoch in (1, 1, 2))
    assert sorted(np.concatenate(first)) == list(range(5000))
    assert (
        np.concatenate(first).tolist()
        == np.concatenate(again).tolist()
        != np.concatenate(second).tolist()
    )
    assert sum(len(batch) * sizes[batch].max() for batch in first) < 1.05 * sizes.sum()


def test_vocabularies_come_from_train_only():
    rows = sample("classification")
    data = {"train": write("a.tsv", rows), "valid": write("b.tsv", rows.assign(text="zebra"))}
    trained("classification", data=data | {"test": data["valid"]}, template="dan")
    with open("run/model/vocabularies.json") as file:
        vocabularies = file.read()
    assert "oslo" in vocabularies
    assert "zebra" not in vocabularies


@pytest.mark.parametrize("tokenizer", [*TOKENIZERS, "fine"])
def test_a_column_is_tokenised_as_each_text_alone(tokenizer):
    chance = random.Random(0)
    parts = [*"aB1.'- \t\n\x1c\0\x85\xa0\u3000\u0301\ud83e好🦊", "abcdefgh", "'s"]
    texts = ["".join(chance.choices(parts, k=chance.randrange(12))) for _ in range(1500)]
    tokens = Tokens.from_texts(texts, InputSection(tokenizer=tokenizer))
    expected = [[normalize(token, False) for token in tokenize(text, tokenizer)] for text in texts]
    assert [[tokens.words[n] for n in row] for row in tokens.ids] == expected
