"""Checkpoints, and runs that are killed and resumed."""

import json
import os
import re
import resource
import signal
import time
from pathlib import Path

import pytest

from learningmachine import Callback, LearningMachine, UserError, model_zoo
from learningmachine.problems.classification import Classification
from tests.runs.comparison import SGD, assert_close, last_weights, watched
from tests.support import (
    HANG_SECONDS,
    KINDS,
    SAMPLES,
    checkpoints,
    config_for,
    history,
    plain_config,
    sample,
    start_training,
    steady_history,
    weight_bytes,
    weights,
    write,
)

pytestmark = pytest.mark.slow

# It acts on KILL="SIGNAL step N", or on KILL="SIGNAL rename N" just before the Nth rename.
KILLER = """
import os, signal, sys
from learningmachine import Callback, register_callback

@register_callback("Killer")
class Killer(Callback):
    def on_start(self, run):
        name, self.event, number = os.environ.get("KILL", "SIGKILL never 0").split()
        self.signal, self.number, self.renames = getattr(signal, name), int(number), 0
        if self.event == "rename":
            sys.addaudithook(self.audit)
    def audit(self, event, arguments):
        self.renames += event == "os.rename"
        if event == "os.rename" and self.renames == self.number:
            os.killpg(0, self.signal)
    def on_batch(self, run):
        if self.event == "step" and run.step == self.number:
            os.killpg(0, self.signal)
"""
DEMANDING = {
    "batch_size": 4,
    "accumulate": 2,
    "validate_every_steps": 5,
    "patience": 4,
    "scheduler": {"name": "ReduceLROnPlateau", "patience": 0, "threshold": 0.5},
    "groups": [{"pattern": "bias", "optimizer": SGD | {"lr": 0.01, "momentum": 0.9}}],
    "average_decay": 0.9,
    "checkpoints": {"every_steps": 3},
    "callbacks": ["Killer"],
    "device": "cpu",
}


def killable(kind, **training):
    data = {"train": write("train.tsv", sample(kind)[:70])}
    config = config_for(kind, epochs=3, data=data, training=DEMANDING | training)
    return write("m.json", config | {"plugins": [write("killer.py", KILLER)]})


def killed(config, kill, *arguments):
    process = start_training("--conf", config, *arguments, env=os.environ | {"KILL": kill})
    _, log = process.communicate(timeout=HANG_SECONDS)
    assert "Traceback" not in log
    return process.returncode


def assert_same_run(folder, other):
    assert steady_history(folder) == steady_history(other)
    assert weight_bytes(folder) == weight_bytes(other)
    assert_close(last_weights(folder), last_weights(other), 0)
    for name in ("metrics.json", "model/vocabularies.json"):
        assert Path(folder, name).read_text() == Path(other, name).read_text()


def steps(folder="run"):
    return [int(path.name.removeprefix("step-")) for path in checkpoints(folder)]


@pytest.mark.parametrize("kind", KINDS)
def test_a_run_that_is_killed_again_and_again_equals_an_unbroken_one(kind, cli):
    config = killable(kind)
    assert cli("train", "--conf", config, "--output", "whole").status == 0
    assert killed(config, "SIGKILL step 5") == -signal.SIGKILL
    assert steps() == [3]
    assert killed(config, "SIGKILL step 14", "--resume") == -signal.SIGKILL
    assert cli("train", "--conf", config, "--resume").status == 0
    assert_same_run("run", "whole")


@pytest.mark.parametrize(("name", "status"), [("SIGINT", 130), ("SIGTERM", 143)])
def test_a_signal_saves_first(name, status, cli):
    config = killable("tagging", workers=1)
    cli("train", "--conf", config, "--output", "whole")
    assert killed(config, f"{name} step 7") == status
    assert steps() == [7]
    cli("train", "--conf", config, "--resume")
    assert_same_run("run", "whole")


@pytest.mark.parametrize("rename", [8, 10, 15, 19])
def test_a_kill_between_two_writes_loses_nothing(rename, cli):
    config = killable("multi_label")
    cli("train", "--conf", config, "--output", "whole")
    assert killed(config, f"SIGKILL rename {rename}") == -signal.SIGKILL
    for folder in [*checkpoints(), *(["run"] if rename > 10 else [])]:
        assert len(LearningMachine.load(folder).predict("train.tsv")) == 70
    assert cli("train", "--conf", config, "--resume").status == 0
    assert_same_run("run", "whole")
    assert not list(Path("run").rglob("*.partial"))


