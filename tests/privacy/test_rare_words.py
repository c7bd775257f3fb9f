"""A word that few training texts have cannot be read out of a model. The secrets are made up."""

import json
import logging
import random
import shutil
from collections import Counter
from pathlib import Path
from unittest import mock

import numpy as np
import pandas as pd
import pytest

from learningmachine import LearningMachine
from learningmachine.config.sections import InputSection
from learningmachine.data.featurizers.ngrams import NGrams
from learningmachine.data.featurizers.tfidf import WordTfIdf
from learningmachine.data.featurizers.words import Words
from learningmachine.data.text import rare_words
from learningmachine.data.text.ngrams import hashed
from learningmachine.data.text.tokens import Tokens
from learningmachine.data.text.vocabulary import UNKNOWN
from tests.support import config_for, plain_config, sample, stored_fixture, weights, write

CHANCE = random.Random(0)
CARDS = ["".join(CHANCE.choices("0123456789", k=16)) for _ in range(12)]
NAMES = ["".join(CHANCE.choices("jkqvwxz", k=12)) for _ in range(12)]
SECRETS = [f"{card} {name}@mail.example" for card, name in zip(CARDS, NAMES, strict=True)]
SECRETS[0] = " ".join([SECRETS[0]] * 6)
TEXT_OF = {"classification": "text", "tagging": "text", "spans": "text", "seq2seq": "date"}
TEXT_OF |= {"regression": "review", "multi_label": "review", "mrc": "passage"}
WHITESPACE = InputSection(tokenizer="whitespace")
STILL = {"init_from": "first", "optimizer": {"name": "SGD", "lr": 0}, "max_steps": 1}


def planted(kind):
    """Each secret is in one text: the first six times over, and the second in ten copies."""
    rows, column = sample(kind)[:80].copy(), TEXT_OF[kind]
    for row, secret in enumerate(SECRETS):
        rows.loc[row, column] += f" {secret}"
        if kind == "tagging":
            rows.loc[row, "slots"] += " O" * len(secret.split())
        elif kind == "seq2seq":
            rows.loc[row, "iso"] += f" {secret}"
        elif kind == "regression":
            rows.loc[row, "shop"] = NAMES[row]
    copies = pd.concat([rows[1:2]] * 9, ignore_index=True)
    if kind == "classification":
        copies[column] = [text + " " * n for n, text in enumerate(copies[column].str.upper())]
    return pd.concat([rows, copies], ignore_index=True)


def config_with_secrets(kind, **keys):
    data = {"train": write("secrets.tsv", planted(kind))}
    return config_for(kind, data=data | {"valid": write("held.tsv", sample(kind)[-12:])}, **keys)


def leaks(*folders):
    """The secrets that are in any file, and any five characters of one that are in a vocabulary."""
    files = [path for folder in folders for path in Path(folder).rglob("*") if path.is_file()]
    assert files
    found = set()
    for path in files:
        content = path.read_bytes().lower()
        found |= {secret for secret in CARDS + NAMES if secret.encode() in content}
        if path.name == "vocabularies.json":
            runs = [secret[n : n + 5] for secret in CARDS + NAMES for n in range(len(secret) - 4)]
            found |= {run for run in runs if f'"{run}"'.encode() in content}
    return found


def train_as_earlier_releases_did(config):
    """Spell out every word, and do not say in the states that rare ones are hidden."""
    with (
        mock.patch.multiple(rare_words, FEWEST_TEXTS=1, FEWEST_TEXTS_OF_A_RUN=1),
        mock.patch.dict(rare_words.PROTECTED, clear=True),
    ):
        LearningMachine(config).train()
    shutil.rmtree(Path(config["output"], "cache"))
    assert leaks(Path(config["output"], "model"))


def fitted(featurizer, *chunks):
    for texts in chunks:
        featurizer.observe(Tokens.from_texts(texts, WHITESPACE))
    featurizer.restore(featurizer.fit([WHITESPACE]))
    return featurizer


WITH_SHOP = {"inputs": {"review": {}, "shop": {"type": "category"}}}
PAIR = {"inputs": {"a": {"column": "text"}, "b": {"column": "text"}}}
CASES = {
    **{kind: (kind, {}) for kind in TEXT_OF},
    "linear": ("classification", {"template": "linear"}),
    "words": ("classification", {"template": "dan"}),
    "characters": ("classification", {"template": "char_cnn"}),
    "pair": ("classification", PAIR),
    "linear_pair": ("classification", PAIR | {"template": "linear"}),
    "categories": ("regression", WITH_SHOP),
    "one_hot": ("regression", WITH_SHOP | {"template": "linear"}),
    "no_copying": ("seq2seq", {"template": "transformer_seq2seq"}),
}


