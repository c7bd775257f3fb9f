"""`report`."""

from argparse import Namespace
from pathlib import Path

from learningmachine.errors import UserError
from learningmachine.reports.page import write_report
from learningmachine.storage.run_folder import RunFolder


def report(options: Namespace) -> None:
    """Write the page of some runs, and print its path."""
    usual = Path("comparison.html") if options.runs[1:] else RunFolder(options.runs[0]).report
    out = options.out or usual
    if out.suffix.lower() not in (".html", ".htm"):
        raise UserError(f"{out}: a report is a web page. End its name in .html.")
    write_report(options.runs, out)
    print(out)
