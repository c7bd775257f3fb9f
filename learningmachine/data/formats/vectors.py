"""Files of word vectors (GloVe, word2vec and fastText's `.vec`), and of byte-pair merges."""

import gzip
import io
import re
import zipfile
import zlib
from collections.abc import Callable, Generator, Iterator, Mapping
from contextlib import closing
from itertools import chain, pairwise
from pathlib import Path
from typing import IO, Any

import numpy as np

from learningmachine.data.arrays import Array
from learningmachine.data.formats.sheet import split_on_spaces
from learningmachine.errors import UserError, counted, listed, quoted

Entries = Generator[tuple[str, Array], None, None]
Filter = Callable[[str], bool]

_HEADER = re.compile(r"([0-9]{1,12})\s+([1-9][0-9]{0,4})")
_ENDS_IN_A_NUMBER = re.compile(r" -?[0-9]+\.[0-9]+(e-?[0-9]+)?$")
_LONGEST_WORD = 10_000
_END_OF_WORD = "</w>"


def width_of_vectors(path: Path, binary: bool = False) -> int:
    """Return the length of a file's vectors."""
    with closing(read_vectors(path, lambda _: True, binary)) as entries:
        for _, vector in entries:
            return len(vector)
    raise UserError(f"{path}: this file holds no vectors.")


def read_vectors(path: Path, wanted: Filter, binary: bool = False) -> Entries:
    """Yield the words that are wanted, with their vectors. The file may be a `.gz` or a `.zip`."""
    try:
        file, name = _open_unpacked(path)
        with file:
            read = _read_binary if binary or name.lower().endswith(".bin") else _read_text
            for place, word, vector in read(file, path, wanted):
                if not np.isfinite(vector).all():
                    raise UserError(f"{path}:{place}: this vector is not finite. Remove it.")
                yield word, vector
    except (OSError, EOFError, zipfile.BadZipFile, zlib.error) as error:
        reason = getattr(error, "strerror", None) or error
        raise UserError(f"{path}: {reason}. Check the path and the file.") from None
    except UnicodeError:
        raise UserError(
            f"{path}: this is not UTF-8 text. Save it so, or if it is in word2vec's binary"
            " format, end its name in .bin."
        ) from None


def _open_unpacked(path: Path) -> tuple[Any, str]:
    if path.suffix.lower() == ".gz":
        return gzip.open(path), path.stem
    if path.suffix.lower() != ".zip":
        return path.open("rb"), path.name
    with zipfile.ZipFile(path) as archive:
        names = [name for name in archive.namelist() if not name.startswith("__MACOSX/")]
        if len(names) != 1:
            raise UserError(f"{path}: this holds {listed(names)}. Unpack the file that you want.")
        return archive.open(names[0]), names[0]


def _read_text(file: IO[bytes], path: Path, wanted: Filter) -> Iterator[tuple[int, str, Array]]:
    with io.TextIOWrapper(file, encoding="utf-8-sig") as text:
        numbered = enumerate(text, 1)
        lines = ((n, line.rstrip().replace("\t", " ")) for n, line in numbered if line.strip())
        yield from _parse_lines(lines, path, wanted)


def _parse_lines(
    lines: Iterator[tuple[int, str]], path: Path, wanted: Filter
) -> Iterator[tuple[int, str, Array]]:
    first = next(lines, None)
    if first is None:
        return
    header = _HEADER.fullmatch(first[1])
    width = int(header[2]) if header else max(1, len(split_on_spaces(first[1])) - 1)
    for number, line in lines if header else chain([first], lines):
        if line.count(" ") >= width and not wanted(line.partition(" ")[0]):
            continue
        fields = split_on_spaces(line)
        start = max(1, len(fields) - width)  # a few of GloVe's words hold spaces
        word, numbers = " ".join(fields[:start]), fields[start:]
        try:
            with np.errstate(over="ignore"):  # what overflows is refused as not finite
                vector = np.array(numbers, dtype=np.float32).reshape(width)
            if _ENDS_IN_A_NUMBER.search(word):
                raise ValueError(word)
        except ValueError:
            raise UserError(
                f"{path}:{number}: expected a word and {counted(width, 'number')}, as in the"
                " first line. Fix the line, or get the file again."
            ) from None
        yield number, word, vector


def _read_binary(file: IO[bytes], path: Path, wanted: Filter) -> Iterator[tuple[int, str, Array]]:
    header = _HEADER.fullmatch(file.readline(100).decode("latin-1").strip())
    if not header:
        raise UserError(
            f"{path}: this is not word2vec's binary format. Of fastText's files, use the .vec."
        )
    size = 4 * int(header[2])
    for number in range(1, int(header[1]) + 1):
        spelling = bytearray()
        while (byte := file.read(1)) not in (b" ", b"") and len(spelling) < _LONGEST_WORD:
            spelling += byte
        numbers = file.read(size)
        if len(numbers) < size or byte != b" ":
            raise UserError(f"{path}: the file breaks off at vector {number}. Get it again.")
        # word2vec cuts long words at a byte, which can be in the middle of a character.
        word = spelling.decode(errors="replace").lstrip("\n")
        if wanted(word):
            yield number, word, np.frombuffer(numbers, dtype="<f4")


def read_merges(path: Path) -> list[str]:
    """Return a file's byte-pair merges in order, each as `left right`. A header is skipped."""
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


def byte_pair_pieces(word: str, ranks: Mapping[str, int]) -> list[str]:
    """Split a word into byte-pair pieces, by merging the lowest-ranked neighbours in turn."""
    pieces = [*word[:-1], word[-1:] + _END_OF_WORD]
    while known := [
        (ranks[pair], place)
        for place, pair in enumerate(map(" ".join, pairwise(pieces)))
        if pair in ranks
    ]:
        place = min(known)[1]
        pieces[place : place + 2] = [pieces[place] + pieces[place + 1]]
    return pieces
