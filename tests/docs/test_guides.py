"""The README, the tutorial and the guides, followed from top to bottom on their own data."""

import re
import sys
from pathlib import Path

import pytest

from tests.docs.pages import GUIDES, PAGES, blocks, commands, named_files
from tests.support import ROOT, write
from tests.tiny_models import tiny_model
from tests.web.test_server import serving

NUMBER = r"\d+(?:[.,]\d+)*"
# These would take minutes, so they get a few rows, and their pages show no `output` to compare.
ON_A_FEW_ROWS = ("entities", "no_labels")


def shows(printed, shown):
    """Whether a command has printed these words, with about these numbers."""
    words = re.split(NUMBER, " ".join(shown.split()))
    if not (
        found := re.search(f"({NUMBER})".join(map(re.escape, words)), " ".join(printed.split()))
    ):
        return False
    actual, expected = (
        [float(number.replace(",", "")) for number in numbers]
        for numbers in (found.groups(), re.findall(NUMBER, shown))
    )
    return actual == pytest.approx(expected, rel=0.03, abs=0.02)


def test_other_words_or_numbers_would_be_found():
    assert shows("a\t0.913388 of 1,000 b", "a  0.913 of\n1,000")
    assert not shows("a 0.7", "a 0.9") and not shows("a 0.9", "b 0.9")


def made_quick(words):
    """A tiny encoder takes the place of a real one, and a search gets a few seconds."""
    config = Path(words[words.index("--conf") + 1]).read_text() if "--conf" in words else ""
    if words[0] == "themes":
        return [*words, "--model", tiny_model()]
    if "--auto" in words:
        return [*words, "--auto", 1, "--set", "auto.pretrained=false"]
    if template := re.search(r"template[=: ]+(few_shot|pretrained)", " ".join([config, *words])):
        layer = "vector" if template[1] == "few_shot" else "features"
        return [*words, "--set", f"architecture.{layer}.model={tiny_model()}"]
    return words


# The recipes of the page on shipping are run in tests/shipping.
@pytest.mark.parametrize("page", [p for p in GUIDES if blocks(p, "sh") and p != "shipping"])
@pytest.mark.slow
def test_a_guide_gives_what_it_shows(page, cli, request, monkeypatch, forked_followers):
    text, printed = PAGES[page].read_text(), ""
    source = ["--from", request.getfixturevalue("public_data")] if "datasets get" in text else []
    Path("model_zoo").symlink_to(ROOT / "model_zoo")
    for name, content in named_files(page).items():
        write(name, content)
    monkeypatch.setattr(sys.stdout, "isatty", lambda: True)
    for kind, block in re.findall(r"```(sh|output)\n(.*?)```", text, re.DOTALL):
        assert kind == "sh" or shows(printed, block), printed
        for words, piped in commands(block) if kind == "sh" else ():
            words = [str(write("piped.tsv", piped)) if word == "-" else word for word in words]
            result = cli(*made_quick(words), *(source if words[0] == "datasets" else ()))
            assert result.status == 0, (words, result.err)
            printed = result.out
            if words[0] == "datasets" and page in ON_A_FEW_ROWS:
                for path in Path(words[-1]).glob("*.tsv"):
                    write(path, b"".join(path.read_bytes().splitlines(keepends=True)[:200]))
    assert [name for name in re.findall(r"`(\S+\.html)`", text) if not Path(name).exists()] == []


@pytest.mark.slow
def test_the_recipe_for_http(classifier):
    body, route = re.search(
        r"curl -d '(.*)' http://[\d.:]+(\S+)", blocks("shipping", "sh")[0]
    ).groups()
    with serving(classifier) as server:
        (row,) = server.call(route, body).body["rows"]
    assert list(row) == re.findall(r'"(\w+)":', blocks("shipping", "json")[0])[1:]
    assert row["prediction"] == "music"
