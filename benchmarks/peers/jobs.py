"""The tables that every side reads, and the one way in which each side's output is scored."""

import random
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path

from learningmachine.config.sections import DataSection
from learningmachine.data.formats.sheet import Wanted
from learningmachine.data.tables.reader import read_tables
from learningmachine.problems.tag_schemes import spans_of

Row = tuple[str, ...]

_MADE_UP = 0.1  # of the words of a copied row


@dataclass(frozen=True)
class Job:
    """Files to train on, to score, and to time prediction on."""

    name: str
    train: Path
    test: Path
    new: Path | None = None
    valid: Path | None = None

    def score(self, predicted: Path) -> float:
        """The accuracy in percent, or for a job that has tags their span F1."""
        gold, found = (_column(*own) for own in ((self.test, "label"), (predicted, "prediction")))
        if not self.valid:
            return 100 * sum(a == b for a, b in zip(gold, found, strict=True)) / len(gold)
        right, guessed = (
            {(row, span) for row, tags in enumerate(side) for span in spans_of(tags.split())}
            for side in (gold, found)
        )
        return 200 * len(right & guessed) / (len(right) + len(guessed))


def _column(path: Path, name: str) -> list[str]:
    header, *rows = (line.split("\t") for line in path.read_text("utf-8").split("\n")[:-1])
    return [row[header.index(name)] for row in rows]


def rows_of(source: Path, text: str, label: str) -> list[Row]:
    """Each on one line, so that no side needs a CSV parser."""
    tables = read_tables(source, DataSection(), Wanted([text], [label], True))
    pairs = (pair for t in tables for pair in zip(t.texts(text), t.texts(label), strict=True))
    return [(" ".join(text.split()), label) for text, label in pairs]


def written(path: Path, rows: Iterable[Row], header: Row = ("text", "label")) -> Path:
    path.write_text("".join("\t".join(row) + "\n" for row in [header, *rows]), "utf-8")
    return path


def copies(rows: list[Row], count: int) -> list[Row]:
    """Rows drawn at random, with some words made up, so that the vocabulary goes on growing."""
    chance = random.Random(0)

    def changed(text: str) -> str:
        words = text.split()
        for place in chance.sample(range(len(words)), round(_MADE_UP * len(words))):
            words[place] = f"w{int(chance.paretovariate(0.3)) % 16**8:x}"
        return " ".join(words)

    return [(changed(text), label) for text, label in chance.choices(rows, k=count)]


def classifier_jobs(
    name: str, train: list[Row], test: list[Row], new: int, work: Path
) -> list[Job]:
    """The set as it is, and with ten times the rows."""
    random.Random(0).shuffle(train)  # fastText needs it
    larger = train + copies(train, 9 * len(train))
    texts = (row[:1] for row in random.Random(0).choices(train + test, k=new))
    stem = work / name
    scored = written(stem.with_suffix(".test.tsv"), test)
    timed = written(stem.with_suffix(".new.tsv"), texts, ("text",))
    return [
        Job(name, written(stem.with_suffix(".train.tsv"), train), scored, timed),
        Job(f"{name} x10", written(stem.with_suffix(".larger.tsv"), larger), scored),
    ]
