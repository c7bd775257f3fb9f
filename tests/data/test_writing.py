import csv
import logging
import random
from pathlib import Path

import pytest

from learningmachine import UserError
from learningmachine.config.sections import DataSection
from learningmachine.data.formats.sheet import Wanted
from learningmachine.data.tables.reader import read_tables
from learningmachine.data.tables.table import Table
from learningmachine.data.tables.writer import check_cells, write_file
from tests.support import write

PIECES = [
    "a",
    " ",
    '"',
    '""',
    "\t",
    "\n",
    "\r",
    ",",
    ";",
    "é",
    "e\u0301",
    "NA",
    "\\",
    "=",
    "\u2028",
]


def table_of(**columns):
    return Table("", list(columns), list(columns.values()), [0] * len(columns["text"]))


@pytest.mark.parametrize("extension", ["tsv", "csv", "jsonl", "json"])
def test_any_table_survives_writing_and_reading(extension):
    chance, path = random.Random(0), Path(f"out.{extension}")
    for _ in range(300):
        cells = ["".join(chance.choices(PIECES, k=chance.randrange(4))) for _ in range(2)]
        chunks = [table_of(text=[cell], id=["1"]) for cell in cells]
        write_file(chunks, path, raw=True)
        (back,) = read_tables(path, DataSection(), Wanted(["text", "id"], [], False))
        assert back.cells("text") == cells


def test_csv_cells_that_a_spreadsheet_would_run_stay_text(caplog):
    caplog.set_level(logging.INFO)
    write_file([table_of(text=["=1+1", "@x", "+a", "-3.5", " =b"])], Path("out.csv"))
    cells = [row[0] for row in csv.reader(Path("out.csv").read_text().splitlines())]
    assert cells == ["text", "'=1+1", "'@x", "'+a", "-3.5", "' =b"]
    assert "4 cells" in caplog.text


def test_an_output_appears_whole_or_not_at_all():
    def failing():
        yield table_of(text=["new"])
        raise OSError(28, "the disk is full")

    old = write("out.tsv", "old")
    with pytest.raises(OSError, match="full"):
        write_file(failing(), old)
    assert {path.name: path.read_text() for path in Path().iterdir()} == {"out.tsv": "old"}


def test_conll_has_a_token_a_line():
    write_file([table_of(text=["a b", "c"], tags=["O B", "O"], score=[0.5, 1])], Path("out.conll"))
    assert Path("out.conll").read_text() == "a\tO\t0.5\nb\tB\t0.5\n\nc\tO\t1\n\n"


@pytest.mark.parametrize(
    ("name", "chunks", "message"),
    [
        ("a.xlsx", [{"text": ["a" * 32_768]}], "32,767 characters"),
        ("a.xlsx", [{"text": ["\r" * 5000]}], "32,767 characters"),
        ("a.xlsx", [{"text": ["a"] * 3}] * 2, "holds 6 rows"),
        ("a.tsv", [{"text": ["a"]}, {"text": ["a"], "new": ["b"]}], "after the header"),
    ],
)
def test_what_the_writer_would_refuse_is_refused_up_front(name, chunks, message, monkeypatch):
    monkeypatch.setattr("learningmachine.data.formats.excel._MOST_ROWS", 6)
    tables = [Table("", [*c], [*c.values()], [*range(len(c["text"]))]) for c in chunks]
    for step in (check_cells, write_file):
        with pytest.raises(UserError, match=message):
            step(tables, Path(name))
        step(tables, Path("a.jsonl"))
        step([Table("", ["text"], [["a" * 32_767]], [1])], Path(name))
