"""Everything that is read and checked before the first step."""

import json
import logging
from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass, replace
from itertools import chain
from pathlib import Path
from typing import Any

import numpy as np
import safetensors.numpy

import learningmachine.data
import learningmachine.pipeline
import learningmachine.problems
from learningmachine.config.config import Config, as_plain
from learningmachine.config.description import find_model
from learningmachine.config.sections import Files
from learningmachine.console import log_held_back
from learningmachine.data.rows import Rows
from learningmachine.data.tables.reading import files_of, name_of
from learningmachine.data.tables.table import Table
from learningmachine.errors import UserError, counted, import_extra, located
from learningmachine.files import digest_of, remove
from learningmachine.pipeline.cached_dataset import CachedDataset
from learningmachine.pipeline.corpus import held_out, read_labelled, warn_of_unseen
from learningmachine.pipeline.distillation import taught_by, unlabelled_rows, with_soft_labels
from learningmachine.pipeline.plan import Plan
from learningmachine.pipeline.processor import Processor, States
from learningmachine.problems.capabilities import Calibrated, Labelled
from learningmachine.problems.metrics.metric import metrics_of
from learningmachine.storage.cache import cached
from learningmachine.storage.model_folder import (
    files_in,
    load_model,
    load_processor,
    save_arrays,
)
from learningmachine.storage.run_folder import RunFolder

log = logging.getLogger(__name__)

Key = tuple[str, ...]
TRAIN, VALID, TEST = ("train",), ("valid",), ("test",)
UNLABELLED, TEACHER = ("unlabelled",), ("teacher",)

_FINDINGS, _VECTORS = "findings.json", "vectors.safetensors"


@dataclass(frozen=True)
class Setup:
    """What is known before a row is read: a plan whose shapes fit, and each data set's hash."""

    plan: Plan
    unfitted: Processor
    earlier: Processor | None
    """That of the model which training starts from."""
    digests: dict[Key, str]
    settled: States
    """Those of the featurizers of a run that is resumed."""


@dataclass(frozen=True)
class Prepared:
    """The fitted processor and the encoded data. With no rows held out, `valid` is `train`."""

    processor: Processor
    entries: list[Path]
    train: CachedDataset
    valid: CachedDataset
    test: CachedDataset | None
    monitored: dict[str, CachedDataset]

    @property
    def holds_out(self) -> bool:
        """Whether the weights never see the validation rows."""
        return self.valid is not self.train

    @property
    def sets(self) -> list[CachedDataset]:
        """Each set, once."""
        sets = [self.train, self.valid, self.test, *self.monitored.values()]
        return list(dict.fromkeys(stored for stored in sets if stored))


def check_before_reading(plan: Plan) -> None:
    """Refuse metrics that there are not, and files that are missing."""
    config = plan.config
    for problem in plan.problems.values():
        metrics_of(problem)
    if config.data.train is None:
        raise UserError(f'{config.where("data")}: add the key "train", the file to learn from.')
    if config.data.unlabelled and not (config.training.teacher or config.auto):
        raise UserError(
            f"{config.where('data', 'unlabelled')}: only a teacher can label these rows. Use the"
            " command `distill`, or remove this key."
        )
    for key, source in _sources(config).items():
        for path in files_of(source):
            if not path.is_file() and not path.is_dir():
                raise UserError(
                    f"{config.where('data', *key)}: there is no file {path}."
                    " A path in a config starts from the config's folder."
                )


def set_up(plan: Plan, tokenizers: States | None = None, settled: States | None = None) -> Setup:
    """Check all else that needs no row. The other arguments are those of a resumed run."""
    config, cfg = plan.config, plan.config.training
    if cfg.tensorboard:
        with located(config.where("training", "tensorboard")):
            import_extra("tensorboard", "tensorboard", "This")
    with located(config.where("training", "init_from")):
        earlier = load_processor(find_model(cfg.init_from))[1] if cfg.init_from else None
    unfitted = Processor.unfitted(plan, earlier, tokenizers)
    if not cfg.solver:
        from learningmachine.network.network import check_shapes  # this needs torch

        plan = check_shapes(plan, unfitted)
    digests = {key: digest_of(files_of(source)) for key, source in _sources(config).items()}
    if cfg.teacher:
        with located(config.where("training", "teacher")):
            taught_by(load_processor(find_model(cfg.teacher.model))[1], unfitted)
        digests[TEACHER] = digest_of(files_in(cfg.teacher.model))
    return Setup(plan, unfitted, earlier, digests, settled or {})


def prepare(setup: Setup, cache: Path) -> Prepared:
    """Fit the processor to the training data and encode every set, unless the cache has them."""
    built: list[Path] = []

    def build(folder: Path) -> None:
        built.append(folder)
        with log_held_back() as lines:
            findings = _build(setup, folder) | {"log": lines}
        (folder / _FINDINGS).write_text(json.dumps(findings), encoding="ascii")

    entry = cached(cache, _cache_key(setup), build)
    findings = json.loads((entry / _FINDINGS).read_bytes())
    if not built:
        log.info("The data is encoded already, in %s", entry)
    for level, line in findings["log"]:
        log.log(level, "%s", line)
    processor = setup.unfitted.restored(findings, safetensors.numpy.load_file(entry / _VECTORS))
    sets = {tuple(key): CachedDataset(entry / str(n), processor) for n, key in findings["sets"]}
    monitored = {key[1]: stored for key, stored in sets.items() if key[1:]}
    train = sets[TRAIN]
    return Prepared(processor, [entry], train, sets.get(VALID, train), sets.get(TEST), monitored)


