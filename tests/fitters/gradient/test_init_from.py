"""Fine-tuning a trained model."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from learningmachine import LearningMachine, UserError
from tests.support import (
    config_for,
    plain_config,
    sample,
    stored,
    trained,
    weights,
    write,
)

STILL = {"init_from": "first", "optimizer": {"name": "SGD", "lr": 0}, "max_steps": 1}


@pytest.mark.slow
def test_new_words_and_labels_join_the_old():
    rows = sample("classification")
    trained("classification", data={"train": write("a.tsv", rows[rows.intent != "music"])},
            output="first", epochs=4)  # fmt: skip
    new = pd.concat([rows[rows.intent == "music"], rows[:20]]).rename(columns={"text": "words"})
    keys = {"data": {"train": write("b.tsv", new)}, "inputs": ["words"]}
    machine = trained("classification", epochs=2, training={"init_from": "first"}, **keys)
    assert stored()["targets"]["intent"]["labels"] == sorted(set(rows.intent))
    assert machine.evaluate(rows.rename(columns={"text": "words"}))["accuracy"] > 0.95


@pytest.mark.slow
def test_tags_keep_their_weights_when_a_new_type_shifts_their_ids():
    LearningMachine(plain_config("tagging", output="first")).train()
    config = plain_config("tagging", forget_labels=True, **STILL)
    write("few.tsv", "text\tslots\nnew word\tB-aaa I-aaa\n")
    LearningMachine(config).train()
    old, new = (stored(folder)["targets"]["slots"]["labels"] for folder in ("first", "run"))
    assert new == ["O", "B-aaa", "I-aaa", *old[1:]]
    places = [*map(new.index, old), -1]
    before, after = weights("first"), weights()
    assert (after["crf.transitions"][np.ix_(places, places)] == before["crf.transitions"]).all()
    assert (after["crf.projection.bias"][places[:-1]] == before["crf.projection.bias"]).all()


def test_frozen_vectors_carry_over_without_their_file():
    vectors = write("v.txt", "play 1.0 2.0\nthe 3.0 4.0\n")
    architecture = [{"id": "words", "layer": "Embedding", "vectors": vectors, "freeze": True}]
    trained("classification", architecture=architecture, output="first", rows=60)
    vectors.unlink()
    trained("classification", training={"init_from": "first"}, rows=60)
    assert sorted(weights()["words.frozen"].tolist()) == [[1, 2], [3, 4]]


@pytest.mark.slow
def test_an_architecture_of_its_own_takes_the_layers_that_it_shares():
    LearningMachine(plain_config(output="first")).train()
    config = plain_config(**STILL)
    words, encoder = config["architecture"]
    LearningMachine(config | {"architecture": [words, encoder | {"id": "new"}]}).train()
    assert 'start afresh: "new"' in Path("run/train.log").read_text()
    assert (weights()["words.table.weight"] == weights("first")["words.table.weight"]).all()
    with pytest.raises(UserError, match='init_from: the layer "words" has another kind or size'):
        LearningMachine(config | {"architecture": [words | {"dim": 3}]}).train(force=True)


def test_what_does_not_fit_is_refused():
    with pytest.raises(UserError, match=r"init_from: .*no trained model here"):
        LearningMachine(config_for("classification", training=STILL))
    trained("classification", output="first", rows=20)
    with pytest.raises(UserError, match=r'this model has 1 input \("text"\), but the config has 2'):
        LearningMachine(config_for("mrc", training=STILL))
    with pytest.raises(UserError, match="in the run's own folder"):
        trained("classification", output="first", training=STILL)
