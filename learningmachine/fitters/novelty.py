"""Give a fitted model what it needs to tell novel rows."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from learningmachine.data.arrays import Array
from learningmachine.data.examples import evaluation_order
from learningmachine.data.rows import Rows
from learningmachine.dataset.dataset import Dataset
from learningmachine.dataset.split import TRAIN
from learningmachine.fitters.fit import Fit
from learningmachine.model.model import Model, abstains
from learningmachine.model.novelty import (
    FEWEST_HELD_OUT,
    KnownWords,
    Novelty,
    Signs,
    centroids_of,
)
from learningmachine.model.processor import EMBEDDING
from learningmachine.model.scores import Answered, calibrate
from learningmachine.problems.classification import Classification
from learningmachine.problems.labels import softmax

_MOST_EXAMPLES, _MOST_POSITIONS = 8192, 500_000
_POSITIONS_OF_AN_ENCODER = 30_000


def add_novelty_detector(fit: Fit, dataset: Dataset) -> Fit:
    """Let the model tell unfamiliar rows, and settle which of its answers are accepted."""
    if fit.validated_on.is_unseen:
        fit = _with_detector(fit, dataset)
    if fit.scores and any(map(abstains, fit.model.problems.values())):
        return _without_novel_answers(fit)
    return fit


def _with_detector(fit: Fit, data: Dataset) -> Fit:
    """Outline the training rows, and scale distances by rows that the weights never saw."""
    model, chunks, words, vectors = fit.model, list(fit.valid.chunks), None, None
    step = -(-len(data.valid.sizes) // _MOST_EXAMPLES)
    # Answers that are out of fold will do, but the outline must leave some rows out too.
    is_held_out = data.split.folds[data.split.roles == TRAIN] == 0

    def validated() -> Iterator[tuple[Rows, Answered, Array]]:
        start = 0
        for answered in chunks:
            rows = answered.rows()
            held = is_held_out[start : (start := start + len(rows))]
            yield rows, answered, np.ones(len(rows), bool) if data.holds_out else held

    if not data.holds_out:
        known, parts = KnownWords(), []
        for rows, answered, held in validated():
            known.add(rows[others := np.flatnonzero(~held)])
            parts.append(model.outline_vectors(answered.decoded, others[::step]))
        words, vectors = known.bits, _joined(parts)
    elif not data.plan.retrieves:  # whose search tells how near a row is
        has_embedding = EMBEDDING in chunks[0].decoded
        words, vectors = data.known_words, _training_vectors(model, data, has_embedding)
    centroids = None if vectors is None or not len(vectors) else centroids_of(vectors)
    outline = Novelty(words, centroids, Signs(None, None))
    outlined, signs, count = replace(model, novelty=outline), [], 0
    for rows, answered, held in validated():
        if len(some := np.flatnonzero(held)[::step]):
            signs.append(outlined.signs(rows, answered.decoded, some))
            count += len(some)
    if count < FEWEST_HELD_OUT:
        return fit
    novelty = outline.beside(Signs(*(_joined(list(own)) for own in zip(*signs, strict=True))))
    return replace(fit, model=replace(model, novelty=novelty))


def _without_novel_answers(fit: Fit) -> Fit:
    """Novel rows are not accepted, so the threshold and the scores must do without them."""
    model, valid = fit.model, fit.valid
    chunks = [a._replace(familiar=model.familiar(a.rows(), a.decoded)) for a in valid.chunks]
    valid = replace(valid, chunks=chunks)
    if model.novelty:
        model = replace(model, calibration=calibrate(valid))
    return replace(fit, model=model, valid=valid, scores=fit.score(valid, model))


def _training_vectors(model: Model, data: Dataset, has_embedding: bool) -> Array | None:
    """Those of a sample. With an encoder at work, it costs no more than a validation."""
    classes = [own for own in model.problems.values() if isinstance(own, Classification)]
    if not (has_embedding or classes):
        return None
    sizes, most = data.train.sizes, _MOST_POSITIONS
    layers = (entry for entry in model.config.architecture if entry.layer == "Pretrained")
    if any(entry.options.get("freeze") is not True for entry in layers):
        most = min(_POSITIONS_OF_AN_ENCODER, int(data.valid.sizes.sum()))
    drawn = np.random.default_rng(0).permutation(len(sizes))[:_MOST_EXAMPLES]
    drawn = np.sort(drawn[: np.searchsorted(np.cumsum(sizes[drawn]), most) + 1])
    parts = []
    for batch in evaluation_order(sizes[drawn], model.config.training.eval_batch_size):
        outputs = model.predictor.run(data.train.batch(drawn[batch]))
        decoded = (
            {EMBEDDING: outputs[EMBEDDING]["vector"]}
            if has_embedding
            else {own.name: softmax(outputs[own.name]["scores"]) for own in classes}
        )
        parts.append(model.outline_vectors(decoded, np.arange(len(batch))))
    return _joined(parts)


def _joined(parts: list[Array | None]) -> Array | None:
    arrays = [own for own in parts if own is not None]
    return np.concatenate(arrays) if arrays else None
