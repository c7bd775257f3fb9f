"""`datasets list` and `datasets get`."""

from argparse import Namespace
from pathlib import Path

from learningmachine.datasets.catalog import catalog
from learningmachine.datasets.fetching import fetch
from learningmachine.errors import UserError, quoted, suggest


def list_all(options: Namespace) -> None:
    """Print a line for each data set."""
    for name, dataset in catalog().items():
        print(f"{name:24}{dataset.about}")


def get(options: Namespace) -> None:
    """Write a data set, and print its terms."""
    name, known = options.name, catalog()
    if name not in known:
        raise UserError(f"there is no data set {quoted(name)}. {suggest(name, known)}")
    configs = fetch(known[name], options.out or Path("data", name), options.source)
    print(f"{known[name].about}.\nLicence: {known[name].licence}\nCredit: {known[name].credit}\n")
    for config in configs:
        print(f"learningmachine train --conf {config}")
