"""Budgets, validation, stopping, and what can watch a run."""

import json
import re
import time
from pathlib import Path

import pytest
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

from learningmachine import Callback, LearningMachine, UserError
from learningmachine.fitters.gradient.early_stopping import EarlyStopping
from tests.runs.comparison import SGD, after, watched
from tests.support import KINDS, history, plain_config, sample, warnings_in, weight_bytes, write

FROZEN = {"name": "SGD", "lr": 0}


def places():
    return [(line["epoch"], line["step"]) for line in history()]


def log():
    return Path("run/train.log").read_text()


@pytest.mark.parametrize(
    ("settings", "expected"),
    [
        ({"epochs": 2}, [(1, 6), (2, 12)]),
        ({"epochs": 2, "validate_every_steps": 5}, [(1, 5), (2, 10), (2, 12)]),
        ({"epochs": 9, "max_steps": 8}, [(1, 6), (2, 8)]),
        ({"epochs": 2, "batches_per_epoch": 2}, [(1, 2), (2, 4)]),
        ({"epochs": 2, "batches_per_epoch": 10}, [(1, 10), (2, 20)]),
        ({"min_steps": 13}, [(1, 6), (2, 12), (3, 18)]),
        ({"min_steps": 999, "validate_every_steps": 99}, [(5, 30)]),
        ({"validate_first": True}, [(0, 0), (1, 6)]),
        ({"epochs": 9, "patience": 2, "optimizer": FROZEN}, [(1, 6), (2, 12), (3, 18)]),
    ],
)
@pytest.mark.slow
def test_when_it_validates_and_ends(settings, expected):
    watched(**settings)
    assert places() == expected


@pytest.mark.slow
def test_a_budget_lifts_the_default_epochs():
    config = plain_config(max_steps=25, batches_per_epoch=1)
    del config["training"]["epochs"]
    assert len(watched(config).losses) == 25


def test_a_time_budget_ends_with_a_validation():
    class Slow(Callback):
        def on_batch(self, run):
            time.sleep(0.2)

    LearningMachine(plain_config(epochs=None, max_seconds=0.1)).train(callbacks=[Slow()])
    assert places() == [(1, 1)]


@pytest.mark.slow
def test_the_length_of_an_epoch_and_workers_do_not_change_the_batches():
    usual = watched(epochs=3).losses
    assert watched(epochs=9, batches_per_epoch=2).losses == usual
    assert watched(batches_per_epoch=18, workers=2).losses == usual


@pytest.mark.slow
def test_the_evaluation_batch_size_is_used_and_changes_no_score():
    class Sizes(Callback):
        def on_start(self, run):
            self.seen = []
            run.network.register_forward_hook(self.note)

        def note(self, network, inputs, outputs):
            self.seen += [] if network.training else [len(outputs["intent"]["scores"])]

    usual = LearningMachine(plain_config()).train()
    small = LearningMachine(plain_config(eval_batch_size=5)).train(
        force=True, callbacks=[sizes := Sizes()]
    )
    assert sizes.seen[:3] == [5, 5, 2]  # and then the training rows, for novelty
    assert max(sizes.seen) == 5
    assert small["valid"] == pytest.approx(usual["valid"])


def test_only_a_strict_improvement_is_best():
    scores = [{"rmse": value, "loss": 1} for value in (3, 2, 2, float("nan"), 5)]
    assert [line["step"] for line in after(scores, EarlyStopping("rmse", False, 3)).ranked()] == [
        1,
        2,
        0,
        4,
        3,
    ]
    assert after(scores, EarlyStopping("rmse", False, 3)).should_stop
    assert not after(scores, EarlyStopping("rmse", True, 3)).should_stop


@pytest.mark.parametrize(("direction", "pick"), [(None, min), ("max", max)])
@pytest.mark.slow
def test_the_best_model_by_a_metrics_direction(direction, pick):
    machine = LearningMachine(plain_config("regression", epochs=4, best_direction=direction))
    best = machine.train()["valid"]["rmse"]
    assert best == pick(line["valid"]["rmse"] for line in history())
    assert LearningMachine.load("run").evaluate("held.tsv")["rmse"] == pytest.approx(best)


def test_the_best_metric_must_be_reported():
    with pytest.raises(UserError, match=r'best_metric: .* Did you mean "accuracy"'):
        watched(best_metric="acuracy")


@pytest.mark.slow
def test_with_nothing_held_out_train_picks_the_best():
    config = plain_config()
    config["data"] = {"train": "few.tsv", "hold_out": False}
    machine = LearningMachine(config)
    metrics = machine.train()
    assert (metrics["validated_on"], metrics["valid"]) == ("train", {})
    assert metrics["train"] == pytest.approx(machine.evaluate("few.tsv", keep_seen=True))


@pytest.mark.slow
def test_monitored_sets_and_test_at_each_best():
    config = plain_config(epochs=2, optimizer=FROZEN, test_each_best=True)
    test = write("test.tsv", sample("classification")[45:90])
    config["data"] |= {"test": test, "monitor": {"a/b": "held.tsv"}}
    metrics = LearningMachine(config).train()
    first, second = history()
    assert first["monitor"] == metrics["monitor"] == {"a/b": first["valid"]}
    assert first["test"] == metrics["test"] != first["valid"]
    assert "test" not in second
    assert first["examples_per_second"] > 0
    assert 0.05 < first["peak_memory_gb"] < 50


