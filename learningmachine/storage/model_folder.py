"""The folder that holds a trained model. docs/reference/runs.md describes its files."""

import dataclasses
import json
import logging
import zlib
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
import safetensors.numpy
from safetensors import SafetensorError

from learningmachine import __version__
from learningmachine.config.config import Config, as_plain
from learningmachine.config.description import (
    DESCRIPTION,
    FORMAT_VERSION,
    find_model,
    read_description,
    reading,
)
from learningmachine.config.document import document_from
from learningmachine.config.loader import with_data_paths
from learningmachine.config.sections import DataSection
from learningmachine.config.training_section import TrainingSection
from learningmachine.data.arrays import Arrays
from learningmachine.data.examples import Batch
from learningmachine.errors import UserError, argument, listed, located, quoted
from learningmachine.files import atomic, link, remove_if_empty, to_json, write_text
from learningmachine.model.blend import Blend
from learningmachine.model.fitter_choice import choose_fitter, has_encoder
from learningmachine.model.linear import LinearPredictor
from learningmachine.model.model import Model, Predictor
from learningmachine.model.novelty import Novelty
from learningmachine.model.plan import plan_of, problems_of
from learningmachine.model.processor import Processor, Reader
from learningmachine.model.retrieval_index import (
    build_index,
    index_arrays,
    retrieval_of,
    with_index,
)
from learningmachine.model.scores import Calibration
from learningmachine.model.seen_rows import SeenRows
from learningmachine.network.frozen_layers import device_name, frozen_layers
from learningmachine.options import options_of
from learningmachine.problems.capabilities import Calibrated
from learningmachine.problems.problem import PredictOptions
from learningmachine.registry import FEATURIZERS, LAYERS, PROBLEMS, Registry
from learningmachine.storage import export_folder
from learningmachine.storage.quantization import dequantized

if TYPE_CHECKING:
    from learningmachine.network.predictor import TorchPredictor

log = logging.getLogger(__name__)

VOCABULARIES, WEIGHTS = "vocabularies.json", "weights.safetensors"
FILES = (WEIGHTS, VOCABULARIES, DESCRIPTION)
"""The description is written last, so a folder that has one is whole."""
NOVELTY = "novelty.safetensors"  # a model has it once its training has ended, if at all
CONTENTS = (*FILES, NOVELTY, "member-[0-9]*")
EXPORT_CONTENTS = (*export_folder.FILES, *CONTENTS)
_CHECKSUM = "crc32"
_CANDIDATES = "its.candidates"  # among the vocabularies, since `model.json` is read often
_SEEN = "its.rows"


def is_model(folder: Path) -> bool:
    """Return whether a folder holds a model or an export. A lone `model.json` may be a config."""
    return sum((folder / name).is_file() for name in FILES) > 1


def is_export(folder: Path) -> bool:
    """Return whether a model's folder holds an ONNX export."""
    return (folder / export_folder.MANIFEST).exists()


def files_in(path: Path) -> list[Path]:
    """Return the files of the model or export at a path, including those of its members."""
    folders, names = member_folders(find_model(path)), (*FILES, NOVELTY, *export_folder.FILES)
    return [file for member in folders for name in names for file in sorted(member.glob(name))]


def member_folder(folder: Path, number: int) -> Path:
    """Return the folder of a blend's member, counted from 0. The first is in `folder` itself."""
    return folder / f"member-{number + 1}" if number else folder


def member_folders(folder: Path) -> list[Path]:
    """Return the folder of each member of a model. A single model has just one."""
    with reading(folder / DESCRIPTION):
        count = len(read_description(folder).get("blend", {"weights": [1]})["weights"])
    return [member_folder(folder, number) for number in range(count)]


def megabytes_of(path: Path) -> float:
    """Return the size on disk of a model or an export."""
    return sum(file.stat().st_size for file in files_in(path)) / 1e6


def save_model(folder: Path, model: Model, weights: Arrays, sibling: Path | None = None) -> None:
    """Write one member's files. A `sibling` folder with the same vocabularies is linked to."""
    if sibling and (sibling / VOCABULARIES).exists():
        link(sibling / VOCABULARIES, folder / VOCABULARIES)
    else:
        write_text(folder / VOCABULARIES, vocabularies_of(model.processor))
    # Thresholds belong to their weights, so neither is replaced until both are written.
    with atomic(folder / DESCRIPTION) as draft:
        draft.write_bytes(description_of(model).encode())
        save_novelty(folder, model)
        save_arrays(folder / WEIGHTS, index_arrays(model) | weights)


def save_novelty(folder: Path, model: Model) -> None:
    """Write the model's novelty detector. If it has none, remove that of earlier weights."""
    if model.novelty:
        save_arrays(folder / NOVELTY, model.novelty.arrays)
    else:
        (folder / NOVELTY).unlink(missing_ok=True)


def copy_model(source: Path, folder: Path) -> None:
    """Copy a model with all its members to another folder, by hard links where possible."""
    for number, member in enumerate(member_folders(source)):
        names = (NOVELTY, *FILES) if (member / NOVELTY).exists() else FILES
        for name in names:
            link(member / name, member_folder(folder, number) / name)


