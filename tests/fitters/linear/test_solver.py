"""`template: linear`, and its solver."""

import json
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from scipy import sparse
from sklearn.linear_model import Ridge
from sklearn.svm import LinearSVC

from learningmachine import Callback, LearningMachine, UserError
from learningmachine.config.loader import load_config
from learningmachine.config.sections import DataSection
from learningmachine.fitters.linear import conjugate_gradients, head_solver
from learningmachine.fitters.linear.conjugate_gradients import Design, solve
from learningmachine.model.linear import Features
from learningmachine.problems.problem import PredictOptions
from learningmachine.storage.model_folder import load_model, load_network
from tests.problems.classes.tickets import config_of, rated
from tests.support import ROOT, SAMPLES, config_for, sample, stored, weight_bytes, weights, write

SIDES = {"review": {}, "delivery_days": {"type": "number"}, "shop": {"type": "category"}}
PAIRS = {"data": {"train": SAMPLES / "pairs.tsv"}, "inputs": ["first", "second"]}
TWO = {"stars": {"problem": "regression"}, "shop": {"problem": "classification"}}


def linear(kind="classification", training=None, **keys):
    return config_for(kind, template="linear", **keys) | {"training": training or {"report": False}}


def train(*kind, **keys):
    return LearningMachine(linear(*kind, **keys)).train(force=True)


@pytest.fixture
def problem():
    """Blocks of rows, an expansion, and the features that the two stand for with the bias."""
    chance = np.random.default_rng(0)
    rows = sparse.random_array((90, 30), density=0.2, format="csr", dtype="f", random_state=0)
    spelt = sparse.random_array((30, 30), density=0.1, dtype="f", random_state=1)
    expansion = (sparse.eye_array(30, dtype="f") + spelt).tocsr()
    features = np.column_stack([(rows @ expansion).toarray(), np.ones(90)])
    blocks = [Features([own[:, :20], own[:, 20:].toarray()]) for own in (rows[:50], rows[50:])]
    with Design(blocks, expansion, Path()) as design:
        yield design, rows, features, chance.uniform(0, 2, 90), chance


def scores_of(design, rows, targets, costs, hinge):
    factors = np.ones(targets.shape[1])
    found = solve(design, targets, costs, factors, hinge=hinge, tolerance=0, max_iterations=300)
    return rows @ found.weights.T + found.bias


def test_the_svm_is_that_of_scikit_learn(problem):
    design, rows, features, costs, chance = problem
    gold = chance.integers(3, size=90)
    theirs = LinearSVC(fit_intercept=False, tol=1e-8, dual=False).fit(features, gold, costs)
    ours = scores_of(design, rows, np.eye(3, dtype="f")[gold], costs, hinge=True)
    np.testing.assert_allclose(ours, theirs.decision_function(features), atol=5e-3)


def test_ridge_regression_is_that_of_scikit_learn(problem):
    design, rows, features, costs, chance = problem
    gold = chance.normal(size=90).astype("f")
    theirs = Ridge(alpha=0.5, fit_intercept=False).fit(features, gold, costs)
    ours = scores_of(design, rows, gold[:, None], costs, hinge=False)
    np.testing.assert_allclose(ours[:, 0], theirs.predict(features), atol=2e-3)


def test_blocks_on_disk_and_classes_in_turns_give_the_same_model(monkeypatch):
    exact = {"report": False, "solver": {"tolerance": 0}}
    train(training=exact)
    whole = weights()
    monkeypatch.setattr(head_solver, "_POSITIONS_A_BLOCK", 500)
    monkeypatch.setattr(conjugate_gradients, "_BYTES_IN_MEMORY", 10_000)
    monkeypatch.setattr(conjugate_gradients, "_CELLS_AT_ONCE", 1)
    train(training=exact)
    for name, array in weights().items():
        np.testing.assert_allclose(array, whole[name], atol=0.02)


