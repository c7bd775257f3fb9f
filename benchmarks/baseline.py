"""The reference jobs as tutorials write them in plain PyTorch.

Batches are shuffled and padded, sequences are packed, Adam is dense, and the CRF is a loop under
autograd. The product only reads the data. Tables start from the same distribution as ours.
"""

import time
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.utils.rnn import pack_padded_sequence, pad_packed_sequence, pad_sequence

from learningmachine.config.loading import load_config
from learningmachine.data.ragged import Ragged
from learningmachine.data.rows import Rows
from learningmachine.data.vocabulary import UNKNOWN, Vocabulary
from learningmachine.pipeline.codec import Codec
from learningmachine.pipeline.corpus import held_out, read_labelled
from learningmachine.problems.tagging.schemes import spans_of

Example = tuple[Tensor, Tensor, Tensor]  # word ids, character ids, labels

MAX_CHARACTERS = 20


def table(size: int, width: int) -> nn.Embedding:
    embedding = nn.Embedding(size, width)
    nn.init.uniform_(embedding.weight, -((3 / width) ** 0.5), (3 / width) ** 0.5)
    return embedding


def run_packed(lstm: nn.LSTM, x: Tensor, mask: Tensor) -> Tensor:
    packed = pack_padded_sequence(x, mask.sum(1), batch_first=True, enforce_sorted=False)
    return pad_packed_sequence(lstm(packed)[0], batch_first=True)[0]


class Classifier(nn.Module):
    def loss(self, words: Tensor, characters: Tensor, labels: Tensor) -> Tensor:
        return nn.functional.cross_entropy(self(words), labels[:, 0])

    def predict(self, words: Tensor, characters: Tensor) -> list[list[int]]:
        return self(words).argmax(1, keepdim=True).tolist()


