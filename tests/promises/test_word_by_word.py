"""A pretrained encoder of format version 1 keeps reading its text word by word."""

import json
import shutil
from pathlib import Path

import pytest

from learningmachine import LearningMachine
from tests.support import history

STORED = Path(__file__).parent / "version_1"


def assert_predicts_as_it_did(model):
    rows, added = json.loads((STORED / "export_pretrained.json").read_bytes()).values()
    confidences = LearningMachine.load(model).predict(rows).confidence.tolist()
    assert confidences == pytest.approx(added["confidence"], abs=1.5e-4)


@pytest.fixture(autouse=True)
def run(in_scratch_folder):
    shutil.copytree(STORED / "resumable_pretrained", ".", dirs_exist_ok=True)


@pytest.mark.slow
def test_a_model_and_its_new_export(cli):
    assert_predicts_as_it_did("run")
    assert cli("export", "--model", "run", "--out", "export").status == 0
    assert_predicts_as_it_did("export")


@pytest.mark.slow
def test_a_resumed_run(cli):
    expected = json.loads(Path("resumed.json").read_bytes())["valid"]
    for epochs in (2, 3):  # the second time from a checkpoint of today's format
        setting = f"training.epochs={epochs}"
        assert cli("train", "--conf", "model.json", "--resume", "--set", setting).status == 0
    # Dropout draws other numbers than it did then.
    assert history()[1]["valid"]["loss"] == pytest.approx(expected["loss"], abs=3e-4)
    views = json.loads(Path("run/model/model.json").read_bytes())["views"]
    assert views["pretrained"]["options"]["word_by_word"]


@pytest.mark.slow
def test_a_model_that_starts_from_it_unlike_a_new_one(cli):
    train = ("train", "--conf", "model.json", "--output")
    settings = ("training.init_from=run", "training.validate_first=true")
    assert cli(*train, "tuned", "--set", *settings).status == 0
    assert history("tuned")[0]["valid"]["loss"] == pytest.approx(history()[0]["valid"]["loss"])
    assert cli(*train, "new").status == 0
    for name, word_by_word in (("tuned", True), ("new", False)):
        views = json.loads(Path(name, "model/model.json").read_bytes())["views"]
        assert views["pretrained"]["options"]["word_by_word"] is word_by_word