@pytest.mark.parametrize(
    ("kind", "keys", "metric", "least"),
    [
        ("classification", {}, "accuracy", 0.95),
        ("multi_label", {}, "micro_f1", 0.9),
        ("regression", {"inputs": SIDES}, "pearson", 0.7),
        ("classification", PAIRS | {"target": "relation"}, "accuracy", 0.7),
        ("regression", {"targets": TWO}, "stars.pearson", 0.6),
    ],
    ids=["classes", "labels", "side columns", "pair", "two targets"],
)
def test_it_learns_and_its_torch_network_says_the_same(kind, keys, metric, least):
    assert train(kind, **keys)["valid"][metric] > least
    model, data = load_model(Path("run")), linear(kind, **keys)["data"]["train"]
    twin = load_network(Path("run/model"), model.config, model.processor)
    ours, theirs = (
        next(own.predict(data, DataSection(), PredictOptions())).columns[-1]
        for own in (model, type(model)(model.config, model.processor, twin, model.calibration))
    )
    assert ours == pytest.approx(theirs, abs=1e-4)


def test_the_same_data_gives_the_same_bytes():
    first = (train(), weight_bytes())
    assert (train(), weight_bytes()) == first


def test_a_word_that_it_never_saw_counts_by_its_characters():
    rows = [("wonderful", "good"), ("delightful", "good"), ("terrible", "bad"), ("horrible", "bad")]
    lines = (f"{word} {number}\t{label}\n" for word, label in rows for number in range(10))
    data = write("a.tsv", "text\tintent\n" + "".join(lines))
    train(data={"train": data})
    typos = [{"text": text} for text in ("wonderfull", "terible")]
    assert LearningMachine.load("run").predict(typos).prediction.tolist() == ["good", "bad"]


