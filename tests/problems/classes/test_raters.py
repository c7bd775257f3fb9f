"""Several raters, however their votes are written down."""

import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from learningmachine import LearningMachine
from learningmachine.config.loader import load_config
from learningmachine.model.corpus import read_labelled
from learningmachine.model.processor import Processor
from learningmachine.problems.classes.order import Order
from learningmachine.problems.classes.raters import Agreement, majority
from tests.problems.classes.tickets import NETWORK, config_of, rated, refusal, skewed, train
from tests.support import read_tsv, weight_bytes, write, write_lines

RATERS = ["ann", "bo", "cy"]


def voted(table, slips=0.15):
    """Each rater gives the true label, or now and then any."""
    random, labels = np.random.default_rng(0), table.label.to_numpy()
    shuffled = {
        name: np.where(random.random(len(labels)) < slips, random.permutation(labels), labels)
        for name in RATERS
    }
    return pd.DataFrame({"text": table.text} | shuffled)


@pytest.mark.parametrize("ordered", [False, True])
def test_alpha_agrees_with_an_independent_implementation(ordered):
    import krippendorff

    random = np.random.default_rng(0)
    votes = (random.integers(5, size=80) + random.integers(-1, 2, (4, 80))).clip(0, 4).astype(float)
    votes[random.random(votes.shape) < 0.3] = np.nan
    agreement = Agreement()
    agreement.add_all([("", int(vote)) for vote in row if not np.isnan(vote)] for row in votes.T)
    expected = krippendorff.alpha(votes, level_of_measurement="ordinal" if ordered else "nominal")
    assert agreement.alpha(ordered=ordered) == pytest.approx(expected)


def test_each_rater_and_the_model_are_held_against_the_other_votes():
    agreement = Agreement()
    agreement.add([("ann", 0), ("bo", 0), ("cy", 1)], predicted=0)
    agreement.add([("ann", 1), ("bo", 1)], predicted=0)
    agreement.add([("cy", 1)], predicted=1)
    assert agreement.raters == [("ann", 0.75, 2), ("bo", 0.75, 2), ("cy", 0, 1)]
    assert agreement.model == pytest.approx(1 / 3)


def test_a_tie_goes_to_the_first_vote_or_to_the_middle():
    assert majority(["b", "a", "A"]) == "a" and majority(["b", "a"]) == "b"
    assert majority(["0", "1.0", "1"]) == "1.0" and majority([]) == ""
    assert majority([5, 1, 3], Order([], "qwk").break_tie) == 3


def test_every_layout_gives_the_same_model(cli):
    table = voted(skewed(120, 0.5))
    rows = table.to_dict("records")
    long = table.melt("text", var_name="annotator", value_name="label")

    def with_cells(cell_of):
        return [
            {"text": row["text"], "label": cell_of({n: row[n] for n in RATERS})} for row in rows
        ]

    def annotation(number, choice):
        result = {"from_name": "label", "type": "choices", "value": {"choices": [choice]}}
        return {"completed_by": number, "result": [result]}

    def responses(votes):
        given = [{"user_id": n, "value": vote, "status": "submitted"} for n, vote in votes.items()]
        return [*given, {"user_id": "di", "value": "other", "status": "discarded"}]

    tasks = [
        {
            "data": {"text": row["text"]},
            "annotations": [annotation(n, row[name]) for n, name in enumerate(RATERS)],
        }
        for row in rows
    ]
    layouts = {
        write("columns.tsv", table.set_axis(["text", "label_1", "label_2", "label_3"], axis=1)): [
            "label_1",
            "label_2",
            "label_3",
        ],
        write("repeated.tsv", long): "annotator",
        write_lines("lists.jsonl", with_cells(lambda votes: list(votes.values()))): True,
        write_lines("mappings.jsonl", with_cells(dict)): True,
        write(
            "commas.tsv", pd.DataFrame(with_cells(lambda votes: ", ".join(votes.values())))
        ): True,
        write("pandas.csv", pd.DataFrame(with_cells(responses)).to_csv(index=False)): True,
        write("label_studio.json", tasks): True,
    }
    train(table, {"raters": RATERS})
    expected = weight_bytes()
    for path, raters in layouts.items():
        cli("init", path, "--target", "label", "--out", "model.json", "--force")
        config = json.loads(Path("model.json").read_text())
        assert (config["target"]["raters"], config["inputs"]) == (raters, ["text"]), path
        assert cli("train", "--conf", "model.json", "--output", "run", "--force").status == 0
        assert weight_bytes() == expected, path
        assert len(LearningMachine.load("run").predict(path)) == (
            360 if raters == "annotator" else 120
        )
    train(long, {"raters": True})
    assert weight_bytes() == expected


