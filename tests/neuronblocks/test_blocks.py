"""Each block trains, and has the parameters that it has in NeuronBlocks."""

import numpy as np
import pandas as pd
import pytest

from learningmachine.neuronblocks.graph import BLOCKS
from tests.neuronblocks.projects import (
    CONF,
    DIM,
    SIMPLE,
    block,
    loss,
    output,
    parameters,
    predicted,
    project,
    shared,
)
from tests.support import stored, weights

D, H, C, Q, A = DIM, 5, 4, 7, 9  # the last two are the fixed lengths


def lin(reads, gives):
    return reads * gives + gives


def rnn(reads, hidden=H, gates=4):
    return 2 * gates * hidden * (reads + hidden + 2)


def one(layer, inputs, **conf):
    return [block("x", layer, inputs, **conf)]


VECTORS = [block("vq", "Pooling", "q"), block("va", "Pooling", "a", pool_type="mean")]
GRID = [block("g", "Interaction", "q a", matching_type="mul")]
MATRIX = [block("m", "MatrixMultiply", "q a")]
TRANSFORMER = {"attention": "MultiHeadAttention", "attention_conf": {"n_head": 3}, "mlp": "MLP"}

# The entries, the last of which is x; their parameters; and the numbers in x for a row.
CASES = [
    (one("BiLSTM", "q", hidden_dim=H, num_layers=2), rnn(D) + rnn(2 * H), Q * 2 * H),
    (one("BiLSTMLast", "q", hidden_dim=H), rnn(D), 2 * H),
    (one("BiLSTMAtt", "q", hidden_dim=H), rnn(D) + 4 * H * H, Q * 2 * H),
    (one("BiGRU", "q", hidden_dim=H, num_layers=2), rnn(D, gates=3), Q * 2 * H),
    (one("BiGRULast", "q", hidden_dim=H), rnn(D, gates=3), 2 * H),
    (one("BiQRNN", "q", hidden_dim=H, window=2, zoneout=0.1), 2 * lin(2 * D, 3 * H), Q * 2 * H),
    (one("Linear", "q", hidden_dim=[H, C]), lin(D, H) + lin(H, C) + 2, Q * C),
    (one("Linear", "q", hidden_dim=1, activation=None, keep_dim=False), lin(D, 1), Q),
    (VECTORS + one("Linear", "vq", hidden_dim=[H, C]), lin(D, H) + lin(H, C) + 2 * (H + C) + 2, C),
    (VECTORS + one("Linear", "vq", hidden_dim=[H, C], activation=None), lin(D, H) + lin(H, C), C),
    (
        VECTORS + one("Linear", "vq", hidden_dim=[H, C], last_hidden_activation=False),
        lin(D, H) + 2 * H + 1 + lin(H, C),
        C,
    ),
    (one("HighwayLinear", "q", num_layers=2), 2 * lin(D, 2 * D) + 1, Q * D),
    (one("Dropout", "q", dropout=0.2), 0, Q * D),
    (one("LayerNorm", "q"), 2 * D, Q * D),
    (one("Conv", "q", output_channel_num=C, dropout=0.1), lin(3 * D, C) + 2 * C, (Q - 2) * C),
    (
        one("Conv", "q", output_channel_num=C, window_size=2, padding_type="SAME", stride=2),
        lin(2 * D, C) + 2 * C,
        4 * C,
    ),
    (
        one("ConvPooling", "q", output_channel_num=C, activation="PReLU"),
        6 * D * C + 6 * C + 1,
        3 * C,
    ),
    (
        GRID + one("Conv2D", "g", output_channel_num=C, window_size=[2, 3], padding_type="SAME"),
        lin(6 * D, C) + 2 * C,
        (Q - 1) * (A - 2) * C,
    ),
    (one("Pooling", "q", pool_axis=2), 0, Q),
    (GRID + one("Pooling", "g", pool_axis=1), 0, A * D),
    (GRID + one("Pooling", "g", pool_axis=3), 0, Q * A),
    (MATRIX + one("Pooling", "m", pool_axis=2), 0, Q),
    (one("Pooling1D", "q", window_size=2), 0, (Q - 1) * D),
    (GRID + one("Pooling2D", "g", window_size=3, stride=2, padding=1), 0, 4 * 5 * D),
    (GRID + one("Pooling2D", "g"), 0, D),
    (one("Attention", "q a"), 0, Q * D),
    (one("MatchAttention", "q a"), lin(D, D), Q * D),
    (one("LinearAttention", "q"), D, D),
    (one("LinearAttention", "q", keep_dim=True), D, Q * D),
    (VECTORS + one("BilinearAttention", "q va"), lin(D, D), Q),
    (one("Seq2SeqAttention", "q a", attention_dropout=0.1), lin(3 * D, 1), Q * 2 * D),
    (one("BiAttFlow", "q a"), 3 * lin(D, 1) - 2, Q * 4 * D),  # its three biases are one
    (one("FullAttention", "q a q a", hidden_dim=H), D * H + H, Q * D),
    (one("Interaction", "q a"), D * D, Q * A),
    *((one("Interaction", "q a", matching_type=m), 0, Q * A * D) for m in ("plus", "minus")),
    (one("Interaction", "q a", matching_type="concat"), 0, Q * A * 2 * D),
    (VECTORS + one("Combination", "vq va"), 0, 4 * D),
    (one("Combination", "q a q", operations=["dot_multiply", "origin"]), 0, Q * 4 * D),
    (VECTORS + one("Concat2D", "vq va vq"), 0, 3 * D),
    (one("Concat3D", "q a"), 0, Q * 2 * D),
    (one("Concat3D", "q a", concat3D_axis=1), 0, (Q + A) * D),
    *((VECTORS + one(f"{n}2D", "vq va"), 0, D) for n in ("Add", "Minus", "ElementWisedMultiply")),
    *((one(f"{n}3D", "a q"), 0, A * D) for n in ("Add", "Minus", "ElementWisedMultiply")),
    (one("MatrixMultiply", "q a", operation="seq_based"), 0, D * D),
    (MATRIX + one("MatrixMultiply", "m a", operation="common"), 0, Q * D),
    (
        [
            block("w", "Linear", "q", hidden_dim=A, activation=None),
            *one("MatrixMultiply", "w a", operation="common"),
        ],
        lin(D, A),
        Q * D,
    ),
    (MATRIX + one("BiLSTM", "m", hidden_dim=H), rnn(A), Q * 2 * H),
    (VECTORS + one("CalculateDistance", "vq va", operations=["chebyshev", "manhattan"]), 0, 1),
    (one("Match", "q a"), lin(D, D) + 1, Q * A),
    (one("Expand_plus", "q a"), 0, Q * A * D),
    (one("Flatten", "q"), 0, Q * D),
    (one("Transformer", "q", n_layer=2, **TRANSFORMER), 2 * (12 * D * D + 13 * D), Q * D),
]


