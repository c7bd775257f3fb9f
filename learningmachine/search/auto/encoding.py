"""Time an encoder on this data, and encode a candidate's rows for as long as its time allows."""

import math
import time
from collections.abc import Callable, Sequence
from pathlib import Path

import numpy as np

from learningmachine import user_cache
from learningmachine.config.config import Config
from learningmachine.data.arrays import Array, split_into_blocks
from learningmachine.data.examples import Part, evaluation_order
from learningmachine.data.text.subword_tokenizer import SubwordTokenizer, block_count_of, describe
from learningmachine.dataset.dataset import Dataset
from learningmachine.dataset.encoded_rows import EncodedRows
from learningmachine.dataset.split import TRAIN, UNUSED, sample_tickets
from learningmachine.encoders.encoder import Tap
from learningmachine.encoders.precision import fastest_precision
from learningmachine.network.frozen_layers import device_name, published_encoder, published_layers
from learningmachine.search.auto.costs import Costs, Pace

_SECONDS_TO_TIME, _LONGEST_TIMED, _FIRST_PIECES = 0.25, 128, 750
_MEGAFLOPS_A_SQUARED_WIDTH = 24e-6  # of a block, for each piece
_TRAINING_BESIDE_INT8, _TRAINING_BESIDE_FLOATS = 6.5, 3.5
_FEWEST_PIECES_AT_ONCE, _SLICES = 2000, 24
_FASTEST_WITHOUT_THE_CACHE = 0.7  # as a share of the time that was foreseen


def measure_pace(task: Config, model: str | Path, texts: Sequence[str], words: float) -> Pace:
    """Time an encoder on some `texts` of typical length, which have so many `words` in all."""
    description, device = describe(model), device_name(task)
    depth, precision = block_count_of(description), fastest_precision(description["config"], device)
    encoder = published_encoder(model, description, depth, precision, device)
    encoder.load()
    pieces = SubwordTokenizer(description).of_texts(texts)
    length = int(np.clip(np.median(pieces.lengths), 2, min(_LONGEST_TIMED, description["limit"])))
    random, count, seconds = np.random.default_rng(0), math.ceil(_FIRST_PIECES / length / 2), 0.0
    with user_cache.bypassed():
        for _ in range(10):  # a GPU needs large batches, and a tiny model is never slow
            if seconds > _SECONDS_TO_TIME:
                break
            count *= 2
            ids = random.choice(
                np.append(pieces.values, description["unknown"]), (count, length)
            ).astype(np.int64)
            began = time.perf_counter()
            encoder.encode(ids, np.zeros_like(ids), np.full(count, length), [Tap(depth, "mean")])
            seconds = time.perf_counter() - began
    megaflops = _MEGAFLOPS_A_SQUARED_WIDTH * encoder.width**2 * depth * count * length
    training = _TRAINING_BESIDE_INT8 if precision == "int8" else _TRAINING_BESIDE_FLOATS
    return Pace(megaflops / seconds, (len(pieces.values) + len(texts)) / words, training)


def encode_ahead(
    dataset: Dataset, costs: Costs, ends_at: float, kept: Sequence[int]
) -> tuple[float, Costs]:
    """Fill the cache with what the frozen blocks give, until only the time to learn is left.

    The training rows go in the order in which `training.sample` takes them, so wherever this
    stops, a sample is ready.

    Args:
        dataset: The candidate's rows.
        costs: What the candidate was foreseen to cost.
        ends_at: When it must have been tested, by `time.monotonic`.
        kept: Further blocks, whose output for each piece a later candidate will need.

    Returns:
        The share of the training rows to learn from, and the costs at the pace that was met.
    """
    survey, share = costs.survey, dataset.plan.config.training.sample
    encode, bytes_a_piece = _encoding_of(dataset, kept)
    tickets = _tickets_of(dataset)
    order = np.argsort(tickets, kind="stable")
    pieces_a_word = dataset.train.sizes.sum() / (share * survey.train)
    slices = [(dataset.valid, part) for part in _slices(dataset.valid.sizes)]
    slices += [(dataset.train, order[part]) for part in _slices(dataset.train.sizes[order])]
    began, pieces, reached, met = time.monotonic(), 0, 0.0, costs
    for rows, indices in slices:
        further = min(share, tickets[indices[-1]] + 1e-9) if rows is dataset.train else 0.0
        a_word = (
            met.seconds_a_frozen_word or (time.monotonic() - began) / max(pieces, 1) * pieces_a_word
        )
        left = ends_at - time.monotonic() - a_word * rows.sizes[indices].sum() / pieces_a_word
        if reached and left < met.after_encoding(further):
            return reached, met
        if pieces * bytes_a_piece > user_cache.most_bytes() / 2:  # or it would drop its first rows
            more = max(0.0, left - met.after_encoding(share)) / (a_word * survey.train)
            return min(share, max(reached + more, costs.least_share)), met
        encode(rows, indices)
        pieces, reached = pieces + rows.sizes[indices].sum(), further
        if foreseen := costs.seconds_a_frozen_word * pieces / pieces_a_word:
            slowdown = (time.monotonic() - began) / foreseen
            met = costs.slowed_by(slowdown) if slowdown > _FASTEST_WITHOUT_THE_CACHE else costs
    return share, met


def _encoding_of(
    dataset: Dataset, kept: Sequence[int]
) -> tuple[Callable[[EncodedRows, Array], None], int]:
    """Return a function that puts examples into the cache, and the bytes that a piece takes."""
    layers = published_layers(dataset.plan, dataset.processor)
    readers = {n.id: layers[n.owner] for n in dataset.plan.nodes if n.owner in layers}
    taps = {
        name: list(dict.fromkeys([*layer.taps, *(Tap(block, "pieces") for block in kept)]))
        for name, layer in readers.items()
    }

    def encode(rows: EncodedRows, indices: Array) -> None:
        for name, layer in readers.items():
            examples = rows.take(indices).only(Part("inputs", name))
            for batch in evaluation_order(examples.sizes):
                arrays = examples.batch(batch).inputs[name]
                lengths = arrays["attended"].sum(axis=1)
                layer.encoder.encode(arrays["ids"], arrays["types"], lengths, taps[name])

    sizes = (layer.encoder.bytes_a_piece(tap) for n, layer in readers.items() for tap in taps[n])
    return encode, sum(sizes)


def _tickets_of(dataset: Dataset) -> Array:
    """Return for each training example the share above which a sample has it."""
    roles, rows = dataset.split.roles, dataset.train.row_numbers
    drawn = roles[np.isin(roles, [TRAIN, UNUSED])]
    tickets = sample_tickets(len(drawn), dataset.plan.config.training.seed)[drawn == TRAIN]
    return np.append(tickets, 0)[rows.clip(max=len(tickets))]  # a teacher's rows are in any sample


def _slices(sizes: Array) -> list[Array]:
    return split_into_blocks(sizes, max(_FEWEST_PIECES_AT_ONCE, int(sizes.sum()) // _SLICES))
