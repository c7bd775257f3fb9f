"""Training and predicting on a device must give what the CPU gives.

`make test-gpu` sets TEST_DEVICE=cuda. Elsewhere the device is the CPU, so that these tests cannot
rot. They need one GPU and no network.
"""

import os
import socket

import numpy as np
import pytest
import torch

from learningmachine import Callback, LearningMachine
from learningmachine.fitters.gradient import launcher
from learningmachine.fitters.gradient.meter import peak_gpu_memory
from tests.runs.comparison import SGD, assert_close, last_weights
from tests.support import (
    HANG_SECONDS,
    KINDS,
    SAMPLES,
    config_for,
    history,
    plain_config,
    read_tsv,
    sample,
    start_training,
    write,
)
from tests.tiny_models import tiny_model

pytestmark = pytest.mark.slow

DEVICE = os.environ.get("TEST_DEVICE", "cpu")
GENTLE = {"optimizer": SGD | {"lr": 0.05}, "epochs": 2, "rows": 26}
TOLERANCE = 1e-4
# On the CPU these only have to keep working, which one problem shows.
PROBLEMS = [*KINDS, "retrieval"] if DEVICE == "cuda" else ["retrieval"]


def small_config(kind, output="run", **training):
    """A small network that draws no random numbers."""
    if kind != "retrieval":
        return plain_config(kind, output=output, **GENTLE | training)
    config = plain_config(output=output, **GENTLE | training)
    pairs = read_tsv(SAMPLES / "faq.tsv")
    data = {"train": write("pairs.tsv", pairs[::3][:26]), "valid": write("asked.tsv", pairs[1::9])}
    config["training"]["optimizer"] = SGD | {"lr": 0.002}
    task = {"problem": "retrieval", "inputs": ["question"], "target": "answer", "data": data}
    return config | task | {"architecture": [{"layer": "NGramBag", "dim": 16, "dropout": 0}]}


def predictions_on(device, config, rows):
    """The answers of the config's trained model."""
    machine = LearningMachine(config | {"training": config["training"] | {"device": device}})
    return machine.predict(rows)


def assert_same_answers(ours, expected):
    for column in ("prediction", "confidence"):
        if column in expected and expected[column].dtype.kind == "f":
            np.testing.assert_allclose(ours[column], expected[column], atol=1e-3)
        elif column in expected:
            assert list(ours[column]) == list(expected[column])


@pytest.mark.parametrize("kind", PROBLEMS)
def test_float32_steps_match_the_cpu(kind):
    LearningMachine(small_config(kind, "cpu")).train()
    LearningMachine(small_config(kind, device=DEVICE)).train()
    assert_close(last_weights(), last_weights("cpu"), TOLERANCE)
    assert ("peak_gpu_memory_gb" in history()[-1]) == (DEVICE == "cuda")


@pytest.mark.parametrize("kind", KINDS if DEVICE == "cuda" else ["classification"])
def test_the_default_model_answers_alike_on_the_cpu(kind):
    config = config_for(kind, epochs=3, training={"device": DEVICE})
    LearningMachine(config).train()
    rows = sample(kind)[:60]
    together = predictions_on(DEVICE, config, rows)
    assert_same_answers(together, predictions_on("cpu", config, rows))
    assert_same_answers(predictions_on(DEVICE, config, rows[:1]), together[:1])


@pytest.mark.parametrize("precision", ["bfloat16", "float16"])
@pytest.mark.parametrize("kind", PROBLEMS)
def test_mixed_precision_learns_as_float32_does(kind, precision):
    LearningMachine(small_config(kind, "full", device=DEVICE)).train()
    LearningMachine(small_config(kind, device=DEVICE, precision=precision)).train()
    narrow, full = (history(folder)[0]["train"]["loss"] for folder in ("run", "full"))
    assert narrow == pytest.approx(full, rel=0.1)


@pytest.mark.parametrize("kind", PROBLEMS)
def test_replicas_of_data_parallel_match_one_device(kind, monkeypatch):
    """Three replicas share the one GPU that the tests may count on."""
    device = torch.device("cuda:0" if DEVICE == "cuda" else "cpu")
    LearningMachine(small_config(kind, "one", device=DEVICE)).train()
    monkeypatch.setattr(launcher, "select_devices", lambda config, count: [device] * count)
    LearningMachine(small_config(kind, device=DEVICE, strategy="data_parallel")).train(devices=3)
    assert_close(last_weights(), last_weights("one"), TOLERANCE)


