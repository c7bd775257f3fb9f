"""scikit-learn's linear SVM on TF-IDF of words and characters, untuned."""

import pickle
import sys
from pathlib import Path

from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.pipeline import make_pipeline, make_union
from sklearn.svm import LinearSVC


def rows_of(path: str) -> list[list[str]]:
    return [line.split("\t") for line in Path(path).read_text("utf-8").split("\n")[1:-1]]


def train(data: str, model: str) -> None:
    features = make_union(
        TfidfVectorizer(ngram_range=(1, 2), sublinear_tf=True),
        TfidfVectorizer(ngram_range=(2, 5), sublinear_tf=True, analyzer="char_wb"),
    )
    fitted = make_pipeline(features, LinearSVC()).fit(*zip(*rows_of(data), strict=True))
    Path(model).mkdir(exist_ok=True)
    Path(model, "model.pickle").write_bytes(pickle.dumps(fitted))


def predict(model: str, data: str, out: str) -> None:
    texts = [row[0] for row in rows_of(data)]
    labels = pickle.loads(Path(model, "model.pickle").read_bytes()).predict(texts)
    lines = (f"{text}\t{label}\n" for text, label in zip(texts, labels, strict=True))
    Path(out).write_text("text\tprediction\n" + "".join(lines), "utf-8")


if __name__ == "__main__":
    {"train": train, "predict": predict}[sys.argv[1]](*sys.argv[2:])
