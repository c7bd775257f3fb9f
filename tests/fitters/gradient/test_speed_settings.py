"""What makes training quick must not change what it computes. Nothing here is timed."""

import os
import subprocess
import sys

import numpy as np
import pandas as pd
import pytest
import torch

from learningmachine import LearningMachine, UserError
from learningmachine.config.loader import load_config
from learningmachine.dataset.dataset import prepare
from learningmachine.dataset.setup import set_up
from learningmachine.events import Stepped
from learningmachine.fitters.gradient import meter, precision
from learningmachine.fitters.gradient.distributed import DistContext
from learningmachine.fitters.gradient.trainer import Trainer
from learningmachine.model.plan import plan_of
from tests.support import (
    KINDS,
    ROOT,
    config_for,
    plain_config,
    sample,
    script,
    steady_history,
    weights,
    write,
)

pytestmark = pytest.mark.slow


def trainer_of(keys, device="cpu"):
    setup = set_up(plan_of(config := load_config(keys)))
    return Trainer.build(prepare(setup, config.output), DistContext([torch.device(device)]))


@pytest.mark.parametrize("kind", KINDS)
def test_a_step_reads_nothing_back_from_its_device(kind):
    """The meta device holds no numbers, so any read of one raises."""
    training = {"optimizer": {"name": "SGD"}, "precision": "float32", "clip_grad_norm": 1}
    training |= {"first_batch_checks": False, "penalties": [{"l2": 0.1}], "batch_size": 2}
    rows = sample(kind)[:8]
    if kind == "mrc":  # on this device, each token of a recurrence is slow
        rows = pd.DataFrame(
            {"question": "who", "passage": ["Ann ran", "Bo sat"], "answer": ["Ann", "Bo"]}
        )
    data = {"train": write("few.tsv", rows), "hold_out": False}
    records = trainer_of(config_for(kind, data=data, training=training), "meta").run()
    steps = (record for record in records if isinstance(record, Stepped))
    assert next(steps).loss.is_meta


def test_reading_results_late_gives_the_same_history(monkeypatch):
    LearningMachine(plain_config("tagging", epochs=2)).train()
    monkeypatch.setattr(meter, "_MOST_UNREAD", 1)
    LearningMachine(plain_config("tagging", epochs=2, output="at_once")).train()
    assert steady_history() == steady_history("at_once")
    runaway = {"name": "SGD", "lr": 1e30}
    with pytest.raises(UserError, match=r"not a finite number at step 2\."):
        LearningMachine(plain_config("regression", optimizer=runaway)).train(force=True)


@pytest.mark.parametrize(("able", "narrowed"), [(True, {"encoder": torch.bfloat16}), (False, {})])
def test_auto_narrows_only_the_layers_that_gain(monkeypatch, able, narrowed):
    monkeypatch.setattr(precision, "has_bfloat16", lambda device: able)
    assert trainer_of(plain_config(precision="auto")).network.amp_dtypes == narrowed


def test_compiled_layers_learn_the_same(monkeypatch):
    """`aot_eager` traces both passes as inductor does, but spares the minute that C++ takes."""
    graphs, compile_ = [], torch.compile

    def noting(graph, inputs):
        graphs.append(graph)
        return torch._dynamo.lookup_backend("aot_eager")(graph, inputs)

    monkeypatch.setattr(torch, "compile", lambda *a, **k: compile_(*a, **k, backend=noting))
    settings = {"rows": 16, "epochs": 2, "optimizer": {"name": "SGD", "lr": 0.5}}
    LearningMachine(plain_config(output="eager", **settings)).train()
    LearningMachine(plain_config(compile=True, **settings)).train()
    assert len(graphs) > 1
    for name, expected in weights("eager").items():
        np.testing.assert_allclose(weights()[name], expected, atol=1e-5)


def test_compiling_with_no_compiler_is_one_message(tmp_path):
    missing = os.environ | {"CXX": "no-compiler", "TORCHINDUCTOR_CACHE_DIR": str(tmp_path)}
    config = write("m.json", plain_config(compile=True))
    ended = script("train.py", "--conf", config, env=missing, fresh=True)
    assert ended.returncode == 2
    assert "training.compile: torch cannot compile here" in ended.stderr


@pytest.mark.skipif(sys.platform != "linux", reason="other systems have another OpenMP")
@pytest.mark.parametrize(("given", "spins"), [({}, 2000), ({"OMP_WAIT_POLICY": "PASSIVE"}, 0)])
def test_waiting_threads_soon_leave_their_core_to_other_programs(given, spins):
    plain = {name: value for name, value in os.environ.items() if "OMP_" not in name}
    shown = subprocess.run(
        [sys.executable, "-c", "import learningmachine, torch"],
        env=plain | given | {"OMP_DISPLAY_ENV": "verbose"},
        cwd=ROOT,
        capture_output=True,
        text=True,
    )
    assert f"GOMP_SPINCOUNT = '{spins}'" in shown.stderr
