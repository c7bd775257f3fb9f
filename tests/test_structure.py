"""Plan, fit and calibrate are steps apart, and each keeps to its own."""

import json
import subprocess
import sys

import numpy as np
import pytest
import torch

from learningmachine import LearningMachine
from learningmachine.config.loader import load_config
from learningmachine.config.sections import DataSection
from learningmachine.model import plan as planning
from learningmachine.model.calibration import calibrate
from learningmachine.model.corpus import read_labelled
from learningmachine.model.scores import score
from learningmachine.problems.problem import PredictOptions
from learningmachine.reference import signatures
from learningmachine.registry import SIGNATURES, Registry
from learningmachine.storage.model_folder import load_model
from tests.support import KINDS, ROOT, config_for, plain_config, sample, script, unfitted, write

STORED = ROOT / "tests" / "promises" / "version_3"
WITHOUT_TORCH = """
import sys
sys.modules["torch"] = None
from learningmachine.cli.main import main
for line in sys.stdin:
    assert main(line.split()) == 2
"""
MISTAKES = {
    "training.epoch=3": 'Did you mean "epochs"?',
    "training.optimizer={name:SGD}": "unknown key",
    "training.optimizer.name=adam": 'Did you mean "Adam"?',
    "training.scheduler.name=Noam training.scheduler.warmup=0": "at least 1",
    "architecture.words.layer=Embeding": 'Did you mean "Embedding"?',
    "architecture.words.dims=3": 'Did you mean "dim"?',
    "architecture.encoder.input=word": 'Did you mean "words"?',
    "architecture.encoder.input=text": "Put a layer that reads it first",
    "metrics=[acuracy]": 'Did you mean "accuracy"?',
    "data.train=absent.tsv": "there is no file",
}


def test_a_config_error_is_reported_without_torch():
    write("m.json", plain_config())
    lines = [f"{c} --conf m.json --set {change}" for c in ("train", "check") for change in MISTAKES]
    command = [sys.executable, "-c", f"import sys; sys.path[0] = {str(ROOT)!r}{WITHOUT_TORCH}"]
    ended = subprocess.run(command, input="\n".join(lines), capture_output=True, text=True)
    assert ended.returncode == 0, ended.stderr
    errors = ended.stderr.split("error: ")[1:]
    for error, message in zip(errors, [*MISTAKES.values()] * 2, strict=True):
        assert message in error


def test_a_config_loads_without_numpy():
    code = "import sys; from learningmachine.config.loader import load_config; "
    code += "load_config(sys.argv[1]); assert not {'numpy', 'torch'} & sys.modules.keys()"
    config = write("m.json", config_for("tagging", template="pretrained"))
    subprocess.run([sys.executable, "-c", code, config], cwd=ROOT, check=True)


@pytest.mark.skipif(
    torch.__version__.partition("+")[0] not in (ROOT / "constraints.txt").read_text(),
    reason="the options of torch's own classes differ between its versions",
)
def test_the_stored_signatures_are_those_of_the_code():
    assert SIGNATURES.read_text() == signatures(), "run `make reference`"


def test_a_run_wires_its_graph_once(monkeypatch):
    wirings, wire = [], planning._Wiring
    monkeypatch.setattr(planning, "_Wiring", lambda *given: wirings.append(given) or wire(*given))
    LearningMachine(plain_config(report=True)).train()
    assert len(wirings) == 1