class Cnn(Classifier):
    def __init__(self, words: int, characters: int, labels: int) -> None:
        super().__init__()
        self.table = table(words, 300)
        self.convolutions = nn.ModuleList(nn.Conv1d(300, 100, n, padding=n // 2) for n in (3, 4, 5))
        self.output = nn.Sequential(nn.Dropout(0.5), nn.Linear(300, labels))

    def forward(self, words: Tensor) -> Tensor:
        x = self.table(words).transpose(1, 2)
        return self.output(torch.cat([c(x).relu().max(2).values for c in self.convolutions], 1))


class Lstm(Classifier):
    def __init__(self, words: int, characters: int, labels: int) -> None:
        super().__init__()
        self.table = table(words, 300)
        self.lstm = nn.LSTM(300, 128, batch_first=True, bidirectional=True)
        self.output = nn.Linear(256, labels)

    def forward(self, words: Tensor) -> Tensor:
        states = run_packed(self.lstm, self.table(words), words > 0)
        return self.output(states.masked_fill(words[..., None] == 0, -1e9).max(1).values)


class Ner(nn.Module):
    def __init__(self, words: int, characters: int, labels: int) -> None:
        super().__init__()
        self.words, self.characters = table(words, 100), table(characters, 30)
        self.convolution = nn.Conv1d(30, 50, 3, padding=1)
        self.lstm = nn.LSTM(150, 200, batch_first=True, bidirectional=True)
        self.drop, self.output = nn.Dropout(0.5), nn.Linear(400, labels)
        self.moves = nn.Parameter(torch.zeros(labels, labels))
        self.first, self.last = nn.Parameter(torch.zeros(labels)), nn.Parameter(torch.zeros(labels))

    def forward(self, words: Tensor, characters: Tensor) -> Tensor:
        spelt = self.convolution(self.characters(characters.flatten(0, 1)).transpose(1, 2))
        x = torch.cat([self.words(words), spelt.max(2).values.view(*words.shape, -1)], 2)
        return self.output(self.drop(run_packed(self.lstm, self.drop(x), words > 0)))

    def loss(self, words: Tensor, characters: Tensor, labels: Tensor) -> Tensor:
        scores, mask, rows = self(words, characters), words > 0, torch.arange(len(words))
        total = self.first + scores[:, 0]
        gold = total[rows, labels[:, 0]]
        for step in range(1, words.shape[1]):
            advanced = (total[:, :, None] + self.moves).logsumexp(1) + scores[:, step]
            total = torch.where(mask[:, step, None], advanced, total)
            move = self.moves[labels[:, step - 1], labels[:, step]]
            gold = gold + (move + scores[rows, step, labels[:, step]]) * mask[:, step]
        gold = gold + self.last[labels[rows, mask.sum(1) - 1]]
        return ((total + self.last).logsumexp(1) - gold).mean()

    def predict(self, words: Tensor, characters: Tensor) -> list[list[int]]:
        paths = []
        for scores, length in zip(self(words, characters), (words > 0).sum(1), strict=True):
            best, pointers = self.first + scores[0], []
            for step in range(1, length):
                best, pointer = (best[:, None] + self.moves + scores[step]).max(0)
                pointers.append(pointer)
            path = [int((best + self.last).argmax())]
            for pointer in reversed(pointers):
                path.append(int(pointer[path[-1]]))
            paths.append(path[::-1])
        return paths


NETWORKS = {"cnn": Cnn, "lstm": Lstm, "ner": Ner}


def encode(
    chunks: list[Rows], codec: Codec, words: Vocabulary, alphabet: Vocabulary
) -> list[Example]:
    examples = []
    for rows in chunks:
        tokens, gold = rows.fields["text"], next(iter(codec.problems.values())).gold(rows)
        spellings = [torch.tensor(alphabet.ids(word[:MAX_CHARACTERS])) for word in tokens.words]
        spelt, known = pad_sequence(spellings, True), torch.tensor(words.ids(tokens.words)).long()
        for ids, labels in zip(
            tokens.ids, gold if isinstance(gold, Ragged) else gold[:, None], strict=True
        ):
            examples.append((known[ids], spelt[ids].long(), torch.tensor(labels).long()))
    return examples


def padded(batch: list[Example]) -> Example:
    words, characters, labels = (pad_sequence(list(p), True) for p in zip(*batch, strict=True))
    return words, characters[..., : int((characters > 0).sum(2).max())], labels


@torch.no_grad()
def score(network: Any, examples: list[Example], labels: list[str]) -> float:
    network.eval()
    batches = (padded(examples[start : start + 64]) for start in range(0, len(examples), 64))
    predicted = [ids for batch in batches for ids in network.predict(*batch[:2])]
    gold = [example[2].tolist() for example in examples]
    if isinstance(network, Classifier):
        return sum(a == b for a, b in zip(gold, predicted, strict=True)) / len(gold)
    right, found = (
        {(row, span) for row, ids in enumerate(side) for span in spans_of(labels[n] for n in ids)}
        for side in (gold, predicted)
    )
    return 2 * len(right & found) / (len(right) + len(found))


def train(job: str, keys: dict[str, Any]) -> tuple[float, float]:
    """Seconds of training per epoch, and the best validation score."""
    codec = Codec(config := load_config(keys))
    rows = list(read_labelled(config.data.train, config.data, codec))
    held = []
    if not config.data.valid:
        pairs = list(zip(rows, held_out(rows, codec), strict=True))
        rows = [chunk[(~picked).nonzero()[0]] for chunk, picked in pairs]
        held = [chunk[picked.nonzero()[0]] for chunk, picked in pairs]
    codec.fit(rows)
    held = held or list(read_labelled(config.data.valid, config.data, codec))
    counts = sum(
        (chunk.fields["text"].counts() for chunk in rows[1:]), rows[0].fields["text"].counts()
    )
    words, alphabet = Vocabulary(counts), Vocabulary(sorted(set("".join(counts))))
    examples, validation = (encode(part, codec, words, alphabet) for part in (rows, held))
    labels = next(iter(codec.problems.values())).classes
    forgetting = torch.tensor([0, 0, *(0.25 / (0.25 + count) for count in counts.values())])

    torch.manual_seed(config.training.seed)
    network = NETWORKS[job](len(words), len(alphabet), len(labels))
    optimizer = torch.optim.Adam(network.parameters(), lr=0.001)
    seconds, scores = 0.0, []
    for _ in range(config.training.epochs):
        network.train()
        started = time.perf_counter()
        for indices in torch.randperm(len(examples)).split(32):
            ids, characters, gold = padded([examples[index] for index in indices.tolist()])
            ids = ids.masked_fill(torch.rand(ids.shape) < forgetting[ids], UNKNOWN)
            optimizer.zero_grad()
            network.loss(ids, characters, gold).backward()
            optimizer.step()
        seconds += time.perf_counter() - started
        scores.append(score(network, validation, labels))
    return seconds / config.training.epochs, max(scores)
