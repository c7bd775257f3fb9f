"""Predicting on a file that was saved in another way than the training file."""

import re
import shlex

import pytest

from learningmachine import LearningMachine
from tests.support import sample, write

TEXT = "play £9 of jazz at the café"


@pytest.fixture
def predict():
    rows = sample("classification")[["text", "intent", "slots"]][:40].assign(slots="é")
    file = write("old.csv", rows.to_csv(index=False, header=False).encode("cp1252"))
    data = {"train": file, "encoding": "cp1252", "columns": ["words", "intent", "slots"]}
    keys = {"problem": "classification", "inputs": ["words"], "target": "intent"}
    LearningMachine(keys | {"data": data, "output": "run"}).train()
    return ["predict", "--model", "run", "--data"]


def test_the_encoding_of_the_training_file_garbles_no_other(cli, refused, predict):
    assert TEXT in cli(*predict, write("a.csv", f"words\n{TEXT}\n")).out
    assert LearningMachine.load("run").predict("a.csv").words[0] == TEXT
    old = write("b.csv", f"words\n{TEXT}\n".encode("cp1252"))
    assert "data.encoding" in refused(*predict, old)
    assert TEXT in cli(*predict, old, "--set", "data.encoding=cp1252").out


def test_the_advice_on_a_column_of_another_name_works(cli, refused, classifier):
    command = ["predict", "--model", classifier, "--data", write("a.csv", f"message\n{TEXT}\n")]
    advice = re.search("`(--set .*)`", refused(*command))[1]
    assert f"{TEXT}\tmusic" in cli(*command, *shlex.split(advice)).out.replace(
        f"{TEXT}\t" * 2, f"{TEXT}\t"
    )
