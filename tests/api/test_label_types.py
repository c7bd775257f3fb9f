"""Predictions have the type that the training labels had, and labels can be named by number."""

import json
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from learningmachine import LearningMachine, TextClassifier, UserError
from learningmachine.problems.labels import typed_labels
from learningmachine.storage.model_folder import load_model
from learningmachine.web.openapi import openapi_of, summary_of
from learningmachine.web.requests import answer_all, parse_request, response_body
from tests.support import stored, write

WORDS = ["rain cloud storm", "jazz song album", "pizza table dinner"]


def rows_with(values):
    numbers = np.arange(60) % len(values)
    texts = [f"{WORDS[number]} number{row}" for row, number in enumerate(numbers)]
    return pd.DataFrame({"text": texts, "y": [values[number] for number in numbers]})


def saved(rows, extension):
    writers = {
        "jsonl": lambda path: rows.to_json(path, orient="records", lines=True),
        "parquet": rows.to_parquet,
        "xlsx": lambda path: rows.to_excel(path, index=False),
        "csv": lambda path: rows.to_csv(path, index=False),
    }
    writers[extension](path := f"rows.{extension}")
    return path


def config(data, output="run", training=None, **keys):
    task = {"problem": "classification", "inputs": ["text"], "target": "y", "template": "linear"}
    training = {"report": False} | (training or {})
    keys = task | {"data": data, "output": output, "training": training} | keys
    return {key: value for key, value in keys.items() if value is not None}


def trained(*arguments, **keys):
    machine = LearningMachine(config(*arguments, **keys))
    machine.train()
    return machine


def same(found, expected):
    """`1 == 1.0 == True`, so the types are compared too."""
    return repr(list(found)) == repr(list(expected))


@pytest.mark.parametrize("source", ["frame", "jsonl", "parquet", "xlsx"])
@pytest.mark.parametrize("values", [[-1, 0, 10], [False, True], [0.5, 1.0], ["1", "2"]], ids=str)
def test_predictions_have_the_type_of_the_labels(source, values):
    rows = rows_with(values)
    trained({"train": rows if source == "frame" else saved(rows, source)})
    answers = LearningMachine.load("run").predict(rows, top_k=2)
    assert same(answers.prediction, rows.y)
    assert answers.prediction_2.dtype == answers.prediction.dtype


@pytest.mark.parametrize("source", ["frame", "jsonl", "parquet"])
def test_integers_with_gaps_stay_integers(source):
    rows = rows_with([1, 2, None])
    machine = trained({"train": rows if source == "frame" else saved(rows, source)})
    assert same(machine.predict(WORDS[:2]).prediction, [1, 2])


def test_labels_of_a_csv_stay_as_they_were_typed():
    machine = trained({"train": saved(rows_with([1, 2]), "csv")})
    assert same(machine.predict(WORDS[:2]).prediction, ["1", "2"])


@pytest.mark.parametrize("names", [["1", "other"], ["007", "8"], ["true", "2"], ["1", "1.0"]])
def test_labels_of_mixed_kinds_stay_text(names):
    assert typed_labels(names) is None


@pytest.mark.parametrize(("values", "kind"), [([0, 7], "integer"), ([False, True], "boolean")])
def test_files_and_the_server_keep_the_type(cli, values, kind):
    rows = rows_with(values)
    trained({"train": rows})
    for out in ("out.jsonl", "out.parquet", "out.xlsx"):
        asked = saved(rows, "csv")
        assert cli("predict", "--model", "run", "--data", asked, "--out", out).status == 0
    assert same(pd.read_parquet("out.parquet").prediction, rows.y)
    assert same(pd.read_excel("out.xlsx").prediction, rows.y)
    lines = Path("out.jsonl").read_text().splitlines()
    assert same([json.loads(line)["prediction"] for line in lines], rows.y)

    model = load_model(Path("run"))
    body = json.dumps({"rows": [{"text": text} for text in WORDS[:2]]}).encode()
    (answer,) = answer_all(model, [parse_request(body, model, 9)], lambda _: None)
    assert same([row["prediction"] for row in json.loads(response_body(answer))["rows"]], values)
    assert same(summary_of(model)["targets"]["y"]["labels"], values)
    described = json.dumps(openapi_of(model, 9, secured=False))
    assert json.dumps({"prediction": {"type": kind, "enum": values}})[1:-1] in described


