"""Plain PyTorch: shuffled, padded batches of rows that are encoded already, and dense Adam."""

import statistics
from collections import Counter
from collections.abc import Iterable

import torch
from torch import Tensor
from torch.nn.utils.rnn import pad_sequence

from benchmarks.speed.sides.plain_networks import EDGE, NETWORKS
from benchmarks.speed.sides.race import (
    BATCH_SIZE,
    RATE,
    Race,
    Row,
    read_rows,
    span_f1,
    tokens_of,
    write_rows,
)

UNKNOWN, MAX_CHARACTERS = 1, 20


def numbered(names: Iterable[str], first: int) -> dict[str, int]:
    return {name: number for number, name in enumerate(dict.fromkeys(names), first)}


class Plain:
    """A network and its vocabularies."""

    def __init__(self, job: str, rows: list[Row]) -> None:
        self.job = job
        texts = (row[key] for row in rows for key in ("text", "question") if key in row)
        counts = Counter(token for text in texts for token in tokens_of(job, text))
        self.words, self.alphabet = numbered(counts, 2), numbered("".join(counts), 2)
        names = (name for row in rows for name in row["label"].split())
        self.labels = numbered(names, EDGE + 1 if job == "seq2seq" else 0)
        self.names = {number: name for name, number in self.labels.items()}
        sizes = len(self.words) + 2, len(self.alphabet) + 2, max(self.names) + 1
        self.network = NETWORKS[job](*sizes)
        self.forgetting = torch.tensor([0, 0, *(0.25 / (0.25 + n) for n in counts.values())])

    def ids(self, text: str) -> Tensor:
        return torch.tensor([self.words.get(t, UNKNOWN) for t in tokens_of(self.job, text)])

    def inputs(self, row: Row) -> tuple[Tensor, Tensor]:
        if self.job != "ner":
            return self.ids(row["text"]), self.ids(row.get("question", "?"))
        words = [word[:MAX_CHARACTERS] for word in row["text"].split()]
        spelt = [[self.alphabet.get(letter, UNKNOWN) for letter in word] for word in words]
        padded = [word + [0] * (MAX_CHARACTERS - len(word)) for word in spelt]
        return self.ids(row["text"]), torch.tensor(padded)

    def gold(self, row: Row) -> Tensor:
        if self.job == "mrc":
            start = int(row["answer_start"])
            edges = (start + 1, start + len(row["label"]))
            return torch.tensor([len(tokens_of("mrc", row["text"][:n])) - 1 for n in edges])
        ids = [self.labels[name] for name in row["label"].split()]
        return torch.tensor(ids + [EDGE] * (self.job == "seq2seq"))

    def padded(self, batch: list[tuple[Tensor, ...]]) -> list[Tensor]:
        parts = [pad_sequence(list(part), True) for part in zip(*batch, strict=True)]
        if self.job == "ner":
            parts[1] = parts[1][..., : int((parts[1] > 0).sum(2).max())]
        return parts

    @torch.no_grad()
    def predict(self, rows: list[Row]) -> list[str]:
        self.network.eval()
        batches = (rows[start : start + 64] for start in range(0, len(rows), 64))
        inputs = (self.padded(list(map(self.inputs, batch))) for batch in batches)
        answers = [ids for batch in inputs for ids in self.network.predict(*batch)]
        if self.job != "mrc":
            return [" ".join(self.names.get(n, "") for n in ids) for ids in answers]
        pairs = zip(rows, answers, strict=True)
        return [" ".join(tokens_of("mrc", row["text"])[a : b + 1]) for row, (a, b) in pairs]

    def score(self, rows: list[Row]) -> float:
        gold, predicted = [row["label"] for row in rows], self.predict(rows)
        if self.job == "ner":
            return span_f1(gold, predicted)
        if self.job == "mrc":
            from learningmachine.problems.metrics.texts import answer_f1

            return statistics.mean(map(answer_f1, ([answer] for answer in gold), predicted))
        return statistics.mean(map(str.__eq__, gold, predicted))

    def predict_file(self, source: str, out: str) -> None:
        pairs = zip(rows := read_rows(source), self.predict(rows), strict=True)
        write_rows(out, [row | {"prediction": answer} for row, answer in pairs])


def main(race: Race) -> None:
    torch.manual_seed(race.seed)
    model, valid = Plain(race.job, rows := race.rows("train")), race.rows("valid")
    examples = [(*model.inputs(row), model.gold(row)) for row in rows]
    optimizer = torch.optim.Adam(model.network.parameters(), lr=RATE)
    for _ in range(race.epochs):
        model.network.train()
        for indices in torch.randperm(len(examples)).split(BATCH_SIZE):
            ids, second, gold = model.padded([examples[index] for index in indices.tolist()])
            ids = ids.masked_fill(torch.rand(ids.shape) < model.forgetting[ids], UNKNOWN)
            optimizer.zero_grad()
            model.network.loss(ids, second, gold).backward()
            optimizer.step()
            race.stepped()
        race.validated(model.score(valid))
    if race.job in ("cnn", "lstm", "ner"):
        race.time_predictions(model.predict_file, lambda row: model.predict([row]))


if __name__ == "__main__":
    main(race := Race.from_command_line())
    race.finish()
