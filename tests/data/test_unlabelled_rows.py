"""What nobody has labelled is not learnt as a label, and a row of totals is no row."""

import json
import random
from pathlib import Path

import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from learningmachine import UserError
from learningmachine.config.loader import load_config
from learningmachine.config.sections import DataSection
from learningmachine.data.formats.parquet import class_names
from learningmachine.data.formats.sheet import Wanted
from learningmachine.data.tables import reader
from learningmachine.inspection.proposal import propose
from learningmachine.model.corpus import read_train
from tests.support import unfitted, write, write_lines

SPAN = [[0, 3, "PER"]]
READ = [SPAN, SPAN, [], SPAN] * 25
DOCCANO = {"Comments": []}


@pytest.fixture(autouse=True)
def small_chunks(monkeypatch):
    monkeypatch.setattr(reader, "CHUNK_ROWS", 16)


def labelled(path, problem="spans", target="label", text="text", **data):
    """Return whether each row of a file is learnt from."""
    config = {"problem": problem, "inputs": [text], "target": target}
    config["data"] = {"train": str(path), **data}
    processor = unfitted(config)
    (learner,) = processor.problems.values()
    chunks = read_train(load_config(config).data, processor)
    return [flag for rows in chunks for flag in learner.labelled(rows).tolist()]


def export(cells, name="a.jsonl", **keys):
    rows = [{"text": f"Ada wrote note {n}", "label": cell, **keys} for n, cell in enumerate(cells)]
    return write(name, pd.DataFrame(rows).to_csv()) if ".csv" in name else write_lines(name, rows)


@pytest.mark.parametrize("name", ["a.jsonl", "a.csv"])
@pytest.mark.parametrize("order", ["RU", "UR", "RUR", "RURU"])
def test_the_unread_rows_of_doccano_are_left_out(order, name, caplog):
    cells = [cell for part in order for cell in (READ if part == "R" else [[]] * 150)]
    expected = [part == "R" for part in order for _ in range(100 if part == "R" else 150)]
    assert labelled(export(cells, name, **DOCCANO)) == expected
    (warning,) = caplog.messages
    assert f"is [] in {150 * order.count('U')} rows that nobody has read" in warning


def test_a_file_that_cannot_tell_is_refused_and_the_key_settles_it():
    path = export(READ + [[]] * 200)
    with pytest.raises(UserError, match=r"rows 101 to 300.*data.empty_lists=unlabelled"):
        labelled(path)
    assert all(labelled(path, empty_lists="none"))
    assert sum(labelled(path, empty_lists="unlabelled")) == 75


@pytest.mark.parametrize("share", [0.05, 0.5, 0.97])
def test_empty_lists_in_no_order_are_answers(share):
    chance = random.Random(0)
    cells = [[] if chance.random() < share else SPAN for _ in range(1000)]
    assert all(labelled(export(cells, **DOCCANO)))


def test_definite_empty_lists_are_never_questioned():
    cells = READ + [[]] * 200
    assert all(labelled(export(cells, _task_hash=1, answer="accept")))
    span = {"from_name": "label", "type": "labels", "value": {"start": 0, "end": 3, "labels": "P"}}
    tasks = [{"data": {"text": "Ada"}, "annotations": [{"result": [span] * len(c)}]} for c in cells]
    assert all(labelled(write("a.json", tasks)))
    examples = "".join(f"    - {'[Ada](P)' if cell else 'hello'}\n" for cell in cells)
    rasa = write("a.yml", f"nlu:\n- intent: a\n  examples: |\n{examples}")
    assert all(labelled(rasa, target="spans"))


def test_unread_classes():
    path = export([["a"], ["b"]] * 50 + [[]] * 200)
    assert sum(labelled(path, "classification")) == 100
    several = {"column": "label", "multi_label": True}
    path = export([["a"], ["b", "a"], [], ["b"]] * 25 + [[]] * 200, **DOCCANO)
    assert sum(labelled(path, "classification", several)) == 100
    assert propose(Path(path), ["label"], None, {}).config["target"] == several


@pytest.mark.parametrize("cells", [[["a"], ["b"]] * 50 + [[]] * 200, [["a"], [], ["b"]] * 50])
def test_init_does_not_take_unread_rows_for_several_labels(cells):
    def target(path, **data):
        return propose(Path(path), ["label"], None, data).config["target"]

    assert target(export(cells, **DOCCANO)) == "label"
    with pytest.raises(UserError, match=r"data\.empty_lists=none"):
        target(export(cells))
    assert target("a.jsonl", empty_lists="unlabelled") == "label"
    assert target("a.jsonl", empty_lists="none")["multi_label"]


def test_the_binary_tasks_of_prodigy_are_unlabelled(caplog):
    task = {"text": "Ada met Bob", "spans": SPAN, "answer": "accept", "_task_hash": 1}
    path = write_lines("a.jsonl", [task, task | {"_is_binary": True}, task | {"_is_binary": False}])
    assert labelled(path, target="spans") == [True, False, True]
    assert "1 binary task" in caplog.text


