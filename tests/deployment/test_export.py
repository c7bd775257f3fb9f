import json
import os
import subprocess
import sys
from pathlib import Path

import pytest

from learningmachine import LearningMachine
from learningmachine.deployment import tracing
from learningmachine.deployment.onnx_export import export
from learningmachine.network.weights import weights_of
from learningmachine.storage.model_folder import save_model
from tests.layers.test_every_layer import CASES, ROWS, Built
from tests.problems.test_every_problem import assert_same_predictions
from tests.support import ROOT, plain_config, sample, write

pytestmark = pytest.mark.slow

FROZEN_LENGTH = """
from learningmachine import Layer, Seq, register_layer

@register_layer("Scaled")
class Scaled(Layer):
    "Divide by the length of the batch, which a tracer takes for a constant."

    def __init__(self, x: Seq, /):
        super().__init__(x)

    def forward(self, x):
        return x.with_values(x.values / int(x.mask.shape[1]))
"""


def loops(case):
    return case[0] == "TagDecoder" or case[2].get("kind") == "QRNN"


def needs_the_tracer(case):
    """Torch's current exporter fails on these, as `exporters_for` says."""
    name, options = case[0], case[2]
    is_recurrent = name in ("BiLSTM", "CharLSTM", "Recurrent", "Decoder")
    is_unpadded = "valid" in str(options.get("padding"))
    return is_recurrent or is_unpadded or name == "Join" or options.get("action") == "remove"


EXPORTABLE = [case for case in CASES if not loops(case)]
FIRST_OF_EACH = list({case[0]: case for case in reversed(EXPORTABLE)}.values())
QUICK = [case for case in FIRST_OF_EACH if case[0] != "PretrainedDecoder"]


@pytest.mark.parametrize(
    "case",
    [pytest.param(c, marks=() if c in QUICK else pytest.mark.shipping) for c in EXPORTABLE],
    ids=str,
)
def test_every_layer_exports(case, monkeypatch):
    if not needs_the_tracer(case):
        monkeypatch.setattr(tracing, "trace_graph", tracing.export_graph)
    built = Built(case)
    save_model(Path("model"), built.model, weights_of(built.network))
    export(Path("model"), Path("out"))
    assert str(ROOT).encode() not in Path("out/network.onnx").read_bytes()
    assert_same_predictions(
        *(LearningMachine.load(name).predict(ROWS) for name in ("out", "model"))
    )


def test_a_graph_that_disagrees_is_refused(cli, refused):
    config = plain_config()
    config["architecture"] = [*config["architecture"], {"layer": "Scaled"}]
    write("c.json", config | {"plugins": [write("scaled.py", FROZEN_LENGTH)]})
    assert cli("train", "--conf", "c.json").status == 0
    assert "the graph disagrees" in refused("export", "--model", "run", "--out", "out")
    assert not list(Path().glob("*out*"))


def test_an_export_needs_no_torch(cli, tagger):
    cli("export", "--model", tagger, "--out", "out")
    data = write("rows.tsv", sample("tagging")[:30])
    code = (
        "import sys; sys.modules.update(dict.fromkeys(['torch', 'pandas', 'sklearn', 'onnx']));"
        "from learningmachine.cli.main import main; sys.exit(main())"
    )
    command = [sys.executable, "-c", code, "test", "--json", "--model", "out", "--data", data]
    scores = json.loads(
        subprocess.check_output(command, env=os.environ | {"PYTHONPATH": str(ROOT)})
    )
    expected = LearningMachine.load(tagger).evaluate(data)
    del expected["loss"]
    assert scores == expected
    command[command.index("out")] = tagger
    result = subprocess.run(
        command, env=os.environ | {"PYTHONPATH": str(ROOT)}, capture_output=True
    )
    assert (result.returncode, b"only an export" in result.stderr) == (2, True)


def test_only_an_export_is_ever_replaced(cli, refused, classifier):
    assert "other files" in refused(
        "export", "--model", classifier, "--out", classifier / "model", "--force"
    )
    assert cli("export", "--model", classifier, "--out", "out").status == 0
    assert "--force" in refused("export", "--model", classifier, "--out", "out")
    assert cli("export", "--model", classifier, "--out", "out", "--force").status == 0
    assert "already" in refused("export", "--model", "out", "--out", "again")
    write("out/network.onnx", Path("out/network.onnx").read_bytes()[:500])
    assert "damaged" in refused("predict", "--model", "out", "--data", "absent.tsv")
    write("out/export.json", {"format_version": 99})
    assert "Upgrade" in refused("predict", "--model", "out", "--data", "absent.tsv")


def test_an_export_has_no_perplexity(cli):
    config = plain_config("seq2seq", epochs=1) | {"metrics": ["exact_match", "perplexity"]}
    LearningMachine(config).train()
    export(Path("run"), Path("out"))
    scores = json.loads(cli("test", "--json", "--model", "out", "--data", "held.tsv").out)
    assert scores == {"exact_match": 0, "perplexity": None}