def classes():
    return len(next(iter(stored("models/m")["targets"].values()))["labels"])


def test_every_block_has_a_case():
    tested = {entries[-1]["layer"] for entries, *_ in CASES} | {"CRF", "EncoderDecoder"}
    assert tested == set(BLOCKS)
    assert len(tested) + 7 == 48  # Embedding, its character encoders, and the composites' parts


@pytest.mark.parametrize(
    ("entries", "count", "size"), CASES, ids=[c[0][-1]["layer"] for c in CASES]
)
@pytest.mark.slow
def test_a_block(cli, entries, count, size):
    lengths = {"fixed_lengths": {"q": Q, "a": A}}
    project(*entries, block("flat", "Flatten", "x"), output("flat"), training_params=lengths)
    assert cli("train", *CONF).status == 0
    assert parameters(without=("q_word", "embedding")) == count + lin(size, classes())
    assert len(predicted()) == 10


@pytest.mark.slow
def test_a_shared_block_has_its_weights_once(cli):
    encode = [block("eq", "Conv", "q", output_channel_num=C), shared("ea", "eq", "a")]
    pool = [block("pq", "Pooling", "eq"), shared("pa", "pq", "ea")]
    project(*encode, *pool, block("both", "Add2D", "pq pa"), output("both"))
    assert cli("train", *CONF).status == 0
    assert parameters() == lin(3 * D, C) + 2 * C + lin(C, classes())


@pytest.mark.slow
def test_start_and_end_tokens_lengthen_what_is_flattened(cli):
    lengths = {"fixed_lengths": {"q": Q, "a": A}}
    entries = [block("flat", "Flatten", "q"), output("flat")]
    project(*entries, training_params=lengths, inputs={"add_start_end_for_seq": True})
    assert cli("train", *CONF).status == 0
    assert parameters() == 2 * D + lin((Q + 2) * D, classes())


