"""Everything that is read and checked before the first step."""

import hashlib
import json
import logging
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Any, Literal

import numpy as np
import safetensors.numpy

import learningmachine.data
import learningmachine.model
import learningmachine.problems
from learningmachine.config.config import Config, as_plain
from learningmachine.config.description import find_model
from learningmachine.config.sections import Files
from learningmachine.console import log_held_back
from learningmachine.data.arrays import Array
from learningmachine.data.rows import Rows
from learningmachine.data.tables.reader import files_of, name_of
from learningmachine.data.tables.table import Table
from learningmachine.dataset import builder
from learningmachine.dataset.builder import (
    LABELS,
    TEST,
    TRAIN,
    UNLABELLED,
    VALID,
    Key,
    Precedents,
    build_sets,
)
from learningmachine.dataset.distillation import taught_by
from learningmachine.dataset.encoded_rows import CachedDataset
from learningmachine.dataset.split import SPLIT, Split
from learningmachine.errors import UserError, import_extra, located
from learningmachine.files import digest_of
from learningmachine.model.novelty import KnownWords
from learningmachine.model.plan import Plan
from learningmachine.model.processor import Processor, States
from learningmachine.model.seen_rows import SeenRows
from learningmachine.problems.capabilities import Calibrated, Described
from learningmachine.problems.metrics.metric import metrics_of
from learningmachine.runs.mlflow_tracking import import_mlflow
from learningmachine.storage.cache import cached, found
from learningmachine.storage.model_folder import (
    files_in,
    load_processor,
    save_arrays,
)
from learningmachine.storage.run_folder import RunFolder

log = logging.getLogger(__name__)

TEACHER, CANDIDATES, EXCLUDE = ("teacher",), ("candidates",), ("exclude",)

_FINDINGS, _VECTORS, _WORDS = "findings.json", "vectors.safetensors", "words.npy"


@dataclass(frozen=True)
class Setup:
    """What is known before a row is read: a plan whose shapes fit, and each data set's hash."""

    plan: Plan
    unfitted: Processor
    earlier: Processor | None
    """That of the model which training starts from."""
    digests: dict[Key, str]
    settled: States
    """The `vocabularies` of a run that is resumed."""
    precedents: Precedents

    def keeping(self, split: Split | Literal["old"] | None) -> "Setup":
        """Return the setup of a run that must hold out the same rows as an earlier one."""
        return replace(self, precedents=replace(self.precedents, split=split))


@dataclass(frozen=True)
class Prepared:
    """The fitted processor and the encoded data. With no rows held out, `valid` is `train`."""

    processor: Processor
    entries: list[Path]
    train: CachedDataset
    valid: CachedDataset
    test: CachedDataset | None
    monitored: dict[str, CachedDataset]
    labels: CachedDataset | None = None
    unlabelled: CachedDataset | None = None
    """For `few_shot`, as the `labels` in words are."""

    @cached_property
    def split(self) -> Split:
        """The role of each row of `data.train`."""
        return Split.load(self.entries[0])

    @property
    def known_words(self) -> Array:
        """Those of the training rows, as a Bloom filter."""
        return np.load(self.entries[0] / _WORDS)

    @property
    def holds_out(self) -> bool:
        """Whether the weights never see the validation rows."""
        return self.valid is not self.train

    @property
    def sets(self) -> list[CachedDataset]:
        """Each set, once."""
        sets = [
            self.train,
            self.valid,
            self.test,
            *self.monitored.values(),
            self.labels,
            self.unlabelled,
        ]
        return list(dict.fromkeys(stored for stored in sets if stored))


