"""Columns that group rows are found, and columns of categories are not taken for them."""

import json
import random
import re
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from learningmachine import LearningMachine
from learningmachine.config.loader import load_config
from learningmachine.dataset.findings import with_data_findings
from learningmachine.dataset.split import VALID, Split
from tests.dataset.test_split import WORDS, random_text, task
from tests.support import stored, write


def documents(count=60, size=8):
    """Each document has words of its own, and a label that its words say nothing of."""
    chance = random.Random(0)
    rows = []
    for number in range(count):
        words, label = chance.sample(WORDS, 6), chance.choice("abc")
        rows += [(" ".join(chance.sample(words, 5)), label, number) for _ in range(size)]
    return pd.DataFrame(rows, columns=["text", "label", "number"]).sample(frac=1, random_state=0)


def found_in(rows, inputs=("text",), problem="classification"):
    keys = {"problem": problem, "inputs": list(inputs), "target": "label"}
    config = load_config(keys | {"data": {"train": write("rows.tsv", rows)}})
    return with_data_findings(config).data.group_by


@pytest.mark.parametrize("name", ["doc_id", "Thread", "customerId", "Vorgang", "src_id", "文档"])
@pytest.mark.parametrize("spelling", ["{}", "file-{}.txt"])
def test_a_column_of_documents_is_found_under_any_name(name, spelling):
    rows = documents()
    rows[name] = rows.pop("number").map(spelling.format)
    assert found_in(rows.assign(id=range(len(rows)), language="en")) == [name]


def test_documents_are_found_for_numbers_too():
    rows = documents().rename(columns={"number": "origin"})
    assert found_in(rows.assign(label=rows.origin % 7), problem="regression") == ["origin"]


@pytest.mark.parametrize(
    "column",
    [
        {"label_name": lambda rows: rows.label * 2},
        {"title": lambda rows: rows.label * 2},
        {"user": lambda rows: rows.label * 2},
        {"detail": lambda rows: rows.label + (rows.index % 4).astype(str)},
        {"sub_category": lambda rows: rows.label + (rows.index % 20).astype(str)},
        {"annotator_id": lambda rows: rows.index % 30},
        {"store_id": lambda rows: rows.index % 31},
        {"age": lambda rows: 18 + rows.index % 61},
        {"price": lambda rows: rows.label.map(ord) + rows.index % 25 / 8},
        {"customer_type": lambda rows: rows.index % 6},
        {"user_id": lambda rows: np.where(rows.index % 4, "anonymous", rows.index)},
    ],
    ids=lambda column: next(iter(column)),
)
def test_other_columns_are_no_groups(column):
    assert found_in(documents().drop(columns="number").assign(**column)) == []


@pytest.mark.parametrize("is_sorted", [False, True])
def test_words_that_seldom_recur_are_a_group_only_if_they_come_in_runs(is_sorted):
    chance = random.Random(0)
    rows = pd.DataFrame({"remark": WORDS[:400], "label": chance.choices("abc", k=400)})
    rows = pd.concat([rows, rows[:30]]).assign(text=[random_text(chance) for _ in range(430)])
    assert found_in(rows.sort_index() if is_sorted else rows) == (["remark"] if is_sorted else [])


def test_the_long_text_of_a_pair_is_a_group_and_a_short_one_is_not():
    chance = random.Random(0)
    reviews = [random_text(chance) for _ in range(80)]
    rows = [(text, aspect, chance.choice("ab")) for text in reviews for aspect in ("food", "staff")]
    rows = pd.DataFrame(rows, columns=["text", "aspect", "label"])
    assert found_in(rows, ["aspect", "text"]) == ["text"]


def test_the_documents_of_a_conll_file_are_groups(cli):
    chance = random.Random(0)
    sentences = (f"{chance.choice(WORDS)} O\nAda B-PER\n{n} O\n\n" for n in range(120))
    text = "".join("-DOCSTART- O\n\n" * (n % 4 == 0) + lines for n, lines in enumerate(sentences))
    config = {"problem": "tagging", "inputs": ["text"], "target": "tags", "output": "run"}
    config |= {"data": {"train": write("a.conll", text)}, "training": {"epochs": 1}}
    assert '"-DOCSTART-" stay on one side' in cli("train", "--conf", write("m.json", config)).err
    assert "12 validation rows in 3 groups" in open("run/report.html").read()  # noqa: SIM115
    predicted = cli("predict", "--model", "run", "--data", "a.conll").out
    assert "DOCSTART" not in predicted


