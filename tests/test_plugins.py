"""The manual's example of a plugin. Each step has a process to itself, since plugins stay."""

import json
import re

import pytest

from tests.support import ROOT, SAMPLES, script, write


def test_the_example_trains_and_its_model_runs_no_code_unasked():
    page = (ROOT / "docs/reference/plugins.md").read_text()
    plugin, config = (
        re.search(f"```{kind}\n(.*?)```", page, re.DOTALL)[1] for kind in ("python", "yaml")
    )
    write("my_plugin.py", plugin)
    write("requests.tsv", (SAMPLES / "requests.tsv").read_text())
    done = script("train.py", "--conf", write("model.yaml", config), "--set", "training.epochs=2")
    assert done.returncode == 0, done.stderr
    assert "worst_recall" in json.loads(done.stdout)["valid"]

    test = ["test.py", "--model", "runs/model", "--data", "requests.tsv", "--json"]
    unasked = script(*test)
    assert unasked.returncode == 2
    assert "--plugin" in unasked.stderr
    scores = json.loads(script(*test, "--plugin", "my_plugin.py").stdout)
    assert 0 <= scores["worst_recall"] <= scores["accuracy"]


@pytest.mark.parametrize(
    ("code", "message"),
    [
        ("\n1 / 0", "p.py:2: ZeroDivisionError"),
        (
            "import learningmachine as m\nm.register_layer('Pool')(int)",
            'A layer named "Pool" exists',
        ),
    ],
)
def test_a_broken_plugin(refused, code, message):
    write("p.py", code)
    assert message in refused("train", "--conf", write("a.yaml", "plugins: [p.py]"))
