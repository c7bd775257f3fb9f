"""Pretrained encoders beside sentence-transformers, torch and Hugging Face's `Trainer`."""

import argparse
import json
import shutil
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from pathlib import Path

import numpy as np
import pandas as pd
import torch
import transformers

from benchmarks.commands import add_earlier, ours, timed
from benchmarks.common import dataset, machine, measure, parser_for
from benchmarks.speed.jobs import write_tables
from benchmarks.speed.running import Side, run
from benchmarks.speed.sides.race import ENCODER
from learningmachine.data.arrays import unit_rows
from learningmachine.problems.capabilities import classes_of
from learningmachine.problems.problem import PredictOptions
from learningmachine.storage.model_folder import load_model, load_weights, megabytes_of

_SENTENCE_TRANSFORMERS = """
import sys, numpy, pandas, sentence_transformers
model, data, out = sys.argv[1:]
texts = pandas.read_csv(data, sep="\\t", keep_default_na=False).text.tolist()
numpy.save(out, sentence_transformers.SentenceTransformer(model).encode(texts))
"""
_ROUNDS, _EPOCHS, _BATCH = 2, 2, 32
_TOP = ["architecture.features.freeze=-3", "architecture.features.precision=auto"]
_TOP += ["training.batch_size=16", "training.optimizer.lr=0.0003"]


def vectors(scratch: Path, options: argparse.Namespace) -> Iterator[str]:
    """Whole commands that write the vectors of Banking77's 10,003 texts."""
    data = dataset("banking77", str(scratch), options.source) / "train.tsv"
    theirs, out, cache = scratch / "theirs.npy", scratch / "ours.npy", scratch / "cache"
    peer = timed([sys.executable, "-c", _SENTENCE_TRANSFORMERS, ENCODER, data, theirs]).seconds
    yield "| Side | Seconds | Times as fast | Mean cosine |\n|---|---|---|---|"
    yield f"| sentence-transformers | {peer:.1f} | | |"

    def row(side: str) -> str:
        seconds = ours(
            "embed", "--model", ENCODER, "--data", data, "--out", out, cache=cache
        ).seconds
        cosine = (unit_rows(np.load(out)) * unit_rows(np.load(theirs))).sum(axis=1).mean()
        return f"| {side} | {seconds:.1f} | {peer / seconds:.1f} | {cosine:.4f} |"

    yield row("Ours, at the encoder's first use")
    yield row("Ours, on the same texts again")
    shutil.rmtree(cache)
    (scratch / "other.tsv").write_text("text\nanother text\n")
    ours("embed", "--model", ENCODER, "--data", scratch / "other.tsv", cache=cache)
    yield row("Ours, on new texts")


def tuning(scratch: Path, options: argparse.Namespace) -> Iterator[str]:
    """Tune one encoder on 3,000 rows of SST-2, and then predict the test rows with it."""
    tables, cache = write_tables("fine-tuning", str(scratch), options.source), scratch / "cache"
    race = {"job": "fine-tuning", "tables": str(tables), "epochs": _EPOCHS, "seed": 0}
    yield "| Side | Validation accuracy | Seconds |\n|---|---|---|"
    for seconds, score in run(Side("trainer"), Path(sys.executable), **race)["scores"]:
        yield f"| `Trainer`, after an epoch | {100 * score:.1f} | {seconds:.0f} |"
    data = {name: str(tables / f"{name}.tsv") for name in ("train", "valid")} | {"quoting": "csv"}
    keys = {"problem": "classification", "data": data, "inputs": ["text"], "target": "label"}
    (config := scratch / "model.json").write_text(
        json.dumps(keys | {"template": "pretrained_small"})
    )
    sides = {"Ours, the top three blocks": (None, _TOP), "Ours, all blocks": (None, [])}
    if options.earlier:
        sides = {"Earlier, all blocks": (options.earlier, [])} | sides
    (scratch / "other.tsv").write_text("text\nanother text\n")
    ours("embed", "--model", ENCODER, "--data", scratch / "other.tsv", cache=cache)
    for side, (checkout, changes) in sides.items():
        shutil.rmtree(folder := scratch / "run", ignore_errors=True)
        changes = [*changes, "training.epochs=1", "training.report=false"]
        flags = ["--conf", config, "--output", folder, "--set", *changes]
        ran = ours("train", *flags, cache=cache, checkout=checkout)
        score = ran.metrics["valid"]["accuracy"]
        yield f"| {side}, one epoch | {100 * score:.1f} | {ran.seconds:.0f} |"
    yield from _predicting(scratch, dataset("sst2", str(scratch), options.source) / "test.tsv")