def check_before_reading(plan: Plan) -> None:
    """Refuse metrics that there are not, and packages and files that are missing."""
    config = plan.config
    for problem in plan.problems.values():
        metrics_of(problem)
    if config.training.mlflow:
        import_mlflow(config)
    if config.data.train is None:
        with located(config.where("data")):
            _require_something_to_learn(plan)
    members = [config, *(partner.config for partner in config.partners)]
    if config.data.unlabelled and not (
        config.training.teacher or config.auto or any(own.is_few_shot for own in members)
    ):
        raise UserError(
            f"{config.where('data', 'unlabelled')}: only a teacher or `template: few_shot` can use"
            " these rows. Use that, or the command `distill`, or remove this key."
        )
    if config.data.candidates and not config.retrieves:
        raise UserError(
            f"{config.where('data', 'candidates')}: only retrieval has these. Remove this key."
        )
    for key, source in _sources(config).items():
        for path in files_of(source):
            if not path.is_file() and not path.is_dir():
                raise UserError(
                    f"{config.where('data', *key)}: there is no file {path}."
                    " A path in a config starts from the config's folder."
                )


def _require_something_to_learn(plan: Plan) -> None:
    config, lacking = plan.config, 'add the key "train", the file to learn from.'
    described = [own for own in plan.problems.values() if isinstance(own, Described)]
    if config.retrieves:
        if not config.data.candidates:
            raise UserError('add "candidates", the table to search, or "train", a file of pairs.')
        given = {"Pretrained", "Pool", "Retriever"}
        if not config.training.init_from and {node.layer for node in plan.nodes} - given:
            raise UserError(f"{lacking} With no pairs, only a pretrained encoder has vectors.")
    elif len(described) < len(plan.problems):
        raise UserError(lacking)
    elif not (config.is_few_shot and all(problem.fixed for problem in described)):
        raise UserError(
            f"{lacking} With no labelled row, write `template: few_shot`, and give the target its"
            " `labels`."
        )
    if config.partners or config.auto or config.data.fold:
        raise UserError(f"{lacking} A blend, a search and folds all need labelled rows.")


def set_up(plan: Plan, tokenizers: States | None = None, settled: States | None = None) -> Setup:
    """Check all else that needs no row. The other arguments are those of a resumed run."""
    config, cfg = plan.config, plan.config.training
    if cfg.tensorboard:
        with located(config.where("training", "tensorboard")):
            import_extra("tensorboard", "tensorboard", "This")
    with located(config.where("training", "init_from")):
        earlier = load_processor(find_model(cfg.init_from))[1] if cfg.init_from else None
    unfitted = Processor.unfitted(plan, earlier, tokenizers)
    if not cfg.solver and plan.nodes:
        from learningmachine.network.network import check_shapes  # this needs torch

        plan = check_shapes(plan, unfitted)
    digests = {key: digest_of(files_of(source)) for key, source in _sources(config).items()}
    if cfg.teacher:
        with located(config.where("training", "teacher")):
            taught_by(load_processor(find_model(cfg.teacher.model))[1], unfitted)
        digests[TEACHER] = digest_of(files_in(cfg.teacher.model))
    if not earlier and config.earlier_model:
        earlier_rows = load_processor(find_model(config.earlier_model))[1].seen
    else:
        earlier_rows = earlier.seen if earlier else SeenRows()
    return Setup(plan, unfitted, earlier, digests, settled or {}, Precedents(earlier_rows))


