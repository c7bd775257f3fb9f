"""Checks of whether a path may be written. Every command runs them before its slow work."""

import os
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

from learningmachine.config.sections import DataSection
from learningmachine.data.formats.sheet import Wanted
from learningmachine.data.tables.reader import STANDARD_STREAM, files_of, read_tables
from learningmachine.errors import UserError, argument
from learningmachine.model.model import Model
from learningmachine.options import as_list
from learningmachine.storage import export_folder
from learningmachine.storage.manifest import MANIFEST, Manifest
from learningmachine.storage.model_folder import CONTENTS, EXPORT_CONTENTS, is_model
from learningmachine.storage.run_folder import HISTORY


def check_output(
    out: Path, reads: Iterable[Path] = (), *, replace: bool = True, flag: str = ""
) -> None:
    """Refuse a file that would cost the user an input, a model or a run's results.

    Args:
        out: The file to write.
        reads: The files, patterns and folders that the command reads or its config names.
        replace: Whether it may take the place of any other file.
        flag: The option that named the file, for messages.
    """
    flag = flag or argument("out")
    if str(out) == STANDARD_STREAM:
        raise UserError(f"{flag}: this command cannot write to stdout. Name a file.")
    check_folder(Path(os.path.realpath(out)).parent, out, flag)
    reads = list(reads)
    for read in reads if out.suffix.lower() == ".parquet" else ():
        if read.resolve() in out.resolve().parents and not is_model(read / "model"):
            raise UserError(
                f"{out}: this would become a part of {read}, which is an input. Choose another"
                f" place for {flag}."
            )
    if out.exists() and (fault := _reason_to_keep(out, reads)):
        raise UserError(f"{out}: {fault}. Choose another name for {flag}.")
    if out.exists() and not replace:
        raise UserError(
            f"{out}: this file exists. Pass {argument('force')} to replace it, or another {flag}."
        )


def check_new_files(contents: dict[Path, bytes | None]) -> None:
    """Refuse to write files that the user did not name over files with other contents."""
    for path, content in contents.items():
        check_folder(path.parent, path)
        if path.exists() and not (content and path.is_file() and path.read_bytes() == content):
            raise UserError(
                f"{path}: this file exists. Remove it, or choose a folder with {argument('out')}."
            )


def check_folder(folder: Path, out: Path | None = None, flag: str = "") -> None:
    """Refuse a folder that is a model's, an export's or a checkpoint's, or lies in one."""
    real = Path(os.path.realpath(folder))
    for holder in (real, *real.parents):
        if holder.is_file():
            raise UserError(
                f"{out or folder}: {holder} is a file, and no folder. Choose another place for"
                f" {flag or argument('out')}."
            )
        has_checkpoints = holder.name == "checkpoints" and any(map(is_model, holder.glob("step-*")))
        if is_model(holder) or has_checkpoints:
            raise UserError(
                f"{out or folder}: {holder} holds a model, and nothing else is written there."
                f" Choose another place for {flag or argument('out')}."
            )


def check_export(out: Path, *, replace: bool) -> None:
    """Refuse a folder that holds anything but an export."""
    check_folder(Path(os.path.realpath(out)).parent, out)
    files = _contents_of(out)
    others = [file for file in files if not any(map(file.match, EXPORT_CONTENTS))]
    if others or (files and out / export_folder.MANIFEST not in files):
        raise _other_files_error(out, "an export")
    if files and not replace:
        raise _needs_force_error(out, "an export")


def check_library_export(out: Path, source: Path, *, replace: bool) -> None:
    """Refuse a folder for another library's format, unless all that it holds is such an export."""
    check_folder(Path(os.path.realpath(out)).parent, out)
    if not _contents_of(out):
        return
    manifest, files = Manifest(out), _exported_files(out)
    if {"MLmodel", "onnx/model.onnx"}.isdisjoint(files) or not all(map(manifest.owns, files)):
        raise _other_files_error(out, "an export")
    if source.resolve().is_relative_to(out.resolve()):
        raise UserError(f"{out}: this holds the model to export. Choose another folder.")
    if not replace:
        raise _needs_force_error(out, "an export")


def record_exported_files(folder: Path) -> None:
    """Record the files of a new export, by which `check_library_export` knows it."""
    Manifest(folder).adopt(_exported_files(folder))


def _exported_files(folder: Path) -> list[str]:
    paths = (path.relative_to(folder) for path in folder.rglob("*") if not path.is_dir())
    return [p.as_posix() for p in paths if p.name != MANIFEST and "__pycache__" not in p.parts]


def check_model_folder(out: Path, source: Path | None, *, replace: bool, flag: str = "") -> None:
    """Refuse a folder that holds anything but a model, or whose model is a run's or the source."""
    real = Path(os.path.realpath(out))
    check_folder(real.parent, out, flag)
    paths = _contents_of(out)
    if paths and not (is_model(out) and all(any(map(path.match, CONTENTS)) for path in paths)):
        raise _other_files_error(out, "a model")
    belongs_to_run = real.name == "model" and (real.parent / HISTORY).exists()
    if paths and (belongs_to_run or (source and out.samefile(source))):
        raise UserError(f"{out}: this is a trained model, which would be lost. Choose another.")
    if paths and not replace:
        raise _needs_force_error(out, "a model", flag)


def check_not_trained_on(out: Path, model: Model) -> None:
    """Refuse to overwrite a file named like the model's data, unless it holds predictions."""
    data = model.config.data
    stored = filter(None, [*data.labelled_sets.values(), data.unlabelled, data.candidates])
    names = {path.name for files in stored for path in as_list(files)}
    if out.is_file() and names & {out.name, Path(os.path.realpath(out)).name}:
        column = model.processor.key(next(iter(model.problems)), "prediction")
        try:
            next(read_tables(out, DataSection(), Wanted([column], [], False))).cells(column)
        except UserError:
            raise UserError(
                f"{out}: the model was trained or scored on a file of this name. Choose another"
                f" name for {argument('out')}."
            ) from None


def _other_files_error(out: Path, expected: str) -> UserError:
    return UserError(f"{out}: this folder holds other files than {expected}'s. Choose another.")


def _needs_force_error(out: Path, held: str, flag: str = "") -> UserError:
    return UserError(
        f"{out}: this holds {held}. Pass {argument('force')} to replace it, or another"
        f" {flag or argument('out')}."
    )


def _contents_of(out: Path) -> list[Path]:
    if out.exists() and not out.is_dir():
        raise UserError(f"{out}: this is a file, and no folder. Choose another name.")
    return list(out.iterdir()) if out.exists() else []


def _reason_to_keep(out: Path, reads: Iterable[Path]) -> str | None:
    """Return why an existing path must not be overwritten, or None if it may be."""
    real = Path(os.path.realpath(out))
    if not real.is_file():
        return "this is a folder" if real.is_dir() else "this is a device or a pipe, and no file"
    for read in files_of([path.expanduser() for path in reads]):
        with suppress(OSError):
            input_stat = os.fstat(0) if str(read) == STANDARD_STREAM else read.stat()
            if any(os.path.samestat(input_stat, path.stat()) for path in (real, *real.parents)):
                return "this is an input of the command or its config"
    if real.name == MANIFEST or Manifest(real.parent).owns(real.name):
        return "this file belongs to a run"
    return None if os.access(real, os.W_OK) else "this file is read-only"
