"""Pretrained encoders and decoders, against transformers' own results."""

import json
import os
import re
import shutil
import sys
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
import torch
import transformers

from learningmachine import Callback, LearningMachine, UserError
from learningmachine.config.loader import load_config
from learningmachine.config.sections import InputSection
from learningmachine.data.featurizers.subwords import Subwords
from learningmachine.data.text import subword_tokenizer
from learningmachine.data.text.tokens import Tokens
from learningmachine.encoders import torch_models
from learningmachine.encoders.encoder import Encoder
from learningmachine.fitters.gradient import estimates
from learningmachine.fitters.gradient.batches import Batches
from learningmachine.layers.pretrained import Pretrained
from learningmachine.layers.specs import Axis, Text
from tests.runs.comparison import watched
from tests.support import KINDS, config_for, sample, script, stored, weights, write
from tests.tiny_models import ENCODERS, SENTENCES, WRITERS, tiny_model, tiny_tokenizer

pytestmark = pytest.mark.slow


def encoded(kind, *texts, **options):
    """The layer's output for rows of words, and the arrays that it was given."""
    subwords = Subwords(kind, options.get("output", "tokens"), options.get("window", 512))
    subwords.fetch_tokenizer(tiny_model(kind), None)
    inputs = [Text(f"t{n}", (Axis(f"t{n}"),), subwords) for n in range(len(texts))]
    layer = Pretrained(*inputs, model=tiny_model(kind), **options).eval()
    layer.initialize()
    cfg = InputSection(tokenizer="whitespace")
    fields = [Tokens.from_texts(list(map(" ".join, rows)), cfg) for rows in texts]
    arrays = subwords.collate(subwords.encode(*fields))
    with torch.no_grad():
        return layer(**{key: torch.from_numpy(array) for key, array in arrays.items()}), arrays


def few(kind, architecture, **keys):
    data = {"train": write("few.tsv", sample(kind)[:40])}
    return config_for(kind, data=data, architecture=architecture, **keys)


def encoder(kind="bert", **options):
    return {"id": "encoder", "layer": "Pretrained", "model": tiny_model(kind), **options}


@pytest.mark.parametrize("output", ["tokens", "first_pieces", "pieces", "mean", "first"])
@pytest.mark.parametrize("pair", [False, True])
@pytest.mark.parametrize("kind", ENCODERS)
def test_it_gives_what_transformers_gives(kind, pair, output):
    texts = [["find", "me", "zebras"], ["play", "quixotic", "jazz"]][: 1 + pair]
    tokenizer = transformers.AutoTokenizer.from_pretrained(tiny_model(kind))
    pieces = tokenizer(*map(" ".join, texts), return_token_type_ids=True, return_tensors="pt")
    states = transformers.AutoModel.from_pretrained(tiny_model(kind))(**pieces)[0][0].detach()
    last, owners = " ".join(texts[-1]), []
    for n, sequence in enumerate(pieces.sequence_ids()):
        start, stop = pieces.token_to_chars(n) if sequence == int(pair) else (0, 0)
        owners.append(last[:stop].count(" ") if last[start:stop].strip() else None)
    words = [states[[owner == n for owner in owners]] for n in range(3)]
    assert max(map(len, words)) > 1
    expected = {
        "tokens": torch.stack([word.mean(0) for word in words]),
        "first_pieces": torch.stack([word[0] for word in words]),
        "pieces": states,
        "mean": states.mean(0),
        "first": states[0],
    }
    value, _ = encoded(kind, *([["a"] * 9, words] for words in texts), output=output)
    found = value.values[1][value.mask[1]] if value.padding_mask is not None else value.values[1]
    torch.testing.assert_close(found, expected[output], atol=1e-5, rtol=1e-5)


@pytest.mark.parametrize("kind", ENCODERS)
def test_every_word_gets_a_vector_however_long_or_odd(kind):
    odd = ["\u200b", "</s>", "x" * 90, "🦊", "\ud83d", *["play", "jazz"] * 40]
    value, arrays = encoded(kind, [["who"] * 50, [], ["a"]], [odd, [], ["b"]])
    assert value.mask.sum(1).tolist() == [85, 0, 1]
    assert (value.values[value.mask].norm(dim=1) > 1).all()
    assert arrays["ids"].shape[1] == 32
    assert len(set((arrays["ids"] == 1).sum(axis=1))) == 1  # only the marks are marks


