"""What a killed process was writing is removed by the next, and what a live one writes is not."""

import os
import subprocess
import sys
import tempfile
from contextlib import contextmanager
from pathlib import Path

import pytest

import learningmachine
from learningmachine.files import atomic, drafts_in, scratch_folder, write_text
from tests.support import config_for, sample, write

WRITERS = {
    "file": "with atomic(Path('out/a.tsv')) as draft: draft.write_text('rows'); wait()",
    "folder": "with atomic_folder(Path('out/a')) as new: (new / 'b').write_text('rows'); wait()",
    "scratch": "with scratch_folder() as folder: (folder / 'b').write_text('rows'); wait()",
}


@contextmanager
def writing(code):
    """Run some code up to its `wait()`, with `out` for its temporary files. At the end, kill it."""
    Path("out").mkdir(exist_ok=True)
    code = f"from learningmachine.files import *\ndef wait(): print(flush=True); input()\n{code}"
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    variables = os.environ | {"TMPDIR": str(Path("out").absolute())}
    with subprocess.Popen([sys.executable, "-c", code], env=variables, **pipes) as process:
        try:
            assert process.stdout.readline()
            yield
        finally:
            process.kill()


def files_with_rows():
    return [
        path for path in Path("out").rglob("*") if path.is_file() and b"rows" in path.read_bytes()
    ]


@pytest.mark.parametrize("code", WRITERS.values(), ids=WRITERS)
def test_only_the_work_of_a_dead_process_is_removed(code):
    with writing(code):
        write_text(Path("out/other.tsv"), "")
        assert files_with_rows()
    assert files_with_rows()
    write_text(Path("out/other.tsv"), "")
    assert os.listdir("out") == ["other.tsv"]


def test_a_scratch_folder_is_private_and_removes_those_of_dead_processes(monkeypatch):
    with writing(WRITERS["scratch"]):
        pass
    monkeypatch.setattr(tempfile, "tempdir", str(Path("out").absolute()))
    with scratch_folder() as first:
        assert not files_with_rows()
        (first / "a").write_text("rows")
        with scratch_folder():
            assert files_with_rows()
        assert sys.platform == "win32" or not first.parent.stat().st_mode & 0o077
    assert not os.listdir("out")


@pytest.mark.parametrize(
    "command",
    [
        "predict --model run --data rows.tsv --out out/a.tsv",
        "embed --model run --data rows.tsv --out out/a.npy",
        "audit --conf c.json --out out/a.tsv",
        "compress --model run --out out/a --tolerance 1",
    ],
)
def test_each_command_removes_what_a_killed_one_left(command, cli, classifier):
    rows = write("rows.tsv", sample("classification")[:60])
    write("c.json", config_for("classification", data={"train": rows}, template="linear"))
    with writing(WRITERS["file"]):
        pass
    assert drafts_in(Path("out"))
    assert cli(*(classifier if word == "run" else word for word in command.split())).status == 0
    assert not drafts_in(Path("out"))


def test_a_second_audit_removes_the_folds_of_a_killed_one(cli, monkeypatch):
    rows = write("rows.tsv", sample("classification")[:60])
    write("c.json", config_for("classification", data={"train": rows}, template="linear"))
    code = """
from learningmachine.cli.main import main
from learningmachine.fitters.linear import fitter
fitter.SolverFitter.fit = lambda *_: wait()
main("audit --conf c.json --out out/a.tsv".split())
"""
    with writing(code):
        pass
    assert list(Path("out").rglob("findings.json"))
    monkeypatch.setattr(tempfile, "tempdir", str(Path("out").absolute()))
    assert cli("audit", "--conf", "c.json", "--out", "out/a.tsv").status == 0
    assert os.listdir("out") == ["a.tsv"]


def test_the_rows_of_a_workbook_wait_beside_its_draft():
    code = """
from learningmachine.data.tables.table import Table
from learningmachine.data.tables.writer import write_file
def tables():
    yield Table("", ["text"], [["rows"] * 5000], list(range(5000)))
    wait()
write_file(tables(), Path("out/a.xlsx"))
"""
    with writing(code):
        assert files_with_rows()
    write_text(Path("out/other.tsv"), "")
    assert os.listdir("out") == ["other.tsv"]


def test_a_draft_of_an_earlier_release_is_removed():
    write("out/.a.tsv.0123abcd.partial", "rows")
    write_text(Path("out/a.tsv"), "")
    assert os.listdir("out") == ["a.tsv"]


@pytest.mark.skipif(sys.platform == "win32", reason="links need a privilege there")
def test_what_only_looks_like_a_draft_stays():
    kept = [write("mine/a.tsv", "rows"), write("out/.notes.partial", "rows")]
    Path("out/.a.0123abcd.partial").symlink_to(kept[0].parent)
    Path("out/.just_begun.0123abcd.partial").mkdir()
    write_text(Path("out/a.tsv"), "")
    assert len(os.listdir("out")) == 4
    assert os.listdir("mine") == ["a.tsv"]


def test_a_file_system_without_locks_is_written_and_never_swept(monkeypatch):
    def refuse(*_, **__):
        raise OSError(37, "No locks available")

    monkeypatch.setattr("filelock.FileLock.acquire", refuse)
    with atomic(Path("a.tsv")) as draft:
        draft.write_text("rows")
        write_text(Path("b.tsv"), "")
    assert Path("a.tsv").read_text() == "rows"


def test_no_other_kind_of_temporary_folder_is_used():
    root = Path(learningmachine.__file__).parent
    sources = {path.name: path.read_text("utf-8") for path in root.rglob("*.py")}
    assert not [name for name, text in sources.items() if "TemporaryDirectory" in text]
