"""Compression of a model: storing its matrices in 8 bits, and pruning its least useful items."""

import json
import logging
from collections.abc import Iterator
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from learningmachine.data.arrays import Array, Arrays
from learningmachine.data.featurizers.featurizer import Prunable
from learningmachine.data.tables.table import Table
from learningmachine.errors import UserError
from learningmachine.model.blend import Blend
from learningmachine.model.calibration import calibrate
from learningmachine.model.linear import LinearHead
from learningmachine.model.model import Model
from learningmachine.model.plan import plan_of
from learningmachine.model.seen_rows import SeenRows
from learningmachine.problems.capabilities import MIN_CONFIDENCE
from learningmachine.problems.classes.hierarchy import MIN_PARENT_CONFIDENCE
from learningmachine.problems.classes.threshold import TooFewPositivesError
from learningmachine.problems.classification import Classification
from learningmachine.storage import model_folder
from learningmachine.storage.model_folder import megabytes_of, member_folder, save_model
from learningmachine.storage.quantization import is_worth_quantizing, quantized

log = logging.getLogger(__name__)

_SHARE_FOR_NOVELTY = 0.05
_SHARE_FOR_SEEN_ROWS = 0.1
_SPARE_BYTES = 200  # a new calibration may have more digits
_NO_ROWS_FOR_A_RECALL = (
    "a smaller model needs a new threshold for its `min_recall`, and too few held-out rows of the"
    " positive label are at hand. Train with `training.megabytes`, and a larger `data.valid`."
)


class TooLargeError(UserError):
    """The model cannot be pruned down to the size that was asked for."""


@dataclass(frozen=True)
class _ItemTable:
    """A weight array with a slice for each id along `axis`. `items` has each id's item, or -1."""

    owner: str
    array: str
    axis: int
    items: Array


def shrink(model: Model, source: Path, folder: Path, megabytes: float | None) -> bool:
    """Write a smaller copy of the model in `source` to `folder`. Return whether it was pruned."""
    folders = [member_folder(folder, number) for number in range(len(model.members))]
    members = []
    for member, stored in zip(model.members, model_folder.member_folders(source), strict=True):
        folded, weights = _fold_projection(member, model_folder.load_weights(stored))
        members.append((_shrink_novelty(folded, folded is not member, megabytes), weights))
    model, sizes = _save_quantized(folder, model, members)
    if not megabytes:
        return False
    hash_bytes = sum(len(json.dumps(member.processor.seen.as_json())) for member in model.members)
    hashes_are_large = hash_bytes / 1e6 > _SHARE_FOR_SEEN_ROWS * megabytes
    if megabytes_of(folder) > megabytes and hashes_are_large:
        log.info(
            "%g MB has no room for the hashes of the training rows, so `test` and `compare` cannot"
            " leave such rows out of this model's scores.",
            megabytes,
        )
        members = [(_without_seen_rows(member), weights) for member, weights in members]
        model, sizes = _save_quantized(folder, model, members)
    if (excess := megabytes_of(folder) - megabytes) <= 0:
        return False
    # Pruning takes nothing from an encoder, so members that have none give way first.
    no_encoder = [n for n, (member, _) in enumerate(members) if not member.processor.tokenizers]
    to_prune = sorted(no_encoder or range(len(members)), key=sizes.__getitem__)
    room, pruned = sum(sizes[number] for number in to_prune) - excess, {}
    for place, number in enumerate(to_prune):  # equal shares; any unused room is passed on
        share = room / (len(to_prune) - place)
        pruned[number] = _prune_to_size(folders[number], *members[number], sizes[number], share)
        room -= pruned[number]
    for number in to_prune[:-1]:  # if a larger one could not come down to its part
        if room < 0:
            goal = pruned[number] + room
            size = _prune_to_size(folders[number], *members[number], sizes[number], goal)
            room += pruned[number] - size
    model_folder.write_descriptions(folder, model)
    if (size := megabytes_of(folder)) > megabytes:
        raise TooLargeError(f"With no word or n-gram left, this model still takes {size:.3g} MB.")
    return True