@pytest.mark.parametrize("share_of_the_weights", [0.5, 1.5])
def test_a_full_disk_loses_nothing(share_of_the_weights, cli):
    config = write("m.json", config_for("classification", epochs=1))
    cli("train", "--conf", config)
    limit = int(len(weight_bytes()) * share_of_the_weights)
    process = start_training(
        *("--conf", config, "--resume", "--set", "training.epochs=2"),
        limits={resource.RLIMIT_FSIZE: limit},
    )
    _, log = process.communicate(timeout=HANG_SECONDS)
    assert process.returncode == 2
    assert re.search(r"error: \S+: .*File too large.* free space", log.splitlines()[-1])
    scores = LearningMachine.load("run").evaluate(sample("classification"), keep_seen=True)
    assert scores["accuracy"] > 0.5
    assert cli("train", "--conf", config, "--resume", "--set", "training.epochs=2").status == 0
    assert len(history()) == 2


def test_a_finished_run_can_be_extended_or_left_as_it_is():
    watched(epochs=4, lr_decay=0.5, output="whole")
    first = LearningMachine(plain_config(epochs=2, lr_decay=0.5)).train()
    assert LearningMachine(plain_config(epochs=2, lr_decay=0.5)).train(resume=True) == first
    LearningMachine(plain_config(epochs=4, lr_decay=0.5, device="auto")).train(resume=True)
    assert_same_run("run", "whole")


def test_a_run_that_ended_between_validations_is_extended_exactly():
    plateau = {"name": "ReduceLROnPlateau", "patience": 0, "threshold": 9}
    settings = {"epochs": 9, "scheduler": plateau}
    watched(max_steps=20, output="whole", **settings)
    watched(max_steps=4, **settings)
    for budget in (10, 10, 20):
        LearningMachine(plain_config(max_steps=budget, **settings)).train(resume=True)
    assert_same_run("run", "whole")


def test_a_change_deep_in_an_option_is_refused():
    def machine(loss):
        config = plain_config()
        head = {"layer": "Classifier", "loss": {"name": "Focal", **loss}}
        return LearningMachine(config | {"architecture": [{"layer": "NGramBag"}, head]})

    machine({}).train()
    with pytest.raises(UserError, match="loss: this has changed"):
        machine({"gamma": 9}).train(resume=True)


def test_the_patience_that_was_used_stays_used():
    settings = {"optimizer": SGD | {"lr": 0}, "patience": 3}
    watched(epochs=2, **settings)
    for _ in range(2):
        LearningMachine(plain_config(epochs=9, **settings)).train(resume=True)
        assert len(history()) == 4


def test_a_changed_rate_takes_effect():
    watched(optimizer=SGD)
    LearningMachine(plain_config(epochs=2, optimizer=SGD | {"lr": 0.1})).train(resume=True)
    assert [line["lr"] for line in history()] == [0.5, 0.1]


def test_a_named_checkpoint_rewinds_a_run_or_starts_a_branch():
    settings = {"checkpoints": {"keep_last": 9, "initial": True}}
    watched(epochs=2, output="short", **settings)
    watched(epochs=4, **settings)
    branch = LearningMachine(plain_config(epochs=4, output="branch", **settings))
    branch.train(resume=checkpoints()[0])
    assert_same_run("branch", "run")
    with pytest.raises(UserError, match="already holds a run"):
        branch.train(resume=checkpoints()[0])
    LearningMachine(plain_config(epochs=2, **settings)).train(resume="step-00000006")
    assert_same_run("run", "short")
    assert steps() == [0, 6, 12]


@pytest.mark.parametrize(
    ("keys", "expected"),
    [
        ({}, [30]),
        ({"keep_last": 3}, [18, 24, 30]),
        ({"every_epochs": 2, "keep_last": 9, "initial": True}, [0, 12, 24, 30]),
        ({"every_epochs": None, "every_steps": 13, "keep_last": 9}, [13, 26, 30]),
        ({"every_epochs": None}, []),
    ],
)
def test_which_checkpoints_are_kept(keys, expected):
    spy = watched(epochs=5, checkpoints=keys)
    assert steps() == expected
    for step, path in zip(expected, checkpoints(), strict=True):
        assert_close(weights(path), spy.weights[step], 0)


def test_the_best_checkpoints_are_kept():
    keys = {"best_metric": "loss", "best_direction": "max", "validate_every_steps": 4}
    watched(epochs=5, checkpoints={"keep_best": 2}, **keys)
    best = sorted(history(), key=lambda line: -line["valid"]["loss"])[:2]
    assert steps() == sorted({30, *(line["step"] for line in best)})
    assert len(steps()) == 3


