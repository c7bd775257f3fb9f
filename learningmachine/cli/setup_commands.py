"""`init`, `check`, `zoo`, `datasets`, `schema` and `layers`."""

import json
import logging
import shlex
from argparse import Namespace
from pathlib import Path
from typing import Any

from learningmachine import model_zoo
from learningmachine.config.document import read_document
from learningmachine.config.loader import data_keys_from_overrides, load_config
from learningmachine.config.sections import ConfigFile
from learningmachine.config.writer import config_text
from learningmachine.console import log_held_back
from learningmachine.data.tables.reader import extension_of
from learningmachine.dataset.dataset import prepare
from learningmachine.dataset.findings import with_data_findings
from learningmachine.dataset.group_columns import find_group_columns
from learningmachine.dataset.setup import check_before_reading, set_up
from learningmachine.datasets.catalog import catalog, fetch
from learningmachine.errors import UserError, counted, quoted, suggest
from learningmachine.files import scratch_folder, write_text
from learningmachine.fitters.fitter import peak_memory
from learningmachine.fitters.pipeline import check_optimizers, fitter_for
from learningmachine.inspection.findings import Inspector
from learningmachine.inspection.proposal import propose
from learningmachine.model.plan import plan_of
from learningmachine.model.processor import Processor
from learningmachine.options import schema_of, summary_of
from learningmachine.reference import layer_reference
from learningmachine.registry import LAYERS
from learningmachine.storage.outputs import check_new_files, check_output

log = logging.getLogger(__name__)

_SCHEMA = "learningmachine.schema.json"


def init(options: Namespace) -> None:
    """Write a config for a table, and beside it the schema for editors."""

    out: Path = options.out
    check_output(out, [options.data], replace=options.force)
    if extension_of(out) in ("tsv", "csv", "jsonl", "conll", "xlsx", "parquet"):
        raise UserError(f"{out}: this names a table. End a config's name in .yaml or .json.")
    config, comments = propose(
        options.data, options.target, options.problem, data_keys_from_overrides(options.overrides)
    )
    loaded = load_config(config)
    if loaded.data.group_by is None and (
        columns := find_group_columns(loaded.data, Processor.for_reading(loaded))
    ):
        config["data"]["group_by"] = columns
        comments["data", "group_by"] = [
            "Rows that share a value here stay on one side of every split, so that the scores hold",
            "for new values. If new data will have the same values again, write [].",
        ]
    if out.suffix.lower() != ".json":
        schema, text = out.with_name(_SCHEMA), schema_text()
        if not schema.exists() or schema.read_bytes().startswith(text.partition(",")[0].encode()):
            write_text(schema, text)
        comments[()] = [f"yaml-language-server: $schema={_SCHEMA}"]
    else:  # JSON has no comments
        log.info("%s", "\n".join(note for notes in comments.values() for note in notes))
    write_text(out, text := config_text(config, out, comments))
    print(text, end="")
    log.info("This is now %s. Next: learningmachine check --conf %s", out, shlex.quote(str(out)))


def check(options: Namespace) -> None:
    """Print the network, what training will cost, and what is wrong with the data."""
    plan = plan_of(config := options.config)
    check_before_reading(plan)

    check_optimizers(config)
    setup = set_up(plan_of(config := with_data_findings(config)))
    with scratch_folder() as scratch:
        data = prepare(setup, config.data.cache or scratch)
        outline, total, epoch = fitter_for(data.plan).estimate(data)
    if outline:
        _print_network(outline)
    takes = _duration(total or 0)
    if epoch is not None:
        takes = f"{_duration(epoch)} an epoch" + (f", and {takes} at most in all" if total else "")
    memory = f" It needs about {peak:.1f} GB of memory." if (peak := peak_memory()) else ""
    print(f"\nTraining takes about {takes}.{memory}")
    with log_held_back():  # which would repeat what reading the data has said
        findings = Inspector(config, data.processor).findings()
    for finding in findings:
        print(f"\n{finding}")
    print(f"\n{counted(len(findings), 'finding')}." if findings else "\nNo findings.")


def _print_network(outline: list[dict[str, Any]]) -> None:
    rows = [["Id", "Layer", "Reads", "Gives", "Parameters"]]
    for layer in outline:
        count = (
            f"{layer['parameters']:,}" if layer["owner"] == layer["id"] else f"as {layer['owner']}"
        )
        rows.append(
            [layer["id"], layer["layer"], ", ".join(layer["inputs"]), layer["shape"], count]
        )
    rows.append(["", "", "", "", f"{sum(layer['parameters'] for layer in outline):,}"])
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    for *cells, count in rows:
        print(*map(str.ljust, cells, widths), count.rjust(widths[-1]), sep="  ")


def _duration(seconds: float) -> str:
    if seconds < 100:
        return f"{max(1, seconds):.0f} s"
    return f"{seconds / 60:.0f} min" if seconds < 6000 else f"{seconds / 3600:,.1f} h"


def list_templates(options: Namespace) -> None:
    """Print each template's name, kind and first line."""
    for path in model_zoo.templates():
        about = path.read_text(encoding="utf-8").partition("\n")[0].removeprefix("# ")
        print(f"{path.stem:25}{path.parent.name:12}{about}")


def show_template(options: Namespace) -> None:
    """Print a template."""
    print(model_zoo.find(options.name).read_text(encoding="utf-8"), end="")


def copy_template(options: Namespace) -> None:
    """Write a template beside its sample data, replacing nothing."""
    template = model_zoo.find(options.name)
    given = read_document(template).value["data"]["train"]
    sample = template.parent / given
    contents = {
        options.out / template.name: template.read_text(encoding="utf-8").replace(
            given, sample.name
        ),
        options.out / sample.name: sample.read_text(encoding="utf-8"),
    }
    check_new_files({path: text.encode() for path, text in contents.items()})
    for path, text in contents.items():
        write_text(path, text)
    print(f"learningmachine train --conf {options.out / template.name}")


def list_datasets(options: Namespace) -> None:
    """Print a line for each data set."""
    for name, dataset in catalog().items():
        print(f"{name:24}{dataset.about}")


def get_dataset(options: Namespace) -> None:
    """Write a data set, and print its terms."""
    name, known = options.name, catalog()
    if name not in known:
        raise UserError(f"there is no data set {quoted(name)}. {suggest(name, known)}")
    configs = fetch(known[name], options.out or Path("data", name), options.source)
    print(f"{known[name].about}.\nLicence: {known[name].licence}\nCredit: {known[name].credit}\n")
    for config in configs:
        print(f"learningmachine train --conf {config}")


def schema(options: Namespace) -> None:
    """Print the JSON Schema, which editors can check a config with."""
    print(schema_text(), end="")


def schema_text() -> str:
    """The JSON Schema of a config."""
    dialect = {"$schema": "https://json-schema.org/draft/2020-12/schema"}
    return json.dumps(dialect | schema_of(ConfigFile), indent=1) + "\n"


def layers(options: Namespace) -> None:
    """Print a line for each layer, or the reference of one."""
    if options.name is None:
        for name, layer in LAYERS.items():
            print(f"{name:16}{summary_of(layer).splitlines()[0]}")
    elif options.name in LAYERS:
        print(layer_reference(options.name))
    else:
        raise UserError(
            f"there is no layer {quoted(options.name)}. {suggest(options.name, LAYERS)}"
        )