def recalibrate(model: Model, held_out: list[Table]) -> Model:
    """Return the model calibrated anew on held-out rows, since pruning shifts its scores."""
    answers = [m.predictions_on(held_out).kept() for m in model.members]
    pairs = zip(model.members, answers, strict=True)
    try:
        model = _with_members(model, [replace(m, calibration=calibrate(a)) for m, a in pairs])
    except TooFewPositivesError:
        raise UserError(_NO_ROWS_FOR_A_RECALL) from None
    if isinstance(model, Blend):
        model = replace(model, calibration=calibrate(model.pooled(answers)))
    return model


def without_confidence_thresholds(model: Model) -> Model:
    """Return the model without its `min_precision` thresholds, so that it accepts no answer.

    This is for weights that have changed when no rows are left to choose new thresholds on.
    """
    if any(isinstance(p, Classification) and p.min_recall for p in model.problems.values()):
        raise UserError(_NO_ROWS_FOR_A_RECALL)
    calibration = {
        name: {
            key: None if key in (MIN_CONFIDENCE, MIN_PARENT_CONFIDENCE) else value
            for key, value in values.items()
        }
        for name, values in model.calibration.items()
    }
    return replace(model, calibration=calibration)


def _with_members(model: Model, members: list[Model]) -> Model:
    if isinstance(model, Blend):
        return Blend.of(members, model.weights, model.calibration)
    return members[0]


def _save_quantized(
    folder: Path, model: Model, members: list[tuple[Model, Arrays]]
) -> tuple[Model, list[float]]:
    """Write a model with other members, in 8 bits. Return it, and the size of each member."""
    sizes = []
    for number, (member, weights) in enumerate(members):
        save_model(member_folder(folder, number), member, quantized(weights))
        sizes.append(megabytes_of(member_folder(folder, number)))
    model = _with_members(model, [member for member, _ in members])
    model_folder.write_descriptions(folder, model)
    return model, sizes


def _without_seen_rows(model: Model) -> Model:
    return replace(model, processor=replace(model.processor, seen=SeenRows()))


def _prune_to_size(
    folder: Path, model: Model, weights: Arrays, size: float, megabytes: float
) -> float:
    """Prune and save a member until it fits `megabytes` or nothing is left. Return its size."""
    before = None
    while size != before and (excess := 1e6 * (size - megabytes) + _SPARE_BYTES) > 0:
        model, weights = _drop_weakest_items(model, weights, excess)
        save_model(folder, model, quantized(weights))
        before, size = size, megabytes_of(folder)
    return size


def _shrink_novelty(model: Model, was_folded: bool, megabytes: float | None) -> Model:
    """Drop the centroids, which folding and pruning outdate, or a detector that is too large."""
    novelty = model.novelty
    if novelty and (megabytes or was_folded):
        novelty = novelty.by_words_alone()
        size = sum(array.nbytes for array in novelty.arrays.values()) / 1e6
        novelty = None if megabytes and size > _SHARE_FOR_NOVELTY * megabytes else novelty
    return replace(model, novelty=novelty)


def _fold_projection(model: Model, weights: Arrays) -> tuple[Model, Arrays]:
    """Multiply the head's projection into an n-gram bag right under it, to narrow the bag."""
    if not model.config.architecture:
        return model, weights
    bag, *between, head = plan_of(model.config).nodes
    names = f"layers.{bag.id}.table.weight", f"layers.{head.id}.projection.weight"
    if bag.layer != "NGramBag" or any(node.layer != "Dropout" for node in between):
        return model, weights
    if head.layer not in ("Classifier", "Regressor") or not head.options["projection"]:
        return model, weights
    table, projection = map(weights.__getitem__, names)
    if len(projection) >= table.shape[1]:
        return model, weights
    first, *rest = model.config.architecture
    narrow = replace(first, options=first.options | {"dim": len(projection)})
    arrays = table @ projection.T, np.eye(len(projection), dtype=np.float32)
    config = replace(model.config, architecture=[narrow, *rest])
    return replace(model, config=config), weights | dict(zip(names, arrays, strict=True))


