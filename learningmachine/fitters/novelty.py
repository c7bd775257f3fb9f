"""Fit the novelty detector, which tells rows that are unlike the training rows."""

from collections.abc import Iterable, Iterator
from dataclasses import replace

import numpy as np

from learningmachine.data.arrays import Array
from learningmachine.data.examples import evaluation_order
from learningmachine.data.rows import Rows
from learningmachine.dataset.dataset import Dataset
from learningmachine.dataset.split import TRAIN
from learningmachine.fitters.fit import Fit
from learningmachine.model.calibration import calibrate
from learningmachine.model.model import Model, abstains
from learningmachine.model.novelty import FEWEST_HELD_OUT, KnownWords, Novelty, Signs, fit_centroids
from learningmachine.model.processor import EMBEDDING
from learningmachine.model.scores import Answered
from learningmachine.problems.classification import Classification
from learningmachine.problems.labels import softmax

_MOST_EXAMPLES, _MOST_POSITIONS = 8192, 500_000
_POSITIONS_OF_AN_ENCODER = 30_000


def add_novelty_detector(fit: Fit, dataset: Dataset) -> Fit:
    """Fit the detector of unfamiliar rows, and settle which answers are accepted."""
    if fit.validated_on.is_unseen:
        fit = _fit_detector(fit, dataset)
    if fit.scores and any(map(abstains, fit.model.problems.values())):
        return _reject_novel_answers(fit)
    return fit


def _fit_detector(fit: Fit, dataset: Dataset) -> Fit:
    """Summarise the training rows, and scale distances by rows that the weights never saw."""
    model, words, vectors = fit.model, None, None
    chunks = list(fit.valid.chunks)[: dataset.valid.chunk_count]  # folds may follow held-out rows
    step = -(-len(dataset.valid.sizes) // _MOST_EXAMPLES)
    # Answers that are out of fold will do, but the outline must leave some rows out too.
    is_held_out = dataset.split.folds[dataset.split.roles == TRAIN] == 0

    def validated() -> Iterator[tuple[Rows, Answered, Array]]:
        start = 0
        for answered in chunks:
            rows = answered.rows()
            held = is_held_out[start : start + len(rows)]
            start += len(rows)
            yield rows, answered, np.ones(len(rows), bool) if dataset.holds_out else held

    if not dataset.holds_out:
        known, parts = KnownWords(), []
        for rows, answered, held in validated():
            others = np.flatnonzero(~held)
            known.add(rows[others])
            parts.append(model.novelty_vectors(answered.decoded, others[::step]))
        words, vectors = known.bits, _concatenate(parts)
    elif not dataset.plan.retrieves:  # whose search tells how near a row is
        has_embedding = EMBEDDING in chunks[0].decoded
        words, vectors = dataset.known_words, _training_vectors(model, dataset, has_embedding)
    centroids = None if vectors is None or not len(vectors) else fit_centroids(vectors)
    outline = Novelty(words, centroids, Signs(None, None))
    outlined, signs, count = replace(model, novelty=outline), [], 0
    for rows, answered, held in validated():
        if len(sampled := np.flatnonzero(held)[::step]):
            signs.append(outlined.signs(rows, answered.decoded, sampled))
            count += len(sampled)
    if count < FEWEST_HELD_OUT:
        return fit
    novelty = outline.with_held_out(Signs(*map(_concatenate, zip(*signs, strict=True))))
    return replace(fit, model=replace(model, novelty=novelty))


def _reject_novel_answers(fit: Fit) -> Fit:
    """Set the threshold and the scores again, with no answer accepted for a novel row."""
    model, valid = fit.model, fit.valid
    chunks = [c._replace(familiar=model.familiar(c.rows(), c.decoded)) for c in valid.chunks]
    valid = replace(valid, chunks=chunks)
    if model.novelty:
        model = replace(model, calibration=calibrate(valid))
    return replace(fit, model=model, valid=valid, scores=fit.score(valid, model))


def _training_vectors(model: Model, dataset: Dataset, has_embedding: bool) -> Array | None:
    """Return the vectors of a sample of the training rows, if the model gives any."""
    classifiers = [p.name for p in model.problems.values() if isinstance(p, Classification)]
    if not (has_embedding or classifiers):
        return None
    sizes, max_positions = dataset.train.sizes, _MOST_POSITIONS
    layers = (entry for entry in model.config.architecture if entry.layer == "Pretrained")
    if any(entry.options.get("freeze") is not True for entry in layers):
        # With an encoder at work, the sample should cost no more than a validation.
        max_positions = min(_POSITIONS_OF_AN_ENCODER, int(dataset.valid.sizes.sum()))
    drawn = np.random.default_rng(0).permutation(len(sizes))[:_MOST_EXAMPLES]
    drawn = np.sort(drawn[: np.searchsorted(np.cumsum(sizes[drawn]), max_positions) + 1])
    parts = []
    for batch in evaluation_order(sizes[drawn], model.config.training.eval_batch_size):
        outputs = model.predictor.run(dataset.train.batch(drawn[batch]))
        if has_embedding:
            decoded = {EMBEDDING: outputs[EMBEDDING]["vector"]}
        else:
            decoded = {name: softmax(outputs[name]["scores"]) for name in classifiers}
        parts.append(model.novelty_vectors(decoded, np.arange(len(batch))))
    return _concatenate(parts)


def _concatenate(parts: Iterable[Array | None]) -> Array | None:
    arrays = [part for part in parts if part is not None]
    return np.concatenate(arrays) if arrays else None