def validation_tables(run: Path, processor: Processor) -> list[Table]:
    """The rows that validated a processor's model, if the cache of its run still has them."""
    calibrated = {
        own.calibrated_key for own in processor.problems.values() if isinstance(own, Calibrated)
    }

    def learnt(states: States) -> Any:
        targets = [
            {k: v for k, v in own.items() if k not in calibrated}
            for own in states["targets"].values()
        ]
        return targets, states["featurizers"]

    for path in RunFolder(run).cache.glob(f"*/{_FINDINGS}"):
        with suppress(OSError, ValueError, LookupError, TypeError):
            findings = json.loads(path.read_bytes())
            if learnt(findings) == learnt(processor.states):
                number = {tuple(key): number for number, key in findings["sets"]}[VALID]
                return list(CachedDataset(path.parent / str(number), processor).tables())
    return []


def _sources(config: Config) -> dict[Key, Files]:
    unlabelled = config.data.unlabelled
    return config.data.labelled_sets | ({UNLABELLED: unlabelled} if unlabelled else {})


def _cache_key(setup: Setup) -> Any:
    """All that the encoded data follows from, this code included."""
    config, unfitted = setup.plan.config, setup.unfitted
    packages = (learningmachine.data, learningmachine.pipeline, learningmachine.problems)
    code = sorted(path for package in packages for path in Path(*package.__path__).rglob("*.py"))
    options = [option for own in unfitted.featurizers.values() for option in vars(own).values()]
    files = [option for option in options if isinstance(option, Path) and option.is_file()]
    return {
        "code": digest_of([*code, Path(__file__), *config.plugins]),
        "contents": list(setup.digests.items()),
        "names": list(map(name_of, _sources(config).values())),
        "reading": as_plain(replace(config.data, predict=None, cache=None)),
        "seed": None if config.data.valid and not config.data.fold else config.training.seed,
        "sample": config.training.sample < 1 and [config.training.sample, config.training.seed],
        "inputs": as_plain(config.inputs),
        "targets": as_plain(
            {n: replace(t, metrics=None, weight=1) for n, t in config.targets.items()}
        ),
        "featurizers": repr(unfitted.featurizers),
        "readers": unfitted.readers,
        "tokenizers": unfitted.tokenizers,
        "files": digest_of(files),
        "earlier": setup.earlier and setup.earlier.states,
    }


def _build(setup: Setup, folder: Path) -> dict[str, Any]:
    config, unfitted = setup.plan.config, setup.unfitted
    data, sources, teacher = config.data, config.data.labelled_sets, config.training.teacher
    keys = list(dict.fromkeys([TRAIN, VALID, TEST, *sources]))
    sets = {key: CachedDataset(folder / str(number), unfitted) for number, key in enumerate(keys)}
    holding_out = data.hold_out and not data.valid
    chunks = read_labelled(sources[TRAIN], data, unfitted, taught=bool(teacher))
    if data.fold:
        chunks = _split(chunks, setup, folder / "folds", sets[TEST], data.fold)
    if holding_out:
        chunks = _split(chunks, setup, folder / "all", sets[VALID], None)
    if config.training.sample < 1:
        chunks = _sampled(chunks, config)
    if teacher:
        chunks = chain(chunks, unlabelled_rows(unfitted, data))
        chunks = with_soft_labels(load_model(teacher.model), unfitted, chunks)
    processor = unfitted.fit(sets[TRAIN].adding(chunks), setup.earlier, setup.settled)
    if holding_out:
        _warn_of_held_out(processor, sets[VALID])
    for key in list(sources)[1:]:
        for rows in read_labelled(sources[key], data, processor):
            sets[key].add(rows.table)
    counts = {key: stored.rows_added for key, stored in sets.items()}
    log.info(
        "%s to train on, %s to validate%s, %s to test.",
        *(counted(counts[TRAIN], "row"), f"{counts[VALID]:,}"),
        *(" (held out of train)" if holding_out else "", f"{counts.get(TEST, 0):,}"),
    )
    for number, key in enumerate(keys):
        if counts[key]:
            CachedDataset(folder / str(number), processor).encode()
    if counts[VALID]:
        sets[TRAIN].drop_rows()
    save_arrays(folder / _VECTORS, processor.vectors)
    return processor.states | {"sets": [(n, key) for n, key in enumerate(keys) if counts[key]]}


def _split(
    chunks: Iterable[Rows],
    setup: Setup,
    scratch: Path,
    held_set: CachedDataset,
    fold: tuple[int, int] | None,
) -> Iterator[Rows]:
    """Add the held-out rows to a set, and yield the others."""
    whole = CachedDataset(scratch, setup.unfitted, whole=True)  # a teacher may read further columns
    picks = held_out(whole.adding(chunks), setup.unfitted, setup.plan.config.training.seed, fold)
    for table, held in zip(whole.tables(), picks, strict=True):
        if held.any():
            held_set.add(table.take(np.flatnonzero(held).tolist()))
        if not held.all():
            yield whole.parse(table.take(np.flatnonzero(~held).tolist()))
    remove(scratch)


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
            warn_of_unseen("The held-out rows", problem.column, set(chain.from_iterable(unseen)))
