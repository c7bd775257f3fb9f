"""What holds for each kind of problem, through the Python API."""

import pandas as pd
import pytest

from learningmachine import LearningMachine, model_zoo
from learningmachine.config.loading import load_config
from learningmachine.training import run
from tests.support import KINDS, config_for, read_tsv, sample, trained, weight_bytes, write
from tests.tiny_models import without_downloads


def assert_same_predictions(ours, expected):
    pd.testing.assert_frame_equal(ours, expected, atol=1e-4, check_dtype=False)


@pytest.mark.parametrize("kind", KINDS)
def test_it_overfits_a_toy_set(kind):
    toy = write("toy.tsv", sample(kind).head(16))
    training = {"batch_size": 4, "patience": None, "lr_decay": 1, "validate_every_steps": 40}
    config = config_for(kind, data={"train": toy, "valid": toy}, epochs=80, training=training)
    if kind == "regression":  # dropout keeps a number from ever being exact
        config["architecture"] = [{"layer": "NGramBag", "dropout": 0}]
    metrics = LearningMachine(config).train()
    name, best = next(iter(metrics["valid"].items()))
    assert best < 0.15 if name == "rmse" else best == 1


@pytest.mark.parametrize("kind", KINDS)
def test_the_stored_model_gives_the_reported_scores_and_a_row_for_each_row(kind):
    rows = sample(kind)
    data = {"train": write("train.tsv", rows[40:]), "valid": write("valid.tsv", rows[:40])}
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
    data = {"train": write("train.tsv", sample(kind).head(60))}
    for folder, seed in (("a", 0), ("b", 0), ("c", 1)):
        trained(kind, data=data, output=folder, training={"seed": seed})
    assert weight_bytes("a") == weight_bytes("b") != weight_bytes("c")


@pytest.mark.parametrize("template", model_zoo.templates(), ids=lambda path: path.stem)
def test_every_template_trains_saves_loads_predicts_and_exports(template, cli):
    config = load_config(
        template,
        ["output=run", "training.epochs=2", "training.report=false", *without_downloads(template)],
    )
    model, _ = run.train(config, run.Start())
    rows = read_tsv(config.data.train).head(30)
    loaded = LearningMachine.load("run")
    assert loaded.evaluate(rows) == pytest.approx(model.evaluate(rows, config.data), nan_ok=True)
    assert len(loaded.predict(rows).filter(like="prediction").dropna(how="all")) == 30
    result = cli("export", "--model", "run", "--out", "exported")
    assert result.status == 0, result.err
    assert_same_predictions(LearningMachine.load("exported").predict(rows), loaded.predict(rows))


@pytest.mark.parametrize("template", model_zoo.templates(), ids=lambda path: path.stem)
def test_every_template_works_on_other_columns_beside_side_columns(template):
    config = load_config(template)
    texts = [keys.column for keys in config.inputs.values() if keys.type == "text"]
    names = dict(zip(texts, ["features", "My text"], strict=False))
    rows = (
        read_tsv(config.data.train)
        .head(40)
        .rename(columns=names)
        .assign(city="Oslo", age=3, note="x")
    )
    inputs = {name: {} for name in names.values()}
    inputs |= {"note": {}, "city": {"type": "category"}, "age": {"type": "number"}}
    targets = {name: {"problem": t.problem, **t.options} for name, t in config.targets.items()}
    data = {"train": write("rows.tsv", rows)}
    own = config_for("tagging", template=template.stem, data=data, inputs=inputs, targets=targets)
    changes = [c.replace(".features.", ".0.") for c in without_downloads(template)]
    run.train(load_config(own, changes), run.Start())
    machine = LearningMachine.load("run")
    young, old = (machine.evaluate(rows.assign(age=age))["loss"] for age in (3, 9))
    assert young != old


def test_the_zoo_has_twenty_templates():
    assert len(model_zoo.templates()) >= 20
