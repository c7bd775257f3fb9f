"""The random sample that scores the page's model."""

import json
import shlex
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from scipy import stats

from learningmachine.config.loader import load_config
from learningmachine.config.sections import DataSection
from learningmachine.data.task import Task
from learningmachine.labelling.active_learning import ActiveLearner, Request
from learningmachine.labelling.journal import Journal
from learningmachine.labelling.pool import Pool
from learningmachine.labelling.sample import group_columns_of
from learningmachine.labelling.session import Session
from tests.labelling.labeller import labelling, logged
from tests.support import read_tsv, write

TASK = Task("classes", "tag", "text")


def documents(count=60, size=10):
    """Return texts whose label shows only in their document's word, so new ones are guesswork."""
    tags = np.random.default_rng(0).choice(list("abcd"), count)
    rows = [(d, f"about topic{d}x line{n}", tags[d]) for d in range(count) for n in range(size)]
    return pd.DataFrame(rows, columns=["doc_id", "text", "tag"])


def session_of(rows, task=TASK, **settings):
    """Return a session as `label` starts it, on the log of any earlier one."""
    path, journal = write("texts.tsv", rows), Journal(Path("log.jsonl"))
    columns = group_columns_of(path, DataSection(**settings), task, journal)
    journal.begin(task)
    session = Session(Pool(path, DataSection(group_by=columns), task), journal, {})
    session.add_starting_labels(["a"])
    return session


def answer(session, count):
    for _ in range(count):
        action = {"id": str(len(session.journal.events)), "tab": "a", "do": "answer"}
        session.act(action | {"key": session.view("a")["row"]["key"], "answer": ["a"]})


def sides(session):
    """Return the texts that the model may learn or ask for, and those of the sample."""
    request = session.request()
    learnt = {text for text, _ in [*request.from_table, *request.answered]}
    held = {session.pool.texts[key] for key in session.sample.random}
    return learnt | set(request.unlabelled.values()), held | {text for text, _ in request.tests}


@pytest.mark.slow
def test_the_score_is_for_new_documents_on_the_page_and_in_training(cli):
    rows = documents()
    truth = dict(zip(rows.text, rows.tag, strict=True))
    write("texts.tsv", rows.assign(tag=rows.tag.where(rows.index % 10 == 0, "")))
    with labelling() as server:
        server.answer(lambda text: [truth[text]], 140)
        score = server.learnt()["score"]
        command = server.end()
    assert "on 20 random texts" in score and float(score.split()[4].rstrip("%")) < 60
    assert [event["columns"] for event in logged("group")] == [["doc_id"]]
    out, tests = read_tsv("texts.tag.tsv"), read_tsv("texts.tag.test.tsv")
    assert set(out.doc_id[~out.text.isin(tests.text)]).isdisjoint(tests.doc_id)
    assert "data.group_by=" in command
    trained = cli(*shlex.split(command)[1:], "template=linear")
    assert json.loads(trained.out)["test"]["accuracy"] < 0.6


@pytest.mark.parametrize(("column", "settings"), [("doc_id", {}), ("topic", {"group_by": "topic"})])
def test_no_group_is_on_both_sides(column, settings):
    rows = documents().drop(columns="tag").rename(columns={"doc_id": column})
    learnt, held = sides(session_of(rows, **settings))
    groups = dict(zip(rows.text, rows[column], strict=True))
    assert held and {groups[text] for text in learnt}.isdisjoint(map(groups.get, held))


def test_copies_in_capitals_stay_together_also_for_spans():
    texts = documents()[["text"]]
    rows = pd.concat([texts, texts.map(str.upper)])
    learnt, held = sides(session_of(rows, Task("spans", "tag", "text")))
    assert 0.1 < len(held) / len(rows) < 0.2
    assert {text.lower() for text in learnt}.isdisjoint(text.lower() for text in held)


@pytest.mark.parametrize("columns", [["text"], ["doc_id", "text"]])
def test_a_text_keeps_its_side_when_the_table_changes(columns):
    rows = documents(120)[columns]
    learnt, held = sides(session_of(rows[:600]))
    later_learnt, later_held = sides(session_of(rows[::-2]))
    assert learnt.isdisjoint(later_held) and held.isdisjoint(later_learnt) and held & later_held


def test_answers_keep_their_group_on_their_side_when_the_rows_are_grouped_anew():
    rows = documents().drop(columns="tag")
    answer(first := session_of(rows, group_by=[]), 70)
    again = session_of(rows, group_by="doc_id")
    learnt, held = sides(again)
    assert {text.split()[1] for text in learnt}.isdisjoint(text.split()[1] for text in held)
    assert again.tests and again.tests.keys() <= first.tests.keys()


def test_a_log_of_format_3_keeps_its_sample():
    rows = documents().drop(columns="tag")
    drawn = {text for text in rows.text if int(TASK.key_of(text), 16) % 7 == 0}  # as it drew them
    lines = [{"format_version": 3, **vars(TASK)}] + [
        {"id": text, "do": "answer", "key": TASK.key_of(text), "text": text, "answer": ["a"]}
        | {"random": text in drawn}
        for text in rows.text[:100]
    ]
    write("log.jsonl", "".join(f"{json.dumps(line)}\n" for line in lines))
    assert sides(session_of(rows)) == (set(rows.text) - drawn, drawn)


def test_a_few_groups_still_give_a_sample():
    for start in range(0, 70, 7):
        rows = documents(70)[10 * start : 10 * (start + 7)].drop(columns="tag")
        assert all(sides(session_of(rows)))


def test_the_interval_counts_groups():
    keys = {"data": {}, "inputs": ["text"], "problem": "classification", "template": "linear"}
    config = load_config(keys | {"target": {"column": "label", "labels": ["a", "b"]}})
    learning, answered = ActiveLearner([config], "classes"), [("sun", ["a"]), ("fog", ["b"])]
    tests = [("sun", ["a"])] * 36 + [("sun", ["b"])] * 4
    for size in (1, 4):
        request = Request(["a", "b"], [], answered * 3, tests, {}, np.arange(40) // size)
        exact = stats.binomtest(36 // size, 40 // size).proportion_ci()
        assert learning.reply_to(request).interval == pytest.approx(exact, abs=0.01)


def test_a_group_column_that_is_not_there_is_refused(refused):
    write("texts.tsv", documents())
    flags = ("--target", "tag", "--port", 0, "--set", "data.group_by=docid")
    assert 'Did you mean "doc_id"' in refused("label", "texts.tsv", *flags)
