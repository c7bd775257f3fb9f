"""Retrieval: BM25 and the metrics against oracles, the loss, and whole runs."""

import json
import math
import re
import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch

from learningmachine import LearningMachine, limits
from learningmachine.config.loader import load_config
from learningmachine.config.sections import InputSection
from learningmachine.data.arrays import unit_rows
from learningmachine.data.text.tokens import Tokens
from learningmachine.dataset.dataset import prepare
from learningmachine.dataset.setup import set_up
from learningmachine.layers.heads.retriever import Retriever
from learningmachine.layers.specs import Vector
from learningmachine.model.plan import plan_of
from learningmachine.problems import match_probability, retrieval
from learningmachine.problems.bm25 import BM25
from learningmachine.problems.metrics.metric import MetricCollection, metrics_for_kind
from learningmachine.problems.problem import Outcome
from tests.support import SAMPLES, history, read_tsv, stored, weight_bytes, write
from tests.tiny_models import tiny_model

PAIRS = read_tsv(SAMPLES / "faq.tsv")
FAQ = pd.DataFrame(
    {
        "id": ["7", "8", "9"],
        "answer": ["Refunds take five days.", "We ship to Norway.", "Reset your password here."],
        "link": ["=1+1", "", "/reset"],
    }
)
NO_QUESTIONS = ["asdf qwer", "", "???", "zzzz", "щфыва"]
BAG = [{"layer": "NGramBag", "dim": 16, "dropout": 0}]


def config(**keys):
    task = {"problem": "retrieval", "inputs": ["question"], "target": "answer", "output": "run"}
    return task | {"data": {"train": SAMPLES / "faq.tsv"}} | keys


def encoder(**options):
    return [{"layer": "Pretrained", "model": tiny_model(), **options}]


def indexed_faq(**keys):
    machine = LearningMachine(config(data={"candidates": write("faq.tsv", FAQ)}, **keys))
    return machine, machine.train()


def bm25_by_hand(texts, question):
    def fields(text):
        words = re.findall(r"\w+", text)
        runs = [f" {w} "[n : n + 4] for w in words for n in range(len(w) - 1)]
        return words, list(zip(words, words[1:])), runs  # noqa: B905, RUF007

    scores = np.zeros(len(texts))
    for field, weight in enumerate([1, 0.3, 0.5]):
        terms = [fields(text)[field] for text in texts]
        mean = np.mean(list(map(len, terms)))
        for term in set(fields(question)[field]):
            having = sum(term in own for own in terms)
            idf = math.log(1 + (len(texts) - having + 0.5) / (having + 0.5))
            for number, own in enumerate(terms):
                count, damping = own.count(term), 1.2 * (0.25 + 0.75 * len(own) / mean)
                scores[number] += weight * idf * count * 2.2 / (count + damping)
    return scores / math.sqrt(max(1, len(fields(question)[0])) * math.log(1 + len(texts)))


def test_bm25_is_the_formula_however_the_texts_are_chunked():
    texts, asked = list(PAIRS.answer.unique()), [*PAIRS.question[:9], "", "zzz ?"]
    chunks = (Tokens.from_texts(own, InputSection()) for own in (texts[:5], texts[5:]))
    index = BM25(chunks)
    scores = index.scores(index.terms(Tokens.from_texts(asked, InputSection())), np.arange(11))
    assert scores == pytest.approx(np.stack([bm25_by_hand(texts, own) for own in asked]), abs=1e-4)


def test_a_question_counts_once_even_if_its_answers_come_in_other_batches():
    board = MetricCollection(None, metrics_for_kind("retrieval"))
    for questions, ranks in ((["a", "b"], [3, 1]), (["a", "c"], [2, np.inf])):
        board.update(
            Outcome(ranks, ranks, groups=np.array(questions), ranks=np.array(ranks, float))
        )
    gain = (1 / math.log2(3) + 1 / 2) / (1 + 1 / math.log2(3))
    expected = {"mrr": 0.5, "recall_at_1": 1 / 3, "recall_at_10": 2 / 3, "ndcg": (gain + 1) / 3}
    assert {name: board.compute()[name] for name in expected} == pytest.approx(expected)


