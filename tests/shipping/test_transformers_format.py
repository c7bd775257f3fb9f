"""`export --format transformers`, held to the libraries that open it."""

import json
import subprocess
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch
import transformers

from learningmachine import LearningMachine
from learningmachine.deployment import transformers_export
from learningmachine.problems import tag_schemes
from tests.shipping.support import recipe
from tests.support import ROOT, SAMPLES, read_tsv, sample, trained, write
from tests.tiny_models import tiny_model

pytestmark = pytest.mark.slow
EXPORT = recipe("Hugging Face and JavaScript", "sh").split()[1:]
TEXTS = ["play some jazz", *sample("classification").text[::9], "", "你好"]


@pytest.fixture
def exported(cli):
    def export(kind, encoder="bert", options=None, head=(), **keys):
        layers = [{"layer": "Pretrained", "model": tiny_model(encoder), **(options or {})}, *head]
        fast = {"optimizer": {"name": "Adam", "lr": 0.003}}
        machine = trained(
            kind, architecture=layers, output="runs/tuned", epochs=3, training=fast, **keys
        )
        result = cli(*EXPORT)
        assert result.status == 0, result.err
        return machine

    return export


def scores_of(inputs):
    answers = transformers.pipeline("text-classification", model="for-hub", top_k=None)(inputs)
    return pd.DataFrame([{item["label"]: item["score"] for item in row} for row in answers])


@pytest.mark.parametrize(
    ("encoder", "options"),
    [("bert", {}), ("roberta", {}), ("bert", {"output": "first", "blocks": [1]})],
)
def test_a_classifier_has_our_calibrated_probabilities(exported, encoder, options):
    ours = exported("classification", encoder, options).predict(TEXTS, probabilities=True)
    theirs = scores_of(TEXTS)
    assert ours.confidence.nunique() > 9
    assert list(theirs.idxmax(axis=1)) == list(ours.prediction)
    np.testing.assert_allclose(theirs, ours[[f"confidence@{name}" for name in theirs]], atol=1e-3)
    exec(recipe("Hugging Face and JavaScript"), names := {})
    assert names["answers"][0]["label"] == ours.prediction[0]


@pytest.mark.shipping
def test_thresholds_lie_at_one_half(exported):
    rows = sample("multi_label").assign(review=lambda t: t.review.str[:30])  # one window each
    ours, theirs = exported("multi_label").predict(rows), scores_of(list(rows.review))
    for cell, (_, scores) in zip(ours.prediction, theirs.iterrows(), strict=True):
        chosen = set(scores.index[scores >= 0.5])
        assert chosen == set(filter(None, cell.split(","))) or (not chosen and "," not in cell)
    assert (theirs >= 0.5).any(axis=None)


@pytest.mark.shipping
def test_a_threshold_of_one_class_decides(exported):
    rows = sample("classification").assign(
        intent=lambda t: np.where(t.intent == "music", "yes", "no")
    )
    keys = {
        "data": {"train": write("a.tsv", rows)},
        "target": {"column": "intent", "threshold": 0.2},
    }
    ours = exported("classification", **keys).predict(rows)
    assert ((ours.prediction == "yes") & (ours.confidence < 0.5)).any()
    assert list(scores_of(list(rows.text)).idxmax(axis=1)) == list(ours.prediction)


@pytest.mark.shipping
def test_a_regressor_of_pairs_keeps_its_units(exported):
    rows = sample("regression").assign(stars=lambda t: 1000 * t.stars.astype(float))
    rows = rows.assign(other=rows.review.str[-14:], review=rows.review.str[:14])
    keys = {"data": {"train": write("a.tsv", rows)}, "inputs": ["review", "other"]}
    ours = exported("regression", **keys).predict(rows[:20])
    pairs = [{"text": a, "text_pair": b} for a, b in rows[["review", "other"]][:20].to_numpy()]
    np.testing.assert_allclose(scores_of(pairs).stars, ours.prediction, rtol=1e-3)


