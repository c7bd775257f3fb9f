"""The jobs' tables, which every side reads, and the arithmetic that a job cannot do without."""

import random
import time
from pathlib import Path

import torch

from benchmarks.common import dataset
from benchmarks.speed.sides.race import Row, read_rows, tokens_of, write_rows
from learningmachine.config.sections import DataSection
from learningmachine.data.formats.sheet import Wanted
from learningmachine.data.tables.reader import read_tables
from learningmachine.problems.tag_schemes import spans_of, tags_of

# The data set, and its columns for the text and the label.
JOBS = {
    "cnn": ("sst2", "text", "label"),
    "lstm": ("banking77", "text", "category"),
    "ner": ("conll2003", "tokens", "tags"),
    "fine-tuning": ("sst2", "text", "label"),
    "mrc": ("squad1_subset", "passage", "answer"),
    "seq2seq": ("sigmorphon2020_g2p_fre", "word", "phonemes"),
}
REFERENCE_JOBS = ("cnn", "lstm", "ner")

_ROWS_TO_PREDICT = 5000
_ROWS_TO_TRAIN = {"fine-tuning": 3000, "mrc": 2000}
_WEIGHTS_A_TOKEN = {
    "cnn": 300 * 100 * (3 + 4 + 5),
    "lstm": 2 * 4 * 128 * (300 + 128),
    "ner": 2 * 4 * 200 * (150 + 200) + 400 * 9,
}
_WEIGHTS_A_CHARACTER = {"ner": 30 * 50 * 3}


def write_tables(job: str, scratch: str, source: Path | None) -> Path:
    """Write `train`, `valid` and, with no labels, `new`. Return their folder."""
    given = dataset(JOBS[job][0], scratch, source)
    train, valid = (_rows(job, given, split) for split in ("train", "valid"))
    if job != "mrc":  # there, the questions of a passage stay on one side
        random.Random(0).shuffle(train)
    if not valid:
        train, valid = train[: -len(train) // 10], train[-len(train) // 10 :]
    new = [{"text": row["text"]} for row in train[:_ROWS_TO_PREDICT]]
    (folder := Path(scratch, job)).mkdir()
    for name, rows in {
        "train": train[: _ROWS_TO_TRAIN.get(job)],
        "valid": valid,
        "new": new,
    }.items():
        write_rows(folder / f"{name}.tsv", rows)
    return folder


def _rows(job: str, folder: Path, split: str) -> list[Row]:
    _, text, label = JOBS[job]
    columns = {"text": text, "label": label}
    columns |= {name: name for name in ("question", "answer_start") if job == "mrc"}
    rows = [
        dict(zip(columns, map(_first, cells), strict=True))
        for path in folder.glob(f"{split}.*")
        for table in read_tables(path, DataSection(), Wanted(list(columns.values()), [], False))
        for cells in zip(*map(table.cells, columns.values()), strict=True)
    ]
    for row in rows if job == "ner" else []:
        tags = row["label"].split()
        row["label"] = " ".join(tags_of(spans_of(tags), len(tags), "BIO"))
    return rows


def _first(cell: object) -> str:
    return str(cell[0] if isinstance(cell, list) else cell)


def matmul_rate() -> float:
    """Operations a second of one large float32 product, at its best."""
    matrix, seconds = torch.randn(2048, 2048), []
    for _ in range(8):
        began = time.perf_counter()
        matrix @ matrix
        seconds.append(time.perf_counter() - began)
    return 2 * len(matrix) ** 3 / min(seconds)


def operations(job: str, tables: Path) -> int:
    """Those of an epoch's matrix products: six for each weight and real token."""
    tokens = [t for row in read_rows(tables / "train.tsv") for t in tokens_of(job, row["text"])]
    characters = _WEIGHTS_A_CHARACTER.get(job, 0) * sum(map(len, tokens))
    return 6 * (_WEIGHTS_A_TOKEN[job] * len(tokens) + characters)
