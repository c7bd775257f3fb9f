"""What holds for each kind of problem, through the Python API."""

import re
from pathlib import Path
from typing import Any, NamedTuple

import pandas as pd
import pytest

from learningmachine import Callback, LearningMachine, model_zoo
from learningmachine.api.training import train
from learningmachine.config.loader import load_config
from learningmachine.model.fitter_choice import GradientSteps, choose_fitter
from learningmachine.model.plan import plan_of
from tests.support import (
    KINDS,
    NO_CHECKPOINTS,
    config_for,
    read_tsv,
    sample,
    trained,
    weight_bytes,
    write,
)
from tests.tiny_models import without_downloads

pytestmark = pytest.mark.slow


def _as_lists(cell):
    """pandas compares mappings exactly, and lists within a tolerance."""
    if not (isinstance(cell, list) and cell and isinstance(cell[0], dict)):
        return cell
    return [[span["start"], span["end"], span["label"], span["confidence"]] for span in cell]


def assert_same_predictions(ours, expected):
    ours, expected = (own.map(_as_lists) for own in (ours, expected))
    pd.testing.assert_frame_equal(ours, expected, atol=1e-4, check_dtype=False)


def fits(scores):
    name, score = next(iter(scores.items()))
    return score < 0.15 if name == "rmse" else score == 1


class UntilItFits(Callback):
    def on_validation(self, run):
        if fits(run.valid):
            run.stop()


@pytest.mark.parametrize("kind", KINDS)
def test_it_overfits_a_toy_set(kind):
    toy = write("toy.tsv", sample(kind).head(16))
    training = {"batch_size": 4, "patience": None, "lr_decay": 1, "validate_every_steps": 20}
    training |= NO_CHECKPOINTS
    data = {"train": toy, "valid": toy, "keep_seen": True}
    config = config_for(kind, data=data, epochs=80, training=training)
    if kind == "regression":  # dropout keeps a number from ever being exact
        config["architecture"] = [{"layer": "NGramBag", "dropout": 0}]
    if kind == "seq2seq":  # in so few rows every word is rare
        config["target"] = {"column": "iso", "keep_rare_words": True}
    assert fits(LearningMachine(config).train(callbacks=[UntilItFits()])["valid"])


@pytest.mark.parametrize("kind", KINDS)
def test_the_stored_model_gives_the_reported_scores_and_a_row_for_each_row(kind):
    rows = sample(kind)
    data = {"train": write("train.tsv", rows[40:140]), "valid": write("valid.tsv", rows[:40])}
    metrics = LearningMachine(
        config_for(kind, data=data | {"test": data["valid"]}, epochs=2)
    ).train()
    machine = LearningMachine.load("run/model")
    assert machine.evaluate(data["valid"]) == pytest.approx(metrics["valid"], nan_ok=True)
    assert metrics["test"] == pytest.approx(metrics["valid"], nan_ok=True)

    rows = rows[:12].copy()
    rows.iloc[3] = ""
    rows.iloc[5, :2] = "\u200b 🦊 " + "never seen " * 400
    together = machine.predict(rows)
    assert together[rows.columns].equals(rows)
    alone = pd.concat(machine.predict(rows[n : n + 1]) for n in range(len(rows)))
    shown = [name for name in ("prediction", "confidence") if name in together]
    assert_same_predictions(together[shown], alone[shown])
    assert list(machine.predict(rows[:0])) == list(together)


@pytest.mark.parametrize("kind", KINDS)
def test_the_seed_fixes_the_weights(kind):
    data = {"train": write("train.tsv", sample(kind).head(40))}
    for folder, seed in (("a", 0), ("b", 0), ("c", 1)):
        trained(kind, data=data, output=folder, training={"seed": seed})
    assert weight_bytes("a") == weight_bytes("b") != weight_bytes("c")


class Taught(NamedTuple):
    template: Path
    config: Any
    model: Any
    folder: Path
    rows: pd.DataFrame


