"""Nothing is wrong or weak in silence."""

import json
import math
import random
import re
import time
from pathlib import Path

import pandas as pd
import pytest
from sklearn.metrics import average_precision_score

from learningmachine import Callback, LearningMachine
from learningmachine.fitters.gradient.early_stopping import EarlyStopping
from tests.runs.comparison import SGD, Spy, after
from tests.support import (
    config_for,
    history,
    plain_config,
    read_tsv,
    sample,
    stored,
    write,
)
from tests.tiny_models import tiny_model


def train(cli, kind, rows, **keys):
    config = config_for(kind, data={"train": write("t.tsv", rows)}, **keys)
    result = cli("train", "--conf", write("c.json", config), "--force")
    assert result.status == 0, result.err
    return result


@pytest.mark.slow
def test_of_epochs_that_tie_the_lowest_loss_is_kept(cli):
    rows = sample("classification").groupby("intent").head(10)
    best = json.loads(train(cli, "classification", rows, epochs=12, blend=[]).out)
    tied = [
        line["valid"]
        for line in history()
        if line["valid"]["accuracy"] == best["valid"]["accuracy"]
    ]
    assert len(tied) > 6
    assert best["valid"]["loss"] == min(scores["loss"] for scores in tied)


def test_on_few_rows_a_falling_loss_renews_the_patience():
    lucky_start = [{"f1": 0.9 if n == 0 else 0.8, "loss": 5 - n} for n in range(4)]
    assert after(lucky_start, EarlyStopping("f1", True, 3, watches_loss=False)).should_stop
    assert not after(lucky_start, EarlyStopping("f1", True, 3, watches_loss=True)).should_stop
    assert after(
        lucky_start + lucky_start[-1:] * 3, EarlyStopping("f1", True, 3, watches_loss=True)
    ).should_stop


@pytest.mark.parametrize(
    ("kind", "key", "neutral"),
    [("classification", "temperature", 1.0), ("multi_label", "thresholds", 0.5)],
)
@pytest.mark.slow
def test_nothing_is_calibrated_on_rows_that_were_trained_on(cli, kind, key, neutral):
    config = config_for(kind, epochs=3, rows=60)
    config["data"]["hold_out"] = False
    assert "not calibrated" in cli("train", "--conf", write("c.json", config)).err
    (state,) = stored()["targets"].values()
    assert set(pd.Series(state[key])) == {neutral}


@pytest.mark.slow
def test_a_rare_class_that_is_never_predicted(cli):
    rows = sample("classification").assign(intent="usual")
    rows.loc[::40, "intent"] = "rare"
    last_lines = train(cli, "classification", rows, training={"report": True}).err.splitlines()[-2:]
    assert "not worth using: on 40 validation rows, its average_precision is 0.0" in last_lines[0]
    assert 'never predicts "rare"' in last_lines[1]
    assert "not worth using" in Path("run/report.html").read_text()


@pytest.mark.parametrize(("kind", "column"), [("mrc", "answer"), ("seq2seq", "iso")])
@pytest.mark.slow
def test_answers_that_are_all_one_placeholder(cli, kind, column):
    rows = (
        sample(kind)[:60].assign(**{column: "TODO"}).drop(columns="answer_start", errors="ignore")
    )
    if kind == "mrc":
        rows["passage"] += " TODO"
    assert "against 1 for the commonest answer" in train(cli, kind, rows).err.splitlines()[-1]


@pytest.mark.parametrize(
    ("kind", "metric", "rule"),
    [
        ("multi_label", "micro_f1", "every label"),
        ("classification", "f1", 'always answering "yes"'),
        ("classification", "macro_f1", "a random guess"),
    ],
)
def test_the_baseline_suits_the_metric(cli, kind, metric, rule):
    rows, draw = sample(kind), random.Random(0)
    rows["topics"] = [",".join(draw.sample("abcd", 2)) for _ in range(len(rows))]
    rows["intent"] = draw.choices(["yes", "no"], [2, 3], k=len(rows))
    log = train(
        cli, kind, rows, metrics=[metric], architecture=[{"layer": "NGramBag", "dim": 4}]
    ).err
    assert re.search(f"worth using: .* for {rule}", log)