def test_a_right_answer_in_the_batch_is_no_negative():
    head, vectors = Retriever(None, Vector(2), temperature=1), torch.eye(2)
    same = vectors[[0, 0]]
    outputs = {"vector": same, "positive.vector": same, "candidates": vectors[[0, 0, 1, 1]]}
    labels = {"candidates": torch.tensor([5, 6, 7, 8])}
    losses = head.loss(outputs, labels | {"right": torch.tensor([[5, 6], [6, -1]])})["loss"]
    assert losses.tolist() == pytest.approx(
        [math.log(math.e + 2) - 1, math.log(2 * math.e + 2) - 1]
    )


def test_with_no_pairs_it_indexes_and_gives_the_other_columns(cli):
    machine, metrics = indexed_faq()
    assert metrics["valid"] == {}
    row = machine.predict([{"question": "how long do REFUNDS take?"}], top_k=9).iloc[0]
    assert list(row.index[1:5]) == ["prediction", "confidence", "prediction.id", "prediction.link"]
    assert (row["prediction.id"], row["prediction.link"]) == ("7", "=1+1")
    assert row.confidence + row.confidence_2 + row.confidence_3 == pytest.approx(1, abs=0.01)
    assert "prediction_4" not in row
    assert "no score" in Path("run/train.log").read_text()
    assert Path("run/train.log").read_text().count("The model stores") == 1
    assert "Refunds" not in Path("run/model/model.json").read_text()


@pytest.mark.parametrize("keys", [{}, {"target": {"column": "answer", "min_precision": 0.3}}])
def test_where_nothing_matches_there_is_no_answer(keys):
    candidates = write("faq.tsv", PAIRS[["answer"]].drop_duplicates().assign(link="/faq"))
    data = {"candidates": candidates} | ({"train": SAMPLES / "faq.tsv"} if keys else {})
    LearningMachine(config(data=data, **keys)).train()
    machine = LearningMachine.load("run")
    rows = machine.predict(NO_QUESTIONS, top_k=2)
    assert (rows.filter(regex="^prediction") == "").all(axis=None)
    assert (rows.filter(regex="^confidence") == 0).all(axis=None)
    if keys:
        assert not rows.accepted.any()
        assert machine.predict(PAIRS).accepted.any()
    first = pd.DataFrame({"question": NO_QUESTIONS, "answer": PAIRS.answer[0]})
    assert machine.evaluate(first)["mrr"] == 0


@pytest.mark.parametrize(
    ("answers", "fitting", "other_subject"),
    [
        (list(FAQ.answer), "do you ship to norway", "how do I get to the moon from here"),
        (
            [
                "Die Erstattung dauert fünf Tage.",
                "Wir liefern nach Norwegen.",
                "Das Passwort ändern",
            ],
            "Wie lange dauert die Erstattung?",
            "Wer hat das Spiel gestern gewonnen?",
        ),
        (
            ["退款需要五天时间。", "我们可以发货到挪威。", "请在这里重置密码。"],
            "怎么重置密码",
            "明天北京会下雨吗",
        ),
        (["Refunds take five days."], "how long do refunds take", "who won five medals in Paris"),
    ],
    ids=["english", "german", "chinese", "one candidate"],
)
def test_a_shared_word_gives_little_confidence(answers, fitting, other_subject):
    machine = LearningMachine(config(data={"candidates": pd.DataFrame({"answer": answers})}))
    machine.train()
    sure, unsure = machine.predict([fitting, other_subject]).confidence
    assert sure > 0.7
    assert unsure < 0.3


@pytest.mark.slow
def test_thousands_of_candidates_match_another_subject_little(public_data):
    banking = pd.read_csv(public_data / "banking77" / "train.csv").sample(frac=1, random_state=0)
    machine = LearningMachine(config(data={"candidates": banking[200:]}, target="text"))
    machine.train()
    requests = (public_data / "snips" / "test" / "seq.in").read_text().splitlines()
    assert (machine.predict(requests[:200]).confidence < 0.2).mean() > 0.95
    assert (machine.predict(list(banking.text[:200])).prediction != "").all()
    assert (machine.predict(NO_QUESTIONS).prediction == "").all()


