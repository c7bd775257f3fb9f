"""`LearningMachine` in a program: rows in memory, its log, a notebook, and MLflow."""

import logging
import os
import sys
from pathlib import Path

import numpy as np
import pytest

from learningmachine import LearningMachine, UserError
from tests.support import (
    HANG_SECONDS,
    ROOT,
    SAMPLES,
    config_for,
    history,
    sample,
    stored_fixture,
    weight_bytes,
    write,
)

ROWS = sample("classification")[:120]


def linear(**keys):
    return config_for("classification", template="linear", **keys) | {"training": {}}


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_rows_in_memory_train_as_their_file_does(encoding):
    rows = ROWS.assign(text=ROWS["text"] + ' "café"', other=np.nan)
    file = {"train": write("rows.tsv", rows), "test": write("test.tsv", rows[:30])}
    expected = LearningMachine(linear(data=file, output="from_a_file")).train()
    data = {"train": [rows], "test": rows[:30].to_dict("records"), "monitor": {"a/b": rows[:30]}}
    data["format"] = "csv"  # which is about files
    metrics = LearningMachine(linear(data=data | {"encoding": encoding})).train()
    assert weight_bytes() == weight_bytes("from_a_file")
    assert metrics["test"] == expected["test"] == metrics["monitor"]["a/b"]


def test_a_run_on_a_dataframe_is_resumed_by_another_machine():
    def machine(epochs):
        return LearningMachine(config_for("tagging", data={"train": ROWS[:20]}, epochs=epochs))

    machine(1).train()
    with pytest.raises(UserError, match=r"Pass resume=True to .* force=True .* the key `output`"):
        machine(2).train()
    machine(2).train(resume=True)
    assert [line["epoch"] for line in history()][-1] > 1


def test_bad_rows_in_memory_are_named():
    with pytest.raises(UserError, match=r"data\.train: <rows>:2: expected an object"):
        LearningMachine(linear(data={"train": [{"text": "a", "intent": "b"}, "text"]}))
    with pytest.raises(UserError, match='several columns are named "text"'):
        LearningMachine(linear(data={"train": ROWS[["text", "text", "intent"]]}))


def test_whole_numbers_beside_a_gap_stay_whole_and_a_bare_column_is_refused():
    codes = ROWS["intent"].astype("category").cat.codes.astype(float).mask(ROWS.index == 3)
    (machine := LearningMachine(linear(data={"train": ROWS.assign(intent=codes)}))).train()
    assert machine.predict(ROWS[:1])["prediction"][0] == codes[0]
    assert machine.predict(ROWS[:1])["prediction"].dtype.kind == "i"
    with pytest.raises(UserError, match=r"data\.train: rows need named columns"):
        LearningMachine(linear(data={"train": ROWS["text"]}))
    with pytest.raises(UserError, match='<rows of train>:1: there is no column "text"'):
        LearningMachine(linear(data={"train": ROWS[["intent"]]})).train(force=True)


def test_candidates_may_be_texts():
    machine = LearningMachine.load(stored_fixture("lexical"))
    found = machine.predict(["a dog"], candidates=["bikes are fine", "a dog is not"])
    assert found["prediction"][0] == "a dog is not"


def test_texts_are_rows_of_the_one_input(classifier):
    machine, texts = LearningMachine.load(classifier), ROWS["text"][5:9].rename("other")
    expected = machine.predict([{"text": text} for text in texts])
    for given in (list(texts), tuple(texts), texts.to_numpy(), texts.array, iter(texts)):
        assert machine.predict(given).equals(expected)
    assert machine.predict(texts)["confidence"].equals(expected["confidence"].set_axis(texts.index))
    assert machine.predict(texts.map(lambda text: {"text": text})).equals(expected)
    assert len(machine.embed(list(texts))) == 4
    for text in ("play some jazz", "long " * 200):
        with pytest.raises(UserError, match="If this is a text, pass it in a list"):
            machine.predict(text)
    with pytest.raises(UserError, match='needs the columns "text", "intent"'):
        machine.evaluate(list(texts))


@pytest.mark.parametrize("is_handled", [False, True])
def test_a_quiet_logger_stays_quiet_and_the_run_keeps_its_log(is_handled, monkeypatch, capfd):
    root, logger = logging.getLogger(), logging.getLogger("learningmachine")
    monkeypatch.setattr(root, "handlers", [logging.StreamHandler()] * is_handled)
    LearningMachine(linear()).train()
    assert capfd.readouterr().err.count("The model is in") == 1
    logger.setLevel(logging.ERROR)
    try:
        LearningMachine(linear()).train(force=True)
        assert logger.level == logging.ERROR
    finally:
        logger.setLevel(logging.NOTSET)
    assert capfd.readouterr() == ("", "")
    assert "The model is in" in Path("run/train.log").read_text()