@pytest.mark.parametrize("kind", ["tagging", "retrieval"] if DEVICE == "cuda" else ["retrieval"])
def test_two_nodes_match_one_process(kind):
    """NCCL lets two ranks share a GPU only if it takes them for two hosts."""
    settings = {"device": DEVICE, "rows": 25, "batch_size": 4, "accumulate": 2}
    LearningMachine(small_config(kind, "one", **settings)).train()
    config = write("m.json", small_config(kind, **settings))
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    torchrun = "-m torch.distributed.run --nnodes 2 --nproc-per-node 1 --master-addr 127.0.0.1"
    loopback = {"NCCL_SOCKET_IFNAME": "lo", "GLOO_SOCKET_IFNAME": "lo", "NCCL_IB_DISABLE": "1"}
    nodes = [
        start_training(
            *("--conf", config, "--output", output),
            launcher=f"{torchrun} --master-port {port} --node-rank {rank}".split(),
            env=os.environ | loopback | {"NCCL_HOSTID": f"node-{rank}"},
        )
        for rank, output in enumerate(["run", "elsewhere"])
    ]
    printed = [node.communicate(timeout=HANG_SECONDS) for node in nodes]
    assert [node.returncode for node in nodes] == [0, 0], printed
    assert_close(last_weights(), last_weights("one"), TOLERANCE)


class StopAfterAnEpoch(Callback):
    def on_epoch(self, run):
        run.stop()


@pytest.mark.parametrize("precision", ["float32", "float16"])
def test_a_resumed_run_ends_as_one_that_never_stopped(precision):
    def machine(output):
        settings = {"optimizer": {"name": "Adam"}, "average_decay": 0.9, "precision": precision}
        config = small_config("tagging", output, device=DEVICE, **settings)
        config["architecture"] = [*config["architecture"], {"layer": "Dropout", "p": 0.3}]
        return LearningMachine(config)

    machine("whole").train()
    machine("run").train(callbacks=[StopAfterAnEpoch()])
    assert len(history()) == 1
    machine("run").train(resume=True)
    assert_close(last_weights(), last_weights("whole"), 1e-6)


@pytest.mark.parametrize(("first", "then"), [(DEVICE, "cpu"), ("cpu", DEVICE)])
def test_a_checkpoint_resumes_on_another_device(first, then):
    adam = {"optimizer": {"name": "Adam", "eps": 1e-4}}
    LearningMachine(small_config("tagging", "whole", **adam)).train()
    stopped = LearningMachine(small_config("tagging", device=first, **adam))
    stopped.train(callbacks=[StopAfterAnEpoch()])
    LearningMachine(small_config("tagging", device=then, **adam)).train(resume=True)
    assert_close(last_weights(), last_weights("whole"), TOLERANCE)


@pytest.mark.parametrize("options", [{}, {"freeze": True}, {"gradient_checkpointing": True}])
def test_a_pretrained_encoder_answers_alike_on_the_cpu(options):
    encoder = [{"layer": "Pretrained", "model": tiny_model(), **options}]
    training = {"device": DEVICE, "min_steps": None}
    config = config_for("classification", rows=120, architecture=encoder, training=training)
    LearningMachine(config).train()
    rows = sample("classification")[:40]
    assert_same_answers(predictions_on(DEVICE, config, rows), predictions_on("cpu", config, rows))


def test_compiled_layers_are_refused_under_data_parallel(refused):
    config = write("m.json", plain_config(compile=True, strategy="data_parallel"))
    assert "cannot be copied" in refused("train", "--conf", config, "--devices", 2)


@pytest.mark.parametrize(("has_nccl", "backend"), [(True, "cpu:gloo,cuda:nccl"), (False, "gloo")])
def test_gpus_use_gloo_where_torch_has_no_nccl(has_nccl, backend, monkeypatch):
    monkeypatch.setattr(torch.distributed, "is_nccl_available", lambda: has_nccl)
    assert launcher._backend_for(torch.device("cuda")) == backend


def test_a_run_uses_and_measures_its_own_gpu(monkeypatch):
    """The GPU is only pretended, since a second one cannot be counted on."""
    monkeypatch.setattr(torch.cuda, "max_memory_allocated", lambda device: device.index * 1e9)
    assert peak_gpu_memory([torch.device("cuda:2")]) == 2
    assert launcher._as_current(torch.device("cuda:2")).idx == 2
