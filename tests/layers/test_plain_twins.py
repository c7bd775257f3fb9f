"""Each fast kernel, and each loss, against torch's own."""

import pytest
import torch
from torch import nn
from torch.nn import functional
from torch.nn.utils.rnn import pack_padded_sequence, pad_packed_sequence
from torch.testing import assert_close

from learningmachine.layers.blocks import Dense, Drop, WordDropout
from learningmachine.layers.convolution import Convolution, convolve_and_pool
from learningmachine.layers.heads.losses import Criterion
from learningmachine.layers.interaction import Boundaries
from learningmachine.layers.recurrent import Recurrence
from learningmachine.layers.specs import Axis, Seq
from learningmachine.layers.transformer import Transformer
from learningmachine.layers.value import Value
from learningmachine.layers.windows import Sliding

LENGTHS = torch.tensor([7, 5, 6])
MASK = torch.arange(7) < LENGTHS[:, None]


@pytest.fixture
def x():
    torch.manual_seed(0)
    return torch.randn(3, 7, 4, requires_grad=True)


def assert_same_with_gradients(ours, theirs, x, **tolerances):
    assert_close(ours, theirs, **tolerances)
    direction = torch.randn_like(ours)
    gradients = (
        torch.autograd.grad(side, x, direction, retain_graph=True) for side in (ours, theirs)
    )
    assert_close(*gradients, **tolerances)


@pytest.mark.filterwarnings("ignore:Using padding='same'")
@pytest.mark.parametrize("window", [(3, 1, "same"), (4, 1, "same"), (3, 2, "valid"), (2, 2, 2)])
def test_convolution(x, window):
    ours = Convolution(4, 5, Sliding(*window))
    convolved = ours(Value(x, MASK))
    kernel = ours.weight.permute(1, 2, 0)
    rows = [
        functional.conv1d(row[:n].T, kernel, ours.bias, *window[1:]).T
        for row, n in zip(x, LENGTHS, strict=True)
    ]
    assert_same_with_gradients(convolved.values[convolved.mask], torch.cat(rows), x)


def test_convolution_once_per_distinct_word(x):
    table, index, ours = x[0], torch.randint(7, (3, 7)), Convolution(4, 5, Sliding(3))
    sides = (
        ours(value).filled() for value in (Value(table, MASK, index), Value(table[index], MASK))
    )
    assert_same_with_gradients(*sides, table)


@pytest.mark.parametrize("activation", [nn.ReLU(), nn.Sigmoid(), nn.GELU()], ids=str)
@pytest.mark.parametrize("window", [(3, 1, "same"), (6, 1, "valid"), (2, 2, 2)])
@pytest.mark.parametrize("sparse_share", [0, 100], ids=["dense gradient", "sparse gradient"])
def test_the_maximum_of_a_convolution(x, window, activation, sparse_share, monkeypatch):
    monkeypatch.setattr("learningmachine.layers.convolution._SPARSE_SHARE", sparse_share)
    lengths, index = torch.tensor([7, 0, 4]), torch.randint(7, (3, 7))
    value = Value(x[0], torch.arange(7) < lengths[:, None], index)
    convolution = Convolution(4, 5, Sliding(*window))
    nn.init.normal_(convolution.bias)
    every = convolution(value)
    rows = [activation(row[real]) for row, real in zip(every.values, every.mask, strict=True)]
    expected = torch.stack([row.max(0).values if len(row) else torch.zeros(5) for row in rows])
    ours = convolve_and_pool(convolution, value, activation, "max")
    assert_same_with_gradients(ours, expected, [x, *convolution.parameters()])
    with torch.no_grad():
        assert_close(convolve_and_pool(convolution, value, activation, "max"), expected)


@pytest.mark.parametrize("bias", [True, False])
def test_a_large_product(bias):
    torch.manual_seed(0)
    ours, x = Dense(300, 200, bias), torch.randn(40, 30, 300, requires_grad=True)
    rows = x.transpose(0, 1)
    plain = functional.linear(rows, ours.weight, ours.bias)
    assert_same_with_gradients(ours(rows), plain, [x, *ours.parameters()], atol=1e-3, rtol=1e-4)


