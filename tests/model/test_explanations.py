import pytest

from learningmachine import LearningMachine, UserError
from tests.support import trained, write_lines

FILLERS = ["the film was", "we found it", "a plot that is", "all in all"]


def model(kind, labels):
    rows = [
        {"text": f"{filler} {word}", "y": label}
        for filler in FILLERS * 10
        for word, label in zip(("superb", "dreadful"), labels, strict=True)
    ]
    target = {"column": "y", "multi_label": True} if kind == "multi_label" else "y"
    return trained(
        kind, data={"train": write_lines("a.jsonl", rows)}, inputs=["text"], target=target, epochs=5
    )


@pytest.mark.parametrize("kind", ["classification", "multi_label", "regression"])
@pytest.mark.slow
def test_the_telling_word_comes_first(kind):
    rows = [{"text": text} for text in ("we  found the Superb film", "dreadful , all in all", "")]
    good, bad, empty = model(kind, (5, 1)).predict(rows, explain=True)["explanation"]
    assert good[0] | {"effect": 0} == {"text": "Superb", "effect": 0, "start": 14, "end": 20}
    assert bad[0]["text"] == "dreadful"
    assert (good[0]["effect"] > 0, bad[0]["effect"] > 0) == (True, kind != "regression")
    assert empty == []


@pytest.mark.slow
def test_an_effect_is_what_leaving_the_words_out_changes():
    machine, words = model("regression", (5, 1)), ["all"] * 100 + ["dreadful"] + ["plot"] * 99
    (row,) = machine.predict([{"text": " ".join(words)}], explain=True).to_dict("records")
    part = row["explanation"][0]
    assert part["text"] == "dreadful plot plot plot"
    without = machine.predict([{"text": row["text"][: part["start"]] + row["text"][part["end"] :]}])
    assert part["effect"] == pytest.approx(row["prediction"] - without["prediction"][0], rel=0.01)


def test_a_tagger_has_no_explanations(tagger):
    with pytest.raises(UserError, match="explain does not apply to tagging"):
        LearningMachine.load(tagger).predict([{"text": "a"}], explain=True)
