"""The lines with which `train` ends on a terminal: the score, the warnings and what is next."""

import shlex
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from learningmachine.reports import summary
from learningmachine.reports.number_format import number
from learningmachine.storage.run_folder import FOLDS, RunFolder

_WARNINGS_SHOWN = 5


def closing_lines(
    output: Path, scores: dict[str, Any], logged: list[tuple[int, str]]
) -> Iterator[str]:
    """Yield the lines for a run or a cross-validation. `logged` has the run's warnings."""
    folder, warnings = RunFolder(output), [text for _, text in logged]
    yield ""
    if "folds" in scores:
        name = next(iter(scores["mean"]))
        mean, spread = (number(scores[key][name]) for key in ("mean", "std"))
        yield f"Over {len(scores['folds'])} folds, its {name} is {mean} ± {spread}."
        following = f"All scores are in {output / FOLDS}. To train on all rows, leave --folds out."
    else:
        yield from summary.verdict(folder.results())
        model = shlex.quote(str(output))
        following = f"Next: learningmachine predict --model {model} --data FILE --out FILE"
    warnings = list(dict.fromkeys(warnings))
    yield from (f"warning: {text}" for text in warnings[-_WARNINGS_SHOWN:])
    if earlier := warnings[:-_WARNINGS_SHOWN]:
        yield f"The log above has {len(earlier)} more."
    yield following