def test_an_audit_suggests_labels_of_that_type(cli):
    rows = rows_with([False, True])
    rows.loc[0, "y"] = True
    keys = write("c.json", config({"train": saved(rows, "jsonl")}))
    assert cli("audit", "--conf", keys, "--out", "audit.jsonl").status == 0
    first = json.loads(Path("audit.jsonl").read_text().splitlines()[0])
    assert (first["text"], first["suggested"]) == (rows.text[0], False)


@pytest.mark.slow
def test_blends_exports_students_and_later_models_keep_the_type(cli):
    rows = rows_with([1, 2, None])
    train, keys = saved(rows, "parquet"), {"template": None}
    trained({"train": train}, training={"epochs": 10}, **keys)
    assert "blend" in stored()
    assert cli("export", "--model", "run", "--out", "export").status == 0
    unlabelled = rows.dropna()[["text"]]
    teacher = {"teacher": {"model": "run"}}
    trained({"train": train, "unlabelled": unlabelled}, "student", teacher)
    trained({"train": train}, "network", blend=[], **keys)
    trained({"train": train}, "later", {"init_from": "network"}, blend=[], **keys)
    for folder in ("run", "export", "student", "later"):
        assert same(LearningMachine.load(folder).predict(WORDS[:2]).prediction, [1, 2]), folder


def test_a_saved_estimator_keeps_the_type():
    rows = rows_with([False, True])
    TextClassifier("linear").fit(rows.text, rows.y).save("saved")
    assert same(LearningMachine.load("saved").predict(rows).prediction, rows.y)


@pytest.mark.parametrize("multi_label", [False, True])
def test_with_names_a_label_may_be_given_by_its_number(multi_label):
    def scores(output, rain, jazz, pizza):
        target = {"column": "y", "names": ["rain", "jazz", "pizza"], "multi_label": multi_label}
        target |= {"labels": [rain, jazz, pizza], "metrics": [f"recall@{jazz}", f"recall@{rain}"]}
        if not multi_label:
            target |= {"positive_label": pizza, "reject_label": rain}
            target["metrics"] += ["recall", "coverage"]
        head = {"layer": "Classifier", "class_weights": {str(jazz): 0}}
        keys = {"target": target, "template": None, "architecture": [{"layer": "TfIdf"}, head]}
        machine = trained({"train": rows}, output, {"solver": {}}, **keys)
        confidences = machine.predict(WORDS).confidence
        return [*machine.evaluate(rows).values(), *confidences]

    rows = rows_with([0, 1, 2])
    assert scores("numbers", 0, 1, 2) == scores("names", "rain", "jazz", "pizza")


def test_the_second_of_two_names_is_the_positive_label():
    rows = rows_with([0, 1])
    target = {"column": "y", "names": ["ham", "spam"], "metrics": ["recall"]}
    machine = trained({"train": rows}, target=target)
    assert machine.evaluate(rows.assign(text=WORDS[1])) == {"recall": 1}
    with pytest.raises(UserError, match="2 has no name"):
        trained({"train": rows}, "other", target=target | {"positive_label": 2})


@pytest.mark.parametrize("labels", [None, [0, 1, 2], ["rain", "jazz", "pizza"]], ids=str)
@pytest.mark.parametrize("positive", [1, "jazz"])
def test_a_parquet_class_label_may_be_given_by_name_or_number(labels, positive):
    rows, feature = (
        rows_with([0, 1, 2]),
        {"names": ["rain", "jazz", "pizza"], "_type": "ClassLabel"},
    )
    metadata = {"huggingface": json.dumps({"info": {"features": {"y": feature}}})}
    pq.write_table(pa.table(rows).replace_schema_metadata(metadata), "rows.parquet")
    target = {"column": "y", "positive_label": positive, "metrics": ["recall", "recall@0"]}
    target |= {"labels": labels} if labels else {}
    machine = trained({"train": "rows.parquet"}, target=target)
    assert list(machine.predict(WORDS).prediction) == feature["names"]
    assert machine.evaluate(rows.assign(text=WORDS[1])) == {"recall": 1, "recall@0": 0}
