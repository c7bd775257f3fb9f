"""The `Encoder` and its back ends, against transformers' own results."""

import json
import shutil
import sqlite3
from pathlib import Path

import numpy as np
import pytest
import safetensors.torch
import torch
import transformers

from learningmachine import LearningMachine, UserError, user_cache
from learningmachine.data.arrays import unit_rows
from learningmachine.data.text.subword_tokenizer import describe
from learningmachine.deployment import onnx_export
from learningmachine.encoders import activations, precision, torch_backend
from learningmachine.encoders.encoder import Encoder, Tap
from learningmachine.encoders.onnx_backend import OnnxBackend
from learningmachine.encoders.published import published_weights
from learningmachine.layers.heads.pretrained_decoder import PretrainedDecoder
from learningmachine.layers.pretrained import Pretrained
from tests.layers.test_pretrained import encoder, few
from tests.support import sample, script, stored, weight_bytes, weights, write
from tests.tiny_models import ENCODERS, tiny_model

pytestmark = pytest.mark.slow

LENGTHS = np.array([9, 3, 20, 9, 1, 20, 9])
IDS = np.random.default_rng(0).integers(4, 400, (len(LENGTHS), 20))
TAPS = [Tap(1, "pieces"), Tap(2, "mean"), Tap(2, "first"), Tap(2, "last")]
LINEAR = {"solver": {}}


@pytest.fixture(autouse=True)
def empty_cache(monkeypatch, tmp_path):
    monkeypatch.setenv(user_cache.FOLDER, str(tmp_path / "cache"))


@pytest.fixture
def pieces_run(monkeypatch):
    """The number of pieces in each call of ONNX Runtime."""
    sizes, run = [], OnnxBackend.run

    def counted(self, ids, *others):
        sizes.append(ids.size)
        return run(self, ids, *others)

    monkeypatch.setattr(OnnxBackend, "run", counted)
    return sizes


def encoder_of(kind, numbers, folder=None):
    folder = folder or tiny_model(kind)
    description = describe(folder)
    return Encoder(description, published_weights(folder, description, 2), 2, numbers, "cpu")


def encode(frozen, rows=slice(None)):
    return frozen.encode(IDS[rows], 0 * IDS[rows], LENGTHS[rows], TAPS)


@pytest.mark.parametrize(
    ("kind", "numbers", "error"),
    [
        *((kind, "float32", 1e-5) for kind in [*ENCODERS, "modernbert", "t5"]),
        *((kind, "int8", 0.03) for kind in ENCODERS),
        *((kind, "bfloat16", 0.05) for kind in ["bert", "modernbert"]),
    ],
)
def test_each_back_end_gives_what_transformers_gives(kind, numbers, error, monkeypatch):
    monkeypatch.setattr(torch_backend, "has_bfloat16", lambda device: True)
    model = transformers.AutoModel.from_pretrained(tiny_model(kind)).requires_grad_(False)
    model = model.get_encoder() if kind == "t5" else model
    found, worst = encode(encoder_of(kind, numbers)), 0
    for window, length in enumerate(LENGTHS):
        ids = torch.from_numpy(IDS[None, window, :length])
        _, lower, top = (s[0].numpy() for s in model(ids, output_hidden_states=True).hidden_states)
        for outputs, expected in zip(found, [lower, top.mean(0), top[0], top[-1]], strict=True):
            worst = max(worst, abs(outputs[window] - expected).max())
    assert worst < error
    assert numbers == "float32" or worst > 1e-5


@pytest.mark.parametrize("kind", ENCODERS)
def test_the_torch_bert_is_that_of_transformers_also_with_padding(kind):
    frozen = encoder_of(kind, "bfloat16")  # whose back end is torch
    frozen.load()
    module, attended = (
        frozen._backend._module.float(),
        torch.arange(20) < torch.tensor(LENGTHS)[:, None],
    )
    theirs = transformers.AutoModel.from_pretrained(tiny_model(kind))
    module.load_state_dict(theirs.state_dict(), strict=False)
    assert list(module.state_dict()) == [n for n in theirs.state_dict() if "pooler" not in n]
    ids = torch.from_numpy(IDS)
    expected = theirs(ids, attended)[0][attended]
    for is_training in (False, True):
        for part in module.train(is_training).modules():
            part.p = 0  # no dropout
        torch.testing.assert_close(module(ids, 0 * ids, attended, [2])[0][attended], expected)


