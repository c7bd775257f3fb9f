"""Render the HTML pages: of one run, of several side by side, of `compare` and of `themes`."""

import functools
import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from learningmachine import pages
from learningmachine.reports import plots, side_by_side, summary, tables
from learningmachine.reports.number_format import number, percent, signed
from learningmachine.storage.run_folder import RunFolder, fold_folder

_TEMPLATES = Path(__file__).parent / "templates"


def report_page(folders: Sequence[Path]) -> str:
    """Return the self-contained HTML report of one run folder, or of several side by side."""
    paths = [Path(os.path.abspath(folder)) for folder in folders]
    common = os.path.commonpath([path.parent for path in paths])
    runs = [_read_results(path) | {"name": str(path.relative_to(common))} for path in paths]
    if len(runs) > 1 or "folds" in runs[0]:
        return _render("comparison.html", runs=runs)
    return _render("run.html", run=runs[0])


def paired_page(result: dict[str, Any]) -> str:
    """Return the HTML page for the result of `compare`."""
    return _render("paired.html", result=result)


def network_drawing(outline: list[dict[str, Any]]) -> str:
    """Return the drawing of some layers, as SVG that the shared look styles."""
    return str(_environment().get_template("parts.html").module.network(outline))


def themes_page(source: str, themes: Sequence[Any]) -> str:
    """Return the HTML page for the themes of a table."""
    return _render("themes.html", source=source, themes=themes)


def _read_results(path: Path) -> dict[str, Any]:
    """Read a run's results. A cross-validation is one run, with its folds' mean test scores."""
    scores = RunFolder(path).cross_validation()
    if not scores:
        return RunFolder(path).results()
    folds = [RunFolder(fold_folder(path, n + 1)).results() for n in range(len(scores["folds"]))]
    digests = [fold["evidence"].get("scored_rows") for fold in folds]
    evidence = {} if None in digests else {"scored_rows": "".join(digests)}
    metrics = folds[0]["metrics"] | {"test": scores["mean"]}
    return folds[0] | {"metrics": metrics, "evidence": evidence, "folds": scores}


def _render(template: str, **values: Any) -> str:
    page: str = _environment().get_template(template).render(**values)
    return page.encode(errors="xmlcharrefreplace").decode()


def is_report(path: Path) -> bool:
    """Return whether a file starts as our report pages do."""
    opening = (_TEMPLATES / "base.html").read_text(encoding="utf-8").partition("<title>")[0]
    return path.read_text(encoding="utf-8", errors="replace").startswith(opening)


@functools.cache
def _environment() -> Any:
    """Return the Jinja environment that draws the pages."""
    import jinja2  # slow to import
    import markupsafe

    environment = jinja2.Environment(
        loader=jinja2.FileSystemLoader(_TEMPLATES),
        autoescape=True,
        trim_blocks=True,
        lstrip_blocks=True,
        optimized=False,  # a page is drawn once, so folding constants costs more than it saves
    )
    environment.globals |= {"plots": plots, "tables": tables, "curve": _score_curve}
    environment.globals |= {"summary": summary, "side_by_side": side_by_side}
    environment.globals["look"] = markupsafe.Markup(pages.page("look.css"))
    environment.filters |= {
        "score": number,
        "percent": percent,
        "signed": signed,
        "answer": _format_answer,
    }
    return environment


def _score_curve(history: list[dict[str, Any]], part: str, name: str) -> list[tuple[float, Any]]:
    """Return (epoch, score) points. Validations within an epoch are spread evenly over it."""
    epochs = [line["epoch"] for line in history]
    return [
        (epoch - epochs[number + 1 :].count(epoch) / epochs.count(epoch), line[part].get(name))
        for number, (epoch, line) in enumerate(zip(epochs, history, strict=True))
    ]


def _format_answer(value: Any) -> str:
    if isinstance(value, list):
        return ", ".join(value) or "(none)"
    return number(value) if isinstance(value, float) else value or "(none)"
