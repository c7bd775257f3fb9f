"""Training on an LLM's answers, against a mock."""

import json
import os
import shlex
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from learningmachine import LearningMachine
from learningmachine.data.arrays import unit_rows
from learningmachine.dataset.split import Split
from learningmachine.teaching.selection import _greedy_cover
from tests.labelling.labeller import labelling
from tests.llm.support import INTENTS, LABELS, ROWS, config, logged, metrics, taught, truth
from tests.support import sample, stored, weight_bytes, write
from tests.tiny_models import tiny_model

PEOPLE = ROWS[["text", "intent"]]


def test_bare_texts_become_a_model_whose_figure_is_called_agreement(cli, llm):
    mock = llm()
    result = cli("train", "--conf", config(mock.url))
    assert result.status == 0, result.err
    assert result.err.index(mock.url) < result.err.index("to train on")
    assert len(mock.texts) == len(set(mock.texts)) == 60
    assert {row["text"]: row["intent"] for row in taught()}.items() <= INTENTS.items()
    request = mock.requests[0]
    assert (request["path"], request["model"]) == ("/v1/chat/completions", "teacher")
    schema = request["response_format"]["json_schema"]["schema"]
    assert schema["properties"] == {"label": {"type": "string", "enum": LABELS}}
    assert metrics()["valid"] == {} and metrics()["agreement"]["accuracy"] > 0.4
    assert "12 to validate" in result.err and "valid accuracy" not in result.err
    assert "That is agreement with the LLM, and no score" in Path("run/report.html").read_text()
    assert mock.url not in json.dumps(stored())
    new = PEOPLE[150:]
    assert LearningMachine.load("run").evaluate(new)["accuracy"] > 0.6
    assert len(mock.texts) == 60


def test_no_answer_is_paid_for_twice_and_threads_change_nothing(cli, refused, llm):
    mock = llm()
    cli("train", "--conf", config(mock.url))
    weights = weight_bytes()
    assert "already holds a run" in refused("train", "--conf", config(mock.url, 80))
    assert cli("train", "--conf", config(mock.url), "--force").status == 0
    assert (len(mock.texts), weight_bytes()) == (60, weights)
    cli("train", "--conf", config(mock.url, 80), "--force")
    assert len(mock.texts) == len(set(mock.texts)) == 80
    cli("train", "--conf", config(mock.url, llm={"concurrency": 1}, output="other"))
    assert weight_bytes("other") == weights


def test_answers_for_other_instructions_are_kept_but_not_used(cli, llm):
    mock = llm()
    for instructions, calls in (("Be brief.", 20), ("Be bold.", 40), ("Be brief.", 40)):
        path = config(mock.url, 20, llm={"instructions": instructions})
        assert cli("train", "--conf", path, "--force").status == 0
        assert len(mock.texts) == calls and len(taught()) == 20


def test_check_shows_the_prompt_and_sends_nothing(cli, llm):
    mock = llm()
    target = {"column": "intent", "labels": dict.fromkeys(LABELS) | {"music": "songs and bands"}}
    out = cli("check", "--conf", config(mock.url, 500, target=target)).out
    assert "- music: songs and bands" in out and f"150 calls to {mock.url}" in out
    assert not mock.requests and not Path("run").exists()


def test_peoples_rows_score_both_and_never_enter_the_prompt(cli, llm):
    mock = llm(lambda text: {"label": LABELS[0]} if len(text) % 4 == 0 else truth(text))
    parts = {"train": PEOPLE[:40], "valid": PEOPLE[30:70], "test": PEOPLE[70:110]}
    data = {name: write(f"{name}.tsv", rows) for name, rows in parts.items()}
    result = cli("train", "--conf", config(mock.url, 100, data=data, target="intent", rows=ROWS))
    assert result.status == 0, result.err
    shown = {
        m["content"] for r in mock.requests for m in r["messages"][1:-1] if m["role"] == "user"
    }
    assert len(shown) == 20 and shown <= set(PEOPLE.text[:30])
    assert {row["text"] for row in taught()}.isdisjoint(PEOPLE.text[:110])
    asked = [text for text in mock.texts if text in set(parts["test"].text)]
    right = [len(text) % 4 > 0 or INTENTS[text] == LABELS[0] for text in asked]
    scores = metrics()["llm"]["scores"]
    assert (scores["rows"], scores["llm"]) == (20, pytest.approx(np.mean(right)))
    rows = pd.DataFrame({"text": asked, "intent": map(INTENTS.get, asked)})
    assert scores["student"] == pytest.approx(
        LearningMachine.load("run").evaluate(rows)["accuracy"]
    )
    assert "agreement" not in metrics() and metrics()["valid"]["accuracy"]
    curve = json.loads(Path("run/report.json").read_text())["cascade"]["curve"]
    assert [curve[0][:2], curve[-1][:2]] == [[0, scores["student"]], [1, scores["llm"]]]