def test_in_8_bits_a_window_never_depends_on_the_others_and_no_padding_is_run(pieces_run):
    frozen = encoder_of("bert", "int8")
    with user_cache.bypassed():
        together = encode(frozen)
        assert sum(pieces_run) == LENGTHS.sum()
        for window in range(len(LENGTHS)):
            for alone, outputs in zip(encode(frozen, [window]), together, strict=True):
                assert np.array_equal(alone[0], outputs[window])


def test_the_cache_is_by_weights_precision_and_text(pieces_run):
    first = encode(encoder_of("bert", "int8"), slice(4))
    pieces_run.clear()
    second = encode(encoder_of("bert", "int8"))
    assert sum(pieces_run) == LENGTHS[4:].sum()
    assert all(map(np.array_equal, first[0], second[0]))
    shutil.copytree(tiny_model(), "changed")
    tensors = safetensors.torch.load_file("changed/model.safetensors")
    tensors["encoder.layer.1.output.dense.bias"][0] += 1
    safetensors.torch.save_file(tensors, "changed/model.safetensors")
    for other in (encoder_of("bert", "float32"), encoder_of("bert", "int8", Path("changed"))):
        pieces_run.clear()
        encode(other)
        assert sum(pieces_run) == LENGTHS.sum()


def test_the_weights_of_a_model_with_a_head_and_older_names_are_found():
    shutil.copytree(tiny_model(), "old")
    tensors = safetensors.torch.load_file("old/model.safetensors")
    renamed = {f"bert.{n.replace('Norm.weight', 'Norm.gamma')}": t for n, t in tensors.items()}
    for kind in (torch.float16, torch.bfloat16):  # NumPy reads only the first
        safetensors.torch.save_file(
            {n: t.to(kind) for n, t in renamed.items()}, "old/model.safetensors"
        )
        for name, array in encoder_of("bert", "int8", Path("old")).weights.items():
            assert np.array_equal(array, tensors[name].to(kind).float())


def test_auto_takes_what_the_machine_has(monkeypatch):
    bert, other = (describe(tiny_model(kind))["config"] for kind in ("bert", "modernbert"))
    for able, floats in ((True, "bfloat16"), (False, "float32")):
        monkeypatch.setattr(torch_backend, "has_bfloat16", lambda device, able=able: able)
        assert precision.fastest_precision(bert, "cpu") == "int8"
        assert precision.fastest_precision(other, "cpu") == floats
        assert precision.fastest_precision(bert, "cuda:0") == floats


MODELS = {
    "linear": ("classification", {"freeze": True, "blocks": [1, -1], "normalize": True}, LINEAR),
    "head": ("regression", {"freeze": True, "window": 8}, {}),
    "tagger": ("tagging", {"freeze": True, "blocks": [2, 1]}, {}),
    "top": ("classification", {"freeze": -1}, {}),
}


@pytest.mark.parametrize("name", MODELS)
def test_a_model_in_8_bits_keeps_that_choice_and_exports(name, cli):
    kind, options, training = MODELS[name]
    config = few(kind, [encoder(precision="auto", **options)], training=training)
    config["data"] |= {"test": "few.tsv", "keep_seen": True}
    metrics = LearningMachine(config).train()
    assert stored()["config"]["architecture"][0]["precision"] == "int8"
    machine, rows = LearningMachine.load("run"), sample(kind)[40:70]
    with user_cache.bypassed():
        assert machine.evaluate("few.tsv") == pytest.approx(metrics["test"], abs=1e-5)
    assert cli("export", "--model", "run", "--out", "export").status == 0
    column = "prediction" if kind == "regression" else "confidence"
    exported = LearningMachine.load("export").predict(rows)[column]
    assert exported.tolist() == pytest.approx(machine.predict(rows)[column].tolist(), abs=2e-4)


