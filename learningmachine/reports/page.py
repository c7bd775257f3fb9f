"""The page for one run, or for several side by side."""

import functools
import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from learningmachine.reports import plots, side_by_side, summary, tables
from learningmachine.reports.wording import number, percent, signed
from learningmachine.storage.run_folder import RunFolder, fold_folder

_TEMPLATES = Path(__file__).parent / "templates"


def report_page(folders: Sequence[Path]) -> str:
    """The page needs only what the run folders hold, and loads nothing itself."""
    paths = [Path(os.path.abspath(folder)) for folder in folders]
    common = os.path.commonpath([path.parent for path in paths])
    runs = [_results(path) | {"name": str(path.relative_to(common))} for path in paths]
    if runs[1:] or "folds" in runs[0]:
        return _rendered("comparison.html", runs=runs)
    return _rendered("run.html", run=runs[0])


def paired_page(found: dict[str, Any]) -> str:
    """The page of `compare`."""
    return _rendered("paired.html", found=found)


def _results(path: Path) -> dict[str, Any]:
    """A cross-validation counts as one run, whose test scores are the means of its folds'."""
    if not (scores := RunFolder(path).cross_validation()):
        return RunFolder(path).results()
    folds = [RunFolder(fold_folder(path, n + 1)).results() for n in range(len(scores["folds"]))]
    digests = [fold["evidence"].get("scored_rows") for fold in folds]
    evidence = {} if None in digests else {"scored_rows": "".join(digests)}
    metrics = folds[0]["metrics"] | {"test": scores["mean"]}
    return folds[0] | {"metrics": metrics, "evidence": evidence, "folds": scores}


def _rendered(template: str, **values: Any) -> str:
    page: str = _environment().get_template(template).render(**values)
    return page.encode(errors="xmlcharrefreplace").decode()


def is_report(path: Path) -> bool:
    """Whether a file opens as each of our pages does."""
    opening = (_TEMPLATES / "base.html").read_text(encoding="utf-8").partition("<title>")[0]
    return path.read_text(encoding="utf-8", errors="replace").startswith(opening)


@functools.cache
def _environment() -> Any:
    import jinja2  # slow to import

    environment = jinja2.Environment(
        loader=jinja2.FileSystemLoader(_TEMPLATES),
        autoescape=True,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.globals |= {"plots": plots, "tables": tables, "curve": _curve}
    environment.globals |= {"summary": summary, "side_by_side": side_by_side}
    environment.filters |= {
        "score": number,
        "percent": percent,
        "signed": signed,
        "answer": _answer,
    }
    return environment


def _curve(history: list[dict[str, Any]], part: str, name: str) -> list[tuple[float, Any]]:
    """A score by epoch. Validations within an epoch are spread over it."""
    epochs = [line["epoch"] for line in history]
    return [
        (epoch - epochs[number + 1 :].count(epoch) / epochs.count(epoch), line[part].get(name))
        for number, (epoch, line) in enumerate(zip(epochs, history, strict=True))
    ]


def _answer(value: Any) -> str:
    if isinstance(value, list):
        return ", ".join(value) or "(none)"
    return number(value) if isinstance(value, float) else value or "(none)"
