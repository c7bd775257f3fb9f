"""`TextClassifier` and `TextRegressor`, in scikit-learn's hands."""

import pickle
import tempfile
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from sklearn.base import clone
from sklearn.exceptions import NotFittedError
from sklearn.model_selection import GridSearchCV, cross_val_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer
from sklearn.utils import estimator_checks

from learningmachine import LearningMachine, TextClassifier, TextRegressor, UserError
from tests.support import sample, write
from tests.tiny_models import tiny_model

ROWS = sample("classification")[:240]
TEXTS, INTENTS = list(ROWS["text"]), ROWS["intent"]
CODES = INTENTS.astype("category").cat.codes.to_numpy()


@pytest.mark.parametrize("kind", [TextClassifier, TextRegressor])
@pytest.mark.parametrize(
    "check",
    [
        "estimator_cloneable",
        "estimator_repr",
        "estimator_tags_renamed",
        "valid_tag_types",
        "mixin_order",
        "no_attributes_set_in_init",
        "parameters_default_constructible",
        "do_not_raise_errors_in_init_or_set_params",
        "get_params_invariance",
        "set_params",
        "estimators_unfitted",
    ],
)
def test_the_checks_of_scikit_learn_that_need_no_numbers(kind, check):
    getattr(estimator_checks, f"check_{check}")(kind.__name__, kind())


@pytest.mark.parametrize(
    "labels",
    [
        INTENTS,
        INTENTS.astype("category"),
        10 * CODES.astype(np.int64) - 10,
        CODES.astype(float),
        CODES == 0,
        np.array(["a", "A", " a", "1", "1.0", "=x", "é"])[CODES % 7],
        np.array(["", " ", '""', "\t", "é", "e\N{COMBINING ACUTE ACCENT}", "[1]"])[CODES % 7],
        CODES.astype(np.uint8),
    ],
    ids=["texts", "categories", "integers", "floats", "booleans", "lookalikes", "blanks", "bytes"],
)
def test_labels_come_back_as_they_were_given(labels):
    model = TextClassifier("linear").fit(TEXTS, labels)
    predicted, chances = model.predict(TEXTS), model.predict_proba(TEXTS)
    assert model.classes_.tolist() == sorted(set(np.asarray(labels).tolist()))
    assert predicted.dtype == np.asarray(labels).dtype
    assert (predicted == labels).mean() > 0.95
    assert np.allclose(chances.sum(axis=1), 1, rtol=0, atol=1e-12)
    assert (model.classes_[chances.argmax(axis=1)] == predicted).all()
    assert (model.predict_proba(TEXTS[::-1][:9]) == chances[::-1][:9]).all()
    assert model.predict_proba([]).shape == (0, len(model.classes_))


@pytest.mark.parametrize("kind", [TextClassifier, TextRegressor])
def test_the_features_of_the_last_fit_are_known(kind):
    model = kind("linear")
    assert not hasattr(model, "n_features_in_")
    model.fit(pd.DataFrame({"text": TEXTS, "extra": CODES}), CODES)
    assert (model.n_features_in_, list(model.feature_names_in_)) == (2, ["text", "extra"])
    assert model.feature_names_in_.dtype == object
    assert model.fit(TEXTS, CODES).n_features_in_ == 1
    assert not hasattr(model, "feature_names_in_")


def test_a_pipeline_is_cross_validated_and_searched():
    shouting = FunctionTransformer(lambda texts: [text.upper() for text in texts])
    pipeline = make_pipeline(shouting, TextClassifier("linear", training={"seed": 1}))
    assert cross_val_score(pipeline, TEXTS, CODES, cv=2, error_score="raise").min() > 0.85
    grid = {"textclassifier__training__sample": [0.1, 1.0]}
    search = GridSearchCV(pipeline, grid, cv=2, scoring="neg_log_loss").fit(TEXTS, CODES)
    assert search.best_estimator_[-1].training == {"seed": 1, "sample": 1.0}
    assert pipeline[-1].training == {"seed": 1}


def test_the_default_leaves_nothing_behind_and_is_pickled_and_saved(monkeypatch, capfd):
    Path("scratch").mkdir()
    monkeypatch.setattr(tempfile, "tempdir", str(Path("scratch").absolute()))
    model = TextClassifier(training={"epochs": 2}).fit(ROWS["text"], INTENTS)
    assert [path.name for path in Path().rglob("*") if path.is_file()] == []
    assert "Epoch" not in "".join(capfd.readouterr())
    assert len(model.metrics_["blend"]) == 2
    again = pickle.loads(pickle.dumps(model))
    assert (again.predict_proba(TEXTS) == model.predict_proba(TEXTS)).all()
    again.save("saved")
    answers = LearningMachine.load("saved").predict(TEXTS)
    assert answers["prediction"].tolist() == model.predict(TEXTS).tolist()
    with pytest.raises(UserError, match="Pass force=True"):
        model.save("saved")
    model.save("saved", force=True)
    with pytest.raises(ValueError, match="other files"):
        model.save(write("mine/notes.txt", "mine").parent, force=True)
    with pytest.raises(NotFittedError):
        clone(model).predict(TEXTS)