@dataclasses.dataclass(frozen=True)
class StoredPredictor:
    """A placeholder for weights that stay on disk, so that choosing a model needs no torch."""

    folder: Path

    def run(self, batch: Batch) -> dict[str, Arrays]:
        raise TypeError("load this model from its folder before it predicts")

    def step(self, target: str, state: Arrays) -> Arrays:
        raise TypeError("load this model from its folder before it predicts")


def save_whole_model(folder: Path, model: Model, sibling: Path | None = None) -> None:
    """Write a model with all its members. A `sibling` has the first member's vocabularies."""
    for number, member in enumerate(model.members):
        predictor: Any = member.predictor
        if isinstance(predictor, StoredPredictor):
            copy_model(predictor.folder, member_folder(folder, number))
        else:
            weights = member.quantized or predictor.weights()
            save_model(member_folder(folder, number), member, weights, None if number else sibling)
    if isinstance(model, Blend):
        write_descriptions(folder, model)


def write_descriptions(folder: Path, model: Model) -> None:
    """Write the `model.json` of a model and of each of its members."""
    for number, member in enumerate([model, *model.members[1:]]):
        write_text(member_folder(folder, number) / DESCRIPTION, description_of(member))


def remove_model(folder: Path) -> None:
    """Remove a model's files, and its folder unless it holds others."""
    for name in (*reversed(FILES), NOVELTY):
        (folder / name).unlink(missing_ok=True)
    remove_if_empty(folder)


def vocabularies_of(processor: Processor) -> str:
    """Return the text of `vocabularies.json`: featurizer states, candidates and row hashes."""
    states = processor.states
    stored = states["featurizers"]
    if retrieval := next(filter(_has_candidates, states["targets"].values()), None):
        stored[_CANDIDATES] = retrieval["candidates"]
    if seen := processor.seen.as_json():
        stored[_SEEN] = seen
    return json.dumps(stored, separators=(",", ":"))


def _has_candidates(state: dict[str, Any]) -> bool:
    return isinstance(state.get("candidates"), dict)


def save_arrays(path: Path, arrays: Arrays) -> None:
    """Write a safetensors file."""
    with atomic(path) as draft:
        usual_mode = draft.stat().st_mode
        try:
            safetensors.numpy.save_file(arrays, draft, {_CHECKSUM: _checksum(arrays)})
        except SafetensorError as error:
            raise OSError(None, str(error)) from None
        draft.chmod(usual_mode)  # safetensors writes a file that only its owner can read


def description_of(model: Model) -> str:
    """Return the text of `model.json`."""
    kinds, processor = {kind: name for name, kind in FEATURIZERS.items()}, model.processor
    description = {
        "format_version": FORMAT_VERSION,
        "written_by": f"learningmachine {__version__}",
        "config": dataclasses.replace(model.config, targets=processor.targets).as_json(),
        "targets": {
            name: problem.state | ({"candidates": {}} if _has_candidates(problem.state) else {})
            for name, problem in model.members[0].problems.items()
        },
        "views": {
            owner: {"kind": kinds[type(f)], "options": as_plain(dataclasses.asdict(f))}  # type: ignore[call-overload]
            for owner, f in processor.featurizers.items()
        },
        "readers": {n: {"view": r.owner, "inputs": r.inputs} for n, r in processor.readers.items()},
    }
    if isinstance(model, Blend):
        states = {name: problem.state for name, problem in model.problems.items()}
        calibration = _calibration_in(states, processor)
        description["blend"] = {"weights": model.weights, "calibration": calibration}
    return to_json(description, indent=1) + "\n"


def load_model(folder: Path, config: Config | None = None) -> Model:
    """Open a model, a run folder that holds one, or an export. A `config` can name the device."""
    folder = folder if is_export(folder) else find_model(folder)
    model = _load_member(folder, config)
    if config and not config.auto:
        _warn_of_differences(config, model.config, folder)
    with reading(folder / DESCRIPTION):  # predict a row, so that a damaging edit is blamed here
        if blend := read_description(folder).get("blend"):
            others = []
            for member in member_folders(folder)[1:]:
                with reading(member):
                    others.append(_load_member(member, config))
            model = Blend.of([model, *others], blend["weights"], blend["calibration"])
        row = {cfg.column: "1" for cfg in model.processor.inputs.values()}
        next(model.predict([row], DataSection(), PredictOptions()))
    return model


def _load_member(folder: Path, config: Config | None) -> Model:
    stored, processor = load_processor(folder)
    predictor: Predictor
    if is_export(folder) and stored.architecture:
        predictor = export_folder.OnnxPredictor(folder)
    elif choose_fitter(stored).needs_torch:
        predictor = load_network(folder, stored, processor, config)
    else:
        weights, device = load_weights(folder), device_name(config) if has_encoder(stored) else ""
        with reading(folder / DESCRIPTION):
            plan = plan_of(stored)
            frozen = frozen_layers(plan.nodes, processor, weights, device)
            predictor = LinearPredictor(plan, processor, weights, frozen)
    novelty = Novelty.of(load_arrays(folder / NOVELTY)) if (folder / NOVELTY).exists() else None
    model = Model(stored, processor, predictor, load_calibration(folder, processor), novelty)
    if not retrieval_of(processor):
        return model
    with reading(folder / WEIGHTS):
        model = with_index(model, load_weights(folder))
    return model if index_arrays(model) else build_index(model)  # a checkpoint has no vectors


