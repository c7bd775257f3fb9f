"""Models in other processes, and folders of Parquet parts."""

import datetime
import os
import pickle
import shutil
import sys
from decimal import Decimal
from pathlib import Path

import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from learningmachine import LearningMachine, UserError
from learningmachine.data.tables import reader
from learningmachine.deployment import parallel_prediction
from learningmachine.storage import packed_model
from tests.deployment.test_export import FROZEN_LENGTH
from tests.shipping.support import MODELS, assert_as_predict, provide, recipe
from tests.support import KINDS, ROOT, plain_config, sample, script, write


@pytest.mark.parametrize("name", MODELS)
def test_a_pickle_predicts_the_same_and_opens_once(models, rows, name, monkeypatch):
    provide(models[name], rows)
    exec(recipe("Pickle"), names := {})
    assert_as_predict(names["copy"].predict(rows), models[name], rows)
    monkeypatch.setattr(packed_model, "load_model", None)
    assert_as_predict(pickle.loads(pickle.dumps(names["copy"])).predict(rows), models[name], rows)


@pytest.mark.parametrize("kind", KINDS)
def test_models_of_an_earlier_release_pickle(kind):
    machine, table = (
        LearningMachine.load(ROOT / "tests/promises/version_3" / kind),
        sample(kind)[:9],
    )
    assert pickle.loads(pickle.dumps(machine)).predict(table).equals(machine.predict(table))


def test_a_pickle_is_of_the_model_in_memory_whatever_its_folder_holds_now(cli, models, rows):
    shutil.copytree(models["linear"] / "model", "model")
    cli("export", "--model", "model", "--out", "export")
    machine, kept, lost = map(LearningMachine.load, ("model", "export", "export"))
    assert_as_predict(pickle.loads(pickle.dumps(kept)).predict(rows), models["linear"], rows)
    for folder in ("model", "export"):
        shutil.rmtree(folder)
    shutil.copytree(models["default"] / "model", "model")
    assert_as_predict(pickle.loads(pickle.dumps(machine)).predict(rows), models["linear"], rows)
    with pytest.raises(UserError, match="Load it again"):
        pickle.dumps(lost)


def test_a_machine_pickles_before_and_after_training_with_its_plugin():
    config = plain_config() | {"plugins": [write("scaled.py", FROZEN_LENGTH)]}
    config["architecture"] = [*config["architecture"], {"layer": "Scaled"}]
    machine = pickle.loads(pickle.dumps(LearningMachine(config)))
    machine.train()
    os.remove("scaled.py")
    write("machine.pickle", pickle.dumps(machine))
    code = "import pickle; machine = pickle.load(open('machine.pickle', 'rb'))\n"
    code += "print(machine.predict(['hi']).prediction[0])"
    ended = script(write("use.py", code), env=os.environ | {"PYTHONPATH": str(ROOT)})
    assert ended.stdout.strip() == machine.predict(["hi"]).prediction[0], ended.stderr


@pytest.mark.parametrize("name", MODELS)
def test_workers_give_the_same_rows_in_the_same_order(cli, models, rows, name, forked_followers):
    provide(models[name], rows)
    result = cli(*recipe("Large files", "sh").split()[1:])
    assert result.status == 0, result.err
    answers = pd.read_parquet("scored.parquet")
    assert list(answers.id) == list(rows.id)
    assert_as_predict(answers, models[name], rows)


def test_a_bad_row_ends_the_workers_as_it_ends_one_process(
    cli, models, monkeypatch, forked_followers
):
    monkeypatch.setattr(reader, "CHUNK_ROWS", 2)
    data = write("a.jsonl", '{"text": "play jazz"}\n' * 7 + "{oops\n" + '{"text": "hi"}\n' * 9)
    one, two = (
        cli("predict", "--model", models["linear"], "--data", data, "--workers", n) for n in (1, 2)
    )
    assert one == two and one.status == 2 and "a.jsonl:8" in one.err


