"""Several processes, and several devices of one process."""

import json
import os
import signal
import socket
import subprocess
import time
from pathlib import Path

import pytest

from learningmachine import Callback, LearningMachine, UserError
from learningmachine.fitters.gradient import parallel
from learningmachine.fitters.gradient.parallel import BatchPerDevice
from tests.runs.comparison import SGD, assert_close, last_weights, watched
from tests.support import (
    HANG_SECONDS,
    KINDS,
    history,
    plain_config,
    sample,
    start_training,
    steady_history,
    weight_bytes,
    write,
)

pytestmark = pytest.mark.slow

GENTLE = {"optimizer": SGD | {"lr": 0.05}, "epochs": 2, "eval_batch_size": 5}
HEADS = [*((kind, None) for kind in KINDS), ("tagging", "Tagger"), ("tagging", "TagDecoder")]


def assert_same_scores(folder, other):
    for ours, theirs in zip(history(folder), history(other), strict=True):
        for part in ("train", "valid"):
            assert ours[part] == pytest.approx(theirs[part], abs=1e-4)


@pytest.mark.parametrize("kind", KINDS)
def test_two_processes_match_one(kind, forked_followers):
    # 25 rows leave a last step of 1, so that one process has nothing of it.
    settings = GENTLE | {"rows": 25, "batch_size": 4, "accumulate": 2}
    watched(kind=kind, output="one", **settings)
    config = plain_config(kind, **settings)
    config["data"]["test"] = write("test.tsv", sample(kind)[25:60])
    metrics = LearningMachine(config).train(devices=2)
    assert_close(last_weights(), last_weights("one"))
    assert_same_scores("run", "one")
    assert metrics["test"] == pytest.approx(LearningMachine.load("run").evaluate("test.tsv"))


def test_two_processes_update_large_tables_lazily_as_one_does():
    for devices in (1, 2):
        config = plain_config(rows=25, epochs=2, output=str(devices), optimizer={"eps": 1e-4})
        config["architecture"] = [{"layer": "NGramBag", "dim": 512, "dropout": 0}]
        LearningMachine(config).train(devices=devices)
    assert_close(last_weights("2"), last_weights("1"))


def test_processes_stop_together_and_resume_exactly(forked_followers):
    class Stop(Callback):
        def on_epoch(self, run):
            run.stop()

    def machine(output):
        config = plain_config(output=output, epochs=2)
        noisy = [{"layer": "Norm", "kind": "batch"}, {"layer": "Dropout", "p": 0.3}]
        return LearningMachine(config | {"architecture": config["architecture"] + noisy})

    metrics = machine("whole").train(devices=2)
    assert metrics["valid"] == pytest.approx(LearningMachine.load("whole").evaluate("held.tsv"))
    machine("run").train(devices=2, callbacks=[Stop()])
    assert len(history()) == 1
    machine("run").train(devices=2, resume=True)
    assert steady_history() == steady_history("whole")
    assert_close(last_weights(), last_weights("whole"), 0)


SIGNALLING = """
import os, signal, torch
from learningmachine import Layer, Seq, register_layer

@register_layer("Signalling")
class Signalling(Layer):
    def __init__(self, x: Seq, /):
        super().__init__(x)
        self.calls = 0
    def forward(self, x):
        self.calls += self.training
        rank, name = os.environ["KILL"].split()
        open(f"{os.getpid()}.pid", "w").close()
        if self.calls == 8 and torch.distributed.get_rank() == int(rank):
            os.kill(os.getpid(), getattr(signal, name))
        return x
"""


