"""The CRF against the enumeration of every path."""

import itertools

import numpy as np
import pytest
import torch

from learningmachine.layers.heads.tag_heads import log_partition
from learningmachine.problems import crf, tag_schemes

LENGTHS, TAGS = [4, 1, 3, 2], ["O", "B-A", "I-A", "B-B", "I-B"]
MASK = torch.arange(4) < torch.tensor(LENGTHS)[:, None]


def is_legal(path):
    names = ["O", *(TAGS[tag] for tag in path)]
    return all(b[0] != "I" or a[2:] == b[2:] for a, b in itertools.pairwise(names))


def every_path(scores, transitions, length, scheme):
    paths = itertools.product(range(len(TAGS)), repeat=length)
    paths = [path for path in paths if scheme == "plain" or is_legal(path)]
    totals = [
        sum(scores[time, tag] for time, tag in enumerate(path))
        + sum(transitions[a, b] for a, b in itertools.pairwise([-1, *path, -1]))
        for path in paths
    ]
    return paths, torch.stack(totals)


@pytest.fixture(params=[("BIO", 1), ("plain", 1), ("BIO", 20), ("BIO", 2000)], ids=str)
def case(request):
    scheme, scale = request.param
    torch.manual_seed(0)
    scores = (scale * torch.randn(4, 4, 5, dtype=torch.float64)).requires_grad_()
    transitions = torch.randn(6, 6, dtype=torch.float64, requires_grad=True)
    moves = transitions + torch.from_numpy(tag_schemes.allowed_moves(5, scheme)).double().log()
    rows = [every_path(row, transitions, n, scheme) for row, n in zip(scores, LENGTHS, strict=True)]
    return scores, transitions, moves, rows


def test_the_partition_and_its_gradients(case):
    scores, transitions, moves, rows = case
    ours = log_partition(scores, MASK, moves)
    expected = torch.stack([totals.logsumexp(0) for _, totals in rows])
    torch.testing.assert_close(ours, expected)
    factors = torch.tensor([1.0, 2.0, 0.5, 3.0], dtype=torch.float64)
    gradients = (
        torch.autograd.grad(side @ factors, [scores, transitions]) for side in (ours, expected)
    )
    torch.testing.assert_close(*gradients)


def test_the_best_path(case):
    scores, _, moves, rows = case
    found = crf.viterbi(scores.detach().numpy(), MASK.numpy(), moves.detach().numpy())
    for path, length, (paths, totals) in zip(found, LENGTHS, rows, strict=True):
        assert tuple(path[:length]) == paths[totals.argmax()]


def test_the_arithmetic_for_devices_agrees_with_that_for_the_cpu(case):
    scores, moves = case[0].detach(), case[2].detach()
    on_cpu = crf.posterior(scores.numpy(), MASK.numpy(), moves.numpy())
    for ours, expected in zip(crf.posterior(scores, MASK, moves, xp=torch), on_cpu, strict=True):
        np.testing.assert_allclose(ours.numpy(), expected, atol=1e-9)


def test_an_empty_row_adds_nothing():
    scores = torch.randn(1, 1, 3, requires_grad=True)
    total = log_partition(scores, torch.tensor([[False]]), torch.zeros(4, 4))
    assert total.item() == 0
    assert not torch.autograd.grad(total.sum(), scores)[0].any()