@pytest.mark.parametrize(
    ("keys", "count", "width"),
    [
        (
            {"type": "CNNCharEmbedding", "dim": [3, 4], "window_size": [2, 5], "stride": [1, 2]},
            lin(2 * 6, 3) + lin(5 * 6, 4),
            7,
        ),
        ({"type": "LSTMCharEmbedding", "dim": 8}, rnn(6, 4), 8),
        ({"type": "LSTMCharEmbedding", "dim": 8, "bidirect_flag": False}, rnn(6, 8) // 2, 8),
    ],
)
@pytest.mark.slow
def test_a_character_encoder(cli, keys, count, width):
    project(*SIMPLE, features={"char": keys | {"embedding_matrix_dim": 6}})
    assert cli("train", *CONF).status == 0
    table = weights("models/m")["q_char.table.weight"]
    assert parameters() - table.size == count + lin(2 * (D + width), classes())


@pytest.mark.slow
def test_an_output_with_its_own_activation(cli):
    project(*SIMPLE[:-1], output("both", hidden_dim=[H, 20], last_hidden_activation=True))
    assert cli("train", *CONF).status == 0
    assert parameters() == lin(2 * D, H) + 2 * H + lin(H, classes()) + 2 * classes() + 2


SCORES = block("scores", "Linear", "q", hidden_dim="#target#", last_hidden_activation=False)
DECODER = {
    "encoder_conf": {"hidden_dim": H},
    "decoder_conf": {"hidden_dim": C, "decoder_emb_dim": 3},
}


@pytest.mark.parametrize("marked", [False, True])
@pytest.mark.parametrize(
    ("entries", "kind", "count"),
    [
        ([output("q")], "CrossEntropyLoss", lambda k: lin(D, k)),
        ([SCORES, output("scores", "CRF")], "CRFLoss", lambda k: lin(D, k) + (k + 1) ** 2),
        (
            [SCORES, block("less", "Dropout", "scores"), output("less", "CRF")],
            "CRFLoss",
            lambda k: lin(D, k) + (k + 1) ** 2,
        ),
        (
            [output("q", "EncoderDecoder", **DECODER)],
            "NLLLoss",
            lambda k: (
                rnn(D) + (k + 1) * 3 + rnn(3 + 4 * H, C) // 2 + lin(C + 2 * H, k) + lin(2 * H, C)
            ),
        ),
    ],
)
@pytest.mark.slow
def test_a_tagger_gives_a_tag_for_each_token(cli, entries, kind, count, marked):
    sections = {"loss": {"losses": [loss(kind)]}, "inputs": {"add_start_end_for_seq": marked}}
    project(*entries, problem="sequence_tagging", **sections)
    assert cli("train", *CONF).status == 0
    assert parameters() == count(classes()) + 2 * D * marked
    assert all(len(text.split()) == len(tags.split()) for text, _, tags in predicted())


@pytest.mark.slow
def test_a_regressor_keeps_its_sigmoid(cli):
    table = pd.DataFrame({"q_text": ["up", "down"] * 30, "label": [7, -7] * 30})
    last = output("pq", hidden_dim=1, activation="Sigmoid", last_hidden_activation=True)
    project(SIMPLE[0], last, problem="regression", table=table, loss={"losses": [loss("BCELoss")]})
    assert cli("train", *CONF, "--learning_rate", 0.3, "--max_epoch", 5).status == 0
    assert parameters() == lin(D, 1) + 2
    assert np.ptp(values := [float(row[-1]) for row in predicted()]) > 0.5
    assert 0 <= min(values) <= max(values) <= 1


@pytest.mark.slow
def test_mrc_learns_from_offsets(cli):
    entries = [
        block("asked", "LinearAttention", "q"),
        block("alike", "MatchAttention", "passage q"),
        block("both", "Combination", "passage alike", operations=["origin"]),
        block("read", "BiLSTM", "both", hidden_dim=16),
        *(output("read asked", "BilinearAttention", name) for name in ("start", "end")),
    ]
    losses = [loss(inputs=f"{name} {name}_label") for name in ("start", "end")]
    sections = {"loss": {"losses": losses, "weights": [0.5, 0.5]}, "metrics": ["F1", "mrc_em"]}
    project(
        *entries, problem="mrc", rows=180, training_params={"max_lengths": {"q": 9}}, **sections
    )
    result = cli("train", *CONF, "--max_epoch", 25)
    assert float(result.err.rpartition("test mrc_f1: ")[2].partition(";")[0]) > 60
    assert parameters() == D + lin(D, D) + rnn(2 * D, 16) + 2 * lin(D, 32)
    assert all(row[-1] and row[-1] in row[1] for row in predicted())
