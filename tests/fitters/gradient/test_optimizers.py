"""Optimizers, groups, clipping, accumulation, penalties, precision and averaging."""

import math
from contextlib import ExitStack

import pytest
import torch

from learningmachine import LearningMachine, UserError
from learningmachine.fitters.gradient.sparse_updates import NarrowedTable
from learningmachine.registry import OPTIMIZERS
from tests.runs.comparison import SGD, assert_close, last_weights, watched
from tests.support import KINDS, history, plain_config, weights

pytestmark = pytest.mark.slow

REFUSED = {"LBFGS", "SparseAdam"}


def with_large_table(**training):
    config = plain_config(**training)
    config["architecture"] = [{"id": "words", "layer": "Embedding", "dim": 4000, "word_dropout": 0}]
    return config


@pytest.mark.parametrize("name", sorted(set(OPTIMIZERS) - REFUSED))
def test_every_optimizer_lowers_the_loss(name):
    own = {"groups": [{"pattern": r"projection\.weight", "optimizer": {"name": name}}]}
    settings = own if name == "Muon" else {"optimizer": {"name": name, "lr": 1e-4}}
    spy = watched(with_large_table(batch_size=45, epochs=4, **settings))
    assert spy.losses[-1] < spy.losses[0]


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"optimizer": {"name": "LBFGS"}}, "cannot be used"),
        ({"optimizer": {"name": "SparseAdam"}}, "cannot be used"),
        ({"optimizer": {"betas": [0.9, 1.5]}}, "optimizer: Adam refuses.*beta"),
        ({"optimizer": {"name": "Adagrad", "initial_accumulator_value": -1}}, "accumulator"),
        ({"optimizer": {"momentum": 0.9}}, "unknown key for Adam"),
        ({"groups": [{"layers": "words", "optimizer": {"lr": -1}}]}, "groups.0.optimizer"),
        ({"groups": [{"freeze": True}]}, "add `layers` or `pattern`"),
        ({"groups": [{"pattern": "*"}]}, "groups.0: .* no regular expression"),
        ({"epochs": None}, "would never end"),
    ],
)
def test_settings_are_checked_when_the_config_loads(settings, message):
    with pytest.raises(UserError, match=message):
        LearningMachine(plain_config(**settings))


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"groups": [{"pattern": "decoder"}]}, 'matches no parameter.*"words.table.weight"'),
        ({"penalties": [{"pattern": "decoder", "l1": 1}]}, "penalties.0: .* matches no"),
        ({"groups": [{"layers": "word"}]}, 'Did you mean "words"'),
        ({"groups": [{"layers": "pool"}]}, "has no parameters"),
        ({"groups": [{"pattern": "."}, {"layers": "words"}]}, "groups.1: .* earlier groups"),
        ({"groups": [{"pattern": ".", "freeze": True}]}, "every parameter is frozen"),
    ],
)
def test_a_selection_must_select(settings, message):
    with pytest.raises(UserError, match=message):
        watched(**settings)


def test_each_group_has_its_own_optimizer_and_schedule():
    halving = {"name": "ExponentialLR", "gamma": 1e-9, "interval": "step"}
    groups = [
        {"layers": "words", "freeze": True},
        {"pattern": "^encoder.*bias", "optimizer": {"lr": 0.1}, "scheduler": halving},
        {"layers": ["encoder"], "optimizer": {"name": "Adam", "lr": 0.01}},
    ]
    usual, grouped = watched(optimizer=SGD), watched(optimizer=SGD, groups=groups)
    assert not any(grouped.change(step, "words").any() for step in range(1, 7))
    torch.testing.assert_close(grouped.change(1, "classifier"), usual.change(1, "classifier"))
    bias, weight = (
        next(n for n in usual.weights[0] if n.startswith("encoder") and part in n)
        for part in ("bias", "weight_ih")
    )
    torch.testing.assert_close(grouped.change(1, bias), usual.change(1, bias) / 5)
    assert grouped.change(2, bias).abs().max() < 1e-8
    assert grouped.change(1, weight).abs().max() == pytest.approx(0.01, rel=1e-3)


def test_a_frozen_normalisation_keeps_its_running_means():
    config = plain_config(groups=[{"layers": "norm", "freeze": True}])
    config["architecture"] = [*config["architecture"], {"layer": "Norm", "kind": "batch"}]
    watched(config)
    assert not weights()["norm.norm.running_mean"].any()


def test_lazy_adam_leaves_the_rows_that_a_batch_lacks():
    lazy, dense = (watched(with_large_table(sparse_updates=on)) for on in (True, False))
    torch.testing.assert_close(lazy.change(1), dense.change(1))
    moved = [spy.change(2, "words").count_nonzero() for spy in (lazy, dense)]
    assert 0 < moved[0] < moved[1]


