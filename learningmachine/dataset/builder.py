"""Read a run's data sets, split them, fit the processor, and encode each set into a folder."""

import logging
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, replace
from itertools import chain
from pathlib import Path
from typing import Literal

import numpy as np

from learningmachine.config.config import Config
from learningmachine.console import log_held_back
from learningmachine.data.arrays import Array
from learningmachine.data.row_keys import NO_KEY, column_keys, input_keys, linked_groups
from learningmachine.data.rows import Rows
from learningmachine.data.tables.reader import name_of
from learningmachine.dataset import few_shot_rows
from learningmachine.dataset import split as roles
from learningmachine.dataset.distillation import load_teacher, unlabelled_rows, with_soft_labels
from learningmachine.dataset.encoded_rows import EncodedRows
from learningmachine.dataset.old_split import old_roles
from learningmachine.dataset.split import Split, SplitKeys
from learningmachine.errors import UserError, counted, listed, located
from learningmachine.files import remove
from learningmachine.model import retrieval_index
from learningmachine.model.corpus import link_keys, read_labelled, read_train, warn_of_unseen
from learningmachine.model.fitter_choice import choose_fitter
from learningmachine.model.novelty import KnownWords
from learningmachine.model.plan import Plan
from learningmachine.model.processor import Processor
from learningmachine.model.seen_rows import SeenRows, unseen_rows
from learningmachine.problems.capabilities import Labelled
from learningmachine.problems.classes.threshold import require_enough_positives
from learningmachine.problems.classification import Classification

log = logging.getLogger(__name__)

Key = tuple[str, ...]
Sets = dict[Key, EncodedRows]
TRAIN, VALID, TEST = ("train",), ("valid",), ("test",)
UNLABELLED, LABELS = ("unlabelled",), ("labels",)

OLD_SPLIT: Literal["old"] = "old"
"""Stands for the split of a checkpoint from before splits were stored."""
KeptSplit = Split | Literal["old"] | None
"""The split of an earlier run or of another member, if the same rows must be held out."""


@dataclass(frozen=True)
class Precedents:
    """What constrains a run's split: the rows of its `init_from` model, and any split to keep."""

    earlier_rows: SeenRows
    split: KeptSplit = None


def build_sets(
    plan: Plan,
    unfitted: Processor,
    fit: Callable[[Processor, Iterable[Rows]], Processor],
    folder: Path,
    words: KnownWords,
    precedents: Precedents,
) -> tuple[Processor, Split, list[tuple[int, Key]]]:
    """Encode the sets. Return the fitted processor, the split, and each set's folder number.

    Train has a folder even if it is empty. The training rows' words are added to `words`.
    """
    config, fitter = plan.config, plan.fitter
    data, sources = config.data, config.data.labelled_sets
    unfitted = with_candidates_of(config, unfitted) if plan.retrieves else unfitted
    keys = list(dict.fromkeys([TRAIN, VALID, TEST, *sources, UNLABELLED, LABELS]))
    sets = {key: EncodedRows(folder / str(number), unfitted) for number, key in enumerate(keys)}
    whole = EncodedRows(folder / "all", unfitted, whole=True)  # a teacher may read any column
    split, seen, groups = _read_and_split(plan, unfitted, whole, precedents)
    fold = EncodedRows(folder / "fold", unfitted)
    labelled = _training_rows(whole, split, sets[VALID], fold)
    chunks = _add_teaching_signals(labelled, plan, unfitted, [sets[VALID], fold])
    # An index learns nothing from its pairs, so all of them can score it.
    learnt = sets[TRAIN if fitter.learns_rows else VALID].adding(map(words.add, chunks))
    processor = fit(unfitted, chain(learnt, _unlabelled_texts(plan, unfitted, sets, fold)))
    processor = replace(processor, seen=seen.after_refit() if fitter.refits else seen)
    if _holds_out(plan):
        _warn_of_held_out(processor, sets[VALID])
    scored = {
        key: _warn_of_shared_groups(read_labelled(files, data, processor), groups, config)
        for key, files in sources.items()
    }
    if data.fold:
        scored[TEST] = _rows_of(fold)
    for key in [key for key in scored if key != TRAIN]:
        _store_unseen_rows(scored[key], sets[key], key, config, seen)
    for scratch in ("all", "fold"):
        remove(folder / scratch)
    if fitter.few_shot:
        _store_label_rows(config, processor, sets)
    in_folds = split.folds.any() and (fitter.adds_folds or not sets[VALID].rows_added)
    _check_recalls(config, processor, [sets[VALID], *([sets[TRAIN]] if in_folds else [])])
    counts = {key: stored.rows_added for key, stored in sets.items()}
    log.info("%s", _describe_sizes(plan, counts, split))
    numbers = [(number, key) for number, key in enumerate(keys) if counts[key] or key == TRAIN]
    for number, _ in numbers:
        EncodedRows(folder / str(number), processor).encode()
    if counts[VALID] and not fitter.adds_folds:
        sets[TRAIN].drop_rows()
    return processor, split, numbers