def _predicting(scratch: Path, test: Path) -> Iterator[str]:
    """Time loaded models, from a file to answers. They take turns, and the best round counts."""
    folders = {"Ours, through torch": scratch / "run", "Ours, exported": scratch / "export"}
    folders["Ours, exported with `--int8`"] = scratch / "int8"
    for name, flags in (("export", []), ("int8", ["--int8", "--tolerance", 1])):
        ours("export", "--model", scratch / "run", "--out", scratch / name, *flags, cache=scratch)
    sides = {"transformers, in batches of like length": _with_transformers(scratch / "run", test)}
    sides |= {side: _with_ours(folder, test) for side, folder in folders.items()}
    gold, seconds, scores = _read(test).label, dict.fromkeys(sides, np.inf), {}
    for side, predict in [*sides.items()] * _ROUNDS:
        began = time.perf_counter()
        scores[side] = (gold == predict()).mean()
        seconds[side] = min(seconds[side], time.perf_counter() - began)
    yield "\n| Side | Test accuracy | MB | Rows a second |\n|---|---|---|---|"
    for side in sides:
        size = megabytes_of(folders.get(side, scratch / "run"))
        speed = len(gold) / seconds[side]
        yield f"| {side} | {100 * scores[side]:.1f} | {size:.0f} | {speed:.0f} |"


def _with_ours(folder: Path, test: Path) -> Callable[[], list[str]]:
    model = load_model(folder)

    def predict() -> list[str]:
        tables = model.predict(test, model.config.data, PredictOptions())
        return [cell for table in tables for cell in table.cells("prediction")]

    return predict


def _with_transformers(folder: Path, test: Path) -> Callable[[], list[str]]:
    """Return a function that predicts with the same weights, in the module of transformers."""
    weights = {name: torch.from_numpy(a) for name, a in load_weights(folder / "model").items()}
    encoder = transformers.AutoModel.from_pretrained(ENCODER, add_pooling_layer=False).eval()
    encoder.load_state_dict(
        {n: weights[f"layers.features.transformer.{n}"] for n in encoder.state_dict()}
    )
    head = [weights[f"layers.classifier.projection.{name}"] for name in ("weight", "bias")]
    tokenizer = transformers.AutoTokenizer.from_pretrained(ENCODER)
    labels = np.array(classes_of(load_model(folder).problems["label"]))

    @torch.inference_mode()
    def predict() -> list[str]:
        texts = _read(test).text
        order, answers = np.argsort(texts.str.len().to_numpy()), np.empty(len(texts), int)
        for batch in np.split(order, range(_BATCH, len(order), _BATCH)):
            inputs = tokenizer(texts[batch].tolist(), padding=True, return_tensors="pt")
            mask = inputs.attention_mask[..., None]
            means = (encoder(**inputs)[0] * mask).sum(1) / mask.sum(1)
            answers[batch] = torch.nn.functional.linear(means, *head).argmax(1)
        return labels[answers].tolist()

    return predict


def memory(scratch: Path, options: argparse.Namespace) -> Iterator[str]:
    """The peak memory of each template's first two steps, on texts of 700 words.

    They are in float32, which takes the most. It needs Linux.
    """
    table = _read(dataset("sst2", str(scratch), options.source) / "train.tsv")
    random = np.random.default_rng(0)

    def texts(sentences: int) -> list[str]:
        return [" ".join(random.choice(table.text, sentences)) for _ in range(34)]

    long, short = texts(36), texts(1)
    rows = {"text": long, "label": table.label[:34], "question": short, "summary": texts(6)}
    rows |= {"tags": [" ".join(["B-X", *"O" * (len(text.split()) - 1)]) for text in long]}
    rows |= {"answer": [" ".join(text.split()[:3]) for text in long]}
    pd.DataFrame(rows)[:32].to_json(scratch / "train.jsonl", orient="records", lines=True)
    pd.DataFrame(rows)[32:].to_json(scratch / "valid.jsonl", orient="records", lines=True)
    classes = ("classification", ["text"], "label")
    jobs = [(f"pretrained{size}", *classes) for size in ("", "_top", "_multilingual", "_large")]
    jobs += [("pretrained", "mrc", ["question", "text"], "answer")]
    jobs += [("pretrained", "retrieval", ["question"], "text")]
    jobs += [("pretrained", "seq2seq", ["text"], "summary")]
    jobs += [("pretrained_bilstm", "tagging", ["text"], "tags")]
    yield "| Template | Problem | Peak GB |\n|---|---|---|"
    for template, problem, inputs, target in map(
        jobs.__getitem__, options.runs or range(len(jobs))
    ):
        keys = {"problem": problem, "inputs": inputs, "target": target, "template": template}
        keys |= {"data": {"train": "train.jsonl", "valid": "valid.jsonl"}, "output": "run"}
        (config := scratch / "model.json").write_text(
            json.dumps(keys | {"training": {"max_steps": 2, "precision": "float32"}})
        )
        yield f"| {template} | {problem} | {measure('train', '--conf', config, '--force')[1]:.1f} |"


def _read(path: Path) -> pd.DataFrame:
    return pd.read_csv(path, sep="\t", keep_default_na=False)


def main() -> None:
    jobs = {job.__name__: job for job in (vectors, tuning, memory)}
    parser = parser_for(__doc__)
    parser.add_argument("job", choices=jobs)
    parser.add_argument("--runs", type=int, nargs="+", help="of `memory`, by number")
    add_earlier(parser)
    options = parser.parse_args()
    print(f"{machine()}\n")
    with tempfile.TemporaryDirectory() as scratch:
        for line in jobs[options.job](Path(scratch), options):
            print(line, flush=True)


if __name__ == "__main__":
    main()
