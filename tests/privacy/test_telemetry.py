import os
import subprocess
import sys

from tests.support import ROOT


def test_the_libraries_are_told_not_to_report_their_use():
    variables = {name: value for name, value in os.environ.items() if "TELEMETRY" not in name}
    code = "import os, learningmachine; print(*(v for v in os.environ.items() if 'TELEM' in v[0]))"
    printed = subprocess.check_output([sys.executable, "-c", code], cwd=ROOT, env=variables)
    assert printed == b"('ORT_DISABLE_TELEMETRY', '1') ('MLFLOW_DISABLE_TELEMETRY', 'true')\n"
