"""fastText with its tutorial's settings, on lower-cased text that a regular expression has cut."""

import re
import sys
from pathlib import Path

import fasttext

TOKEN = re.compile(r"\w+|\S")


def rows_of(path: str) -> list[list[str]]:
    return [line.split("\t") for line in Path(path).read_text("utf-8").split("\n")[1:-1]]


def cut(text: str) -> str:
    return " ".join(TOKEN.findall(text.lower()))


def train(data: str, model: str) -> None:
    Path(model).mkdir(exist_ok=True)
    lines = Path(model).with_suffix(".txt")
    lines.write_text("".join(f"__label__{y} {cut(x)}\n" for x, y in rows_of(data)), "utf-8")
    settings = {"lr": 1, "epoch": 25, "wordNgrams": 2, "bucket": 200_000, "dim": 50}
    trained = fasttext.train_supervised(str(lines), thread=1, verbose=0, **settings)
    trained.save_model(f"{model}/model.bin")


def predict(model: str, data: str, out: str) -> None:
    rows = rows_of(data)
    labels, shares = fasttext.load_model(f"{model}/model.bin").predict([cut(r[0]) for r in rows])
    with Path(out).open("w", encoding="utf-8") as file:
        file.write("text\tprediction\tconfidence\n")
        for row, (label,), share in zip(rows, labels, shares, strict=True):
            file.write(f"{row[0]}\t{label.removeprefix('__label__')}\t{share[0]:.6f}\n")


if __name__ == "__main__":
    {"train": train, "predict": predict}[sys.argv[1]](*sys.argv[2:])
