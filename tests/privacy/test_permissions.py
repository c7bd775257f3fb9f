"""What holds a table's rows is no more open than that table."""

import os
import stat
import subprocess
import sys
from pathlib import Path

import pytest

from learningmachine import LearningMachine
from learningmachine.api.inference import TrainedModel, predict_to_file
from learningmachine.files import write_text
from learningmachine.labelling.journal import Journal
from learningmachine.permissions import as_private_as
from learningmachine.problems.problem import PredictOptions
from tests.support import config_for, sample, write

pytestmark = pytest.mark.skipif(sys.platform == "win32", reason="Windows has no modes")


@pytest.fixture(autouse=True)
def usual_umask():
    earlier = os.umask(0o022)
    yield
    assert os.umask(earlier) == 0o022


@pytest.fixture
def other_group():
    groups = set(os.getgroups()) if os.geteuid() else {os.getegid() + 1}
    if not (groups := groups - {os.getegid()}):
        pytest.skip("this user has only one group")
    return groups.pop()


def table(mode, name="rows.tsv"):
    (path := write(name, sample("classification")[:60])).chmod(mode)
    return path


def config(**keys):
    keys = {"template": "linear", "training": {"report": True}} | keys
    return config_for("classification", data={"train": "rows.tsv"}, **keys)


def modes(*paths):
    files = [file for path in map(Path, paths) for file in [path, *path.rglob("*")]]
    return {
        stat.S_IMODE(f.stat().st_mode)
        for f in files
        if f.is_file() and not f.name.endswith(".lock")
    }


@pytest.mark.parametrize("mode", [0o600, 0o640, 0o644])
def test_a_run_is_as_open_as_its_table(mode):
    table(mode)
    LearningMachine(config()).train()
    assert Path("run/report.html").exists()
    assert modes("run") == {mode}


@pytest.mark.parametrize(
    "command",
    [
        "train --data rows.tsv --target intent --output out --set template=linear",
        "train --conf c.json --output out --folds 2",
        "tune --conf c.json --output out --trials 1",
        "audit --conf c.json --out out.tsv",
        "predict --model public --data rows.tsv --out out.tsv",
        "predict --model public --data row*.tsv --out out.xlsx",
        "compare public public --data rows.tsv --out out.html",
    ],
)
def test_a_command_keeps_a_table_private(command, cli):
    table(0o644)
    LearningMachine(config(output="public")).train()
    write("rows.tsv", sample("classification")[60:160]).chmod(0o600)
    write("c.json", config())
    result = cli(*command.split())
    assert result.status == 0, result.err
    assert modes(*Path().glob("out*")) == {0o600}


@pytest.mark.parametrize(
    "command",
    [
        "report run --out out.html",
        "compress --model run --out out --tolerance 1",
        "predict --conf c.json --data open.tsv --out out.tsv",
    ],
)
def test_what_comes_from_a_private_run_is_private(command, cli):
    table(0o600), table(0o644, "open.tsv")
    LearningMachine(write("c.json", config())).train()
    assert cli(*command.split()).status == 0
    assert modes(*Path().glob("out*")) == {0o600}


def test_an_older_run_and_its_reused_cache_are_closed():
    path = table(0o644)
    LearningMachine(config()).train()
    path.chmod(0o600)
    LearningMachine(config()).train(force=True)
    assert "encoded already" in Path("run/train.log").read_text()
    assert modes("run") == {0o600}


def test_an_open_file_is_closed_when_it_is_replaced_or_appended_to():
    out, log = write("out.tsv", "earlier"), write("answers.jsonl", "")
    with as_private_as([table(0o600)]), Journal.opened(log):
        write_text(out, "rows")
    assert modes(out, log) == {0o600}


def test_an_open_table_leaves_the_mode_of_what_is_replaced():
    (out := write("out.tsv", "earlier")).chmod(0o664)
    with as_private_as([table(0o644)]):
        write_text(out, "rows")
    assert modes(out) == {0o664}


def test_our_group_does_not_get_the_rows_of_another(other_group):
    os.chown(path := table(0o640), -1, other_group)
    with as_private_as([path]):
        write_text(Path("out.tsv"), "rows")
        write("direct.tsv", "rows")
    assert modes("out.tsv", "direct.tsv") == {0o600}


def test_another_group_does_not_get_the_rows_of_ours(other_group):
    (shared := Path("shared")).mkdir()
    os.chown(shared, -1, other_group)
    shared.chmod(0o2775)
    os.chown(older := write("older.tsv", "earlier"), -1, other_group)
    with as_private_as([table(0o640)]):
        write_text(shared / "out.tsv", "rows")
        write_text(older, "rows")
    assert modes(shared, older) == {0o600}


def test_a_child_process_keeps_to_the_limit():
    out = write("out.tsv", "earlier")
    code = "from learningmachine.files import *; write_text(Path('out.tsv'), 'rows')"
    with as_private_as([table(0o600)]):
        subprocess.run([sys.executable, "-c", code], check=True)
    assert (out.read_text(), modes(out)) == ("rows", {0o600})


def test_blocks_may_overlap_as_those_of_two_threads_do():
    first, second = (as_private_as([table(mode, f"{mode}.tsv")]) for mode in (0o600, 0o640))
    first.__enter__()
    with second:
        both = write("both.tsv", "rows")
        first.__exit__(None, None, None)
        one = write("one.tsv", "rows")
    assert [modes(path) for path in (both, one, write("none.tsv", ""))] == [
        {0o600},
        {0o640},
        {0o644},
    ]


def test_a_python_caller_keeps_a_table_private_too():
    table(0o644)
    LearningMachine(config(output="public")).train()
    trained = TrainedModel.from_folder(Path("public"))
    predict_to_file(trained, table(0o600, "secret.tsv"), PredictOptions(), Path("out.tsv"))
    assert modes("out.tsv") == {0o600}
