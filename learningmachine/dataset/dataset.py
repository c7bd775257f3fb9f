"""The `Dataset`: a run's encoded rows and their split, built once and kept in a cache."""

import hashlib
import json
import logging
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import safetensors.numpy

import learningmachine.data
import learningmachine.dataset
import learningmachine.model
import learningmachine.problems
from learningmachine.config.config import as_plain
from learningmachine.console import log_held_back
from learningmachine.data.arrays import Array
from learningmachine.data.rows import Rows
from learningmachine.data.tables.reader import name_of
from learningmachine.data.tables.table import Table
from learningmachine.dataset.builder import LABELS, TEST, TRAIN, UNLABELLED, VALID, build_sets
from learningmachine.dataset.encoded_rows import EncodedRows
from learningmachine.dataset.setup import Setup, data_sources
from learningmachine.dataset.split import SPLIT, Split
from learningmachine.files import digest_of
from learningmachine.model.fitter_choice import choose_fitter
from learningmachine.model.novelty import KnownWords
from learningmachine.model.plan import Plan
from learningmachine.model.processor import Processor, States
from learningmachine.model.seen_rows import SeenRows
from learningmachine.problems.capabilities import Calibrated
from learningmachine.storage.cache import cached, find_entry
from learningmachine.storage.model_folder import save_arrays
from learningmachine.storage.run_folder import RunFolder

log = logging.getLogger(__name__)

_CODE = (
    learningmachine.data,
    learningmachine.dataset,
    learningmachine.model,
    learningmachine.problems,
)
_SUMMARY, _VECTORS, _WORDS = "findings.json", "vectors.safetensors", "words.npy"


@dataclass(frozen=True)
class Dataset:
    """The fitted processor and the encoded data. With no rows held out, `valid` is `train`."""

    setup: Setup
    processor: Processor
    entries: list[Path]
    """The folders in the cache that hold the rows, the first for all but precomputed outputs."""
    train: EncodedRows
    valid: EncodedRows
    test: EncodedRows | None
    monitored: dict[str, EncodedRows]
    labels: EncodedRows | None = None
    unlabelled: EncodedRows | None = None
    """`labels` (a row for each label's name) and `unlabelled` are only for `few_shot`."""

    @property
    def plan(self) -> Plan:
        """The plan of the model that these rows are encoded for."""
        return self.setup.plan

    @property
    def cache(self) -> Path:
        """The cache folder that holds the `entries`."""
        return self.entries[0].parent

    @cached_property
    def split(self) -> Split:
        """The role of each row of `data.train`."""
        return Split.load(self.entries[0])

    @property
    def known_words(self) -> Array:
        """The words of the training rows, as a Bloom filter."""
        return np.load(self.entries[0] / _WORDS)

    @property
    def holds_out(self) -> bool:
        """Whether the weights never see the validation rows."""
        return self.valid is not self.train

    @property
    def sets(self) -> list[EncodedRows]:
        """All the distinct sets of rows."""
        scored = [self.valid, self.test, *self.monitored.values()]
        sets = [self.train, *scored, self.labels, self.unlabelled]
        return list(dict.fromkeys(stored for stored in sets if stored))


