"""`compare` and `report`: judge trained models."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

from learningmachine.config.loader import override_data_section
from learningmachine.data.tables.reader import STANDARD_STREAM, files_of
from learningmachine.errors import UserError, argument
from learningmachine.files import write_text
from learningmachine.permissions import as_private_as
from learningmachine.reports import comparison
from learningmachine.reports.page import is_report, paired_page, report_page
from learningmachine.storage.model_folder import load_model
from learningmachine.storage.outputs import check_output
from learningmachine.storage.row_sources import row_sources
from learningmachine.storage.run_folder import REPORT, RunFolder


def compare(
    folders: Sequence[Path],
    data: list[Path],
    *,
    metric: str | None = None,
    overrides: Sequence[str] = (),
    out: Path | None = None,
) -> dict[str, Any]:
    """Test whether the second of two models beats the first. `out` gets a page of the result."""
    if STANDARD_STREAM in map(str, data):
        raise UserError("each model reads the rows, which stdin cannot give twice. Name a file.")
    if out:
        check_page(out, files_of(data))
    models = [
        (str(folder), model, override_data_section(model.config, overrides))
        for folder, model in zip(folders, map(load_model, folders), strict=True)
    ]
    result = comparison.compare(models, files_of(data), metric)
    if out:
        with as_private_as(row_sources(data, folders)):
            write_text(out, paired_page(result))
    del result["examples"]
    return result


def report(runs: list[Path], out: Path | None = None) -> Path:
    """Write the page of one run, or of several side by side, and return its path."""
    run, is_single = RunFolder(runs[0]), len(runs) == 1
    page = out or (run.report if is_single else Path("comparison.html"))
    belongs_to_run = is_single and page.resolve() == run.report.resolve()
    with as_private_as(row_sources(models=runs)):
        if belongs_to_run and (run.manifest.owns(REPORT) or not page.exists()):
            run.manifest.write_text(REPORT, report_page(runs))
            return page
        check_page(page, [])
        if not out and page.exists() and not is_report(page):
            raise UserError(
                f"{page}: this page is no report. Move it, or name another with {argument('out')}."
            )
        write_text(page, report_page(runs))
    return page


def check_page(out: Path, reads: list[Path]) -> None:
    """Refuse a path that is not that of a web page, or may not be written."""
    if out.suffix.lower() not in (".html", ".htm"):
        raise UserError(f"{out}: a report is a web page. End its name in .html.")
    check_output(out, reads)
