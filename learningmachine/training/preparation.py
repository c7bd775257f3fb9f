"""Everything that is read and checked before the first step."""

import json
import logging
from collections.abc import Iterable, Iterator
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
from learningmachine.data.tables.sources import files_of, name_of
from learningmachine.errors import UserError, counted, import_extra, located
from learningmachine.files import digest_of, remove
from learningmachine.network.network import check_wiring
from learningmachine.pipeline.codec import Codec
from learningmachine.pipeline.corpus import held_out, read_labelled, warn_of_unseen
from learningmachine.pipeline.stored_set import StoredSet
from learningmachine.pipeline.teaching import taught_by, teach, unlabelled_rows
from learningmachine.storage.cache import cached
from learningmachine.storage.model_folder import FILES, load_codec, load_model, save_arrays

log = logging.getLogger(__name__)

Key = tuple[str, ...]
TRAIN, VALID, TEST = ("train",), ("valid",), ("test",)
UNLABELLED, TEACHER = ("unlabelled",), ("teacher",)

_FINDINGS, _VECTORS = "findings.json", "vectors.safetensors"


@dataclass(frozen=True)
class Prepared:
    """The encoded data of a run. With nothing to validate on, `valid` is `train`."""

    entries: list[Path]
    train: StoredSet
    valid: StoredSet
    test: StoredSet | None
    monitored: dict[str, StoredSet]

    @property
    def sets(self) -> list[StoredSet]:
        """Each set, once."""
        sets = [self.train, self.valid, self.test, *self.monitored.values()]
        return list(dict.fromkeys(stored for stored in sets if stored))


def check(codec: Codec) -> dict[Key, str]:
    """Check what needs no data, and return the hash of each data set."""
    config = codec.config
    check_wiring(codec)
    for target in codec.problems:
        codec.metrics(target)
    if config.training.tensorboard:
        with located(config.where("training", "tensorboard")):
            import_extra("tensorboard", "tensorboard", "This")
    if config.data.train is None:
        raise UserError(f'{config.where("data")}: add the key "train", the file to learn from.')
    _check_teacher(codec)
    for key, source in _sources(config).items():
        for path in files_of(source):
            if not path.is_file():
                raise UserError(
                    f"{config.where('data', *key)}: there is no file {path}."
                    " A path in a config starts from the config's folder."
                )
    digests = {key: digest_of(files_of(source)) for key, source in _sources(config).items()}
    if teacher := config.training.teacher:
        digests[TEACHER] = digest_of(find_model(teacher.model) / name for name in FILES)
    return digests


def _check_teacher(codec: Codec) -> None:
    config = codec.config
    if teacher := config.training.teacher:
        with located(config.where("training", "teacher")):
            taught_by(load_codec(find_model(teacher.model)), codec)
    elif config.data.unlabelled:
        raise UserError(
            f"{config.where('data', 'unlabelled')}: only a teacher can label these rows. Use the"
            " command `distill`, or remove this key."
        )


def _sources(config: Config) -> dict[Key, Files]:
    unlabelled = config.data.unlabelled
    return config.data.labelled_sets | ({UNLABELLED: unlabelled} if unlabelled else {})


def prepare(codec: Codec, digests: dict[Key, str], cache: Path) -> Prepared:
    """Fit the codec to the training data and encode every set, unless the cache has them."""
    built: list[Path] = []

    def build(folder: Path) -> None:
        built.append(folder)
        with log_held_back() as lines:
            findings = _build(codec, folder) | {"log": lines}
        (folder / _FINDINGS).write_text(json.dumps(findings), encoding="ascii")

    entry = cached(cache, _settings(codec, digests), build)
    findings = json.loads((entry / _FINDINGS).read_bytes())
    if not built:
        log.info("The data is encoded already, in %s", entry)
    for level, line in findings["log"]:
        log.log(level, "%s", line)
    vectors = safetensors.numpy.load_file(entry / _VECTORS)
    for owner, view in codec.views.items():
        view.restore(findings["views"][owner])
        view.pretrained = vectors.get(owner)
    for name, problem in codec.problems.items():
        problem.restore(findings["targets"][name])
    check_wiring(codec)
    sets = {tuple(key): StoredSet(entry / str(n), codec) for n, key in findings["sets"]}
    monitored = {key[1]: stored for key, stored in sets.items() if key[1:]}
    return Prepared([entry], sets[TRAIN], sets.get(VALID, sets[TRAIN]), sets.get(TEST), monitored)