def test_enough_rows_of_people_validate_alone(cli, llm):
    many = pd.concat(PEOPLE[:110].assign(text=PEOPLE.text[:110] + end) for end in (" now", " ok"))
    mock = llm(lambda text: truth(text.removesuffix(" now").removesuffix(" ok")))
    data = {"train": write("train.tsv", many)}
    assert "22 to validate" in cli("train", "--conf", config(mock.url, data=data)).err
    scored = set(mock.texts) & set(many.text)
    shown = {m["content"] for request in mock.requests for m in request["messages"][1:-1]}
    assert metrics()["llm"]["scores"]["rows"] == len(scored) == 12 and scored.isdisjoint(shown)


def test_groups_stay_on_one_side(cli, llm):
    mock, rows = llm(), ROWS[:150].assign(customer=np.arange(150) // 3)
    data = {"group_by": "customer", "test": write("test.tsv", rows[:30:3])}
    path = config(mock.url, 200, data=data)
    write("texts.tsv", rows[["text", "customer"]])
    assert cli("train", "--conf", path).status == 0
    assert min(int(row["customer"]) for row in taught()) == 10
    sides = pd.DataFrame(taught()).assign(role=Split.load(Path("run")).roles)
    assert sides.role.nunique() == 2 and sides.groupby("customer").role.nunique().max() == 1


def test_the_users_reading_settings_do_not_apply_to_the_answers(cli, llm):
    mock = llm(lambda text: truth(text.removesuffix(" é")))
    path = config(mock.url, data={"encoding": "utf-16", "columns": ["text"], "format": "csv"})
    write("texts.tsv", "".join(f'"{text} é"\n' for text in ROWS.text[:80]).encode("utf-16"))
    assert cli("train", "--conf", path).status == 0
    assert len(cli("predict", "--conf", path, "--data", "texts.tsv").out.splitlines()) == 81


def test_several_labels(cli, llm):
    rows = sample("multi_label").drop_duplicates("review")
    topics = {
        text: sorted(filter(None, cell.split(",")))
        for text, cell in rows[["review", "topics"]].values
    }
    topics |= {text: [] for text in sorted(topics)[::5]}
    mock, labels = llm(lambda text: {"labels": topics[text]}), sorted(set().union(*topics.values()))
    target = {"column": "topics", "multi_label": True, "labels": labels}
    path = config(mock.url, 80, rows=rows.assign(text=rows.review), target=target)
    assert cli("train", "--conf", path).status == 0
    assert all(row["topics"] == topics[row["text"]] for row in taught()) and len(taught()) == 80
    answers = LearningMachine.load("run").predict(list(topics)[:9], ask_llm=mock.url, ask_below=1)
    assert list(answers.prediction) == [",".join(topics[text]) for text in answers.text]


def test_spans_in_chinese(cli, llm):
    names, places = (
        ["王明", "李华", "张伟", "刘洋", "陈静"],
        ["北京", "上海", "广州", "深圳", "杭州", "成都"],
    )
    quotes = {f"{n}昨天去了{p}。": [(n, "PER"), (p, "LOC")] for n in names for p in places}
    mock = llm(lambda text: {"spans": [{"text": q, "label": label} for q, label in quotes[text]]})
    keys = {"problem": "spans", "target": {"column": "entities", "labels": ["PER", "LOC"]}}
    keys |= {"template": "span_finder", "training": {"epochs": 1}}
    path = config(mock.url, 30, rows=pd.DataFrame({"text": list(quotes)}), **keys)
    result = cli("train", "--conf", path)
    assert result.status == 0, result.err
    assert [row["entities"] for row in taught()] == [[[0, 2, "PER"], [6, 8, "LOC"]]] * 30
    model, text = LearningMachine.load("run"), "王明昨天去了上海。"
    (spans,) = model.predict([text], ask_llm=mock.url, ask_below=1).prediction
    assert [(span["text"], span["label"]) for span in spans] == quotes[text]


@pytest.mark.slow
def test_auto_searches_on_the_answers_and_its_config_asks_for_none_again(
    cli, llm, forked_followers
):
    mock = llm()
    path = config(mock.url, auto={"seconds": 4, "pretrained": False})
    result = cli("train", "--conf", path)
    assert result.status == 0, result.err
    assert metrics()["agreement"] and not metrics()["valid"]
    assert cli("train", "--conf", "run/best.yaml").status == 0
    assert json.loads(Path("run-best/metrics.json").read_text())["validated_on"] == "llm"
    assert len(mock.texts) == 60


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ("llm.url=localhost:8080", "is no address"),
        ("llm.url=file:///etc/passwd", "is no address"),
        ("llm.url=http://me:secret@127.0.0.1/v1", "no password"),
        ("llm.max_calls=null", "max_calls"),
        ("data.unlabelled=null", "data.unlabelled"),
        ("data.test=absent.tsv", "there is no file"),
        ("data.hold_out=false", "folds would score"),
        ("targets.intent.labels=null", "needs the labels"),
        ("metrics=[acuracy]", "accuracy"),
        ("llm.log=texts.tsv", "no line of a log"),
    ],
)
def test_a_mistake_costs_no_call(refused, llm, change, message):
    mock = llm()
    said = refused("train", "--conf", config(mock.url), "--set", change)
    assert message in said and "secret" not in said and not mock.requests