def test_pairs_that_share_little_keep_their_confidence():
    topics = [f"t{number:02}" for number in range(20)]
    filler = "could somebody kindly tell us all that there is to know regarding"
    questions = [f"{filler} {topic} please, case {n}x" for n in range(3) for topic in topics]
    pairs = pd.DataFrame({"question": questions, "answer": topics * 3})
    LearningMachine(config(data={"train": pairs})).train()
    answers = LearningMachine.load("run").predict([*questions, "asdf qwer"])
    assert stored()["targets"]["answer"]["match_shift"] > 1
    assert list(answers.prediction) == [*pairs.answer, ""]
    assert answers.confidence[:-1].mean() > 0.85


@pytest.mark.parametrize("shared", [0, 3])
def test_an_encoder_matches_by_meaning_whatever_its_vectors_share(shared):
    random = np.random.default_rng(0)

    def encoded(meanings):
        return unit_rows(unit_rows(meanings) + shared * np.eye(1, 256))

    meanings = random.normal(size=(500, 256))
    candidates, nonsense = encoded(meanings), encoded(random.normal(size=(32, 256)))
    level = match_probability.nonsense_level(nonsense, candidates)

    def chances(questions):
        by_meaning = match_probability.closeness(
            (encoded(questions) @ candidates.T).max(axis=1), level
        )
        return match_probability.chance_of_a_match(np.zeros(len(questions)), by_meaning)

    assert chances(meanings + random.normal(size=meanings.shape)).min() > 0.9
    assert (chances(random.normal(size=meanings.shape)) == 0).mean() > 0.98


def test_other_candidates_need_no_training(cli):
    indexed_faq()
    write("more.csv", "answer,page\nWe ship to Norway.,2\nGift cards never expire.,3\n")
    rows = write("q.tsv", "question\tanswer\ndo gift cards expire\tGift  cards never expire.\n")
    before = cli("test", "--model", "run", "--data", rows, "--json")
    assert json.loads(before.out)["mrr"] == 0
    assert "not among the candidates" in before.err
    after = cli("test", "--model", "run", "--data", rows, "--json", "--candidates", "more.csv")
    assert json.loads(after.out)["mrr"] == 1
    found = cli("predict", "--model", "run", "--data", rows, "--candidates", "more.csv").out
    assert found.splitlines()[1].endswith("\t3")


def test_scores_are_of_the_order_that_predict_gives_in_any_chunks(monkeypatch):
    machine = LearningMachine(config())
    scores = machine.train()["valid"]
    ranked = machine.predict(PAIRS, top_k=100)
    order = ranked.filter(regex="^prediction").to_numpy()
    is_right = order == PAIRS.answer.to_numpy()[:, None]
    ranks = np.where(is_right.any(axis=1), is_right.argmax(axis=1) + 1, np.inf)
    assert scores["mrr"] == pytest.approx(np.mean(1 / ranks))
    monkeypatch.setattr(retrieval, "_CELLS_AT_ONCE", 50)
    assert machine.predict(PAIRS, top_k=100).equals(ranked)


def test_held_out_questions_are_grouped_and_negatives_are_wrong_answers(tmp_path):
    twice = pd.concat([PAIRS[:60], PAIRS[:60].assign(answer=lambda t: t.answer + " Thanks.")])
    own = load_config(config(data={"train": write("p.tsv", twice)}, architecture=BAG))
    data = prepare(set_up(plan_of(own)), tmp_path / "cache")
    held = [text for table in data.valid.tables() for text in table.cells("question")]
    assert len(held) == 2 * len(set(held)) == 12
    assert len(data.processor.problems["answer"].candidates) == twice.answer.nunique()
    labels = data.train.batch(np.arange(108)).labels["answer"]
    assert (labels["right"] == labels["positive"][:, None]).any(axis=1).all()
    assert not (labels["right"] == labels["negative"][:, None]).any()


