"""A review changes the cells that were corrected, and no others."""

import json
from pathlib import Path

import pandas as pd
import pytest

from learningmachine.data.task import Task
from learningmachine.labelling.label_column import LabelColumn
from tests.labelling.labeller import labelling
from tests.support import write

FLAGS = {"classes": [], "labels": ["--multi-label"], "spans": ["--problem", "spans"]}


def span(label, **fields):
    return {"start": 0, "end": 1, "label": label, **fields}


# The usual cell, an oddly written one that means the same, another label, and the correction.
CELLS = {
    "classes": ("exchange_rate", "Exchange_Rate ", "fee", ["exchange_rate"]),
    "labels": ("a,b", "B, a", "a,fee", ["a", "b"]),
    "spans": ([span("sign", by="ada")], [span("Sign")], [span("fee", by="ada")], [[0, 1, "sign"]]),
}


def saved(rows, path):
    """Write the rows as another program would."""
    if path.suffix == ".jsonl":
        return rows.to_json(path, orient="records", lines=True)
    rows = rows.map(lambda cell: json.dumps(cell) if isinstance(cell, list) else cell)
    if path.suffix == ".xlsx":
        return rows.to_excel(path, index=False)
    return rows.to_csv(path, sep="," if path.suffix == ".csv" else "\t", index=False)


def cells_in(path):
    """Return each cell with its type, so that 1, 1.0 and "1" differ."""
    if path.suffix == ".jsonl":
        rows = [list(json.loads(line).items()) for line in path.read_text().splitlines()]
    elif path.suffix == ".xlsx":
        rows = pd.read_excel(path, header=None, dtype=object).to_numpy()
    else:
        separator = "," if path.suffix == ".csv" else "\t"
        rows = pd.read_csv(path, sep=separator, header=None, dtype=str, na_filter=False).to_numpy()
    return [list(map(repr, row)) for row in rows]


@pytest.mark.slow
@pytest.mark.parametrize("ending", ["tsv", "csv", "jsonl", "xlsx"])
@pytest.mark.parametrize("kind", FLAGS)
def test_exactly_the_corrected_cells_differ(kind, ending):
    usual, odd, other, correction = CELLS[kind]
    texts = [f'{"@+-x"[n % 4]}ask, "please" {n}' for n in range(305)]
    tags = [odd, *[usual] * 199, *[other] * 100, *[None] * 5]
    # An unlabelled twin and a rightly labelled twin of wrong rows, and a row with no text.
    texts, tags = [*texts, texts[200], texts[201], ""], [*tags, None, usual, None]
    rows = pd.DataFrame({"id": range(308), "text": texts, "tag": tags, "note": "-007 "})
    saved(rows, data := Path(f"texts.{ending}"))
    saved(rows.assign(tag=[*tags[:200], *[usual] * 10, *tags[210:]]), right := Path(f"a.{ending}"))
    confirmed, skipped = texts[:2], texts[250]
    suspects = pd.DataFrame({"text": [skipped, *confirmed, *texts[200:210]]})
    write("suspects.tsv", suspects.assign(suggested="", suspicion=0.9))

    model = () if kind == "spans" else ("--set", "template=linear")
    with labelling("--review", "suspects.tsv", *FLAGS[kind], data=data, model=model) as server:
        server.act("skip", key=server.view()["row"]["key"])
        asked = server.answer(lambda text: correction, 12)
        assert [row["text"] for row in asked if row["conflict"]] == [texts[201]]
        assert server.view()["suspects"] == 0
        server.end()

    before, after = cells_in(data), cells_in(Path(f"texts.tag.{ending}"))
    pairs = (zip(*rows, strict=True) for rows in zip(before, after, strict=True))
    assert sum(old != new for row in pairs for old, new in row) == 10
    assert after == cells_in(right)


@pytest.mark.slow
def test_a_later_run_without_the_flag_keeps_the_whole_table():
    write("texts.csv", "text,tag\none,a\ntwo,b\nthree,\n")
    write("suspects.tsv", "text\tsuggested\tsuspicion\none\tB\t0.9\n")
    with labelling("--review", "suspects.tsv", data="texts.csv") as server:
        assert server.answer(lambda text: ["b"])[0]["guess"] == ["b"]
    with labelling(data="texts.csv") as server:
        server.end()
    assert Path("texts.tag.csv").read_text() == "text,tag\none,b\ntwo,b\nthree,\n"


ADA, OSLO = [0, 3, "who"], [7, 11, "where"]
STUDIO = {"start": 0, "end": 3, "text": "Ada", "labels": ["who"], "id": 9}


@pytest.mark.parametrize(
    ("kind", "cell", "answer", "expected"),
    [
        ("classes", 1, ["0"], 0),
        ("classes", 1.0, ["2"], 2.0),
        ("classes", True, ["false"], False),
        ("classes", 1, ["007"], "007"),
        ("classes", "1", ["0"], "0"),
        ("labels", "b, a", ["a", "c", "b"], "b, a, c"),
        ("labels", "a", [], []),
        ("labels", "a", ["x,y"], ["x,y"]),
        ("labels", "['a', 'b']", ["b"], "['b']"),
        ("labels", '["a"]', ["é"], '["é"]'),
        ("labels", [4, 7], ["4", "9"], [4, 9]),
        ("labels", {"choices": ["a"]}, ["b"], {"choices": ["b"]}),
        ("labels", {"a": 1.0, "b": 0.2, "c": 0.0}, ["c"], {"a": 0.0, "b": 0.2, "c": 1.0}),
        ("labels", {"a": True, "b": False}, ["b"], {"a": False, "b": True}),
        ("spans", [ADA, OSLO], [OSLO], [OSLO]),
        ("spans", {"entities": [ADA]}, [ADA, OSLO], {"entities": [ADA, OSLO]}),
        ("spans", [STUDIO], [[0, 3, "where"]], [STUDIO | {"labels": ["where"]}]),
        (
            "spans",
            [STUDIO],
            [ADA, OSLO],
            [STUDIO, {"start": 7, "end": 11, "labels": ["where"], "text": "Oslo"}],
        ),
        (
            "spans",
            {"begin": [0], "end": [3], "tag": ["who"]},
            [OSLO],
            {"begin": [7], "end": [11], "tag": ["where"]},
        ),
    ],
)
def test_a_corrected_cell_keeps_its_form(kind, cell, answer, expected):
    task, text = Task(kind, "tag", "text"), "Ada in Oslo"
    old = task.answer_in(cell, text)
    column = LabelColumn(task, [(cell, old)], {})
    assert repr(column.cell_for(answer, text, cell, old)) == repr(expected)
    assert task.agree(task.answer_in(column.cell_for(answer, text), text), answer)
