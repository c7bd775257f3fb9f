"""The error for a user's mistake, and the phrases that its messages share."""

import difflib
import importlib
import json
import re
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from pathlib import Path
from types import ModuleType

_MISTAKES_SHOWN = 5
_NAMES_SHOWN = 20
_LEAST_LIKENESS = 0.7
_SPELLINGS = {
    "force": ("--force", "force=True"),
    "resume": ("--resume", "resume=True"),
    "output": ("--output", "the key `output`"),
    "metrics": ("--metric", "metrics"),
    "plugins": ("--plugin", "`plugins`"),
}

SPELLS_FLAGS = ContextVar("spells_flags", default=False)
"""Whether the caller is the command line, and not a Python program."""


class UserError(Exception):
    """A mistake in a config, a file or a command. The message says where, what and the fix."""


class LostProcessError(RuntimeError):
    """One of the processes that train together has ended, or does not answer."""


class RefusedError(Exception):
    """A request that gets no answer, and the HTTP status that says why."""

    def __init__(self, status: int, reason: str) -> None:
        super().__init__(reason)
        self.status = status


def argument(name: str) -> str:
    """Return an argument's name as the caller writes it, such as `--force` or `force=True`."""
    flag, in_python = _SPELLINGS.get(name, (f"--{name.replace('_', '-')}", f"`{name}`"))
    return flag if SPELLS_FLAGS.get() else in_python


@contextmanager
def spelling_flags() -> Iterator[None]:
    """Make `argument` return flags within the block."""
    token = SPELLS_FLAGS.set(True)
    try:
        yield
    finally:
        SPELLS_FLAGS.reset(token)


def quoted(value: object) -> str:
    """Show a user's value on one line, with its control characters escaped."""
    text = json.dumps(value, ensure_ascii=False, default=str)
    return text if len(text) <= 80 else f"{text[:70]}...{text[-1]}"


def listed(names: Iterable[object], limit: int = _NAMES_SHOWN) -> str:
    """Quote the first few names, and count the rest."""
    names = list(names)
    rest = f" and {len(names) - limit} more" if len(names) > limit else ""
    return ", ".join(map(quoted, names[:limit])) + rest


def counted(count: int, noun: str) -> str:
    """Return a count with its noun, as in `1 row` or `2 rows`."""
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def first_line(error: Exception) -> str:
    """Return the first line of an error's message, or else the name of its type."""
    return (str(error).strip() or type(error).__name__).splitlines()[0]


def explain_os_error(error: OSError) -> str:
    """Return the message for a file that could not be read or written."""
    place = f"{error.filename}: " if error.filename else ""
    return f"{place}{error.strerror or error}. Check the path, its rights and free space."


def is_lack_of_memory(error: Exception) -> bool:
    """Return whether memory has run out, which torch and ONNX Runtime tell only in words."""
    signs = ("can't allocate memory", "out of memory", "bad_alloc", "Failed to allocate")
    return isinstance(error, MemoryError) or any(sign in str(error) for sign in signs)


def suggest(name: object, choices: Iterable[str]) -> str:
    """Name the choice that a name is a misspelling of, or else list the choices."""
    by_folded = {choice.casefold(): choice for choice in choices}
    folded = str(name).casefold()
    for near in difflib.get_close_matches(folded, by_folded, n=5):
        if _may_be_meant(folded, near):
            return f"Did you mean {quoted(by_folded[near])}?"
    if not by_folded:
        return "Remove it."
    return f"Choose from {listed(by_folded.values(), limit=40)}."


def _may_be_meant(name: str, choice: str) -> bool:
    """Return whether `name` may be a typo of `choice`, and not another word in its place."""
    typed, known = (re.findall(r"[^\W_]+", text) for text in (name, choice))
    only_typed = "".join(word for word in typed if word not in known)
    only_known = "".join(word for word in known if word not in typed)
    if only_typed in only_known or only_known in only_typed or sorted(name) == sorted(choice):
        return True  # a part is missing or spare, or letters are swapped
    return difflib.SequenceMatcher(None, only_typed, only_known).ratio() >= _LEAST_LIKENESS


class Mistakes:
    """Independent mistakes, to be reported in one error. The first few are kept."""

    def __init__(self, mistakes: Iterable[str] = ()) -> None:
        self.count = 0
        self._shown: list[str] = []
        self.add(mistakes)

    @property
    def first(self) -> str:
        """The first mistake."""
        return self._shown[0]

    def add(self, mistakes: Iterable[str]) -> None:
        """Add mistakes to those that will be reported."""
        for mistake in mistakes:
            self.count += 1
            if self.count <= _MISTAKES_SHOWN:
                self._shown.append(mistake)

    def raise_any(self, fix: str = "") -> None:
        """Raise one `UserError` for all the mistakes, if there are any."""
        if self.count:
            hidden = self.count - len(self._shown)
            more = [f"... and {hidden:,} more."] if hidden else []
            raise UserError("\n".join([*self._shown, *more, fix]).rstrip())


@contextmanager
def located(where: str) -> Iterator[None]:
    """Put a place in front of the errors of code that does not know it."""
    try:
        yield
    except UserError as error:
        raise UserError(f"{where}: {error}") from None


def import_extra(module: str, extra: str, purpose: str) -> ModuleType:
    """Import an optional dependency, or say how to install it."""
    try:
        return importlib.import_module(module)
    except ImportError:
        checkout = Path(__file__).parents[1]
        product = checkout if (checkout / "pyproject.toml").exists() else "learningmachine"
        raise UserError(
            f"{purpose} needs the package {quoted(module.partition('.')[0])}. Install it with"
            f' `pip install "{product}[{extra}]"`.'
        ) from None