@pytest.mark.parametrize("keys", [{}, NETWORK], ids=["solver", "network"])
def test_a_minority_is_learnt_from(keys):
    kinds = {"plain": ["no"] * 3, "edgy": ["no", "no", "yes"], "rude": ["yes"] * 3}
    rows = [[f"{kind} words {n}", *votes] for n in range(100) for kind, votes in kinds.items()]
    table = pd.DataFrame(rows, columns=["text", *RATERS])
    machine, metrics = train(table, {"raters": RATERS}, **keys)
    assert metrics["valid"]["accuracy"] == 1
    chances = machine.predict([f"{kind} words" for kind in kinds], probabilities=True)[
        "confidence@yes"
    ]
    assert 1.5 * chances[0] < chances[1] < 0.5 < chances[2]


def test_raters_combine_with_an_order_and_with_a_recall(cli):
    test = write("test.tsv", rated(seed=1))  # a file may have the plain column
    _, metrics = train(voted(rated()), {"raters": RATERS, "ordered": True}, data={"test": test})
    assert metrics["test"]["qwk"] > 0.5
    test = write("test.tsv", voted(skewed(seed=1)))
    _, metrics = train(voted(skewed()), {"raters": RATERS, "min_recall": 0.8}, data={"test": test})
    assert metrics["test"]["recall"] >= 0.8
    page = Path("run/report.html").read_text()
    assert "Krippendorff" in page and all(f">{name}<" in page for name in RATERS)
    assert cli("compare", "run", "run", "--data", test).status == 0


def test_check_and_audit(cli):
    table = voted(skewed(200, 0.5), slips=0)
    table["cy"] = table.cy.sample(frac=1, random_state=0).to_numpy()
    config = write("model.json", config_of(table, {"raters": RATERS}))
    out = cli("check", "--conf", config).out
    shares = {name: float(out.partition(f'"{name}" agrees with ')[2][:4]) for name in RATERS}
    assert "Krippendorff's alpha of 0.2" in out and shares["cy"] < 60 < shares["ann"]
    cli("audit", "--conf", config, "--out", "audit.tsv")
    assert list(read_tsv("audit.tsv"))[:5] == ["text", *RATERS, "file"]


@pytest.mark.parametrize(
    ("cells", "target", "message"),
    [
        ("a", {"raters": ["ann", "bob"]}, 'no column "bob"'),
        ("a", {"raters": "anotator"}, 'no column "anotator"'),
        ('{"a": 2, "b": 1}', {"raters": True}, "or each label's count"),
        ('["a", "b"]', {}, "`raters: true`"),
        ("a", {"raters": True, "multi_label": True}, "for one class a row"),
    ],
)
def test_mistakes(refused, cells, target, message):
    assert message in refusal(refused, voted(skewed(40, 0.5)).assign(label=cells), target)


def test_votes_of_1_and_1_0_are_one_class_which_may_be_rare():
    table = voted(skewed(600), slips=0.05).replace({"spam": "1", "ham": "0"})
    table["ann"] += ".0"
    machine, metrics = train(table, {"raters": RATERS})
    assert next(iter(metrics["valid"])) == "average_precision"
    assert set(machine.predict(table).prediction) == {"0", "1"}


@pytest.mark.parametrize("raters", ["who", True])
def test_repeated_rows_give_every_target_its_votes_and_keep_a_comma_in_a_label(raters):
    rows = [["x", "ann", "Yes, clearly", "0", ""], ["y", "ann", "No", "0", "p"]]
    rows += [["X ", "bo", "Yes, clearly", "1", "q"], ["x", "cy", "No", "1", ""]]
    table = pd.DataFrame(rows, columns=["text", "who", "a", "b", "c"])
    targets = {name: {"problem": "classification", "raters": raters} for name in "ab"}
    targets["c"] = {"problem": "classification"}
    config = load_config(
        {"data": {"train": write("rows.tsv", table)}, "inputs": ["text"], "targets": targets}
    )
    processor = Processor.for_reading(config)
    (read,) = read_labelled(config.data.train, config.data, processor)
    labels = [problem.strata(read) for problem in processor.problems.values()]
    assert labels == [["yes, clearly", "no"], ["1", "0"], ["q", "p"]]