def test_what_an_llm_cannot_teach_is_refused(refused, llm):
    url = llm().url
    assert "no regression" in refused(
        "train", "--conf", config(url, problem="regression", target="y")
    )
    assert "LLM's labels" in refused("train", "--conf", config(url), "--folds", 3)
    assert "only `train`" in refused("tune", "--conf", config(url))


def test_the_answers_are_as_private_as_the_texts(cli, llm):
    path = config(llm().url)
    os.chmod("texts.tsv", 0o600)
    cli("train", "--conf", path)
    assert not any(file.stat().st_mode & 0o077 for file in Path("run").glob("*.jsonl"))


def test_the_cover_is_that_of_plain_greedy_search():
    random = np.random.default_rng(0)
    vectors, weights = unit_rows(random.normal(size=(40, 5))), random.random(40)
    likeness, nearest, plain = vectors @ vectors.T, random.random(40) / 2, []
    best = nearest
    for _ in range(12):
        plain.append(int((np.maximum(best, likeness) @ weights).argmax()))
        best = np.maximum(best, likeness[plain[-1]])
    assert _greedy_cover(likeness, nearest.copy(), weights, 12) == plain


def test_a_person_checks_the_sample_and_the_run_gets_a_score(cli, llm):
    mock = llm(lambda text: {"label": LABELS[0]} if len(text) % 3 == 0 else truth(text))
    cli("train", "--conf", config(mock.url), "--set", "llm.max_calls=100", "llm.model=other")
    drawn = {line["text"]: line["answer"] for line in logged() if line["is_random"]}
    with labelling("--target", "intent", "--check-llm", "run") as page:
        rows = page.answer(lambda text: [INTENTS[text]], len(drawn))
        progress, command = page.learnt(), page.end()
    assert {row["text"]: row["guess"] for row in rows} == drawn
    share = np.mean([answer == [INTENTS[text]] for text, answer in drawn.items()])
    assert share == 17 / 20 and "85% (62% to 97%)" in progress["score"]  # Clopper and Pearson's
    assert cli(*shlex.split(command)[1:]).status == 0
    assert metrics()["llm"]["scores"]["llm"] == pytest.approx(share)
    assert metrics()["valid"] and len(mock.texts) == 100
    assert drawn.keys().isdisjoint(row["text"] for row in taught())


def test_few_shot_learns_no_unlabelled_row_of_a_scored_group(cli):
    rows = ROWS[:90].assign(customer=np.arange(90) // 3)
    data = {"train": write("a.tsv", rows[30:50]), "test": write("b.tsv", rows[:30:3])}
    data |= {"unlabelled": write("c.tsv", rows[["text", "customer"]]), "group_by": "customer"}
    keys = {"problem": "classification", "inputs": ["text"], "target": "intent", "data": data}
    path = write("m.json", keys | {"template": "few_shot"})
    result = cli("train", "--conf", path, "--set", f"architecture.vector.model={tiny_model()}")
    assert "learns from 40 unlabelled rows" in result.err


def test_with_nothing_to_hold_out_no_agreement_is_claimed(cli, llm):
    rows = ROWS.assign(customer=np.arange(len(ROWS)) % 10)
    data = {"train": write("a.tsv", rows[150:190]), "group_by": "customer"}
    path = config(llm().url, data=data)
    write("texts.tsv", rows[:150][["text", "customer"]])
    assert cli("train", "--conf", path).status == 0
    assert "agreement" not in metrics() and metrics()["validated_on"] == "train"
