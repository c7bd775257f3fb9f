"""What a practitioner gets without us, untuned: TF-IDF under a linear model, and CRFsuite."""

import tempfile
from pathlib import Path

import numpy as np
import pandas as pd
from scipy import sparse, stats
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.linear_model import Ridge
from sklearn.metrics import f1_score
from sklearn.pipeline import make_union
from sklearn.preprocessing import MultiLabelBinarizer, normalize
from sklearn.svm import LinearSVC

from learningmachine.config.config import Config
from learningmachine.data.featurizers.words import shape_of
from learningmachine.data.tables.reader import read_tables
from learningmachine.model.plan import plan_of
from learningmachine.model.processor import Processor
from learningmachine.problems.tag_schemes import spans_of


def score(config: Config) -> float | None:
    """The test score for a config's first target, if its problem has a classical model."""
    processor = Processor.unfitted(plan_of(config))
    problem, texts = (
        next(iter(processor.problems.values())),
        [k.column for k in config.inputs.values()],
    )
    if problem.kind in ("mrc", "seq2seq", "spans"):
        return None
    sets = {}
    for (name,), files in config.data.labelled_sets.items():
        tables = read_tables(files, config.data, processor.wanted(labels=True))
        columns = [*texts, problem.column]
        sets[name] = pd.concat(pd.DataFrame({c: t.texts(c) for c in columns}) for t in tables)
    gold = {name: rows[problem.column] for name, rows in sets.items()}
    if problem.kind == "tagging":
        return crf_f1({name: rows[texts[0]] for name, rows in sets.items()}, gold)
    x = tfidf(sets, texts)
    if problem.kind == "regression":
        model = Ridge().fit(x["train"], gold["train"].astype(float))
        return stats.pearsonr(model.predict(x["test"]), gold["test"].astype(float)).statistic
    if problem.kind == "classification":
        return LinearSVC().fit(x["train"], gold["train"]).score(x["test"], gold["test"])
    return multi_label_f1(x, gold)


def tfidf(sets: dict[str, pd.DataFrame], texts: list[str]) -> dict[str, sparse.csr_matrix]:
    vectorizer = make_union(
        TfidfVectorizer(ngram_range=(1, 2), sublinear_tf=True),
        TfidfVectorizer(ngram_range=(2, 5), sublinear_tf=True, analyzer="char_wb"),
    ).fit(pd.concat(sets["train"][text] for text in texts))
    features = {}
    for name, rows in sets.items():
        first, *others = (vectorizer.transform(rows[text]) for text in texts)
        for second in others:
            cosine = normalize(first).multiply(normalize(second)).sum(axis=1)
            first = sparse.hstack([abs(first - second), first.multiply(second), cosine], "csr")
        features[name] = first
    return features


def multi_label_f1(x: dict[str, sparse.csr_matrix], gold: dict[str, pd.Series]) -> float:
    """Macro F1, with each label's threshold from the validation rows."""
    labels = MultiLabelBinarizer().fit(gold["train"].str.split(","))
    y = {name: labels.transform(cells.str.split(",")) for name, cells in gold.items()}
    scores = []
    for train, valid, test in zip(y["train"].T, y["valid"].T, y["test"].T, strict=True):
        margin = LinearSVC().fit(x["train"], train).decision_function
        margins = margin(x["valid"])
        threshold = max(np.linspace(-1, 0.5, 31), key=lambda t: f1_score(valid, margins > t))
        scores.append(f1_score(test, margin(x["test"]) > threshold))
    return float(np.mean(scores))


def crf_f1(sentences: dict[str, pd.Series], gold: dict[str, pd.Series]) -> float:
    import pycrfsuite

    settings = {"c1": 0.1, "c2": 0.1, "max_iterations": 100}
    trainer, tagger = pycrfsuite.Trainer(params=settings, verbose=False), pycrfsuite.Tagger()
    for text, tags in zip(sentences["train"], gold["train"], strict=True):
        trainer.append(token_features(text.split(" ")), tags.split())
    with tempfile.TemporaryDirectory() as folder:
        trainer.train(path := str(Path(folder, "model")))
        tagger.open(path)
        predicted = [tagger.tag(token_features(text.split(" "))) for text in sentences["test"]]
    right, found = (
        {(row, span) for row, tags in enumerate(side) for span in spans_of(tags)}
        for side in (gold["test"].str.split(), predicted)
    )
    return 2 * len(right & found) / (len(right) + len(found))


def token_features(words: list[str]) -> list[list[str]]:
    """The words and shapes within two tokens, and the token's own affixes."""
    forms = [("", "")] * 2 + [(word.lower(), shape_of(word)) for word in words] + [("", "")] * 2
    return [
        [
            f"{n}{kind}={form}"
            for n in range(5)
            for kind, form in zip("ws", forms[at + n], strict=True)
        ]
        + [f"{n}p={word[:n]}" for n in (1, 2, 3)]
        + [f"{n}e={word[-n:]}" for n in (1, 2, 3)]
        for at, word in enumerate(words)
    ]
