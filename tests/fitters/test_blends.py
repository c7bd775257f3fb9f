"""Blends, the refit, and a solver over a frozen encoder."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest

from learningmachine import Callback, LearningMachine
from learningmachine.config.loader import load_config
from learningmachine.storage.model_folder import megabytes_of
from tests.support import (
    SAMPLES,
    SMALL_TAGGER,
    config_for,
    sample,
    stored,
    trained,
    weight_bytes,
    weights,
    write,
)
from tests.tiny_models import tiny_model

WORDS = {"architecture": [{"layer": "Embedding", "dim": 8}], "training": {"epochs": 1}}


def noisy(rows=200):
    """Labels that can only be learnt by heart."""
    table = sample("classification").drop_duplicates("text")[:rows]
    table["text"] += [f" zq{n:x}k{n * 7}" for n in range(len(table))]
    table["intent"] = np.random.default_rng(0).choice(["a", "b"], len(table))
    return table


def alone(folder, rows):
    return (
        LearningMachine.load(folder).predict(rows, probabilities=True).filter(like="@").to_numpy()
    )


def test_the_default_is_a_blend_unless_a_model_is_named():
    def members(**keys):
        return [
            own.config.name for own in load_config(config_for("classification", **keys)).partners
        ]

    assert members() == ["nbsvm"]
    assert members(blend=[]) == members(template="ngram_bag") == []
    assert (
        members(blend=["dan", "linear"]) == members(template="dan", blend=["linear"]) == ["linear"]
    )
    assert not load_config(config_for("tagging")).partners


def test_classes_are_pooled_by_a_weighted_geometric_mean():
    rows, members = sample("classification")[:20], [{"template": "linear", "weight": 3}, WORDS]
    trained("classification", blend=members[::-1], rows=120)
    trained("classification", architecture=WORDS["architecture"], rows=120, output="words")
    pooled = alone("words", rows) ** 0.25 * alone("run/model/member-2", rows) ** 0.75
    pooled **= 1 / stored()["blend"]["calibration"]["intent"]["temperature"]
    np.testing.assert_allclose(alone("run", rows), pooled / pooled.sum(1)[:, None], atol=2e-3)


def test_numbers_are_pooled_by_a_weighted_mean():
    rows = sample("regression")[:20]
    blend = trained("regression", blend=[WORDS, {"template": "linear", "weight": 3}], rows=120)
    first = trained("regression", architecture=WORDS["architecture"], rows=120, output="words")
    parts = [
        own.predict(rows).prediction for own in (first, LearningMachine.load("run/model/member-2"))
    ]
    np.testing.assert_allclose(blend.predict(rows).prediction, parts[0] / 4 + 0.75 * parts[1], 1e-4)


@pytest.mark.slow
@pytest.mark.parametrize("kind", ["classification", "multi_label", "regression", "tagging"])
def test_a_blend_gives_its_scores_again_and_exports(kind, cli):
    rows = sample(kind)
    data = {"train": write("train.tsv", rows[40:160]), "valid": write("valid.tsv", rows[:40])}
    other = SMALL_TAGGER | {"training": {"epochs": 2}} if kind == "tagging" else "linear"
    metrics = LearningMachine(config_for(kind, data=data, blend=[WORDS, other])).train()
    assert [own["weight"] for own in metrics["blend"]] == [0.5, 0.5]
    assert cli("export", "--model", "run", "--out", "exported").status == 0
    for folder in ("run", "exported"):
        scores = LearningMachine.load(folder).evaluate(data["valid"])
        assert scores == pytest.approx(metrics["valid"], abs=1e-4)


def test_each_member_loses_the_word_that_is_explained():
    """The linear member reads lower case, and so has tokens of its own."""
    machine = trained("classification", blend=[WORDS, {"template": "linear", "weight": 1000}])
    rows = [{"text": "Please PLAY some jazz by nina"}]
    ours, theirs = (
        own.predict(rows, explain=True).explanation[0]
        for own in (machine, LearningMachine.load("run/model/member-2"))
    )
    assert [word["text"] for word in ours[:2]] == [word["text"] for word in theirs[:2]]
    assert ours[0]["effect"] > 0.2


def test_the_refit_learns_the_held_out_rows_but_is_not_scored_on_them(cli):
    rows = write("rows.tsv", noisy())
    solver = {"refit": True, "c": 100}
    config = config_for("classification", template="linear", data={"train": rows})
    metrics = LearningMachine(config | {"training": {"solver": solver}}).train()
    assert metrics["refit"]
    assert metrics["valid"]["accuracy"] < 0.8
    assert LearningMachine.load("run").evaluate(rows, keep_seen=True)["accuracy"] > 0.97
    for command in (["compress"], ["export", "--int8"]):
        shown = cli(*command, "--model", "run", "--out", command[0], "--tolerance", 0.2).out
        assert "before the refit" in shown
        original, result = map(float, shown.splitlines()[-1].split()[1:3])
        assert original == pytest.approx(metrics["valid"]["accuracy"], abs=1e-4)
        assert result < 0.85
        assert LearningMachine.load(command[0]).evaluate(rows, keep_seen=True)["accuracy"] > 0.97


def test_rows_of_a_validation_file_are_never_learnt():
    data = {"train": write("a.tsv", noisy()[:100]), "valid": write("b.tsv", noisy()[100:])}
    metrics = LearningMachine(config_for("classification", data=data)).train()
    assert "refit" not in metrics
    assert LearningMachine.load("run").evaluate(data["valid"]) == pytest.approx(metrics["valid"])


def test_a_replaced_blend_leaves_no_member_behind():
    trained("classification", rows=40)
    assert Path("run/model/member-2").is_dir()
    trained("classification", rows=40, template="linear")
    assert not Path("run/model/member-2").exists()


def test_a_lost_or_linked_member_is_refused(classifier, refused):
    shutil.copytree(classifier / "model", "model")
    shutil.move("model/member-2", "elsewhere")
    command = ("test", "--model", "model", "--data", SAMPLES / "requests.tsv")
    assert "member-2" in refused(*command)
    Path("model/member-2").symlink_to(Path("elsewhere").absolute())
    assert "a link out of its folder" in refused(*command)


@pytest.mark.parametrize(
    ("kind", "blend", "message"),
    [
        ("seq2seq", ["attention_seq2seq", "pointer_generator"], "cannot be pooled"),
        ("classification", ["dan", "linaer"], 'Did you mean "linear"'),
        ("classification", ["dan", {"training": {"epoch": 1}}], "blend.1.training.epoch"),
        ("classification", [{"training": {"epoch": 1}}, "dan"], "blend.0.training.epoch"),
        ("classification", ["dan", {"training": {"seed": 1}}], "all members share this key"),
        ("classification", ["dan", {"inputs": {"other": {}}}], 'no input "other"'),
        ("classification", ["dan", {"architecture": [3]}], "blend.1.architecture.0"),
        ("classification", ["dan", {"template": "dan", "weight": 0}], "weight"),
    ],
)
def test_a_mistake_in_a_blend_is_named_before_any_training(kind, blend, message, refused):
    assert message in refused("train", "--conf", write("c.json", config_for(kind, blend=blend)))
    assert not Path("run").exists()


def test_naive_bayes_gives_telling_words_more_weight():
    def spread(share):
        solver = {"solver": {"naive_bayes": share}}
        LearningMachine(
            config_for("classification", template="linear") | {"training": solver}
        ).train(force=True)
        sizes = np.sort(abs(weights()["classifier.projection.weight"]).ravel())
        return sizes[-50:].sum() / sizes.sum()

    assert spread(0.9) > 1.1 * spread(0)


def test_a_run_is_compressed_to_its_megabytes_and_scored_so():
    rows = sample("classification")
    data = {"train": write("train.tsv", rows[40:]), "valid": write("valid.tsv", rows[:40])}
    metrics = LearningMachine(
        config_for("classification", data=data, training={"megabytes": 0.03})
    ).train()
    assert 0.025 < megabytes_of(Path("run")) <= 0.03
    assert LearningMachine.load("run").evaluate(data["valid"]) == pytest.approx(metrics["valid"])


def test_a_sample_leaves_the_validation_rows_as_they_are(cli):
    config = write("c.json", config_for("classification", blend=[], training={"sample": 0.25}))
    rows, held = cli("train", "--conf", config).err.split(" rows to train on, ")
    assert 60 < int(rows) < 120
    assert held.startswith("40 to validate")


@pytest.mark.slow
def test_models_that_differ_in_other_layers_share_an_encoders_vectors(cli):
    encoder = {"id": "vector", "layer": "Pretrained", "model": tiny_model(), "freeze": True}
    both = [
        encoder,
        {"id": "bag", "layer": "TfIdf"},
        {"layer": "Concat", "input": ["vector", "bag"]},
    ]
    data, logs = {"train": SAMPLES / "requests.tsv", "cache": "shared"}, []
    for architecture in ([encoder], both):
        config = config_for("classification", data=data, architecture=architecture)
        config["training"] = {"solver": {}}
        _, out, log = cli("train", "--conf", write("c.json", config), "--force")
        logs.append(log)
    assert ["computed once" in log for log in logs] == [True, False]
    assert json.loads(out)["valid"]["accuracy"] > 0.9


@pytest.mark.slow
def test_a_pair_that_is_read_apart_has_the_same_features_either_way_round():
    encoder = {"layer": "Pretrained", "model": tiny_model(), "apart": True, "truncate": True}
    keys = {"inputs": ["first", "second"], "target": "relation", "architecture": [encoder]}
    trained("classification", data={"train": SAMPLES / "pairs.tsv"}, **keys)
    one, long = "a dog runs", "the cat sleeps on a mat " * 20
    pairs = [(one, long), (long, one), (one, long + "and more"), (one, "a bird sings")]
    given = alone("run", [{"first": a, "second": b} for a, b in pairs])
    np.testing.assert_allclose(given[1:3], given[[0, 0]], atol=1e-5)
    assert abs(given[3] - given[0]).max() > 1e-4


def test_an_earlier_run_stays_until_the_blend_is_whole(monkeypatch):
    trained("classification", rows=40)
    earlier = weight_bytes(), Path("run/metrics.json").read_text()
    with monkeypatch.context() as patched, pytest.raises(ZeroDivisionError):
        patched.setattr("learningmachine.fitters.pipeline.fit_trial", lambda *_, **__: 1 / 0)
        trained("classification", rows=80)
    assert (weight_bytes(), Path("run/metrics.json").read_text()) == earlier
    assert LearningMachine(config_for("classification", rows=80)).train(resume=True)["blend"]
    assert weight_bytes() != earlier[0]


def test_a_teacher_is_not_scored_on_the_rows_of_its_refit(cli):
    config = config_for("classification", data={"train": write("rows.tsv", noisy())})
    valid = LearningMachine(config | {"output": "teacher"}).train()["valid"]
    shown = cli("distill", "--teacher", "teacher", "--conf", write("c.json", config)).out
    assert float(shown.splitlines()[1].split()[1]) == pytest.approx(valid["accuracy"], abs=1e-4)


def test_a_finished_blend_stays_whole_while_it_is_extended():
    class Crash(Callback):
        def on_validation(self, run):
            raise ZeroDivisionError

    trained("classification", rows=60)
    earlier = weight_bytes(), Path("run/metrics.json").read_text()
    longer = LearningMachine(config_for("classification", rows=60, epochs=3))
    with pytest.raises(ZeroDivisionError):
        longer.train(resume=True, callbacks=[Crash()])
    assert (weight_bytes(), Path("run/metrics.json").read_text()) == earlier
    assert Path("run/model/member-2").exists()
    assert longer.train(resume=True)["blend"]
    assert len(Path("run/history.jsonl").read_text().splitlines()) == 3