def snapshot(value, seen=None):
    """Everything that can be reached from an object, as values that compare."""
    seen = set() if seen is None else seen
    if hasattr(value, "state_dict"):
        return snapshot({name: t.numpy() for name, t in value.state_dict().items()}, seen)
    if isinstance(value, np.ndarray):
        return value.tolist()
    if isinstance(value, dict):
        return {key: snapshot(item, seen) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [snapshot(item, seen) for item in value]
    if hasattr(value, "__dict__") and not callable(value) and id(value) not in seen:
        seen.add(id(value))
        return snapshot(vars(value), seen)
    return repr(value)


def with_new_labels(kind):
    rows = sample(kind)[:30].copy()
    if kind == "tagging":
        rows["slots"] = rows["slots"].str.replace("-", "-new", n=1)
    for column in {"intent", "topics"} & set(rows):
        rows.loc[:3, column] = ["new", "newer", "new", "newest"]
    return rows


@pytest.mark.parametrize("kind", KINDS)
def test_scoring_calibrating_and_predicting_change_no_model(kind):
    model, rows = load_model(STORED / kind), with_new_labels(kind)
    assert model.seen  # which is computed on first use
    before = snapshot(model)
    model.evaluate(rows, DataSection())
    list(model.predict(rows, DataSection(), PredictOptions()))
    (parsed,) = read_labelled(rows, DataSection(), model.processor)
    predictions = model.predictions([model.processor.encode(parsed, labels=True)]).kept()
    score(predictions, calibrate(predictions))
    assert snapshot(model) == before


@pytest.mark.parametrize("kind", KINDS)
def test_fitting_changes_neither_the_plan_nor_the_processor_that_it_starts_from(kind):
    plan = planning.plan_of(load_config(config_for(kind)))
    planned, blank = snapshot(plan), unfitted(plan.config)
    before = snapshot(blank)
    first, second, again = (
        blank.fit(read_labelled(rows, DataSection(), blank))
        for rows in (sample(kind)[:30], sample(kind)[30:60], sample(kind)[:30])
    )
    assert first.states == again.states != second.states
    assert (snapshot(plan), snapshot(blank)) == (planned, before)


CORE_ALONE = """
import numpy as np
import torch

from learningmachine.layers.heads.head import Head
from learningmachine.layers.specs import Vector
from learningmachine.problems.metrics.metric import metric
from learningmachine.problems.problem import Outcome, Problem
from learningmachine.registry import LAYERS, PROBLEMS


@PROBLEMS.register("length")
class Length(Problem):
    kind, default_head = "length", "Counter"

    def default_metrics(self): return ["off_by"]
    def observe(self, rows): pass
    def fit(self): return {"unit": "characters"}
    def gold(self, rows): return np.array(list(map(len, rows.table.texts(self.column))))
    def encode(self, gold, rows, windows):
        return {"gold": gold[windows.rows], "weight": np.ones(len(windows), np.float32)}
    def decode(self, collected, rows, windows): return collected["count"].round().astype(int)
    def outcome(self, gold, decoded): return Outcome(gold, decoded)
    def render(self, decoded, rows, options): return {"prediction": decoded.tolist()}


@LAYERS.register("Counter")
class Counter(Head):
    def __init__(self, problem: Length, x: Vector, /):
        super().__init__()
        self.linear = torch.nn.Linear(x.width, 1)

    def forward(self, x): return {"count": 5 * self.linear(x.values)[:, 0]}
    def loss(self, outputs, labels): return {"loss": (outputs["count"] - labels["gold"]) ** 2}


metric("off_by", ["length"], lambda o: np.array([abs(o.gold - o.predicted).sum(), len(o.gold)]),
       higher_is_better=False)(lambda sums: sums[0] / sums[1])
"""


@pytest.mark.slow
def test_a_problem_with_no_capability_trains_reports_predicts_and_exports(cli):
    keys = {"problem": "length", "plugins": [write("length.py", CORE_ALONE)], "epochs": 4}
    config = write("m.json", config_for("classification", training={"report": True}, **keys))
    assert cli("check", "--conf", config).status == cli("train", "--conf", config).status == 0
    assert cli("export", "--model", "run", "--out", "export").status == 0
    assert LearningMachine.load("export").evaluate(sample("classification"))["off_by"] < 1
    assert LearningMachine.load("run").predict([{"text": "play some jazz"}]).prediction[0] == 5


@pytest.mark.slow
def test_an_edited_plugin_encodes_the_rows_anew(cli):
    def loss(source):
        config = config_for("classification", problem="length", plugins=[write("p.py", source)])
        ended = script("train.py", "--conf", write("m.json", config), "--force")
        return json.loads(ended.stdout)["valid"]["loss"]

    assert loss(CORE_ALONE) * 100 < loss(CORE_ALONE.replace("gold[windows.rows]", "99 * gold"))
    assert "pass it with --plugin" in cli("test", "--model", "run", "--data", "absent.tsv").err


def test_a_layer_with_no_annotations_gets_a_message(refused):
    code = "from learningmachine import Layer, register_layer\n@register_layer('Bare')\n"
    code += "class Bare(Layer):\n    def __init__(self, x, /): super().__init__(x)"
    config = config_for("classification", plugins=[write("p.py", code)])
    config["architecture"] = [{"layer": "Embedding"}, {"layer": "Bare"}]
    assert "each annotated as" in refused("train", "--conf", write("m.json", config))


def test_a_module_that_has_changed_is_read_itself():
    problems = Registry("problem", "problems")
    problems.checksums["learningmachine.problems.regression"] += 1
    assert "regression" not in problems.stored
    assert "tagging" in problems.stored
