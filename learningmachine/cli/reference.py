"""`schema` and `layers`."""

import json
from argparse import Namespace

from learningmachine.config.sections import ConfigFile
from learningmachine.errors import UserError, quoted, suggest
from learningmachine.options import schema_of, summary_of
from learningmachine.reference import layer_reference
from learningmachine.registry import LAYERS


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