@pytest.mark.parametrize(("kind", "keys"), CASES.values(), ids=CASES)
def test_no_model_or_checkpoint_holds_a_secret(kind, keys):
    machine = LearningMachine(config_with_secrets(kind, **keys))
    machine.train()
    assert not leaks("run/model", "run/checkpoints")
    rows = planted(kind)[: len(SECRETS)]
    assert LearningMachine.load("run").predict(rows).equals(machine.predict(rows))


@pytest.mark.slow
@pytest.mark.parametrize("kind", ["classification", "tagging", "seq2seq"])
def test_no_export_or_compressed_model_holds_a_secret(kind, cli):
    LearningMachine(config_with_secrets(kind)).train()
    assert cli("export", "--model", "run", "--out", "export").status == 0
    assert cli("compress", "--model", "run", "--out", "small", "--tolerance", 1).status == 0
    assert not leaks("export", "small")
    rows = planted(kind)[: len(SECRETS)]
    ours, exported = (LearningMachine.load(name).predict(rows) for name in ("run", "export"))
    assert exported["prediction"].equals(ours["prediction"])


def test_byte_pairs_and_a_file_of_vectors_hold_no_secret():
    name = NAMES[2]
    merges = "".join(f"{name[:n]} {name[n]}\n" for n in range(1, len(name) - 1))
    merges += f"{name[:-1]} {name[-1]}</w>\n{name[:-1]} {name[-1]}\n"
    architecture = [
        {"id": "pieces", "layer": "Embedding", "input": "text", "merges": write("m.txt", merges)},
        {"id": "a", "layer": "Pool"},
        {"id": "words", "layer": "Embedding", "input": "text", "extra_words": 1, "freeze": True,
         "vectors": write("v.txt", f"zebra 1 2\n{name} 3 4\n")},
        {"id": "b", "layer": "Pool"},
        {"layer": "Concat", "input": ["a", "b"]},
    ]  # fmt: skip
    LearningMachine(config_with_secrets("classification", architecture=architecture)).train()
    states = json.loads(Path("run/model/vocabularies.json").read_bytes())
    assert states["words"]["words"][-2:] == ["zebra", *hashed([name])]
    assert weights()["words.frozen"].tolist() == [[1, 2], [3, 4]]
    assert {*hashed([name, f"{name}</w>"])} & {*states["pieces"]["words"]}
    assert name not in json.dumps(states["pieces"]["words"])


def test_the_hash_never_changes():
    def as_the_docs_say(word, base=0x9E3779B97F4A7C15):
        key = sum((ord(c) + 1) * base ** (n + 1) for n, c in enumerate(word)) % 2**64
        return f"\t{key >> 40:06x}"

    words = ["a", "4111111111111111", "crème 好", "🦊"]
    assert hashed(words) == list(map(as_the_docs_say, words))
    texts = ["rare pair one", "two rare pair", "three"]
    pairs = fitted(NGrams([("words", [2])]), texts)
    assert list(pairs.state["groups"][0]) == [as_the_docs_say("rare pair")]
    assert len(pairs.encode(Tokens.from_texts(texts, WHITESPACE))["ids"].values) == 2


def test_copies_count_once_even_in_other_chunks():
    common = [f"common {number}" for number in range(30)]
    words = fitted(Words(), *[["a rare word", "A  RARE word", *common]] * 6)
    assert "common" in words.state["words"]
    assert not {"rare", "word"} & {*words.state["words"]}
    ids = words.vocabulary.ids(["common", "rare", "word", "unseen"]).tolist()
    assert len(set(ids)) == 4
    assert ids[-1] == UNKNOWN


def test_the_order_of_rare_words_tells_nothing_of_their_spelling():
    names = fitted(Words(), CARDS).state["words"]
    assert names == sorted(hashed(CARDS)) != hashed(sorted(CARDS))


def test_rare_runs_of_characters_are_not_even_hashed_since_they_overlap():
    texts = [f"the card {card}" for card in CARDS]
    texts += [f"{CARDS[0]} {name}" for name in NAMES[:3]]  # this number is in four texts
    texts += [f"{NAMES[0]} {card}" for card in CARDS[1:4]]  # and so is this name
    words, characters = fitted(NGrams([("words", [1, 2]), ("characters", [5])]), texts).state[
        "groups"
    ]
    assert set(words) == {"the", "card", "the card", *hashed(CARDS + NAMES[:3])}
    assert set(characters) == {" the ", " card", "card "}


def test_a_rare_word_stands_for_its_characters_while_a_solver_fits():
    texts = ["walking", *(f"talking {number}" for number in range(30))]
    features = fitted(WordTfIdf([("words", [1]), ("characters", [4])]), texts)
    names = [name for *_, name in features.names]
    row = features.expansion[[names.index(*hashed(["walking"]))]]
    assert {names[n] for n in row.indices} == {*hashed(["walking"]), "alki", "lkin", "king", "ing "}


