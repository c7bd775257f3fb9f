"""Spans of raw text, by their offsets."""

import random
from itertools import pairwise

import pytest

from learningmachine import LearningMachine, UserError
from learningmachine.config.loader import load_config
from learningmachine.data.tables.span_cells import as_spans, place_spans
from learningmachine.model.corpus import read_labelled
from learningmachine.problems import span_search
from learningmachine.reports.evidence import _nesting_lines, _split_at_marks
from tests.support import NO_CHECKPOINTS, config_for, unfitted, weights, write, write_lines

FILLERS = [
    "we",
    "saw",
    "cafe\u0301",
    "👩🏽‍🔬",
    "🦊",
    "\r\n",
    "—",
    "\u200b",
    "é",
    "见了",
    "です",
    "(",
    "\t",
]
PLACES = ["Oslo", "Zu\u0308rich", "東京"]


def made_up(chance, parts, nested):
    """A text with its spans. With `nested`, each place lies within an organisation."""
    text, spans = "", []
    for _ in range(parts):
        if chance.random() < 0.3:
            place, bank = chance.choice(PLACES), "Bank " * nested
            end = len(text + bank + place)
            spans += [[len(text), end, "ORG"]] * nested + [[end - len(place), end, "LOC"]]
            text += bank + place + chance.choice([" ", ", ", "。"])
        else:
            text += chance.choice(FILLERS) + " "
    return {"text": text, "spans": spans}


def edges(spans):
    return [[span["start"], span["end"], span["label"]] for span in spans]


@pytest.fixture(scope="module", params=[False, True], ids=["flat", "nested"])
def finder(request, tmp_path_factory):
    folder, chance = tmp_path_factory.mktemp("spans"), random.Random(0)
    rows = [made_up(chance, chance.randint(1, 16), request.param) for _ in range(200)]
    config = config_for(
        "spans",
        data={"train": write_lines(folder / "rows.jsonl", rows)},
        inputs={"text": {"max_length": 16}},
        target={"column": "spans", "offsets": "characters", "recall_bias": 0},
        architecture=[{"layer": "Embedding", "dim": 16}, {"layer": "Conv", "dim": 32, "window": 5}],
        output=folder / "run",
        epochs=12,
        training={"optimizer": {"lr": 0.03}, "batch_size": 16, "patience": None, **NO_CHECKPOINTS},
    )
    LearningMachine(config).train()
    return folder / "run", request.param


def test_the_head_follows_from_the_training_spans(finder):
    run, nested = finder
    assert any("transitions" in name for name in weights(run)) != nested


def test_offsets_are_those_of_the_text_as_given_at_any_length(finder):
    (run, nested), chance = finder, random.Random(1)
    rows = [made_up(chance, parts, nested) for parts in [0, 1, 2, 5, 20, 60] * 10 + [3000]]
    predicted = LearningMachine.load(run).predict([{"text": row["text"]} for row in rows])
    right = found = 0
    for row, spans in zip(rows, predicted.prediction, strict=True):
        assert [row["text"][s["start"] : s["end"]] for s in spans] == [s["text"] for s in spans]
        assert all(0 < span["confidence"] <= 1 for span in spans)
        assert all(one != other for one, other in pairwise(edges(spans)))
        right += len(set(map(tuple, edges(spans))) & set(map(tuple, row["spans"])))
        found += len(spans)
    f1 = 2 * right / (found + sum(len(row["spans"]) for row in rows))
    assert f1 > 0.97
    assert LearningMachine.load(run).evaluate(rows)["span_f1"] == pytest.approx(f1)


@pytest.mark.parametrize("out", ["a.tsv", "a.csv", "a.jsonl", "a.xlsx", "a.parquet"])
def test_predictions_read_back_as_labels(finder, out, cli):
    rows = [made_up(random.Random(n), 9, finder[1]) for n in range(5)]
    cli("predict", "--model", finder[0], "--data", write_lines("in.jsonl", rows), "--out", out)
    config = load_config(
        config_for(
            "spans", data={"train": out}, target={"column": "prediction", "offsets": "characters"}
        )
    )
    processor = unfitted(config)
    (read,) = read_labelled(config.data.train, config.data, processor)
    assert any(processor.problems["prediction"].labels_in(read))