def test_by_default_the_score_is_that_of_new_documents(cli):
    table = write("rows.tsv", documents(200, 5).rename(columns={"number": "doc_id"}))
    trained = cli("train", "--data", table, "--target", "label", "--set", "template=linear")
    assert 'same "doc_id" stay on one side' in trained.err
    assert json.loads(trained.out)["valid"]["accuracy"] < 0.6
    assert stored("runs/rows")["config"]["data"]["group_by"] == ["doc_id"]
    flags = ["--set", "template=linear", "data.group_by=[]", "--force"]
    mixed = cli("train", "--data", table, "--target", "label", *flags)
    assert json.loads(mixed.out)["valid"]["accuracy"] > 0.85


def test_tune_says_which_groups_its_trials_keep_together(cli):
    config = write("m.json", task(documents().rename(columns={"number": "doc_id"})))
    assert 'same "doc_id" stay on one side' in cli("tune", "--conf", config, "--trials", 1).err


def test_sentences_of_real_paragraphs_validate_as_new_paragraphs_test(public_data):
    sides = {"train": [], "test": []}
    articles = json.loads(next((public_data / "xquad_en").glob("*.json")).read_bytes())["data"]
    for article in articles:
        for number, paragraph in enumerate(article["paragraphs"]):
            about = {"doc_id": f"{article['title']}-{number}", "topic": article["title"]}
            for text in re.split(r"(?<=[.!?]) +(?=[A-Z])", paragraph["context"]):
                sides["train" if number < 3 else "test"].append(about | {"text": text})
    config = {"problem": "classification", "inputs": ["text"], "target": "topic", "data": sides}
    metrics = LearningMachine(config | {"template": "linear"}).train()
    assert metrics["valid"]["accuracy"] == pytest.approx(metrics["test"]["accuracy"], abs=0.1)


def split_of(rows, **data):
    LearningMachine(task(rows, **data)).train()
    return Split.load(Path("run")).roles


def test_documents_are_held_out_although_a_repeated_line_links_most_of_them():
    rows = documents(100).rename(columns={"number": "doc_id"})
    datelines = rows[rows.doc_id < 60].drop_duplicates("doc_id").assign(text="London, Monday")
    rows = pd.concat([rows, datelines])
    is_held = split_of(rows) == VALID
    assert 0.08 < is_held.mean() < 0.12
    assert not set(rows.doc_id[is_held]) & set(rows.doc_id[~is_held])


def test_a_stock_phrase_in_every_thread_does_not_stop_threads_from_being_held_out():
    rows = documents(100).rename(columns={"number": "thread"})
    rows = pd.concat([rows, rows.drop_duplicates("thread").assign(text="thanks", label="a")])
    rows["is_held"] = split_of(rows) == VALID
    assert 0.05 < rows.is_held.mean() < 0.15
    assert rows.groupby("text").is_held.nunique().max() == 1
    assert rows[rows.text != "thanks"].groupby("thread").is_held.nunique().max() == 1


def test_the_documents_of_conll_2003_are_found(public_data):
    data = {"train": public_data / "conll2003" / "eng.train", "format": "conll"}
    keys = {"problem": "tagging", "data": data, "inputs": ["tokens"], "target": "tags"}
    assert with_data_findings(load_config(keys)).data.group_by == ["-DOCSTART-"]


def test_a_validation_file_that_shares_documents_with_train_is_told_of(caplog):
    rows = documents().rename(columns={"number": "doc_id"})
    split_of(rows[:400], valid=write("valid.tsv", rows[400:]))
    assert '80 of its rows have the same "doc_id" as a training row' in caplog.text
    caplog.clear()
    apart = task(rows[rows.doc_id < 50], valid=write("valid.tsv", rows[rows.doc_id >= 50]))
    LearningMachine(apart).train(force=True)
    assert "as a training row" not in caplog.text


@pytest.mark.parametrize("name", ["thread", "subject"])
def test_a_title_that_is_an_input_groups_its_rows(name):
    rows = documents()
    rows[name] = rows.pop("number").map("Re: order {} is late".format)
    rows["text"] += " and some more words"
    assert found_in(rows, inputs=[name, "text"]) == [name]
    unrelated = rows.assign(subject=list(rows[name][::-1]))
    assert found_in(unrelated[["subject", "text", "label"]], inputs=["subject", "text"]) == []