def _drop_weakest_items(model: Model, weights: Arrays, excess: float) -> tuple[Model, Arrays]:
    """Drop the items that add least for their size, until `excess` bytes are saved."""
    featurizers = model.processor.featurizers
    tables = list(_item_tables(model, weights))
    prunable = {
        name: featurizer
        for name, featurizer in featurizers.items()
        if isinstance(featurizer, Prunable)
        and (not len(featurizer.items_of_ids) or any(rows.owner == name for rows in tables))
    }
    merits, sizes = [np.empty(0)], [np.empty(0)]
    for owner, featurizer in prunable.items():
        entries = featurizer.entries
        size = np.array([len(json.dumps(name)) + len(str(count)) + 2 for name, count in entries])
        owned, squares = [rows for rows in tables if rows.owner == owner], np.zeros(len(entries))
        for rows in owned:
            table, places = np.moveaxis(weights[rows.array], rows.axis, 0), rows.items >= 0
            squares += np.bincount(rows.items[places], (table[places] ** 2).sum(1), len(entries))
            width, scale_bytes = table.shape[1], 4 if rows.axis == 0 else 0
            bytes_per_id = width + scale_bytes if is_worth_quantizing(table) else 4 * width
            size = size + bytes_per_id * np.bincount(rows.items[places], minlength=len(entries))
        counts = np.array([count for _, count in entries], float)
        merit = squares * np.sqrt(counts) if owned else counts**2
        merits.append(merit / (merit.sum() or 1) / size)
        merits[-1][-1:] = np.inf  # one stays, in the last of its tables
        sizes.append(size)
    order = np.argsort(np.concatenate(merits), kind="stable")
    enough = np.searchsorted(np.cumsum(np.concatenate(sizes)[order]), excess) + 1
    dropped = min(enough, np.isfinite(np.concatenate(merits)).sum())
    flags = np.split(np.argsort(order) >= dropped, np.cumsum(list(map(len, sizes))))[1:]
    kept = dict(zip(prunable, flags, strict=False))

    states = model.processor.states
    staying: dict[tuple[str, int], Array] = {}
    states["featurizers"] |= {name: f.state_with(kept[name]) for name, f in prunable.items()}
    for rows in tables:
        stays = np.append(kept[rows.owner], True)[rows.items]
        staying[rows.array, rows.axis] = staying.get((rows.array, rows.axis), True) & stays
    pruned = {name: weights[name].compress(stays, axis) for (name, axis), stays in staying.items()}
    return replace(model, processor=model.processor.restored(states)), weights | pruned


def _item_tables(model: Model, weights: Arrays) -> Iterator[_ItemTable]:
    """Yield the weight arrays that have a row or a column for each id of a featurizer."""
    plan, processor = plan_of(model.config), model.processor
    items = {n: f.items_of_ids for n, f in processor.featurizers.items() if isinstance(f, Prunable)}
    for owner, remaining in items.items():
        for name in (f"layers.{owner}.table.weight", f"layers.{owner}.frozen"):
            if name in weights:
                yield _ItemTable(owner, name, 0, remaining[: len(weights[name])])
                remaining = remaining[len(weights[name]) :]
    if not model.config.training.solver:
        return
    for head in LinearHead.all_of(plan, processor).values():
        for owner, columns in head.columns:
            if len(items.get(owner, [])):
                along = np.full(weights[head.weight].shape[1], -1)
                along[columns] = items[owner]
                yield _ItemTable(owner, head.weight, 1, along)
