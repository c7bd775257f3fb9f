"""Retrieval: its scores, and its time and memory as the candidates grow. It needs Linux, and quiet.

For `matches`, the questions on another subject are Banking77's. None of the sets had a say in
`problems/match_probability.py` as candidates, and no model has pairs.

For `size`, each candidate joins the halves of two of Banking77's texts, and the questions are 1,000
of its test texts.
"""

import json
import tempfile
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd

from benchmarks.common import dataset, machine, measure, parser_for
from learningmachine import LearningMachine
from learningmachine.api.training import train
from learningmachine.config.loader import load_config
from learningmachine.console import log_held_back
from learningmachine.model.retrieval_index import retrieval_of

_MINILM = ["template=pretrained", "architecture.0.model=sentence-transformers/all-MiniLM-L6-v2"]
_KEYS = {"problem": "retrieval", "inputs": ["question"], "target": "answer"}


def written(folder: Path, name: str, **columns: object) -> str:
    pd.DataFrame(columns).to_csv(path := folder / f"{name}.csv", index=False)
    return str(path)


def xquad(scratch: str, source: Path | None) -> dict[str, str]:
    """Every question against every passage, with no pair to learn from."""
    folder = dataset("xquad_en", scratch, source)
    rows = pd.read_json(folder / "test.jsonl", lines=True)
    return {
        "candidates": written(folder, "passages", answer=rows["passage"].unique()),
        "test": written(folder, "asked", question=rows["question"], answer=rows["passage"]),
    }


def covid(scratch: str, source: Path | None) -> list[dict[str, str]]:
    """Three folds of the matches. The FAQ's own questions are the candidates."""
    folder = dataset("covid_faq", scratch, source)
    rows = pd.read_csv(folder / "train.tsv", sep="\t")
    candidates = written(folder, "faq", answer=rows["faq"].unique())
    rows = rows[rows["similar"] == 1].sample(frac=1, random_state=0)
    rows = rows.rename(columns={"faq": "answer"})[["question", "answer"]]
    folds = np.arange(len(rows)) % 3
    return [
        {
            "candidates": candidates,
            "train": written(folder, f"train{fold}", **rows[folds != fold]),
            "test": written(folder, f"test{fold}", **rows[folds == fold]),
        }
        for fold in range(3)
    ]


def scores(data: dict[str, str], changes: list[str], output: Path) -> list[list[float]]:
    """Right at rank 1 and MRR: of the model, and then of its encoder alone."""
    config = load_config(_KEYS | {"data": data, "output": str(output)}, changes)
    with log_held_back():
        metrics, fit = train(config, force=True)
        model = fit.model
    found, problem = [metrics["test"]], retrieval_of(model.processor)
    if problem and problem.vectors is not None:
        alone = replace(model, calibration={problem.name: {"weights": [0.0, 1.0]}})
        found.append(alone.evaluate(Path(data["test"]), config.data))
    return [[100 * own["recall_at_1"], 100 * own["mrr"]] for own in found]


def quality(scratch: str, source: Path | None) -> None:
    print("| Set | Model | Right at rank 1 | MRR |\n|---|---|---|---|")
    frozen = ["template=pretrained", "architecture.0.freeze=true"]
    for name, splits, models in [
        ("XQuAD", [xquad(scratch, source)], {"default": [], "pretrained": frozen[:1]}),
        (
            "COVID FAQ",
            covid(scratch, source),
            {"default": [], "frozen": frozen, "pretrained": frozen[:1]},
        ),
    ]:
        for model, changes in models.items():
            means = np.mean(
                [scores(data, changes, Path(scratch, "run")) for data in splits], axis=0
            )
            for part, (first, mrr) in zip(["", ", its encoder alone"], means, strict=False):
                print(f"| {name} | {model}{part} | {first:.1f} | {mrr:.1f} |", flush=True)


