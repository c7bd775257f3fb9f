"""The pages of the manual, and the examples in them."""

import re
import shlex

from tests.support import ROOT

PAGES = {
    path.stem: path
    for path in [ROOT / "README.md", ROOT / "CHANGELOG.md", *sorted(ROOT.glob("docs/**/*.md"))]
}
GUIDES = ["README", "tutorial", *(name for name in PAGES if PAGES[name].parent.name == "guides")]


def blocks(page, language):
    return re.findall(f"```{language}\n(.*?)```", PAGES[page].read_text(), re.DOTALL)


def named_files(page):
    """The blocks that the reader is to save, by the name that ends the sentence above each."""
    return dict(
        re.findall(r"`(\w[\w-]*\.\w+)`:\n\n```\w+\n(.*?)```", PAGES[page].read_text(), re.S)
    )


def commands(script):
    """Each of our commands as arguments, and what is piped into it."""
    ours = r"^(?:printf '(.*)' \| )?(?:learningmachine |python (\w+)\.py)(.*)"
    for piped, name, rest in re.findall(ours, script, re.MULTILINE):
        yield shlex.split(f"{name} {rest}", comments=True), piped.replace("\\n", "\n")
