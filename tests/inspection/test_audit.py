import json
import sys
from pathlib import Path

import pandas as pd
import pytest

from tests.support import SMALL_TAGGER, config_for, read_tsv, sample, write

pytestmark = pytest.mark.slow

SPANS = [{"layer": "Embedding", "dim": 16}, {"layer": "Conv", "dim": 24, "window": 5}]
SPANS += [{"layer": "CRF"}]
CASES = {
    "classification": ("intent", lambda cell: "music" if cell != "music" else "weather"),
    "multi_label": ("topics", lambda cell: "price" if "price" not in cell else "delivery"),
    "regression": ("stars", lambda cell: str(float(cell) + 5)),
    "tagging": ("slots", lambda cell: " ".join(["B-city", *cell.split()[1:]])),
    "spans": (
        "spans",
        lambda cell: json.dumps(json.loads(cell)[1:] if cell != "[]" else [[0, 2, "place"]]),
    ),
}
MODELS = {
    "tagging": SMALL_TAGGER | {"epochs": 6},
    "spans": SMALL_TAGGER | {"epochs": 8, "architecture": SPANS},
}


def outermost(cell):
    spans = json.loads(cell)
    return json.dumps([s for s in spans if sum(a <= s[0] and s[1] <= b for a, b, _ in spans) == 1])


def audited(cli, kind, rows, *flags):
    keys = config_for(
        kind, data={"train": write("rows.tsv", rows)}, **MODELS.get(kind, {"template": "linear"})
    )
    result = cli("audit", "--conf", write("c.json", keys), "--out", "out.tsv", "--folds", 3, *flags)
    assert result.status == 0, result.err
    return read_tsv("out.tsv"), result.out


@pytest.mark.parametrize("kind", CASES)
def test_planted_errors_come_first_and_nothing_else_is_written(cli, kind):
    (column, spoil), rows = CASES[kind], sample(kind)
    if kind == "spans":  # its CRF finds no span within another, and would doubt all such rows
        rows["spans"] = rows["spans"].map(outermost)
    planted = [10, 79, 150]
    rows.loc[planted, column] = rows.loc[planted, column].map(spoil)
    table, _ = audited(cli, kind, rows)
    assert {row + 2 for row in planted} <= set(table.line[:12].astype(int))
    assert table.suspicion.astype(float).is_monotonic_decreasing
    in_order = table.iloc[table.line.astype(int).argsort()].reset_index(drop=True)
    assert in_order[rows.columns].equals(rows)
    assert sorted(path.name for path in Path().iterdir()) == ["c.json", "out.tsv", "rows.tsv"]
    if kind in ("classification", "tagging"):
        assert list(in_order.suggested[planted]) == list(sample(kind)[column][planted])


def test_duplicates_overlaps_and_unlabelled_rows(cli):
    rows = sample("classification")[:200]
    music = rows.index[rows.intent == "music"]
    rows.loc[music[::2], "intent"] = "songs"
    twin = rows[:1].assign(
        text=rows.text[0].upper(), intent="songs" if rows.intent[0] != "songs" else "music"
    )
    rows = pd.concat([rows, twin, rows[5:6].assign(intent="")])
    table, printed = audited(cli, "classification", rows)
    conflicts = table[table.conflicts_with != ""]
    assert dict(zip(conflicts.line, conflicts.conflicts_with, strict=True)) == {
        "2": "rows.tsv:202",
        "202": "rows.tsv:2",
    }
    assert '"music" and "songs"' in printed.splitlines()[3]
    assert list(table.iloc[-1][["line", "suspicion"]]) == ["203", ""]
    assert table.suggested.iloc[-1]


def test_it_replaces_neither_data_nor_a_table_that_was_worked_in(refused):
    config = write("c.json", config_for("classification", rows=40))
    assert "an input" in refused("audit", "--conf", config, "--out", "first_rows.tsv", "--force")
    assert "--force" in refused("audit", "--conf", config, "--out", write("done.csv", "x"))
    assert "2 to 20" in refused("audit", "--conf", config, "--out", "a.csv", "--folds", 1)
    config = write("c.json", config_for("seq2seq"))
    assert "classes, tags, spans and numbers" in refused(
        "audit", "--conf", config, "--out", "a.csv"
    )


def test_an_output_that_cannot_be_written_is_refused_before_any_fold(refused, monkeypatch):
    config = write("c.json", config_for("classification", template="linear"))
    monkeypatch.delattr("learningmachine.inspection.audit.fit_trial")
    monkeypatch.setitem(sys.modules, "openpyxl", None)
    assert "[tables]" in refused("audit", "--conf", config, "--out", "out.xlsx")
    assert "stdout" in refused("audit", "--conf", config, "--out", "-")
    assert "no folder" in refused("audit", "--conf", config, "--out", "c.json/out.tsv")


def test_a_cell_too_long_for_excel_is_refused_before_any_fold(cli):
    rows = sample("classification")[:40].assign(note="a" * 40_000)
    keys = config_for("classification", data={"train": write("rows.tsv", rows)})
    result = cli("audit", "--conf", write("c.json", keys), "--out", "out.xlsx")
    assert (result.status, "Fold" in result.err) == (2, False)
    assert "32,767 characters" in result.err


def test_its_table_trains_on_the_same_inputs(cli):
    config = write("c.json", config_for("classification", rows=150, template="linear"))
    assert cli("audit", "--conf", config, "--out", "out.csv", "--raw", "--folds", 2).status == 0
    proposed = cli("init", "out.csv", "--target", "intent").out
    assert 'Left out "suspicion": `audit` has added it' in proposed