def test_checkpoints_by_time(monkeypatch):
    class Clock(Callback):
        now = 0

        def on_batch(self, run):
            Clock.now += 10

    monkeypatch.setattr(time, "perf_counter", lambda: Clock.now)
    keys = {"every_epochs": None, "every_seconds": 20, "keep_last": 2, "keep_every_seconds": 70}
    LearningMachine(plain_config(epochs=3, checkpoints=keys)).train(callbacks=[Clock()])
    assert steps() == [7, 14, 16, 18]


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ("data.train=held.tsv", "data.train: these rows are not those"),
        ("data.valid=null", "data.valid: these rows are not those"),
        ("architecture.words.dim=5", "architecture.words.dim: this was 12 at the checkpoint"),
        ("inputs.text.lowercase=true", "lowercase: this was false"),
        ("training.seed=1", "training.seed: this was 0"),
        ("training.batch_size=4", "training.batch_size: this was 8"),
        ("training.optimizer.name=SGD", "the state of other optimizers"),
        ("training.groups=[{layers: words, freeze: true}]", "the state of other optimizers"),
        ("training.average_decay=0.9", "average_decay: this has changed"),
    ],
)
def test_a_changed_run_is_refused_and_left_as_it_was(change, message, cli, refused):
    config = write("m.json", plain_config())
    cli("train", "--conf", config)
    before = history()
    assert message in refused("train", "--conf", config, "--resume", "--set", change)
    assert (history(), steps()) == (before, [6])


@pytest.mark.parametrize("name", ["state.pt", "checkpoint.json", "weights.safetensors"])
@pytest.mark.parametrize("damage", ["missing", "cut"])
def test_a_damaged_checkpoint_is_refused(name, damage, cli, refused):
    config = write("m.json", plain_config())
    cli("train", "--conf", config)
    path = checkpoints()[0] / name
    path.unlink() if damage == "missing" else path.write_bytes(path.read_bytes()[:-40])
    assert f"{name}: this file is missing or damaged" in refused(
        "train", "--conf", config, "--resume"
    )


def test_resuming_never_starts_afresh(cli, refused):
    config = write("m.json", plain_config())
    assert "there is no checkpoint to resume" in refused("train", "--conf", config, "--resume")
    assert not Path("run").exists()
    cli("train", "--conf", config)
    assert 'Choose from "step-00000006"' in refused(
        "train", "--conf", config, "--resume", "step-0006"
    )


def test_a_later_format_is_refused(cli, refused):
    config = write("m.json", plain_config())
    cli("train", "--conf", config)
    path = checkpoints()[0] / "checkpoint.json"
    write(path, json.loads(path.read_text()) | {"format_version": 99})
    assert "Upgrade LearningMachine" in refused("train", "--conf", config, "--resume")


def test_force_removes_checkpoints_but_not_the_users_files():
    watched(epochs=2, checkpoints={"keep_last": 2})
    note = write(checkpoints()[1] / "note.txt", "mine")
    watched()
    assert list(note.parent.iterdir()) == [note]
    watched(epochs=2)
    assert note.read_text() == "mine"
    LearningMachine(plain_config()).train(resume=True)


def test_two_runs_cannot_share_a_folder():
    class Intruder(Callback):
        def on_start(self, run):
            with pytest.raises(UserError, match="another run is writing"):
                LearningMachine(plain_config()).train(force=True)

    LearningMachine(plain_config()).train(callbacks=[Intruder()])
    assert len(history()) == 1


def test_a_run_keeps_the_template_and_defaults_that_it_began_with(cli, monkeypatch):
    config = write("m.json", config_for("classification", epochs=2, rows=40))
    cli("train", "--conf", config, "--output", "whole")
    cli("train", "--conf", config, "--set", "training.epochs=1")
    later = model_zoo.find("ngram_bag").read_text()
    for old, new in [("dim: 64", "dim: 16"), ("lowercase: true", ""), ("auto", "7")]:
        assert old in later
        later = later.replace(old, new)
    monkeypatch.setattr(model_zoo, "find", lambda name: write("later.yaml", later))
    monkeypatch.setattr(Classification, "default_metrics", lambda self: ["mcc"])
    assert cli("train", "--conf", config, "--resume").status == 0
    assert steady_history() == steady_history("whole")
    assert weight_bytes("run") == weight_bytes("whole")
    assert Path("run/metrics.json").read_text() == Path("whole/metrics.json").read_text()
    assert "differ" not in cli("test", "--conf", config, "--data", SAMPLES / "requests.tsv").err
