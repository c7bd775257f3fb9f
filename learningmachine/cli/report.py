"""`report`."""

from argparse import Namespace
from pathlib import Path

from learningmachine.errors import UserError
from learningmachine.files import write_text
from learningmachine.reports.page import is_report, report_page
from learningmachine.storage.outputs import check_output
from learningmachine.storage.run_folder import RunFolder


def report(options: Namespace) -> None:
    """Write the page of some runs, and print its path."""
    usual = Path("comparison.html") if options.runs[1:] else RunFolder(options.runs[0]).report
    out = options.out or usual
    if out.suffix.lower() not in (".html", ".htm"):
        raise UserError(f"{out}: a report is a web page. End its name in .html.")
    check_output(out)
    if not options.out and out.exists() and not is_report(out):
        raise UserError(f"{out}: this page is no report. Move it, or name another with --out.")
    page, manifest = report_page(options.runs), RunFolder(options.runs[0]).manifest
    if out == usual and not options.runs[1:] and (manifest.owns(out.name) or not out.exists()):
        manifest.write_text(out.name, page)
    else:
        write_text(out, page)
    print(out)