def _settings(codec: Codec, digests: dict[Key, str]) -> Any:
    """All that the encoded data follows from, this code included."""
    config = codec.config
    packages = (learningmachine.data, learningmachine.pipeline, learningmachine.problems)
    code = sorted(path for package in packages for path in Path(*package.__path__).rglob("*.py"))
    options = [getattr(view, name) for view in codec.views.values() for name in vars(view)]
    files = [option for option in options if isinstance(option, Path) and option.is_file()]
    return {
        "code": digest_of([*code, Path(__file__)]),
        "contents": list(digests.items()),
        "names": list(map(name_of, _sources(config).values())),
        "reading": as_plain(replace(config.data, predict=None, cache=None)),
        "seed": None if config.data.valid and not config.data.fold else config.training.seed,
        "inputs": as_plain(config.inputs),
        "targets": as_plain(
            {n: replace(t, metrics=None, weight=1) for n, t in config.targets.items()}
        ),
        "views": [(owner, repr(view)) for owner, view in codec.views.items()],
        "readers": codec.readers,
        "given": [getattr(view, "state", None) for view in codec.views.values()],
        "pieces": [problem.pretrained for problem in codec.problems.values()],
        "files": digest_of(files),
        "ancestor": codec.ancestor and codec.ancestor.states,
    }


def _build(codec: Codec, folder: Path) -> dict[str, Any]:
    data, sources = codec.config.data, codec.config.data.labelled_sets
    keys = list(dict.fromkeys([TRAIN, VALID, TEST, *sources]))
    sets = {key: StoredSet(folder / str(number), codec) for number, key in enumerate(keys)}
    holding_out = data.hold_out and not data.valid
    chunks = read_labelled(sources[TRAIN], data, codec)
    if data.fold:
        chunks = _split(chunks, codec, folder / "folds", sets[TEST], data.fold)
    if holding_out:
        chunks = _split(chunks, codec, folder / "all", sets[VALID], None)
    if teacher := codec.config.training.teacher:
        chunks = teach(load_model(teacher.model), codec, chain(chunks, unlabelled_rows(codec)))
    codec.fit(sets[TRAIN].adding(chunks))
    if holding_out:
        _warn_of_held_out(codec, sets[VALID])
    check_wiring(codec)  # now with the real vocabularies and labels
    for key in list(sources)[1:]:
        for rows in read_labelled(sources[key], data, codec):
            sets[key].add(rows.table)
    counts = {key: stored.rows_added for key, stored in sets.items()}
    log.info(
        "%s to train on, %s to validate%s, %s to test.",
        *(counted(counts[TRAIN], "row"), f"{counts[VALID]:,}"),
        *(" (held out of train)" if holding_out else "", f"{counts.get(TEST, 0):,}"),
    )
    for key in filter(counts.get, keys):
        sets[key].encode()
    if counts[VALID]:
        sets[TRAIN].drop_rows()
    found = {owner: v.pretrained for owner, v in codec.views.items() if v.pretrained is not None}
    save_arrays(folder / _VECTORS, found)
    return codec.states | {"sets": [(n, key) for n, key in enumerate(keys) if counts[key]]}


def _split(
    chunks: Iterable[Rows],
    codec: Codec,
    scratch: Path,
    held_set: StoredSet,
    fold: tuple[int, int] | None,
) -> Iterator[Rows]:
    """Add the held-out rows to a set, and yield the others."""
    whole = StoredSet(scratch, codec, whole=True)  # a teacher may read further columns
    picks = held_out(whole.adding(chunks), codec, fold)
    for table, held in zip(whole.tables(), picks, strict=True):
        if held.any():
            held_set.add(table.take(np.flatnonzero(held).tolist()))
        if not held.all():
            yield whole.parse(table.take(np.flatnonzero(~held).tolist()))
    remove(scratch)


def _warn_of_held_out(codec: Codec, held: StoredSet) -> None:
    if not held.rows_added:
        log.warning(
            "No row can be held out, since each label needs one to train on. Validation uses train."
        )
    unseen: dict[str, set[str]] = {name: set() for name in codec.problems}
    for rows in map(held.parse, held.tables()):
        for name, problem in codec.problems.items():
            unseen[name] |= problem.unseen(rows)
    for name, problem in codec.problems.items():
        warn_of_unseen("The held-out rows", problem.column, unseen[name])
