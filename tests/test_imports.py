"""Imports run one way, as the table in docs/design.md lists the folders."""

import ast
import re

from tests.support import ROOT

SOURCES = [
    path
    for folder in ("learningmachine", "layers", "problems", "model_zoo")
    for path in (ROOT / folder).rglob("*.py")
    if path != ROOT / "learningmachine" / "__init__.py"  # it only names the public API
]
ROWS = re.findall(r"^\| (`.*?`) \|", (ROOT / "docs" / "design.md").read_text(), re.MULTILINE)
DEPTHS = {
    name.removeprefix("learningmachine/").removesuffix(".py"): depth
    for depth, row in enumerate(ROWS)
    for name in re.findall(r"`(.*?)`", row)
}


def home_of(path):
    return next(p for p in path.relative_to(ROOT).with_suffix("").parts if p != "learningmachine")


def imports_of(path):
    for node in ast.walk(ast.parse(path.read_bytes())):
        if isinstance(node, ast.Import):
            yield from (alias.name.split(".") for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            yield from ([*node.module.split("."), alias.name] for alias in node.names)


def test_nothing_imports_from_above_itself():
    upwards = [
        (path.name, name)
        for path in SOURCES
        for name in imports_of(path)
        if name[0] == "learningmachine" and name[1] != "__version__"
        if DEPTHS[name[1]] < DEPTHS[home_of(path)]
    ]
    assert not upwards


def test_torch_stays_in_its_folders():
    users = {home_of(path) for path in SOURCES for name in imports_of(path) if name[0] == "torch"}
    assert users == {"layers", "network", "fitters", "runs", "deployment"}
