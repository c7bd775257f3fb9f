"""The jobs' networks as tutorials write them: packed sequences, and loops under autograd.

Tables start from the same distribution as ours. A network's `second` input is the characters of a
tagger, or the question of a reader.
"""

import torch
from torch import Tensor, nn
from torch.nn.utils.rnn import pack_padded_sequence, pad_packed_sequence

EDGE = 2
"""The label before and after a written sequence."""


def table(size: int, width: int) -> nn.Embedding:
    embedding = nn.Embedding(size, width)
    nn.init.uniform_(embedding.weight, -((3 / width) ** 0.5), (3 / width) ** 0.5)
    return embedding


def run_packed(lstm: nn.LSTM, x: Tensor, mask: Tensor) -> Tensor:
    packed = pack_padded_sequence(x, mask.sum(1), batch_first=True, enforce_sorted=False)
    return pad_packed_sequence(lstm(packed)[0], batch_first=True)[0]


class Classifier(nn.Module):
    def loss(self, words: Tensor, second: Tensor, labels: Tensor) -> Tensor:
        return nn.functional.cross_entropy(self(words), labels[:, 0])

    def predict(self, words: Tensor, second: Tensor) -> list[list[int]]:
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


class Reader(nn.Module):
    def __init__(self, words: int, characters: int, labels: int) -> None:
        super().__init__()
        self.table = table(words, 100)
        self.asking, self.reading = (
            nn.LSTM(100, 128, batch_first=True, bidirectional=True) for _ in range(2)
        )
        self.own, self.bilinear = nn.Linear(256, 2), nn.Linear(256, 512)

    def forward(self, words: Tensor, question: Tensor) -> Tensor:
        asked = run_packed(self.asking, self.table(question), question > 0)
        asked = asked.masked_fill(question[..., None] == 0, -1e9).max(1).values
        read = run_packed(self.reading, self.table(words), words > 0)
        scores = self.own(read) + read @ self.bilinear(asked).view(-1, 256, 2)
        return scores.masked_fill(words[..., None] == 0, -1e9)

    def loss(self, words: Tensor, question: Tensor, labels: Tensor) -> Tensor:
        return 2 * nn.functional.cross_entropy(self(words, question), labels)

    def predict(self, words: Tensor, question: Tensor) -> list[list[int]]:
        starts, ends = self(words, question).softmax(1).unbind(2)
        best = (starts[:, :, None] * ends[:, None]).triu().tril(29).flatten(1).argmax(1)
        return [list(divmod(cell, words.shape[1])) for cell in best.tolist()]


class Seq2Seq(nn.Module):
    """Luong's decoder, a step at a time."""

    def __init__(self, words: int, characters: int, labels: int) -> None:
        super().__init__()
        self.table, self.written = table(words, 128), nn.Embedding(labels, 256)
        self.encoder = nn.LSTM(128, 128, batch_first=True, bidirectional=True)
        self.bridge, self.cell = nn.Linear(256, 512), nn.LSTMCell(256, 256)
        self.query = nn.Linear(256, 256, bias=False)
        self.output = nn.Sequential(nn.Linear(512, 256), nn.Tanh(), nn.Linear(256, labels))

    def forward(self, words: Tensor, steps: int, gold: Tensor | None = None) -> Tensor:
        memory = run_packed(self.encoder, self.table(words), mask := words > 0)
        state = self.bridge(memory.sum(1) / mask.sum(1, keepdim=True)).tanh().chunk(2, 1)
        token, scores = torch.full((len(words),), EDGE), []
        for step in range(steps):
            state = self.cell(self.written(token), state)
            fits = (memory @ self.query(state[0])[..., None])[..., 0].masked_fill(~mask, -1e9)
            found = (fits.softmax(1)[:, None] @ memory)[:, 0]
            scores.append(self.output(torch.cat([state[0], found], 1)))
            token = scores[-1].argmax(1) if gold is None else gold[:, step]
        return torch.stack(scores, 2)

    def loss(self, words: Tensor, second: Tensor, labels: Tensor) -> Tensor:
        scores = self(words, labels.shape[1], labels)
        return nn.functional.cross_entropy(scores, labels, ignore_index=0)

    def predict(self, words: Tensor, second: Tensor) -> list[list[int]]:
        rows = self(words, 2 * words.shape[1]).argmax(1).tolist()
        return [row[: [*row, EDGE].index(EDGE)] for row in rows]


NETWORKS = {"cnn": Cnn, "lstm": Lstm, "ner": Ner, "mrc": Reader, "seq2seq": Seq2Seq}