def test_partitions_become_columns_and_a_delta_table_is_refused(cli, refused, models, rows):
    rows.assign(lang=["en/US", None] * (len(rows) // 2)).to_parquet(
        "parts", partition_cols=["lang"]
    )
    answers = LearningMachine.load(models["linear"]).predict("parts").sort_values("id")
    assert list(answers.lang.fillna("")[:2]) == ["en/US", ""] and len(answers) == len(rows)
    Path("parts/_delta_log").mkdir()
    assert "Delta" in refused("predict", "--model", models["linear"], "--data", "parts")


def test_a_batch_is_rows_in_each_form_that_ray_has(models, rows):
    machine = LearningMachine.load(models["tagger"])
    for batch in ({name: rows[name].to_numpy() for name in rows}, pa.Table.from_pandas(rows)):
        assert_as_predict(machine.predict(batch), models["tagger"], rows)
    assert len(machine.predict({"text": ["play", "jazz"]})) == 1


def test_a_copy_keeps_its_config():
    write("latin.tsv", "text\ncafé music\n".encode("cp1252"))
    config = plain_config()
    machine = LearningMachine(config | {"data": config["data"] | {"encoding": "cp1252"}})
    metrics = machine.train()
    copy = pickle.loads(pickle.dumps(machine))
    assert copy.predict("latin.tsv").text[0] == "café music"
    assert copy.train(force=True) == metrics


def test_long_ids_with_gaps_keep_their_digits(models):
    machine = LearningMachine.load(models["linear"])
    table = pa.table({"text": ["a", "b"], "id": [None, 2**53 + 1]})
    pq.write_table(table, "a.parquet")
    for given in (table, table.to_pylist(), "a.parquet"):
        assert int(machine.predict(given).id[1]) == 2**53 + 1


def test_sparks_timestamps_keep_their_year(models):
    times = [datetime.datetime(9999, 12, 31), datetime.datetime(1, 1, 1)]
    table = pa.table({"text": ["a", "b"], "until": times})
    pq.write_table(table, "a.parquet", use_deprecated_int96_timestamps=True, store_schema=False)
    assert list(LearningMachine.load(models["linear"]).predict("a.parquet").until) == times


@pytest.mark.parametrize(("count", "workers"), [(0, 1), (9, 1), (9, 2)])
def test_copied_columns_keep_their_types(
    cli, models, monkeypatch, count, workers, forked_followers
):
    monkeypatch.setattr(reader, "CHUNK_ROWS", 2)
    monkeypatch.setattr("learningmachine.data.formats.parquet._ROWS_AT_ONCE", 3)
    columns = {
        "text": pa.array(["play jazz"] * 9, pa.large_string()),
        "id": pa.array(range(9), pa.int32()),
        "map": pa.array([[("a", 1)]] * 9, pa.map_(pa.string(), pa.int8())),
        "price": pa.array([Decimal("12.50")] * 9, pa.decimal128(10, 2)),
        "ratio": pa.array([float("nan"), None, 0.1] * 3, pa.float32()),
        "nothing": pa.nulls(9, pa.date32()),
        "kind": pa.array(["a", "b", None] * 3).dictionary_encode(),
        "prediction": pa.array(range(9), pa.uint8()),
    }
    Path("parts/lang=en").mkdir(parents=True)
    pq.write_table(pa.table(columns)[:count], part := "parts/lang=en/a.parquet")
    flags = ["--data", "parts", "--out", "b.parquet", "--workers", workers]
    assert cli("predict", "--model", models["linear"], *flags).status == 0
    given, written = pq.ParquetFile(part).read(), pq.read_table("b.parquet")
    for old, new in zip(given.columns, written.columns[: len(columns)], strict=True):
        assert new.type == old.type and repr(new.to_pylist()) == repr(old.to_pylist())


def test_a_lost_worker_is_named(cli, models, monkeypatch, forked_followers):
    monkeypatch.setattr(parallel_prediction, "_answer", os._exit)  # the call fails, and ends it
    data = write("a.tsv", "text\nplay jazz\n")
    result = cli("predict", "--model", models["linear"], "--data", data, "--workers", 2)
    assert result.status == 1 and "a.tsv: a worker" in result.err
    assert "lower --workers" in result.err


@pytest.mark.skipif(sys.platform == "win32", reason="there, SIGTERM cannot be handled")
def test_sigterm_leaves_no_draft():
    code = """
import signal
from pathlib import Path
from learningmachine.data.tables.writer import write_file
write_file(map(signal.raise_signal, [signal.SIGTERM]), Path("a.parquet"))
"""
    ended = script(write("use.py", code), env=os.environ | {"PYTHONPATH": str(ROOT)})
    assert ended.returncode == 143 and not list(Path().glob("*a.parquet*")), ended.stderr


def test_parts_that_differ_lose_no_value(cli, refused, models):
    late = datetime.datetime(9999, 12, 31)
    Path("parts").mkdir()
    first = {"text": ["a"], "at": pa.array([late.replace(2000)], pa.timestamp("ns")), "id": [1]}
    pq.write_table(pa.table(first), "parts/1.parquet")
    pq.write_table(pa.table({"text": ["b"], "at": [late]}), "parts/2.parquet")
    predict = ["predict", "--model", models["linear"], "--data", "parts", "--out"]
    assert cli(*predict, "out.parquet").status == 0
    written = pq.read_table("out.parquet").to_pydict()
    assert written["id"] == [1, None] and written["at"][1].startswith("9999-12-31")
    assert "a part of parts" in refused(*predict, "parts/out.parquet")