def test_with_no_rows_held_out_it_is_scored_and_calibrated_out_of_fold():
    rows = sample("classification")
    noise = rows.assign(intent=np.random.default_rng(0).permutation(rows.intent))
    noise = noise.iloc[np.arange(2 * len(noise)) // 2]  # a row's twin must not teach it
    metrics = train(data={"train": write("a.tsv", noise), "hold_out": False})
    assert metrics["validated_on"] == "folds"
    assert metrics["valid"]["accuracy"] < 0.3
    assert LearningMachine.load("run").evaluate(noise, keep_seen=True)["accuracy"] > 0.5
    assert stored()["targets"]["intent"]["temperature"] > 2


def test_without_folds_it_says_that_it_is_not_calibrated(caplog):
    training = {"solver": {"folds": None}}
    metrics = train(data={"train": SAMPLES / "requests.tsv", "hold_out": False}, training=training)
    assert (metrics["validated_on"], "not calibrated" in caplog.text) == ("train", True)


def test_a_side_column_with_no_word_does_no_harm():
    rows = write("a.tsv", sample("classification").assign(b="", c=""))
    assert train(data={"train": rows}, inputs=["text", "b", "c"])["valid"]["accuracy"] > 0.9


def test_a_class_weight_moves_the_answers():
    def share(weight):
        head = {"layer": "Classifier", "class_weights": {"b": weight}}
        data = write("a.tsv", "text\tintent\n" + "x y\ta\nx y\ta\nx y\tb\n" * 10)
        train(data={"train": data}, architecture=[{"layer": "TfIdf"}, head])
        return LearningMachine.load("run").predict([{"text": "x y"}]).prediction[0]

    assert (share(1), share(5)) == ("a", "b")


@pytest.mark.parametrize(
    ("kind", "keys", "message"),
    [
        ("tagging", {}, "cannot do tagging"),
        ("classification", {"architecture": [{"layer": "NGramBag"}]}, "and not NGramBag"),
        (
            "regression",
            {"architecture": [{"layer": "TfIdf"}, {"layer": "Regressor", "loss": "L1Loss"}]},
            'no use for this "loss"',
        ),
        ("classification", {"training": {"init_from": "run"}}, "cannot start from a model"),
    ],
)
def test_what_is_not_linear_is_refused(kind, keys, message):
    with pytest.raises(UserError, match=message):
        train(kind, **keys)


def test_the_commands_know_it(cli, refused):
    write("c.json", linear(training={"epochs": 3}))
    assert "TfIdf" in cli("check", "--conf", "c.json").out
    assert 'a solver has no use for "epochs"' in cli("train", "--conf", "c.json").err
    assert "in one go" in Path("run/report.html").read_text()
    assert "no checkpoint" in refused("train", "--conf", "c.json", "--resume")
    assert "one process" in refused("train", "--conf", "c.json", "--force", "--devices", 2)
    assert cli("train", "--conf", "c.json", "--force").status == 0
    assert not Path("run/replacement.partial").exists()


@pytest.mark.slow
def test_it_is_tuned_and_exported(cli):
    write("c.json", linear("regression", inputs=SIDES))
    assert json.loads(cli("tune", "--conf", "c.json", "--trials", 3).out)["trials"]["complete"] == 3
    cli("train", "--conf", "c.json")
    assert cli("export", "--model", "run", "--out", "out").status == 0
    ours, theirs = (LearningMachine.load(n).predict(sample("regression")) for n in ("run", "out"))
    np.testing.assert_allclose(ours.prediction, theirs.prediction, atol=1e-4)


def four_lines(kind="classification", **keys):
    return {key: value for key, value in config_for(kind, **keys).items() if key != "training"}


@pytest.mark.parametrize(
    ("config", "template"),
    [
        (four_lines(), "ngram_linear"),
        (four_lines("regression") | {"training": {"seed": 1}}, "ngram_linear"),
        (four_lines("multi_label"), "ngram_linear_multi_label"),
        (four_lines(**PAIRS, target="relation"), "ngram_linear_pair"),
        (four_lines(tune={"space": {"training.solver.c": [1, 2]}}), "ngram_linear"),
        (four_lines() | {"training": {"epochs": 3}}, "ngram_bag"),
        (four_lines(tune={"space": {"training.optimizer.lr": [0.1]}}), "ngram_bag"),
        (four_lines(tune={"space": {"architecture.features.dim": [8]}}), "ngram_bag"),
        (four_lines(blend=[]), "ngram_bag"),
        (four_lines() | {"training": {"solver": None}}, "ngram_bag"),
        (four_lines("regression", inputs=SIDES), "ngram_bag"),
    ],
)
def test_the_default_is_linear_unless_the_config_needs_a_network(config, template):
    assert load_config(config).template == template


def test_solver_keys_are_added_to_the_template():
    solver = load_config(four_lines(), ["training.solver.c=0.5"]).training.solver
    assert solver == replace(load_config(four_lines()).training.solver, c=0.5)


def test_callbacks_and_checkpoints_get_the_default_network():
    config = four_lines(rows=40) | {"training": {"report": False}}
    first = LearningMachine(config).train(callbacks=[Callback()])
    assert [member["name"] for member in first["blend"]] == ["ngram_bag", "nbsvm"]
    assert LearningMachine(config).train(resume=True) == first
    assert "blend" not in LearningMachine(config).train(force=True)


def test_the_frequency_penalty_is_ridge_regression_on_scaled_features(problem):
    design, rows, features, costs, chance = problem
    gold, expansion = chance.normal(size=90).astype("f"), design.folded(np.eye(31, dtype="f"))
    scales = (1 + 3 * (rows.toarray() ** 2 @ expansion**2).sum(axis=0) ** (2 / 3)) ** -0.5
    theirs = Ridge(alpha=0.5, fit_intercept=False).fit(features * scales, gold, costs)
    limits = {"tolerance": 0, "max_iterations": 300, "frequency_penalty": 3}
    found = solve(design, gold[:, None], costs, np.ones(1), hinge=False, **limits)
    ours = rows @ found.weights[0] + found.bias
    np.testing.assert_allclose(ours, theirs.predict(features * scales), atol=2e-3)


def test_the_default_needs_no_torch():
    write("c.json", four_lines())
    write("pair.json", four_lines(**PAIRS, target="relation", output="pair"))
    code = f"""
import sys
sys.path[0], sys.modules["torch"] = {str(ROOT)!r}, None
from learningmachine.cli.main import main
assert main(["train", "--conf", "c.json"]) == 0
assert main(["train", "--conf", "pair.json"]) == 0
assert main(["compress", "--model", "run", "--out", "small"]) == 0
sys.exit(main(["predict", "--model", "small", "--data", "-"]))
"""
    command = [sys.executable, "-c", code]
    ended = subprocess.run(command, input="text\nplay jazz\n", capture_output=True, text=True)
    assert "play jazz\tmusic" in ended.stdout, ended.stderr


def test_a_regression_is_not_left_shrunk_towards_its_mean():
    config = config_of(rated(1500), {}, problem="regression", template="ngram_linear")
    machine, test = LearningMachine(config | {"training": {"solver": {"c": 0.5}}}), rated(seed=1)
    machine.train()
    assert np.polyfit(machine.predict(test).prediction, test.label, 1)[0] == pytest.approx(
        1, abs=0.25
    )
