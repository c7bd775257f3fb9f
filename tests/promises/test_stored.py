"""What a release stored opens whole in every later one. Never rewrite these fixtures."""

import json
import shutil
from pathlib import Path

import pytest

from benchmarks.mock_llm import mock_llm
from learningmachine import LearningMachine
from learningmachine.config.description import FORMAT_VERSION
from learningmachine.dataset.split import TRAIN, VALID, Split
from tests.llm import support as llm
from tests.promises.layers import BY_NAME, record_of
from tests.support import read_tsv

HERE = Path(__file__).parent
VERSIONS = [HERE / f"version_{number}" for number in range(1, FORMAT_VERSION + 1)]


@pytest.mark.parametrize(
    "expected", sorted(HERE.glob("version_*/*.json")), ids=lambda p: f"{p.parent.name}-{p.stem}"
)
def test_a_stored_model_predicts_as_it_did(expected):
    rows, added = json.loads(expected.read_bytes()).values()
    predicted = LearningMachine.load(expected.with_suffix("")).predict(rows)
    for name, column in added.items():
        if isinstance(column[0], list):  # spans, which `approx` cannot look into
            for ours, theirs in zip(predicted[name], column, strict=True):
                assert ours == [pytest.approx(span, abs=2e-4) for span in theirs]
            continue
        assert predicted[name].tolist() == pytest.approx(column, abs=2e-4)


@pytest.mark.parametrize(
    "record",
    list(map(json.loads, (VERSIONS[-1] / "layers.jsonl").read_text().splitlines())),
    ids=lambda record: record["case"],
)
def test_a_layer_keeps_its_weights_and_its_arithmetic(record):
    today = record_of(BY_NAME[record["case"]])
    assert (today["weights"], today["reads"]) == (record["weights"], record["reads"])
    assert today["losses"] == pytest.approx(record["losses"], rel=1e-3, abs=1e-4)


@pytest.mark.parametrize("version", VERSIONS[1:-1], ids=lambda path: path.name)
def test_the_layers_of_an_earlier_version_are_among_those_of_the_latest(version):
    earlier, latest = (
        {own["case"]: own for own in map(json.loads, path.read_text().splitlines())}
        for path in (version / "layers.jsonl", VERSIONS[-1] / "layers.jsonl")
    )
    for case, record in earlier.items():
        losses = pytest.approx(record["losses"], rel=1e-3, abs=1e-4)
        assert latest[case] == record | {"losses": losses}


def test_a_later_key_of_training_does_no_harm():
    shutil.copytree(HERE / "version_1" / "classification", "model")
    description = json.loads(Path("model/model.json").read_bytes())
    description["config"]["training"]["yet_to_come"] = True
    Path("model/model.json").write_text(json.dumps(description))
    assert len(LearningMachine.load("model").predict([{"text": "play jazz"}])) == 1


@pytest.mark.slow
def test_a_run_from_before_splits_were_stored_keeps_its_split(cli):
    """Its rows have copies and a `doc_id`, which a new run would keep together."""
    shutil.copytree(HERE / "version_3" / "resumable_held_out", ".", dirs_exist_ok=True)
    expected = json.loads(Path("resumed.json").read_bytes())
    for epochs in (2, 3):  # the second time, from a checkpoint of today's format
        resumed = cli(
            "train", "--conf", "model.json", "--resume", "--set", f"training.epochs={epochs}"
        )
        assert "54 rows to train on, 6 to validate" in resumed.err
    metrics = json.loads(resumed.out)
    assert metrics["blend"][0]["valid"] == pytest.approx(expected["blend"][0]["valid"], abs=1e-4)


@pytest.mark.slow
def test_a_search_from_before_splits_were_stored_goes_on_with_its_split(cli):
    shutil.copytree(HERE / "version_3" / "search", ".", dirs_exist_ok=True)
    before = json.loads(Path("run/metrics.json").read_bytes())
    for _ in range(2):  # the second time, from a leaderboard of today's format
        resumed = cli("train", "--conf", "model.json", "--resume", "--auto", 1)
        assert json.loads(resumed.out)["valid"] == before["valid"], resumed.err
    split, texts = Split.load(Path("run")), read_tsv("rows.tsv").text
    assert set(texts[split.roles == VALID]) & set(texts[split.roles == TRAIN])


@pytest.mark.parametrize("version", VERSIONS, ids=lambda path: path.name)
@pytest.mark.slow
def test_a_stored_run_is_drawn_and_resumed(version, cli):
    shutil.copytree(version / "resumable", ".", dirs_exist_ok=True)
    assert cli("report", "run").status == 0
    assert "span_f1" in Path("run/report.html").read_text()
    resumed = cli("train", "--conf", "model.json", "--resume", "--set", "training.epochs=2")
    assert "Resuming after step 2," in resumed.err
    expected = json.loads(Path("resumed.json").read_bytes())
    assert json.loads(resumed.out).keys() >= expected.keys()
    assert json.loads(resumed.out)["valid"] == pytest.approx(expected["valid"], abs=1e-4)


@pytest.mark.slow
def test_a_stored_model_can_be_fine_tuned_and_exported(cli):
    rows = json.loads((HERE / "version_1" / "tagging.json").read_bytes())["rows"]
    Path("rows.json").write_text(json.dumps(rows))
    training = {"init_from": HERE / "version_1" / "tagging", "epochs": 1, "report": False}
    training["forget_labels"] = True  # the stored rows lack some of its tags
    keys = {"problem": "tagging", "inputs": ["text"], "target": "slots", "training": training}
    assert LearningMachine(keys | {"data": {"train": "rows.json"}}).train()["best_epoch"] == 1
    assert cli("export", "--model", training["init_from"], "--out", "export").status == 0


@pytest.mark.parametrize("log", sorted(HERE.glob("version_*/llm/*.jsonl")))
def test_a_stored_log_of_an_llm_teaches_with_no_new_call(log, cli):
    with mock_llm(llm.truth) as server:
        config = llm.config(server.url, 30, llm={"log": shutil.copy(log, "log.jsonl")})
        assert cli("train", "--conf", config).status == 0
    calls = [path.read_text().count('"do": "call"') for path in (log, Path("log.jsonl"))]
    assert calls == [30, 30] and len(llm.taught()) == 30
