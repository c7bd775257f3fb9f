"""The exports and the workers, where a file cannot be written whole."""

import os
import sys
from pathlib import Path

import pytest

from learningmachine.files import drafts_in
from tests.support import ROOT, script, write

resource = pytest.importorskip("resource")
pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="it forks")
COMMAND = "import sys; from learningmachine.cli.main import main; sys.exit(main())"


def with_small_files(*arguments):
    Path("scratch").mkdir()
    variables = os.environ | {"PYTHONPATH": str(ROOT), "TMPDIR": str(Path("scratch").absolute())}
    program, limits = Path(write("use.py", COMMAND)).absolute(), {resource.RLIMIT_FSIZE: 5000}
    ended = script(program, *arguments, env=variables, limits=limits)
    assert ended.returncode == 2 and "Traceback" not in ended.stderr, ended.stderr
    assert not list(Path().glob("*out*")) and not drafts_in(Path("scratch"))
    return ended.stderr


@pytest.mark.slow
@pytest.mark.parametrize("library", ["mlflow", "transformers"])
def test_an_export_names_its_folder(models, library):
    flags = ["--model", models["encoder"], "--out", "out", "--format", library]
    assert "out: File too large" in with_small_files("export", *flags)


def test_a_worker_names_the_temporary_folder(models):
    flags = ["--model", models["linear"], "--data", write("a.tsv", "text\nplay jazz\n")]
    message = with_small_files("predict", *flags, "--out", "out.tsv", "--workers", 3)
    assert "scratch: File too large" in message