def matches(scratch: str, source: Path | None) -> None:
    banking = pd.read_csv(dataset("banking77", scratch, source) / "test.tsv", sep="\t")
    others = list(banking["text"][::15])
    keyboard = ["qwertyuiop", "asdfghjkl", "zxcvbnm"]
    runs = [row[start : start + 4] for row in keyboard for start in range(len(row) - 3)]
    nonsense = [f"{one} {other}" for one in runs for other in runs[::3]]
    print("| Set | Model | Candidates | Right | Unanswered | Confidence |", end="")
    print(" On another subject | Nonsense answered |\n|---|---|---|---|---|---|---|---|")
    for name, splits in [
        ("XQuAD", [xquad(scratch, source)]),
        ("COVID FAQ", covid(scratch, source)),
    ]:
        pairs = pd.concat(pd.read_csv(data["test"]) for data in splits)
        every = pd.read_csv(splits[0]["candidates"])
        for template in ("bm25", "pretrained"):
            keys = {"template": template, "data": {"candidates": every[:3]}}
            model = LearningMachine(_KEYS | keys | {"output": str(Path(scratch, "run"))})
            with log_held_back():
                model.train(force=True)
            for candidates in (every.sample(3, random_state=0), every):
                asked = pairs[pairs["answer"].isin(candidates["answer"])]
                questions = [*asked["question"], *others, *nonsense]
                found = model.predict(questions, candidates=candidates)
                fitting, other = found[: len(asked)], found[len(asked) : -len(nonsense)]
                shares = [
                    fitting["prediction"] == asked["answer"].to_numpy(),
                    fitting["prediction"] == "",
                    fitting["confidence"],
                    other["confidence"],
                    found["prediction"][-len(nonsense) :] != "",
                ]
                cells = " | ".join(f"{column.mean():.3f}" for column in shares)
                print(f"| {name} | {template} | {len(candidates)} | {cells} |", flush=True)


def size(scratch: str, source: Path | None, counts: list[int]) -> None:
    folder, random = dataset("banking77", scratch, source), np.random.default_rng(0)
    texts = [text.split() for text in pd.read_csv(folder / "train.tsv", sep="\t")["text"]]
    asked = written(
        folder, "asked", question=pd.read_csv(folder / "test.tsv", sep="\t")["text"][::3][:1000]
    )
    print("| Model | Candidates | Index, s | GB | 1,000 questions, s | GB | Each, over the first |")
    print("|---|---|---|---|---|---|---|")
    for name, changes in {"default": ["template=bm25"], "MiniLM": _MINILM}.items():
        first = None
        for count in counts:
            pairs = (
                (texts[a], texts[b]) for a, b in random.integers(len(texts), size=(2 * count, 2))
            )
            joined = dict.fromkeys(" ".join(a[: len(a) // 2] + b[len(b) // 2 :]) for a, b in pairs)
            data = {"candidates": written(folder, "many", answer=list(joined)[:count])}
            (config := folder / "model.json").write_text(json.dumps(_KEYS | {"data": data}))
            index = measure("train", "--conf", config, "--force", "--set", *changes)
            search = measure("predict", "--model", folder / "runs/model", "--data", asked)
            first = first or [index[0], search[0]]
            ratios = "{:.1f}, {:.1f}".format(*np.divide([index[0], search[0]], first))
            costs = "{:.1f} | {:.2f} | {:.1f} | {:.2f}".format(*index, *search)
            print(f"| {name} | {count:,} | {costs} | {ratios} |", flush=True)


def main() -> None:
    parser = parser_for(__doc__)
    parser.add_argument("table", choices=["quality", "matches", "size"])
    parser.add_argument("--candidates", type=int, nargs="+", default=[10_000, 100_000])
    options = parser.parse_args()
    print(f"{machine()}\n")
    with tempfile.TemporaryDirectory() as scratch:
        if options.table == "quality":
            quality(scratch, options.source)
        elif options.table == "matches":
            matches(scratch, options.source)
        else:
            size(scratch, options.source, options.candidates)


if __name__ == "__main__":
    main()
