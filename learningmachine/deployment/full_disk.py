"""Tell a full disk from the other failures of a library that writes files."""

import errno
import os
import re
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

_NO_ROOM = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)
_ERROR_NUMBER = re.compile(r"(?:\[Errno|\(os error) (\d+)")  # as Python and Rust write it


@contextmanager
def naming_a_full_disk(place: str | Path) -> Iterator[None]:
    """Raise a plain `OSError` about `place` if the block fails for lack of room.

    Safetensors, MLflow and `shutil.copytree` each raise another error, which has the
    system's only in its words or as its cause.
    """
    try:
        yield
    except Exception as error:
        for number in map(int, _ERROR_NUMBER.findall(f"{error} {error.__cause__}")):
            if number in _NO_ROOM:
                raise OSError(number, os.strerror(number), str(place)) from None
        raise