@pytest.mark.shipping
def test_a_tagger_gives_our_tags_wherever_its_sequence_is_allowed(exported):
    machine = exported("tagging", options={"output": "first_pieces"}, head=[{"layer": "Tagger"}])
    ours = machine.predict(list(sample("tagging").text[:60]), pretokenized=True)
    tokenizer = transformers.AutoTokenizer.from_pretrained("for-hub")
    model, allowed = transformers.AutoModelForTokenClassification.from_pretrained("for-hub"), 0
    for text, expected in zip(ours.text, ours.prediction, strict=True):
        inputs = tokenizer(text.split(), is_split_into_words=True, return_tensors="pt")
        with torch.no_grad():
            best = model(**inputs).logits[0].argmax(1).tolist()
        firsts = map(inputs.word_ids().index, range(len(text.split())))
        tags = [model.config.id2label[best[piece]] for piece in firsts]
        if tag_schemes.tags_of(tag_schemes.spans_of(tags), len(tags), "BIO") == tags:
            allowed += 1
            assert " ".join(tags) == expected
    assert allowed > 20
    find = transformers.pipeline("token-classification", "for-hub", aggregation_strategy="first")
    assert any(find(list(ours.text)))


@pytest.mark.shipping
def test_a_retrieval_encoder_opens_in_sentence_transformers(cli):
    from sentence_transformers import SentenceTransformer

    rows, layers = read_tsv(SAMPLES / "faq.tsv"), [{"layer": "Pretrained", "model": tiny_model()}]
    keys = {
        "problem": "retrieval",
        "inputs": ["question"],
        "target": "answer",
        "architecture": layers,
    }
    machine = LearningMachine(
        keys | {"data": {"train": SAMPLES / "faq.tsv"}, "output": "runs/tuned"}
    )
    machine.train()
    assert cli(*EXPORT).status == 0
    encoder = SentenceTransformer("for-hub")
    np.testing.assert_allclose(
        encoder.encode_query(list(rows.question)), machine.embed(rows), atol=1e-4
    )


def test_what_has_no_twin_is_refused_with_a_template_that_has(refused, models):
    hints = {
        "default": "pretrained`",
        "network": "pretrained`",
        "tagger": "pretrained_token_tagger`",
    }
    for name, template in hints.items():
        assert f"`template: {template}" in refused(*EXPORT, "--model", models[name])
    assert "--format onnx" in refused(*EXPORT, "--model", ROOT / "tests/promises/version_3/seq2seq")
    assert not Path("for-hub").exists()


def test_a_twin_that_disagrees_is_not_kept(refused, models, monkeypatch):
    monkeypatch.setattr(transformers_export.pooling_block, "_GAIN", 1.0)
    assert "other answers" in refused(*EXPORT, "--model", models["encoder"])
    assert not Path("for-hub").exists()


@pytest.mark.shipping
def test_transformers_js_gives_our_answers(exported):
    ours = exported("classification").predict(TEXTS[:-2])
    Path("node_modules").symlink_to(ROOT / "build/js/node_modules")
    code = recipe("Hugging Face and JavaScript", "js").replace(
        '["play some jazz"]', json.dumps(TEXTS[:-2])
    )
    ended = subprocess.run(["node", write("use.mjs", code)], capture_output=True, text=True)
    assert ended.returncode == 0, ended.stderr[-2000:]
    theirs = pd.DataFrame(json.loads(ended.stdout.splitlines()[-1]))
    assert list(theirs.label) == list(ours.prediction)
    np.testing.assert_allclose(theirs.score, ours.confidence, atol=1e-3)


@pytest.mark.shipping
def test_the_folder_is_readable_throughout_and_is_no_model_of_ours(exported, refused):
    exported("classification")
    modes = {file.stat().st_mode for file in Path("for-hub").rglob("*") if file.is_file()}
    assert modes == {Path("runs/tuned/model/model.json").stat().st_mode}
    data = write("a.tsv", "text\nplay jazz\n")
    assert "Hugging Face folder" in refused("predict", "--model", "for-hub", "--data", data)
