"""No score comes from rows that the weights have learnt, nor from copies of them."""

import json
from pathlib import Path

import pandas as pd
import pytest

from learningmachine import LearningMachine, UserError
from learningmachine.model.model import Model
from learningmachine.storage.model_folder import load_model
from tests.dataset.test_split import task, twice_with_random_labels
from tests.support import config_for, sample, write

ROWS = twice_with_random_labels()[:300].drop(columns="query")
OLD, NEW = ROWS[:200], ROWS[200:]
SHOUTED = OLD.assign(text=OLD.text.str.upper())


def trained(output="run", rows=OLD, **data):
    config = task(rows, **{"hold_out": False} | data) | {"output": output}
    return LearningMachine(config).train()


def test_a_renamed_copy_of_the_training_file_gets_no_score(cli, refused):
    trained()
    copy = write("renamed.tsv", SHOUTED)
    assert "has all of these 200 rows too" in refused("test", "--model", "run", "--data", copy)
    kept = cli("test", "--model", "run", "--data", copy, "--json", "--set", "data.keep_seen=true")
    assert json.loads(kept.out)["accuracy"] > 0.9
    with pytest.raises(UserError, match="all of these 200 rows"):
        LearningMachine.load("run").evaluate(SHOUTED)
    assert LearningMachine.load("run").evaluate(SHOUTED, keep_seen=True)["accuracy"] > 0.9


@pytest.mark.parametrize("copy", ["run", "export", "small"])
def test_copies_are_left_out_and_counted(copy, cli):
    trained()
    mixed, new = write("mixed.tsv", pd.concat([SHOUTED, NEW])), write("new.tsv", NEW)
    if copy == "export":
        assert cli("export", "--model", "run", "--out", copy).status == 0
    if copy == "small":
        flags = ["--out", copy, "--data", mixed, "--tolerance", 1]
        assert "On 100 rows of" in cli("compress", "--model", "run", *flags).out
    tested = cli("test", "--model", copy, "--data", mixed)
    assert "leave out 200 of its 300 rows" in tested.err
    assert tested.out == cli("test", "--model", copy, "--data", new).out


def test_compare_leaves_out_what_either_model_has_learnt(cli, refused):
    trained("first", ROWS[:100])
    trained("second", ROWS[100:200])
    found = json.loads(
        cli("compare", "first", "second", "--data", write("a.tsv", ROWS), "--json").out
    )
    assert (found["rows"], found["left_out"]) == (100, 200)
    assert found["p_value"] > 0.05
    copy = write("renamed.tsv", ROWS[100:200])
    assert "all of these 100 rows" in refused("compare", "first", "second", "--data", copy)


def test_the_sets_of_a_run_lose_their_copies_of_training_rows():
    mixed = write("mixed.tsv", pd.concat([SHOUTED, NEW]))
    metrics = trained(valid=mixed, test=mixed, monitor={"more": mixed})
    expected = LearningMachine.load("run").evaluate(NEW)
    for scores in (metrics["valid"], metrics["test"], metrics["monitor"]["more"]):
        assert scores == pytest.approx(expected)


def test_the_training_file_as_test_file_gives_no_test_score():
    assert "test" not in trained(test=write("copy.tsv", OLD))
    assert "every row is a copy of a training row" in Path("run/train.log").read_text()


def test_a_blend_knows_the_rows_that_a_member_was_refit_on():
    config = task(OLD, test=write("mixed.tsv", ROWS))
    del config["template"]
    metrics = LearningMachine(config | {"training": {"epochs": 1}}).train()
    model = load_model(Path("run"))
    assert [len(Model.seen.func(member).learnt) for member in model.members] == [180, 200]
    assert metrics["test"] == pytest.approx(LearningMachine.load("run").evaluate(NEW))
    assert metrics["test"] == pytest.approx(LearningMachine.load("run").evaluate(ROWS))


def test_rows_that_differ_in_a_side_input_or_have_no_text_are_no_copies():
    rows = pd.concat([OLD, OLD[:5].assign(text="")]).assign(size=1)
    config = task(rows, hold_out=False) | {"inputs": {"text": {}, "size": {"type": "number"}}}
    (machine := LearningMachine(config)).train()
    assert machine.evaluate(OLD.assign(size=2))
    assert machine.evaluate(rows[-5:])


def test_a_student_does_not_learn_the_texts_that_score_it():
    trained("teacher", ROWS[:50])
    config = task(ROWS[50:150], test=write("new.tsv", NEW), unlabelled=write("all.tsv", ROWS[50:]))
    LearningMachine(config | {"training": {"teacher": {"model": "teacher"}}}).train()
    # 90 of train, again as unlabelled rows, and the 50 that are in no other set.
    assert "230 rows to train on" in Path("run/train.log").read_text()


def test_a_score_of_the_validation_rows_is_not_passed_off_as_a_test(cli):
    config = write("m.json", config_for("classification", rows=100, template="linear"))
    cli("train", "--conf", config)
    assert "no independent test" in cli("test", "--conf", config, "--data", "first_rows.tsv").err


def test_every_file_after_data_counts(cli):
    rows = sample("classification")[["text", "intent"]].drop_duplicates("text")
    files = [write(f"{start}.tsv", rows[start : start + 50]) for start in (0, 50, 100, 150)]
    flags = "--target", "intent", "--set", "template=linear", "--output", "run"
    assert "90 rows to train on" in cli("train", "--data", files[0], "--data", files[1], *flags).err
    predicted = cli("predict", "--model", "run", "--data", files[2], "--data", files[3])
    assert len(predicted.out.splitlines()) == 101
