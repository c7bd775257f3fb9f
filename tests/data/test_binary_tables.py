import datetime
from pathlib import Path

import openpyxl
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from learningmachine import UserError
from learningmachine.config.sections import DataSection
from learningmachine.data.formats.sheet import Wanted
from learningmachine.data.tables.reader import read_tables
from learningmachine.data.tables.table import Table
from learningmachine.data.tables.writer import WRITTEN_FORMATS, write_file
from tests.support import sample, trained, weight_bytes, write

AWKWARD = ["=1+1", "+x", "007", "#N/A", "a\tb\r\nc", "\x01", "_x000D_", " é 語 ", "1e3", "TRUE"]


def read(path, **settings):
    (table,) = read_tables(Path(path), DataSection(**settings), Wanted(["text"], [], False))
    return table


def workbook(**sheets):
    book = openpyxl.Workbook()
    for name, rows in sheets.items():
        page = book.create_sheet(name)
        for row in rows:
            page.append(row)
    book.save("a.xlsx")
    return "a.xlsx"


@pytest.mark.parametrize("name", ["a.xlsx", "a.parquet"])
def test_cells_read_back_as_they_were(name):
    columns = [AWKWARD, [0.5, None, *range(8)]]
    write_file([Table("", ["text", "=n"], columns, list(range(10)))], Path(name))
    assert (read(name).header, read(name).columns) == (["text", "=n"], columns)
    if name == "a.xlsx":
        cells = [cell for row in openpyxl.load_workbook(name).active for cell in row]
        assert {cell.data_type for cell in cells} == {"s", "n"}


@pytest.mark.parametrize("name", ["a.xlsx", "a.parquet"])
def test_the_format_changes_no_weight(name, cli, refused):
    table = sample("regression")[:60].astype({"stars": float})
    (table.to_excel if name == "a.xlsx" else table.to_parquet)(name, index=False)
    trained("regression", data={"train": write("a.tsv", table)}, output="plain")
    trained("regression", data={"train": name})
    assert weight_bytes() == weight_bytes("plain")
    assert (
        cli("predict", "--model", "run", "--data", name, "--explain", "--out", f"out{name}").status
        == 0
    )
    assert len((pd.read_excel if name == "a.xlsx" else pd.read_parquet)(f"out{name}")) == 60
    write(name, Path(name).read_bytes()[:300])
    assert "no whole" in refused("predict", "--model", "run", "--data", name)


def test_a_sheet_as_people_keep_it():
    rows = [
        ["Reviews"],
        [],
        ["When", " Text ", None],
        [datetime.date(2024, 1, 2), "a"],
        [],
        [None, 7],
    ]
    table = read(workbook(notes=[["about"]], data=rows))
    assert (table.texts("when"), table.cells("text")) == (["2024-01-02", ""], ["a", 7])
    assert table.lines == [4, 6]
    with pytest.raises(UserError, match=r"data\.sheet"):
        read(workbook(one=rows, two=[["text"], ["b"]]))
    assert read("a.xlsx", sheet="two").columns == [["b"]]
    with pytest.raises(UserError, match=r'is "three", but its sheets are .*"one", "two"'):
        read("a.xlsx", sheet="three")
    pd.DataFrame({"text": ["c"]}).to_excel("a.xlsx", sheet_name="april", index=False)
    assert read("a.xlsx", sheet="march").columns == [["c"]]


def test_a_date_is_one_category_in_every_format(cli):
    frame = sample("classification")[:40]
    frame = frame.assign(day=pd.to_datetime(["2024-01-02", "2024-03-04"] * 20))
    frame.to_excel("a.xlsx", index=False)
    inputs = {"text": {}, "day": {"type": "category"}}
    machine = trained("classification", data={"train": "a.xlsx"}, inputs=inputs)
    sources = ["a.xlsx", frame, frame.astype(str), frame.assign(day="2000-01-01")]
    *known, unseen = (machine.predict(source).confidence.tolist() for source in sources)
    assert known[0] == known[1] == known[2] != unseen
    cli("predict", "--model", "run", "--data", "a.xlsx", "--out", "b.xlsx")
    assert pd.read_excel("b.xlsx").day.tolist() == frame.day.tolist()


def test_a_cell_too_long_for_excel_is_refused():
    with pytest.raises(UserError, match="32,767"):
        write_file([Table("", ["text"], [["a" * 40_000]], [1])], Path("a.xlsx"))
    assert not list(Path().iterdir())


def test_parquet_chunks_of_different_types():
    chunks = [[[None], [1], [1]], [["a"], [0.5], ["x"]]]
    write_file((Table("", ["text", "n", "mixed"], c, [1]) for c in chunks), Path("a.parquet"))
    assert read("a.parquet").columns == [[None, "a"], [1, 0.5], ["1", "x"]]


