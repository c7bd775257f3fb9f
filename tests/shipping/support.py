"""The recipes of docs/guides/shipping.md, and a comparison with `predict`."""

import re
from pathlib import Path

import numpy as np

from learningmachine import LearningMachine
from tests.support import ROOT

MODELS = ["linear", "default", "network", "tagger", "encoder"]


def recipe(title, language="python"):
    section = (ROOT / "docs/guides/shipping.md").read_text().partition(f"## {title}\n")[2]
    return re.search(f"```{language}\n(.*?)```", section, re.DOTALL)[1]


def provide(model, rows):
    """What the recipes take for granted."""
    Path("runs").mkdir()
    Path("runs/model").symlink_to(model)
    Path("tickets").mkdir()
    for number, start in enumerate(range(0, len(rows), 11)):
        rows[start : start + 11].to_parquet(f"tickets/part-{number}.parquet", index=False)
    Path("tickets/_SUCCESS").touch()


def assert_as_predict(answers, model, rows):
    expected = LearningMachine.load(model).predict(rows)
    assert list(answers.prediction) == list(expected.prediction)
    np.testing.assert_allclose(answers.confidence, expected.confidence, atol=1e-4)
