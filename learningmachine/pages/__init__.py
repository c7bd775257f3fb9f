"""The look and the parts that all pages share. A page is put together as one file."""

import functools
import re
from pathlib import Path

_INCLUDE = re.compile(r"(?:/\*|<!--) include (\S+) (?:\*/|-->)")


@functools.cache
def page(name: str) -> str:
    """Return a file of this folder, with each `/* include NAME */` replaced by that file."""
    text = Path(__file__).with_name(name).read_text(encoding="utf-8")
    return _INCLUDE.sub(lambda match: page(match[1]).rstrip(), text)