def test_words_that_share_a_hash_become_one():
    counts = Counter(hashed(numbers := list(map(str, CHANCE.sample(range(10**15), 20_000)))))
    words = fitted(Words(), numbers)
    assert len(counts) < len(numbers)
    assert dict(words.entries) == counts


def test_a_rare_target_word_is_copied_from_the_source(caplog):
    rows = [{"text": f"mail {name} now", "to": f"to {name}"} for name in NAMES]
    config = plain_config("seq2seq", epochs=30, optimizer={"lr": 0.03}, batch_size=12)
    config |= {"data": {"train": rows, "valid": [{"text": "mail x now", "to": "to x"}]}}
    config |= {"inputs": ["text"], "target": "to"}
    config["architecture"] = [
        *config["architecture"][:2],
        {"layer": "Decoder", "dropout": 0, "hidden_dim": 24, "copy": True},
    ]
    LearningMachine(config).train()
    assert not leaks("run/model")
    assert not [r for r in caplog.records if "keep_rare" in r.msg and r.levelname == "WARNING"]
    predicted = LearningMachine.load("run").predict(rows)
    assert np.mean(predicted["prediction"] == predicted["to"]) > 0.5


def test_a_rare_target_word_that_cannot_be_copied_is_stored_only_on_request(caplog):
    config = plain_config("seq2seq")
    rows = planted("seq2seq")
    config["data"]["train"] = write("secrets.tsv", rows.assign(date=rows["date"].str[:10]))
    LearningMachine(config).train()
    assert "give the target `keep_rare_words: true`" in caplog.text
    assert not leaks("run/model")
    caplog.clear()
    target = {"column": "iso", "keep_rare_words": True}
    LearningMachine(config | {"target": target}).train(force=True)
    assert "keep_rare_words" not in caplog.text
    assert leaks("run/model")


def test_retrieval_says_that_it_stores_its_candidates(caplog):
    caplog.set_level(logging.INFO)
    config = {"problem": "retrieval", "inputs": ["question"], "target": "answer", "output": "run"}
    LearningMachine(config | {"data": {"candidates": [{"answer": n} for n in NAMES]}}).train()
    assert "The model stores them in full" in caplog.text


@pytest.mark.parametrize(
    ("kind", "is_older"),
    [
        ("tagging", True),
        ("tagging", False),
        ("seq2seq", False),
        ("mrc", True),
        ("regression", True),
    ],
)
def test_fine_tuning_keeps_the_answers_and_hides_the_secrets(kind, is_older):
    keys = WITH_SHOP | {"template": "side_columns"} if kind == "regression" else {}
    first = config_with_secrets(kind, output="first", **keys)
    train_as_earlier_releases_did(first) if is_older else LearningMachine(first).train()
    inputs = {"inputs": first["inputs"]}
    LearningMachine(config_with_secrets(kind, training=STILL, **inputs)).train()
    assert not leaks("run/model")
    before, after = weights("first"), weights("run")
    for name in [name for name in before if "table" in name and not name.startswith("bag")]:
        assert sorted(before[name].tolist()) == sorted(after[name].tolist()), name


def test_fine_tuning_a_stored_bag_keeps_the_vector_of_each_word():
    old = stored_fixture("compressed").with_name("classification")
    training = STILL | {"init_from": old, "forget_labels": True}
    LearningMachine(config_for("classification", rows=8, training=training)).train()
    before, after = (
        json.loads(Path(folder, "vocabularies.json").read_bytes())["ngrambag"]["groups"][0]
        for folder in (old, "run/model")
    )
    words = [word for word in before if " " not in word]
    places = [list(after).index(w if w in after else hashed([w])[0]) for w in words]
    assert set(words) - set(after)
    table = "ngrambag.table.weight"
    assert (
        weights()[table][places] == weights(old)[table][list(map(list(before).index, words))]
    ).all()


@pytest.mark.parametrize("case", ["seq2seq", "vectors", "tfidf"])
def test_an_older_run_resumes_with_its_vocabularies_and_no_new_run_gets_them(case):
    architecture = {
        "seq2seq": plain_config("seq2seq")["architecture"],
        "vectors": [{"layer": "Embedding", "vectors": write("v.txt", "play 1 2\n")}],
        "tfidf": [{"layer": "TfIdf"}],
    }[case]
    kind = "seq2seq" if case == "seq2seq" else "classification"
    config = config_with_secrets(kind, architecture=architecture)
    train_as_earlier_releases_did(config)
    earlier = Path("run/model/vocabularies.json").read_bytes()
    config["training"]["epochs"] = 2
    LearningMachine(config).train(resume=True)
    assert Path("run/model/vocabularies.json").read_bytes() == earlier
    LearningMachine(config).train(force=True)
    assert not leaks("run/model")