def prepare(setup: Setup, cache: Path) -> Dataset:
    """Fit the processor to the training data and encode every set, unless the cache has them."""
    built: list[Path] = []

    def fit(unfitted: Processor, chunks: Iterable[Rows]) -> Processor:
        may_forget = setup.plan.config.training.forget_labels
        return unfitted.fit(chunks, None if may_forget else setup.earlier, setup.settled)

    def build(folder: Path) -> None:
        built.append(folder)
        words = KnownWords()
        with log_held_back() as lines:
            processor, split, numbers = build_sets(
                setup.plan, setup.unfitted, fit, folder, words, setup.precedents
            )
        np.save(folder / _WORDS, words.bits)
        (folder / SPLIT).write_bytes(split.as_bytes())
        save_arrays(folder / _VECTORS, processor.vectors)
        summary = {"sets": numbers, "log": lines, "seen": processor.seen.as_json()}
        (folder / _SUMMARY).write_text(json.dumps(processor.states | summary), encoding="ascii")

    key, kept = _cache_key(setup), setup.precedents.split
    if isinstance(kept, Split):
        # A resumed run finds the entry that it began with, which no kept split was a part of.
        usual = find_entry(cache, key)
        if not (usual and np.array_equal(Split.load(usual).roles, kept.roles)):
            key["split"] = hashlib.sha256(kept.roles.tobytes()).hexdigest()
    elif kept:
        key["split"] = kept
    if setup.settled and setup.settled != _vocabularies_in(find_entry(cache, key), setup.unfitted):
        key["settled"] = setup.settled  # a new run must not find these in place of its own
    entry = cached(cache, key, build)
    summary = json.loads((entry / _SUMMARY).read_bytes())
    if not built:
        log.info("The data is encoded already, in %s", entry)
    for level, line in summary["log"]:
        log.log(level, "%s", line)
    processor = setup.unfitted.restored(summary, safetensors.numpy.load_file(entry / _VECTORS))
    processor = replace(processor, seen=SeenRows.from_json(summary["seen"]))
    sets = {tuple(key): EncodedRows(entry / str(n), processor) for n, key in summary["sets"]}
    monitored = {key[1]: stored for key, stored in sets.items() if len(key) > 1}
    train, valid, test = sets[TRAIN], sets.get(VALID, sets[TRAIN]), sets.get(TEST)
    labels, unlabelled = sets.get(LABELS), sets.get(UNLABELLED)
    return Dataset(setup, processor, [entry], train, valid, test, monitored, labels, unlabelled)


def _vocabularies_in(entry: Path | None, unfitted: Processor) -> States | None:
    if entry is None:
        return None
    return unfitted.restored(json.loads((entry / _SUMMARY).read_bytes())).vocabularies


def validation_tables(run: RunFolder, processor: Processor) -> list[Table]:
    """Return the rows that validated a processor's model, if its run's cache still has them."""
    problems = [p for p in processor.problems.values() if isinstance(p, Calibrated)]
    calibrated = {key for problem in problems for key in problem.calibrated_keys}

    def without_calibration(states: States) -> Any:
        targets = states["targets"].values()
        fitted = [{k: v for k, v in state.items() if k not in calibrated} for state in targets]
        return fitted, states["featurizers"]

    for path in run.cache.glob(f"*/{_SUMMARY}"):
        with suppress(OSError, ValueError, LookupError, TypeError):
            summary = json.loads(path.read_bytes())
            if without_calibration(summary) == without_calibration(processor.states):
                number = {tuple(key): number for number, key in summary["sets"]}[VALID]
                return list(EncodedRows(path.parent / str(number), processor).tables())
    return []


def _cache_key(setup: Setup) -> dict[str, Any]:
    """Return everything that the encoded data depends on, including this code."""
    config, unfitted = setup.plan.config, setup.unfitted
    code = sorted(path for package in _CODE for path in Path(*package.__path__).rglob("*.py"))
    options = [option for f in unfitted.featurizers.values() for option in vars(f).values()]
    files = [option for option in options if isinstance(option, Path) and option.is_file()]
    is_split = config.training.solver or config.data.fold or not config.data.valid
    return {
        "code": digest_of([*code, *config.plugins]),
        "contents": list(setup.digests.items()),
        "names": list(map(name_of, data_sources(config).values())),
        "reading": as_plain(replace(config.data, predict=None, cache=None)),
        "seed": config.training.seed if is_split else None,
        "fitter": repr(setup.plan.fitter),
        "a member refits": any(choose_fitter(other.config).refits for other in config.partners),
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
        "earlier rows": setup.precedents.earlier_rows.as_json(),
        "forgets": config.training.forget_labels,
    }