def load_network(
    folder: Path, stored: Config, processor: Processor, config: Config | None = None
) -> "TorchPredictor":
    """Load a model's weights into a torch predictor. A `config` can name the device."""
    from learningmachine.network.devices import select_devices  # these need torch
    from learningmachine.network.predictor import TorchPredictor

    (device,), weights = select_devices(config, 1), load_weights(folder)
    with reading(folder / DESCRIPTION), located(str(folder)):
        _require_registered(LAYERS, [entry.layer for entry in stored.architecture], stored)
        return TorchPredictor.from_weights(plan_of(stored), processor, weights, device)


def _require_registered(registry: Registry, names: list[Any], stored: Config) -> None:
    for name in filter(None, names):
        if name not in registry and stored.plugins:
            raise UserError(
                f"the {registry.kind} {quoted(name)} comes from a plugin, and a saved model runs"
                f" no code by itself. If you trust {listed(stored.plugins)}, pass it with"
                f" {argument('plugins')}."
            )


def _warn_of_differences(config: Config, stored: Config, folder: Path) -> None:
    """Warn if the inputs or targets that the user wrote differ from the stored model's."""
    for section in ("inputs", "targets"):
        old, written = stored.as_json()[section], config.given[section]
        if list(old) != list(written) or not all(written[n].items() <= old[n].items() for n in old):
            log.warning(
                "%s: these differ from those that %s was trained with, which are the ones in use.",
                *(config.where(section), folder),
            )


def load_config_of(folder: Path) -> Config:
    """Read a model's config."""
    with reading(folder / DESCRIPTION) as path:
        config, known = read_description(folder)["config"], options_of(TrainingSection)
        # A later version may add such keys within this format, since no prediction needs them.
        config["training"] = {k: value for k, value in config["training"].items() if k in known}
        return Config.from_document(with_data_paths(document_from(config, str(path))))


def load_processor(folder: Path) -> tuple[Config, Processor]:
    """Read a model's config and its processor."""
    with reading(folder / DESCRIPTION):
        description, config = read_description(folder), load_config_of(folder)
        with located(str(folder)):
            _require_registered(PROBLEMS, [cfg.problem for cfg in config.targets.values()], config)
        problems = problems_of(config)
        readers = {n: Reader(r["view"], r["inputs"]) for n, r in description["readers"].items()}
        views = description["views"]  # the stored name for featurizers
        featurizers = {n: FEATURIZERS[v["kind"]](**v["options"]) for n, v in views.items()}
    with reading(folder / VOCABULARIES) as path:
        states = json.loads(path.read_bytes())
        for owner, featurizer in featurizers.items():
            featurizer.restore(states[owner])
        table = {"candidates": states[_CANDIDATES]} if _CANDIDATES in states else {}
        seen = SeenRows.from_json(states.get(_SEEN, {}))
    with reading(folder / DESCRIPTION):
        for name, problem in problems.items():
            problem.restore(description["targets"][name] | table)
    group_by = config.data.group_columns
    return config, Processor(config.inputs, readers, featurizers, problems, group_by, seen)


def load_calibration(folder: Path, processor: Processor) -> Calibration:
    """Read a model's temperatures and thresholds, which are stored among its targets' states."""
    with reading(folder / DESCRIPTION):
        return _calibration_in(read_description(folder)["targets"], processor)


def _calibration_in(states: dict[str, Any], processor: Processor) -> Calibration:
    return {
        name: {key: states[name][key] for key in problem.calibrated_keys if key in states[name]}
        for name, problem in processor.problems.items()
        if isinstance(problem, Calibrated)
    }


def load_weights(folder: Path) -> Arrays:
    """Read a model's weights."""
    with reading(folder / WEIGHTS) as path:
        return dequantized(load_arrays(path))


def load_arrays(path: Path) -> Arrays:
    """Read a safetensors file as it was stored, and verify its checksum."""
    with reading(path):
        with safetensors.safe_open(path, "numpy") as file:
            stored = (file.metadata() or {}).get(_CHECKSUM)  # format version 1 has none
        weights = safetensors.numpy.load_file(path)
        if stored and stored != _checksum(weights):
            raise ValueError("its checksum does not match")
        return weights


def _checksum(arrays: Arrays) -> str:
    """Return the CRC-32 of arrays. It is stored in their file, so one rename replaces both."""
    total = 0
    for name, array in sorted(arrays.items()):
        total = zlib.crc32(f"{name} {array.dtype} {array.shape}".encode(), total)
        total = zlib.crc32(np.ascontiguousarray(array).data, total)
    return f"{total:08x}"
