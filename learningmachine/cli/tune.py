"""`tune`."""

from argparse import Namespace

from learningmachine.config.overrides import as_overrides
from learningmachine.files import to_json
from learningmachine.search.tuning import Search


def tune(options: Namespace) -> None:
    """Search, and print what was found."""
    keys = {
        "tune.trials": options.trials,
        "tune.seconds": options.seconds,
        "output": options.output,
    }
    search = Search(options.conf, options.overrides + as_overrides(keys), force=options.force)
    print(to_json(search.run(), indent=2))
