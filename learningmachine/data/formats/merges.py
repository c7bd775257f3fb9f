"""Files of byte-pair merges, and the pieces that they cut a word into."""

from collections.abc import Mapping
from itertools import pairwise
from pathlib import Path

from learningmachine.data.formats.sheet import split_on_spaces
from learningmachine.errors import UserError, quoted

_END_OF_WORD = "</w>"


def read_merges(path: Path) -> list[str]:
    """Each merge as `left right`, from the first to apply on. The file may have a header."""
    try:
        lines = path.read_text(encoding="utf-8-sig").split("\n")
    except UnicodeError:
        raise UserError(f"{path}: this is not UTF-8 text. Save it so.") from None
    except OSError as error:
        raise UserError(f"{path}: {error.strerror}. Check the path.") from None
    merges = []
    for number, line in enumerate(lines, 1):
        parts = split_on_spaces(line)
        if not parts or (number == 1 and (line.startswith("#") or len(parts) != 2)):
            continue
        if len(parts) != 2 and not (len(parts) == 3 and parts[2].isdigit()):  # a count may follow
            raise UserError(f"{path}:{number}: {quoted(line)} is no merge. Write two pieces.")
        merges.append(" ".join(parts[:2]))
    if not merges:
        raise UserError(f"{path}: this file holds no merges. Write two pieces a line.")
    return merges


def pieces_of(word: str, ranks: Mapping[str, int]) -> list[str]:
    """Start from characters, and merge the neighbours of the lowest rank while there are any."""
    pieces = [*word[:-1], word[-1:] + _END_OF_WORD]
    while known := [
        (ranks[pair], place)
        for place, pair in enumerate(map(" ".join, pairwise(pieces)))
        if pair in ranks
    ]:
        place = min(known)[1]
        pieces[place : place + 2] = [pieces[place] + pieces[place + 1]]
    return pieces
