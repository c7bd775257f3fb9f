import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from tests.support import ROOT


@pytest.mark.slow
def test_the_installed_command_trains_from_another_folder():
    shutil.copytree(
        ROOT,
        "source",
        ignore=shutil.ignore_patterns(".*", "demo", "build", "*.egg-info", "__pycache__"),
    )
    site = Path("site").absolute()
    pip = [sys.executable, "-m", "pip", "install", "--quiet", "--no-deps", "--no-build-isolation"]
    subprocess.run([*pip, "--target", site, "./source"], check=True)
    sources = {
        path.relative_to(ROOT).as_posix().removeprefix("learningmachine/")
        for package in ("learningmachine", "layers", "problems", "model_zoo")
        for path in (ROOT / package).rglob("*.*")
        if path.suffix != ".pyc" and "runs" not in path.relative_to(ROOT).parts
    }
    assert {name for name in sources if not (site / "learningmachine" / name).exists()} == set()
    assert not (site / "layers").exists()
    for arguments in ("zoo copy ngram_bag", "train --conf ngram_bag.yaml --set training.epochs=1"):
        environment = os.environ | {"PYTHONPATH": str(site)}
        subprocess.run(
            [site / "bin" / "learningmachine", *arguments.split()], env=environment, check=True
        )
    assert Path("runs/ngram_bag/model/weights.safetensors").exists()