@pytest.mark.parametrize("kind", KINDS)
def test_one_line_is_a_whole_model_that_needs_no_download_later(kind):
    shutil.copytree(tiny_model("t5" if kind == "seq2seq" else "bert"), "configs/mine")
    config = few(kind, [{"layer": "Pretrained", "model": "mine"}], output=Path("run").absolute())
    machine = LearningMachine(write("configs/m.json", config))
    machine.train()
    rows = sample(kind)[:5].copy()
    rows.iloc[1], rows.iloc[2, :2] = "", "never seen " * 40
    expected = machine.predict(rows)
    shutil.rmtree("configs")
    assert LearningMachine.load("run").predict(rows).equals(expected)
    assert (
        str(Path.cwd())
        not in json.dumps(stored()) + Path("run/model/vocabularies.json").read_text()
    )


@pytest.mark.parametrize("kind", WRITERS)
def test_a_pretrained_decoder_learns_and_searches_as_it_scores(kind):
    toy = write("toy.tsv", sample("seq2seq")[:6])
    training = {
        "optimizer": {"name": "AdamW", "lr": 0.01},
        "validate_every_steps": 999,
        "precision": "float32",
    }
    training |= {"batches_per_epoch": 400}
    data = {"train": toy, "valid": toy, "keep_seen": True}
    config = config_for("seq2seq", data=data, training=training)
    machine = LearningMachine(config | {"architecture": [encoder(kind)]})
    assert machine.train()["valid"]["exact_match"] >= 0.5
    predicted = machine.predict(toy, beam_size=3)
    right = predicted[predicted.prediction == predicted.iso]
    pieces = transformers.AutoTokenizer.from_pretrained(tiny_model(kind))(list(right.iso)).input_ids
    surprise = machine.evaluate(right)["loss"] * sum(map(len, pieces))
    assert -np.log(right.confidence).sum() == pytest.approx(surprise, abs=1e-3)


def test_it_wires_like_any_other_layer():
    words = [
        {"id": "words", "layer": "Embedding"},
        {"layer": "Concat", "input": ["encoder", "words"]},
    ]
    LearningMachine(
        few("tagging", [encoder(), *words, {"layer": "BiLSTM"}, {"layer": "CRF"}])
    ).train()
    assert "crf.transitions" in weights()
    siamese = [encoder(input="text"), {"id": "again", "reuse": "encoder", "input": "command"}]
    siamese.append({"layer": "Compare", "input": ["encoder", "again"]})
    LearningMachine(few("classification", siamese, inputs=["text", "command"])).train(force=True)
    assert {name.partition(".")[0] for name in weights()} == {"encoder", "classifier"}


def test_with_no_training_section_it_gets_a_low_rate_with_warm_up_and_decay():
    config = few("classification", [encoder()])
    del config["training"]
    spy = watched(config)
    assert max(spy.rates) == pytest.approx(5e-5)
    assert spy.rates[0] < spy.rates[2] > spy.rates[-1]
    assert spy.change(2, "classifier").abs().max() > 30 * spy.change(2, "encoder").abs().max() > 0
    changed = load_config(config | {"training": {"optimizer": {"lr": 0.01}}}).training
    assert (changed.optimizer["lr"], changed.groups[0].optimizer["lr"]) == (0.01, 0.003)
    own = load_config(config | {"training": {"optimizer": {"name": "SGD", "lr": 0.01}}}).training
    assert (own.optimizer["lr"], own.groups) == (0.01, [])


def test_freezing_up_to_a_block():
    spy = watched(few("classification", [encoder(freeze=1)]))
    parts = ("embeddings", "encoder.layer.0", "encoder.layer.1")
    assert [spy.change(1, f"encoder.transformer.{part}").any() for part in parts] == [0, 0, 1]
    with pytest.raises(UserError, match="`freeze` is 3, but this model has 2 blocks"):
        watched(few("classification", [encoder(freeze=3)]))


