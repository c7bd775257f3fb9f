"""Templates: configs of known architectures, which run as they are on the sample data."""

from collections.abc import Sequence
from pathlib import Path

from learningmachine.errors import UserError, quoted, suggest

HOME = Path(__file__).parent

# A template without a head of its own serves both of these.
_ALIKE = {"classification": "regression", "regression": "classification"}


def templates(problem: str = "*") -> list[Path]:
    """The template files, each in the folder of the problem that its sample data has."""
    return sorted(HOME.glob(f"{problem}/*.yaml"))


def find(name: str, problem: str) -> Path:
    """The file of a template. Where several have the name, that of the problem."""
    own = templates(problem) + templates(_ALIKE.get(problem, problem))
    for path in own + templates():
        if path.stem == name:
            return path
    names = [path.stem for path in own]
    raise UserError(f"there is no template {quoted(name)}. {suggest(name, names)}")


def default_template(problems: Sequence[str], texts: int) -> str:
    """The template for a config that names neither one nor an architecture."""
    if "tagging" in problems:
        return "cnn_bilstm_crf"
    return "ngram_pair" if texts == 2 else "ngram_bag"
