"""Templates: configs of known architectures, which run as they are on the sample data."""

from pathlib import Path

from learningmachine.errors import UserError, quoted, suggest

RECIPES = Path(__file__).with_name("recipes.yaml")
PORTFOLIO = Path(__file__).with_name("portfolio.yaml")


def templates() -> list[Path]:
    """Return the files of all templates, sorted by folder and name."""
    return sorted(Path(__file__).parent.glob("*/*.yaml"))


def find(name: str) -> Path:
    """Return the file of the template with this name."""
    paths = {path.stem: path for path in templates()}
    if name not in paths:
        raise UserError(f"there is no template {quoted(name)}. {suggest(name, paths)}")
    return paths[name]