@pytest.mark.slow
def test_a_regressor_that_has_learnt_nothing(cli):
    rows = sample("regression")
    rows["stars"] = rows["stars"].sample(frac=1, random_state=0).to_numpy()
    assert "worth using" in train(cli, "regression", rows).err.splitlines()[-1]


@pytest.mark.slow
def test_a_good_model_gets_no_warning(cli):
    assert "warning" not in train(cli, "classification", sample("classification"), epochs=3).err


@pytest.mark.slow
def test_fine_tuning_on_rows_that_lack_labels(cli, refused, classifier):
    rows, start = sample("classification"), {"init_from": classifier}
    assert "unlearn" not in train(cli, "classification", rows, training=start).err
    some = rows[rows["intent"] != "music"]
    train(cli, "classification", some, training=start | {"forget_labels": True})
    message = refused(
        "train", "--conf", "c.json", "--force", "--set", "training.forget_labels=false"
    )
    assert 'lack 1 label of the earlier model, which it would unlearn: "music"' in message


@pytest.mark.parametrize("command", ["check", "train"])
def test_every_text_is_empty(refused, command):
    rows = sample("classification").assign(text=" ")
    config = write("c.json", config_for("classification", data={"train": write("t.tsv", rows)}))
    assert 'every text of "text" is empty' in refused(command, "--conf", config)


def test_one_input_of_two_is_empty(cli):
    rows = sample("classification")[:40].assign(title="")
    log = train(cli, "classification", rows, inputs=["text", "title"]).err
    assert 'every text of "title" is empty' in log


CORPORA = {
    "treebank": (
        "Mr. Li did n't see Ada 's well-known film , as 2.5 were sold ... to U.S. fans .",
        "Mr. Li didn't see Ada's well-known film, as 2.5 were sold... to U.S. fans.",
    ),
    "hyphens": ("it 's a well - known and / or e - mail .", "it's a well-known and/or e-mail."),
    "tweets": ("@ada it's #great !!! :) don't go", "@ada it's #great!!! :) don't go"),
    "french": ("l' eau d' Oslo , c' est ça .", "l'eau d'Oslo, c'est ça."),
}


def tagger_of(cli, tokens):
    tags = " ".join(["B-X"] + ["O"] * (len(tokens.split()) - 1))
    # Only a token that five different texts have is stored.
    rows = pd.DataFrame({"text": [f"{tokens} {n}" for n in range(8)], "slots": f"{tags} O"})
    train(cli, "tagging", rows, architecture=[{"layer": "Embedding", "dim": 4}])


@pytest.mark.parametrize(("tokens", "raw"), CORPORA.values(), ids=CORPORA)
def test_raw_text_is_cut_as_the_training_tokens_were(cli, tokens, raw):
    tagger_of(cli, tokens)
    predicted = LearningMachine.load("run").predict([{"text": raw}], tokenize=True)
    assert predicted["tagged_tokens"][0] == tokens


def test_curly_apostrophes_and_decimals_need_no_example(cli):
    tagger_of(cli, "it 's fine , Ada .")
    predicted = LearningMachine.load("run").predict([{"text": "it’s 3.50."}], tokenize=True)
    assert predicted["tagged_tokens"][0] == "it ’s 3.50 ."


@pytest.mark.parametrize(("tokens", "raw"), CORPORA.values(), ids=CORPORA)
def test_by_default_each_row_is_taken_for_what_it_is(cli, tokens, raw):
    tagger_of(cli, tokens)
    predicted = LearningMachine.load("run").predict([raw, tokens], entities=True)
    assert list(predicted["tagged_tokens"]) == [tokens] * 2
    assert predicted["prediction"][0] == predicted["prediction"][1]
    assert len(predicted["prediction"][1].split()) == len(tokens.split())


def test_text_that_is_known_to_be_tokenised_is_never_cut(cli):
    tagger_of(cli, "Ada flew to Oslo , twice .")
    machine, text = LearningMachine.load("run"), "Ada flew to Oslo, twice."
    rows = [{"text": text.split()}, {"text": "Bo, too.", "slots": "B-X O"}, {"text": "Cy, too."}]
    assert [len(tags.split()) for tags in machine.predict(rows)["prediction"]] == [5, 2, 4]
    predicted = machine.predict([text], pretokenized=True)
    assert len(predicted["prediction"][0].split()) == 5
    assert "tagged_tokens" not in predicted
    lines = write("new.conll", "\n".join(text.split()) + "\n")
    assert len(machine.predict(lines)["prediction"][0].split()) == 5


