"""`device: mps`."""

import pytest
import torch

from learningmachine import LearningMachine, UserError
from tests.support import plain_config


@pytest.mark.parametrize(
    ("is_there", "devices", "message"), [(False, 1, "no Apple GPU"), (True, 2, "only one Apple")]
)
def test_an_apple_gpu_that_is_not_there_is_refused(is_there, devices, message, monkeypatch):
    monkeypatch.setattr(torch.backends.mps, "is_available", lambda: is_there)
    with pytest.raises(UserError, match=message):
        LearningMachine(plain_config(device="mps")).train(devices=devices)


@pytest.mark.skipif(not torch.backends.mps.is_available(), reason="there is no Apple GPU")
@pytest.mark.parametrize("kind", ["classification", "regression", "tagging", "spans", "seq2seq"])
def test_an_apple_gpu_trains_as_the_cpu_does(kind):
    ours, theirs = (
        LearningMachine(plain_config(kind, device=device, average_decay=0.9)).train(force=True)
        for device in ("mps", "cpu")
    )
    assert ours["valid"]["loss"] == pytest.approx(theirs["valid"]["loss"], rel=0.02)