@pytest.mark.parametrize("cell", ["LSTM", "GRU"])
def test_recurrence_equals_the_packed_one(x, cell):
    ours = Recurrence(4, 5, cell, num_layers=2)
    theirs = getattr(nn, cell)(4, 5, num_layers=2, bidirectional=True, batch_first=True)
    theirs.load_state_dict(
        {
            f"{name[:-1]}{depth}{suffix}": weight
            for suffix, stack in (("", ours.forwards), ("_reverse", ours.backwards))
            for depth, layer in enumerate(stack)
            for name, weight in layer.state_dict().items()
        }
    )
    packed, last = theirs(pack_padded_sequence(x, LENGTHS, batch_first=True, enforce_sorted=False))
    states = ours(Value(x, MASK))
    assert_close(
        ours.final_states(states), torch.cat(list((last[0] if cell == "LSTM" else last)[-2:]), 1)
    )
    assert_same_with_gradients(states.filled(), pad_packed_sequence(packed, batch_first=True)[0], x)


def test_transformer_block(x):
    options = {"num_layers": 1, "num_heads": 2, "dropout": 0.0, "norm": "after", "positions": False}
    ours = Transformer(Seq(4, (Axis("text"),)), **options)
    theirs, block = (
        nn.TransformerEncoderLayer(4, 2, 16, 0.0, "gelu", batch_first=True),
        ours.blocks[0],
    )
    theirs.linear1, _, theirs.linear2 = block.feed
    theirs.self_attn.out_proj = block.attend.output
    for part in ("weight", "bias"):
        stacked = [
            getattr(linear, part) for linear in (block.attend.query, block.attend.keys_and_values)
        ]
        getattr(theirs.self_attn, f"in_proj_{part}").data = torch.cat(stacked).detach()
    expected = theirs(x, src_key_padding_mask=~MASK)
    assert_same_with_gradients(ours(Value(x, MASK)).values[MASK], expected[MASK], x)


@pytest.mark.parametrize("p", [0.1, 0.5, 0.9])
def test_dropout_drops_its_share_and_keeps_the_mean(p):
    torch.manual_seed(0)
    dropped = Drop(p)(torch.ones(400_001))
    assert (dropped == 0).float().mean() == pytest.approx(p, abs=0.005)
    assert dropped.mean() == pytest.approx(1, abs=0.02)


def test_rare_words_are_forgotten_more_often():
    torch.manual_seed(0)
    ids = torch.arange(4).repeat(20_000, 1)
    shares = (WordDropout([0, 0, 1, 9], 1.0)(ids) != ids).float().mean(0)
    assert shares.tolist() == pytest.approx([0, 0, 0.5, 0.1], abs=0.01)


def test_focal_and_weighted_sums_of_losses(x):
    scores, gold = x[0], torch.tensor([0, 1, 2, 3, 0, 1, 2])
    right = scores.softmax(1)[range(7), gold]
    assert_close(
        Criterion({"name": "Focal", "gamma": 2}, "class")(scores, gold),
        -((1 - right) ** 2) * right.log(),
    )
    losses = [
        {"name": "NLLLoss", "weight": 3},
        {"name": "CrossEntropyLoss", "label_smoothing": 0.2},
    ]
    smoothed = functional.cross_entropy(scores, gold, reduction="none", label_smoothing=0.2)
    assert_close(Criterion(losses, "class")(scores, gold), smoothed - 3 * right.log())


def test_boundaries_stand_right_around_each_text():
    x = Value(torch.randn(3, 4, 2), torch.arange(4) < torch.tensor([[4], [0], [2]]))
    add = Boundaries(spec := Seq(2, (Axis("text"),)))
    remove = Boundaries(add.output, action="remove")
    marked = add(x)
    for row in range(3):
        wanted = torch.cat([add.vectors[:1], x.values[row][x.mask[row]], add.vectors[1:]])
        assert torch.equal(marked.values[row][marked.mask[row]], wanted)
    assert torch.equal(remove(marked).filled(), x.filled())
    assert remove.output == spec
