"""Templates: configs of known architectures, which run as they are on the sample data."""

from pathlib import Path

from learningmachine.errors import UserError, quoted, suggest

RECIPES = Path(__file__).with_name("recipes.yaml")
PORTFOLIO = Path(__file__).with_name("portfolio.yaml")


def templates() -> list[Path]:
    """The template files, in folders by what they read or write."""
    return sorted(Path(__file__).parent.glob("*/*.yaml"))


def find(name: str) -> Path:
    """The file of a template."""
    paths = {path.stem: path for path in templates()}
    if name not in paths:
        raise UserError(f"there is no template {quoted(name)}. {suggest(name, paths)}")
    return paths[name]