@pytest.mark.parametrize(
    "kind", ["bert", *(pytest.param(k, marks=pytest.mark.shipping) for k in ("modernbert", "t5"))]
)
def test_in_an_8_bit_export_a_row_never_depends_on_the_others(kind, cli):
    siamese = [encoder(kind, input="text"), {"id": "again", "reuse": "encoder", "input": "command"}]
    siamese.append({"layer": "Compare", "input": ["encoder", "again"]})
    LearningMachine(few("classification", siamese, inputs=["text", "command"])).train()
    result = cli("export", "--model", "run", "--out", "export", "--int8", "--tolerance", 1)
    assert result.status == 0, result.err
    machine, rows = LearningMachine.load("export"), sample("classification")[40:60]
    together = machine.embed(rows)
    alone = np.concatenate([machine.embed(rows[n : n + 1]) for n in range(len(rows))])
    assert (
        abs(together - alone).max()
        < 1e-6
        < abs(together - LearningMachine.load("run").embed(rows)).max()
        < 0.1
    )


def test_trials_and_rungs_share_one_pass_and_predicting_leaves_no_trace(pieces_run, cli):
    def train(freeze, **keys):
        pieces_run.clear()
        layer = encoder(freeze=freeze, precision="int8", blocks=None if keys else [1])
        LearningMachine(few("tagging", [layer], **keys)).train(force=True)
        return sum(pieces_run)

    assert train(True) > 0
    assert train(1, epochs=2) == 0
    top = weight_bytes()
    with user_cache.bypassed():
        assert train(1, epochs=2) > 0
    assert weight_bytes() == top

    def entries():
        return (
            sqlite3.connect("cache/encoders.db").execute("SELECT count(*) FROM entries").fetchone()
        )

    before = entries()
    LearningMachine.load("run").predict([{"text": "a secret"}])
    assert entries() == before


def test_blocks_above_those_that_are_read_are_left_out():
    LearningMachine(few("classification", [encoder(blocks=[1])])).train()
    assert {name.split(".")[4] for name in weights() if ".layer." in name} == {"0"}


def test_a_linear_model_on_an_encoder_needs_neither_torch_nor_transformers():
    config = few("classification", [encoder(freeze=True, precision="auto")], training=LINEAR)
    write("model.json", config)
    describe(tiny_model())  # as an earlier command has
    program = """
import sys
from learningmachine.cli.main import main
assert main(["train", "--conf", "model.json"]) == 0
assert main(["predict", "--model", "run", "--data", "few.tsv"]) == 0
assert not {"torch", "transformers"} & sys.modules.keys()
"""
    done = script(write("program.py", program).absolute(), fresh=True)
    assert done.returncode == 0, done.stderr


def test_a_step_in_groups_of_windows_keeps_less_and_learns_the_same(monkeypatch):
    shutil.copytree(tiny_model(), "steady")
    settings = json.loads(Path("steady/config.json").read_text())
    write("steady/config.json", settings | {"hidden_dropout_prob": 0})
    layer, forward, kept = encoder(model="steady", attention_dropout=0), Pretrained.forward, []

    def counting(self, **arrays):
        sizes = []
        with torch.autograd.graph.saved_tensors_hooks(
            lambda t: sizes.append(t.numel()) or t, lambda t: t
        ):
            value = forward(self, **arrays)
        kept.append(sum(sizes))
        return value

    def trained(budget):
        kept.clear()
        monkeypatch.setattr(activations, "_BYTES_ON_A_CPU", budget)
        training = {"optimizer": {"name": "SGD", "lr": 0.5}, "precision": "float32"}
        LearningMachine(few("classification", [layer], training=training)).train(force=True)
        return weights(), max(kept)

    monkeypatch.setattr(Pretrained, "forward", counting)
    (whole, most), (grouped, fewer) = trained(10**9), trained(10**5)
    assert fewer < most / 2
    for name, array in whole.items():
        np.testing.assert_allclose(grouped[name], array, atol=1e-5)