def _holds_out(plan: Plan) -> bool:
    """Return whether the validation rows are taken out of `data.train`."""
    data = plan.config.data
    return bool(data.train and data.hold_out and not data.valid and plan.fitter.learns_rows)


def _read_and_split(
    plan: Plan, unfitted: Processor, whole: EncodedRows, precedents: Precedents
) -> tuple[Split, SeenRows, Array]:
    """Read `data.train` into `whole`. Return its split, its seen rows and its group keys."""
    config = plan.config
    data, training, earlier = config.data, config.training, precedents.earlier_rows
    if not data.train:
        return Split(*(np.empty(0, np.uint8) for _ in range(3))), earlier, np.empty(0, np.int64)
    chunks = read_train(data, unfitted, taught=bool(training.teacher))
    keys = SplitKeys.of(whole.adding(_require_group_columns(chunks, config)), unfitted)
    split = Split.of(keys)
    if precedents.split == OLD_SPLIT:
        split = replace(split, roles=old_roles(_rows_of(whole), unfitted, config))
    elif isinstance(precedents.split, Split):
        with located(name_of(data.train)):
            split = split.with_roles_of(precedents.split)
    else:
        if data.fold:
            split = split.with_test_fold(keys.strata, training.seed, data.fold)
        if _holds_out(plan):
            split = split.with_hold_out(keys, training.seed, earlier)
    if training.sample < 1:
        split = split.with_sample(training.sample, training.seed)
        if roles.TRAIN not in split.roles:
            raise UserError(f"{config.where('training', 'sample')}: this leaves no row. Raise it.")
    if plan.fitter.folds:
        split = split.with_folds(keys.strata, training.seed, plan.fitter.folds)
    groups = np.setdiff1d(keys.links[:, 1 : 1 + len(data.group_columns)], NO_KEY)
    if not plan.fitter.learns_rows:
        return split, earlier, groups[:0]
    # Rows that a sample passes over count too, so that all members are scored on the same rows.
    learnt = keys.copies[np.isin(split.roles, [roles.TRAIN, roles.UNUSED])]
    held_out = keys.copies[split.roles == roles.VALID]
    return split, earlier | SeenRows.of(learnt, held_out), groups


def _require_group_columns(chunks: Iterable[Rows], config: Config) -> Iterator[Rows]:
    """Pass the rows on, and at their end refuse a `group_by` that none of them has."""
    missing = config.data.group_columns
    for rows in chunks:
        missing = [column for column in missing if not rows.table.has(column)]
        yield rows
    for column in missing:
        with located(config.where("data", "group_by")):
            rows.table.cells(column)


def _training_rows(
    whole: EncodedRows, split: Split, valid: EncodedRows, test: EncodedRows
) -> Iterator[Rows]:
    """Yield the rows to learn from, and add the others to their sets."""
    start = 0
    for table in whole.tables():
        row_roles = split.roles[start : start + len(table)]
        start += len(table)
        for role, stored in ((roles.VALID, valid), (roles.TEST, test)):
            if len(places := np.flatnonzero(row_roles == role)):
                stored.add(table.take(places.tolist()))
        if len(places := np.flatnonzero(row_roles == roles.TRAIN)):
            yield whole.parse(table if len(places) == len(table) else table.take(places.tolist()))


