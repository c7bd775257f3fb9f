"""Read a run's data sets, split them, fit the processor, and encode each set into a folder."""

import logging
from collections.abc import Callable, Iterable, Iterator
from itertools import chain
from pathlib import Path

import numpy as np

from learningmachine.config.config import Config
from learningmachine.config.sections import texts_among
from learningmachine.console import log_held_back
from learningmachine.data.arrays import Array
from learningmachine.data.rows import Rows
from learningmachine.data.tables.reading import name_of
from learningmachine.errors import UserError, counted, located
from learningmachine.files import remove
from learningmachine.pipeline import few_shot_rows, indexing
from learningmachine.pipeline.cached_dataset import CachedDataset
from learningmachine.pipeline.corpus import read_labelled, read_train, warn_of_unseen
from learningmachine.pipeline.distillation import unlabelled_rows, with_soft_labels
from learningmachine.pipeline.novelty import KnownWords
from learningmachine.pipeline.processor import Processor
from learningmachine.pipeline.split import held_out, input_keys
from learningmachine.problems.capabilities import Labelled
from learningmachine.storage.model_folder import load_model

log = logging.getLogger(__name__)

Key = tuple[str, ...]
Sets = dict[Key, CachedDataset]
TRAIN, VALID, TEST = ("train",), ("valid",), ("test",)
UNLABELLED, LABELS = ("unlabelled",), ("labels",)

_MOST_REPEATED, _FEWEST_TO_JUDGE = 0.2, 20


def build_sets(
    config: Config,
    unfitted: Processor,
    fit: Callable[[Processor, Iterable[Rows]], Processor],
    folder: Path,
    words: KnownWords,
) -> tuple[Processor, list[tuple[int, Key]]]:
    """The fitted processor, and the number of each set's folder. Train has one even if empty.

    `words` gains those of the training rows.
    """
    data, sources = config.data, config.data.labelled_sets
    unfitted = _with_candidates(config, unfitted) if config.retrieves else unfitted
    keys = list(dict.fromkeys([TRAIN, VALID, TEST, *sources, UNLABELLED, LABELS]))
    sets = {key: CachedDataset(folder / str(number), unfitted) for number, key in enumerate(keys)}
    holding_out = bool(data.train and data.hold_out and not (data.valid or config.only_indexes))
    chunks = _training_rows(config, unfitted, sets, folder, holding_out=holding_out)
    # An index learns nothing from its pairs, so all of them can score it.
    learnt = sets[VALID if config.only_indexes else TRAIN].adding(map(words.add, chunks))
    processor = fit(unfitted, chain(learnt, _further_texts(config, unfitted, sets)))
    if holding_out:
        _warn_of_held_out(processor, sets[VALID])
    for key in [key for key in sources if key != TRAIN]:
        for rows in read_labelled(sources[key], data, processor):
            sets[key].add(rows.table)
    if config.is_few_shot:
        _add_labels(config, processor, sets)
    counts = {key: stored.rows_added for key, stored in sets.items()}
    log.info(
        "%s to train on, %s to validate%s, %s to test.",
        *(counted(counts[TRAIN], "row"), f"{counts[VALID]:,}"),
        *(" (held out of train)" if holding_out else "", f"{counts[TEST]:,}"),
    )
    numbers = [(number, key) for number, key in enumerate(keys) if counts[key] or key == TRAIN]
    for number, _ in numbers:
        CachedDataset(folder / str(number), processor).encode()
    if counts[VALID]:
        sets[TRAIN].drop_rows()
    return processor, numbers


def _training_rows(
    config: Config, unfitted: Processor, sets: Sets, folder: Path, *, holding_out: bool
) -> Iterator[Rows]:
    """Those that are not held out, with what a teacher or a search adds to them."""
    data, teacher, seed = config.data, config.training.teacher, config.training.seed
    if not data.train:
        return iter(())
    chunks = read_train(data, unfitted, taught=bool(teacher))
    if data.fold:
        chunks = _split(chunks, unfitted, seed, folder / "folds", sets[TEST], data.fold)
    if holding_out:
        chunks = _split(chunks, unfitted, seed, folder / "all", sets[VALID], None)
    if config.training.sample < 1:
        chunks = _sampled(chunks, config)
    if teacher:
        chunks = chain(chunks, unlabelled_rows(unfitted, data))
        chunks = with_soft_labels(load_model(teacher.model), unfitted, chunks)
    if (problem := indexing.retrieval_of(unfitted)) and config.takes_steps:
        with log_held_back():  # the next reading says the same
            answers = indexing.right_answers(problem, read_train(data, unfitted))
        chunks = indexing.with_negatives(problem, chunks, answers)
    return chunks


