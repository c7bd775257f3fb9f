"""The keys that a search changes, and the values that it may give them."""

import json
from collections.abc import Callable
from typing import Any

from learningmachine.config.config import Config
from learningmachine.config.sections import Range
from learningmachine.errors import UserError, located

Space = dict[str, Range | list[Any]]

_RATES = {"SGD": (0.001, 1.0), "Adagrad": (0.003, 0.3), "Adadelta": (0.1, 3.0)}
_USUAL_RATES, _FINE_TUNING_RATES = (0.0003, 0.02), (0.00001, 0.0003)
_DROPOUTS = {"Dropout": "p", "NGramBag": "dropout"}
_SIZES = {"NGramBag": "dim", "TextCNN": "dim", "BiLSTM": "hidden_dim", "Recurrent": "hidden_dim"}
_READ_PAIRS = ("NGramBag", "Overlap", "WordMatch", "Categories", "Numbers")
# These decide what is measured, so trials that differ in them cannot be compared.
_FIXED = ("data", "metrics", "output", "tune", "training.seed", "training.best_")


def space_of(config: Config) -> Space:
    """Return the config's space, or a default: rate, batch size, dropouts, sizes, or penalties."""
    written = (config.document.value.get("tune") or {}).get("space")
    if not written:
        return _default_space(config)
    space: Space = {}
    for key, values in written.items():
        with located(config.where("tune", "space", key)):
            if key.startswith(_FIXED):
                raise UserError("trials that differ in this cannot be compared. Remove it.")
            space[key] = values if isinstance(values, list) else Range(**values)
    return space


def check_space(space: Space, config: Config, load: Callable[[list[str]], Config]) -> None:
    """Refuse a key that no value fits, such as a misspelt one."""
    for key, values in space.items():
        faults = []
        for value in values if isinstance(values, list) else [values.low, values.high]:
            try:
                load([f"{key}={json.dumps(value)}"])
                break
            except UserError as fault:
                faults.append(fault)
        else:
            raise UserError(f"{config.where('tune', 'space', key)}: {faults[0]}")


def suggest_changes(trial: Any, space: Space) -> list[str]:
    """Draw an Optuna trial's values, and return them spelt as for `--set`."""
    changes = []
    for key, values in space.items():
        if isinstance(values, list):  # as JSON, since Optuna stores only plain choices
            value = trial.suggest_categorical(key, list(map(json.dumps, values)))
        elif isinstance(values.low, int) and isinstance(values.high, int):
            value = trial.suggest_int(key, values.low, values.high, log=values.log)
        else:
            value = f"{trial.suggest_float(key, values.low, values.high, log=values.log):.3}"
        changes.append(f"{key}={value}")
    return changes


def _default_space(config: Config) -> Space:
    entries, training = config.architecture, config.training
    space: Space = {}
    if training.solver:
        space["training.solver.c"] = Range(low=0.03, high=10.0, log=True)
        if training.solver.frequency_penalty:
            space["training.solver.frequency_penalty"] = Range(low=0.3, high=300.0, log=True)
        return space
    rates = _RATES.get(training.optimizer["name"], _USUAL_RATES)
    if any(e.layer == "Pretrained" and e.options.get("freeze") is not True for e in entries):
        rates = _FINE_TUNING_RATES
        # Setting the rate would drop the group that speeds up the other layers.
        space["training.groups"] = [config.document.value["training"].get("groups", [])]
    space |= {
        "training.optimizer.lr": Range(low=rates[0], high=rates[1], log=True),
        "training.batch_size": [16, 32, 64, 128],
    }
    # Where layers meet, other than side by side, their widths may have to agree.
    joining = [entry.layer for entry in entries if isinstance(entry.input, list)]
    free = all(layer == "Concat" or layer in _READ_PAIRS for layer in joining)
    for number, entry in enumerate(entries):
        key = f"architecture.{entry.id or number}"
        if entry.layer in _DROPOUTS:
            space[f"{key}.{_DROPOUTS[entry.layer]}"] = Range(low=0.0, high=0.8)
        if entry.layer in _SIZES and free:
            space[f"{key}.{_SIZES[entry.layer]}"] = [32, 64, 128, 256]
    return space