def _add_teaching_signals(
    chunks: Iterable[Rows], plan: Plan, unfitted: Processor, held_out: list[EncodedRows]
) -> Iterable[Rows]:
    """Add a teacher's answers and its further rows, or the negatives that retrieval learns from."""
    config = plan.config
    data, teacher = config.data, config.training.teacher
    if not data.train:
        return chunks
    if teacher:
        chunks = chain(chunks, _unscored_unlabelled_rows(config, unfitted, held_out))
        chunks = with_soft_labels(load_teacher(config), unfitted, chunks)
    if (problem := retrieval_index.retrieval_of(unfitted)) and plan.fitter.learns_rows:
        with log_held_back():  # the first reading has said the same
            answers = retrieval_index.right_answers(problem, read_train(data, unfitted))
        chunks = retrieval_index.with_negatives(problem, chunks, answers)
    return chunks


def _unscored_unlabelled_rows(
    config: Config, unfitted: Processor, held_out: list[EncodedRows]
) -> Iterator[Rows]:
    """Yield the rows of `data.unlabelled` that share no inputs and no group with a scored row."""

    def keys_of(rows: Rows) -> Array:
        columns = filter(rows.table.has, config.data.group_columns)
        return np.stack([input_keys(rows), *(column_keys(rows, column) for column in columns)])

    scored = [keys_of(rows).ravel() for rows in _scored_inputs(config, unfitted, held_out)]
    keys: Array = np.setdiff1d(np.concatenate([np.empty(0, np.int64), *scored]), NO_KEY)
    for rows in unlabelled_rows(unfitted, config.data):
        rows = rows.without(np.flatnonzero(np.isin(keys_of(rows), keys).any(axis=0)).tolist())
        if len(rows):
            yield rows


def _scored_inputs(
    config: Config, unfitted: Processor, held_out: list[EncodedRows]
) -> Iterator[Rows]:
    """Yield all rows that will score the model, if it has unlabelled rows to keep them out of."""
    data = config.data
    if not data.unlabelled:
        return
    yield from chain.from_iterable(map(_rows_of, held_out))
    sources = [files for key, files in data.labelled_sets.items() if key != TRAIN]
    for files in (*sources, *config.unscored_sets):
        with log_held_back():  # the next reading says the same
            chunks = list(read_labelled(files, data, unfitted))
        yield from chunks


def _warn_of_shared_groups(chunks: Iterable[Rows], groups: Array, config: Config) -> Iterator[Rows]:
    """Pass a scored file's rows on, and at its end count those whose group train has too."""
    shared = 0
    for rows in chunks:
        columns = filter(rows.table.has, config.data.group_columns)
        shared += np.any([np.isin(column_keys(rows, c), groups) for c in columns], axis=0).sum()
        yield rows
    if shared:
        log.warning(
            "%s: %s the same %s as a training row, so its scores may be too high for new ones."
            " Split the files by that column, or let training hold rows out.",
            *(rows.table.source, f"{shared:,} of its rows have", listed(config.data.group_columns)),
        )


def _store_unseen_rows(
    chunks: Iterable[Rows], stored: EncodedRows, key: Key, config: Config, seen: SeenRows
) -> None:
    """Store the rows of a scored set, less the copies of rows that the weights will learn."""
    if key != VALID and any(choose_fitter(member).refits for member in config.members):
        seen = seen.after_refit()
    source = name_of(config.data.labelled_sets.get(key) or config.data.train or [])
    seen = SeenRows() if config.data.keep_seen else seen
    for rows in unseen_rows(chunks, seen, source, may_be_none=True):
        stored.add(rows.table)
    if not stored.rows_added:
        log.warning(
            "%s: every row is a copy of a training row, so none is left to %s.",
            *(source, "validate on" if key == VALID else "score"),
        )