def prepare(setup: Setup, cache: Path) -> Prepared:
    """Fit the processor to the training data and encode every set, unless the cache has them."""
    built: list[Path] = []

    def fit(unfitted: Processor, chunks: Iterable[Rows]) -> Processor:
        may_forget = setup.plan.config.training.forget_labels
        return unfitted.fit(chunks, None if may_forget else setup.earlier, setup.settled)

    def build(folder: Path) -> None:
        built.append(folder)
        config, words = setup.plan.config, KnownWords()
        with log_held_back() as lines:
            processor, split, numbers = build_sets(
                config, setup.unfitted, fit, folder, words, setup.precedents
            )
        np.save(folder / _WORDS, words.bits)
        (folder / SPLIT).write_bytes(split.as_bytes())
        save_arrays(folder / _VECTORS, processor.vectors)
        findings = {"sets": numbers, "log": lines, "seen": processor.seen.as_json()}
        (folder / _FINDINGS).write_text(json.dumps(processor.states | findings), encoding="ascii")

    key, kept = _cache_key(setup), setup.precedents.split
    if isinstance(kept, Split):
        # A resumed run finds the entry that it began with, which no kept split was a part of.
        if not (
            (usual := found(cache, key)) and np.array_equal(Split.load(usual).roles, kept.roles)
        ):
            key["split"] = hashlib.sha256(kept.roles.tobytes()).hexdigest()
    elif kept:
        key["split"] = kept
    if setup.settled and setup.settled != _vocabularies_in(found(cache, key), setup.unfitted):
        key["settled"] = setup.settled  # a new run must not find these in place of its own
    entry = cached(cache, key, build)
    findings = json.loads((entry / _FINDINGS).read_bytes())
    if not built:
        log.info("The data is encoded already, in %s", entry)
    for level, line in findings["log"]:
        log.log(level, "%s", line)
    processor = setup.unfitted.restored(findings, safetensors.numpy.load_file(entry / _VECTORS))
    processor = replace(processor, seen=SeenRows.from_json(findings["seen"]))
    sets = {tuple(key): CachedDataset(entry / str(n), processor) for n, key in findings["sets"]}
    monitored = {key[1]: stored for key, stored in sets.items() if key[1:]}
    train = sets[TRAIN]
    scored = sets.get(VALID, train), sets.get(TEST), monitored
    return Prepared(processor, [entry], train, *scored, sets.get(LABELS), sets.get(UNLABELLED))


def _vocabularies_in(entry: Path | None, unfitted: Processor) -> States | None:
    if entry is None:
        return None
    return unfitted.restored(json.loads((entry / _FINDINGS).read_bytes())).vocabularies


def validation_tables(run: Path, processor: Processor) -> list[Table]:
    """The rows that validated a processor's model, if the cache of its run still has them."""
    calibrated = {
        key
        for own in processor.problems.values()
        if isinstance(own, Calibrated)
        for key in own.calibrated_keys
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
    data = config.data
    others: dict[Key, Files | None]
    others = {UNLABELLED: data.unlabelled, CANDIDATES: data.candidates, EXCLUDE: data.exclude}
    if data.unlabelled:
        others |= {("unscored", str(n)): files for n, files in enumerate(config.unscored_sets)}
    return data.labelled_sets | {key: files for key, files in others.items() if files}


def _cache_key(setup: Setup) -> dict[str, Any]:
    """All that the encoded data follows from, this code included."""
    config, unfitted = setup.plan.config, setup.unfitted
    packages = (learningmachine.data, learningmachine.model, learningmachine.problems)
    code = sorted(path for package in packages for path in Path(*package.__path__).rglob("*.py"))
    options = [option for own in unfitted.featurizers.values() for option in vars(own).values()]
    files = [option for option in options if isinstance(option, Path) and option.is_file()]
    solver = config.training.solver
    is_split = solver or config.data.fold or not config.data.valid
    return {
        "code": digest_of([*code, Path(__file__), Path(builder.__file__), *config.plugins]),
        "contents": list(setup.digests.items()),
        "names": list(map(name_of, _sources(config).values())),
        "reading": as_plain(replace(config.data, predict=None, cache=None)),
        "seed": config.training.seed if is_split else None,
        "folds": solver and solver.folds,
        "refits": [config.refits, any(partner.config.refits for partner in config.partners)],
        "sample": config.training.sample < 1 and [config.training.sample, config.training.seed],
        "learning": [config.is_few_shot, config.only_indexes],
        "inputs": as_plain(config.inputs),
        "targets": as_plain(
            {n: replace(t, metrics=None, weight=1) for n, t in config.targets.items()}
        ),
        "featurizers": repr(unfitted.featurizers),
        "readers": unfitted.readers,
        "tokenizers": unfitted.tokenizers,
        "files": digest_of(files),
        "earlier": setup.earlier and setup.earlier.states,
        "earlier rows": setup.precedents.earlier_rows.as_json(),
        "forgets": config.training.forget_labels,
    }
