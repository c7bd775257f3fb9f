"""A model folder from a stranger runs no code, and reads no file outside itself."""

import json
import os
import pickle
import shutil
import sys
from pathlib import Path

import onnx
import pytest
import torch

from tests.robustness.mutations import at, places_in
from tests.support import ROOT, trained, write
from tests.tiny_models import tiny_model

STORED = ROOT / "tests" / "promises" / "version_1"
TOUCHED = []


def note(event, arguments):
    if event in ("open", "os.scandir", "os.listdir") and "secret.txt" in os.path.basename(
        str(arguments[0])
    ):
        TOUCHED.append(arguments[0])


sys.addaudithook(note)


def edit(path, change):
    content = json.loads(Path(path).read_bytes())
    change(content)
    write(path, content)


@pytest.fixture
def predict(cli):
    rows = write("rows.jsonl", '{"text": "play jazz", "date": "1 may 2001"}')
    return lambda folder: cli("predict", "--model", folder, "--data", rows)


@pytest.mark.parametrize("secret", ["secret.txt", "./secret.txt"])
def test_no_name_in_the_description_is_opened(predict, secret):
    files = {
        "vectors": write("v.txt", "play 1 2\n"),
        "merges": write("m.txt", "p l\npl a\npla y\n"),
    }
    layers = [
        {"layer": "Embedding", "vectors": files["vectors"]},
        {"layer": "Embedding", "merges": files["merges"]},
    ]
    for layer in layers:
        trained("classification", rows=20, architecture=[layer], plugins=[write("empty.py", "")])
        write("secret.txt", "play 1 2\n")
        Path(TOUCHED.pop()).read_bytes()
        assert TOUCHED.pop(), "the hook must see a file being opened"

        def name_the_secret(description):
            for *above, key in list(places_in(description)):
                if str(at(description, above)[key]).endswith((".txt", ".tsv", ".py")):
                    at(description, above)[key] = secret

        edit("run/model/model.json", name_the_secret)
        edit("run/model/vocabularies.json", lambda states: states["embedding"].pop("width", None))
        assert predict("run").status in (0, 2)
        assert not TOUCHED


@pytest.mark.parametrize("kind", ["classification", "seq2seq"])
@pytest.mark.slow
def test_a_pretrained_model_fetches_nothing(predict, kind, monkeypatch):
    trained(
        kind,
        rows=20,
        architecture=[{"layer": "Pretrained", "model": tiny_model("t5")}],
        training={"max_steps": 1},
    )
    for user in ("data.featurizers.subwords", "problems.seq2seq"):
        monkeypatch.setattr(f"learningmachine.{user}.describe", pytest.fail)
    edit(
        "run/model/model.json",
        lambda keys: keys["config"]["architecture"][-1].update(model="other"),
    )
    assert predict("run").status in (0, 2)
    write("run/model/vocabularies.json", {"pretrained": {}})
    assert predict("run").status == 2


@pytest.mark.parametrize("name", ["model.json", "vocabularies.json", "weights.safetensors"])
def test_a_link_out_of_the_folder_is_not_followed(predict, name):
    shutil.copytree(STORED / "classification", "model")
    Path("model", name).unlink()
    Path("model", name).symlink_to(STORED / "classification" / name)
    assert "a link out of its folder" in predict("model").err


@pytest.mark.parametrize("location", ["../outside.bin", "link.bin"])
def test_a_graph_reads_no_weights_from_outside(predict, location):
    shutil.copytree(STORED / "export_tagging", "export")
    graph = onnx.load("export/network.onnx")
    tensor = max(graph.graph.initializer, key=lambda one: len(one.raw_data))
    Path("export/link.bin").symlink_to(write("outside.bin", tensor.raw_data))
    onnx.external_data_helper.set_external_data(tensor, location)
    tensor.ClearField("raw_data")
    write("export/network.onnx", graph.SerializeToString())
    assert predict("export").status == 2


def test_a_checkpoint_unpickles_no_code(refused):
    class Trap:
        def __reduce__(self):
            return os.mkdir, ("sprung",)

    shutil.copytree(STORED / "resumable", ".", dirs_exist_ok=True)
    torch.save({"step": Trap()}, next(Path("run/checkpoints").glob("*/state.pt")))
    assert "damaged" in refused("train", "--conf", "model.json", "--resume")
    assert not Path("sprung").exists()
    pickle.loads(pickle.dumps(Trap()))
    assert Path("sprung").exists()
