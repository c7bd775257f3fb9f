"""`audit`, `compare` and `report`."""

import logging
from argparse import Namespace
from pathlib import Path

from learningmachine.config.loader import override_data_section
from learningmachine.data.tables.reader import STANDARD_STREAM, files_of
from learningmachine.data.tables.writer import check_table_format, write_file
from learningmachine.errors import UserError, counted, quoted
from learningmachine.files import to_json, write_text
from learningmachine.registry import run_plugins
from learningmachine.reports import comparison
from learningmachine.reports.number_format import number, signed
from learningmachine.reports.page import is_report, paired_page, report_page
from learningmachine.storage.model_folder import load_model
from learningmachine.storage.outputs import check_output
from learningmachine.storage.run_folder import REPORT, RunFolder

log = logging.getLogger(__name__)

_LABELS_SHOWN = 5


def audit(options: Namespace) -> None:
    """Write the training rows with their suspicions, and print what was found."""
    from learningmachine.inspection.audit import Audit

    config, out = options.config, options.out
    check_table_format(
        out, has_spans=any(own.problem == "spans" for own in config.targets.values())
    )
    check_output(out, config.files, replace=options.force)  # a person may have worked in it
    found = Audit(config, options.folds, out)
    write_file([found.table()], out)
    print(*found.summary(), sep="\n")
    log.info("The rows are in %s, the most suspect first. The training data is unchanged.", out)


def compare(options: Namespace) -> None:
    """Print whether the second model is better than the first."""
    if STANDARD_STREAM in map(str, options.data):
        raise UserError("each model reads the rows, which stdin cannot give twice. Name a file.")
    if options.out:
        _check_page(options.out, files_of(options.data))
    run_plugins(options.plugins)
    models = [(str(path), load_model(path)) for path in options.models]
    found = comparison.compare(
        [(name, own, override_data_section(own.config, options.overrides)) for name, own in models],
        files_of(options.data),
        options.metric,
    )
    if options.out:
        write_text(options.out, paired_page(found))
    del found["examples"]
    if options.json:
        print(to_json(found))
        return
    low, high = map(signed, found["interval"])
    print(found["verdict"])
    print(
        f"The difference is {signed(found['difference'])}, with a 95% interval of {low} to {high}."
    )
    print(f"Rows fixed: {found['fixed']:,}. Rows broken: {found['broken']:,}.")
    for key, change in (("better", "gained"), ("worse", "lost")):
        if found[key]:
            print(f"The labels that {change} most, by F1:")
        for own in found[key][:_LABELS_SHOWN]:
            before, after = map(number, own["f1"])
            print(
                f"  {quoted(own['label'])}: {before} to {after}, on {counted(own['rows'], 'row')}"
            )


def report(options: Namespace) -> None:
    """Write the page of some runs, and print its path."""
    folder = RunFolder(options.runs[0])
    out = options.out or (Path("comparison.html") if options.runs[1:] else folder.report)
    is_own = not options.runs[1:] and out.resolve() == folder.report.resolve()
    if is_own and (folder.manifest.owns(REPORT) or not out.exists()):
        folder.manifest.write_text(REPORT, report_page(options.runs))
    else:
        _check_page(out, [])
        if not options.out and out.exists() and not is_report(out):
            raise UserError(f"{out}: this page is no report. Move it, or name another with --out.")
        write_text(out, report_page(options.runs))
    print(out)


def _check_page(out: Path, reads: list[Path]) -> None:
    if out.suffix.lower() not in (".html", ".htm"):
        raise UserError(f"{out}: a report is a web page. End its name in .html.")
    check_output(out, reads)