@pytest.mark.slow
def test_an_encoder_learns_what_no_word_tells_and_resumes_alike():
    lexical = LearningMachine(config(output="bm25")).train()["valid"]["recall_at_1"]
    training = {"epochs": 8, "patience": None, "optimizer": {"lr": 0.02}}
    machine = LearningMachine(config(architecture=BAG, training=training))
    assert machine.train()["valid"]["recall_at_1"] > max(0.9, lexical)
    assert stored()["targets"]["answer"]["weights"] != [0.55, 22]
    assert LearningMachine.load("run").predict(PAIRS).equals(machine.predict(PAIRS))
    assert (LearningMachine.load("run").predict(NO_QUESTIONS).prediction == "").all()
    last = LearningMachine.load(next(Path("run/checkpoints").iterdir()))
    assert last.evaluate(PAIRS)["recall_at_1"] > 0.9
    LearningMachine(config(architecture=BAG, training=training | {"epochs": 2}, output="b")).train()
    LearningMachine(config(architecture=BAG, training=training, output="b")).train(resume=True)
    assert weight_bytes("b") == weight_bytes()


@pytest.mark.slow
def test_a_pretrained_encoder_is_validated_as_it_came_too():
    LearningMachine(config(architecture=encoder(), training={"max_steps": 2})).train()
    assert [line["step"] for line in history()] == [0, 2]


@pytest.mark.slow
@pytest.mark.parametrize("layers", [[], "encoder"])
def test_an_export_answers_alike_without_torch(cli, layers):
    machine, _ = indexed_faq(architecture=layers and encoder())
    assert cli("export", "--model", "run", "--out", "export").status == 0
    asked, others = write("q.tsv", PAIRS[["question"]][:8]), write("o.tsv", PAIRS[["answer"]][:9])
    code = "import sys; sys.modules['torch'] = None; import learningmachine.cli.main as m; m.main()"
    for flags in ([], ["--candidates", others]):
        arguments = ["predict", "--model", "export", "--data", asked, "--out", "a.jsonl", *flags]
        subprocess.run([sys.executable, "-c", code, *map(str, arguments)], check=True)
        ours, theirs = (
            pd.read_json("a.jsonl", lines=True),
            machine.predict(asked, candidates=others if flags else None),
        )
        assert list(ours.prediction) == list(theirs.prediction)
        assert list(ours.confidence) == pytest.approx(list(theirs.confidence), abs=1e-3)


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ({"data": {}}, 'add "candidates"'),
        ({"inputs": ["question", "other"]}, "reads one text"),
        ({"template": "linear"}, "cannot do retrieval"),
        ({"data": {"candidates": "faq.tsv"}, "architecture": BAG}, "only a pretrained encoder"),
        ({"data": {"candidates": "blank.tsv"}}, "holds no candidate"),
        ({"data": {"candidates": "faq.tsv"}, "target": "reply"}, 'no column "reply"'),
        ({"problem": "classification", "template": "bm25"}, "only retrieval can do with no layer"),
    ],
)
def test_mistakes(refused, keys, message):
    write("faq.tsv", FAQ)
    write("blank.tsv", "id\tanswer\n1\t \n")
    assert message in refused("train", "--conf", write("c.json", config(**keys)))


def test_limits_and_inputs_that_would_be_lost(refused, classifier, monkeypatch):
    indexed_faq()
    asking = ("predict", "--model", "run", "--data", write("q.tsv", "question\nhi\n"))
    assert "100 at most" in refused(*asking, "--top-k", 101)
    assert "an input" in refused(*asking, "--candidates", "faq.tsv", "--out", "faq.tsv")
    arguments = ("--model", classifier, "--data", "q.tsv", "--candidates", "faq.tsv")
    assert "for retrieval" in refused("predict", *arguments)
    monkeypatch.setattr(limits, "CANDIDATES", 2)
    assert "FAISS" in refused(*asking, "--candidates", "faq.tsv")
