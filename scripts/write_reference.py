"""Write signatures.json and the reference pages from the code."""

from pathlib import Path

from learningmachine.reference import PAGES, signatures
from learningmachine.registry import SIGNATURES

SIGNATURES.write_text(signatures(), encoding="utf-8")
for name, page in PAGES.items():
    (Path(__file__).parents[1] / "docs/reference" / name).write_text(page(), encoding="utf-8")