@pytest.mark.parametrize(("catch_up", "least", "most"), [(True, 0.8, 1.25), (False, 0, 0.5)])
def test_a_rare_row_moves_as_far_as_under_dense_adam(catch_up, least, most):
    def moved(sparse, decay=0):
        table = torch.nn.Embedding(2, 1, sparse=sparse, _weight=torch.ones(2, 1))
        optimizer = torch.optim.Adam(table.parameters(), weight_decay=decay)
        for step in range(400):
            table(torch.tensor([int(step in (100, 200, 300))])).sum().backward()
            with ExitStack() as stack:
                for narrowed in NarrowedTable.all_of(optimizer, catch_up):
                    stack.enter_context(narrowed).catch_up()
                optimizer.step()
            optimizer.zero_grad()
        return table.weight.detach()[:, 0] - 1

    common, rare = moved(True) / moved(False)
    assert 0.95 < common < 1.05
    assert least < rare < most
    assert 0.95 < (moved(True, decay=5) / moved(False, decay=5))[0] < 1.05


def test_clipping_counts_sparse_rows_and_dense_weights_together():
    # With so large an epsilon, Adam's first step is the gradient.
    adam = {"name": "Adam", "lr": 1e4, "eps": 1e4}
    groups = [{"layers": "classifier", "optimizer": {"name": "SGD", "lr": 1}}]
    spy = watched(with_large_table(optimizer=adam, groups=groups, clip_grad_norm=0.01))
    assert spy.change(1, "words").norm() > 0.001
    assert spy.change().norm() == pytest.approx(0.01, rel=1e-3)


def test_clipping_by_value():
    change = watched(optimizer=SGD, clip_grad_value=0.01).change().abs()
    assert change.max() == pytest.approx(0.005, rel=1e-3)
    assert change.median() < 0.004


@pytest.mark.parametrize("kind", KINDS)
def test_accumulation_equals_one_large_batch(kind):
    # 26 rows leave a last step of 2, which is fewer than the batches of a step.
    for output, size, count in (("whole", 12, 1), ("parts", 4, 3)):
        settings = {"batch_size": size, "accumulate": count, "optimizer": SGD | {"lr": 0.05}}
        watched(kind=kind, rows=26, output=output, epochs=2, **settings)
    assert_close(last_weights("parts"), last_weights("whole"))
    assert history("parts")[1]["train"] == pytest.approx(history("whole")[1]["train"], abs=1e-4)


def test_penalties_add_to_the_gradient_and_to_the_training_loss_only():
    usual = watched(optimizer=SGD, max_steps=1, validate_first=True)
    before, penalties = history(), [{"layers": "words", "l1": 0.01, "l2": 0.1}]
    spy = watched(optimizer=SGD, max_steps=1, validate_first=True, penalties=penalties)
    table = spy.weights[0]["words.table.weight"].flatten()
    pull = -0.5 * (0.01 * table.sign() + 0.2 * table)
    torch.testing.assert_close(spy.change(1, "words"), usual.change(1, "words") + pull)
    torch.testing.assert_close(spy.change(1, "encoder"), usual.change(1, "encoder"))
    cost = float(0.01 * table.abs().sum() + 0.1 * table.square().sum())
    assert history()[1]["train"]["loss"] == pytest.approx(before[1]["train"]["loss"] + cost)
    assert history()[0]["valid"] == before[0]["valid"]


@pytest.mark.parametrize("precision", ["bfloat16", "float16"])
@pytest.mark.parametrize("kind", KINDS)
def test_mixed_precision_comes_close_and_stores_float32(kind, precision):
    def trained(precision):
        config = plain_config(kind, optimizer=SGD | {"lr": 0.02}, precision=precision, epochs=3)
        linear = {"id": "encoder", "layer": "Linear", "dim": 12}
        config["architecture"] = [
            linear if entry.get("id") == "encoder" else entry for entry in config["architecture"]
        ]
        return watched(config)

    exact, mixed = trained("float32"), trained(precision)
    assert mixed.losses != exact.losses
    assert mixed.losses[0] == pytest.approx(exact.losses[0], rel=0.02)
    assert mixed.change(18).any()
    assert all(map(math.isfinite, mixed.losses))
    assert {array.dtype.name for array in weights().values()} == {"float32"}


def test_the_stored_weights_are_the_moving_average_also_of_sparse_tables():
    usual = watched(with_large_table(epochs=3))
    spy = watched(with_large_table(epochs=3, average_decay=0.5))
    assert spy.losses == usual.losses
    average = spy.weights[0]
    for step, current in enumerate(spy.weights[1:], 1):
        decay = min(0.5, step / (step + 9))
        average = {name: decay * average[name] + (1 - decay) * current[name] for name in average}
    assert_close(last_weights(), average, 1e-6)
    scores = LearningMachine.load("run").evaluate("held.tsv")
    assert scores == pytest.approx([line for line in history() if line["best"]][-1]["valid"])


def test_the_unknown_word_is_trained():
    config = plain_config(epochs=3)
    config["architecture"] = [{"id": "words", "layer": "Embedding"}]
    tables = [step["words.table.weight"] for step in watched(config).weights]
    assert (tables[0][1] != tables[-1][1]).any()
