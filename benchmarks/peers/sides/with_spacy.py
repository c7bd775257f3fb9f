"""spaCy's NER, from the config that `spacy init config` writes for efficiency."""

import sys
from collections.abc import Iterator
from pathlib import Path

import spacy
from spacy.tokens import Doc, DocBin
from spacy.training import biluo_to_iob, iob_to_biluo

EPOCHS = 8


def rows_of(path: str) -> list[list[list[str]]]:
    lines = Path(path).read_text("utf-8").split("\n")[1:-1]
    return [[cell.split() for cell in line.split("\t")] for line in lines]


def documents(path: str) -> Iterator[Doc]:
    vocabulary = spacy.blank("en").vocab
    for words, tags in rows_of(path):
        yield Doc(vocabulary, words, ents=biluo_to_iob(iob_to_biluo(tags)))


def train(data: str, model: str, valid: str) -> None:
    from spacy.cli.init_config import init_config
    from spacy.cli.train import train as train_spacy

    (work := Path(model).with_suffix(".work")).mkdir(exist_ok=True)
    init_config(lang="en", pipeline=["ner"], optimize="efficiency").to_disk(work / "config.cfg")
    overrides: dict[str, object] = {"training.max_epochs": EPOCHS, "training.eval_frequency": 1000}
    for name, path in (("train", data), ("dev", valid)):
        DocBin(docs=documents(path)).to_disk(work / f"{name}.spacy")
        overrides[f"paths.{name}"] = str(work / f"{name}.spacy")
    train_spacy(work / "config.cfg", work, overrides=overrides)
    (work / "model-best").rename(model)


def predict(model: str, data: str, out: str) -> None:
    pipeline = spacy.load(model)
    with Path(out).open("w", encoding="utf-8") as file:
        file.write("text\tprediction\n")
        for document in pipeline.pipe(Doc(pipeline.vocab, row[0]) for row in rows_of(data)):
            tags = (f"{t.ent_iob_}-{t.ent_type_}" if t.ent_type_ else "O" for t in document)
            file.write(f"{document.text.strip()}\t{' '.join(tags)}\n")


if __name__ == "__main__":
    {"train": train, "predict": predict}[sys.argv[1]](*sys.argv[2:])
