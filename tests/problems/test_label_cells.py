"""Labels that come as lists, mappings or numbers mean the same from every kind of file."""

import pandas as pd
import pytest

from learningmachine import UserError
from learningmachine.config.loader import load_config
from learningmachine.data.rows import Rows
from learningmachine.data.tables.table import Table
from learningmachine.model.corpus import read_labelled
from learningmachine.problems.mrc import Answers, read_answers
from tests.support import unfitted


def fitted(cells, problem="classification", file="a.jsonl", **options):
    """The problem after it has seen these labels, and their rows."""
    frame = pd.DataFrame({"text": "a b c", "y": pd.Series(cells, dtype=object)})
    if file.endswith("jsonl"):
        frame.to_json(file, orient="records", lines=True)
    else:
        frame.to_parquet(file) if file.endswith("parquet") else frame.to_csv(file)
    keys = {"problem": problem, "data": {"train": file}, "inputs": ["text"]}
    config = load_config(keys | {"target": {"column": "y", **options}})
    processor = unfitted(config)
    (rows,), own = read_labelled(config.data.train, config.data, processor), processor.problems["y"]
    own.observe(rows)
    own.restore(own.fit())
    return own, rows


@pytest.mark.parametrize("file", ["a.jsonl", "a.csv", "a.parquet"])
@pytest.mark.parametrize(
    "cells",
    [
        [["a"], ["b", "c"], []],
        [[1, 0, 0], [0, 1, 1], [0, 0, 0]],
        [[True, False, False], [False, True, True], [False] * 3],
        [[0], [1, 2], []],
        [{"a": 1.0, "b": 0.0}, {"b": 0.9, "c": 1.0}, {"a": 0.1}],
        [{"choices": ["a"]}, {"choices": ["b", "c"]}, {"choices": []}],
        ["1,0,0", "0,1,1", "0,0,0"],
    ],
    ids=str,
)
def test_several_labels(cells, file):
    problem, rows = fitted(cells, file=file, multi_label=True, names=["a", "b", "c"])
    assert problem.labels_in(rows) == [["a"], ["b", "c"], []]
    assert problem.labelled(rows).all()


def test_two_positions_are_told_from_two_ids():
    assert fitted([[0, 1], [1, 0]], multi_label=True)[0].labels.names == ["label_0", "label_1"]
    assert fitted([[0, 1], [1]], multi_label=True)[0].labels.names == ["0", "1"]
    with pytest.raises(UserError, match="for 2 labels in some rows, and for 3"):
        fitted([[0, 1], [1, 0, 0]], multi_label=True)


@pytest.mark.parametrize(
    "cells",
    [[["a b"], ["c"]], [{"a b": 1, "c": 0}, {"a b": 0, "c": 1}], [[1, 0], [0, 1]], [0, 1.0]],
    ids=str,
)
def test_one_label(cells):
    problem, rows = fitted(cells, names=["a b", "c"])
    assert problem.spell(problem.gold(rows)) == ["a b", "c"]


def test_the_numbers_1_and_1_0_are_one_class():
    problem, rows = fitted([1, 1.0, 2.0])
    assert problem.spell(problem.gold(rows)) == ["1", "1", "2.0"]
    assert problem.labels.id_of(2) == 1


def test_a_class_that_a_model_has_is_not_read_as_a_list():
    problem, rows = fitted(["a", "b"])
    problem.restore(problem.state | {"labels": ["['a', 'b']", "['a']"]})
    table = Table("", ["text", "y"], [["", ""], ["['a']", "['a', 'b']"]], [1, 2])
    assert problem.gold(Rows.parse(table, rows.inputs)[0]).tolist() == [1, 0]


@pytest.mark.parametrize(
    ("cell", "options", "message"),
    [
        (["a", "b"], {}, "several labels.*multi_label: true"),
        ({"a": {"b": 1}}, {}, "a mapping, which holds no labels"),
        ([[0, 1, "A"]], {"multi_label": True}, "a list of lists, which holds no labels"),
        ([0.2, 0.7], {"multi_label": True}, "a list of numbers"),
        ("7", {"names": ["a", "b"], "multi_label": True}, "7 has no name"),
        (2, {"names": ["a", "b"]}, "2 has no name"),
    ],
    ids=str,
)
def test_a_cell_that_holds_no_label_is_named(cell, options, message):
    with pytest.raises(UserError, match=f"a.jsonl:2: .*{message}"):
        fitted(["a", cell], **options)


@pytest.mark.parametrize("file", ["a.jsonl", "a.csv"])
@pytest.mark.parametrize(
    ("tags", "options"),
    [([1, 2, 0], {"names": ["O", "B-X", "I-X"]}), (["X", "X", "O"], {"scheme": "IO"})],
)
def test_tags_that_are_numbers_or_bare_can_mark_spans(tags, options, file, caplog):
    cells = [tags, tags[2:] * 3]
    assert fitted(cells, "tagging", file)[0].default_metrics() == ["accuracy"]
    assert f"`{next(iter(options))}: " in caplog.text
    problem, rows = fitted(cells, "tagging", file, **options)
    assert problem.spell(problem.gold(rows))[0] == ["B-X", "I-X", "O"]
    assert problem.default_metrics()[0] == "span_f1"


def test_a_number_that_is_not_available_is_no_label():
    problem, rows = fitted(["1.5", "n/a", "NaN"], "regression", "a.csv")
    assert problem.labelled(rows).tolist() == [True, False, False]


@pytest.mark.parametrize(
    ("answer", "start"),
    [
        ("U.S. Navy", None),
        ("U.S. Navy", 4),
        ([{"text": "U.S. Navy", "answer_start": 4}], None),
        ("{'text': array(['U.S. Navy'], dtype=object), 'answer_start': array([4])}", None),
    ],
)
def test_an_answer_may_be_spaced_otherwise_than_its_passage(answer, start):
    found = read_answers("The U . S .\nNavy left", answer, start, None, None)
    assert found == Answers(["U . S .\nNavy"], 4, 16)


@pytest.mark.parametrize(
    ("cells", "options"),
    [(["(18, 25)", "(26, 40)"], {}), (["[0, 1]", "[]"], {"exact_labels": True})],
)
def test_a_class_may_be_named_in_brackets(cells, options):
    assert fitted(cells, **options)[0].labels.names == cells


def test_one_repeated_id_makes_no_multi_hot_column():
    cells = ["2,3", "0,1", "1,1", "0", "1"]
    assert fitted(cells, multi_label=True)[0].labels.names == ["0", "1", "2", "3"]
    with pytest.raises(UserError, match='for 3 labels in some rows, and holds "1" in others'):
        fitted(["1,0,0", "0,0,1", "1"], multi_label=True)


def test_ids_that_were_stored_as_floats_are_still_known():
    problem, rows = fitted([[2.0], [3.0]], multi_label=True)
    problem.restore(problem.state | {"labels": ["2.0", "3.0"]})
    assert problem.gold(rows).ids.values.tolist() == [0, 1]


def test_a_sequence_that_looks_like_a_list_is_learnt_as_written():
    problem, rows = fitted(['["new york"]', "[]"], "seq2seq", tokenizer="whitespace")
    assert problem.labelled(rows).all()
    assert rows.table.texts("y") == ['["new york"]', "[]"]


def test_brackets_between_spaces_are_tokens():
    table = Table("", ["a"], [["[ ]", "[ 1 ]"]], [1, 2])
    assert table.inputs("a") == table.tags("a") == ["[ ]", "[ 1 ]"]
