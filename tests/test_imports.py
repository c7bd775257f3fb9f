"""Imports run one way, as the table in docs/design.md lists the folders."""

import ast
import graphlib
import re
from collections import Counter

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
    assert users == {"layers", "encoders", "network", "fitters", "runs", "deployment"}


def test_no_modules_import_each_other_in_a_circle():
    def module_of(path):
        parts = path.relative_to(ROOT).with_suffix("").parts
        return tuple(part for part in parts if part not in ("learningmachine", "__init__"))

    modules = {module_of(path): path for path in SOURCES}
    graph = {
        module: {
            next(n for n in (tuple(name[1:]), tuple(name[1:-1])) if n in modules or n == ())
            for name in imports_of(path)
            if name[0] == "learningmachine"
        }
        for module, path in modules.items()
    }
    graphlib.TopologicalSorter(graph).prepare()  # which raises on a circle


def test_no_folder_has_grown_too_large():
    sizes = Counter(path.parent for path in SOURCES if path.name != "__init__.py")
    assert max(sizes.values()) <= 22, sizes.most_common(1)