def test_reports_cover_the_steps_since_the_last():
    losses = watched(rows=48, log_every_steps=2).losses
    reported = map(float, re.findall(r"examples/s .* loss (\S+)", log()))
    means = [(losses[n] + losses[n + 1]) / 2 for n in (0, 2, 4)]
    assert list(reported) == pytest.approx(means, abs=1e-4)


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.slow
def test_samples_are_logged_and_change_nothing(kind):
    watched(kind=kind, epochs=3, output="quiet")
    watched(kind=kind, epochs=3, sample_every_epochs=2)
    assert len(re.findall(r'Sample: .* prediction "', log())) == 3
    assert weight_bytes() == weight_bytes("quiet")


def test_a_callback_from_a_plugin_hears_everything_and_can_stop_the_run(cli):
    plugin = """
from learningmachine import Callback, register_callback

@register_callback("Diary")
class Diary(Callback):
    def __init__(self, *, last_step: int):
        self.last_step, self.events = last_step, []
    def on_start(self, run):
        self.events.append("start")
    def on_batch(self, run):
        self.events.append(run.step)
        if run.step == self.last_step:
            run.stop()
    def on_validation(self, run):
        self.events.append(list(run.valid)[0])
    def on_epoch(self, run):
        self.events.append(f"epoch {run.epoch}")
    def on_end(self, run):
        (run.folder / "diary").write_text(" ".join(map(str, self.events)))
"""
    config = plain_config(epochs=9, rows=16, callbacks=[{"name": "Diary", "last_step": 3}])
    result = cli("train", "--conf", write("m.json", config | {"plugins": [write("p.py", plugin)]}))
    assert Path("run/diary").read_text() == "start 1 2 accuracy epoch 1 3 accuracy"
    assert json.loads(result.out)["valid"]


@pytest.mark.slow
def test_tensorboard():
    watched(optimizer=SGD, epochs=2, tensorboard=True, histogram_every_steps=4, log_every_steps=3)
    spy = watched(optimizer=SGD, tensorboard=True, histogram_every_steps=4, log_every_steps=3)
    events = EventAccumulator("run/tensorboard", {"scalars": 0, "histograms": 0}).Reload()

    def values(tag):
        return [event.value for event in events.Scalars(tag)]

    assert values("valid/loss") == pytest.approx([history()[0]["valid"]["loss"]])
    assert values("lr/main") == [0.5] * 6
    assert len(values("train/accuracy")) == 2
    norms = [2 * float(spy.change(step).norm()) for step in range(1, 7)]
    assert values("step/gradient_norm") == pytest.approx(norms, rel=1e-3)
    for tag in ("parameters/words.table.weight", "activations/encoder"):
        assert [event.step for event in events.Histograms(tag)] == [4]


@pytest.mark.parametrize(
    ("options", "checks", "warned"),
    [
        ({"activation": None}, True, True),
        ({"activation": None}, False, False),
        ({"activation": "Tanh"}, True, False),
        ({"activation": None, "bias": False}, True, False),
    ],
)
def test_a_bias_before_batch_normalisation(options, checks, warned):
    config = plain_config(first_batch_checks=checks)
    dense = [{"layer": "Linear", "dim": 5, **options}, {"layer": "Norm", "kind": "batch"}]
    watched(config | {"architecture": config["architecture"] + dense})
    assert ('bias" feeds straight into batch normalisation' in log()) == warned
    assert len(warnings_in(log())) == warned


def test_a_parameter_with_no_gradient():
    plugin = """
import torch
from learningmachine import Layer, Seq, register_layer

@register_layer("Forgetful")
class Forgetful(Layer):
    def __init__(self, x: Seq, /):
        super().__init__(x)
        self.spare = torch.nn.Parameter(torch.ones(2))
    def forward(self, x):
        return x
"""
    config = plain_config()
    config["architecture"] = [*config["architecture"], {"layer": "Forgetful"}]
    watched(config | {"plugins": [write("p.py", plugin)]})
    assert 'no gradient to "forgetful.spare", so' in log()


@pytest.mark.parametrize(
    ("step", "fault"), [(8, "the loss is not .* 9"), (12, "weights are .* 12")]
)
@pytest.mark.slow
def test_a_diverging_run_names_the_step_and_keeps_the_best_model(step, fault):
    class Poison(Callback):
        def on_batch(self, run):
            if run.step == step:
                next(run.network.parameters()).data.fill_(float("nan"))

    with pytest.raises(UserError, match=fault):
        LearningMachine(plain_config(epochs=3)).train(callbacks=[Poison()])
    scores = LearningMachine.load("run").evaluate(sample("classification")[-12:])
    assert [scores] == [pytest.approx(line["valid"]) for line in history()]
    LearningMachine(plain_config(epochs=3)).train(resume=True)
    assert places() == [(1, 6), (2, 12), (3, 18)]
