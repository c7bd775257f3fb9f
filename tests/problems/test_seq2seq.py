import itertools

import numpy as np
import pandas as pd
import pytest
import torch

from learningmachine import LearningMachine, UserError
from learningmachine.problems.beam_search import beam_search
from learningmachine.problems.labels import softmax
from tests.support import config_for, sample, trained, write

END, WORDS = 0, [2, 3, 4]


def next_scores(example, prefix):
    """A language model in which each prefix has its own probabilities."""
    return np.log(
        softmax(np.random.default_rng([example, prefix]).normal(size=5) - [1, 0, 0, 0, 0])
    )


def step(state):
    prefixes = state["prefix"] * 5 + state["token"]
    return {
        "prefix": prefixes,
        "log_probabilities": np.stack(list(map(next_scores, state["example"], prefixes))),
    }


def score_by_hand(example, tokens):
    total, prefix = 0, 0
    for token in [*tokens, END]:
        total, prefix = total + next_scores(example, prefix)[token], prefix * 5 + token
    return total


def search(limits, beam_size, penalty=0.0):
    state = {"example": np.arange(len(limits)), "prefix": np.zeros(len(limits), dtype=int)}
    sequences, scores = beam_search(state, step, np.array(limits), beam_size, penalty)
    return [tuple(tokens) for tokens in sequences], scores


@pytest.mark.parametrize("penalty", [0.0, 1.0])
def test_a_wide_beam_finds_the_best_of_all_sequences(penalty):
    limits = [3, 1, 2, 3, 3, 3]
    for example, (found, score) in enumerate(zip(*search(limits, 64, penalty), strict=True)):
        every = (
            s for size in range(limits[example] + 1) for s in itertools.product(WORDS, repeat=size)
        )
        assert found == max(
            every, key=lambda s: score_by_hand(example, s) / (len(s) + 1) ** penalty
        )
        assert score == pytest.approx(score_by_hand(example, found))


def test_one_beam_is_greedy():
    for example, found in enumerate(search([6] * 8, 1)[0]):
        tokens, prefix = [], 0
        while len(tokens) < 6 and (
            token := max([END, *WORDS], key=next_scores(example, prefix).__getitem__)
        ):
            tokens, prefix = [*tokens, token], prefix * 5 + token
        assert found == tuple(tokens)


@pytest.mark.parametrize("kind", ["LSTM", "GRU", "transformer"])
@pytest.mark.slow
def test_searching_step_by_step_scores_as_training_does(kind):
    architecture = [
        {"layer": "Embedding", "dim": 32},
        {"layer": "Decoder", "kind": kind, "hidden_dim": 32, "copy": True},
    ]
    machine = trained(
        "seq2seq",
        architecture=architecture,
        metrics=["perplexity"],
        epochs=4,
        rows=150,
        training={"optimizer": {"lr": 0.01}},
    )
    rows = machine.predict(sample("seq2seq").head(8), beam_size=3)
    tokens = sum(len(text.split()) + 1 for text in rows["prediction"])
    perplexity = machine.evaluate(rows.assign(iso=rows["prediction"]), keep_seen=True)["perplexity"]
    assert np.log(perplexity) == pytest.approx(-np.log(rows["confidence"]).sum() / tokens, abs=1e-3)


@pytest.mark.slow
def test_it_copies_words_that_training_never_saw():
    rows = pd.DataFrame(
        [(f"greet n{n} now", f"hello n{n}") for n in range(200)], columns=["date", "iso"]
    )
    machine = trained(
        "seq2seq",
        data={"train": write("a.tsv", rows)},
        target={"column": "iso", "min_count": 2},
        epochs=6,
    )
    assert machine.predict([{"date": "greet Zoë now"}])["prediction"][0] == "hello Zoë"


@pytest.mark.slow
def test_characters_and_the_length_limit():
    target = {"column": "iso", "tokenizer": "characters", "max_output_length": 4}
    predictions = trained("seq2seq", target=target, epochs=2, metrics=["perplexity"]).predict(
        sample("seq2seq").head()
    )
    assert predictions["prediction"].str.fullmatch("20..").all()


@pytest.mark.slow
def test_alignments_draw_the_attention():
    rows = pd.DataFrame({"date": ["a b c d"] * 64, "iso": "x y", "links": "3-0 1-1"})
    config = config_for(
        "seq2seq",
        data={"train": write("a.tsv", rows)},
        target={"column": "iso", "alignments": "links"},
        epochs=15,
        metrics=["perplexity"],
    )
    machine, weights = LearningMachine(config), []
    machine.train()

    def note(module, _, output):
        if type(module).__name__ == "RecurrentDecoder":
            weights.append(output[1])

    with torch.nn.modules.module.register_module_forward_hook(note):
        assert machine.predict([{"date": "a b c d"}])["prediction"][0] == "x y"
    assert min(weights[0][0, 0, 3], weights[1][0, 0, 1]) > 0.9
    with pytest.raises(UserError, match='"4-0" does not link one of the source\'s 4 tokens'):
        machine.evaluate(rows.assign(links="4-0"))
