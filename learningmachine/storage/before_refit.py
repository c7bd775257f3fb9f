"""The weights from before a refit. They alone can be scored on the rows that were held out."""

from pathlib import Path

from learningmachine.config.config import Config
from learningmachine.data.arrays import Arrays
from learningmachine.files import digest_of, scratch_folder
from learningmachine.model.model import Model
from learningmachine.storage import cache, model_folder
from learningmachine.storage.model_folder import WEIGHTS


def keep(cache_folder: Path, model: Path, weights: Arrays) -> None:
    """Keep the arrays that differ in a cache, under the weights that took their place."""
    cache.cached(
        cache_folder, _key(model), lambda entry: model_folder.save_arrays(entry / WEIGHTS, weights)
    )


def was_refit(model: Path) -> bool:
    """Whether any member has learnt from its validation rows."""
    return any(
        model_folder.load_config_of(own).refits for own in model_folder.member_folders(model)
    )


def restore(cache_folder: Path, model: Path, folder: Path) -> bool:
    """Write the model as it was before. False if the cache has lost that."""
    model_folder.copy_model(model, folder)
    for member in model_folder.member_folders(folder):
        if model_folder.load_config_of(member).refits:
            if not (entry := cache.found(cache_folder, _key(member))):
                return False
            weights = model_folder.load_weights(member) | model_folder.load_weights(entry)
            model_folder.save_arrays(member / WEIGHTS, weights)
    return True


def load(cache_folder: Path, model: Path, config: Config | None = None) -> Model | None:
    """Open the model as it was before, unless it is an export or the cache has lost that."""
    if not (model / WEIGHTS).exists():
        return None
    with scratch_folder() as scratch:
        restored = restore(cache_folder, model, scratch)
        return model_folder.load_model(scratch, config) if restored else None


def _key(model: Path) -> list[str]:
    return ["before the refit", digest_of([model / WEIGHTS])]
