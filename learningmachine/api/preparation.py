"""`init`, `check`, `audit`, `zoo copy` and `datasets get`: get a config and its data ready."""

import json
import logging
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

from learningmachine import model_zoo
from learningmachine.config.config import Config
from learningmachine.config.document import read_document
from learningmachine.config.loader import data_keys_from_overrides, load_config
from learningmachine.config.sections import ConfigFile
from learningmachine.config.writer import config_text
from learningmachine.console import log_held_back
from learningmachine.data.tables.reader import extension_of
from learningmachine.data.tables.writer import check_table_format, write_file
from learningmachine.dataset.dataset import prepare
from learningmachine.dataset.findings import with_data_findings
from learningmachine.dataset.group_columns import find_group_columns
from learningmachine.dataset.setup import check_before_reading, set_up
from learningmachine.datasets.catalog import catalog, fetch
from learningmachine.errors import UserError, listed, quoted, suggest
from learningmachine.events import Listener, ignore
from learningmachine.files import scratch_folder, write_text
from learningmachine.fitters.fitter import Estimate, peak_memory
from learningmachine.fitters.pipeline import check_optimizers, fitter_for
from learningmachine.inspection.audit import audit_labels
from learningmachine.inspection.findings import Finding, Inspector
from learningmachine.inspection.proposal import Proposal, propose
from learningmachine.model.plan import plan_of
from learningmachine.model.processor import Processor
from learningmachine.options import schema_of
from learningmachine.permissions import as_private_as
from learningmachine.storage.outputs import check_new_files, check_output
from learningmachine.storage.row_sources import row_sources, sources_of_training

if TYPE_CHECKING:
    from learningmachine.teaching.teacher import Preview

log = logging.getLogger(__name__)

_SCHEMA = "learningmachine.schema.json"


def init(
    data: Path,
    targets: Sequence[str],
    out: Path,
    *,
    problem: str | None = None,
    overrides: Sequence[str] = (),
    force: bool = False,
) -> str:
    """Write a config for a table, with the schema for editors beside it. Return its text."""
    check_output(out, [data], replace=force)
    if extension_of(out) in ("tsv", "csv", "jsonl", "conll", "xlsx", "parquet"):
        raise UserError(f"{out}: this names a table. End a config's name in .yaml or .json.")
    config, comments = propose_config(data, targets, problem=problem, overrides=overrides)
    with as_private_as(row_sources([data])):
        if out.suffix.lower() == ".json":  # JSON has no comments
            log.info("%s", "\n".join(note for notes in comments.values() for note in notes))
        else:
            path, text = out.with_name(_SCHEMA), schema()
            if not path.exists() or path.read_bytes().startswith(text.partition(",")[0].encode()):
                write_text(path, text)
            comments[()] = [f"yaml-language-server: $schema={_SCHEMA}"]
        text = config_text(config, out, comments)
        write_text(out, text)
    return text


def propose_config(
    data: Path,
    targets: Sequence[str],
    *,
    problem: str | None = None,
    inputs: Sequence[str] = (),
    overrides: Sequence[str] = (),
) -> Proposal:
    """Return the config that `init` writes. `inputs` take the place of those that it chooses."""
    reading = data_keys_from_overrides(overrides)
    config, comments = proposal = propose(data, targets, problem, reading, inputs)
    loaded = load_config(config)
    if loaded.data.group_by is None and (
        columns := find_group_columns(loaded.data, Processor.for_reading(loaded))
    ):
        config["data"]["group_by"] = columns
        comments["data", "group_by"] = [
            f"Rows that share a value of {listed(columns)} stay on one side of each split, so that",
            "the scores hold for new values. If new data will have the same values again, write",
            "`group_by: []` in the config.",
        ]
    return proposal


def schema() -> str:
    """Return the JSON Schema of a config."""
    dialect = {"$schema": "https://json-schema.org/draft/2020-12/schema"}
    return json.dumps(dialect | schema_of(ConfigFile), indent=1) + "\n"


class CheckResult(NamedTuple):
    """A config's network and training time, the memory that it needs, and its data's faults."""

    estimate: Estimate
    gigabytes: float | None
    findings: list[Finding]
    agreements: list[str]
    """For each target that has raters, how far they agree."""


def check(config: Config) -> CheckResult:
    """Estimate what training will cost, and look for faults in the data."""
    check_before_reading(plan_of(config))
    check_optimizers(config)
    with as_private_as(sources_of_training(config)), scratch_folder() as scratch:
        config = with_data_findings(config)
        data = prepare(set_up(plan_of(config)), config.data.cache or scratch)
        estimate, gigabytes = fitter_for(data.plan).estimate(data), peak_memory()
    with log_held_back():  # it would repeat what reading the data has said
        inspector = Inspector(config, data.processor)
        return CheckResult(estimate, gigabytes, inspector.findings(), list(inspector.agreements()))


def preview_llm(config: Config) -> "Preview":
    """Return the prompt of a config with `llm`, and what its calls will cost. Nothing is sent."""
    from learningmachine.teaching.preparation import preview

    return preview(config)


def audit(
    config: Config,
    out: Path,
    *,
    folds: int = 5,
    force: bool = False,
    raw: bool = False,
    events: Listener = ignore,
) -> list[str]:
    """Write the training rows, those with the most suspect labels first. Return a summary."""
    has_spans = any(target.problem == "spans" for target in config.targets.values())
    check_table_format(out, has_spans=has_spans and not raw)
    check_output(out, config.files, replace=force)  # a person may have worked in it
    with as_private_as(sources_of_training(config)):
        result = audit_labels(config, folds, out, events)
        write_file([result.table()], out, raw=raw)
    return list(result.summary())


def copy_template(name: str, out: Path) -> Path:
    """Copy a template and its sample data into a folder, and return the new config's path."""
    template = model_zoo.find(name)
    sample_path = read_document(template).value["data"]["train"]
    sample, config = template.parent / sample_path, out / template.name
    contents = {
        config: template.read_text(encoding="utf-8").replace(sample_path, sample.name),
        out / sample.name: sample.read_text(encoding="utf-8"),
    }
    check_new_files({path: text.encode() for path, text in contents.items()})
    for path, text in contents.items():
        write_text(path, text)
    return config


def get_dataset(name: str, out: Path | None = None, source: Path | None = None) -> list[Path]:
    """Write a public data set, from the raw files in `source` or downloaded. Return its configs."""
    datasets = catalog()
    if name not in datasets:
        raise UserError(f"there is no data set {quoted(name)}. {suggest(name, datasets)}")
    return fetch(datasets[name], out or Path("data", name), source)
