import json

import numpy as np
import pytest

from learningmachine import LearningMachine, UserError
from learningmachine.problems import tag_schemes
from tests.support import SMALL_TAGGER, config_for, sample, stored, trained, weight_bytes, write

SPELLINGS = {
    "BIO": "B-A I-A B-A O B-B I-B I-B B-A",
    "IOB1": "I-A I-A B-A O I-B I-B I-B I-A",
    "BIOES": "B-A E-A S-A O B-B I-B E-B S-A",
    "BILOU": "B-A L-A U-A O B-B I-B L-B U-A",
}


def in_scheme(cell, scheme):
    return " ".join(
        tag_schemes.tags_of(tag_schemes.spans_of(cell.split()), len(cell.split()), scheme)
    )


@pytest.mark.parametrize("scheme", SPELLINGS)
def test_schemes_convert_both_ways(scheme):
    assert in_scheme(SPELLINGS["BIO"], scheme) == SPELLINGS[scheme]
    assert in_scheme(SPELLINGS[scheme], "BIO") == SPELLINGS["BIO"]


@pytest.mark.slow
def test_every_scheme_learns_alike_and_comes_out_as_it_went_in():
    rows, predictions = sample("tagging").head(100), {}
    for scheme in SPELLINGS:
        path = write(
            "rows.tsv", rows.assign(slots=[in_scheme(cell, scheme) for cell in rows["slots"]])
        )
        machine = trained("tagging", data={"train": path}, epochs=5, output=scheme, **SMALL_TAGGER)
        predictions[scheme] = machine.predict(rows)["prediction"].tolist()
        assert weight_bytes(scheme) == weight_bytes("BIO")
        assert predictions[scheme] == [in_scheme(cell, scheme) for cell in predictions["BIO"]]
    assert "I-" in "".join(predictions["BIO"])


def test_plain_tags_keep_their_names_and_get_token_metrics():
    path = write("rows.tsv", "text\tslots\n" + "dogs bark .\tNNS VBP .\nin it\tIN I\n" * 10)
    data = {"train": path, "valid": write("new.tsv", "text\tslots\ndogs bark\tNNS VBP\n")}
    scores = LearningMachine(config_for("tagging", data=data)).train()["valid"]
    assert list(scores) == ["accuracy", "loss"]
    assert stored()["targets"]["slots"]["labels"] == [".", "I", "IN", "NNS", "VBP"]


@pytest.mark.slow
def test_windows_give_every_token_of_a_long_row_a_legal_tag():
    machine = trained("tagging", inputs={"text": {"max_length": 6}}, epochs=6, **SMALL_TAGGER)
    rows = sample("tagging").head(30)
    long = {column: " ".join(rows[column]) for column in ("text", "slots")}
    tags = machine.predict([long])["prediction"][0]
    assert in_scheme(tags, "BIO") == tags
    assert np.mean(np.array(tags.split()) == np.array(long["slots"].split())) > 0.85


def test_entities_of_raw_text_are_slices_of_it(tagger):
    text = "hey,  will it rain in new  york tomorrow?"
    row = (
        LearningMachine.load(tagger).predict([{"text": text}], entities=True, tokenize=True).iloc[0]
    )
    assert len(row["prediction"].split()) == len(row["tagged_tokens"].split()) == 10
    found = {entity["type"]: entity for entity in row["entities"]}
    assert (
        text[found["city"]["start"] : found["city"]["end"]] == found["city"]["text"] == "new  york"
    )
    assert 0.5 < found["city"]["confidence"] <= 1


def test_entities_in_a_table_are_json(tagger, cli):
    out = cli(
        "predict",
        "--model",
        tagger,
        "--data",
        write("a.tsv", "text\nget me to oslo\n"),
        "--entities",
    ).out
    assert json.loads(out.splitlines()[1].split("\t")[-1])[0]["text"] == "oslo"


@pytest.mark.slow
def test_a_feature_for_each_token():
    random = np.random.default_rng(0)
    features = [random.choice(["N", "V"], 5) for _ in range(200)]
    lines = [f"w w w w w\t{' '.join(row)}\t{' '.join(row).lower()}\n" for row in features]
    inputs = {"text": {}, "pos": {"aligned_with": "text"}}
    machine = trained(
        "tagging",
        data={"train": write("a.tsv", "text\tpos\tslots\n" + "".join(lines))},
        inputs=inputs,
        epochs=10,
    )
    assert machine.predict([{"text": "w w w", "pos": "V N V"}])["prediction"][0] == "v n v"
    with pytest.raises(UserError, match='3 tokens, but column "pos" has 2'):
        machine.predict([{"text": "w w w", "pos": "V N"}])


@pytest.mark.slow
def test_unequal_tokens_and_tags(refused, cli):
    write("rows.tsv", "text\tslots\na b\tO B-X\na b c\tO O\nb\tB-X\nc\tO O\n")
    config = write("c.json", config_for("tagging", data={"train": "rows.tsv"}))
    message = refused("train", "--conf", config)
    assert "rows.tsv:3: this row has 3 tokens but 2 tags" in message
    assert "rows.tsv:5: this row has 1 token but 2 tags" in message
    assert (
        "Left out 2 bad rows" in cli("train", "--conf", config, "--set", "data.bad_rows=skip").err
    )


def test_a_type_that_training_lacked_counts_as_missed(tagger, caplog):
    rows = [{"text": "get me to oslo", "slots": "B-verb O O B-city"}]
    assert LearningMachine.load(tagger).evaluate(rows)["span_f1"] == pytest.approx(2 / 3)
    assert "B-verb" in caplog.text


@pytest.mark.parametrize("tags", ["B-X O B-X", "B-X O B-Y", "B-X I-X B-Y"])
def test_each_span_of_a_new_type_is_one_miss(tagger, tags):
    machine, rows = LearningMachine.load(tagger), sample("tagging")[:5][["text"]]
    right = rows.assign(slots=machine.predict(rows).prediction).to_dict("records")
    hits = sum(row["slots"].count("B-") for row in right)
    found = machine.predict([{"text": "and and and"}]).prediction[0].count("B-")
    scores = machine.evaluate([*right, {"text": "and and and", "slots": tags}], keep_seen=True)
    assert scores["span_f1"] == pytest.approx(2 * hits / (2 * hits + 2 + found))


def test_tags_that_differ_only_in_case_are_named(cli):
    data = {"train": write("t.tsv", "text\tslots\n" + "Oslo\tB-city\nRome\tB-CITY\n" * 9)}
    config = write("m.json", config_for("tagging", data=data | {"hold_out": False}))
    assert 'different: "B-CITY", "B-city"' in cli("train", "--conf", config).err
