"""`init` and `check`."""

import logging
import shlex
import tempfile
from argparse import Namespace
from pathlib import Path
from typing import Any

from learningmachine.config.loading import load_config, reading_keys
from learningmachine.config.writing import config_text
from learningmachine.console import log_held_back
from learningmachine.errors import counted
from learningmachine.files import write_text
from learningmachine.inspection.proposing import propose
from learningmachine.storage.outputs import check_output

log = logging.getLogger(__name__)

_SCHEMA = "learningmachine.schema.json"


def init(options: Namespace) -> None:
    """Write a config for a table, and beside it the schema for editors."""
    from learningmachine.cli.reference import schema_text

    out: Path = options.out
    check_output(out, [options.data], replace=options.force)
    config, comments = propose(
        options.data, options.target, options.problem, reading_keys(options.overrides)
    )
    load_config(config)
    if out.suffix.lower() != ".json":
        check_output(out.with_name(_SCHEMA), [options.data])
        write_text(out.with_name(_SCHEMA), schema_text())
        comments[()] = [f"yaml-language-server: $schema={_SCHEMA}"]
    write_text(out, text := config_text(config, out, comments))
    print(text, end="")
    log.info("This is now %s. Next: learningmachine check --conf %s", out, shlex.quote(str(out)))


def check(options: Namespace) -> None:
    """Print the network, what training will cost, and what is wrong with the data."""
    from learningmachine.inspection.estimating import estimate
    from learningmachine.inspection.findings import Inspector
    from learningmachine.network.outline import outline_of
    from learningmachine.training import preparation
    from learningmachine.training.assembly import codec_for
    from learningmachine.training.optimization.groups import try_out_settings

    config = load_config(options.conf, options.overrides)
    try_out_settings(config)
    codec = codec_for(config)
    digests = preparation.check(codec)
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as scratch:
        data = preparation.prepare(codec, digests, config.data.cache or Path(scratch))
        _print_network(outline_of(codec))
        cost = estimate(codec, data)
    total = f", and {_duration(cost.total)} at most in all" if cost.total else ""
    memory = f" It needs about {cost.memory:.1f} GB of memory." if cost.memory else ""
    print(f"\nTraining takes about {_duration(cost.epoch)} an epoch{total}.{memory}")
    with log_held_back():  # which would repeat what reading the data has said
        findings = Inspector(codec).findings()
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