def _with_candidates(config: Config, unfitted: Processor) -> Processor:
    """The answers of held-out rows are candidates too."""
    data, column = config.data, next(iter(config.targets.values())).column
    if data.candidates:
        stored = indexing.read_candidates(data.candidates, data, column)
    else:
        assert data.train
        with log_held_back():  # the next reading says the same
            tables = (rows.table for rows in read_labelled(data.train, data, unfitted))
            stored, _ = indexing.candidates_in(
                tables, column, name_of(data.train), with_others=False
            )
    log.info("%s to search.", counted(len(stored["texts"]), "candidate"))
    return indexing.with_candidates(unfitted, stored)


def _further_texts(config: Config, unfitted: Processor, sets: Sets) -> Iterator[Rows]:
    """Those with no label whose words the featurizers are to know. Train is read by then."""
    if problem := indexing.retrieval_of(unfitted):
        chunks = problem.candidates.in_chunks()
        yield from map(problem.as_rows, chunks if unfitted.readers else [])
    if config.is_few_shot:
        labelled = chain(_rows_of(sets[TRAIN]), _rows_of(sets[VALID]))
        if len(sample := few_shot_rows.unlabelled_sample(unfitted, config.data, labelled)):
            yield from sets[UNLABELLED].adding([sets[UNLABELLED].parse(sample)])
        if len(table := few_shot_rows.label_rows(unfitted)):
            yield sets[LABELS].parse(table)
        elif not (sets[TRAIN].rows_added or len(sample)):
            raise UserError(
                f"{config.where('targets')}: no row is labelled, and the labels' names say nothing."
                ' Describe each under `labels`, as in {1: "a complaint"}.'
            )


def _add_labels(config: Config, processor: Processor, sets: Sets) -> None:
    with located(config.where("targets")):
        few_shot_rows.refuse_blank_labels(processor)
    if len(table := few_shot_rows.label_rows(processor)):
        sets[LABELS].add(table)
    for unlabelled in map(input_keys, _rows_of(sets[UNLABELLED])):
        for key, files in config.data.labelled_sets.items():
            few_shot_rows.warn_of_overlap(unlabelled, _rows_of(sets[key]), name_of(files))


def _rows_of(stored: CachedDataset) -> Iterator[Rows]:
    return map(stored.parse, stored.tables())


def _split(
    chunks: Iterable[Rows],
    unfitted: Processor,
    seed: int,
    scratch: Path,
    held_set: CachedDataset,
    fold: tuple[int, int] | None,
) -> Iterator[Rows]:
    """Add the held-out rows to a set, and yield the others."""
    whole = CachedDataset(scratch, unfitted, whole=True)  # a teacher may read further columns
    picks = held_out(whole.adding(chunks), unfitted, seed, fold)
    keys: list[Array] = []
    for table, held in zip(whole.tables(), picks, strict=True):
        keys.append(input_keys(rows := whole.parse(table)))
        if held.any():
            held_set.add(table.take(np.flatnonzero(held).tolist()))
        if not held.all():
            yield rows[np.flatnonzero(~held)]
    if not fold and texts_among(unfitted.inputs):
        _warn_of_repeats(np.concatenate(keys), np.concatenate(picks))
    remove(scratch)


def _warn_of_repeats(keys: Array, held: Array) -> None:
    """Some texts recur in use too. Where many do, a file was most likely given twice."""
    seen = np.isin(keys[held], keys[~held])
    if len(seen) >= _FEWEST_TO_JUDGE and seen.mean() > _MOST_REPEATED:
        log.warning(
            "%.0f%% of the held-out rows repeat a training row, which flatters the validation"
            " scores and any `min_precision`. Remove the repeats, or name a `data.valid`.",
            100 * seen.mean(),
        )


def _sampled(chunks: Iterable[Rows], config: Config) -> Iterator[Rows]:
    random, count = np.random.default_rng(config.training.seed), 0
    for rows in chunks:
        if len(drawn := np.flatnonzero(random.random(len(rows)) < config.training.sample)):
            count += len(drawn)
            yield rows[drawn]
    if not count:
        raise UserError(f"{config.where('training', 'sample')}: this leaves no row. Raise it.")


def _warn_of_held_out(processor: Processor, held: CachedDataset) -> None:
    if not held.rows_added:
        log.warning(
            "No row can be held out, since each label needs one to train on. Validation uses train."
        )
    for problem in processor.problems.values():
        if isinstance(problem, Labelled):
            unseen = (problem.unseen(held.parse(table)) for table in held.tables())
            warn_of_unseen("The held-out rows", problem, set(chain.from_iterable(unseen)))