@pytest.mark.parametrize(
    ("kill", "status", "message"),
    [
        ("1 SIGKILL", 1, "Process 1: its process ended with status -9"),
        ("1 SIGSTOP", 1, "does not answer"),
        ("1 SIGTERM", 143, "Saved step 8"),
        ("0 SIGINT", 130, "Saved step 8"),
        ("0 SIGKILL", -signal.SIGKILL, ""),
    ],
)
def test_a_lost_process_ends_the_job(kill, status, message):
    config = plain_config(epochs=1000, wait_seconds=15 if "STOP" in kill else HANG_SECONDS)
    config["architecture"] = [*config["architecture"], {"layer": "Signalling"}]
    config = write("m.json", config | {"plugins": [write("p.py", SIGNALLING)]})
    process = start_training("--conf", config, "--devices", 2, env=os.environ | {"KILL": kill})
    _, log = process.communicate(timeout=HANG_SECONDS)
    assert process.returncode == status
    assert message in log
    assert "Traceback" not in log
    pids = [int(path.stem) for path in Path().glob("*.pid")]
    assert len(pids) == 2
    deadline = time.monotonic() + HANG_SECONDS
    while any(map(is_running, pids)):
        assert time.monotonic() < deadline
        time.sleep(0.1)


def is_running(pid):
    state = subprocess.run(["ps", "-o", "stat=", "-p", str(pid)], capture_output=True).stdout
    return state.strip()[:1] not in (b"", b"Z")


def test_a_mistake_is_reported_once(refused, forked_followers):
    config = plain_config()
    write("few.tsv", "text\tintent\none cell\n")
    assert "few.tsv:2" in refused("train", "--conf", write("m.json", config), "--devices", 2)


def test_two_torchrun_nodes_finish_and_resume(forked_followers):
    def launch(*arguments):
        with socket.create_server(("127.0.0.1", 0)) as free:
            port = free.getsockname()[1]
        launcher = "-m torch.distributed.run --nnodes 2 --nproc-per-node 1 --master-addr 127.0.0.1"
        nodes = [
            start_training(
                *("--conf", config, "--output", output, *arguments),
                launcher=f"{launcher} --master-port {port} --node-rank {rank}".split(),
            )
            for rank, output in enumerate(["run", "elsewhere"])  # the nodes share no folder
        ]
        printed = [node.communicate(timeout=HANG_SECONDS) for node in nodes]
        assert [node.returncode for node in nodes] == [0, 0], printed
        assert json.loads(printed[0][0])["valid"]
        assert printed[1][0] == ""

    config = write("m.json", plain_config(**GENTLE))
    launch("--set", "training.epochs=1")
    launch("--resume")
    LearningMachine(plain_config(output="local", **GENTLE)).train(devices=2)
    assert weight_bytes() == weight_bytes("local")
    assert steady_history() == steady_history("local")
    assert [path.name for path in Path("elsewhere").iterdir()] == ["cache"]


@pytest.mark.parametrize(("kind", "head"), HEADS)
def test_data_parallel_splits_and_gathers_for_every_head(kind, head, monkeypatch):
    class OnCpus(BatchPerDevice):
        """Torch's own `forward` passes straight through where there is no GPU."""

        def forward(self, batches):
            inputs, keywords = self.scatter((batches,), {}, [0, 1, 2])
            split.append(len(inputs))
            pairs = zip(inputs, keywords, strict=True)
            return self.gather([self.module(*own, **named) for own, named in pairs], "cpu")

    def trained(devices, **settings):
        config = plain_config(kind, rows=26, **GENTLE, **settings)
        config["architecture"] = config["architecture"] + [{"layer": head}] * bool(head)
        LearningMachine(config).train(devices=devices)

    split = []
    trained(1, output="one")
    monkeypatch.setattr(parallel, "BatchPerDevice", OnCpus)
    trained(3, strategy="data_parallel")
    assert sorted(split) == [2] * 2 + [3] * 6
    assert_close(last_weights(), last_weights("one"))
    assert_same_scores("run", "one")


@pytest.mark.parametrize(
    ("device", "devices", "message"),
    [
        ("gpu", 1, '"gpu" is not known'),
        ("cuda:99", 1, "training.device: this run needs GPU 99"),
        ("cpu", 0, "`devices` must be 1 to 64"),
    ],
)
def test_devices_that_there_are_not(device, devices, message):
    with pytest.raises(UserError, match=message):
        LearningMachine(plain_config(device=device)).train(devices=devices)
