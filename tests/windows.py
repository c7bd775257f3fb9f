"""Two rules of Windows, on Linux: an open file cannot be replaced, renamed or deleted, nor can
the folder that holds it; and nothing is renamed onto a folder."""

import contextlib
import errno
import gc
import os
import sys
from pathlib import Path

_GUARDED = []


@contextlib.contextmanager
def windows_rules(folder):
    """Yield a list that gets each refused path."""
    gc.collect()
    _GUARDED.append((str(folder.resolve()), refused := []))
    try:
        yield refused
    finally:
        _GUARDED.clear()


def _open_files():
    for link in os.listdir("/proc/self/fd"):
        with contextlib.suppress(OSError):
            if not os.path.isdir(path := os.readlink(f"/proc/self/fd/{link}")):
                yield path


def _absolute(path, folder_descriptor):
    base = "." if folder_descriptor in (None, -1) else f"/proc/self/fd/{folder_descriptor}"
    path = Path(base, os.fsdecode(path))
    return str(path.parent.resolve() / path.name)


def _audit(event, arguments):
    if not _GUARDED or event not in ("os.rename", "os.remove"):
        return
    if sys._getframe(1).f_globals["__name__"].startswith("filelock"):
        return  # it has other code for Windows
    root, refused = _GUARDED[0]
    half = len(arguments) // 2
    paths = list(map(_absolute, arguments[:half], arguments[half:]))
    for path in paths:
        is_open = any(f"{file}/".startswith(f"{path}/") for file in _open_files())
        onto_folder = paths[1:] == [path] and os.path.isdir(path)
        if path.startswith(root) and (is_open or onto_folder):
            refused.append(path)
            raise PermissionError(errno.EACCES, "Access is denied", path)


sys.addaudithook(_audit)
