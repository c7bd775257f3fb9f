"""The commands that hold every row refuse too many before they do any work."""

import pytest

from learningmachine import limits
from learningmachine.model.model import Model
from tests.support import config_for, sample, stored_fixture, write

ROWS = sample("classification")[:50]
CHARACTERS = int(ROWS.map(len).to_numpy().sum())


@pytest.mark.parametrize("command", ["audit", "compare", "label"])
@pytest.mark.parametrize(
    ("limit", "value"), [("ROWS_IN_MEMORY", 49), ("CHARACTERS_IN_MEMORY", CHARACTERS - 1)]
)
def test_one_too_many_is_refused_at_once(command, limit, value, refused, monkeypatch):
    rows = write("rows.tsv", ROWS)
    config = write("m.json", config_for("classification", data={"train": rows}))
    arguments = {
        "audit": ["--conf", config, "--out", "out.tsv"],
        "compare": [*[stored_fixture("classification")] * 2, "--data", rows],
        "label": [rows, "--target", "intent", "--port", 0],
    }
    monkeypatch.setattr(limits, limit, value)
    monkeypatch.delattr(Model, "predictions")
    monkeypatch.delattr("learningmachine.inspection.audit.fit_trial")
    message = refused(command, *arguments[command])
    assert f"`{command}` takes" in message and f"{value:,} " in message


def test_candidates_are_bounded_by_their_characters_too(refused, monkeypatch):
    keys = {"problem": "retrieval", "inputs": ["question"], "target": "text"}
    config = write("m.json", keys | {"data": {"candidates": str(write("rows.tsv", ROWS))}})
    monkeypatch.setattr(limits, "CHARACTERS_IN_MEMORY", 100)
    assert "100 characters" in refused("train", "--conf", config)
