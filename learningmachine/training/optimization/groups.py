"""Which parameters train, under which optimizer and schedule."""

import re
from dataclasses import dataclass
from typing import Any

import torch
from torch import nn
from torch.optim import Optimizer

from learningmachine.config.config import Config
from learningmachine.config.document import KeyPath
from learningmachine.config.training import Group, Selection
from learningmachine.errors import UserError, listed, located, quoted, suggest
from learningmachine.network.network import Network
from learningmachine.options import as_list
from learningmachine.registry import OPTIMIZERS
from learningmachine.training.optimization.schedule import Course, MomentumTriangle, RateSchedule

MAIN = "main"
_TRIED_TICKS = 3

Named = dict[str, nn.Parameter]


@dataclass(frozen=True)
class Drive:
    """An optimizer, the names of its parameters, and its schedules."""

    optimizer: Optimizer
    names: list[str]
    schedules: list[RateSchedule | MomentumTriangle]


def selected(network: Network, keys: Selection) -> Named:
    """The parameters of some layers that fit a pattern."""
    named, owners = network.named_weights(), {node.id: node.owner for node in network.nodes}
    if keys.layers:
        for layer in as_list(keys.layers):
            if layer not in owners:
                raise UserError(f"there is no layer {quoted(layer)}. {suggest(layer, owners)}")
        prefixes = tuple(f"{owners[layer]}." for layer in as_list(keys.layers))
        named = {name: p for name, p in named.items() if name.startswith(prefixes)}
        if not named:
            raise UserError(
                f"{listed(as_list(keys.layers))} has no parameters. Name another layer."
            )
    chosen = {name: p for name, p in named.items() if re.search(keys.pattern or "", name)}
    if not chosen:
        raise UserError(
            f"the pattern {quoted(keys.pattern)} matches no parameter. They are {listed(named)}."
        )
    return chosen


def drives_of(network: Network, config: Config, course: Course) -> dict[str, Drive]:
    """Freeze the frozen groups. Give each other group a drive, and the rest the first one."""
    rest = {name: p for name, p in network.named_weights().items() if p.requires_grad}
    drives = {}
    for number, group in enumerate(config.training.groups):
        with located(config.where("training", "groups", number)):
            own = {name: rest.pop(name) for name in selected(network, group) if name in rest}
            if not own:
                raise UserError(
                    "its parameters are frozen, or earlier groups take them. Move it up."
                )
        if group.freeze:
            for parameter in own.values():
                parameter.requires_grad_(False)
        else:
            drives[f"group_{number}"] = _drive(own, config, number, course)
    if not rest and not drives:
        where = config.where("training", "groups")
        raise UserError(f"{where}: every parameter is frozen. Leave some to train.")
    return ({MAIN: _drive(rest, config, None, course)} if rest else {}) | drives


def try_out_settings(config: Config) -> None:
    """Let torch check each optimizer's and scheduler's arguments, before any slow work."""
    settings = config.training
    course = Course(
        1000 if settings.epochs or settings.max_steps else None,
        10,
        "loss",
        False,
        settings.max_seconds,
    )
    groups = [number for number, group in enumerate(settings.groups) if not group.freeze]
    for number in (None, *groups):
        drive = _drive({"": nn.Parameter(torch.zeros(1, 1))}, config, number, course)
        try:
            for schedule in drive.schedules:
                schedule.follow(_TRIED_TICKS, _TRIED_TICKS, [], 0)
        except (ValueError, TypeError, ArithmeticError) as error:
            where = config.where(*_setting(config, number, "scheduler")[1])
            raise UserError(f"{where}: it cannot run with these arguments: {error}") from None


def _setting(config: Config, number: int | None, key: str) -> tuple[Any, KeyPath]:
    """A group's own optimizer or scheduler, or else the main one, and where it is written."""
    group: Group | None = None if number is None else config.training.groups[number]
    if number is not None and getattr(group, key):
        return getattr(group, key), ("training", "groups", number, key)
    return getattr(config.training, key), ("training", key)


def _drive(parameters: Named, config: Config, number: int | None, course: Course) -> Drive:
    settings = config.training
    keys, place = _setting(config, number, "optimizer")
    with located(config.where(*place)):
        options = {key: value for key, value in keys.items() if key != "name"}
        optimizer = OPTIMIZERS[keys["name"]](list(parameters.values()), **options)
    schedules: list[RateSchedule | MomentumTriangle] = []
    keys, place = _setting(config, number, "scheduler")
    if not keys and settings.lr_decay != 1:
        keys = {"name": "StepDecay", "interval": "epoch", "every": 1, "factor": settings.lr_decay}
        keys |= {"start": settings.epoch_start_lr_decay, "minimum_lr": settings.minimum_lr}
    if keys:
        with located(config.where(*place)):
            schedules.append(RateSchedule(optimizer, keys, course))
    if settings.momentum_schedule:
        with located(config.where("training", "momentum_schedule")):
            schedules.append(MomentumTriangle(optimizer, settings.momentum_schedule))
    return Drive(optimizer, list(parameters), schedules)
