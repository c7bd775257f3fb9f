import json
import os
import signal
import sqlite3
import subprocess
import sys
import time
from contextlib import closing, suppress
from pathlib import Path

import numpy as np
import pytest

from learningmachine.dataset.split import deal_folds
from learningmachine.search import cross_validation
from tests.forking import Forked
from tests.support import ROOT, config_for, plain_config, write

pytestmark = pytest.mark.slow


def poor(**tune):
    config = plain_config(rows=150, epochs=4, optimizer={"lr": 1e-6}) | {
        "metrics": ["ece", "accuracy"],
        "tune": tune,
    }
    config["training"]["best_metric"] = "loss"
    config["data"]["test"] = "absent.tsv"  # which a search must never open
    return write("c.json", config)


def test_a_search_improves_prunes_and_survives_failures(cli, refused):
    space = {
        "training.optimizer.lr": {"low": 1e-5, "high": 0.05, "log": True},
        "architecture.words.dim": [8, 16, 16, -1],
    }
    result = cli("tune", "--conf", poor(space=space, trials=14))
    found = json.loads(result.out)
    assert found["best"] < found["as_given"] / 2
    assert all(found["trials"].values())
    assert sum(found["trials"].values()) == 14
    assert sorted(path.name for path in Path("run/tune").glob("[!.]*")) == [
        "best.yaml",
        "cache",
        "study.db",
    ]
    again = cli("train", "--conf", found["config"], "--set", "data.test=null")
    assert json.loads(again.out)["valid"]["loss"] == found["best"]
    assert "--force" in refused("tune", "--conf", "c.json", "--set", "training.epochs=2")


@pytest.mark.parametrize(
    ("space", "words"),
    [
        ({"training.epoch": [1, 2]}, 'Did you mean "epochs"?'),
        ({"training.seed": [1, 2]}, "cannot be compared"),
        ({"training.lr_decay": {"low": 0, "high": 1, "log": True}}, "above 0"),
    ],
)
def test_a_bad_space_is_refused_at_once(refused, space, words):
    assert words in refused("tune", "--conf", poor(space=space))


def states():
    """Only a connection that may write can roll back what a killed worker left half done."""
    with (
        suppress(sqlite3.Error),
        closing(sqlite3.connect("file:run/tune/study.db?mode=rw", uri=True)) as study,
    ):
        return [state for (state,) in study.execute("select state from trials")]
    return []


def test_workers_share_a_study_and_it_outlives_a_kill(cli):
    command = [sys.executable, "-m", "learningmachine", "tune", "--conf", poor(), "--trials", "500"]
    options = {"env": os.environ | {"PYTHONPATH": str(ROOT)}, "stderr": subprocess.DEVNULL}
    workers = [Forked(command, **options) for _ in range(2)]
    try:
        while states().count("RUNNING") < 2 or "COMPLETE" not in states():
            assert all(worker.poll() is None for worker in workers)
            time.sleep(0.05)
    finally:
        for worker in workers:
            worker.send_signal(signal.SIGKILL)
            worker.wait()
    ended = len(states()) - states().count("RUNNING")
    result = cli("tune", "--conf", "c.json", "--trials", ended + 2)
    assert result.err.count("Trial ") == 2
    assert json.loads(result.out)["best"] > 0


def test_a_trial_that_the_time_budget_ends_counts_for_nothing(refused):
    endless = ["--set", "training.epochs=100000"]
    assert "allow more time" in refused("tune", "--conf", poor(seconds=3), *endless)
    assert "COMPLETE" not in states()


def test_each_unit_is_in_one_fold_and_each_class_in_all():
    units = np.arange(120) // 2
    folds = np.array([deal_folds(units % 3, units, 0, 4) == number for number in range(4)])
    assert (folds.sum(axis=0) == 1).all()
    assert (folds[:, ::2] == folds[:, 1::2]).all()
    assert all(np.bincount(units[fold] % 3).tolist() == [10, 10, 10] for fold in folds)


def test_cross_validation(cli, refused):
    path = write("c.json", plain_config(rows=60, epochs=2))
    result = cli("train", "--conf", path, "--folds", 3)
    assert result.err.count("40 rows to train on, 12 to validate, 20 to test") == 3
    summary = json.loads(result.out)
    losses = [fold["loss"] for fold in summary["folds"]]
    assert (summary["mean"]["loss"], summary["std"]["loss"]) == (
        np.mean(losses),
        np.std(losses, ddof=1),
    )
    assert json.loads(cli("train", "--conf", path, "--folds", 3, "--resume").out) == summary
    assert "2 to 20" in refused("train", "--conf", path, "--folds", 1)
    few = write("few.json", config_for("classification", rows=8, output="few"))
    assert "too few" in refused("train", "--conf", few, "--folds", 9)


class Killed(BaseException):
    pass


@pytest.mark.parametrize(
    "keys", [{"template": "linear"}, {"architecture": [{"layer": "Embedding"}]}]
)
def test_folds_that_replace_others_resume_as_the_new_ones(keys, cli, monkeypatch):
    def folds(rows, *flags):
        config = write("m.json", config_for("classification", rows=rows, **keys))
        return cli("train", "--conf", config, "--folds", 3, *flags).out

    def until_the_second_fold(config, *arguments, **options):
        if config.data.fold[0] == 2:
            raise Killed
        return train(config, *arguments, **options)

    expected, train = folds(90, "--output", "whole"), cross_validation.train
    assert folds(60) != expected
    with monkeypatch.context() as patched, pytest.raises(Killed):
        patched.setattr(cross_validation, "train", until_the_second_fold)
        folds(90, "--force")
    assert folds(90, "--resume") == expected
