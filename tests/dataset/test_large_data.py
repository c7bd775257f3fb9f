"""Data in several files and chunks, and the cache."""

import gzip
import os
import signal
import time
from pathlib import Path

import numpy as np
import pytest

from learningmachine.config.sections import DataSection
from learningmachine.data import examples
from learningmachine.data.arrays import Ragged
from learningmachine.data.formats.sheet import Wanted
from learningmachine.data.parallel_map import map_in_workers
from learningmachine.data.tables import reader
from learningmachine.dataset import encoded_rows
from tests.support import (
    KINDS,
    config_for,
    read_tsv,
    sample,
    trained,
    weight_bytes,
    write,
    write_lines,
)

REUSED = "encoded already"


def in_parts(table):
    """Three files, of which one is gzipped and one has its columns the other way round."""
    write("[a]/part-1.tsv", table[:30])
    text = table[30:50].to_csv(index=False)
    write("[a]/part-2.csv.gz", gzip.compress(text.encode("utf-8-sig")))
    write("[a]/part-3.tsv", table[50:].iloc[:, ::-1])


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.slow
def test_files_chunks_and_workers_change_nothing(kind, monkeypatch):
    table = sample(kind)[:70]
    whole = trained(kind, data={"train": write("whole.tsv", table)}, output="whole")
    in_parts(table)
    monkeypatch.setattr(reader, "CHUNK_ROWS", 8)
    monkeypatch.setattr(encoded_rows, "usable_cores", lambda: 2)
    monkeypatch.setattr(examples, "_RESIDENT_BYTES", 0)
    parts = trained(kind, data={"train": ["[a]/part-1.tsv", "[a]/*.gz", "[a]/part-3.tsv"]})
    expected = whole.evaluate("whole.tsv", keep_seen=True)
    assert parts.evaluate("[a]/part-*", keep_seen=True) == pytest.approx(expected, abs=1e-4)


def test_predict_takes_several_files(classifier, cli, refused):
    table = sample("classification")[:70]
    in_parts(table)
    command = ["predict", "--model", classifier, "--data", "[a]/part-1.tsv", "[a]/part-[23].*"]
    assert cli(*command, "--out", "out.tsv").status == 0
    assert read_tsv("out.tsv")[table.columns].equals(table)
    assert "this is an input of the command" in refused(*command, "--out", "[a]/part-3.tsv")


@pytest.mark.parametrize(
    "content", [b"text\tintent\n", gzip.compress(b"text\tintent\n" * 99, mtime=0)[:-12]]
)
def test_a_broken_gzip_file(content, classifier, refused):
    message = refused("test", "--model", classifier, "--data", write("a.tsv.gz", content))
    assert "a.tsv.gz: this is not a whole gzip file" in message


def test_a_pattern_that_matches_nothing(refused):
    config = write("m.json", config_for("classification", data={"train": "part-*.tsv"}))
    assert "data.train: there is no file" in refused("train", "--conf", config)


@pytest.mark.slow
def test_the_cache_is_keyed_by_contents_and_settings(cli):
    def log(*changes):
        return cli("train", "--conf", config, "--force", "--set", "output=run", *changes).err

    table = sample("classification")[:60].copy()
    table.loc[0, "intent"] = ""
    data = {"train": write("train.tsv", table), "cache": "shared"}
    config = write("m.json", config_for("classification", data=data))
    assert REUSED not in log()
    first = weight_bytes()
    again = log("output=other", "training.patience=9")
    assert REUSED in again
    assert "is empty in 1 row" in again
    assert weight_bytes("other") == first
    for change in ("inputs.text.lowercase=false", "architecture.0.words=[1]", "training.seed=1"):
        assert REUSED not in log(change)
    write("train.tsv", table[::-1])
    assert REUSED not in log()
    for damaged in Path("shared").glob("*/0/0.values"):
        damaged.write_bytes(b"")
    assert REUSED not in log()
    assert REUSED in log()


def test_a_run_keeps_only_its_latest_cache_entry():
    for seed in (0, 1):
        trained("classification", training={"seed": seed}, rows=20, blend=[])
    assert len(list(Path("run/cache").iterdir())) == 1


def test_columns_come_back_as_they_were_written(tmp_path):
    def chunk(lengths):
        pairs = np.arange(2 * sum(lengths), dtype=np.float16).reshape(-1, 2)
        nothing = Ragged.from_lists([[] for _ in lengths])
        columns = [np.array(lengths), Ragged.from_lengths(pairs, lengths), nothing]
        return {(str(n),): column for n, column in enumerate(columns)}

    examples.write_columns(tmp_path, map(chunk, [[0], [2, 1], [0, 1]]))
    flat, pairs, nothing = examples.MappedColumns(tmp_path).columns.values()
    assert flat.tolist() == pairs.lengths.tolist() == [0, 2, 1, 0, 1]
    assert pairs.values.tolist() == [[0, 1], [2, 3], [4, 5], [0, 1]]
    assert nothing.lengths.tolist() == [0] * 5


def test_workers_keep_the_order_also_when_one_is_killed():
    def work(number):
        if number == 7 and os.getpid() != parent:
            os.kill(os.getpid(), signal.SIGKILL)
        return number, os.getpid()

    parent = os.getpid()
    numbers, pids = zip(*map_in_workers(work, range(20), 2), strict=True)
    assert numbers == tuple(range(20))
    assert pids[0] != parent == pids[7]


def test_a_worker_that_is_killed_as_it_writes_causes_no_hang():
    results = map_in_workers(lambda number: (os.getpid(), bytes([number]) * 10**6), range(4), 1)
    worker, _ = next(results)
    time.sleep(0.2)  # it is now stuck in the middle of its next result
    os.kill(worker, signal.SIGKILL)
    assert [content[0] for _, content in results] == [1, 2, 3]


@pytest.mark.slow
def test_counting_ngrams_in_bounded_memory_keeps_the_commonest(monkeypatch):
    monkeypatch.setattr(reader, "CHUNK_ROWS", 10)
    rows = [{"text": f"often rare{n} rarer{n}", "intent": "ab"[n % 2]} for n in range(100)]
    bag = [{"layer": "NGramBag", "words": [1], "characters": [], "max_ngrams": 2}]
    data = {"train": write_lines("t.jsonl", rows), "hold_out": False}
    trained("classification", data=data, architecture=bag)
    assert '"often":100' in Path("run/model/vocabularies.json").read_text()


def test_long_texts_make_shorter_chunks():
    rows = [{"text": "a" * 900_000}] * 11 + [{"text": "a"}] * 9000
    tables = reader.read_tables(rows, DataSection(), Wanted(["text"], [], False))
    assert list(map(len, tables)) == [5, 5, 8192, 809]