def test_a_long_number_keeps_its_digits_beside_a_later_fraction():
    chunks = [[["a"], [2**60 + 1]], [["b"], [0.5]]]
    write_file((Table("", ["text", "n"], c, [1]) for c in chunks), Path("a.parquet"))
    assert read("a.parquet").columns[1] == [str(2**60 + 1), "0.5"]


def test_parquet_keeps_odd_cells_as_text():
    columns = [[{"a": "b c"}, "x"], [1.5, True], [{}, {}]]
    write_file([Table("", ["text", "n", "e"], columns, [1, 2])], Path("a.parquet"))
    assert read("a.parquet").columns == [['{"a": "b c"}', "x"], ["1.5", "true"], ["{}", "{}"]]


def test_dates_in_parquet_come_back_as_dates(classifier, cli):
    frame = pd.DataFrame({"text": ["play jazz"], "when": [pd.Timestamp("2024-01-02 03:04")]})
    frame.to_parquet("a.parquet")
    cli("predict", "--model", classifier, "--data", "a.parquet", "--out", "b.parquet")
    assert pd.read_parquet("b.parquet").when[0] == frame.when[0]
    assert (
        "2024-01-02 03:04"
        in cli("predict", "--model", classifier, "--data", "a.parquet", "--format", "jsonl").out
    )


CAFE = "café".encode()


@pytest.mark.parametrize(
    ("column", "cell"),
    [
        (pa.array([CAFE, None], pa.binary()), "café"),
        (pa.array([CAFE, None], pa.large_binary()), "café"),
        (pa.array([CAFE, None], pa.binary(5)), "café"),
        (pa.array([CAFE, None]).dictionary_encode(), "café"),
        (pa.array([[CAFE, b"noir"], None]), ["café", "noir"]),
    ],
    ids=range(5),
)
def test_bytes_are_decoded(column, cell):
    pq.write_table(table := pa.table({"text": column}), "a.parquet")
    for source in (Path("a.parquet"), table.to_pandas(), table.to_pylist()):
        (found,) = read_tables(source, DataSection(), Wanted(["text"], [], False))
        assert found.columns == [[cell, None]]


@pytest.mark.parametrize("kind", [pa.binary(), pa.string()], ids=str)
def test_bytes_in_another_encoding(kind):
    pq.write_table(pa.table({"text": pa.array([b"a", b"caf\xe9"]).view(kind)}), "a.parquet")
    with pytest.raises(UserError, match=r'a.parquet:2: column "text" .* not utf-8 .*data.encoding'):
        read("a.parquet")
    assert read("a.parquet", encoding="cp1252").columns == [["a", "café"]]


def beyond_python():
    far = pa.array([2**62, 0], pa.timestamp("us"))
    return pa.table(
        {
            "text": ["play jazz", "rain in oslo"],
            "far": far,
            "day": pa.array([2**30, None], pa.date32()),
            "long": pa.array([2**62, 0], pa.duration("s")),
            "zone": pa.array([7, None], pa.timestamp("us", "Mars/Olympus")),
            "list": pa.ListArray.from_arrays([0, 2, 2], far),
            "struct": pa.StructArray.from_arrays([far], ["at"]),
            "map": pa.MapArray.from_arrays([0, 2, 2], ["a", "b"], far),
            "broken": pa.array([b"\xff", b"a"]).view(pa.string()),
            "image": [b"\x89PNG", CAFE],
            "parts": [[CAFE], []],
        }
    )


@pytest.mark.parametrize("extension", sorted(set(WRITTEN_FORMATS) - {"conll", "conllu"}))
def test_no_value_in_an_unused_column_stops_predict(extension, classifier, cli):
    pq.write_table(beyond_python(), "a.parquet")
    out = f"out.{extension}"
    assert cli("predict", "--model", classifier, "--data", "a.parquet", "--out", out).status == 0
    table = read(out)
    assert table.texts("far") == [str(2**62), "1970-01-01"]
    assert table.texts("image") == ["\\x89PNG", "café"]
    assert "café" in table.texts("parts")[0]
    if extension == "parquet":
        assert table.cells("image") == [b"\x89PNG", CAFE]


def test_no_value_in_an_unused_column_stops_a_data_frame():
    frame = beyond_python().to_pandas(types_mapper=pd.ArrowDtype)
    (table,) = read_tables(frame, DataSection(), Wanted(["text"], [], False))
    assert table.texts("far") == [str(2**62), "1970-01-01"]
