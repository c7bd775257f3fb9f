"""`report` and `tune`."""

from argparse import Namespace
from pathlib import Path

from learningmachine.config.overrides import as_overrides
from learningmachine.errors import UserError
from learningmachine.files import to_json


def report(options: Namespace) -> None:
    """Write the page of some runs, and print its path."""
    from learningmachine.reports.page import write_report
    from learningmachine.storage.run_folder import RunFolder

    usual = Path("comparison.html") if options.runs[1:] else RunFolder(options.runs[0]).report
    out = options.out or usual
    if out.suffix.lower() not in (".html", ".htm"):
        raise UserError(f"{out}: a report is a web page. End its name in .html.")
    write_report(options.runs, out)
    print(out)


def tune(options: Namespace) -> None:
    """Search, and print what was found."""
    from learningmachine.search.tuning import Search

    keys = {
        "tune.trials": options.trials,
        "tune.seconds": options.seconds,
        "output": options.output,
    }
    search = Search(options.conf, options.overrides + as_overrides(keys), force=options.force)
    print(to_json(search.run(), indent=2))