@pytest.mark.parametrize("kind", ["regression", "tagging"])
def test_a_frozen_encoder_runs_once(kind):
    class Tripwire(Callback):
        def on_start(self, run):
            run.network.layer("encoder").register_forward_hook(lambda *_: pytest.fail("it ran"))

    config = few(kind, [encoder(freeze=True)], epochs=3)
    config["data"]["test"] = "few.tsv"
    metrics = LearningMachine(config).train(callbacks=[Tripwire()])
    assert LearningMachine.load("run").evaluate("few.tsv") == pytest.approx(
        metrics["test"], abs=1e-5
    )
    LearningMachine(config).train(resume=True)
    assert Path("run/train.log").read_text().count("computed once") == 1


@pytest.mark.parametrize("kind", ["classification", "tagging"])
def test_check_charges_a_frozen_encoder_once_and_a_slow_first_step_to_many(kind, cli, monkeypatch):
    """On a clock that only the encoder moves, and the making of batches, which is done ahead."""
    now, forward, part = [0.0], Encoder.encode, Batches._micro_batches

    def slow_forward(self, ids, types, lengths, taps):
        now[0] += 0.01 * int(lengths.sum())
        return forward(self, ids, types, lengths, taps)

    def slow_part(self, indices):
        now[0] += 0.1
        return part(self, indices)

    monkeypatch.setattr(Encoder, "encode", slow_forward)
    monkeypatch.setattr(Batches, "_micro_batches", slow_part)
    monkeypatch.setattr(estimates, "time", SimpleNamespace(perf_counter=lambda: now[0]))
    config = config_for(kind, architecture=[encoder(freeze=True)], epochs=5)
    out = cli("check", "--conf", write("c.json", config)).out
    now[0] = 0
    LearningMachine(config).train()
    seconds = int(re.search(r"and (\d+) s at most", out)[1])
    assert seconds == pytest.approx(now[0], rel=0.2)


def test_code_that_comes_with_a_model_is_never_run():
    shutil.copytree(tiny_model(), "mine")
    own = {"model_type": "mine", "auto_map": {"AutoConfig": "code.C", "AutoModel": "code.M"}}
    write("mine/config.json", own)
    write("mine/code.py", "open('ran', 'w')")
    with pytest.raises(UserError, match="needs code of its own"):
        LearningMachine(few("classification", [encoder(model="mine")])).train()
    assert not Path("ran").exists()


@pytest.mark.parametrize("kind", ["bert", "xlm-roberta"])
def test_a_tokenizer_json_on_its_own_is_used_as_it_is(kind):
    shutil.copytree(tiny_tokenizer(kind), "mine")
    Path("mine/tokenizer_config.json").unlink()
    description = subword_tokenizer.describe(Path("mine"))
    own = json.loads(Path("mine/tokenizer.json").read_bytes())
    assert json.loads(description["tokenizer"]) == own
    assert description["unknown"] == 2


@pytest.mark.parametrize("place", ["hub", "folder"])
def test_bin_weights_are_refused_and_no_conversion_is_asked_for(place, monkeypatch):
    shutil.copytree(tiny_model(), "mine")
    Path("mine/model.safetensors").rename("mine/pytorch_model.bin")
    asked, settings = [], subword_tokenizer.describe(Path("mine"))["config"]
    if place == "hub":  # a mock, in which nothing reaches the network
        files = {"pytorch_model.bin": "mine/pytorch_model.bin"}
        loading = transformers.modeling_utils
        monkeypatch.setattr(torch_models, "fetch_config", lambda *_: settings)
        monkeypatch.setattr(loading, "cached_file", lambda _, name, **__: files.get(name))
        monkeypatch.setattr(loading, "is_offline_mode", lambda: False)
        monkeypatch.setattr(loading, "auto_conversion", lambda name, **_: asked.append(name))
        monkeypatch.setattr(
            transformers.AutoModel,
            "from_pretrained",
            lambda name, use_safetensors, **_: loading._get_resolved_checkpoint_files(
                name, None, None, use_safetensors, None, False
            ),
        )
    monkeypatch.delenv("DISABLE_SAFETENSORS_CONVERSION", raising=False)
    model = "somebody/old" if place == "hub" else Path("mine")
    with pytest.raises(UserError, match=r"has no model\.safetensors.*Choose another model"):
        torch_models.published_part(model, "AutoModel", None)
    assert not asked
    assert "DISABLE_SAFETENSORS_CONVERSION" not in os.environ


