"""Config keys that are found in the training file: the group columns and the class names."""

import copy
import logging
from dataclasses import replace
from typing import Any

from learningmachine.config.config import Config
from learningmachine.data.formats.parquet import class_names
from learningmachine.data.tables.reader import files_of, format_of
from learningmachine.dataset.group_columns import find_group_columns
from learningmachine.errors import listed
from learningmachine.model.plan import Plan, plan_of
from learningmachine.model.processor import Processor

log = logging.getLogger(__name__)


def with_data_findings(config: Config) -> Config:
    """Return the config with the group columns and class names that its training file shows.

    They are added as if the user had written them, so a second call changes nothing.
    """
    if not config.data.train:
        return config
    for target, cfg in config.targets.items():
        lacks_names = "names" in cfg.options and not cfg.options["names"]
        if lacks_names and (names := _class_names(config, cfg.column)):
            cfg = replace(cfg, options=cfg.options | {"names": names})
            config = replace(config, targets=config.targets | {target: cfg})
            config = _as_if_written(config, ("targets", target), "names", names)
    if config.data.group_by is not None:
        return config
    columns = find_group_columns(config.data, Processor.for_reading(config))
    if columns:
        log.info(
            "Rows with the same %s stay on one side of every split of `data.train`, so that its"
            " scores hold for new ones. If new data will have the same ones again, write"
            " `data.group_by: []`.",
            " or ".join(listed([column]) for column in columns),
        )
    config = replace(config, data=replace(config.data, group_by=columns))
    return _as_if_written(config, ("data",), "group_by", columns) if columns else config


def plan_with_findings(plan: Plan) -> Plan:
    """Return the plan of the config with its findings. Only class names change what is wired."""
    config = with_data_findings(plan.config)
    if config.targets is plan.config.targets:
        return replace(plan, config=config)
    return plan_of(config)


def without_data_findings(config: Config) -> Config:
    """Return the config with no groups, for a search that began before they were looked for."""
    config = replace(config, data=replace(config.data, group_by=[]))
    return _as_if_written(config, ("data",), "group_by", [])


def _class_names(config: Config, column: str) -> list[str] | None:
    """Return the class names in a Parquet schema, unless an earlier model knows only numbers."""
    first = files_of(config.data.train or [])[0]
    if format_of(first, config.data) != "parquet" or config.training.init_from:
        return None
    return class_names(first, column)


def _as_if_written(config: Config, section: tuple[str, ...], key: str, value: Any) -> Config:
    """Add a key to what the configs of a blend's members and a search's candidates start from."""
    written = copy.deepcopy(config.written)
    assert written
    keys = written.document.value
    for name in section:
        keys = keys[name]
    keys[key] = value
    return replace(config, written=written)
