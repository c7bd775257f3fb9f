"""Templates: configs of known architectures, which run as they are on the sample data."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from learningmachine.errors import UserError, quoted, suggest

_DEFAULTS = {"mrc": "drqa", "seq2seq": "attention_seq2seq", "tagging": "cnn_bilstm_crf"}


def templates() -> list[Path]:
    """The template files, in folders by what they read or write."""
    return sorted(Path(__file__).parent.glob("*/*.yaml"))


def find(name: str) -> Path:
    """The file of a template."""
    paths = {path.stem: path for path in templates()}
    if name not in paths:
        raise UserError(f"there is no template {quoted(name)}. {suggest(name, paths)}")
    return paths[name]


def variant(name: str, problems: Sequence[str]) -> str:
    """The template that a name means for some problems. Seq2seq needs a model with a decoder."""
    return "pretrained_seq2seq" if name == "pretrained" and "seq2seq" in problems else name


def default_template(targets: Sequence[Mapping[str, Any]], texts: int) -> str:
    """The template for a config that names neither one nor an architecture."""
    problems = [target["problem"] for target in targets]
    otherwise = "ngram_pair" if texts == 2 else "ngram_bag"
    if texts != 2 and all(target.get("multi_label") for target in targets):
        otherwise = "multi_label"
    return next((name for problem, name in _DEFAULTS.items() if problem in problems), otherwise)
