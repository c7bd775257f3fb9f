"""The page for one run, or for several side by side."""

import functools
import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from learningmachine.reports import plots, tables
from learningmachine.storage.run_folder import RunFolder

_TEMPLATES = Path(__file__).parent / "templates"


def report_page(folders: Sequence[Path]) -> str:
    """The page needs only what the run folders hold, and loads nothing itself."""
    paths = [Path(os.path.abspath(folder)) for folder in folders]
    common = os.path.commonpath([path.parent for path in paths])
    runs = [RunFolder(path).results() | {"name": str(path.relative_to(common))} for path in paths]
    template = _environment().get_template("comparison.html" if runs[1:] else "run.html")
    return template.render(runs=runs, run=runs[0]).encode(errors="xmlcharrefreplace").decode()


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
    environment.filters |= {"score": _score, "answer": _answer}
    return environment


def _curve(history: list[dict[str, Any]], part: str, name: str) -> list[tuple[float, Any]]:
    """A score by epoch. Validations within an epoch are spread over it."""
    epochs = [line["epoch"] for line in history]
    return [
        (epoch - epochs[number + 1 :].count(epoch) / epochs.count(epoch), line[part].get(name))
        for number, (epoch, line) in enumerate(zip(epochs, history, strict=True))
    ]


def _score(value: float | None) -> str:
    if value is None:
        return "–"
    value = round(value, 12) + 0.0  # less is rounding noise
    return f"{value:.3f}" if 0.001 <= abs(value) < 1000 or not value else f"{value:.3g}"


def _answer(value: Any) -> str:
    if isinstance(value, list):
        return ", ".join(value) or "(none)"
    return f"{value:.4g}" if isinstance(value, float) else value or "(none)"