def test_the_members_of_a_blend_tag_the_same_tokens_of_raw_text():
    member = {"architecture": [{"layer": "Embedding", "dim": 4}]}
    (machine := LearningMachine(config_for("tagging", rows=40, blend=[member] * 2))).train()
    assert len(machine.predict(["play jazz, please!"])["prediction"][0].split()) == 5


@pytest.mark.slow
def test_sorting_by_score_gives_the_reported_map(cli):
    rows = sample("classification")
    rows["relevant"] = ((rows["intent"] == "music") ^ (rows.index % 7 == 0)).astype(int)
    rows["question"] = rows.index % 10
    target = {"column": "relevant", "group_by": "question"}
    train(cli, "classification", rows, target=target, metrics=["map"])
    cli("predict", "--model", "run", "--data", "t.tsv", "--out", "o.tsv", "--explain")
    predicted = read_tsv("o.tsv").astype({"relevant": int, "score": float})
    assert list(predicted)[-4:] == ["prediction", "confidence", "explanation", "score"]
    precisions = [
        average_precision_score(group["relevant"], group["score"])
        for _, group in predicted.groupby("question")
    ]
    reported = LearningMachine.load("run").evaluate("t.tsv", keep_seen=True)["map"]
    assert sum(precisions) / 10 == pytest.approx(reported, abs=0.01)


def test_labels_that_are_all_new_have_no_loss(cli, classifier):
    rows = write("t.tsv", "text\tintent\nsing me a song\tnew\ntell me a joke\tnew\n")
    scores = cli("test", "--model", classifier, "--data", rows).out
    assert "accuracy  0.0000" in scores
    assert "loss" not in scores


class Clock(Callback):
    now = 0

    def on_batch(self, run):
        self.now += 1


@pytest.fixture
def clock(monkeypatch):
    """A step takes a second."""
    clock = Clock()
    monkeypatch.setattr(time, "perf_counter", lambda: clock.now)
    return clock


@pytest.mark.parametrize(
    ("name", "shares"),
    [
        ("WarmupLinear", [1 - n / 10 for n in range(10)]),
        ("WarmupCosine", [(1 + math.cos(math.pi * n / 10)) / 2 for n in range(10)]),
    ],
)
def test_with_max_seconds_alone_a_schedule_follows_the_clock(clock, name, shares):
    keys = {"scheduler": {"name": name, "warmup": 0}, "optimizer": SGD}
    config = plain_config(epochs=None, max_seconds=10, **keys)
    LearningMachine(config).train(callbacks=[spy := Spy(), clock])
    assert spy.rates == pytest.approx([0.5 * share for share in shares], abs=2e-3)


@pytest.mark.slow
def test_a_pretrained_template_takes_max_seconds(cli):
    config = config_for("classification", template="pretrained_small", rows=60)
    del config["training"]["epochs"]
    changes = [f"architecture.features.model={tiny_model()}", "training.max_seconds=0.000001"]
    result = cli("train", "--conf", write("c.json", config), "--set", *changes)
    assert "`max_seconds` is reached" in result.err


def test_max_seconds_bounds_the_steps(clock):
    config = plain_config(epochs=None, max_seconds=3)
    config["data"]["test"] = "held.tsv"
    assert LearningMachine(config).train(callbacks=[clock]).keys() >= {"valid", "test"}
    assert history()[-1]["step"] == 3


def test_exclusion_finds_the_duplicates_that_check_reports(cli):
    rows = sample("classification")
    test = str(
        write("test.tsv", rows[:5].assign(text=rows.text.str.upper().str.replace(" ", "  ")))
    )
    data = {"train": str(write("train.tsv", rows)), "test": test}
    write("m.json", config_for("classification", data=data, template="linear"))
    assert "set `data.exclude` to test.tsv" in cli("check", "--conf", "m.json").out
    after = cli("check", "--conf", "m.json", "--set", "data.exclude=test.tsv")
    assert after.status == 0 and "train has too" not in after.out
