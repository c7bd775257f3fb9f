"""Torch's optimizers by name, and which parameters train under which."""

import functools
import re
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

import torch
from torch import nn
from torch.optim import Optimizer

from learningmachine.config.config import Config
from learningmachine.config.document import KeyPath
from learningmachine.config.training_section import Group, Penalty, Selection
from learningmachine.errors import UserError, listed, located, quoted, suggest
from learningmachine.fitters.gradient.schedulers import (
    MomentumTriangle,
    RateSchedule,
    ScheduleContext,
)
from learningmachine.network.network import Network
from learningmachine.options import as_list, with_options_of
from learningmachine.registry import OPTIMIZERS

_SUPPLIED = {"params", "maximize", "capturable", "differentiable", "foreach", "fused"}
_REFUSED = {
    "LBFGS": "it needs the same loss again and again, which batches and dropout do not give",
    "SparseAdam": "it cannot train dense weights. Adam updates large tables sparsely by itself",
}
MAIN = "main"
_TRIED_TICKS = 3

Named = dict[str, nn.Parameter]


def _build(kind: type[Optimizer], parameters: Iterable[Any], **options: Any) -> Optimizer:
    if kind.__name__ in _REFUSED:
        raise UserError(f"{kind.__name__} cannot be used: {_REFUSED[kind.__name__]}.")
    fused = {"fused": True} if issubclass(kind, torch.optim.Adam) else {}
    try:
        return kind(parameters, **_lists_to_tuples(options), **fused)  # type: ignore[arg-type]
    except (ValueError, TypeError) as error:
        raise UserError(f"{kind.__name__} refuses its arguments: {error}") from None


def _lists_to_tuples(options: dict[str, Any]) -> dict[str, Any]:
    """Turn each list among the options into a tuple of floats, which torch insists on."""
    lists = {name: value for name, value in options.items() if isinstance(value, list)}
    return options | {
        name: tuple(item if item is None else float(item) for item in items)
        for name, items in lists.items()
    }


for _name, _kind in vars(torch.optim).items():
    if isinstance(_kind, type) and issubclass(_kind, Optimizer) and _kind is not Optimizer:
        _builder = functools.partial(_build, _kind)
        OPTIMIZERS.register(_name)(with_options_of(_kind, _builder, without=_SUPPLIED))


@dataclass(frozen=True)
class OptimizerGroup:
    """An optimizer, the names of its parameters, and its schedules."""

    optimizer: Optimizer
    names: list[str]
    schedules: list[RateSchedule | MomentumTriangle]


def select_parameters(network: Network, cfg: Selection) -> Named:
    """Return the parameters that a selection's layers and pattern match."""
    named, owners = network.named_weights(), {node.id: node.owner for node in network.nodes}
    if cfg.layers:
        for layer in as_list(cfg.layers):
            if layer not in owners:
                raise UserError(f"there is no layer {quoted(layer)}. {suggest(layer, owners)}")
        prefixes = tuple(f"{owners[layer]}." for layer in as_list(cfg.layers))
        named = {name: p for name, p in named.items() if name.startswith(prefixes)}
        if not named:
            raise UserError(f"{listed(as_list(cfg.layers))} has no parameters. Name another layer.")
    chosen = {name: p for name, p in named.items() if re.search(cfg.pattern or "", name)}
    if not chosen:
        raise UserError(
            f"the pattern {quoted(cfg.pattern)} matches no parameter. They are {listed(named)}."
        )
    return chosen


def optimizer_groups(
    network: Network, config: Config, context: ScheduleContext
) -> dict[str, OptimizerGroup]:
    """Freeze the frozen groups. Give each other group an optimizer, and the rest the first one."""
    rest = network.trainable_weights()
    built = {}
    for number, group in enumerate(config.training.groups):
        with located(config.where("training", "groups", number)):
            parameters = {
                name: rest.pop(name) for name in select_parameters(network, group) if name in rest
            }
            if not parameters:
                raise UserError(
                    "its parameters are frozen, or earlier groups take them. Move it up."
                )
        if group.freeze:
            for parameter in parameters.values():
                parameter.requires_grad_(False)
        else:
            built[f"group_{number}"] = _build_group(parameters, config, number, context)
    if not rest and not built:
        where = config.where("training", "groups")
        raise UserError(f"{where}: every parameter is frozen. Leave some to train.")
    return ({MAIN: _build_group(rest, config, None, context)} if rest else {}) | built


def penalised_parameters(network: Network, config: Config) -> list[tuple[nn.Parameter, Penalty]]:
    """Return each trained parameter that has a penalty, with that penalty."""
    pairs = []
    for number, cfg in enumerate(config.training.penalties):
        with located(config.where("training", "penalties", number)):
            pairs += [(p, cfg) for p in select_parameters(network, cfg).values() if p.requires_grad]
    return pairs


def check_settings(config: Config) -> None:
    """Let torch check each optimizer's and scheduler's arguments, before any slow work."""
    settings = config.training
    steps = 1000 if settings.epochs or settings.max_steps else None
    context = ScheduleContext(steps, 10, settings.max_seconds, "loss", higher_is_better=False)
    groups = [number for number, group in enumerate(settings.groups) if not group.freeze]
    for number in (None, *groups):
        built = _build_group({"": nn.Parameter(torch.zeros(1, 1))}, config, number, context)
        try:
            for schedule in built.schedules:
                schedule.follow(_TRIED_TICKS, _TRIED_TICKS, [], 0)
        except (ValueError, TypeError, ArithmeticError) as error:
            where = config.where(*_group_setting(config, number, "scheduler")[1])
            raise UserError(f"{where}: it cannot run with these arguments: {error}") from None


def _group_setting(config: Config, number: int | None, key: str) -> tuple[Any, KeyPath]:
    """Return a group's optimizer or scheduler, or else the main one, and its key path."""
    group: Group | None = None if number is None else config.training.groups[number]
    if number is not None and getattr(group, key):
        return getattr(group, key), ("training", "groups", number, key)
    return getattr(config.training, key), ("training", key)


def _build_group(
    parameters: Named, config: Config, number: int | None, context: ScheduleContext
) -> OptimizerGroup:
    """Build the optimizer and the schedules for one group of parameters."""
    settings = config.training
    cfg, place = _group_setting(config, number, "optimizer")
    with located(config.where(*place)):
        options = {key: value for key, value in cfg.items() if key != "name"}
        optimizer = OPTIMIZERS[cfg["name"]](list(parameters.values()), **options)
    schedules: list[RateSchedule | MomentumTriangle] = []
    cfg, place = _group_setting(config, number, "scheduler")
    if not cfg and settings.lr_decay != 1:
        cfg = {"name": "StepDecay", "interval": "epoch", "every": 1, "factor": settings.lr_decay}
        cfg |= {"start": settings.epoch_start_lr_decay, "minimum_lr": settings.minimum_lr}
    if cfg:
        with located(config.where(*place)):
            schedules.append(RateSchedule(optimizer, cfg, context))
    if settings.momentum_schedule:
        with located(config.where("training", "momentum_schedule")):
            schedules.append(MomentumTriangle(optimizer, settings.momentum_schedule))
    return OptimizerGroup(optimizer, list(parameters), schedules)
