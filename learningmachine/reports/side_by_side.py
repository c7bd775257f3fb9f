"""What can be said of several runs, from what they stored."""

import json
from typing import Any

from learningmachine.registry import METRICS
from learningmachine.reports.tables import Score, scores_of
from learningmachine.reports.wording import number

Run = dict[str, Any]


def obstacle(runs: list[Run]) -> str | None:
    """Why their scores cannot be compared, if they cannot."""
    digests = [run["evidence"].get("scored_rows") for run in runs]
    if len(set(filter(None, digests))) > 1:
        return "The data differs: these runs were scored on different rows"
    if None in digests:
        return "Not every run has recorded which rows scored it, and they may differ"
    return None if shared_metric(runs) else "These runs share no metric"


def shared_metric(runs: list[Run]) -> str | None:
    """The first that each has a score for."""
    names = [[own.name for own in scores_of(run) if own.value is not None] for run in runs]
    return next((name for name in names[0] if all(name in own for own in names)), None)


def is_error(name: str) -> bool:
    """Whether less is better. A target's name and a label may stand around a metric's."""
    base = name.partition("@")[0].rpartition(".")[2]
    found = (METRICS[key] for key in METRICS if key.endswith(f"/{base}"))
    return base == "loss" or not all(own.higher_is_better for own in found)


def score_of(run: Run, metric: str) -> Score | None:
    """A run's, if it has one."""
    return next((own for own in scores_of(run) if own.name == metric), None)


def ranked(runs: list[Run]) -> list[Run]:
    """From the best on, if they can be compared."""
    if obstacle(runs) or not (metric := shared_metric(runs)):
        return runs
    return sorted(runs, key=lambda run: _value(run, metric), reverse=not is_error(metric))


def verdict(runs: list[Run]) -> str:
    """Which leads, and by how much. Only a paired test could say whether that is luck."""
    (best, second, *_), metric = ranked(runs), str(shared_metric(runs))
    top, below = _value(best, metric), _value(second, metric)
    if top == below:
        return f"{best['name']} and {second['name']} tie, with {metric} {number(top)}."
    way = "lower" if is_error(metric) else "higher"
    return (
        f"{best['name']} leads: its {metric} is {number(top)}, which is {number(abs(top - below))}"
        f" {way} than that of {second['name']}."
    )


def model_of(run: Run) -> str:
    """What kind of model it is, in a few words."""
    if members := run["metrics"].get("blend"):
        return " + ".join(member["name"] for member in members)
    entries = run["config"]["architecture"]
    names = [str(e.get("model") or e.get("layer") or "").rpartition("/")[2] for e in entries]
    return ", ".join(dict.fromkeys(filter(None, names))) or "BM25"


def differences(configs: list[dict[str, Any]]) -> dict[str, list[str]]:
    """Each key in which the configs that have it differ, with its value in each.

    The options of layers count only where the layers are the same.
    """
    if len({tuple(e.get("layer") for e in config["architecture"]) for config in configs}) > 1:
        configs = [config | {"architecture": []} for config in configs]
    flat = [_flat(config, "") for config in configs]
    return {
        key: [own.get(key, "\N{EN DASH}") for own in flat]
        for key in dict.fromkeys(key for own in flat for key in own)
        if len({own[key] for own in flat if key in own}) > 1
    }


def _value(run: Run, metric: str) -> float:
    score = score_of(run, metric)
    assert score and score.value is not None
    return score.value


def _flat(value: Any, key: str) -> dict[str, str]:
    if key == "architecture":
        value = {entry["id"]: {k: v for k, v in entry.items() if k != "id"} for entry in value}
    if not isinstance(value, dict):
        return {key: value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)}
    parts = (_flat(item, f"{key}.{name}".removeprefix(".")) for name, item in value.items())
    return {name: text for part in parts for name, text in part.items()}
