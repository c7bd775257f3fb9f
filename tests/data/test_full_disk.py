"""A limit on the size of files stands in for a disk that fills up."""

import os
import subprocess
import sys
from pathlib import Path

import pytest

from learningmachine.data.tables.writer import WRITTEN_FORMATS
from tests.support import ROOT

pytestmark = pytest.mark.slow

FORMATS = [name for name in WRITTEN_FORMATS if name != "conllu"]  # which holds only tags

# The limits reach from the first byte of each file that is written to the last.
WRITER = """
import gc, resource, sys
from pathlib import Path
from learningmachine.config.sections import DataSection
from learningmachine.data.formats.sheet import Wanted
from learningmachine.data.tables.reader import read_tables
from learningmachine.data.tables.table import Table
from learningmachine.data.tables.writer import write_file

sys.dont_write_bytecode = True  # Python would leave a .pyc that the limit has cut off
for extension in sys.argv[1:]:
    path, outcomes = Path(f"out.{extension}"), set()
    for rows in (5, 150):
        texts = [f"text{number}" for number in range(rows)]
        for limit in range(200, 16_000, 700):
            resource.setrlimit(resource.RLIMIT_FSIZE, (limit, resource.RLIM_INFINITY))
            try:
                write_file([Table("", ["text"], [texts], list(range(rows)))], path)
            except OSError as error:
                assert Path(error.filename).name == path.name
                outcomes.add("refused")
            else:
                (table,) = read_tables(path, DataSection(), Wanted(["text"], [], False))
                assert table.columns == [texts]
                path.unlink()
                outcomes.add("whole")
        gc.collect()
    assert outcomes == {"refused", "whole"}
"""


@pytest.mark.parametrize(
    ("formats", "lxml"), [(FORMATS, "True"), (["xlsx"], "False")], ids=["all", "no lxml"]
)
def test_an_output_is_whole_or_fails_with_one_error(formats, lxml):
    variables = {"PYTHONPATH": str(ROOT), "OPENPYXL_LXML": lxml, "TMPDIR": str(Path.cwd())}
    command = [sys.executable, "-B", "-c", WRITER, *formats]
    result = subprocess.run(command, env=os.environ | variables, capture_output=True, text=True)
    assert (result.returncode, result.stderr) == (0, "")
    assert not list(Path().iterdir())
