"""Model-written, model-labelled rows whose words tell their labels, with as much noise as asked."""

import numpy as np
import pandas as pd

from learningmachine import LearningMachine
from tests.support import write

NETWORK = {"architecture": [{"layer": "NGramBag", "dim": 16}], "training": {"epochs": 4}}


def texts_for(labels, noise=0.3, seed=0, related=lambda label, random: label):
    """Six words a row: each is one of its label's eight, or with the chance `noise` any label's."""
    random, names = np.random.default_rng(seed), sorted(set(labels))

    def word(label):
        source = (
            names[random.integers(len(names))]
            if random.random() < noise
            else related(label, random)
        )
        return "".join(chr(97 + n) for n in (names.index(source), random.integers(8))) * 3

    return [
        " ".join([*(word(label) for _ in range(6)), f"n{seed}x{row}"])
        for row, label in enumerate(labels)
    ]


def skewed(rows=1500, share=0.08, noise=0.65, seed=0):
    labels = np.where(np.random.default_rng(seed + 99).random(rows) < share, "spam", "ham")
    return pd.DataFrame({"text": texts_for(labels, noise, seed), "label": labels})


def rated(rows=600, seed=0):
    """Stars from 1 to 5, whose words are often those of a neighbouring rating."""
    stars = np.random.default_rng(seed + 99).integers(1, 6, rows)
    near = lambda label, random: int(np.clip(label + random.integers(-1, 2), 1, 5))  # noqa: E731
    return pd.DataFrame({"text": texts_for(stars, 0.5, seed, near), "label": stars})


def config_of(table, target, **keys):
    data = {"train": write("train.tsv", table)} | keys.pop("data", {})
    config = {"problem": "classification", "data": data, "inputs": ["text"], "output": "run"}
    return config | {"target": {"column": "label"} | target} | keys


def train(table, target, **keys):
    machine = LearningMachine(config_of(table, target, **keys))
    return machine, machine.train(force=True)


def refusal(refused, table, target, **keys):
    return refused(
        "train", "--conf", write("model.json", config_of(table, target, **keys)), "--force"
    )
