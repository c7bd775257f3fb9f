"""Slips that a run could silently go along with."""

import pytest

from tests.support import config_for, sample, warnings_in, write


def test_predictions_do_not_replace_the_training_data(cli, refused):
    rows = write("train.tsv", sample("classification")[:40])
    config = write("m.json", config_for("classification", data={"train": rows}))
    cli("train", "--conf", config)
    command = ["predict", "--conf", config, "--data", write("new.tsv", "text\nhello\n")]
    assert "input of the command or its config" in refused(*command, "--out", rows)
    assert "Leave --format out" in refused(*command, "--out", "a.tsv", "--format", "jsonl")
    assert "CoNLL holds only" in refused(*command, "--out", "a.conll")
    assert "differ" not in cli(*command).err
    assert "these differ" in cli(*command, "--set", "target.multi_label=true").err


def test_conll_holds_no_entities(tagger, refused):
    rows = write("new.tsv", "text\nhello\n")
    command = ["predict", "--model", tagger, "--data", rows, "--format", "conll", "--entities"]
    assert "CoNLL holds only" in refused(*command)


@pytest.mark.parametrize(
    ("kind", "column", "hint"),
    [
        ("multi_label", "topics", "multi_label: true"),
        ("regression", "stars", "problem: regression"),
        ("classification", "command", "Is it the right column"),
        ("classification", "intent", None),
    ],
)
@pytest.mark.slow
def test_labels_that_may_not_be_classes(kind, column, hint, cli):
    config = write("m.json", config_for(kind, problem="classification", target=column))
    log = cli("train", "--conf", config, "--set", "training.max_steps=1").err
    assert hint in log if hint else not warnings_in(log)


def test_swapped_mrc_inputs(refused):
    config = write("m.json", config_for("mrc", inputs=["passage", "question"]))
    assert "Swap the inputs" in refused("train", "--conf", config)


def test_a_resumed_run_names_what_changed_and_why_it_ends(cli):
    config = write("m.json", config_for("classification", training={"patience": 1}, rows=20))
    cli("train", "--conf", config, "--set", "training.epochs=9", "training.optimizer.lr=0")
    log = cli("train", "--conf", config, "--resume", "--set", "training.epochs=9").err
    assert "training.optimizer.lr was 0, and is now 0.008." in log
    assert "the `patience` has run out" in log
    assert len(warnings_in(log)) == 1


@pytest.mark.parametrize(
    ("command", "advice"),
    [
        ("train --conf m.json --out run", 'no flag --out. Did you mean "--output"?'),
        ("predict --model run --output=a.tsv", 'no flag --output. Did you mean "--out"?'),
        ("zoo copy esim --output here", 'Did you mean "--out"?'),
        ("check --conf m.json --epochs 3", 'Choose from "--help", "--conf", "--set".'),
        ("check --conf m.json spare", "unrecognized arguments: spare"),
    ],
)
def test_an_unknown_flag_is_answered_with_those_of_its_command(command, advice, cli, capfd):
    with pytest.raises(SystemExit, match="2"):
        cli(*command.split())
    assert advice in capfd.readouterr().err