@pytest.mark.slow
def test_a_notebook_shows_plain_progress_and_a_table(monkeypatch):
    import nbclient
    import nbformat

    monkeypatch.setenv("PYTHONPATH", str(ROOT), prepend=os.pathsep)
    cells = [
        "import pandas as pd; from learningmachine import LearningMachine\n"
        f"rows = pd.read_csv({str(SAMPLES / 'requests.tsv')!r}, sep='\\t')",
        "machine = LearningMachine({'problem': 'classification', 'data': {'train': rows},"
        " 'inputs': ['text'], 'target': 'intent', 'training': {'epochs': 2}})\n"
        "machine.train()['valid']",
        "machine.predict(['play some <b>jazz</b>'])",
    ]
    book = nbformat.v4.new_notebook(cells=list(map(nbformat.v4.new_code_cell, cells)))
    nbclient.execute(book, cwd=".", timeout=HANG_SECONDS)
    *streams, scores = book.cells[1].outputs
    assert {stream.name for stream in streams} == {"stdout"}, streams
    progress = "".join(stream.text for stream in streams)
    assert progress.count("Epoch 2 ") == 1
    assert "\r" not in progress
    assert "'accuracy': " in scores.data["text/plain"]
    assert "np." not in scores.data["text/plain"]
    assert "&lt;b&gt;jazz" in book.cells[2].outputs[0].data["text/html"]


@pytest.fixture
def mlflow(monkeypatch):
    import mlflow

    monkeypatch.setenv("MLFLOW_TRACKING_URI", f"sqlite:///{Path('mlflow.db').absolute()}")
    return mlflow


@pytest.mark.slow
def test_mlflow_gets_settings_curves_the_report_and_the_model(mlflow, caplog):
    rows = ROWS.assign(intent=ROWS["intent"] + " (€)")
    name, training = rows["intent"][0], {"mlflow": True, "report": True}
    target = {"column": "intent", "metrics": ["accuracy", f"f1@{name}"]}
    data = {"train": rows[40:], "test": rows[:40]}
    config = config_for("classification", data=data, target=target, epochs=2, training=training)
    metrics = (machine := LearningMachine(config)).train()
    (run,) = mlflow.search_runs(output_format="list")  # the blend's member is none
    assert run.info.status == "FINISHED"
    assert run.data.params["training.epochs"] == "2"
    assert run.data.metrics["final.test.accuracy"] == metrics["test"]["accuracy"]
    assert sum("final.test.f1_at_" in key for key in run.data.metrics) == 1
    curve = mlflow.MlflowClient().get_metric_history(run.info.run_id, "train.loss")
    assert [(own.step, own.value) for own in curve] == [
        (line["step"], line["train"]["loss"]) for line in history()
    ]
    folder = Path(mlflow.artifacts.download_artifacts(run_id=run.info.run_id, dst_path="fetched"))
    assert (folder / "report.html").read_bytes() == Path("run/report.html").read_bytes()
    assert LearningMachine.load(folder / "model").predict(rows).equals(machine.predict(rows))

    with mlflow.start_run() as mine:
        LearningMachine(linear() | {"training": {"mlflow": True}}).train(force=True)
        assert mlflow.active_run() is mine
        assert "no use for" not in caplog.text
        LearningMachine(other := linear() | {"training": {"mlflow": True, "seed": 1}}).train(
            force=True
        )
    (child,) = mlflow.search_runs(
        filter_string="params.`training.seed` = '1'", output_format="list"
    )
    assert child.data.tags["mlflow.parentRunId"] == mine.info.run_id
    with mlflow.start_run():
        mlflow.log_param("training.seed", "mine")
        assert LearningMachine(other).train(force=True)["valid"]
    assert "MLflow did not take the run" in caplog.text
    assert "final.valid.accuracy" in mlflow.get_run(mine.info.run_id).data.metrics


def test_a_missing_mlflow_is_named_before_training(monkeypatch):
    monkeypatch.setitem(sys.modules, "mlflow", None)
    with pytest.raises(UserError, match=r"training\.mlflow: This needs .*\[mlflow\]"):
        LearningMachine(linear() | {"training": {"mlflow": True}}).train()
    assert not Path("run").exists()
