"""Limits refuse under a cap on memory, and faults of the machine give one message."""

import errno
import gzip
import resource
import subprocess
import sys
from pathlib import Path

import pytest

from learningmachine import limits
from tests.forking import Forked
from tests.support import ROOT, SAMPLES, config_for, plain_config, script, weight_bytes, write

pytestmark = pytest.mark.slow

ALIASES = "a0: &a0 [x, x]\n" + "".join(f"a{n + 1}: &a{n + 1} [*a{n}, *a{n}]\n" for n in range(25))
HUGE = [{"layer": "Embedding", "dim": 10**6}, {"layer": "Linear", "dim": 10**6}]

# Too little for any of the inputs below to be taken in whole.
CAPS = {resource.RLIMIT_DATA: 1_200_000_000, resource.RLIMIT_CPU: 60}


def train_capped(config):
    ended = script("train.py", "--conf", write("m.yaml", config), "--force", limits=CAPS)
    assert ended.returncode == 2, ended.stderr
    assert "Traceback" not in ended.stderr
    return ended.stderr


def on_rows(lines, kind="classification"):
    return config_for(kind, target="label", data={"train": write("t.tsv", "text\tlabel\n" + lines)})


def endless_line():
    member = gzip.compress(b"a" * 10**7)
    path = write("t.tsv.gz", gzip.compress(b"text\tintent\n") + member * 200)
    return config_for("classification", data={"train": path})


@pytest.mark.parametrize(
    ("config", "limit"),
    [
        (lambda: "#" * (limits.CONFIG_BYTES + 1), limits.CONFIG_BYTES),
        (lambda: "[" * 10**5, limits.CONFIG_DEPTH),
        (lambda: ALIASES, limits.CONFIG_VALUES),
        (lambda: on_rows("a" * (limits.CELL_CHARACTERS + 1) + "\tx\n"), limits.CELL_CHARACTERS),
        (endless_line, limits.LINE_CHARACTERS),
        (lambda: on_rows("".join(f"a\tid{n}\n" for n in range(10**5))), limits.CLASSES),
        (lambda: on_rows("".join(f"a\tt{n}\n" for n in range(10**5)), "tagging"), limits.TAGS),
        (lambda: config_for("classification", architecture=HUGE), None),
    ],
    ids=["bytes", "depth", "aliases", "cell", "line", "classes", "tags", "parameters"],
)
def test_a_limit_refuses_and_is_named(config, limit):
    assert (f"{limit:,}" if limit else "the limit is this machine's") in train_capped(config())
    assert not Path("run/model").exists()


def test_a_cell_of_endless_digits_is_refused_within_the_cap():
    config = on_rows(f"a\t{'1' * (limits.CELL_CHARACTERS - 1)}x\n", "regression")
    assert "is not a number" in train_capped(config | {"inputs": ["text"]})


def test_running_out_of_memory():
    grid = [{"layer": "Embedding", "dim": 500}, {"layer": "Linear", "dim": 20_000}]
    config = on_rows(("word " * 5000 + "\ta\n") * 8 + "word\tb\n") | {"architecture": grid}
    assert "memory has run out. Lower training.batch_size" in train_capped(config)


def test_a_closed_pipe_ends_predict_quietly(classifier):
    command = [
        sys.executable,
        ROOT / "predict.py",
        "--model",
        classifier,
        "--data",
        SAMPLES / "requests.tsv",
    ]
    with Forked(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE) as process:
        process.stdout.close()
        assert (process.stderr.read(), process.wait()) == (b"", 141)


@pytest.mark.parametrize(
    "command",
    [
        "train --conf m.json --output locked/run",
        "predict --conf m.json --data few.tsv --out locked/earlier.tsv",
        "export --model run --out locked/export",
        "report run --out locked/report.html",
        "init few.tsv --target intent --out locked/model.yaml",
        "zoo copy dan --out locked",
    ],
)
def test_a_read_only_folder(command, cli, refused):
    config = plain_config(rows=8, report=command.startswith("report"))
    assert cli("train", "--conf", write("m.json", config)).status == 0
    earlier, weights = write("locked/earlier.tsv", "kept"), weight_bytes()
    LOCKED.append(str(earlier.parent))
    message = refused(*command.split())
    LOCKED.clear()
    assert "locked" in message
    assert "Permission denied" in message
    assert (list(earlier.parent.iterdir()), earlier.read_text()) == ([earlier], "kept")
    assert weight_bytes() == weights


LOCKED = []


def deny_writing(event, arguments):
    """A folder's mode would not stop root."""
    writes = LOCKED and (event == "os.mkdir" or (event == "open" and arguments[2] & 3))
    if writes and str(Path(str(arguments[0])).absolute().parent).startswith(LOCKED[0]):
        raise PermissionError(errno.EACCES, "Permission denied", arguments[0])


sys.addaudithook(deny_writing)
