"""Config keys that are found in the training file: group columns, class names, rare classes."""

import copy
import logging
from dataclasses import replace
from typing import Any

from learningmachine.config.config import Config
from learningmachine.data.formats.parquet import class_names
from learningmachine.data.tables.reader import files_of, format_of
from learningmachine.dataset.group_columns import find_group_columns
from learningmachine.dataset.rare_labels import balances
from learningmachine.errors import UserError, listed
from learningmachine.model.plan import Plan, plan_of
from learningmachine.model.processor import Processor

log = logging.getLogger(__name__)


def with_data_findings(config: Config) -> Config:
    """Return the config with the keys that its training file settles.

    They are added as if the user had written them, so other models for the task share them.
    """
    if not config.data.train or config.has_findings:
        return config
    for target, cfg in config.targets.items():
        lacks_names = "names" in cfg.options and not cfg.options["names"]
        if lacks_names and (names := _class_names(config, cfg.column)):
            config = with_target_keys(config, target, {"names": names})
    return replace(with_group_columns(_suited_to_rare_classes(config)), has_findings=True)


def with_target_keys(config: Config, target: str, keys: dict[str, Any]) -> Config:
    """Return the config with these keys on a target, as if the user had written them."""
    for key, value in keys.items():
        cfg = config.targets[target]
        is_shared = key in vars(cfg)
        cfg = replace(
            cfg, **({key: value} if is_shared else {"options": cfg.options | {key: value}})
        )
        config = replace(config, targets=config.targets | {target: cfg})
        config = with_keys_as_written(config, ("targets", target), {key: value})
    return config


def _suited_to_rare_classes(config: Config) -> Config:
    by_target = balances(config)
    for target, balance in by_target.items():
        keys = balance.target_keys()
        if "metrics" in keys:
            log.info("%s, so the first metric is %s.", balance.describe(), keys["metrics"][0])
        config = with_target_keys(config, target, keys)
    training, solver = config.training, config.training.solver
    # A sample, a pruned copy and the models of a blend or a search are scored on held-out rows.
    is_alone = not (config.partners or config.auto or training.megabytes or training.sample < 1)
    if solver and solver.out_of_fold and not is_alone:
        raise UserError(
            f"{config.where('training', 'solver', 'out_of_fold')}: a blend, `auto`, `megabytes` and"
            " `sample` are scored on held-out rows alone. Remove them, or this key."
        )
    needs_folds = not config.data.valid and any(b.needs_folds for b in by_target.values())
    if solver and solver.out_of_fold is None and is_alone and needs_folds:
        training = replace(training, solver=replace(solver, out_of_fold=True))
    return replace(config, training=training)


def with_group_columns(config: Config) -> Config:
    """Return the config with the columns that group its rows, unless it names them."""
    if (data := config.data).group_by is not None:
        return config
    settings = replace(data, train=data.train or data.unlabelled)
    columns = find_group_columns(settings, Processor.for_reading(config), labelled=bool(data.train))
    if columns:
        log.info(
            "Rows with the same %s stay on one side of every split of `data.train`, so that its"
            " scores hold for new ones. If new data will have the same ones again, write"
            " `data.group_by: []`.",
            " or ".join(listed([column]) for column in columns),
        )
    config = replace(config, data=replace(config.data, group_by=columns))
    return with_keys_as_written(config, ("data",), {"group_by": columns}) if columns else config


def plan_with_findings(plan: Plan) -> Plan:
    """Return the plan of the config with its findings."""
    config = with_data_findings(plan.config)
    if config.targets is plan.config.targets and config.training is plan.config.training:
        return replace(plan, config=config)
    return plan_of(config)


def without_data_findings(config: Config) -> Config:
    """Return the config with no groups, for a search that began before they were looked for."""
    config = replace(config, data=replace(config.data, group_by=[]), has_findings=True)
    return with_keys_as_written(config, ("data",), {"group_by": []})


def _class_names(config: Config, column: str) -> list[str] | None:
    """Return the class names in a Parquet schema, unless an earlier model knows only numbers."""
    first = files_of(config.data.train or [])[0]
    if format_of(first, config.data) != "parquet" or config.training.init_from:
        return None
    return class_names(first, column)


def with_keys_as_written(config: Config, section: tuple[str, ...], added: dict[str, Any]) -> Config:
    """Add keys to what the configs of a blend's members and a search's candidates start from."""
    written = copy.deepcopy(config.written)
    assert written
    keys = written.document.value
    for name in section:
        keys = keys[name]
    keys.update(added)
    return replace(config, written=written)
