"""Write the pages of the docs that come from the code."""

from pathlib import Path

from learningmachine.reference import PAGES

for name, page in PAGES.items():
    (Path(__file__).parent.parent / "docs" / name).write_text(page(), encoding="utf-8")