def test_a_regressor_reads_each_column_by_its_type():
    rows = sample("regression")[:300]
    extra, shop = np.arange(300) % 7, pd.Categorical(["north", "south"] * 150)
    frame = pd.DataFrame({"target": rows["review"], "extra": extra, "shop": shop})
    numbers = rows["stars"].astype(float).to_numpy() + extra + 3 * (shop == "north")
    model = TextRegressor("linear").fit(frame[:240], numbers[:240])
    assert model.score(frame[240:], numbers[240:]) > 0.9
    expected = model.predict(frame)
    assert (model.predict(frame.iloc[:, ::-1]) == expected).all()
    assert (model.predict(frame.to_numpy()) == expected).all()


@pytest.mark.slow
def test_a_class_that_has_only_a_name_is_one_of_the_classes():
    encoder = {"layer": "Pretrained", "model": tiny_model(), "freeze": True, "normalize": True}
    labels = [*sorted(set(INTENTS)), "a class with no row yet"]
    model = TextClassifier("few_shot", architecture=[encoder], target={"labels": labels})
    assert model.fit(TEXTS, list(INTENTS)).classes_.tolist() == sorted(labels)
    assert model.predict_proba(TEXTS)[:, 0].any()


@pytest.mark.parametrize(
    ("model", "given", "y", "message"),
    [
        (TextClassifier("lineer"), TEXTS, INTENTS, 'Did you mean "linear"'),
        (TextClassifier(), "one text", ["a"], "a list of texts"),
        (TextClassifier(), TEXTS, INTENTS[:5], "inconsistent numbers"),
        (TextClassifier(), TEXTS, CODES + 0.5, "continuous"),
        (TextClassifier(), TEXTS, [None, *INTENTS[1:]], "y has gaps"),
        (TextClassifier(), TEXTS, np.eye(3)[CODES % 3], "1d array"),
        (TextClassifier(target={"multi_label": True}), TEXTS, INTENTS, "`LearningMachine`"),
        (TextRegressor(), TEXTS, [np.inf, *CODES[1:]], "infinities"),
    ],
)
def test_mistakes_are_value_errors(model, given, y, message):
    with pytest.raises(ValueError, match=message):
        model.fit(given, y)


def test_one_row_gets_one_answer_and_what_is_no_rows_is_refused():
    frame = ROWS[["text"]].rename(columns={"text": "review"})
    estimator = TextClassifier("linear").fit(frame["review"], INTENTS)
    estimator.save("saved")
    machine, expected = LearningMachine.load("saved"), list(estimator.predict(frame[:1]))
    for row in ({"review": TEXTS[0]}, frame.assign(other="rain").iloc[0]):
        assert list(estimator.predict(row)) == list(machine.predict(row).prediction) == expected
    assert len(machine.predict([None, TEXTS[0]])) == 2
    for wrong in ({"review": TEXTS[:2]}, b"play jazz", 3):
        for model in (estimator, machine):
            with pytest.raises(UserError, match="DataFrame"):
                model.predict(wrong)
    with pytest.raises(UserError, match="whole number"):
        machine.predict(TEXTS, top_k="2")
    with pytest.raises(UserError, match="no folder"):
        estimator.save(write("taken.tsv", "text"))
    with pytest.raises(UserError, match="path or a dict"):
        LearningMachine(frame)


def test_texts_alone_serve_a_model_that_reads_one_of_its_columns():
    estimator = TextClassifier("linear", inputs=["text"]).fit(ROWS[["text"]].assign(id=1), INTENTS)
    assert list(estimator.predict(TEXTS[:3])) == list(estimator.predict(ROWS[:3]))


@pytest.mark.parametrize(
    ("estimator", "rows", "labels", "words"),
    [
        (TextClassifier(target="intent"), TEXTS, INTENTS, "must be a dict"),
        (TextClassifier(), TEXTS[:2], np.array([1, "a"], object), "one type"),
        (TextClassifier(), ROWS[["text", "text"]], INTENTS, "several columns"),
        (TextClassifier(), TEXTS[:3], INTENTS, "inconsistent numbers"),
        (TextRegressor(), TEXTS, INTENTS, "float"),
    ],
)
def test_a_wrong_argument_is_a_users_mistake(estimator, rows, labels, words):
    with pytest.raises(UserError, match=words):
        estimator.fit(rows, labels)
