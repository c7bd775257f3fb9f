"""Make a model smaller: store its matrices in 8 bits, and prune the rows that add least."""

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
from learningmachine.model.linear import LinearHead
from learningmachine.model.model import Model
from learningmachine.model.plan import plan_of
from learningmachine.model.scores import calibrate
from learningmachine.model.seen_rows import SeenRows
from learningmachine.problems.capabilities import MIN_CONFIDENCE
from learningmachine.storage import model_folder
from learningmachine.storage.model_folder import megabytes_of, member_folder, save_model
from learningmachine.storage.quantization import is_worth_quantizing, quantized

log = logging.getLogger(__name__)

_SHARE_FOR_NOVELTY = 0.05
_SHARE_FOR_SEEN_ROWS = 0.1
_SPARE_BYTES = 200  # a new calibration may have more digits


class TooLargeError(UserError):
    """No pruning makes a model so small."""


@dataclass(frozen=True)
class _Rows:
    """A featurizer's items, in an array: along `axis`, the item at each place, or else -1."""

    owner: str
    array: str
    axis: int
    items: Array


def shrink(model: Model, source: Path, folder: Path, megabytes: float | None) -> bool:
    """Write a smaller copy of the model that is stored in `source`. Say whether it was pruned."""
    folders = [member_folder(folder, number) for number in range(len(model.members))]
    members = [
        _with_less_novelty(own, *_folded(own, model_folder.load_weights(stored)), megabytes)
        for own, stored in zip(model.members, model_folder.member_folders(source), strict=True)
    ]
    model, sizes = _save(folder, model, members)
    if not megabytes:
        return False
    if megabytes_of(folder) > megabytes and _seen_size(model) > _SHARE_FOR_SEEN_ROWS * megabytes:
        log.info(
            "%g MB has no room for the hashes of the training rows, so `test` and `compare` cannot"
            " leave such rows out of this model's scores.",
            megabytes,
        )
        members = [(_without_seen_rows(member), weights) for member, weights in members]
        model, sizes = _save(folder, model, members)
    if (excess := megabytes_of(folder) - megabytes) <= 0:
        return False
    # Pruning takes nothing from an encoder, so members that have none give way first.
    plain = [n for n, (own, _) in enumerate(members) if not own.processor.tokenizers]
    giving = sorted(plain or range(len(members)), key=sizes.__getitem__)
    room, pruned = sum(sizes[number] for number in giving) - excess, {}
    for place, number in enumerate(giving):  # equal parts, and what one leaves goes to the others
        share = room / (len(giving) - place)
        pruned[number] = _prune(folders[number], *members[number], sizes[number], share)
        room -= pruned[number]
    for number in giving[:-1]:  # if a larger one could not come down to its part
        if room < 0:
            size = _prune(folders[number], *members[number], sizes[number], pruned[number] + room)
            room += pruned[number] - size
    model_folder.describe(folder, model)
    if (size := megabytes_of(folder)) > megabytes:
        raise TooLargeError(f"With no word or n-gram left, this model still takes {size:.3g} MB.")
    return True


def recalibrated(model: Model, held_out: list[Table]) -> Model:
    """After pruning, the n-grams that stay share a text's whole weight."""
    answers = [own.predictions_on(held_out).kept() for own in model.members]
    pairs = zip(model.members, answers, strict=True)
    model = _with_members(model, [replace(own, calibration=calibrate(a)) for own, a in pairs])
    if isinstance(model, Blend):
        model = replace(model, calibration=calibrate(model.pooled(answers)))
    return model


def without_promises(model: Model) -> Model:
    """Its weights have changed, and no rows can back a `min_precision` anew. So it accepts none."""
    calibration = {
        name: {key: None if key == MIN_CONFIDENCE else value for key, value in own.items()}
        for name, own in model.calibration.items()
    }
    return replace(model, calibration=calibration)


def _with_members(model: Model, members: list[Model]) -> Model:
    if isinstance(model, Blend):
        return Blend.of(members, model.weights, model.calibration)
    return members[0]


def _save(
    folder: Path, model: Model, members: list[tuple[Model, Arrays]]
) -> tuple[Model, list[float]]:
    """Write a model with other members, in 8 bits. Return it, and the size of each member."""
    sizes = []
    for number, (member, weights) in enumerate(members):
        save_model(member_folder(folder, number), member, quantized(weights))
        sizes.append(megabytes_of(member_folder(folder, number)))
    model_folder.describe(folder, model := _with_members(model, [member for member, _ in members]))
    return model, sizes


