"""From encoded data sets to the weights of linear heads."""

from collections.abc import Iterator
from pathlib import Path

import numpy as np

from learningmachine.config.training_section import SolverSection
from learningmachine.data.arrays import Array, Arrays, split_into_blocks
from learningmachine.data.text.ngrams import Matrix, sparse
from learningmachine.dataset.dataset import Dataset
from learningmachine.dataset.encoded_rows import EncodedRows
from learningmachine.errors import located
from learningmachine.events import Listener, ignore
from learningmachine.fitters.linear.conjugate_gradients import Design, Solution, solve
from learningmachine.fitters.linear.few_shot import FewShot
from learningmachine.fitters.linear.label_solver import LabelSolver
from learningmachine.model.linear import Features, LinearHead
from learningmachine.model.plan import Plan
from learningmachine.problems.capabilities import Labelled, classes_of, resolve_class_weights
from learningmachine.problems.multi_label import MultiLabel

_POSITIONS_A_BLOCK = 2**20


def solve_heads(
    plan: Plan,
    data: Dataset,
    sets: list[EncodedRows],
    parts: list[Array],
    events: Listener = ignore,
) -> tuple[list[Arrays], int]:
    """The weights from each part of the labelled sets, and the most iterations that any took."""
    cfg, further = (
        plan.config.training.solver,
        [own for own in (data.labels, data.unlabelled) if own],
    )
    assert cfg
    added = np.ones(sum(len(own.sizes) for own in further), bool)
    sets, parts = [*sets, *further], [np.append(part, added) for part in parts]
    unlabelled = len(data.unlabelled.sizes) if data.unlabelled else 0
    weights: list[Arrays] = [{} for _ in parts]
    iterations = 0
    for head in LinearHead.all_of(plan, data.processor).values():
        solutions = _solved(head, sets, parts, cfg, data.entries[0], unlabelled, events)
        for own, (arrays, taken) in zip(weights, solutions, strict=True):
            own |= arrays
            iterations = max(iterations, taken)
    return weights, iterations


def _solved(
    head: LinearHead,
    sets: list[EncodedRows],
    parts: list[Array],
    cfg: SolverSection,
    scratch: Path,
    unlabelled: int,
    events: Listener,
) -> Iterator[tuple[Arrays, int]]:
    """A head's weights, and the iterations, for each part of the examples.

    The last so many examples are `unlabelled`.
    """
    problem, labels, vectors = head.problem, [], []
    encoder = (
        next(iter(head.encoders), None) if cfg.few_shot and isinstance(problem, Labelled) else None
    )

    def blocks() -> Iterator[Features]:
        for batch in (
            own.batch(block)
            for own in sets
            for block in split_into_blocks(own.sizes + 1, _POSITIONS_A_BLOCK)
        ):
            own = batch.labels[problem.name]
            labels.append((_targets(head, own["gold"]), own["weight"]))
            features = head.features(batch)
            if encoder:
                vectors.append(features.parts[encoder[0]])
            yield features

    with Design(blocks(), head.expansion(), scratch, events) as design:
        targets = sparse().vstack([own for own, _ in labels], "csr")
        weights = np.concatenate([own for _, own in labels])
        if isinstance(problem, Labelled):
            with located(head.node.where()):
                given = np.array(resolve_class_weights(problem, head.node.options["class_weights"]))
            solver = LabelSolver(design, cfg, isinstance(problem, MultiLabel), given)
            if encoder:
                few_shot = FewShot(np.concatenate(vectors), unlabelled)
                solver = solver._replace(few_shot=few_shot, encoder=encoder[1])
            solutions = (solver.solution(targets, weights * part) for part in parts)
        else:
            solutions = (_ridge(design, targets, weights * part, cfg) for part in parts)
        for found in solutions:
            arrays = {head.weight: found.weights, head.bias: found.bias}
            yield {n: np.ascontiguousarray(own) for n, own in arrays.items()}, found.iterations


def _ridge(design: Design, targets: Matrix, weights: Array, cfg: SolverSection) -> Solution:
    return solve(
        design,
        targets,
        cfg.c * weights,
        np.ones(1, np.float32),
        hinge=False,
        tolerance=cfg.tolerance,
        max_iterations=cfg.max_iterations,
    )


def _targets(head: LinearHead, gold: Array) -> Matrix:
    """`[examples, 1]` numbers, or `[examples, labels]` with a 1 where the example has the label."""
    if not (count := len(classes_of(head.problem))):
        return sparse().csr_array(((gold - head.mean) / head.spread).astype(np.float32)[:, None])
    ids = gold.reshape(len(gold), -1)
    places = np.nonzero((ids >= 0) & (ids < count))
    ones = np.ones(len(places[0]), np.float32)
    return sparse().csr_array((ones, (places[0], ids[places])), shape=(len(ids), count)).sign()
