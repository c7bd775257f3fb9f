"""How long each view of the app takes to show in a browser, on a table of 100,000 rows.

The rows are Banking77's, each with a number added. It needs playwright, and chromium on the PATH.
"""

import shutil
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

import pandas as pd
from playwright.sync_api import Page, sync_playwright

from benchmarks.common import dataset, machine, parser_for
from benchmarks.labelling import Client

_COMMAND = [sys.executable, "-m", "learningmachine"]
_ROWS, _REPEATS, _PATIENCE_SECONDS = 100_000, 3, 600


def prepare(source: Path, home: Path) -> None:
    """Write the table, its themes and a run."""
    rows = pd.read_csv(source, sep="\t").sample(_ROWS, replace=True, random_state=0)
    rows["text"] += [f" ref {number}" for number in range(_ROWS)]
    home.mkdir()
    rows.to_csv(home / "rows.csv", index=False)
    for words in (
        "init rows.csv --target category --out rows.yaml",
        "train --conf rows.yaml",
        "themes rows.csv --model ngrams --out themed.tsv",
    ):
        subprocess.run([*_COMMAND, *words.split()], cwd=home, check=True, capture_output=True)


def views(page: Page, origin: str) -> dict[str, tuple[Callable[[], object], str]]:
    """Return what a user does for each view, and the part of the page that they then wait for."""

    def visit(place: str, table: str = "rows.csv") -> Callable[[], object]:
        def go() -> None:
            page.evaluate("table => choose({table})", table)
            page.goto(f"{origin}/app?{time.time()}#{place}")

        return go

    def ask() -> None:
        page.locator("textarea").fill("Where is my card?")
        page.locator("#go").click()

    return {
        "Data: the first rows": (visit("data"), ".rows"),
        "Themes: those of a table": (visit("themes", "themed.tsv"), ".theme"),
        "Label: the form": (visit("label?new"), "textarea"),
        "Train: the config or the progress": (visit("train"), "#drawing svg, .best"),
        "Runs: the list": (visit("runs"), "#runs"),
        "Runs: a report": (visit("runs?run=runs/rows"), "iframe"),
        "Use: the box": (visit("use"), "#go"),
        "Use: an answer": (ask, "#answer .main"),
        "Data: what `init` proposes": (visit("data"), ".verdict"),
    }


def slowest(page: Page, origin: str) -> dict[str, float]:
    """Return each view's longest wait, in seconds."""
    seconds: dict[str, float] = {}
    for _ in range(_REPEATS):
        for name, (act, awaited) in views(page, origin).items():
            began = time.perf_counter()
            act()
            page.wait_for_function("part => document.querySelector(part)", arg=awaited)
            seconds[name] = max(seconds.get(name, 0), time.perf_counter() - began)
    return seconds


def main() -> None:
    options = parser_for(__doc__).parse_args()
    with tempfile.TemporaryDirectory() as scratch, sync_playwright() as playwright:
        home = Path(scratch, "home")
        prepare(dataset("banking77", scratch, options.source) / "train.tsv", home)
        config = (home / "rows.yaml").read_text() + "template: text_cnn\n"
        (home / "long.yaml").write_text(config)
        browser = playwright.chromium.launch(executable_path=shutil.which("chromium"))
        page = browser.new_context(bypass_csp=True).new_page()
        page.set_default_timeout(1000 * _PATIENCE_SECONDS)
        command = [*_COMMAND, "app", home, "--port=0"]
        with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as process:
            try:
                address = next(line for line in process.stderr or [] if "http" in line).split()[-1]
                page.goto(address)
                page.wait_for_timeout(2000)  # as long as a person takes to read the first page
                origin = address.partition("/?")[0]
                idle = slowest(page, origin)
                page.evaluate("choose({run: 'runs/rows'})")
                Client(address).call("api/tasks/train", {"name": "long.yaml"})
                busy = slowest(page, origin)
            finally:
                process.terminate()
    print(f"{machine()}\n\n| View | Idle, s | While a network trains, s |\n|---|---|---|")
    for name in idle:
        print(f"| {name} | {idle[name]:.1f} | {busy[name]:.1f} |")


if __name__ == "__main__":
    main()
