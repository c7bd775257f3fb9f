"""Three sets of long documents, from an unpacked copy of NLTK's corpora."""

import random
import re
from pathlib import Path

import pandas as pd

Rows = list[tuple[str, str]]

TRAINING_ROWS = {"films": 1200, "reuters": 1300, "brown": 1200}
_WORDS, _PASSAGES = 550, 4


def write(name: str, corpora: Path, scratch: str) -> Path:
    """Write a set's tables, and return its config. A random quarter of the documents is test."""
    random.Random(0).shuffle(rows := _read(name, corpora))
    (folder := Path(scratch, name)).mkdir(exist_ok=True)
    parts = {"test": rows[: len(rows) // 4], "train": rows[len(rows) // 4 :]}
    for part, own in parts.items():
        own = _passages(own) if name == "brown" else [(" ".join(t.split()), c) for t, c in own]
        table = pd.DataFrame(own[: TRAINING_ROWS[name]], columns=["text", "label"])
        table.to_csv(folder / f"{part}.csv", index=False)
    keys = "problem: classification", "inputs: [text]", "target: label"
    config = folder / f"{name}.yaml"
    config.write_text("\n".join([*keys, "data: {train: train.csv, test: test.csv}\n"]))
    return config


def _read(name: str, corpora: Path) -> Rows:
    if name == "films":
        paths = sorted(corpora.glob("movie_reviews/*/*.txt"))
        return [(path.read_text(), path.parent.name) for path in paths]
    listed = map(str.split, (corpora / name / "cats.txt").read_text().splitlines())
    return [
        ((corpora / name / file).read_text("latin-1"), topic)
        for file, topic, *others in listed
        if not others and not file.startswith("training")
    ]


def _passages(documents: Rows) -> Rows:
    """Brown's words come with their tags."""
    texts = [(re.sub(r"/\S+", "", text).split(), genre) for text, genre in documents]
    starts = range(0, _WORDS * _PASSAGES, _WORDS)
    return [(" ".join(words[at : at + _WORDS]), genre) for at in starts for words, genre in texts]
