import re
import sys
from pathlib import Path

import pytest

from tests.support import KINDS, config_for, sample, stored, trained, weights, write

pytestmark = pytest.mark.slow


def checked(cli, kind="classification", train=None, test=None, **keys):
    clean = sample(kind).drop_duplicates(config_for(kind)["inputs"])
    data = {
        "train": write("train.tsv", clean[:-20] if train is None else train(clean[:-20].copy()))
    }
    data["test"] = write(
        "test.tsv", clean[-20:] if test is None else test(clean[-20:].copy(), clean)
    )
    result = cli("check", "--conf", write("c.json", config_for(kind, data=data, **keys)))
    assert result.status == 0, result.err
    assert not Path("run").exists()
    return result.out


def setting(row, column, value):
    def change(table, clean=None):
        given = value(table if clean is None else clean) if callable(value) else value
        table.iloc[row, table.columns.get_loc(column)] = given
        return table

    return change


@pytest.mark.parametrize("kind", KINDS)
def test_a_clean_file_raises_no_alarm(cli, kind):
    out = checked(
        cli,
        kind,
        **({"inputs": {"date": {"tokenizer": "characters"}}} if kind == "seq2seq" else {}),
    )
    assert out.endswith("No findings.\n")
    assert re.search(r"about \d+ s an epoch.*GB", out)


def test_the_parameters_are_those_that_training_has(cli):
    out = checked(cli, "tagging")
    trained("tagging", data={"train": "train.tsv"})
    assert f"{sum(array.size for array in weights().values()):,}" in out
    assert all(entry["id"] in out for entry in stored()["config"]["architecture"])


def other_text(table):
    return table.text[table.intent != table.intent.iloc[0]].iloc[0]


def leaky(column, value):
    return {
        "train": lambda table: table.assign(**{column: value(table)}),
        "test": lambda table, _: table.assign(**{column: value(table)}),
    }


FAULTS = {
    "shared": (
        {"test": setting(3, "text", lambda t: t.text.iloc[5].upper())},
        r"test.tsv:5: it is also at \S+train.tsv:7",
    ),
    "conflict": ({"train": setting(0, "text", other_text)}, r"conflicting labels:\n.*train.tsv:2 "),
    "rare": ({"train": setting(9, "intent", "wether")}, r'train.tsv:11: "wether" has 1 row'),
    "unseen": ({"test": setting(0, "intent", "new")}, r'train lacks:\n.*test.tsv:2: "new"'),
    "leaking category": (
        leaky("desk", lambda t: t.intent.str.upper() + "!")
        | {"inputs": {"text": {}, "desk": {"type": "category"}}},
        r'train.tsv:2: column "desk" leaks',
    ),
    "leaking text": (leaky("text", lambda t: t.text + " " + t.intent), r'column "text" leaks'),
    "leaking number": (
        leaky("twice", lambda t: t.stars.astype(float) * 2 + t.index / 1e4)
        | {"kind": "regression", "inputs": {"review": {}, "twice": {"type": "number"}}},
        r'column "twice" leaks',
    ),
    "leaking tags": (
        leaky("old", lambda t: t.slots.str.lower())
        | {"kind": "tagging", "inputs": {"text": {}, "old": {"aligned_with": "text"}}},
        r'column "old" leaks',
    ),
    "number as text": (
        leaky("n", lambda t: t.index % 7) | {"inputs": ["text", "n"]},
        "type: number",
    ),
    "illegal tags": (
        {
            "kind": "tagging",
            "train": setting(4, "slots", lambda t: re.sub("^\\S+", "I-city", t.slots.iloc[4])),
        },
        r'train.tsv:6: "I-city" is illegal at token 1',
    ),
    "truncation": (
        {
            "train": setting(2, "text", "play " * 50),
            "inputs": {"text": {"max_length": 30, "truncate": True}},
        },
        r"truncated:\n.*train.tsv:4: it has 50 tokens",
    ),
    "long answers": (
        {"kind": "mrc", "inputs": {"question": {}, "passage": {"max_length": 1}}},
        "answer is cut off",
    ),
    "unknown words": (
        {"test": lambda table, _: table.assign(text=table.text.str[::-1])},
        r"test.tsv:\d+: \d\d% of this file's tokens",
    ),
}


@pytest.mark.parametrize("fault", FAULTS)
def test_a_planted_fault_is_found(cli, fault):
    keys, pattern = FAULTS[fault]
    out = checked(cli, **keys)
    assert re.search(pattern, out)
    assert out.endswith("\n1 finding.\n") or fault == "long answers"


def test_a_mistake_in_the_wiring_is_an_error(refused):
    config = config_for("classification", architecture=[{"layer": "BiLSTM"}])
    assert "Embedding" in refused("check", "--conf", write("c.json", config))


def test_a_missing_extra_is_an_error(refused, monkeypatch):
    monkeypatch.setitem(sys.modules, "tensorboard", None)
    config = write("m.json", config_for("classification", training={"tensorboard": True}))
    assert "[tensorboard]" in refused("check", "--conf", config)


def test_a_label_that_only_held_out_rows_have_is_a_rare_one(cli):
    rows = "".join(f"text number {n}\t{'ab'[n % 2]},rare{n}\n" for n in range(30))
    keys = {"data": {"train": write("a.tsv", f"text\ty\n{rows}")}, "inputs": ["text"]}
    keys |= {"problem": "classification", "target": {"column": "y", "multi_label": True}}
    assert "Rare labels" in cli("check", "--conf", write("c.json", keys)).out
