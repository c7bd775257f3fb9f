"""A file as people save it gives the same rows as a clean one, or a message that says why not."""

import os

import pandas as pd
import pytest

from learningmachine import UserError, limits
from learningmachine.config.sections import DataSection
from learningmachine.data.formats.sheet import Wanted
from learningmachine.data.tables.reader import read_tables
from tests.support import config_for, script, write

CLEAN = [("café ok", "pos"), ("太差", "neg")]


def table(content, name="rows.tsv", wanted=(["text"], ["label"], True), **settings):
    (only,) = read_tables(write(name, content), DataSection(**settings), Wanted(*wanted))
    return only


def rows(content, name="rows.tsv", **settings):
    read = table(content, name, **settings)
    assert not read.faults
    return list(zip(read.texts("text"), read.texts("label"), strict=True))


@pytest.mark.parametrize("name", ["rows.tsv", "rows.csv", "rows.txt"])
@pytest.mark.parametrize("separator", ["\t", ",", ";"])
@pytest.mark.parametrize(
    "content",
    [
        "text|label\ncafé ok|pos\n太差|neg\n",
        "\ufefftext|label\r\ncafé ok|pos\r\n太差|neg",
        "text|label\rcafé ok|pos\r太差|neg\r",
        "Reviews, March; text\n\n||\ntext|label\ncafé ok|pos\n\n太差|neg\n|\n\n",
        "text|label||\ncafé ok|pos||\n太差|neg||\n",
        " Label |id|TEXT\npos|1|café ok\nneg|2|太差\n",
        '"text"|"label"\n"café ok"|"pos"\n"太差"|"neg"\n',
    ],
)
def test_layouts(content, separator, name):
    assert rows(content.replace("|", separator), name) == CLEAN


@pytest.mark.parametrize(
    ("name", "content", "settings"),
    [
        ("a.tsv", "café ok\tpos\n太差\tneg\n", {"columns": ["text", "label"]}),
        ("a.txt", "text|label\ncafé ok|pos\n太差|neg\n", {"separator": "|"}),
        ("a.tsv", "text\tlabel\ncafé ok\tpos\n太差\tneg".encode("utf-16"), {"encoding": "utf-16"}),
        ("a.jsonl", '{"text": "café ok", "label": "pos"}\n\n{"Label": "neg", "text": "太差"}', {}),
        ("a.json", [{"text": text, "label": label} for text, label in CLEAN], {}),
    ],
)
def test_other_forms(name, content, settings):
    assert rows(content, name, **settings) == CLEAN


@pytest.mark.parametrize(
    ("name", "lines", "texts"),
    [
        ("a.tsv", '"Great value\tp\nfine\tp\nends"\tp', ['"Great value', "fine", 'ends"']),
        ("a.tsv", '"Hello"\tp\n"say ""hi"""\tp', ['"Hello"', 'say "hi"']),
        ("a.tsv", "NA\tp\nnull\tp\n007\tp\n1.0\tp\n\tp", ["NA", "null", "007", "1.0", ""]),
        ("a.tsv", "a\u2028b\x0cc\tp", ["a\u2028b\x0cc"]),
        ("a.csv", '"a, ""b""\r\nc",p\n5" nail,p', ['a, "b"\r\nc', '5" nail']),
    ],
)
def test_cells_stay_as_typed(name, lines, texts):
    header = "text,label\n" if name.endswith("csv") else "text\tlabel\n"
    assert [text for text, _ in rows(header + lines, name)] == texts


def test_a_cell_over_several_lines_of_a_tsv_needs_csv_quoting():
    content = pd.DataFrame({"text": ["two\nlines"], "label": "p"})
    assert "data.quoting: csv" in table(content).faults[0].reason
    assert rows(content, quoting="csv") == [("two\nlines", "p")]


def test_only_in_one_column_is_an_empty_line_a_row():
    assert table("text\na, b\n\nc\n\n\n", wanted=(["text"], [], False)).texts("text") == [
        "a, b",
        "",
        "c",
    ]


def test_numbers():
    read = table("text;label\na;3,5\nb;1e3\nc; 2 \nd;\ne;inf\nf;12kg\n")
    numbers, faults = read.numbers("label")
    assert numbers[:3].tolist() == [3.5, 1000, 2]
    assert [read.lines[row] for row in faults] == [6, 7]
    assert 'column "label" holds "inf"' in faults[4]


def test_conll():
    content = "-DOCSTART- -X- O\n\n# SYM O\nNew NNP B-LOC\r\n \t\n\nYork\tNNP\tI-LOC"
    assert rows(content, "a.conll") == [("# New", "O B-LOC"), ("York", "I-LOC")]
    assert table("a X O\nb O\n", "a.conll").faults[0].line == 2


def test_conllu():
    lines = ["# text = don't", "1-2\tdon't\t_\t_", "1\tdo\tdo\tAUX", "2\tn't\tnot\tPART"]
    content = "".join(line + "\t_" * 6 + "\n" for line in lines)
    assert table(content, "a.conllu", (["form"], ["upos"], True)).texts("upos") == ["AUX PART"]


@pytest.mark.parametrize(
    ("name", "content", "parts"),
    [
        ("a.tsv", "txt\tlabel\na\tb\n", ['a.tsv:1: there is no column "text"', '"txt", "label"']),
        ("a.tsv", "text\tlabel\tText\na\tb\tc\n", ['"text" appears 2 times']),
        ("a.tsv", "a\tb\n", ["data.columns"]),
        ("a.tsv", "", ["the file is empty"]),
        ("a.tsv", "text\tlabel\ncafé\tp".encode("cp1252"), ["a.tsv", "data.encoding"]),
        ("a.csv", 'text,label\na,p\n"open,p\nb,p\n', ["a.csv:3: a quote opens"]),
        ("a.json", '{"data": [{"paragraphs": [{"qas": [{}]}]}]}', ["question 1 lacks the key"]),
        ("a.json", '{"text": 1}\n{"text": 2}', ["a.json:2", "data.format: jsonl"]),
        ("a.tsv", f"text\tlabel\n{'a' * limits.CELL_CHARACTERS}b\tp", ["a.tsv:2", "1,000,000"]),
    ],
    ids=lambda value: str(value)[:20],
)
def test_refusals(name, content, parts):
    with pytest.raises(UserError) as error:
        rows(content, name)
    assert [part for part in parts if part not in str(error.value)] == []


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("text\tintent\na\tp\nb\tq\tr\n", "rows.tsv:3: this row has 3 cells, but the header has 2"),
        ("text\tintent\n", "there are no rows below the header"),
        ("text\tintents\na\tb\n", 'there is no column "intent"'),
        ("text\tintent\na\t\n", 'column "intent" is empty in every row'),
        ("text\tintent\na\tp\nb\tp\n", "a classifier needs two"),
        ("text\tintent\n" + "".join(f"a\t{n}\n" for n in range(10_100)), "10,000 different labels"),
    ],
    ids=range(6),
)
def test_training_stops_before_it_writes(refused, content, message):
    config = config_for("classification", data={"train": write("rows.tsv", content)})
    assert message in refused("train", "--conf", write("c.json", config))
    assert not os.path.exists("run")


@pytest.mark.slow
def test_an_ascii_locale(classifier):
    locale = {"LC_ALL": "C", "PYTHONUTF8": "0", "PYTHONCOERCECLOCALE": "0"}
    done = script(
        "predict.py",
        "--model",
        classifier,
        "--data",
        "-",
        input="text\n太差 é\n",
        env=os.environ | locale,
        fresh=True,
    )
    assert done.stdout.splitlines()[1].startswith("太差 é\t")
