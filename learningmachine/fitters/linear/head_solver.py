"""Solve for the weights of a model's linear heads, from encoded rows."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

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
from learningmachine.problems.classification import Classification
from learningmachine.problems.multi_label import MultiLabel

_POSITIONS_A_BLOCK = 2**20


def solve_heads(
    plan: Plan,
    dataset: Dataset,
    sets: list[EncodedRows],
    parts: list[Array],
    events: Listener = ignore,
) -> tuple[list[Arrays], int]:
    """Return the weights for each mask of examples in `parts`, and the most iterations taken."""
    cfg = plan.config.training.solver
    assert cfg
    further = [rows for rows in (dataset.labels, dataset.unlabelled) if rows]
    added = np.ones(sum(len(rows.sizes) for rows in further), bool)
    sets, parts = [*sets, *further], [np.append(part, added) for part in parts]
    unlabelled = len(dataset.unlabelled.sizes) if dataset.unlabelled else 0
    weights: list[Arrays] = [{} for _ in parts]
    iterations = 0
    for head in LinearHead.all_of(plan, dataset.processor).values():
        solutions = _solve_head(head, sets, parts, cfg, dataset.entries[0], unlabelled, events)
        for part_weights, (arrays, taken) in zip(weights, solutions, strict=True):
            part_weights |= arrays
            iterations = max(iterations, taken)
    return weights, iterations


def _solve_head(
    head: LinearHead,
    sets: list[EncodedRows],
    parts: list[Array],
    cfg: SolverSection,
    scratch: Path,
    unlabelled: int,
    events: Listener,
) -> Iterator[tuple[Arrays, int]]:
    """Yield a head's weights and the iterations taken, for each mask of examples in `parts`.

    `unlabelled` counts the examples at the end that have no label.
    """
    problem, labels, vectors = head.problem, [], []
    is_few_shot = cfg.few_shot and isinstance(problem, Labelled)
    encoder = next(iter(head.encoders), None) if is_few_shot else None

    def blocks() -> Iterator[Features]:
        for rows in sets:
            for block in split_into_blocks(rows.sizes + 1, _POSITIONS_A_BLOCK):
                batch = rows.batch(block)
                label = batch.labels[problem.name]
                labels.append((_target_matrix(head, label), label["weight"]))
                features = head.features(batch)
                if encoder:
                    vectors.append(features.parts[encoder[0]])
                yield features

    with Design(blocks(), head.expansion(), scratch, events) as design:
        targets = sparse().vstack([target for target, _ in labels], "csr")
        weights = np.concatenate([weight for _, weight in labels])
        if isinstance(problem, Labelled):
            with located(head.node.where()):
                by_class = resolve_class_weights(problem, head.node.options["class_weights"])
            solver = LabelSolver(design, cfg, isinstance(problem, MultiLabel), np.array(by_class))
            if isinstance(problem, Classification):
                solver = solver._replace(ordered=problem.is_ordered)
            if encoder:
                few_shot = FewShot(np.concatenate(vectors), unlabelled)
                solver = solver._replace(few_shot=few_shot, encoder=encoder[1])
            solutions = (solver.solution(targets, weights * part) for part in parts)
        else:
            solutions = (_solve_ridge(design, targets, weights * part, cfg) for part in parts)
        for solution in solutions:
            matrix, bias = map(np.ascontiguousarray, (solution.weights, solution.bias))
            yield {head.weight: matrix, head.bias: bias}, solution.iterations


def _solve_ridge(design: Design, targets: Matrix, weights: Array, cfg: SolverSection) -> Solution:
    costs, factors = cfg.c * weights, np.ones(1, np.float32)
    limits: dict[str, Any] = {"tolerance": cfg.tolerance, "max_iterations": cfg.max_iterations}
    return solve(
        design,
        targets,
        costs,
        factors,
        hinge=False,
        frequency_penalty=cfg.frequency_penalty,
        **limits,
    )


def _target_matrix(head: LinearHead, labels: Arrays) -> Matrix:
    """Return `[examples, 1]` scaled numbers, or `[examples, labels]` with a 1 for each label.

    Where raters have voted, each label has its share of the votes in place of the 1.
    """
    gold = labels.get("votes", labels["gold"])
    if not (count := len(classes_of(head.problem))):
        return sparse().csr_array(((gold - head.mean) / head.spread).astype(np.float32)[:, None])
    ids = gold.reshape(len(gold), -1)
    places = np.nonzero((ids >= 0) & (ids < count))
    ones = np.ones(len(places[0]), np.float32)
    counts = sparse().csr_array((ones, (places[0], ids[places])), shape=(len(ids), count))
    if "votes" not in labels:
        return counts.sign()
    return sparse().diags_array(1 / counts.sum(axis=1).clip(min=1)) @ counts
