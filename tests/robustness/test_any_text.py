"""Any text gets exactly one prediction, whichever rows stand beside it."""

import json
import random

import pytest

from learningmachine import LearningMachine
from learningmachine.data.text.tokenizers import split_on_whitespace
from tests.support import KINDS, config_for, stored_fixture, write, write_lines

PIECES = [
    "a",
    "É",
    "7",
    ".",
    "日本",
    "ไทย",
    "👩🏽‍🔬",
    "[SEP]",
    "</s>",
    "NA",
    '"',
    "\\",
    "=",
    "ß",
    "İ",
]
PIECES += [*"  \t\n\r\0\u00a0\u200b\u0301\u2028\ufeff\ud800", "x" * 300]


def steady(answer):
    """Spans without their confidences, whose last digits depend on the batch."""
    return str([[*span.values()][:4] for span in answer]) if isinstance(answer, list) else answer


@pytest.mark.parametrize("name", [*KINDS, "pretrained", "export_tagging"])
def test_one_prediction_for_each_row(name):
    stored, chance = stored_fixture(name), random.Random(0)
    columns = json.loads(stored.with_suffix(".json").read_bytes())["rows"][0]
    texts = [key for key in columns if key in ("text", "review", "question", "passage", "date")]
    rows = [
        {key: "".join(chance.choices(PIECES, k=chance.choice([0, 1, 2, 5, 80]))) for key in texts}
        for _ in range(60)
    ]
    machine = LearningMachine.load(stored)
    predicted = machine.predict(rows)
    assert predicted[texts].to_dict("records") == rows
    assert predicted.prediction.notna().all()
    alone = [machine.predict([row]).prediction[0] for row in rows[:15]]
    assert list(map(steady, alone)) == pytest.approx(
        list(map(steady, predicted.prediction[:15])), abs=1e-3
    )
    if name in ("tagging", "pretrained", "export_tagging"):
        uncut = machine.predict(rows, pretokenized=True)
        for tokens, answers in ((predicted.tagged_tokens, predicted), (uncut.text, uncut)):
            counts = [len(split_on_whitespace(text)) for text in tokens]
            assert [len(answer.split()) for answer in answers.prediction] == counts
    elif name == "mrc":
        assert all(row.prediction in row.passage for row in predicted.itertuples())


@pytest.mark.parametrize("out", ["a.tsv", "a.csv", "a.jsonl", "a.xlsx", "a.parquet", "-"])
def test_half_an_emoji_is_trained_on_and_written(out, cli):
    rows = [{"text": "cut \ud83d", "intent": "a\ud83d"}, {"text": "whole", "intent": "b"}]
    config = config_for("classification", data={"train": write_lines("rows.jsonl", rows)})
    config["training"]["report"] = out == "-"
    assert cli("train", "--conf", write("m.json", config)).status == 0
    assert cli("predict", "--model", "run", "--data", "rows.jsonl", "--out", out).status == 0