def test_an_underscore_of_conllu_is_no_tag():
    def sentence(*words):
        lines = (f"{n}\t{w}\t{w}\t{tag}" + "\t_" * 6 + "\n" for n, (w, tag) in enumerate(words, 1))
        return "".join(lines) + "\n"

    sentences = [[("go", "VERB"), ("_", "SYM")], [("go", "_")], [("go", "VERB"), ("on", "_")]]
    path = write("a.conllu", "".join(sentence(*words) for words in sentences))
    assert labelled(path, "tagging", "upos", "form") == [True, False, False]
    assert all(
        labelled(path, "tagging", "lemma", "form") + labelled(path, "tagging", "feats", "form")
    )


def parquet(cells, feature, texts=None):
    table = pa.table({"text": texts or ["a b"] * len(cells), "label": cells})
    metadata = {"huggingface": json.dumps({"info": {"features": {"label": feature}}})}
    pq.write_table(table.replace_schema_metadata(metadata), "a.parquet")
    return Path("a.parquet")


def classes(*names):
    return {"names": list(names), "_type": "ClassLabel"}


def test_a_class_label_of_minus_one_is_unlabelled_and_a_scale_is_not():
    assert labelled(parquet([-1, 0, 1], classes("no", "yes")), "classification") == [0, 1, 1]
    assert class_names(Path("a.parquet"), "Label") == ["no", "yes"]
    (to_predict,) = reader.read_tables("a.parquet", DataSection(), Wanted([], ["label"], False))
    assert to_predict.cells("label") == [-1, 0, 1]
    assert all(labelled(parquet([-1, 0, 1], {"_type": "Value"}), "classification"))
    assert class_names(Path("a.parquet"), "label") is None
    assert class_names(parquet([0], classes("1", "2")), "label") is None
    assert class_names(Path(write("a.csv", "label\n0\n")), "label") is None


@pytest.mark.parametrize("kind", ["Sequence", "List", None])
def test_init_names_the_tags_of_a_parquet_file(kind):
    tags = classes("O", "B-PER")
    texts = [["Ada", "saw", f"w{n}"][: 2 + n % 2] for n in range(60)] + [["no", "one"]]
    cells = [[1, 0, 0][: len(text)] for text in texts[:-1]] + [[-1, -1]]
    path = parquet(cells, {"feature": tags, "_type": kind} if kind else [tags], texts)
    config = propose(path, ["label"], None, {}).config
    assert (config["problem"], config["target"]["names"]) == ("tagging", ["O", "B-PER"])
    assert labelled(path, "tagging", config["target"]) == [True] * 60 + [False]


def test_init_takes_named_ids_for_classes_however_many_they_are():
    names = [f"intent {n}" for n in range(40)]
    texts = [f"this is text {n}" for n in range(81)]
    config, _ = propose(
        parquet([*range(40)] * 2 + [-1], classes(*names), texts), ["label"], None, {}
    )
    assert (config["problem"], config["target"]["names"]) == ("classification", names)


def row_count(path, *, labels=True):
    wanted = Wanted(["text"], ["label"], labels)
    return sum(map(len, reader.read_tables(Path(path), DataSection(), wanted)))


@pytest.mark.parametrize("rows", [40, 48])
@pytest.mark.parametrize(
    ("separator", "price", "footer"),
    [
        (",", "50.25", "Total,,{:.2f}"),
        (",", "50.25", '合計,合計,"{:,.2f}"'),
        (",", "$50.25", ',,"${:,.0f}"'),
        ("\t", "50.25", "Total\t\t{}\nMean\t\t50.25"),
        (";", "50,25", "Summe;;{:_.2f}"),
    ],
)
def test_a_row_of_totals_is_left_out(rows, separator, price, footer, caplog):
    footer = footer.format(rows * 50.25)
    footer = footer.replace(".", ",").replace("_", ".") if separator == ";" else footer
    lines = ["text|label|price", *(f"lamp {n}|{'ab'[n % 2]}|{price}" for n in range(rows))]
    path = write("a.csv", "\n".join([*lines, footer]).replace("|", separator))
    assert row_count(path) == rows
    assert f"a.csv:{rows + 2}: left out a row of totals" in caplog.text
    assert row_count(path, labels=False) > rows


def test_totals_of_gains_and_losses_in_a_workbook():
    gains = [round(random.Random(n).gauss(0, 50), 2) for n in range(20)]
    cells = [*gains, *(-gain for gain in gains), 12.34, 12.34]
    pd.DataFrame({"text": "a b", "label": cells}).to_excel("a.xlsx", index=False)
    assert row_count("a.xlsx") == 41


@pytest.mark.parametrize(
    "labels", [[1, 2, 3], [0] * 50 + [1, 1], [1, -1] * 20 + [1, 1], [0] * 50, [1] * 50 + [60]]
)
def test_a_last_row_that_is_a_sum_by_chance_stays(labels):
    assert row_count(export(labels)) == len(labels)