@pytest.fixture(scope="module", params=model_zoo.templates(), ids=lambda path: path.stem)
def taught(request, tmp_path_factory):
    """A template, trained once for a few steps."""
    template, folder = request.param, tmp_path_factory.mktemp("template")
    rows = read_tsv(load_config(template).data.train)
    changes = [f"output={folder / 'run'}", "training.max_steps=5"]
    changes += [f"data.valid={write(folder / 'valid.tsv', rows[:12])}", "data.keep_seen=true"]
    config = load_config(template, changes + without_downloads(template))
    model = train(config).fit.model
    return Taught(template, config, model, folder / "run", rows[:30])


def test_every_template_trains_and_is_not_warned_of(taught):
    log = (taught.folder / "train.log").read_text()
    assert re.search(
        "Training ends"
        if isinstance(choose_fitter(taught.config), GradientSteps)
        else "Solved|Indexed",
        log,
    )
    assert "first_batch_checks" not in log
    assert (taught.folder / "report.html").exists()


def test_every_template_saves_loads_and_predicts(taught):
    _, config, model, folder, rows = taught
    loaded = LearningMachine.load(folder)
    scores = loaded.evaluate(rows, keep_seen=True)
    assert scores == pytest.approx(model.evaluate(rows, config.data), nan_ok=True)
    predicted = loaded.predict(rows)
    assert len(predicted.filter(like="prediction").dropna(how="all")) == 30


@pytest.mark.shipping  # `make test` exports a model of each layer
def test_every_template_exports(taught, cli):
    _, _, _, folder, rows = taught
    predicted = LearningMachine.load(folder).predict(rows)
    result = cli("export", "--model", folder, "--out", "exported")
    assert result.status == 0, result.err
    assert_same_predictions(LearningMachine.load("exported").predict(rows), predicted)


def test_before_fine_tuning_learns_it_predicts_as_the_template(taught):
    """Repeated rows give the words other counts, and so other ids."""
    template, config, _, folder, rows = taught
    if (
        "ngram" in template.read_text().lower()
        or config.training.solver
        or plan_of(config).retrieves
    ):
        pytest.skip("the weight of an n-gram depends on the data")
    still = {"optimizer": {"name": "SGD", "lr": 0}, "max_steps": 1, "report": False}
    again = {
        "data": {"train": write("again.tsv", pd.concat([rows[:3]] * 40))},
        "inputs": list(config.inputs),
        "targets": {name: {"problem": t.problem} for name, t in config.targets.items()},
        "training": {"init_from": folder, "forget_labels": True, **still},
    }
    LearningMachine(again).train()
    before, after = (
        LearningMachine.load(f).evaluate(rows, keep_seen=True) for f in (folder, "runs/model")
    )
    # How rare a word is depends on the data too.
    tolerance = 0.02 if "WordMatch" in template.read_text() else 1e-4
    assert after["loss"] == pytest.approx(before["loss"], rel=tolerance)


@pytest.mark.parametrize(
    "template",
    [path for path in model_zoo.templates() if "problem: retrieval" not in path.read_text()],
    ids=lambda path: path.stem,
)
def test_every_template_works_on_other_columns_beside_side_columns(template):
    config = load_config(template)
    texts = [keys.column for keys in config.inputs.values() if keys.type == "text"]
    names = dict(zip(texts, ["features", "My text"], strict=False))
    rows = (
        read_tsv(config.data.train)
        .head(20)
        .rename(columns=names)
        .assign(city="Oslo", age=3, note="x")
    )
    inputs = {name: {} for name in names.values()}
    inputs |= {"note": {}, "city": {"type": "category"}, "age": {"type": "number"}}
    targets = {name: {"problem": t.problem, **t.options} for name, t in config.targets.items()}
    data = {"train": write("rows.tsv", rows)}
    own = config_for("tagging", template=template.stem, data=data, inputs=inputs, targets=targets)
    changes = without_downloads(template)
    train(load_config(own, changes))
    machine = LearningMachine.load("run")
    if config.training.solver:  # it has no loss, and a constant has no weight
        young, old = (list(machine.predict(rows.assign(city=c)).confidence) for c in ("Oslo", "?"))
    else:
        young, old = (machine.evaluate(rows.assign(age=age))["loss"] for age in (3, 9))
    assert young != old


def test_the_zoo_has_twenty_templates():
    assert len(model_zoo.templates()) >= 20