def test_a_decoder_in_groups_has_the_gradient_of_the_whole_batch(monkeypatch):
    shutil.copytree(tiny_model("t5"), "steady")
    settings = json.loads(Path("steady/config.json").read_text())
    write("steady/config.json", settings | {"dropout_rate": 0})
    rows, score = [], PretrainedDecoder._score

    def counting(self, tokens, *others):
        rows.append(len(tokens) if self.training else 0)
        return score(self, tokens, *others)

    def trained(budget):
        rows.clear()
        monkeypatch.setattr(activations, "_BYTES_ON_A_CPU", budget)
        training = {"optimizer": {"name": "SGD", "lr": 0.1}, "precision": "float32", "max_steps": 2}
        LearningMachine(few("seq2seq", [encoder(model="steady")], training=training)).train(
            force=True
        )
        return weights(), max(rows)

    monkeypatch.setattr(PretrainedDecoder, "_score", counting)
    (whole, most), (grouped, fewer) = trained(10**9), trained(10**5)
    assert fewer < most
    for name, array in whole.items():
        np.testing.assert_allclose(grouped[name], array, atol=1e-5)


@pytest.mark.parametrize(
    ("kind", "options", "message"),
    [
        ("bert", {"blocks": [3]}, r"`blocks` is \[3\], but this model has 2 blocks"),
        ("bert", {"blocks": [0]}, "Count from 1"),
        ("bert", {"blocks": [1, 2], "freeze": 2}, "below the last frozen one"),
        ("bert", {"precision": "int8"}, "is for frozen blocks"),
        ("modernbert", {"precision": "int8", "freeze": True}, "only a BERT or a RoBERTa"),
    ],
)
def test_options_that_the_model_cannot_follow(kind, options, message):
    with pytest.raises(UserError, match=message):
        LearningMachine(few("classification", [encoder(kind, **options)])).train()


def test_embed_takes_an_encoder_and_finds_the_texts(cli, refused):
    from sentence_transformers import SentenceTransformer

    SentenceTransformer(str(tiny_model())).save("mine")
    rows = sample("classification")[:30][["intent", "text"]]
    flags = ["embed", "--model", "mine", "--data", write("rows.tsv", rows), "--out", "v.npy"]
    for extra, column, least in (
        ([], "text", 0.999),
        (["--input", "intent", "--precision", "float32"], "intent", 0.999999),
    ):
        assert cli(*flags, *extra).status == 0
        expected = unit_rows(SentenceTransformer("mine").encode(rows[column].tolist()))
        assert (unit_rows(np.load("v.npy")) * expected).sum(axis=1).min() > least
    assert "txet" in refused(*flags, "--input", "txet")
    assert "--input" in refused("embed", "--model", "mine", "--data", "-")
    Path("runs").mkdir()
    assert "no trained model" in refused("embed", "--model", "runs/typo", "--data", "rows.tsv")


def test_a_model_in_bfloat16_is_exported_in_float32(cli, monkeypatch):
    monkeypatch.setattr(torch_backend, "has_bfloat16", lambda device: True)
    monkeypatch.setattr(onnx_export, "_TOLERANCE", 1e-5)  # as a real encoder's rounding is larger
    layer = encoder(freeze=True, precision="bfloat16")
    LearningMachine(few("classification", [layer], training=LINEAR)).train()
    result = cli("export", "--model", "run", "--out", "export")
    assert result.status == 0, result.err


def test_other_candidates_to_predict_with_leave_no_trace(monkeypatch):
    task = {"problem": "retrieval", "inputs": ["question"], "target": "answer", "output": "run"}
    task |= {
        "data": {"candidates": [{"answer": "play jazz"}]},
        "architecture": [encoder(freeze=True)],
    }
    machine = LearningMachine(task)
    machine.train()
    monkeypatch.setenv(user_cache.FOLDER, "other")
    assert len(machine.predict(["jazz"], candidates=[{"answer": "a secret"}])) == 1
    assert not Path("other").exists()
