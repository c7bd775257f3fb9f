"""Give a fitted model what it needs to tell novel rows."""

from dataclasses import replace

import numpy as np

from learningmachine.data.arrays import Array
from learningmachine.data.examples import evaluation_order
from learningmachine.pipeline.corpus import input_keys
from learningmachine.pipeline.model import Model, abstains
from learningmachine.pipeline.novelty import (
    FEWEST_HELD_OUT,
    KnownWords,
    Novelty,
    Signs,
    centroids_of,
)
from learningmachine.pipeline.processor import EMBEDDING
from learningmachine.pipeline.scores import calibrate, score
from learningmachine.problems.classification import Classification
from learningmachine.problems.labels import softmax
from learningmachine.storage import model_folder
from learningmachine.training.fit import Fit
from learningmachine.training.preparation import Prepared

_MOST_EXAMPLES, _MOST_POSITIONS = 8192, 500_000
_POSITIONS_OF_AN_ENCODER = 30_000
_ONE_IN = 5


def with_novelty(fit: Fit, data: Prepared) -> Fit:
    """It needs rows that the weights never saw. The stored model gains it too."""
    model, sample = fit.model, fit.valid.sample
    if fit.metrics.get("validated_on") == "train" or not sample:
        return fit
    held = [np.ones(len(rows), bool) for rows, _ in sample]
    words: Array | None = None
    vectors: Array | None = None
    if not data.holds_out:  # the answers are out of fold, but the outline must leave rows out too
        held = [input_keys(rows) % _ONE_IN == 0 for rows, _ in sample]
        known, parts = KnownWords(), []
        for (rows, answered), own in zip(sample, held, strict=True):
            known.add(rows[others := np.flatnonzero(~own)])
            parts.append(model.outline_vectors(answered.decoded, others))
        words, vectors = known.bits, _joined(parts)
    elif not model.config.retrieves:  # whose search tells how near a row is
        words, vectors = (
            data.known_words,
            _training_vectors(model, data, EMBEDDING in sample[0][1].decoded),
        )
    if sum(own.sum() for own in held) < FEWEST_HELD_OUT:
        return fit
    centroids = None if vectors is None or not len(vectors) else centroids_of(vectors)
    outline = Novelty(words, centroids, Signs(None, None))
    signs = [
        replace(model, novelty=outline).signs(rows, answered.decoded, np.flatnonzero(own))
        for (rows, answered), own in zip(sample, held, strict=True)
        if own.any()
    ]
    novelty = outline.beside(Signs(*(_joined(list(own)) for own in zip(*signs, strict=True))))
    fit = fit._replace(model=replace(model, novelty=novelty))
    return _without_novel_answers(fit) if any(map(abstains, model.problems.values())) else fit


def _without_novel_answers(fit: Fit) -> Fit:
    """Novel rows are not accepted, so the threshold and the scores must do without them."""
    model, valid = fit.model, fit.valid
    sample = [
        (rows, own._replace(familiar=model.familiar(rows, own.decoded)))
        for rows, own in valid.sample
    ]
    chunks = [*(own for _, own in sample), *list(valid.chunks)[len(sample) :]]
    valid = replace(valid, chunks=chunks, sample=sample)
    model = replace(model, calibration=calibrate(valid))
    scores = score(valid, model.calibration, keep_nan="loss" in fit.metrics["valid"])
    return fit._replace(model=model, valid=valid, metrics=fit.metrics | {"valid": scores})


def store_novelty(fit: Fit) -> None:
    """Add it to the stored model, with any threshold that it has moved."""
    if fit.model.novelty:
        model_folder.save_novelty(fit.folder, fit.model)
        model_folder.describe(fit.folder, fit.model)


def _training_vectors(model: Model, data: Prepared, has_embedding: bool) -> Array | None:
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
    for batch in evaluation_order(sizes[drawn]):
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
