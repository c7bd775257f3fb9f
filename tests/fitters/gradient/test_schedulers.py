"""The rate and the momentum of each step."""

import math

import pytest
import torch

from learningmachine import LearningMachine, UserError
from learningmachine.config.loader import load_config
from learningmachine.config.training_section import MomentumSchedule
from learningmachine.fitters.gradient.schedulers import MomentumTriangle
from learningmachine.registry import SCHEDULERS
from tests.runs.comparison import SGD, watched
from tests.support import config_for, history, plain_config

FROM_TORCH = {
    "StepLR": {"step_size": 2},
    "MultiStepLR": {"milestones": [1, 3]},
    "ConstantLR": {"total_iters": 2},
    "LinearLR": {},
    "ExponentialLR": {"gamma": 0.5},
    "CosineAnnealingLR": {"T_max": 4},
    "CosineAnnealingWarmRestarts": {"T_0": 2},
    "PolynomialLR": {},
    "CyclicLR": {"base_lr": 0.1, "max_lr": 1, "step_size_up": 3},
    "OneCycleLR": {"max_lr": 1},
}
OURS = [
    ({"name": "Noam", "warmup": 4}, [0.25, 0.5, 0.75, 1, *((4 / n) ** 0.5 for n in range(5, 9))]),
    ({"name": "Noam", "warmup": 1, "model_size": 16}, [n**-0.5 / 4 for n in range(1, 9)]),
    ({"name": "WarmupLinear", "warmup": 0.5}, [0.25, 0.5, 0.75, 1, 1, 0.75, 0.5, 0.25]),
    (
        {"name": "WarmupCosine", "warmup": 2, "final_share": 0.2},
        [0.5, 1, *(0.6 + 0.4 * math.cos(math.pi * n / 6) for n in range(6))],
    ),
    (
        {"name": "StepDecay", "start": 3, "every": 2, "minimum_lr": 0.1},
        [1, 1, 1, 0.5, 0.5, 0.25, 0.25, 0.2],
    ),
]
REFUSED = ["LambdaLR", "MultiplicativeLR", "SequentialLR", "ChainedScheduler"]


def rates(**settings):
    return watched(**{"optimizer": SGD, "epochs": 4, "batches_per_epoch": 2} | settings).rates


def test_every_scheduler_has_a_case():
    cases = {*FROM_TORCH, *REFUSED, *(keys["name"] for keys, _ in OURS), "ReduceLROnPlateau"}
    assert set(SCHEDULERS) == cases


@pytest.mark.parametrize("name", FROM_TORCH)
def test_torchs_schedulers_give_torchs_rates(name):
    optimizer = torch.optim.SGD([torch.nn.Parameter(torch.zeros(1))], lr=0.5)
    length = {"total_steps": 8} if name == "OneCycleLR" else {}
    scheduler = getattr(torch.optim.lr_scheduler, name)(optimizer, **FROM_TORCH[name], **length)
    expected = []
    for step in range(1, 9):
        expected.append(optimizer.param_groups[0]["lr"])
        optimizer.step()
        if step % 2 == 0 or "Cycl" in name:
            scheduler.step()
    assert rates(scheduler={"name": name, **FROM_TORCH[name]}) == pytest.approx(expected)


@pytest.mark.parametrize(("keys", "shares"), OURS)
def test_our_schedulers(keys, shares):
    assert rates(scheduler=keys) == pytest.approx([0.5 * share for share in shares])


def test_the_decay_starts_late_and_stops_at_the_minimum():
    decayed = rates(lr_decay=0.5, epoch_start_lr_decay=2, minimum_lr=0.2)
    assert decayed == pytest.approx([0.5] * 4 + [0.25] * 2 + [0.2] * 2)


@pytest.mark.parametrize(("direction", "last"), [("min", 0.05), ("max", 0.05 / 4)])
@pytest.mark.slow
def test_the_plateau_follows_the_best_metric_and_its_direction(direction, last):
    plateau = {"name": "ReduceLROnPlateau", "patience": 0, "factor": 0.5, "threshold": 0}
    settings = {"scheduler": plateau, "best_metric": "loss", "best_direction": direction}
    config = plain_config(optimizer=SGD | {"lr": 0.05}, batch_size=45, epochs=4, **settings)
    config["data"]["valid"] = config["data"]["train"]
    assert watched(config).rates[-1] == pytest.approx(last)
    losses = [line["valid"]["loss"] for line in history()]
    assert losses == sorted(losses, reverse=True)


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        *(({"scheduler": {"name": name}}, "cannot be driven from a config") for name in REFUSED),
        ({"scheduler": {"name": "StepLR"}}, 'add the key "step_size"'),
        ({"scheduler": {"name": "StepLR", "step_size": 0}}, "scheduler: it cannot run"),
        ({"scheduler": {"name": "LinearLR", "start_factor": 2}}, "scheduler: LinearLR: Starting"),
        ({"scheduler": {"name": "Noam"}, "lr_decay": 0.9}, "both set the rate"),
        ({"scheduler": {"name": "ReduceLROnPlateau", "interval": "step"}}, "counts validations"),
        (
            {"scheduler": {"name": "WarmupLinear", "warmup": 9}, "epochs": None, "max_seconds": 5},
            "as shares",
        ),
        ({"optimizer": SGD, "momentum_schedule": {"fall": 1, "rise": 1}}, "has no momentum"),
    ],
)
def test_schedules_are_checked_when_the_config_loads(settings, message):
    with pytest.raises(UserError, match=message):
        LearningMachine(plain_config(**settings))


def test_a_scheduler_takes_the_place_of_a_templates_decay():
    assert load_config(config_for("tagging")).training.lr_decay < 1
    own = config_for("tagging", training={"scheduler": {"name": "Noam"}})
    assert load_config(own).training.lr_decay == 1


def test_the_momentum_falls_rises_and_holds():
    optimizer = torch.optim.Adam([torch.nn.Parameter(torch.zeros(1))], betas=(0.8, 0.99))
    triangle, found = MomentumTriangle(optimizer, MomentumSchedule(fall=2, rise=3, ratio=4)), []
    for epoch in range(7):
        triangle.follow(100 * epoch, epoch, [], seconds=0)
        found.append(optimizer.param_groups[0]["betas"][0])
    assert found == pytest.approx([0.8, 0.5, 0.2, 0.4, 0.6, 0.8, 0.8])


def test_the_momentum_schedule_reaches_the_optimizer():
    schedule = {"fall": 1, "rise": 1, "ratio": 1e9, "interval": "step"}
    none = watched(optimizer=SGD)
    spy = watched(optimizer=SGD | {"momentum": 0.9}, momentum_schedule=schedule)
    torch.testing.assert_close(spy.change(2), none.change(2))
    torch.testing.assert_close(spy.change(3), none.change(3) + 0.9 * spy.change(2))
