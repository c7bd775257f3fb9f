"""LoRA, revisions on the hub, and the kinds of model that are no BERT."""

import json
import shutil
import sys
from pathlib import Path

import numpy as np
import pytest
import torch
import transformers
from safetensors.numpy import load_file

from learningmachine import LearningMachine, UserError
from tests.layers.test_pretrained import encoder, few
from tests.support import checkpoints, sample, warnings_in, weights, write
from tests.tiny_models import tiny_model

pytestmark = pytest.mark.slow

ROWS = sample("classification")[:40]


def with_lora(kind="bert", output="run", **training):
    training = {"min_steps": None, "batch_size": 8, "scheduler": None} | training
    return few("classification", [encoder(kind, lora=2)], training=training, output=output)


@pytest.mark.parametrize("kind", ["bert", "modernbert", "llama"])
def test_only_adapters_train_and_the_saved_model_needs_no_peft(kind, cli, caplog, monkeypatch):
    (machine := LearningMachine(with_lora(kind))).train()
    assert not warnings_in(caplog.text)
    ranks = []
    for name, published in load_file(tiny_model(kind) / "model.safetensors").items():
        change = weights().get(f"encoder.transformer.{name}", published) - published
        if change.any():
            assert change.ndim == 2
            assert "embed" not in name
            ranks.append(np.linalg.matrix_rank(change, tol=1e-6))
    assert len(ranks) >= 8
    assert set(ranks) == {2}
    monkeypatch.setitem(sys.modules, "peft", None)
    expected = machine.embed(ROWS)
    assert np.allclose(LearningMachine.load("run").embed(ROWS), expected, atol=1e-5)
    assert cli("export", "--model", "run", "--out", "export").status == 0
    assert np.allclose(LearningMachine.load("export").embed(ROWS), expected, atol=1e-4)
    with pytest.raises(UserError, match=r"`lora` needs the package \"peft\""):
        LearningMachine(with_lora(kind, "other")).train()


def test_a_resumed_run_ends_as_a_whole_one_does():
    last = {"best_metric": "loss", "average_decay": 0.9}
    LearningMachine(with_lora(output="whole", epochs=2, **last)).train()
    LearningMachine(with_lora(epochs=1, **last)).train()
    LearningMachine(with_lora(epochs=2, **last)).train(resume=True)
    ours, theirs = (weights(checkpoints(own)[-1]) for own in ("run", "whole"))
    assert ours.keys() == theirs.keys()
    assert all((ours[name] == theirs[name]).all() for name in ours)


def test_a_resumed_run_has_its_own_base_weights_whatever_became_of_their_source():
    LearningMachine(with_lora(output="first")).train()
    LearningMachine(with_lora(output="whole", epochs=2, init_from="first")).train()
    LearningMachine(with_lora(epochs=1, init_from="first")).train()
    LearningMachine(with_lora(epochs=2)).train(resume=True)
    ours, theirs = (weights(checkpoints(own)[-1]) for own in ("run", "whole"))
    assert all(np.allclose(ours[name], theirs[name], atol=1e-4) for name in ours)


def test_a_later_run_starts_from_the_merged_weights():
    LearningMachine(with_lora(output="first")).train()
    still = {"init_from": "first", "optimizer": {"name": "SGD", "lr": 0}}
    LearningMachine(with_lora(**still)).train()
    first, second = (LearningMachine.load(name).embed(ROWS) for name in ("first", "run"))
    assert np.allclose(first, second, atol=1e-6)


@pytest.mark.parametrize(
    ("options", "message"),
    [({"lora": 2, "freeze": 1}, "Remove `freeze`"), ({"revision": "v1"}, "a folder has no")],
)
def test_options_that_do_not_fit_are_refused(options, message, refused):
    config = write("model.json", few("classification", [encoder(**options)]))
    assert message in refused("train", "--conf", config)


@pytest.mark.parametrize(("kind", "problem"), [("bert", "classification"), ("t5", "seq2seq")])
def test_a_revision_is_fetched_and_its_commit_recorded(kind, problem, monkeypatch):
    """The hub's cache, as a download leaves it. Its main branch holds nothing."""
    repository, commit = Path("hub", f"models--somebody--{kind}").absolute(), "ab" * 20
    shutil.copytree(tiny_model(kind), repository / "snapshots" / commit)
    write(repository / "refs" / "v1", commit)
    from huggingface_hub import constants

    monkeypatch.setattr(constants, "HF_HUB_CACHE", str(repository.parent))
    monkeypatch.setattr(constants, "HF_HUB_OFFLINE", True)
    assert transformers.utils.hub.is_offline_mode()

    def train(revision):
        layer = {"layer": "Pretrained", "model": f"somebody/{kind}", "revision": revision}
        LearningMachine(few(problem, [layer], training={"max_steps": 1})).train(force=True)

    train("v1")
    recorded = "".join(path.read_text() for path in Path("run/model").glob("*.json"))
    assert json.dumps(commit) in recorded
    with pytest.raises(UserError, match="Check its name and `revision`"):
        train("v2")


@pytest.mark.parametrize(("kind", "lora"), [("bert", None), ("modernbert", 2), ("llama", 2)])
def test_gradient_checkpointing_keeps_less_and_learns_the_same(kind, lora):
    kept = dict.fromkeys([False, True], 0)
    for own in kept:

        def count(tensor, own=own):
            kept[own] += tensor.numel()
            return tensor

        layers = [encoder(kind, lora=lora, gradient_checkpointing=own)]
        config = few("classification", layers, training={"min_steps": None}, output=str(own))
        with torch.autograd.graph.saved_tensors_hooks(count, lambda tensor: tensor):
            LearningMachine(config).train()
    assert kept[True] < 0.7 * kept[False]
    assert all(np.allclose(own, weights("False")[name]) for name, own in weights("True").items())