def _check_recalls(config: Config, processor: Processor, validating: list[EncodedRows]) -> None:
    """Refuse a `min_recall` that the rows which will validate cannot back, before any training."""
    for name, problem in processor.problems.items():
        if not (isinstance(problem, Classification) and problem.min_recall):
            continue
        positive, links, is_positive = problem.class_id(None), [], []
        for rows in chain.from_iterable(map(_rows_of, validating)):
            links.append(link_keys(rows, processor))
            is_positive.append(problem.gold(rows) == positive)
        groups = np.empty(0, int)
        if links:
            groups = linked_groups(np.concatenate(links))[np.concatenate(is_positive)]
        advice = ""
        if config.data.valid:
            advice = " for `data.valid`"
        elif len(validating) == 1:
            advice = (
                ", or name a `data.valid` that has enough, or train only `template: ngram_linear`"
                " with `training.solver.out_of_fold: true`, which lets all rows validate"
            )
        with located(config.where("targets", name, "min_recall")):
            label = problem.labels.names[positive]
            require_enough_positives(groups, problem.min_recall, label, advice)


def _describe_sizes(plan: Plan, counts: dict[Key, int], split: Split) -> str:
    parts = [f"{counted(counts[TRAIN], 'row')} to train on"]
    if counts[VALID]:
        origin = " (held out of train)" if _holds_out(plan) else ""
        parts.append(f"{counts[VALID]:,} to validate{origin}")
        if plan.fitter.adds_folds and split.folds.any():
            parts[-1] += f" beside {split.folds.max() + 1} folds of the others"
    elif split.folds.any():
        parts.append(f"validated in {split.folds.max() + 1} folds")
    else:
        parts.append("none to validate")
    return ", ".join([*parts, f"{counts[TEST]:,} to test."])


def with_candidates_of(config: Config, unfitted: Processor) -> Processor:
    """Give a retrieval processor its candidates: `data.candidates`, or all answers in train."""
    data, column = config.data, next(iter(config.targets.values())).column
    if data.candidates:
        stored = retrieval_index.read_candidates(data.candidates, data, column)
    else:
        assert data.train
        with log_held_back():  # the next reading says the same
            tables = (rows.table for rows in read_labelled(data.train, data, unfitted))
            stored, _ = retrieval_index.collect_candidates(
                tables, column, name_of(data.train), with_others=False
            )
    log.info(
        "%s to search. The model stores them in full, so share it only with those who may read"
        " them.",
        counted(len(stored["texts"]), "candidate"),
    )
    return retrieval_index.with_candidates(unfitted, stored)


def _unlabelled_texts(
    plan: Plan, unfitted: Processor, sets: Sets, fold: EncodedRows
) -> Iterator[Rows]:
    """Yield the unlabelled texts that the featurizers also learn. Train must be read first."""
    config = plan.config
    if (problem := retrieval_index.retrieval_of(unfitted)) and unfitted.readers:
        yield from map(problem.as_rows, problem.candidates.in_chunks())
    if plan.fitter.few_shot:
        pool = _unscored_unlabelled_rows(config, unfitted, [sets[VALID], fold])
        sample = few_shot_rows.unlabelled_sample(unfitted, config.data, pool, _rows_of(sets[TRAIN]))
        if len(sample):
            yield from sets[UNLABELLED].adding([sets[UNLABELLED].parse(sample)])
        if len(table := few_shot_rows.label_rows(unfitted)):
            yield sets[LABELS].parse(table)
        elif not (sets[TRAIN].rows_added or len(sample)):
            raise UserError(
                f"{config.where('targets')}: no row is labelled, and the labels' names say nothing."
                ' Describe each under `labels`, as in {1: "a complaint"}.'
            )


def _store_label_rows(config: Config, processor: Processor, sets: Sets) -> None:
    with located(config.where("targets")):
        few_shot_rows.refuse_blank_labels(processor)
    if len(table := few_shot_rows.label_rows(processor)):
        sets[LABELS].add(table)


def _rows_of(stored: EncodedRows) -> Iterator[Rows]:
    return map(stored.parse, stored.tables())


def _warn_of_held_out(processor: Processor, held: EncodedRows) -> None:
    """Warn if no row could be held out, or if the held-out rows have labels that train lacks."""
    if not held.rows_added:
        log.warning(
            "No row can be held out. Each label needs a text or a group to train on, and what an"
            " earlier model has learnt cannot validate. Add rows, or name a `data.valid`."
        )
    for problem in processor.problems.values():
        if isinstance(problem, Labelled):
            unseen = (problem.unseen(held.parse(table)) for table in held.tables())
            warn_of_unseen("The held-out rows", problem, set(chain.from_iterable(unseen)))