def test_a_span_that_cuts_a_token_counts_as_wrong_and_check_names_it(finder, cli):
    row = {"text": "saw Oslo", "spans": [[4, 7, "LOC"]]}
    assert LearningMachine.load(finder[0]).evaluate([row])["span_recall"] == 0
    config = config_for("spans", data={"train": write_lines("a.jsonl", [row] * 4)})
    out = cli("check", "--conf", write("a.json", config)).out
    assert 'a.jsonl:1: "Osl" cuts through a token, and is learnt as "Oslo"' in out


@pytest.mark.parametrize(
    ("cell", "unit"),
    [
        ([[2, 5, "PER"]], "characters"),
        ("[(1, 6, 'PER')]", "characters"),
        ([{"start": 2, "end": 5, "labels": ["PER"], "text": "Ada"}], "characters"),
        ({"entities": [[2, 5, "PER"]]}, "characters"),
        ({"start": [2], "end": [5], "label": ["PER"]}, "characters"),
        ([{"start_offset": 3, "end_offset": 6, "label": "PER"}], "utf16"),
        ([{"start": 1, "end": 2, "entity_type": "PER", "text": "Ada"}], "tokens"),
    ],
    ids=str,
)
def test_spans_as_tools_write_them(cell, unit):
    assert place_spans(as_spans(cell), "🦊 Ada ran", unit) == [(2, 5, "PER", None)]


@pytest.mark.parametrize(
    ("spans", "message"),
    [
        ([[6, 20, "A"]], "does not lie within the text, which has 13 characters"),
        ([[5, 5, "A"]], "covers nothing.*inclusive_end"),
        ([{"start": 2, "end": 5, "label": "A", "text": "Bob"}], 'covers "Ada", but its own text'),
        ([{"start": 3, "end": 6, "label": "A", "text": "Ada"}], "`offsets: utf16`"),
        ([[7, 10, "A"]], "fit the words better as UTF-16"),
        ("PER", "is no span"),
    ],
    ids=str,
)
def test_a_wrong_span_is_an_error_with_its_line(spans, message):
    rows = [{"text": "🦊 Ada ran far", "spans": cell} for cell in ([], spans)]
    config = load_config(config_for("spans", data={"train": write_lines("a.jsonl", rows)}))
    with pytest.raises(UserError, match=f"a.jsonl:2: .*{message}"):
        list(read_labelled(config.data.train, config.data, unfitted(config)))


def test_only_the_overlaps_of_training_are_predicted():
    ranked = [[0, 4, 0], [1, 2, 0], [3, 6, 0], [0, 4, 1], [4, 5, 0]]
    assert list(span_search.clashes(ranked, [])) == [None, "nested", "crossing", "same", None]
    assert list(span_search.clashes(ranked, ["nested"])) == [None, None, "crossing", "same", None]


def test_a_report_nests_marks_and_gives_crossing_ones_a_line():
    lines = _nesting_lines([(2, 3, "in"), (0, 3, "out"), (2, 5, "across")])
    outer, crossing = (_split_at_marks("a b c", marks, {(2, 3, "in")}) for marks in lines)
    inner = [["a ", None], ["b", "in", True], ["", None]]
    assert outer == [["", None], [inner, "out", False], [" c", None]]
    assert crossing == [["a ", None], ["b c", "across", False], ["", None]]


def test_an_inclusive_end_and_an_ambiguous_unit(caplog):
    path = write_lines("a.jsonl", [{"text": "🦊佐藤花子", "y": [[2, 3, "PER"]]}])
    keys = {"problem": "spans", "data": {"train": path}, "inputs": ["text"]}
    config = load_config(keys | {"target": {"column": "y", "inclusive_end": True}})
    (rows,) = read_labelled(path, config.data, processor := unfitted(config))
    assert processor.fit([rows]).problems["y"].gold(rows).spans.values.tolist() == [[2, 4, 0]]
    assert "a.jsonl:1, UTF-16 units would fit as well" in caplog.text