def _seen_size(model: Model) -> float:
    """Return the megabytes that the hashes of the training rows take, in all members."""
    return sum(len(json.dumps(member.processor.seen.as_json())) for member in model.members) / 1e6


def _without_seen_rows(model: Model) -> Model:
    return replace(model, processor=replace(model.processor, seen=SeenRows()))


def _prune(folder: Path, model: Model, weights: Arrays, size: float, megabytes: float) -> float:
    """Go on until the model in a folder is so small, or nothing is left to drop. Give its size."""
    before = None
    while size != before and (excess := 1e6 * (size - megabytes) + _SPARE_BYTES) > 0:
        model, weights = _pruned(model, weights, excess)
        save_model(folder, model, quantized(weights))
        before, size = size, megabytes_of(folder)
    return size


def _with_less_novelty(
    before: Model, model: Model, weights: Arrays, megabytes: float | None
) -> tuple[Model, Arrays]:
    """Folding and pruning move a model's vectors, and a tiny one has no room for its words."""
    novelty = model.novelty
    if novelty and (megabytes or model is not before):
        novelty = novelty.by_words_alone()
        size = sum(array.nbytes for array in novelty.arrays.values()) / 1e6
        novelty = None if megabytes and size > _SHARE_FOR_NOVELTY * megabytes else novelty
    return replace(model, novelty=novelty), weights


def _folded(model: Model, weights: Arrays) -> tuple[Model, Arrays]:
    """A bag right under a head needs only as many features as the head has scores."""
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


def _pruned(model: Model, weights: Arrays, excess: float) -> tuple[Model, Arrays]:
    """Drop the items that add least for their size, until so many bytes are saved."""
    featurizers = model.processor.featurizers
    tables = list(_tables(model, weights))
    prunable = {
        name: own
        for name, own in featurizers.items()
        if isinstance(own, Prunable)
        and (not len(own.items_of_ids) or any(rows.owner == name for rows in tables))
    }
    merits, sizes = [np.empty(0)], [np.empty(0)]
    for owner, featurizer in prunable.items():
        entries = featurizer.entries
        size = np.array([len(json.dumps(name)) + len(str(count)) + 2 for name, count in entries])
        own, squares = [rows for rows in tables if rows.owner == owner], np.zeros(len(entries))
        for rows in own:
            table, places = np.moveaxis(weights[rows.array], rows.axis, 0), rows.items >= 0
            squares += np.bincount(rows.items[places], (table[places] ** 2).sum(1), len(entries))
            each = (
                table.shape[1] + 4 * (rows.axis == 0)
                if is_worth_quantizing(table)
                else 4 * table.shape[1]
            )
            size = size + each * np.bincount(rows.items[places], minlength=len(entries))
        counts = np.array([count for _, count in entries], float)
        merit = squares * np.sqrt(counts) if own else counts**2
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
    states["featurizers"] |= {name: own.state_with(kept[name]) for name, own in prunable.items()}
    for rows in tables:
        stays = np.append(kept[rows.owner], True)[rows.items]
        staying[rows.array, rows.axis] = staying.get((rows.array, rows.axis), True) & stays
    pruned = {name: weights[name].compress(stays, axis) for (name, axis), stays in staying.items()}
    return replace(model, processor=model.processor.restored(states)), weights | pruned


def _tables(model: Model, weights: Arrays) -> Iterator[_Rows]:
    """Where the weights have a place for each id of a featurizer."""
    plan, processor = plan_of(model.config), model.processor
    items = {
        owner: own.items_of_ids
        for owner, own in processor.featurizers.items()
        if isinstance(own, Prunable)
    }
    for owner, own in items.items():
        for name in (f"layers.{owner}.table.weight", f"layers.{owner}.frozen"):
            if name in weights:
                yield _Rows(owner, name, 0, own[: len(weights[name])])
                own = own[len(weights[name]) :]
    for head in LinearHead.all_of(plan, processor).values() if model.config.training.solver else ():
        for owner, columns in head.columns:
            if len(items.get(owner, [])):
                along = np.full(weights[head.weight].shape[1], -1)
                along[columns] = items[owner]
                yield _Rows(owner, head.weight, 1, along)
