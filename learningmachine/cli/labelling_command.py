"""The command `label`."""

import re
from argparse import Namespace

from learningmachine.api import labelling

_PASSED_ON = ("problem", "multi_label", "review", "llm", "out", "force", "raw", "port", "overrides")


def label(options: Namespace) -> None:
    """Serve the page until Ctrl-C, and then print the command that trains on the labelled rows."""
    names = re.split("[,\N{FULLWIDTH COMMA}]", options.labels or "")
    labels = [name for name in names if name.strip()]
    flags = {name: getattr(options, name) for name in _PASSED_ON}
    flags |= {"input_column": options.input, "log_file": options.log}
    command = labelling.label(options.data, options.target, labels=labels, **flags)
    if command:
        print(command)
