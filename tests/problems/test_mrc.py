import numpy as np
import pytest

from learningmachine import LearningMachine
from learningmachine.config.loader import load_config
from learningmachine.config.sections import DataSection
from learningmachine.dataset.split import VALID, Split, SplitKeys
from learningmachine.model.corpus import read_labelled
from learningmachine.model.seen_rows import SeenRows
from tests.support import config_for, sample, stored, trained, unfitted, write, write_lines

FILLER = "Nothing else is said of it. "
SMALL_READER = [
    {"id": "words", "layer": "Embedding", "input": "question", "dim": 16},
    {"id": "asked", "layer": "Pool"},
    {"reuse": "words", "input": "passage"},
    {"id": "read", "layer": "Conv", "dim": 32, "window": 7},
    {"layer": "Span", "input": ["read", "asked"]},
]
QUICKLY = {"batch_size": 16, "optimizer": {"lr": 0.02}}


def read(rows, **keys):
    processor = unfitted(config_for("mrc", **keys))
    (rows,) = read_labelled(rows, DataSection(), processor)
    return processor, rows


def as_squad(rows):
    paragraphs = [
        {
            "context": row["passage"],
            "qas": [
                {
                    "id": str(number),
                    "question": row["question"],
                    "is_impossible": not row["answer"],
                    "answers": [{"text": row["answer"], "answer_start": int(row["answer_start"])}][
                        : len(row["answer"])
                    ],
                }
            ],
        }
        for number, row in enumerate(rows)
    ]
    return {"version": "v2.0", "data": [{"title": "Towns", "paragraphs": paragraphs}]}


def test_a_window_is_positive_only_if_it_holds_the_whole_answer():
    words = [f"w{n}" for n in range(20)]
    row = {"question": "?", "passage": " ".join(words), "answer": "w6 w7 w8"}
    processor, rows = read([row], inputs={"question": {}, "passage": {"max_length": 8}})
    chunk = processor.fit([rows]).encode(rows, labels=True)
    gold = chunk.examples.batch(np.arange(3)).labels["answer"]["gold"]
    assert chunk.windows.starts["passage"].tolist() == [0, 6, 12]
    assert gold.tolist() == [[0, 0], [1, 3], [0, 0]]


@pytest.mark.slow
def test_the_answer_is_a_slice_of_a_long_raw_passage():
    rows = sample("mrc").drop(columns="answer_start")
    rows["passage"] = [FILLER * (n % 4) + text for n, text in enumerate(rows["passage"])]
    inputs = {"question": {}, "passage": {"max_length": 24}}
    machine = trained(
        "mrc",
        data={"train": write("rows.tsv", rows)},
        inputs=inputs,
        epochs=12,
        architecture=SMALL_READER,
        training=QUICKLY,
    )
    passage = "Cafe\u0301\r\n" + FILLER * 20 + "The town lies at 70  metres. " + FILLER * 5
    row = machine.predict([{"question": "How high does Kaos lie?", "passage": passage}]).iloc[0]
    assert (
        row["prediction"]
        == passage[row["prediction_start"] : row["prediction_end"]]
        == "70  metres"
    )


@pytest.mark.slow
def test_squad_with_unanswerable_questions():
    rows = sample("mrc").to_dict("records")
    rows += [row | {"question": "Who is the mayor?", "answer": ""} for row in rows[::2]]
    path = write("squad.json", as_squad(rows))
    machine = trained(
        "mrc", data={"train": path}, epochs=8, architecture=SMALL_READER, training=QUICKLY
    )
    assert stored()["targets"]["answer"]["threshold"] not in (None, 0)
    assert LearningMachine.load("run").evaluate(path, keep_seen=True)["em"] > 0.9
    assert set(machine.predict(path)["prediction"][200:]) == {""}


def test_any_of_several_answers_is_right():
    row = {
        "question": "Where?",
        "passage": "In old Oslo.",
        "answer": ["old Oslo", "Oslo"],
        "answer_start": [3, 7],
    }
    table_row = row | {"answer": "old Oslo|Oslo", "answer_start": "3|7"}
    nested = {
        "question": "Where?",
        "passage": row["passage"],
        "answer": {"text": row["answer"], "answer_start": [3, 7]},
    }
    processor, rows = read([row, table_row, nested], target={"column": "answer", "separator": "|"})
    assert processor.problems["answer"].gold(rows) == [(["old Oslo", "Oslo"], 3, 11)] * 3


def test_passages_are_held_out_whole():
    processor, rows = read(
        [{"question": f"q{n}", "passage": f"p {n % 20}", "answer": "p"} for n in range(100)]
    )
    keys = SplitKeys.of([rows], processor)
    picked = Split.of(keys).with_hold_out(keys, 0, SeenRows()).roles == VALID
    kept, held = rows[(~picked).nonzero()[0]], rows[picked.nonzero()[0]]
    assert len(held) == 10
    assert not set(kept.texts("passage")) & set(held.texts("passage"))


@pytest.mark.parametrize(
    ("cells", "message"),
    [
        (
            {"answer_start": 2},
            'at offset 2 the passage has " Osl", not the answer "Oslo", which first',
        ),
        ({"answer": "Lima"}, 'the answer "Lima" does not occur in the passage'),
        ({"answer_start": "three"}, '"three" is no offset'),
    ],
)
def test_a_wrong_answer_offset(refused, cells, message):
    row = {"question": "Where?", "passage": "In Oslo.", "answer": "Oslo"}
    config = config_for("mrc", data={"train": write_lines("rows.jsonl", [row, row | cells])})
    assert f"rows.jsonl:2: {message}" in refused("train", "--conf", write("c.json", config))


def test_the_report_marks_the_place_that_was_predicted():
    config = load_config(config_for("mrc"))
    row = {"question": "who", "passage": "Ann met Bo and Ann", "answer": "Bo"}
    (rows,) = read_labelled([row], config.data, processor := unfitted(config))
    rendered = {"prediction_start": 15, "prediction_end": 18}
    assert processor.problems["answer"].marks("Ann", rows, rendered) == {"passage": [(15, 18, "")]}
    assert processor.problems["answer"].marks(["Bo"], rows, {}) == {"passage": [(8, 10, "")]}
