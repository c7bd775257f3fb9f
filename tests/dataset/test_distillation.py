"""Learning from a teacher."""

import json
import random
import re
from pathlib import Path

import pandas as pd
import pytest
import torch

from learningmachine import LearningMachine
from learningmachine.layers.heads.losses import distillation_loss
from tests.dataset.test_split import random_text, task
from tests.support import SMALL_TAGGER, config_for, history, sample, trained, write

pytestmark = pytest.mark.slow


@pytest.mark.parametrize("kind", ["classification", "multi_label", "regression", "tagging"])
def test_a_student_with_unlabelled_rows_beats_itself_alone(kind, cli):
    # Just large enough for a size that is printed as 0.1 MB.
    bag = [{"layer": "NGramBag", "dim": 128, "characters": [], "dropout": 0.2}]
    words = [{"layer": "Embedding", "dim": 128}, *SMALL_TAGGER["architecture"][1:]]
    rows, keys = sample(kind), SMALL_TAGGER | {"architecture": words if kind == "tagging" else bag}
    held = {"valid": write("valid.tsv", rows[300:319]), "test": write("test.tsv", rows[340:])}
    rows = rows[~rows.iloc[:, 0].isin(rows.iloc[340:, 0])].loc[:299]  # no copy of a test row
    data = {"train": write("all.tsv", rows), **held}
    trained(kind, data=data, output="teacher", epochs=5, **keys)
    data = {"train": write("few.tsv", rows[:20]), **held}
    config = write("m.json", config_for(kind, data=data, epochs=5, **keys))
    alone = next(iter(LearningMachine(config).train()["test"].values()))
    more = write("more.tsv", rows[20:].iloc[:, :1])
    result = cli(
        "distill", "--teacher", "teacher", "--conf", config, "--unlabelled", more, "--force"
    )
    table = re.findall(r"(teacher|student) +(\S+) +(\S+) +(\S+)", result.out)
    for (_, score, size, speed), folder in zip(table, ["teacher", "run"], strict=True):
        own = next(iter(LearningMachine.load(folder).evaluate("test.tsv").values()))
        assert float(score) == pytest.approx(own, abs=1e-4)
        assert float(size) > 0 < float(speed)
    assert own < alone if kind == "regression" else own > alone


def test_the_soft_answers_alone_can_teach(classifier):
    rows = sample("classification")
    shuffled = rows.assign(intent=rows.intent.sample(frac=1, random_state=0).values)
    data = {"train": write("wrong.tsv", shuffled[19:]), "valid": write("right.tsv", rows[:19])}
    scores = []
    for weight in (0, 1):
        training = {"teacher": {"model": classifier, "weight": weight}}
        machine = trained("classification", data=data, training=training)
        scores.append(machine.evaluate(rows, keep_seen=True)["accuracy"])
    assert scores[0] < 0.6 < 0.95 < scores[1]


def test_the_divergence_is_least_at_the_teachers_probabilities():
    soft = torch.tensor([[0.7, 0.2, 0.1], [-1, -1, -1]])
    assert distillation_loss(soft[:1].log().expand(2, 3), soft, 3).tolist() == pytest.approx(
        [0, 0], abs=1e-5
    )
    expected = float((soft[0] * (3 * soft[0]).log()).sum())
    assert distillation_loss(torch.zeros(2, 3), soft, 1).tolist() == pytest.approx([expected, 0])


def test_what_cannot_be_taught(classifier, tagger, refused):
    def message(config, teacher=classifier):
        return refused("distill", "--teacher", teacher, "--conf", write("m.json", config))

    assert "Give them the same target" in message(config_for("tagging"))
    assert "mrc cannot be distilled" in message(config_for("mrc"))
    assert "no trained model here" in message(config_for("classification"), "nowhere")
    data = config_for("tagging")["data"] | {"unlabelled": write("u.tsv", "text\nit's so\n")}
    assert "only a teacher" in refused(
        "train", "--conf", write("m.json", config_for("tagging", data=data))
    )


def test_labels_that_the_teacher_does_not_know(classifier, cli, refused):
    def command(renamed):
        data = {"train": write("rows.tsv", rows.assign(intent=renamed))}
        config = write("m.json", config_for("classification", data=data))
        return "distill", "--teacher", classifier, "--conf", config

    rows = sample("classification")[:80]
    assert "Give both the same labels" in refused(*command("x_" + rows.intent))
    only_the_teacher = "--set", "training.teacher.weight=1", "training.epochs=8"
    warned = cli(*command(rows.intent.replace("alarm", "wake")), *only_the_teacher).err
    assert 'The teacher does not know "wake"' in warned
    predicted = LearningMachine.load("run").predict(rows[rows.intent == "alarm"])["prediction"]
    assert (predicted == "wake").mean() > 0.7


def test_with_no_other_set_the_held_out_rows_are_scored(classifier, cli):
    rows = sample("classification")[:100]
    rows.loc[:5, "intent"] = ""
    config = config_for("classification", data={"train": write("rows.tsv", rows)})
    result = cli("distill", "--teacher", classifier, "--conf", write("m.json", config))
    assert "accuracy on held-out rows" in result.out
    assert f"{history()[-1]['valid']['accuracy']:.4f}" in result.out.splitlines()[-1]
    assert "left out" not in result.err


def test_a_student_that_holds_no_rows_out_is_scored_on_train(classifier, cli):
    config = config_for("classification", rows=40)
    config["data"]["hold_out"] = False
    result = cli("distill", "--teacher", classifier, "--conf", write("m.json", config))
    assert "accuracy on train" in result.out


def test_a_teacher_may_read_columns_that_its_student_does_not(cli):
    inputs = {"review": {}, "shop": {"type": "category"}}
    trained("regression", inputs=inputs, output="teacher", rows=40)
    config = write("m.json", config_for("regression", rows=40))
    assert "held-out rows" in cli("distill", "--teacher", "teacher", "--conf", config).out


def test_an_export_can_teach(cli, classifier):
    assert cli("export", "--model", classifier, "--out", "export").status == 0
    student = write("student.json", config_for("classification"))
    result = cli("distill", "--teacher", "export", "--conf", student)
    assert [line.split()[0] for line in result.out.splitlines()[1:]] == ["teacher", "student"]


def test_a_student_is_not_validated_on_rows_that_its_teacher_has_learnt(cli):
    chance = random.Random(0)
    texts = [random_text(chance) for _ in range(300)]
    rows = pd.DataFrame({"text": texts, "label": chance.choices("abcd", k=300)})
    LearningMachine(
        task(rows) | {"output": "teacher", "training": {"solver": {"refit": True}}}
    ).train()
    alike = write("alike.tsv", pd.DataFrame({"text": [f"{text} too" for text in texts]}))
    config = write("m.json", task(rows) | {"training": {"seed": 5}})
    assert (
        cli("distill", "--teacher", "teacher", "--conf", config, "--unlabelled", alike).status == 0
    )
    assert json.loads(Path("run/metrics.json").read_bytes())["valid"]["accuracy"] < 0.5


def test_a_teacher_that_has_learnt_every_row_gets_no_score(cli):
    config = config_for("classification", rows=60, template="linear")
    config["data"]["hold_out"] = False
    LearningMachine(config | {"output": "teacher"}).train()
    result = cli("distill", "--teacher", "teacher", "--conf", write("m.json", config))
    assert "gets no score" in result.err
    assert re.search(r"teacher +nan", result.out)