def test_raw_text_is_read_as_the_tokens_that_a_tagger_was_trained_on():
    machine = LearningMachine(few("tagging", [encoder("roberta")]))
    machine.train()
    raw = machine.predict([{"text": "play jazz, please!"}], tokenize=True)
    cut = machine.predict([{"text": "play jazz , please !"}])
    assert raw.confidence.tolist() == cut.confidence.tolist()


def test_an_explanation_is_the_effect_of_the_text_without_the_word():
    config = few("classification", [encoder("roberta")])
    table = sample("classification")[:40]  # of two classes, whose log-odds the confidence gives
    write("few.tsv", table.assign(intent=(table.intent == "music").astype(str)))
    machine = LearningMachine(config)
    machine.train()
    rows = [{"text": "play jazz!"}, {"text": "jazz!"}, {"text": "play jazz"}]
    found = machine.predict(rows, explain=True)
    assert found.prediction.nunique() == 1
    effects = {part["text"]: part["effect"] for part in found.explanation[0]}
    odds = np.log(found.confidence / (1 - found.confidence))
    drops = (odds[0] - odds[1:]).tolist()
    assert [effects["play"], effects["!"]] == pytest.approx(drops, rel=0.02, abs=2e-4)


def test_an_answer_takes_all_the_words_of_a_piece():
    rows = [{"question": "where", "passage": "play北京jazz", "answer": "北京"}] * 8
    data = dict.fromkeys(["train", "valid"], write("rows.json", rows)) | {"keep_seen": True}
    training = {"optimizer": {"name": "Adam", "lr": 0.05}, "scheduler": None}
    architecture = [encoder("xlm-roberta", freeze=True)]  # both characters are one unknown piece
    config = config_for("mrc", data=data, architecture=architecture, epochs=20, training=training)
    assert LearningMachine(config).train()["valid"]["em"] == 1


def test_an_export_agrees_where_pieces_span_words(cli):
    inputs = {"text": {"tokenizer": "words"}}  # in Chinese, each character
    LearningMachine(few("tagging", [encoder("xlm-roberta")], inputs=inputs)).train()
    assert cli("export", "--model", "run", "--out", "export").status == 0
    rows = [{"text": text} for text in [*SENTENCES, "\u200b", ""]]
    ours, theirs = (LearningMachine.load(name).predict(rows) for name in ("run", "export"))
    assert ours.prediction.tolist() == theirs.prediction.tolist()


def test_clear_messages(monkeypatch):
    config = write("m.json", few("classification", [encoder(model="nobody/nothing")]))
    result = script("train.py", "--conf", config, env=os.environ | {"HF_HUB_OFFLINE": "1"})
    assert result.returncode == 2
    assert 'the model "nobody/nothing" cannot be loaded. Check its name' in result.stderr
    with pytest.raises(UserError, match="has no decoder"):
        LearningMachine(few("seq2seq", [encoder()])).train()
    monkeypatch.setitem(sys.modules, "transformers", None)
    with pytest.raises(UserError, match=r"pip install .*\[transformers\]"):
        LearningMachine(few("classification", [encoder()])).train()


def test_a_real_model_learns_from_few_rows_and_predicts_offline():
    try:
        transformers.AutoConfig.from_pretrained("sentence-transformers/all-MiniLM-L6-v2")
    except OSError:
        pytest.skip("the Hugging Face hub cannot be reached")
    rows = sample("classification")
    data = {"train": write("train.tsv", rows[:60]), "test": write("test.tsv", rows[-100:])}
    config = config_for("classification", data=data, template="pretrained_small", epochs=4)
    config["training"] |= {"batch_size": 8, "validate_every_steps": 99}
    scores = LearningMachine(config).train()["test"]
    assert scores["accuracy"] > 0.9
    offline = os.environ | {"HF_HUB_OFFLINE": "1", "HF_HOME": "empty", "HF_HUB_CACHE": "empty"}
    result = script("test.py", "--model", "run", "--data", "test.tsv", "--json", env=offline)
    assert json.loads(result.stdout) == pytest.approx(scores)


@pytest.mark.parametrize(("later", "output"), [("Highway", "mean"), ("Conv", None)])
def test_it_gives_one_vector_unless_a_later_layer_needs_tokens(later, output):
    config = load_config(few("classification", [encoder(), {"layer": later}]))
    assert config.architecture[0].options.get("output") == output
