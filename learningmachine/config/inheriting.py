"""Fill a config in from the trained model that it starts from. The config's own keys win."""

from pathlib import Path

from learningmachine.config.description import find_model, read_description
from learningmachine.config.document import Document, document_from
from learningmachine.config.templates import take_training
from learningmachine.errors import UserError, counted, listed, located
from learningmachine.options import as_list

_TRAINING_KEYS = ("batch_size", "optimizer", "lr_decay", "scheduler", "clip_grad_norm")


def inherit(document: Document, folder: Path) -> None:
    """Take the model's architecture, with the config's inputs and targets in place of its own."""
    config, place = document.value, ("training", "init_from")
    with located(document.where(*place)):
        saved = read_description(find_model(folder))["config"]
    inputs, targets = (_paired(document, saved[key], key) for key in ("inputs", "targets"))
    for theirs, ours in inputs.items():
        keys = saved["inputs"][theirs] | {"column": ours}
        keys["aligned_with"] = inputs.get(keys["aligned_with"])
        if keys["type"] != "text":
            keys = {"type": keys["type"]} | ({"lowercase": True} if keys["lowercase"] else {})
        config["inputs"][ours] = keys | config["inputs"][ours]
    for theirs, ours in targets.items():
        keys, own = saved["targets"][theirs], config["targets"][ours]
        if keys["problem"] != own["problem"]:
            raise UserError(
                f"{document.where(*place)}: this is a {keys['problem']} model, so its architecture"
                f" does not fit {own['problem']}. Write one in which the layers to copy have their"
                f" ids: {listed(entry['id'] for entry in saved['architecture'])}."
            )
        same = {key: keys[key] for key in keys.keys() & {"tokenizer", "lowercase"}}
        config["targets"][ours] = same | own
    for entry in saved["architecture"]:
        entry["input"] = [inputs.get(name, name) for name in as_list(entry["input"])]
        if "target" in entry:
            entry["target"] = targets[entry["target"]]
    config["architecture"] = saved["architecture"]
    document.adopt(("architecture",), document, place)
    training = {key: saved["training"][key] for key in _TRAINING_KEYS}
    take_training(document, document_from({"training": training}, str(folder)))


def _paired(document: Document, theirs: dict[str, object], key: str) -> dict[str, str]:
    """Like names belong together, and the others go by their order."""
    ours = document.value[key]
    if len(ours) != len(theirs):
        raise UserError(
            f"{document.where('training', 'init_from')}: this model has"
            f" {counted(len(theirs), key[:-1])} ({listed(theirs)}), but the config has {len(ours)}."
            " Give it as many, or an architecture of its own."
        )
    spare = iter([name for name in ours if name not in theirs])
    return {name: name if name in ours else next(spare) for name in theirs}
